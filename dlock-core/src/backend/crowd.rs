//! A bound on the waiters that one key brings to the store.

use std::{
    collections::HashMap,
    fmt,
    future::pending,
    pin::pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures_util::future::{FusedFuture, FutureExt};
use parking_lot::Mutex;
use tokio::{
    sync::{Semaphore, watch},
    time::Instant,
};

use super::{Backoff, Contender, Grant, Request, SILENCE, Shape, contend, wait::Poller};
use crate::LockError;

/// How many callers of one `Locker` may wait for one key at the store.
const PLACES: usize = 64;

/// A place that comes this close to the deadline is not worth a request. Without this, a crowd that
/// runs out of time together would pass through the store one by one.
const TOO_LATE: Duration = Duration::from_millis(50);

/// For a store on which each waiter has a running cost, such as polling or reading the line.
///
/// Only the first 64 waiters for a key reach the store. The rest wait in the process, in the order they
/// came, and go by what those ahead were told. A request that does not wait is never held up.
///
/// Core does not release a request that was never let through, so it must leave nothing outside its contender.
#[derive(Default)]
pub struct Crowds(Mutex<HashMap<String, (Arc<Crowd>, usize)>>);

struct Crowd {
    places: Semaphore,
    news: watch::Sender<News>,
}

#[derive(Default)]
struct News {
    /// Whether the latest attempt was granted, or the outage that it met.
    latest: Option<Result<bool, LockError>>,
    /// How many attempts are under way, and since when none has been answered.
    attempts: usize,
    unanswered_since: Option<Instant>,
}

impl News {
    fn outage(&self, at: Instant) -> Option<LockError> {
        let is_silent = self.unanswered_since.is_some_and(|since| at - since > SILENCE);
        self.latest.clone().and_then(Result::err).or_else(|| is_silent.then(LockError::no_answer))
    }
}

/// An attempt under way. One that is withdrawn must not leave the store looking silent.
struct Attempt<'a>(&'a watch::Sender<News>);

impl<'a> Attempt<'a> {
    fn begin(news: &'a watch::Sender<News>) -> Self {
        news.send_if_modified(|news| {
            news.attempts += 1;
            news.unanswered_since.get_or_insert_with(Instant::now);
            false
        });
        Self(news)
    }

    fn answered(self, latest: Result<bool, LockError>) {
        self.0
            .send_modify(|news| (news.latest, news.unanswered_since) = (Some(latest), Some(Instant::now())));
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        self.0.send_if_modified(|news| {
            news.attempts -= 1;
            news.unanswered_since.take_if(|since| news.attempts == 0 && since.elapsed() <= SILENCE);
            false
        });
    }
}

impl Crowds {
    /// [`contend`], within the bound.
    pub async fn contend(&self, request: &Request, contender: impl Contender) -> Result<Grant, LockError> {
        if !request.waits() || request.marks.is_proxy {
            return contend(request, contender).await;
        }
        request.marks.is_held_back.store(true, Relaxed);
        let membership = self.join(&request.key);
        let crowd = &*membership.crowd;
        let mut place = None;
        let entering = pin!(async { place = crowd.places.acquire().await.ok() }.fuse());
        contend(request, Member { contender, request, crowd, entering, has_asked: false }).await
    }

    /// [`poll`](super::poll), within the bound.
    pub async fn poll<F>(
        &self,
        request: &Request,
        backoff: &Backoff,
        attempt: impl FnMut() -> F + Send,
    ) -> Result<Grant, LockError>
    where
        F: Future<Output = Result<Option<Grant>, LockError>> + Send,
    {
        self.contend(request, Poller { backoff, attempt }).await
    }

    fn join<'a>(&'a self, key: &'a str) -> Membership<'a> {
        let found = || (Arc::new(Crowd { places: Semaphore::new(PLACES), news: Default::default() }), 0);
        let mut crowds = self.0.lock();
        let (crowd, members) = crowds.entry(key.into()).or_insert_with(found);
        *members += 1;
        Membership { crowds: self, key, crowd: crowd.clone() }
    }
}

impl fmt::Debug for Crowds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Crowds").field("keys", &self.0.lock().len()).finish()
    }
}

struct Membership<'a> {
    crowds: &'a Crowds,
    key: &'a str,
    crowd: Arc<Crowd>,
}

impl Drop for Membership<'_> {
    fn drop(&mut self) {
        let mut crowds = self.crowds.0.lock();
        let Some((_, members)) = crowds.get_mut(self.key) else { return };
        *members -= 1;
        if *members == 0 {
            crowds.remove(self.key);
        }
    }
}

struct Member<'a, C, E> {
    contender: C,
    request: &'a Request,
    crowd: &'a Crowd,
    /// Ends once this member has a place.
    entering: E,
    /// Whether it has answers of its own to go by.
    has_asked: bool,
}

impl<C: Contender, E: FusedFuture<Output = ()> + Send + Unpin> Contender for Member<'_, C, E> {
    async fn attempt(&mut self) -> Result<Option<Grant>, LockError> {
        if !self.entering.is_terminated() {
            let mut news = self.crowd.news.subscribe();
            tokio::select! {
                biased;
                () = &mut self.entering => {}
                Ok(news) = news.wait_for(|news| news.latest.is_some()) => return news.outage(Instant::now()).map_or(Ok(None), Err),
            }
        }
        self.request.marks.is_held_back.store(false, Relaxed);
        let attempt = Attempt::begin(&self.crowd.news);
        let outcome = self.contender.attempt().await;
        let latest = match &outcome {
            Err(error) if error.is_outage() => Err(error.clone()),
            outcome => Ok(matches!(outcome, Ok(Some(_)))),
        };
        attempt.answered(latest);
        self.has_asked = true;
        outcome
    }

    async fn pause(&mut self) -> Option<Grant> {
        if self.entering.is_terminated() {
            return self.contender.pause().await;
        }
        (&mut self.entering).await;
        if self.request.deadline.is_some_and(|deadline| deadline < Instant::now() + TOO_LATE) {
            pending::<()>().await;
        }
        None
    }

    fn outage(&self) -> Option<LockError> {
        let own = self.contender.outage();
        if own.is_some() || self.has_asked {
            return own;
        }
        let news = self.crowd.news.borrow();
        // Those ahead are getting in, so the key may well have had room for this one too.
        if self.request.shape != Shape::Exclusive && news.latest == Some(Ok(true)) {
            return Some(LockError::Overloaded(
                "callers ask for one key faster than the store grants it".into(),
            ));
        }
        // As of the deadline, since a crowd that gives up together keeps its runtime from reading answers.
        news.outage(self.request.deadline.unwrap_or_else(Instant::now))
    }
}
