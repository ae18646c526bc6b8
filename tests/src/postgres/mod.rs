//! PostgreSQL servers, their standbys, and PgBouncer.
//!
//! The superuser `postgres` needs no password. Every other role needs its own.

mod pgbouncer;
mod programs;

use std::{
    fs::{self, File},
    path::Path,
    process::Command,
};

pub use pgbouncer::PgBouncer;
use rustix::process::{Pid, Signal, kill_process};
use sqlx::{AssertSqlSafe, Connection, Decode, PgConnection, Row, Type, postgres::PgRow};
use tempfile::TempDir;

use self::programs::{copy_template_to, program, succeed};
use crate::{
    eventually,
    process::{Process, free_port},
};

/// The superuser's URL for whatever listens on `port`, such as a proxy.
pub fn url_at(port: u16) -> String {
    format!("postgres://postgres@127.0.0.1:{port}/postgres")
}

/// One server with the default durability.
pub struct Postgres {
    pub port: u16,
    process: Process,
    folder: TempDir,
}

impl Postgres {
    pub async fn start() -> Self {
        Self::with("").await
    }

    /// `config` has lines as in postgresql.conf.
    pub async fn with(config: &str) -> Self {
        Self::configured(Self::fill(programs::folder()).await, config).await
    }

    /// For benchmarks, in which a commit must cost what it does in production.
    pub async fn on_disk(config: &str) -> Self {
        let folder = Self::fill(programs::folder_on_disk()).await;
        // The template's segments are smaller than the default.
        succeed(program("pg_resetwal", folder.path()).args(["--wal-segsize=16", "data"]));
        Self::configured(folder, config).await
    }

    async fn fill(folder: TempDir) -> TempDir {
        tokio::task::spawn_blocking(|| copy_template_to(folder)).await.unwrap()
    }

    async fn configured(folder: TempDir, config: &str) -> Self {
        let common = "listen_addresses = '127.0.0.1'\nmax_connections = 200\nwal_keep_size = 256MB\n\
                      wal_retrieve_retry_interval = 100ms\n";
        fs::write(folder.path().join("data/postgresql.conf"), format!("{common}{config}\n")).unwrap();
        Self::launch(folder).await
    }

    /// An asynchronous standby that follows this server through `port`: its own, or a proxy's.
    pub async fn standby_through(&self, port: u16) -> Self {
        let folder = programs::folder();
        let mut backup = program("pg_basebackup", folder.path());
        backup.args([
            "-D",
            "data",
            "--checkpoint=fast",
            "--no-sync",
            "--no-manifest",
            "-R",
            "-d",
            &url_at(port),
        ]);
        tokio::task::spawn_blocking(move || succeed(&mut backup)).await.unwrap();
        let standby = Self::launch(folder).await;
        standby.until_in_step_with(self).await;
        standby
    }

    async fn launch(folder: TempDir) -> Self {
        let port = free_port();
        let server = Self { port, process: Process::spawn(&mut server_command(folder.path(), port)), folder };
        server.until_up().await;
        server
    }

    pub fn url(&self) -> String {
        url_at(self.port)
    }

    /// The folder of the server's Unix socket.
    pub fn socket_folder(&self) -> &Path {
        self.folder.path()
    }

    /// Copies a file, such as a TLS key, to where the server may read it as `name`.
    pub fn install(&self, source: &str, name: &str) {
        let mut copy = Command::new("install");
        let target = self.folder.path().join("data").join(name);
        succeed(copy.args(["-m", "600", source]).arg(&target));
        programs::hand_over(&target);
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.folder.path().join("log")).unwrap()).into_owned()
    }

    /// A crash: every process ends at once, writing nothing. `SIGKILL` would leak the shared memory.
    pub fn kill(&mut self) {
        if self.process.0.try_wait().unwrap().is_none() {
            self.thaw();
            _ = kill_process(Pid::from_child(&self.process.0), Signal::QUIT);
            _ = self.process.0.wait();
        }
    }

    /// Kills the server if it runs, and starts it on the same port with its data.
    pub async fn restart(&mut self) {
        self.kill();
        self.process = Process::spawn(&mut server_command(self.folder.path(), self.port));
        self.until_up().await;
    }

    pub fn freeze(&self) {
        self.signal_all(Signal::STOP);
    }

    pub fn thaw(&self) {
        self.signal_all(Signal::CONT);
    }

    /// The server has a process for each connection, and each leads a group of its own.
    fn signal_all(&self, signal: Signal) {
        let (id, parent) = (self.process.0.id(), Pid::from_child(&self.process.0));
        // Stopped, the parent neither starts nor reaps a child, so the list stays true.
        kill_process(parent, Signal::STOP).unwrap();
        let children = fs::read_to_string(format!("/proc/{id}/task/{id}/children")).unwrap_or_default();
        for child in children.split_whitespace().filter_map(|child| Pid::from_raw(child.parse().ok()?)) {
            _ = kill_process(child, signal);
        }
        kill_process(parent, signal).unwrap();
    }

    pub async fn promote(&self) {
        assert!(self.value::<bool>("SELECT pg_promote()").await, "{}", self.log());
    }

    /// Waits until this standby has replayed all that `primary` has written so far.
    pub async fn until_in_step_with(&self, primary: &Self) {
        let written: String = primary.value("SELECT pg_current_wal_flush_lsn()::text").await;
        let has_replayed = format!("SELECT pg_last_wal_replay_lsn() >= '{written}'");
        eventually("the standby is in step", || self.value(&has_replayed)).await;
    }

    pub async fn connect(&self) -> sqlx::Result<PgConnection> {
        PgConnection::connect(&self.url()).await
    }

    /// Runs statements as the superuser, on a connection of their own.
    pub async fn try_run(&self, sql: &str) -> sqlx::Result<Vec<PgRow>> {
        let mut connection = self.connect().await?;
        let rows = sqlx::raw_sql(AssertSqlSafe(sql)).fetch_all(&mut connection).await;
        connection.close().await.and(rows)
    }

    pub async fn run(&self, sql: &str) -> Vec<PgRow> {
        self.try_run(sql).await.unwrap_or_else(|error| panic!("{sql}: {error}"))
    }

    /// The first column of the first row.
    pub async fn value<T: for<'r> Decode<'r, sqlx::Postgres> + Type<sqlx::Postgres>>(&self, sql: &str) -> T {
        self.run(sql).await.first().unwrap_or_else(|| panic!("{sql}: no row")).get(0)
    }

    async fn until_up(&self) {
        eventually("PostgreSQL answers", || async { self.try_run("").await.is_ok() }).await;
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let last: Vec<_> = log.lines().rev().take(30).collect();
            last.iter().rev().for_each(|line| eprintln!("{}: {line:.300}", self.port));
        }
    }
}

fn server_command(folder: &Path, port: u16) -> Command {
    let log = File::options().create(true).append(true).open(folder.join("log")).unwrap();
    let mut command = program("postgres", folder);
    command.args(["-D", "data", "-p", &port.to_string(), "-k"]).arg(folder).stderr(log);
    command
}
