//! A session's own round trips, which show when the leader last heard of it and whether it answers now.
//!
//! A write that a follower forwards proves that the session has not expired yet, but the leader's
//! countdown restarts only with the follower's next report. After a freeze or a stall it may be nearly
//! over, so a write vouches for no more than an earlier beat does.

use std::{
    collections::VecDeque,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, timeout},
};

use super::session::Session;
use crate::backend::SILENCE;

/// The least time between beats, however many waiters ask for one.
const REST: Duration = Duration::from_millis(50);

pub(super) struct Heartbeat {
    /// The newest one that has been reported, and all after it.
    beats: Mutex<VecDeque<Beat>>,
    /// The leader's first countdown began after this.
    dialed: Instant,
    session_timeout: Mutex<Duration>,
    unanswered_since: Mutex<Option<Instant>>,
    wanted: Arc<Notify>,
}

struct Beat {
    sent: Instant,
    answered: Instant,
}

impl Beat {
    /// By when the follower has told the leader of it. It reports every half tick, which is a tenth of a
    /// session of five ticks.
    fn reported(&self, session_timeout: Duration) -> Instant {
        self.answered + session_timeout / 5
    }
}

impl Heartbeat {
    pub(super) fn new(dialed: Instant, session_timeout: Duration) -> Self {
        let (beats, unanswered_since, wanted) = Default::default();
        Self { beats, dialed, session_timeout: session_timeout.into(), unanswered_since, wanted }
    }

    pub(super) fn session_timeout(&self) -> Duration {
        *self.session_timeout.lock()
    }

    /// False if the session was known to be that short.
    pub(super) fn shorten(&self, timeout: Duration) -> bool {
        let mut known = self.session_timeout.lock();
        let is_shorter = timeout < *known;
        *known = timeout.min(*known);
        self.hasten();
        is_shorter
    }

    /// The leader's countdown began no earlier than this, if it accepted a write that was sent at `sent`.
    pub(super) fn heard_before(&self, sent: Instant) -> Instant {
        let timeout = self.session_timeout();
        self.beats
            .lock()
            .iter()
            .rfind(|beat| beat.reported(timeout) <= sent)
            .map_or(self.dialed, |beat| beat.sent)
    }

    pub(super) fn hasten(&self) {
        self.wanted.notify_one();
    }

    pub(super) fn is_silent(&self) -> bool {
        self.unanswered_since.lock().is_some_and(|since| since.elapsed() > SILENCE)
    }

    fn answered(&self, sent: Instant, session_timeout: Duration) {
        let (now, mut beats) = (Instant::now(), self.beats.lock());
        beats.push_back(Beat { sent, answered: now });
        // A write that is answered late still needs the beats from before it was sent.
        while beats.get(1).is_some_and(|next| next.reported(session_timeout) + session_timeout <= now) {
            beats.pop_front();
        }
    }
}

/// Holds the session only during a beat, so that dropping the last `Locker` closes it.
pub(super) async fn beat(session: Weak<Session>, mut link: watch::Receiver<bool>) {
    while link.wait_for(|linked| *linked).await.is_ok() {
        let Some(session) = session.upgrade().filter(|session| !session.has_ended()) else { return };
        let (heartbeat, sent) = (&session.heartbeat, Instant::now());
        *heartbeat.unanswered_since.lock() = Some(sent);
        // Unlike a read, this goes to the leader, and unlike a write it is not logged.
        let is_answered = session.client.sync("/").await.is_ok();
        *heartbeat.unanswered_since.lock() = None;
        let (session_timeout, wanted) = (heartbeat.session_timeout(), heartbeat.wanted.clone());
        if is_answered {
            heartbeat.answered(sent, session_timeout);
        }
        drop(session);
        sleep(REST).await;
        if is_answered {
            let woken = async {
                tokio::select! {
                    () = wanted.notified() => {}
                    _ = link.changed() => {}
                }
            };
            _ = timeout((session_timeout / 10).saturating_sub(REST), woken).await;
        }
    }
}
