//! The signals that are meant for the command.

use std::{fs, future::poll_fn, io, task::Poll};

use rustix::process::{Pid, Signal, kill_process};
use tokio::signal::unix::{self, SignalKind};

use super::descendants::Stat;

const PASSED_ON: [Signal; 6] =
    [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM, Signal::USR1, Signal::USR2];

/// While this lives, none of them ends the process.
pub(super) struct Signals(Vec<(Signal, unix::Signal)>);

impl Signals {
    /// A signal that is ignored, as under `nohup`, is left so, and the command then ignores it too.
    pub(super) fn listen() -> io::Result<Self> {
        let status = fs::read_to_string("/proc/self/status")?;
        let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:")).unwrap_or_default();
        let ignored = u128::from_str_radix(mask.trim(), 16).map_err(io::Error::other)?;
        let heeded = PASSED_ON.into_iter().filter(|signal| ignored >> (signal.as_raw() - 1) & 1 == 0);
        let listen = |signal: Signal| Ok((signal, unix::signal(SignalKind::from_raw(signal.as_raw()))?));
        heeded.map(listen).collect::<io::Result<_>>().map(Self)
    }

    pub(super) async fn next(&mut self) -> Signal {
        poll_fn(|context| {
            let mut streams = self.0.iter_mut();
            let arrived =
                streams.find_map(|(signal, stream)| stream.poll_recv(context).is_ready().then_some(*signal));
            arrived.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}

/// A terminal has sent Ctrl-C to a command in its foreground, and many take a second one as "abort at once".
pub(super) fn pass_on(signal: Signal, command: Pid) {
    let is_from_keyboard = [Signal::INT, Signal::QUIT].contains(&signal);
    if !(is_from_keyboard && Stat::of(command).is_some_and(|command| command.is_in_foreground)) {
        _ = kill_process(command, signal);
    }
}
