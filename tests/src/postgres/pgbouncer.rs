//! Debian's PgBouncer in transaction mode.

use std::{fs, process::Stdio};

use tempfile::TempDir;
use tokio::net::TcpStream;

use super::{programs, url_at};
use crate::{
    eventually,
    process::{Process, free_port},
};

pub struct PgBouncer {
    pub port: u16,
    pub process: Process,
    _folder: TempDir,
}

impl PgBouncer {
    /// A pool of connections to whatever listens on `target`.
    pub async fn start(target: u16) -> Self {
        Self::with(target, "").await
    }

    /// `config` has lines as in the `[pgbouncer]` section.
    pub async fn with(target: u16, config: &str) -> Self {
        let (port, folder) = (free_port(), programs::folder());
        // Taking the server's connections in turn shows up whatever rests on a session.
        let settings = format!(
            "[databases]\n* = host=127.0.0.1 port={target} user=postgres\n\
             [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n\
             pool_mode = transaction\nserver_round_robin = 1\nmax_client_conn = 500\nserver_login_retry = 0\n\
             {config}\n"
        );
        fs::write(folder.path().join("pgbouncer.ini"), settings).unwrap();
        let mut command = programs::program("/usr/sbin/pgbouncer", folder.path());
        let process = Process::spawn(command.arg("pgbouncer.ini").stderr(Stdio::null()));
        eventually("PgBouncer listens", || async { TcpStream::connect(("127.0.0.1", port)).await.is_ok() })
            .await;
        Self { port, process, _folder: folder }
    }

    pub fn url(&self) -> String {
        url_at(self.port)
    }
}
