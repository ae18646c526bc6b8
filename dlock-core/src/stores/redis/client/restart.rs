//! After a restart or a failover a server may lack locks whose holders still trust them, so
//! nothing is granted on it until the longest lease could have ended.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use redis::Value;
use tokio::time::Instant;

use super::{
    Config, Script, link::Link, millis, node::Primary, read, server::Server, session::Trust, succession,
};
use crate::LockError;

static SCRIPT: Script = Script::new(include_str!("restart.lua"));

/// What a node knows of the servers that kept its locks before.
pub(super) enum Past {
    Nothing,
    /// As `Nothing`, but a server that is down now may be one that is about to restart.
    NothingYet,
    /// Others may have been granted locks there that this process never saw. On a cluster, it knows
    /// the node that served those slots before.
    Unknown(Option<Known>),
    Known(Known),
}

/// A server as it was last seen.
#[derive(Clone)]
pub(super) struct Known {
    pub(super) server: Server,
    pub(super) place: Primary,
    pub(super) longest_lease: Duration,
    pub(super) heard: Instant,
    beacon: Option<Beacon>,
}

/// The reply of restart.lua.
#[derive(Clone, Copy)]
struct Beacon {
    pause: Duration,
    held_for: Duration,
    age: Duration,
    since: u64,
    longest: u64,
    is_proven: bool,
}

pub(super) struct Verdict {
    pub(super) pause: Duration,
    pub(super) is_new_server: bool,
    /// Whether it may lack what this process has written.
    pub(super) may_lack_data: bool,
}

/// One look at a server.
pub(super) struct Meeting<'a> {
    pub(super) config: &'a Config,
    pub(super) trust: &'a Trust,
    pub(super) link: &'a Link,
    pub(super) place: &'a Primary,
    pub(super) server: &'a Server,
    pub(super) is_new_link: bool,
}

impl Known {
    fn is_replaced(&self, meeting: &Meeting) -> bool {
        let (then, now) = (&self.server, meeting.server);
        then.run_id != now.run_id
            || now.promoted_from.is_some() && now.promoted_from != then.promoted_from
            // A proxy may give one id for ever, or none.
            || now.uptime < then.uptime && (meeting.is_new_link || now.stream != then.stream)
            || now.is_anonymous() && now.stream != then.stream
    }

    /// Where the id proves nothing, a beacon that has been made anew shows that the data is gone.
    fn has_lost_its_beacon(&self, meeting: &Meeting, beacon: Option<Beacon>) -> bool {
        let (then, now) = (&self.server, meeting.server);
        let is_same_process = !meeting.is_new_link
            && !now.is_anonymous()
            && now.stream.is_some()
            && now.stream == then.stream
            && now.uptime >= then.uptime;
        !is_same_process
            && self.place.home_slot == meeting.place.home_slot
            && self.beacon.zip(beacon).is_some_and(|(then, now)| then.since != now.since)
    }
}

impl Past {
    pub(super) fn note_failure(&mut self) {
        if matches!(self, Self::NothingYet) {
            *self = Self::Unknown(None);
        }
    }

    /// Compares the server with what came before, and with the beacon that other clients keep.
    pub(super) async fn meet(&mut self, meeting: &Meeting<'_>) -> Result<Verdict, LockError> {
        let (verdict, beacon) = match &*self {
            Self::Known(known) if !known.is_replaced(meeting) => {
                let beacon = meeting.signal(true, Duration::ZERO, meeting.trust.pause(), "").await?;
                if known.has_lost_its_beacon(meeting, beacon) {
                    self.meet_another(meeting).await?
                } else {
                    let pause = beacon.map_or(Duration::ZERO, |beacon| beacon.pause);
                    (Verdict { pause, is_new_server: false, may_lack_data: false }, beacon)
                }
            }
            _ => self.meet_another(meeting).await?,
        };
        let longest_lease = beacon.map_or(self.longest_lease(meeting.config), |beacon| beacon.held_for);
        let known = Known {
            server: meeting.server.clone(),
            place: meeting.place.clone(),
            longest_lease: longest_lease.max(verdict.pause),
            heard: Instant::now(),
            beacon,
        };
        *meeting.trust.last_met.lock() = Some(known.clone());
        *self = Self::Known(known);
        Ok(verdict)
    }

    async fn meet_another(&self, meeting: &Meeting<'_>) -> Result<(Verdict, Option<Beacon>), LockError> {
        let Meeting { config, server, place, trust, .. } = *meeting;
        let (owed, heard, predecessor) = match self {
            Self::Nothing | Self::NothingYet => (Duration::ZERO, None, None),
            Self::Unknown(predecessor) => (self.longest_lease(config), None, predecessor.as_ref()),
            Self::Known(known) => (known.longest_lease, Some(known.heard), Some(known)),
        };
        // Neither a promotion's time is known, nor when a server that ran beside the old one took its place.
        let is_restart =
            server.promoted_from.is_none() && heard.is_none_or(|heard| server.uptime <= heard.elapsed());
        let age = if is_restart { server.uptime } else { Duration::ZERO };

        let predecessor = predecessor.filter(|old| server.succeeds(&old.server));
        let is_proven = match predecessor {
            Some(old) => succession::lacks_nothing(config, old, server, place).await,
            None => false,
        };
        // A client that has met no server here has no more reason to doubt another's proof than a newcomer.
        let takes_proof = predecessor.is_some() || matches!(self, Self::Unknown(None));
        let mut beacon = if is_proven {
            meeting.signal(false, age, trust.pause(), "proven").await?
        } else {
            meeting.signal(false, age, owed, if takes_proof { "successor" } else { "" }).await?
        };
        let is_proven = is_proven || takes_proof && beacon.is_some_and(|beacon| beacon.is_proven);
        let owed = if is_proven { Duration::ZERO } else { owed };
        // A beacon from before the old server was last heard knows nothing of this change.
        let is_stale = beacon.zip(heard).is_some_and(|(beacon, heard)| beacon.age > heard.elapsed());
        let has_same_id = matches!(self, Self::Known(known) if known.server.run_id == server.run_id);
        if is_stale && has_same_id && !owed.is_zero() {
            // Newcomers could not tell.
            beacon = meeting.signal(false, age, owed, "anew").await?;
        }
        let pause = match beacon {
            Some(beacon) if is_stale => beacon.pause.max(owed),
            Some(beacon) => beacon.pause,
            None => owed.saturating_sub(age),
        };
        Ok((Verdict { pause, is_new_server: true, may_lack_data: !owed.is_zero() }, beacon))
    }

    fn longest_lease(&self, config: &Config) -> Duration {
        if let Self::Known(known) = self { known.longest_lease } else { config.trusted_lease() }
    }

    /// One cheap read, by which a dozing node learns of a lost connection or of another lease.
    pub(super) async fn has_news(&mut self, config: &Config, link: &Link) -> Result<bool, LockError> {
        let Self::Known(known) = self else { return Ok(false) };
        let beacon = config.keys.helper(known.place.home_slot, "server", "");
        let longest = link.send(redis::cmd("HGET").arg(beacon).arg("longest").take()).await?;
        known.heard = Instant::now();
        Ok(read::<u64>(&longest).ok() != known.beacon.map(|beacon| beacon.longest))
    }
}

impl Meeting<'_> {
    /// Runs restart.lua. With the beacon's slot on the move there is no reply, since held locks must still be renewed.
    async fn signal(
        &self,
        has_met: bool,
        age: Duration,
        owed: Duration,
        succession: &str,
    ) -> Result<Option<Beacon>, LockError> {
        let Self { config, link, place, server, .. } = *self;
        config.spares_keys.fetch_or(server.evicts_volatile_keys, Relaxed);
        let identity = format!("{}:{}", server.run_id, server.promoted_from.as_deref().unwrap_or_default());
        let key = config.keys.helper(place.home_slot, "server", "");
        let send = |with_source| {
            let mut command = SCRIPT.start(with_source);
            command.arg(1).arg(&key).arg(&identity).arg(has_met);
            command.arg(&[age, owed, config.trusted_lease()].map(millis));
            command.arg(config.spares_keys());
            command.arg(succession::is_tallied(config, place, server)).arg(succession);
            link.send(command)
        };
        let reply = match send(false).await? {
            Value::ServerError(error) if error.code() == "NOSCRIPT" => send(true).await?,
            reply => reply,
        };
        if let Value::ServerError(error) = &reply {
            if !matches!(error.code(), "MOVED" | "ASK") {
                return Err(link.refused(error));
            }
            return Ok(None);
        }
        let [pause, held_for, age, since, longest, is_spared, is_proven] = read::<[u64; 7]>(&reply)?;
        config.spares_keys.fetch_or(is_spared == 1, Relaxed);
        let [pause, held_for, age] = [pause, held_for, age].map(Duration::from_millis);
        Ok(Some(Beacon { pause, held_for, age, since, longest, is_proven: is_proven == 1 }))
    }
}
