//! The command's parent. It kills the command as soon as the lock's holder is dead, frozen or late.

use std::{
    cell::Cell, ffi::OsString, io, os::unix::process::CommandExt, path::PathBuf, process::Command,
    time::Duration,
};

use clap::Args;
use rustix::process::{Pid, Signal, getpid, kill_process};
use tokio::time::timeout;

use super::{
    CANNOT_START, FAILED, LOST, NOT_FOUND, SIGNALLED,
    descendants::{Descendants, Stat},
    orders::{self, Order, Receiver, Sender},
    signals::{Signals, pass_on},
};
use crate::output::note;

/// How long the processes that a command leaves behind have to end by themselves, as a `tee` would.
const BEFORE_TERM: Duration = Duration::from_secs(1);
const BEFORE_KILL: Duration = Duration::from_secs(5);

/// What the watchdog ends itself with after it has cut the command short. Any status could be the command's.
pub(super) const TIME_RAN_OUT: Signal = Signal::ALARM;

#[derive(Args)]
pub(crate) struct Watchdog {
    orders: PathBuf,
    /// The holder's process group. The command joins it, and so keeps the terminal.
    group: i32,
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

impl Watchdog {
    /// It gets another name and process group, so that what kills the holder by either spares it.
    pub(super) fn start(orders: &Sender, command: &[OsString], token: u64) -> io::Result<Pid> {
        let group = Stat::of(getpid()).map_or(0, |holder| holder.group);
        let mut watchdog = Command::new("/proc/self/exe");
        watchdog.arg0("dlock").process_group(0).env("DLOCK_TOKEN", token.to_string());
        watchdog.arg("watchdog").arg(orders.path()).arg(group.to_string()).arg("--").args(command);
        watchdog.spawn().map(|child| Pid::from_child(&child))
    }

    /// Gives the command's exit status, once all that it started has ended too.
    pub(crate) async fn watch(self) -> u8 {
        match self.try_to_watch().await {
            Ok(Some(status)) => status,
            Ok(None) => {
                // The first may have been inherited as ignored.
                for signal in [TIME_RAN_OUT, Signal::KILL] {
                    _ = kill_process(getpid(), signal);
                }
                LOST
            }
            Err(error) => {
                note(format!("the watchdog failed: {error}"));
                FAILED
            }
        }
    }

    /// `None` if the time ran out.
    async fn try_to_watch(&self) -> io::Result<Option<u8>> {
        // A service manager signals every process of a service, and the command must have time to answer.
        let (_signals, mut descendants) = (Signals::listen()?, Descendants::adopt()?);
        let mut orders = Receiver::open(&self.orders)?;
        let deadline = match orders.next().await {
            Some(Order::RunUntil(deadline)) if deadline > orders::now() => deadline,
            _ => return Ok(None),
        };
        let program = &self.command[0];
        let command = match Command::new(program).args(&self.command[1..]).process_group(self.group).spawn() {
            Ok(child) => Cell::new(Some(Pid::from_child(&child))),
            Err(error) => {
                note(format!("cannot start {program:?}: {error}"));
                return Ok(Some(if error.kind() == io::ErrorKind::NotFound {
                    NOT_FOUND
                } else {
                    CANNOT_START
                }));
            }
        };
        let status = tokio::select! {
            biased;
            status = end_of_all(&mut descendants, &command) => Some(status?),
            () = obey(orders, deadline, &command) => None,
        };
        descendants.kill()?;
        Ok(status)
    }
}

/// Returns once the lock can no longer be trusted.
async fn obey(mut orders: Receiver, mut deadline: Duration, command: &Cell<Option<Pid>>) {
    while let Ok(Some(order)) = timeout(deadline.saturating_sub(orders::now()), orders.next()).await {
        match order {
            Order::RunUntil(time) => deadline = time,
            Order::Pass(signal) => _ = command.get().map(|command| pass_on(signal, command)),
        }
    }
}

/// Empties `command` once that has ended, since its id may go to another process.
async fn end_of_all(descendants: &mut Descendants, command: &Cell<Option<Pid>>) -> io::Result<u8> {
    let ended = descendants.end_of(command.get().expect("it has just started")).await?;
    command.set(None);
    if timeout(BEFORE_TERM, descendants.end_of_all()).await.is_err() {
        descendants.signal(Signal::TERM)?;
        _ = timeout(BEFORE_KILL, descendants.end_of_all()).await;
    }
    let status = ended.exit_status().or(ended.terminating_signal().map(|signal| SIGNALLED + signal));
    Ok(status.map_or(FAILED, |status| status as u8))
}
