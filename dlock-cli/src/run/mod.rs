//! `dlockctl run`: a command under a lock.
//!
//! This process holds the lock. Its child, the watchdog, is the command's parent, and is told until when
//! the lock can be trusted. Whichever of the two outlives the other kills the command and all that it started.

mod descendants;
mod orders;
mod signals;
mod watchdog;

use std::{convert::Infallible, ffi::OsString, path::Path, time::Duration};

use anyhow::Result;
use clap::Args;
use dlock_core::{Acquire, Guard, LockError, Locker};
use rustix::process::WaitStatus;
use tokio::time::interval;

pub(crate) use self::watchdog::Watchdog;
use self::{
    descendants::Descendants,
    orders::{Order, Sender},
    signals::Signals,
    watchdog::TIME_RAN_OUT,
};
use crate::{output::note, store::Store};

/// The next four statuses are those of `timeout`.
const LOST: u8 = 124;
const FAILED: u8 = 125;
const CANNOT_START: u8 = 126;
const NOT_FOUND: u8 = 127;
/// A shell adds this to the number of the signal that ended a process.
const SIGNALLED: i32 = 128;

#[derive(Args)]
pub(crate) struct Job {
    /// The lock's name. With several, it takes all or none
    #[arg(required_unless_present = "named_keys", value_name = "KEY")]
    keys: Vec<String>,

    /// The same, for a name that starts with a dash
    #[arg(long = "key", value_name = "KEY", allow_hyphen_values = true)]
    named_keys: Vec<String>,

    /// How long to wait for a holder: a duration, `0` or `forever`
    #[arg(long, default_value = "5s", value_name = "DURATION", value_parser = parse_wait)]
    wait: Wait,

    /// Hold the lock beside other readers
    #[arg(long, conflicts_with = "permits")]
    shared: bool,

    /// Take one of this many permits
    #[arg(long, value_name = "COUNT")]
    permits: Option<u32>,

    /// Keep the lock taken this long after the grant, so that a neighbour whose cron fires later skips the job
    #[arg(long, value_name = "DURATION")]
    hold_at_least: Option<humantime::Duration>,

    /// Kill the command this long after the grant
    #[arg(long, value_name = "DURATION")]
    max_hold: Option<humantime::Duration>,

    /// What `locks list` shows for this holder [default: the program's name]
    #[arg(long)]
    label: Option<String>,

    /// The exit status when the lock stays busy
    #[arg(long, default_value_t = 75, value_name = "STATUS")]
    busy_status: u8,

    /// The program and its arguments. It gets the fencing token in DLOCK_TOKEN
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

#[derive(Clone, Copy)]
enum Wait {
    For(Duration),
    Forever,
}

fn parse_wait(text: &str) -> Result<Wait, humantime::DurationError> {
    if text.trim().eq_ignore_ascii_case("forever") {
        return Ok(Wait::Forever);
    }
    humantime::parse_duration(text).map(Wait::For)
}

impl Job {
    fn acquire(&self, locker: &Locker) -> Result<Acquire> {
        let keys = [&*self.keys, &self.named_keys].concat();
        let mut acquire = match (&*keys, self.shared, self.permits) {
            (keys, false, None) => locker.lock_all(keys),
            ([key], _, Some(count)) => locker.permit(key, count),
            ([key], _, None) => locker.lock_shared(key),
            _ => anyhow::bail!("--shared and --permits take one key"),
        };
        if let Some(shortest) = self.hold_at_least {
            acquire = acquire.hold_at_least(*shortest);
        }
        if let Some(longest) = self.max_hold {
            acquire = acquire.max_hold(*longest);
        }
        // Not the arguments, which may hold secrets.
        let program = || Path::new(&self.command[0]).file_name().unwrap_or_default().to_string_lossy().into();
        acquire = acquire.label(self.label.clone().unwrap_or_else(program));
        Ok(match self.wait {
            Wait::For(wait) => acquire.wait(wait),
            Wait::Forever => acquire.wait_forever(),
        })
    }
}

/// Gives the exit status.
pub(crate) async fn run(job: Job, store: &Store) -> u8 {
    let outcome = async {
        let locker = store.join().await?;
        let status = lock_and_run(&job, &locker, store.lease()).await;
        _ = tokio::time::timeout(store.timeout(), locker.shutdown()).await;
        status
    };
    outcome.await.unwrap_or_else(|error| {
        let is_busy = matches!(error.downcast_ref(), Some(LockError::Busy { .. }));
        // Cron mails whatever is printed.
        if !(is_busy && job.busy_status == 0) {
            note(error);
        }
        if is_busy { job.busy_status } else { FAILED }
    })
}

async fn lock_and_run(job: &Job, locker: &Locker, lease: Duration) -> Result<u8> {
    let (mut signals, mut descendants) = (Signals::listen()?, Descendants::adopt()?);
    let mut guard = tokio::select! {
        biased;
        signal = signals.next() => return Ok((SIGNALLED + signal.as_raw()) as u8),
        guard = job.acquire(locker)?.into_future() => guard?,
    };
    guard.keep_after_loss();
    let mut orders = Sender::new()?;
    orders.send(Order::run_for(|| guard.trusted_for())).await?;
    let watchdog = Watchdog::start(&orders, &job.command, guard.token())?;
    let ended = tokio::select! {
        biased;
        status = descendants.end_of(watchdog) => status.ok(),
        () = guard.lost() => None,
        _ = give_orders(&mut orders, &guard, &mut signals, lease) => None,
    };
    descendants.kill()?;
    conclude(guard, ended).await
}

async fn give_orders(
    orders: &mut Sender,
    guard: &Guard,
    signals: &mut Signals,
    lease: Duration,
) -> Result<Infallible> {
    let mut ticks = interval((lease / 20).min(Duration::from_millis(100)));
    loop {
        let order = tokio::select! {
            _ = ticks.tick() => Order::run_for(|| guard.trusted_for()),
            signal = signals.next() => Order::Pass(signal),
        };
        orders.send(order).await?;
    }
}

/// `watchdog` is how the watchdog ended, if it did before it had to be killed.
async fn conclude(guard: Guard, watchdog: Option<WaitStatus>) -> Result<u8> {
    let status = watchdog.and_then(WaitStatus::exit_status).map(|status| status as u8);
    let Some(status) = status.filter(|status| *status != LOST || !guard.is_lost()) else {
        let trusted = guard.check();
        // The command was cut short, and may have a write in flight.
        guard.run_out();
        let is_late = watchdog.and_then(WaitStatus::terminating_signal) == Some(TIME_RAN_OUT.as_raw());
        match trusted {
            Err(lost) => note(format!("{lost}, so the command was killed")),
            Ok(()) if is_late => note("touch with the lock was lost, so the command was killed"),
            Ok(()) => anyhow::bail!("the watchdog died, so the command was killed"),
        }
        return Ok(LOST);
    };
    if let Err(error) = guard.release().await {
        note(format!("the command has ended, but its lock could not be released: {error}"));
    }
    Ok(status)
}
