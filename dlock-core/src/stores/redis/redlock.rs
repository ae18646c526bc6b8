//! Redlock: a lock is held while a majority of independent servers hold it.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::{
    FutureExt, TryFutureExt,
    future::{join_all, ready},
};
use parking_lot::Mutex;
use tokio::{runtime::Handle, sync::watch, task::JoinHandle, time::Instant};
use tokio_util::task::AbortOnDropHandle;

use super::{
    client::{Client, Config},
    entry, eviction,
    poll::PLAIN,
    scan::{self, Scan},
    vote::{Votes, vote},
};
use crate::{
    LockError,
    backend::{
        Address, Answer, Backend, Backoff, Crowds, Grant, LockInfo, Owner, Page, Request, ServerInfo, retry,
        until,
    },
};

/// How long the last members may take once a majority has answered without agreeing.
const STRAGGLER_GRACE: Duration = Duration::from_millis(50);

pub(super) struct Redlock {
    members: Vec<Client>,
    backoff: Backoff,
    crowds: Crowds,
    /// The attempt that won, for each held lock. Each attempt has a value of its own, so that the
    /// late release of a failed one cannot take a vote from the next.
    winners: Mutex<HashMap<Owner, u64>>,
    /// Numbers them across calls, since one owner may ask more than once.
    attempts: AtomicU64,
    _sweepers: Vec<AbortOnDropHandle<()>>,
}

/// The member's token, which is at least `floor`, or `None` if it has given the lock to another.
async fn ask_for_vote(
    member: &Client,
    request: &Request,
    entry: &[u8],
    floor: u64,
) -> Result<Option<u64>, LockError> {
    let Some(reply) = PLAIN.acquire(member, request, entry, Some(floor)).await? else { return Ok(None) };
    reply.confirm_grant().await?;
    reply.read().map(Some)
}

impl Redlock {
    pub(super) async fn connect(
        config: Config,
        addresses: Vec<Address>,
        backoff: Backoff,
    ) -> Result<Self, LockError> {
        if addresses.len() < 3 {
            return Err(LockError::config("Redlock needs at least three independent servers"));
        }
        let members = Client::independent(Arc::new(config), addresses).await?;
        Ok(Self {
            _sweepers: members.iter().map(eviction::start_sweeping).collect(),
            members,
            backoff,
            crowds: Crowds::default(),
            winners: Mutex::default(),
            attempts: 1.into(),
        })
    }

    async fn attempt(&self, request: &Arc<Request>) -> Result<Option<Grant>, LockError> {
        let (sent, number) = (Instant::now(), self.attempts.fetch_add(1, Relaxed));
        let owner = format!("{}.{number}", request.owner);
        let (entry, ours) = (entry::plain(&owner, request), owner + "|");
        let ask = |floor| {
            let entry = &entry;
            let asks = self.members.iter().map(move |member| ask_for_vote(member, request, entry, floor));
            vote(asks, Some(STRAGGLER_GRACE))
        };
        let mut votes = ask(self.members[0].token_floor()).await;
        if let Some(token) = votes.yes.iter().map(|(_, token)| *token).max().filter(|_| votes.is_carried()) {
            // Once a majority's counters have reached the token, every later majority starts above it.
            votes = ask(token).await;
            if votes.is_carried() {
                self.winners.lock().insert(request.owner, number);
                return Ok(Some(self.members[0].grant(request, token, sent)));
            }
        }
        let mut releases = self.release_everywhere(request, &ours, true);
        for (index, _) in &votes.yes {
            _ = (&mut releases[*index]).await;
        }
        if votes.is_quorate() { Ok(None) } else { Err(votes.failure()) }
    }

    /// The owner as the members have it, while the request holds its lock.
    fn winner(&self, request: &Request) -> Option<String> {
        self.winners.lock().get(&request.owner).map(|attempt| format!("{}.{attempt}", request.owner))
    }

    /// In tasks, so that a slow member is released too though nobody waits for it.
    fn release_everywhere(
        &self,
        request: &Arc<Request>,
        ours: &str,
        insist: bool,
    ) -> Vec<JoinHandle<Result<(), LockError>>> {
        // A slow member may still be hearing the acquire, and only the same connection keeps this behind it.
        let runtime =
            if request.marks.is_proxy { &self.members[0].config().runtime } else { &Handle::current() };
        let release = |member: &Client| {
            let (member, request, ours) = (member.clone(), request.clone(), ours.to_owned());
            // Core retries a release that misses the majority, but not the undoing of an attempt.
            let patience = if insist || member.is_connected() { request.timeout } else { Duration::ZERO };
            runtime.spawn(async move {
                retry("release", patience, || PLAIN.release(&member, &request, &ours)).await.map(drop)
            })
        };
        self.members.iter().map(release).collect()
    }

    /// The lock as a majority has it, and the first member that does.
    async fn find(&self, key: &str) -> Result<Option<(usize, LockInfo)>, LockError> {
        let ask = |member| until(Some(Instant::now() + STRAGGLER_GRACE * 10), PLAIN.inspect(member, key));
        let answers = join_all(self.members.iter().map(ask)).await;
        let answers = answers.into_iter().map(|answer| answer.unwrap_or_else(|| Err(LockError::no_answer())));
        let (views, errors): (Vec<_>, Vec<_>) = answers.enumerate().partition(|(_, answer)| answer.is_ok());
        let majority = self.members.len() / 2 + 1;
        if views.len() < majority {
            return errors.into_iter().find_map(|(_, answer)| answer.err()).map_or(Ok(None), Err);
        }
        let views: Vec<_> =
            views.into_iter().filter_map(|(index, view)| Some((index, view.ok()??))).collect();
        let votes_for = |lock: &LockInfo| {
            views.iter().filter(|(_, view)| view.holders[0].owner == lock.holders[0].owner).count()
        };
        // The members that did not answer may have it too.
        Ok(views.iter().find(|(_, lock)| votes_for(lock) + errors.len() >= majority).cloned())
    }
}

impl Backend for Redlock {
    fn acquire<'a>(&'a self, request: &'a Arc<Request>) -> Answer<'a, Grant> {
        Box::pin(self.crowds.poll(request, &self.backoff, || self.attempt(request)))
    }

    fn renew<'a>(&'a self, request: &'a Arc<Request>, lease: Duration) -> Answer<'a, Option<Duration>> {
        Box::pin(async move {
            let Some(ours) = self.winner(request).map(|owner| owner + "|") else { return Ok(None) };
            let asks = self.members.iter().map(|member| PLAIN.renew(member, request, ours.clone(), lease));
            let votes = vote(asks, None).await;
            let shortest = votes.yes.iter().map(|(_, kept)| *kept).min();
            if votes.is_defeated() { Ok(None) } else { votes.carried().map(|()| shortest) }
        })
    }

    fn restore<'a>(&'a self, request: &'a Arc<Request>, lease: Duration) -> Answer<'a, bool> {
        Box::pin(async move {
            let Some(entry) = self.winner(request).map(|owner| entry::plain(owner, request)) else {
                return Ok(false);
            };
            let ask = |member| {
                PLAIN.restore(member, request, &entry, lease).map_ok(|is_back| is_back.then_some(()))
            };
            // A majority is not enough, since the one member that lacks the lock may be the slowest.
            let answers = join_all(self.members.iter().map(ask)).await;
            let votes = vote(answers.into_iter().map(ready), None).await;
            if votes.is_defeated() { Ok(false) } else { votes.carried().map(|()| true) }
        })
    }

    fn forget(&self, request: &Request) -> bool {
        self.winners.lock().remove(&request.owner);
        true
    }

    fn release(&self, request: &Arc<Request>) -> Answer<'static, ()> {
        self.winners.lock().remove(&request.owner);
        let releases = self.release_everywhere(request, &request.owner.to_string(), false);
        let asks =
            releases.into_iter().map(|task| async { task.await.map_err(LockError::unavailable)?.map(Some) });
        Box::pin(vote(asks, None).map(Votes::carried))
    }

    fn inspect<'a>(&'a self, key: &'a str) -> Answer<'a, Option<LockInfo>> {
        Box::pin(async move { Ok(self.find(key).await?.map(|(_, lock)| lock)) })
    }

    fn health(&self) -> Answer<'_, ()> {
        let asks = self.members.iter().map(|member| member.health().map(|health| health.map(Some)));
        Box::pin(vote(asks, None).map(Votes::carried))
    }

    fn servers(&self) -> Answer<'_, Vec<ServerInfo>> {
        Box::pin(async { Ok(join_all(self.members.iter().map(Client::servers)).await.concat()) })
    }

    fn list<'a>(&'a self, prefix: &'a str, cursor: Option<&'a str>, limit: usize) -> Answer<'a, Page> {
        Box::pin(async move {
            self.health().await?;
            let servers = self.members.iter().flat_map(Client::primaries).collect();
            let scan = Scan {
                servers,
                store_prefix: self.members[0].keys().prefix().as_bytes(),
                skip_the_dead: true,
            };
            let (names, next) = scan.names(prefix, cursor, limit).await?;
            // Each lock is listed under the first member that has it.
            let once = |(member, name): (usize, String)| async move {
                Ok(self.find(&name).await?.filter(|(first, _)| *first == member).map(|(_, lock)| lock))
            };
            scan::page(join_all(names.into_iter().map(once)).await, next)
        })
    }

    fn revoke<'a>(&'a self, key: &'a str, owners: &'a [Option<Owner>]) -> Answer<'a, ()> {
        let asks =
            self.members.iter().map(|member| PLAIN.revoke(member, key, owners).map(|done| done.map(Some)));
        Box::pin(vote(asks, None).map(Votes::carried))
    }

    fn supports_turns(&self) -> bool {
        true
    }

    fn draw_tokens<'a>(&'a self, request: &'a Request, count: u64) -> Answer<'a, Vec<u64>> {
        Box::pin(async move {
            let (first, slot) = (&self.members[0], Some(self.members[0].keys().slot_of(&request.key)));
            let draw = |lowest, count| {
                vote(
                    self.members
                        .iter()
                        .map(move |member| member.draw(&request.key, slot, lowest, count).map_ok(Some)),
                    None,
                )
            };
            let votes = draw(first.token_floor(), count).await;
            let last = votes.yes.iter().map(|(_, last)| *last).max().unwrap_or_default();
            votes.carried()?;
            // As for a grant, a majority's counters must reach the highest.
            draw(last, 1).await.carried().map(|()| first.drawn(last, count))
        })
    }

    fn doubts(&self) -> Option<watch::Receiver<()>> {
        Some(self.members[0].doubts())
    }

    fn data_losses(&self) -> Option<watch::Receiver<()>> {
        Some(self.members[0].data_losses())
    }
}
