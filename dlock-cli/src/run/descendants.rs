//! Every process that this one has started, however indirectly.
//!
//! A process group would not do: `timeout`, `setsid` and a shell's job control all leave theirs. A
//! subreaper inherits each orphan below it, so nothing can leave its tree.

use std::{collections::HashMap, fs, io, thread, time::Duration};

use rustix::process::{
    Pid, Signal, WaitOptions, WaitStatus, getpid, kill_process, set_child_subreaper, wait, waitpid,
};
use tokio::signal::unix::{self, SignalKind};

/// What `/proc` says of a process.
pub(super) struct Stat {
    parent: Option<Pid>,
    pub(super) group: i32,
    pub(super) is_in_foreground: bool,
}

impl Stat {
    pub(super) fn of(process: Pid) -> Option<Self> {
        let stat = fs::read(format!("/proc/{}/stat", process.as_raw_pid())).ok()?;
        // The program's name comes before, in brackets, and may hold any bytes.
        let fields = str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?;
        let number = |index| fields.split_whitespace().nth(index)?.parse::<i32>().ok();
        let group = number(2)?;
        Some(Self { parent: Pid::from_raw(number(1)?.max(0)), group, is_in_foreground: number(5)? == group })
    }
}

pub(super) struct Descendants {
    /// The children of the shell that became this process by `exec`.
    strangers: Vec<Pid>,
    endings: unix::Signal,
}

impl Descendants {
    pub(super) fn adopt() -> io::Result<Self> {
        set_child_subreaper(Some(getpid()))?;
        let strangers = children_by_parent()?.remove(&getpid()).unwrap_or_default();
        Ok(Self { strangers, endings: unix::signal(SignalKind::child())? })
    }

    /// Waits for one child, and reaps the others meanwhile. It is cancel safe.
    pub(super) async fn end_of(&mut self, child: Pid) -> io::Result<WaitStatus> {
        loop {
            match wait(WaitOptions::NOHANG)? {
                Some((ended, status)) if ended == child => return Ok(status),
                Some((ended, _)) => self.strangers.retain(|stranger| *stranger != ended),
                None => _ = self.endings.recv().await,
            }
        }
    }

    /// Waits until no child is left.
    pub(super) async fn end_of_all(&mut self) {
        while let Ok(ended) = wait(WaitOptions::NOHANG) {
            if ended.is_none() {
                self.endings.recv().await;
            }
        }
    }

    /// Signals each of them, parents first, and gives their ids.
    pub(super) fn signal(&self, signal: Signal) -> io::Result<Vec<Pid>> {
        let mut children = children_by_parent()?;
        let mut found = children.remove(&getpid()).unwrap_or_default();
        found.retain(|child| !self.strangers.contains(child));
        let mut next = 0;
        while let Some(&process) = found.get(next) {
            _ = kill_process(process, signal);
            found.extend(children.remove(&process).unwrap_or_default());
            next += 1;
        }
        Ok(found)
    }

    /// Returns once all are gone, even those that were started meanwhile or that it may not signal.
    pub(super) fn kill(&self) -> io::Result<()> {
        let mut pause = Duration::from_millis(1);
        loop {
            let found = self.signal(Signal::KILL)?;
            if found.is_empty() {
                return Ok(());
            }
            thread::sleep(pause);
            pause = (pause * 2).min(Duration::from_millis(200));
            found.into_iter().for_each(|process| _ = waitpid(Some(process), WaitOptions::NOHANG));
        }
    }
}

fn children_by_parent() -> io::Result<HashMap<Pid, Vec<Pid>>> {
    let mut children = HashMap::<_, Vec<_>>::new();
    for entry in fs::read_dir("/proc")? {
        let process = entry?.file_name().to_str().and_then(|name| Pid::from_raw(name.parse().ok()?));
        if let Some((process, parent)) =
            process.and_then(|process| Some((process, Stat::of(process)?.parent?)))
        {
            children.entry(parent).or_default().push(process);
        }
    }
    Ok(children)
}
