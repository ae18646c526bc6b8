//! After a restart or a failover a server may lack locks whose holders still trust them, so
//! nothing is granted on it until the longest lease could have ended.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use redis::Value;
use tokio::time::Instant;

use super::{Config, Script, link::Link, long_lease::Announcement, millis, read, server::Server};
use crate::LockError;

static SCRIPT: Script = Script::new(include_str!("restart.lua"));

/// What a node knows of the servers that kept its locks before.
pub(super) enum Past {
    Nothing,
    /// As `Nothing`, but a server that is down now may be one that is about to restart.
    NothingYet,
    /// Others may have been granted locks there that this process never saw.
    Unknown,
    Known {
        run_id: String,
        promoted_from: Option<String>,
        heard: Instant,
        longest_lease: Duration,
    },
}

pub(super) struct Verdict {
    /// The end of the pause, which may be past.
    pub(super) quiet_until: Instant,
    pub(super) is_new_server: bool,
    /// Whether it may lack what this process has written.
    pub(super) may_lack_data: bool,
}

impl Past {
    pub(super) fn note_failure(&mut self) {
        if matches!(self, Self::NothingYet) {
            *self = Self::Unknown;
        }
    }

    /// Compares the server with what came before, and with the beacon that other clients keep.
    pub(super) async fn meet(
        &mut self,
        config: &Config,
        link: &Link,
        server: &Server,
        slot: Option<u16>,
        announcement: &Announcement,
    ) -> Result<Verdict, LockError> {
        // A promotion's time is not known, so it counts as now.
        let mut age = if server.promoted_from.is_some() { Duration::ZERO } else { server.uptime };
        let mut predecessor_heard = None;
        let (is_new_server, owed, mut longest_lease) = match self {
            Self::Nothing | Self::NothingYet => (true, Duration::ZERO, config.short_lease()),
            Self::Unknown => (true, config.short_lease(), config.short_lease()),
            Self::Known { run_id, promoted_from, heard, longest_lease } => {
                let promoted_again = server.promoted_from.is_some() && server.promoted_from != *promoted_from;
                let is_new = *run_id != server.run_id || promoted_again;
                predecessor_heard = is_new.then_some(*heard);
                // A server that ran beside the old one took its place at a time that is not known.
                if is_new && age > heard.elapsed() {
                    age = Duration::ZERO;
                }
                (is_new, if is_new { *longest_lease } else { Duration::ZERO }, *longest_lease)
            }
        };
        config.spares_keys.fetch_or(server.evicts_volatile_keys, Relaxed);
        let identity = format!("{}:{}", server.run_id, server.promoted_from.as_deref().unwrap_or_default());
        let beacon = config.keys.helper(slot, "server", "");
        let mut pause = owed.saturating_sub(age);
        let (span, holds) = config.holders.lock().span();
        if holds {
            announcement.sending(&beacon, span, is_new_server);
        }
        let long_lease = if holds { config.lease } else { Duration::ZERO };
        for with_source in [false, true] {
            let mut command = SCRIPT.start(with_source);
            command.arg(1).arg(&beacon).arg(&identity).arg(!is_new_server);
            command.arg(&[age, owed, config.short_lease()].map(millis));
            command.arg(&config.id).arg(span).arg(millis(long_lease));
            command.arg(config.spares_keys());
            match link.send(None, command).await? {
                Value::ServerError(error) if error.code() == "NOSCRIPT" => continue,
                // With its slot on the move, held locks must still be renewed.
                Value::ServerError(error) if matches!(error.code(), "MOVED" | "ASK") => {
                    announcement.answered(false)
                }
                Value::ServerError(error) => return Err(link.refused(&error)),
                value => {
                    announcement.answered(true);
                    let [quiet, longest, beacon_age, _since, is_spared] = read::<[u64; 5]>(&value)?;
                    let [quiet, longest, beacon_age] =
                        [quiet, longest, beacon_age].map(Duration::from_millis);
                    config.spares_keys.fetch_or(is_spared == 1, Relaxed);
                    // A beacon from before the old server was last heard knows nothing of this change.
                    let is_outdated = predecessor_heard.is_some_and(|heard| beacon_age > heard.elapsed());
                    (pause, longest_lease) = (if is_outdated { quiet.max(owed) } else { quiet }, longest);
                }
            }
            break;
        }
        let (run_id, promoted_from) = (server.run_id.clone(), server.promoted_from.clone());
        *self = Self::Known {
            run_id,
            promoted_from,
            heard: Instant::now(),
            longest_lease: longest_lease.max(pause),
        };
        Ok(Verdict { quiet_until: Instant::now() + pause, is_new_server, may_lack_data: !owed.is_zero() })
    }
}
