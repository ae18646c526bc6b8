//! What the lock's holder tells the watchdog, over a pipe that closes when the holder dies.

use std::{
    io,
    os::fd::AsRawFd,
    path::{Path, PathBuf},
    process,
    time::Duration,
};

use rustix::{
    process::Signal,
    time::{ClockId, clock_gettime},
};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    net::unix::pipe,
};

/// The time on a clock that both processes share, so that an order which is late gains nothing.
pub(super) fn now() -> Duration {
    clock_gettime(ClockId::Monotonic).try_into().unwrap_or_default()
}

pub(super) enum Order {
    RunUntil(Duration),
    Pass(Signal),
}

impl Order {
    /// The clock is read first, so a freeze between the two readings can only shorten the time.
    pub(super) fn run_for(time_left: impl FnOnce() -> Duration) -> Self {
        Self::RunUntil(now() + time_left())
    }
}

pub(super) struct Sender {
    writer: pipe::Sender,
    reader: pipe::Receiver,
}

impl Sender {
    pub(super) fn new() -> io::Result<Self> {
        pipe::pipe().map(|(writer, reader)| Self { writer, reader })
    }

    /// The watchdog opens the pipe by name, since its standard streams are the command's.
    pub(super) fn path(&self) -> PathBuf {
        format!("/proc/{}/fd/{}", process::id(), self.reader.as_raw_fd()).into()
    }

    pub(super) async fn send(&mut self, order: Order) -> io::Result<()> {
        let line = match order {
            Order::RunUntil(time) => format!("until {}\n", time.as_millis()),
            Order::Pass(signal) => format!("signal {}\n", signal.as_raw()),
        };
        self.writer.write_all(line.as_bytes()).await
    }
}

pub(super) struct Receiver(Lines<BufReader<pipe::Receiver>>);

impl Receiver {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        Ok(Self(BufReader::new(pipe::OpenOptions::new().open_receiver(path)?).lines()))
    }

    /// `None` once the holder is gone. It is cancel safe.
    pub(super) async fn next(&mut self) -> Option<Order> {
        match self.0.next_line().await.ok()??.split_once(' ')? {
            ("until", time) => time.parse().ok().map(Duration::from_millis).map(Order::RunUntil),
            (_, signal) => Signal::from_named_raw(signal.parse().ok()?).map(Order::Pass),
        }
    }
}
