//! The wait loop that every strategy shares.

use std::{ops::RangeInclusive, sync::atomic::Ordering::Relaxed, time::Duration};

use tokio::time::{Instant, sleep, timeout_at};

use super::{Grant, Pauses, Request, count_failure};
use crate::LockError;

/// An attempt this old when the wait ends is an outage, not a busy lock.
pub const SILENCE: Duration = Duration::from_millis(500);

/// A strategy's part in [`contend`]: how to try, and how to wait for the next try.
pub trait Contender: Send {
    /// Asks the store once. `None` means that someone else holds the lock.
    fn attempt(&mut self) -> impl Future<Output = Result<Option<Grant>, LockError>> + Send;

    /// Waits until another attempt is worth making, or until the lock is handed over.
    fn pause(&mut self) -> impl Future<Output = Option<Grant>> + Send;

    /// An outage known by other means than this contender's own attempts.
    fn outage(&self) -> Option<LockError> {
        None
    }
}

/// Tries until the lock is granted or the request's time is up.
///
/// A store that has not answered within the operation timeout is unavailable. Once it has answered,
/// the request rides out failures until its deadline.
pub async fn contend(request: &Request, mut contender: impl Contender) -> Result<Grant, LockError> {
    let _timed = Timed::start(request);
    let mut began = Instant::now();
    let mut give_up = Some(request.first_answer_by(began));
    let mut failure = None;
    let mut seen_held = false;
    let mut pauses = Pauses::default();
    loop {
        let limit = give_up.map_or(began + request.timeout, |at| at.min(began + request.timeout));
        let error = match timeout_at(limit, contender.attempt()).await {
            Ok(Ok(Some(grant))) if is_fresh(&grant) => return Ok(grant),
            Ok(Ok(Some(_))) => LockError::unavailable("it took most of a lease to answer"),
            Ok(Ok(None)) => {
                (seen_held, failure, give_up, pauses) = (true, None, request.deadline, Pauses::default());
                if is_past(request.deadline) {
                    return Err(request.busy());
                }
                request.marks.has_waited.store(true, Relaxed);
                match until(request.deadline, contender.pause()).await {
                    Some(Some(grant)) if is_fresh(&grant) => return Ok(grant),
                    Some(_) => {
                        began = Instant::now();
                        continue;
                    }
                    None => return Err(contender.outage().unwrap_or_else(|| request.busy())),
                }
            }
            Ok(Err(error)) => error,
            Err(_) if seen_held && failure.is_none() && is_past(give_up) && limit < began + SILENCE => {
                return Err(contender.outage().unwrap_or_else(|| request.busy()));
            }
            Err(_) => failure.take().unwrap_or_else(LockError::no_answer),
        };
        count_failure("acquire", &error);
        let LockError::Unavailable { retry_after, .. } = error else { return Err(error) };
        if retry_after.is_some() {
            give_up = request.last_moment();
        }
        let resume = Instant::now() + retry_after.unwrap_or_else(|| pauses.draw());
        if give_up.is_some_and(|at| at <= resume) {
            return Err(error);
        }
        failure = Some(error);
        tokio::time::sleep_until(resume).await;
        began = Instant::now();
    }
}

/// A grant that leaves no time for its first renewal is asked for again.
fn is_fresh(grant: &Grant) -> bool {
    grant.sent.elapsed() < grant.lease * 2 / 3
}

struct Timed<'a>(&'a Request);

impl<'a> Timed<'a> {
    fn start(request: &'a Request) -> Self {
        request.marks.is_timed.store(true, Relaxed);
        Self(request)
    }
}

impl Drop for Timed<'_> {
    fn drop(&mut self) {
        self.0.marks.is_timed.store(false, Relaxed);
    }
}

fn is_past(moment: Option<Instant>) -> bool {
    moment.is_some_and(|moment| moment <= Instant::now())
}

/// The output of `future`, or `None` if `deadline` comes first.
pub async fn until<T>(deadline: Option<Instant>, future: impl Future<Output = T>) -> Option<T> {
    match deadline {
        Some(deadline) => timeout_at(deadline, future).await.ok(),
        None => Some(future.await),
    }
}

/// The range from which [`poll`] draws each pause.
pub type Backoff = RangeInclusive<Duration>;

/// [`contend`] for a store that cannot wake a waiter: `attempt` is repeated after random pauses.
pub async fn poll<F>(
    request: &Request,
    backoff: &Backoff,
    attempt: impl FnMut() -> F + Send,
) -> Result<Grant, LockError>
where
    F: Future<Output = Result<Option<Grant>, LockError>> + Send,
{
    contend(request, Poller { backoff, attempt }).await
}

pub(super) struct Poller<'a, A> {
    pub(super) backoff: &'a Backoff,
    pub(super) attempt: A,
}

impl<A, F> Contender for Poller<'_, A>
where
    A: FnMut() -> F + Send,
    F: Future<Output = Result<Option<Grant>, LockError>> + Send,
{
    fn attempt(&mut self) -> impl Future<Output = Result<Option<Grant>, LockError>> + Send {
        (self.attempt)()
    }

    async fn pause(&mut self) -> Option<Grant> {
        sleep(rand::random_range(self.backoff.clone())).await;
        None
    }
}
