//! ZooKeeper servers, alone and as an ensemble.

mod ensemble;

use std::{
    process::{Command, Stdio},
    time::Duration,
};

pub use ensemble::Ensemble;
use tempfile::TempDir;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};
use zookeeper_client::Client;

use crate::{
    certificates::Certificates,
    eventually,
    process::{Process, free_port},
};

/// A JVM that starts quickly and stays small, with ZooKeeper and these other jars of Debian's.
pub fn java(jars: &[&str]) -> Command {
    let jars = ["zookeeper", "slf4j-nop"].iter().chain(jars).map(|jar| format!("/usr/share/java/{jar}.jar"));
    let mut command = Command::new("java");
    command.args(["-Xmx256m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData", "-cp"]);
    command.arg(jars.collect::<Vec<_>>().join(":"));
    command
}

/// One server, with a tick of 200 ms. It keeps its data through a restart.
pub struct ZooKeeper {
    pub port: u16,
    pub process: Process,
    command: Command,
    folder: TempDir,
}

impl ZooKeeper {
    pub async fn start() -> Self {
        Self::with("").await
    }

    /// `config` has lines as in zoo.cfg.
    pub async fn with(config: &str) -> Self {
        let server = Self::launch("org.apache.zookeeper.server.ZooKeeperServerMain", config, 1);
        server.until_up().await;
        server
    }

    /// A server, and a second port on it that asks for TLS with a client certificate.
    pub async fn with_tls(certificates: &Certificates, config: &str) -> (Self, u16) {
        let (port, store) = (free_port(), format!("{}.store.pem", certificates.key()));
        let both = [certificates.key(), certificates.cert()].map(|file| std::fs::read(file).unwrap());
        std::fs::write(&store, both.concat()).unwrap();
        let config = format!(
            "secureClientPort={port}\nsecureClientPortAddress=127.0.0.1\n\
             serverCnxnFactory=org.apache.zookeeper.server.NettyServerCnxnFactory\n\
             ssl.keyStore.location={store}\nssl.trustStore.location={}\n{config}",
            certificates.ca()
        );
        let server = Self::with(&config).await;
        eventually("the TLS port is open", || async {
            TcpStream::connect(("127.0.0.1", port)).await.is_ok()
        })
        .await;
        (server, port)
    }

    /// Starts `main`, a class or a source file, with the path of a zoo.cfg as its argument.
    pub fn launch(main: &str, config: &str, id: usize) -> Self {
        let (port, folder) = (free_port(), TempDir::new().unwrap());
        let common = format!(
            "dataDir={}\nclientPort={port}\nclientPortAddress=127.0.0.1\nadmin.enableServer=false\n\
             tickTime=200\nmaxSessionTimeout=600000\nmaxClientCnxns=0\n4lw.commands.whitelist=*\n\
             forceSync=no\npreAllocSize=1024\n",
            folder.path().display()
        );
        let file = folder.path().join("zoo.cfg");
        std::fs::write(&file, common + config).unwrap();
        std::fs::write(folder.path().join("myid"), id.to_string()).unwrap();
        let mut command = java(&["netty-codec", "netty-resolver", "netty-transport-native-unix-common"]);
        command.arg(main).arg(file).stdout(Stdio::null());
        Self { port, process: Process::spawn(&mut command), command, folder }
    }

    pub fn url(&self) -> String {
        format!("zookeeper://127.0.0.1:{}", self.port)
    }

    pub fn stop(&mut self) {
        self.process.kill();
    }

    /// Kills the server if it runs, starts it on the same port, and waits until it serves.
    pub async fn restart(&mut self) {
        self.relaunch();
        self.until_up().await;
    }

    /// Restarts it with more lines in its zoo.cfg, which replace earlier ones.
    pub async fn restart_with(&mut self, config: &str) {
        let file = self.folder.path().join("zoo.cfg");
        std::fs::write(&file, std::fs::read_to_string(&file).unwrap() + "\n" + config).unwrap();
        self.restart().await;
    }

    fn relaunch(&mut self) {
        self.stop();
        self.process = Process::spawn(&mut self.command);
    }

    /// A client of its own session, which lasts a minute.
    pub async fn client(&self) -> Client {
        let connector = Client::connector().with_session_timeout(Duration::from_secs(60));
        connector.connect(&format!("127.0.0.1:{}", self.port)).await.unwrap()
    }

    /// The answer to a four-letter word, or an empty string.
    pub async fn word(&self, word: &str) -> String {
        let mut answer = String::new();
        let ask = async {
            let mut stream = TcpStream::connect(("127.0.0.1", self.port)).await?;
            stream.write_all(word.as_bytes()).await?;
            stream.read_to_string(&mut answer).await
        };
        _ = timeout(Duration::from_secs(5), ask).await;
        answer
    }

    /// One whole-numbered field of `mntr`, such as `zk_watch_count`.
    pub async fn counter(&self, name: &str) -> u64 {
        let all = self.word("mntr").await;
        let value = all.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('\t')?.parse().ok());
        value.unwrap_or_else(|| panic!("no {name} in {all}"))
    }

    /// `standalone`, `leader` or `follower`, or `None` while it does not serve.
    pub async fn mode(&self) -> Option<String> {
        self.word("srvr").await.lines().find_map(|line| line.strip_prefix("Mode: ")).map(Into::into)
    }

    pub async fn until_up(&self) {
        eventually("ZooKeeper serves", || async { self.mode().await.is_some() }).await;
    }
}
