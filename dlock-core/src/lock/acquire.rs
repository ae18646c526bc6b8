use std::{sync::Arc, time::Duration};

use futures_util::future::{BoxFuture, join_all};
use tokio::time::Instant;
use tracing::Instrument;

use super::{
    Guard, Locker, cleanup::Cleanup, lease::Lease, nesting, overdue::acquire_in_time, retained::Retained,
    time_limit,
};
use crate::{
    LockError,
    backend::{Identity, LONGEST_KEEP, Owner, Request, Shape, until},
    key,
    runtime::{Observed, observer, telemetry},
};

pub(crate) const MAX_KEYS: usize = 1024;
/// How many keys of `lock_all` are taken in turn before it tries as many again at once.
const ONE_BY_ONE: usize = 8;
const MAX_PERMITS: u32 = 1_000_000;

/// A request for a lock. Await it to get the [`Guard`].
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), dlock_core::LockError> {
/// # let locker = dlock_core::Locker::memory();
/// use std::time::Duration;
///
/// let guard = locker.lock("order:42").wait(Duration::from_secs(30)).label("refund").await?;
/// # Ok(())
/// # }
/// ```
///
/// # Cancel safety
///
/// Dropping the future at any point leaves no lock and no place in line.
#[derive(Debug)]
#[must_use = "nothing is locked until this is awaited"]
pub struct Acquire {
    locker: Locker,
    keys: Vec<String>,
    shape: Shape,
    wait: Option<Duration>,
    max_hold: Option<Duration>,
    hold_at_least: Option<Duration>,
    label: Option<String>,
    by_turns: bool,
}

impl Acquire {
    pub(crate) fn new(locker: &Locker, keys: Vec<String>, shape: Shape) -> Self {
        let settings = locker.settings();
        let (wait, max_hold) = (Some(settings.wait), settings.max_hold);
        let locker = locker.for_a_lease();
        Self { locker, keys, shape, wait, max_hold, hold_at_least: None, label: None, by_turns: false }
    }

    /// How long to wait for a holder. Zero makes one attempt.
    pub fn wait(mut self, wait: Duration) -> Self {
        self.wait = Some(wait);
        self
    }

    /// Waits with no deadline.
    pub fn wait_forever(mut self) -> Self {
        self.wait = None;
        self
    }

    /// Ends renewal, and signals loss, this long after the grant.
    pub fn max_hold(mut self, longest: Duration) -> Self {
        self.max_hold = Some(longest);
        self
    }

    /// Keeps the lock taken for this long after the grant, even if it is released sooner.
    pub fn hold_at_least(mut self, shortest: Duration) -> Self {
        self.hold_at_least = Some(shortest);
        self
    }

    /// What [`Locker::inspect`] shows for this holder, in place of the `Locker`'s label.
    pub fn label(mut self, label: impl Into<String>) -> Self {
        self.label = Some(label.into());
        self
    }

    /// Waits by turns in place of arrival order, for a key that is very busy.
    ///
    /// When this `Locker` gets the key, its callers that were already waiting follow each other without a
    /// trip to the store, and then the next process has its turn. Each holder has its own token and its own
    /// loss signal. A turn has 32 holders at most, and none starts more than 250 ms into it.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), dlock_core::LockError> {
    /// # let locker = dlock_core::Locker::memory();
    /// let guard = locker.lock("stock:flash-sale").by_turns().await?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn by_turns(mut self) -> Self {
        self.by_turns = true;
        self
    }

    /// Takes `key` too, in the same shape, as [`Locker::lock_all`] would. For a lock that has two names.
    #[doc(hidden)]
    pub fn and_key(mut self, key: String) -> Self {
        if !self.keys.contains(&key) {
            self.keys.push(key);
        }
        self
    }

    fn validate(&self) -> Result<(), LockError> {
        let config = |reason: &str| Err(LockError::config(reason));
        if !(1..=MAX_KEYS).contains(&self.keys.len()) {
            return Err(LockError::InvalidKey(format!("a guard takes 1 to {MAX_KEYS} keys")));
        }
        for key in &self.keys {
            key::validate(key)?;
            nesting::refuse_reentry(&self.locker, key)?;
        }
        if matches!(self.shape, Shape::Permits(count) if !(1..=MAX_PERMITS).contains(&count)) {
            return config(&format!("the count of permits must be 1 to {MAX_PERMITS}"));
        }
        if !self.locker.backend().supports(self.shape) {
            return Err(LockError::Unsupported(
                "this strategy has no shared locks or permits; choose one that keeps a line of waiters"
                    .into(),
            ));
        }
        if self.by_turns && self.shape != Shape::Exclusive {
            return config("`by_turns` is for a lock with one holder, not for readers or permits");
        }
        if self.by_turns && !self.locker.backend().supports_turns() {
            return Err(LockError::Unsupported(
                "this store draws one token for each grant, so it cannot serve `by_turns`".into(),
            ));
        }
        if self.hold_at_least.is_some() && Retained::current().is_some() {
            return config(
                "after a crash, `run_once` or `hold_at_least` would skip work that its transaction never \
                 committed; use `SqlRecords::once`, or take the lock outside the transaction",
            );
        }
        if self.wait.is_some_and(|wait| wait > LONGEST_KEEP) {
            return config("the wait is longer than a year; use `wait_forever`");
        }
        if self.max_hold.is_some_and(|longest| longest.is_zero()) {
            return config("`max_hold` must not be zero");
        }
        if self.hold_at_least.is_some_and(|shortest| shortest > LONGEST_KEEP) {
            return config("`hold_at_least` is longer than a year");
        }
        Ok(())
    }

    async fn run(&mut self, started: Instant) -> Result<Guard, LockError> {
        self.validate()?;
        let _waiting = self.locker.workload().admit_waiter()?;
        let labelled = self.label.take().map(|label| self.locker.identity().labelled(label).map(Arc::new));
        let (labelled, mut keys) = (labelled.transpose()?, std::mem::take(&mut self.keys));
        let identity = labelled.as_ref().unwrap_or(self.locker.identity());
        let mut guard = if keys.len() == 1 {
            Guard::new(Arc::new([self.take(keys.remove(0), identity, started, self.max_hold).await?]))
        } else {
            // Boxed, to keep the future of the common case small.
            Box::pin(self.take_all(keys, identity, started)).await?
        };
        if guard.leases.iter().any(|lease| lease.is_lost()) {
            return Err(LockError::unavailable("a lease ran out before the lock could be handed over"));
        }
        if let Some(shortest) = self.hold_at_least {
            guard.keep_for(shortest);
        }
        Ok(guard)
    }

    /// Every caller takes keys in the same order, so none can wait for another in a circle.
    async fn take_all(
        &self,
        keys: Vec<String>,
        identity: &Arc<Identity>,
        started: Instant,
    ) -> Result<Guard, LockError> {
        let mut keys: Vec<_> = keys.into_iter().zip(0..).collect();
        keys.sort_unstable();
        keys.dedup_by(|later, earlier| later.0 == earlier.0);
        let mut taken = Taken(Vec::with_capacity(keys.len()));
        let mut free_in_a_row = 0;
        while let Some((key, position)) = keys.get(taken.0.len()) {
            taken.0.push((*position, self.take(key.clone(), identity, started, None).await?));
            free_in_a_row += 1;
            if free_in_a_row >= ONE_BY_ONE {
                let (before, rest) = (taken.0.len(), &keys[taken.0.len()..]);
                let run = &rest[..rest.len().min(free_in_a_row)];
                let in_time = self.wait.map(|wait| started + wait.max(self.locker.settings().timeout));
                until(in_time, self.try_together(run, identity, &mut taken)).await;
                free_in_a_row =
                    if taken.0.len() == before + run.len() { free_in_a_row + run.len() } else { 0 };
            }
        }
        // The wait for later keys must not use up the time of the first.
        if let Some(longest) = self.max_hold {
            taken.0.iter().for_each(|(_, lease)| lease.limit_to(longest));
        }
        taken.0.sort_unstable_by_key(|(position, _)| *position);
        Ok(Guard::new(taken.0.drain(..).map(|(_, lease)| lease).collect()))
    }

    /// Tries all of `keys` in one round trip, and keeps those before the first that is not granted.
    /// Nothing waits here, so the order of waiting still holds.
    async fn try_together(&self, keys: &[(String, usize)], identity: &Arc<Identity>, taken: &mut Taken) {
        let once = &Self::new(&self.locker, Vec::new(), self.shape).wait(Duration::ZERO);
        let attempts = keys.iter().cloned().map(|(key, position)| async move {
            Some(Taken(vec![(position, once.take(key, identity, Instant::now(), None).await.ok()?)]))
        });
        for mut granted in join_all(attempts).await.into_iter().map_while(|granted| granted) {
            taken.0.append(&mut granted.0);
        }
    }

    async fn take(
        &self,
        key: String,
        identity: &Arc<Identity>,
        started: Instant,
        max_hold: Option<Duration>,
    ) -> Result<Arc<Lease>, LockError> {
        let Some(transaction) = Retained::current() else {
            return self.take_from_store(key, identity, started, max_hold).await;
        };
        let wanted = (&self.locker, key.clone(), self.shape);
        Box::pin(transaction.reuse_or(wanted, self.take_from_store(key, identity, started, max_hold))).await
    }

    async fn take_from_store(
        &self,
        key: String,
        identity: &Arc<Identity>,
        started: Instant,
        max_hold: Option<Duration>,
    ) -> Result<Arc<Lease>, LockError> {
        let settings = self.locker.settings();
        let (stop_waiting, answer_by) = time_limit::for_acquire(started).unzip();
        let request = Arc::new(Request {
            key,
            owner: Owner::random(),
            shape: self.shape,
            lease: settings.lease,
            identity: identity.clone(),
            started,
            deadline: self.wait.map(|wait| started + wait).into_iter().chain(stop_waiting).min(),
            timeout: settings.timeout,
            marks: Default::default(),
        });
        if self.by_turns && request.waits() {
            return Box::pin(self.locker.lines().wait(&self.locker, request, answer_by, max_hold)).await;
        }
        // Declared first, so dropped last: the attempt is withdrawn before its release is sent.
        let cleanup = Cleanup::new(&self.locker, &request);
        match acquire_in_time(&self.locker, &request, answer_by).await {
            Ok(grant) => {
                cleanup.dismiss();
                Ok(Lease::start(&self.locker, request.owner, request, grant, None, max_hold))
            }
            Err(error) => {
                if matches!(error, LockError::Busy { .. }) && !request.waits() {
                    cleanup.dismiss();
                }
                Err(error)
            }
        }
    }
}

/// The keys of `lock_all` so far, with the position at which each was named.
struct Taken(Vec<(usize, Arc<Lease>)>);

impl Drop for Taken {
    fn drop(&mut self) {
        for (_, lease) in &self.0 {
            lease.drop_guard(None);
        }
    }
}

impl IntoFuture for Acquire {
    type Output = Result<Guard, LockError>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(mut self) -> Self::IntoFuture {
        let key = self.keys.first().filter(|key| key::validate(key).is_ok());
        let span = tracing::debug_span!("dlock.acquire", key, shape = ?self.shape);
        let acquire = async move {
            let started = Instant::now();
            let result = self.run(started).await;
            let outcome = result.as_ref().map_or_else(LockError::code, |_| "granted");
            tracing::debug!(outcome, token = result.as_ref().ok().map(|guard| guard.token()));
            telemetry::acquire_ended(outcome, started.elapsed());
            observer::report(if result.is_ok() { Observed::Granted } else { Observed::Refused });
            result.inspect_err(|error| telemetry::refused("acquire", error))
        };
        Box::pin(acquire.instrument(span))
    }
}
