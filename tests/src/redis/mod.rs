//! Redis servers, alone and in every topology.

mod cluster;
pub mod deployment;
mod rewriter;
mod sentinel;
mod tair;

use std::{
    process::{Command, Stdio},
    time::Duration,
};

pub use cluster::Cluster;
use redis::{AsyncConnectionConfig, FromRedisValue, RedisResult, aio::MultiplexedConnection};
pub use rewriter::{Words, rewriter};
pub use sentinel::Sentinel;
pub use tair::Tair;
use tempfile::TempDir;

use crate::{
    eventually,
    process::{Process, free_port},
};

/// One server, with nothing saved to disk.
pub struct Redis {
    pub port: u16,
    pub process: Process,
    command: Command,
    folder: TempDir,
}

impl Redis {
    pub async fn start() -> Self {
        Self::with("").await
    }

    /// `config` has lines as in redis.conf.
    pub async fn with(config: &str) -> Self {
        Self::launch("redis-server", config, &[]).await
    }

    pub async fn launch(program: &str, config: &str, arguments: &[&str]) -> Self {
        let (port, folder) = (free_port(), TempDir::new().unwrap());
        let file = folder.path().join("redis.conf");
        let common = format!("bind 127.0.0.1\nport {port}\nsave \"\"\nrepl-diskless-sync-delay 0\n");
        std::fs::write(&file, common + config).unwrap();
        let mut command = Command::new(program);
        command.arg(file).args(arguments).current_dir(&folder).stdout(Stdio::null());
        let server = Self { port, process: Process::spawn(&mut command), command, folder };
        server.until_up().await;
        server
    }

    /// A replica of whatever listens on `port`, once it is in step.
    pub async fn replica_of(port: u16) -> Self {
        let replica = Self::with(&format!("replicaof 127.0.0.1 {port}")).await;
        eventually("the replica is in step", || async { replica.info("master_link_status").await == "up" })
            .await;
        replica
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub fn stop(&mut self) {
        self.process.kill();
    }

    /// Kills the server if it runs, and starts it on the same port without its data.
    pub async fn restart(&mut self) {
        self.stop();
        _ = std::fs::remove_file(self.folder.path().join("dump.rdb"));
        self.process = Process::spawn(&mut self.command);
        self.until_up().await;
    }

    pub async fn connect(&self) -> RedisResult<MultiplexedConnection> {
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(Duration::from_secs(10)))
            .set_response_timeout(Some(Duration::from_secs(10)));
        redis::Client::open(self.url())?.get_multiplexed_async_connection_with_config(&config).await
    }

    /// Runs a command whose words are parted by spaces.
    pub async fn try_run<T: FromRedisValue>(&self, command: &str) -> RedisResult<T> {
        let words: Vec<_> = command.split_whitespace().collect();
        redis::Cmd::new().arg(words).query_async(&mut self.connect().await?).await
    }

    pub async fn run<T: FromRedisValue>(&self, command: &str) -> T {
        self.try_run(command).await.unwrap_or_else(|error| panic!("{command}: {error}"))
    }

    /// One field of `INFO`, or an empty string.
    pub async fn info(&self, field: &str) -> String {
        let info: String = self.try_run("INFO everything").await.unwrap_or_default();
        info.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')).unwrap_or_default().into()
    }

    pub async fn until_replicas_online(&self, count: usize) {
        eventually("the replicas are online", || async {
            // A replica gets no writes until its first acknowledgement, which a `WAIT` shows.
            let mut probe = redis::pipe();
            probe.cmd("PUBLISH").arg("probe").arg("").ignore().cmd("WAIT").arg(count).arg(100);
            let acknowledged = probe.query_async::<(usize,)>(&mut self.connect().await.unwrap()).await;
            let online = self.run::<String>("INFO replication").await.matches("state=online").count();
            acknowledged.is_ok_and(|(acknowledged,)| acknowledged >= count) && online == count
        })
        .await;
    }

    /// Stops a replica from following, or lets it again, while it goes on answering.
    pub async fn cut_replication(&self, is_cut: bool) {
        let password =
            redis::cmd("CONFIG").arg(("SET", "masterauth", if is_cut { "wrong" } else { "" })).take();
        password.exec_async(&mut self.connect().await.unwrap()).await.unwrap();
        self.run::<()>("CLIENT KILL TYPE master").await;
    }

    /// Sets a memory limit, under the policy that is usual where Redis is rented.
    pub async fn evict_volatile_keys(&self) {
        self.run::<()>("CONFIG SET maxmemory-policy volatile-lru").await;
        self.run::<()>("CONFIG SET maxmemory 64mb").await;
    }

    /// Evicts every key that has a time to live, as a cache that outgrows the server does.
    pub async fn squeeze(&self) {
        let has_ttl = "for _, key in ipairs(redis.call('KEYS', '*')) do
            if redis.call('PTTL', key) > 0 then return 1 end end return 0";
        let (mut squeeze, mut connection) = (redis::pipe(), self.connect().await.unwrap());
        squeeze.cmd("CONFIG").arg(("SET", "maxmemory-eviction-tenacity", 100)).ignore();
        squeeze.cmd("CONFIG").arg(("SET", "maxmemory", 1)).ignore();
        squeeze.cmd("EVAL").arg(has_ttl).arg(0);
        squeeze.cmd("CONFIG").arg(("SET", "maxmemory", "64mb")).ignore();
        assert_eq!(squeeze.query_async::<(bool,)>(&mut connection).await.unwrap(), (false,));
    }

    /// All keys, with bytes that are not UTF-8 replaced.
    pub async fn keys(&self) -> Vec<String> {
        let keys: Vec<Vec<u8>> = self.run("KEYS *").await;
        keys.iter().map(|key| String::from_utf8_lossy(key).into_owned()).collect()
    }

    async fn until_up(&self) {
        let answers = || async { !self.try_run::<()>("PING").await.is_err_and(|error| error.is_io_error()) };
        eventually("Redis answers", answers).await;
    }
}

/// `127.0.0.1:a,127.0.0.1:b`
pub fn hosts(ports: impl IntoIterator<Item = u16>) -> String {
    ports.into_iter().map(|port| format!("127.0.0.1:{port}")).collect::<Vec<_>>().join(",")
}
