//! One process that works under locks, and reports to its standard output until its input ends.

use std::{sync::Arc, time::Duration};

use axum::{Extension, Router, body::Body, routing::post};
use dlock_core::{Acquire, Builder, Guard, LockError, Locker, records::Records};
use dlock_tower::{HeldLock, IdempotencyKey, IdempotencyLayer, Key, LockLayer, Scope};
use futures_util::future::join_all;
use rand::{RngExt, SeedableRng, rngs::SmallRng, seq::index::sample};
use serde::{Deserialize, Serialize};
use tokio::{
    io::AsyncReadExt,
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tower::ServiceExt;

use super::{
    history::{Event, PERMITS, Role, now},
    ledger::Ledger,
    observer::{Observer, report},
    planted::{Flaw, Homemade},
    planted_records::FreeWithoutBar,
};

const COUNTERS: usize = 6;
const ACCOUNTS: usize = 3;
const CAMPS: usize = 6;
const ITEMS: usize = 500;
/// A lease that is counted wrongly shows only in a hold that outlasts a whole fault, as this key's do.
pub(super) const SEAT: &str = "seat";
const MILLISECOND: Duration = Duration::from_millis(1);

#[derive(Clone, Serialize, Deserialize)]
pub struct Orders {
    pub url: String,
    pub ledger: String,
    pub lease: Duration,
    pub seed: u64,
    pub shapes: bool,
    pub by_turns: bool,
    pub basket: usize,
    pub transfers_only: bool,
    pub flaw: Option<Flaw>,
}

impl Orders {
    /// The keys that are never held for long, and so show whether there is progress.
    pub(super) fn busy_keys(&self) -> Vec<String> {
        let shapes = ["catalog", "exports"].map(String::from).into_iter().filter(|_| self.shapes);
        (0..COUNTERS).map(|number| format!("counter:{number}")).chain(shapes).collect()
    }

    /// A worker that starts during a fault waits for its end.
    pub(super) async fn connect(&self) -> Locker {
        let connect = async {
            loop {
                let builder = match self.flaw {
                    None | Some(Flaw::FreeWithoutBar | Flaw::PauseWronglySkipped) => {
                        Locker::builder(&self.url)
                    }
                    Some(Flaw::NoWriteBack) => Locker::builder(&self.url).write_back_bytes(0),
                    Some(flaw) => Builder::from_backend(Homemade::connect(&self.url, flaw)),
                };
                match builder.lease(self.lease).wait(self.lease * 2).connect().await {
                    Err(LockError::Unavailable { .. }) => {}
                    outcome => return outcome.unwrap(),
                }
            }
        };
        crate::soon("the store is up", connect).await
    }
}

#[derive(Clone, Copy)]
enum Job {
    Count,
    Transfer,
    /// Holds a key for long, so that faults meet holders and waiters.
    Camp,
    /// Holds [`SEAT`] until it is lost.
    Sit,
    /// One key that many want by turns.
    Sale,
    /// Tries many keys at once, so that faults meet full batches.
    Basket,
    Catalog,
    Export,
    Request,
    /// Keys that nobody else sends and nobody retries, so that a wedged one stays wedged.
    SoleOrder,
}

struct Worker {
    orders: Orders,
    locker: Locker,
    ledger: Ledger,
    app: Router,
}

pub async fn work(orders: Orders) {
    let (locker, ledger) = (orders.connect().await, Ledger::connect(&orders.ledger).await);
    let mut jobs = vec![(Job::Transfer, 2)];
    if !orders.transfers_only {
        jobs.extend([
            (Job::Count, 6),
            (Job::Camp, CAMPS),
            (Job::Sit, 1),
            (Job::Basket, 1),
            (Job::Request, 2),
            (Job::SoleOrder, 1),
        ]);
        jobs.extend([(Job::Catalog, 2), (Job::Export, 2)].into_iter().filter(|_| orders.shapes));
        jobs.extend(orders.by_turns.then_some((Job::Sale, 8)));
    }
    let mut seeds = SmallRng::seed_from_u64(orders.seed);
    let worker = Arc::new(Worker { app: app(&locker, &orders), orders, locker, ledger });
    let (tasks, stop) = (TaskTracker::new(), CancellationToken::new());
    for (job, index) in jobs.into_iter().flat_map(|(job, count)| (0..count).map(move |index| (job, index))) {
        let (worker, mut random) = (worker.clone(), SmallRng::from_rng(&mut seeds));
        tasks.spawn(stop.clone().run_until_cancelled_owned(async move {
            loop {
                worker.run(job, index, &mut random).await;
                if !worker.orders.transfers_only {
                    sleep(MILLISECOND * random.random_range(0..12)).await;
                }
            }
        }));
    }
    // The first byte stops the work. The process then stays, so that a leak would stay too.
    _ = tokio::io::stdin().read_u8().await;
    stop.cancel();
    tasks.close();
    tasks.wait().await;
    worker.locker.shutdown().await;
    if worker.orders.url.starts_with("memory") {
        // Nobody else can look into this store.
        sleep(worker.orders.lease / 2).await;
        for lock in worker.locker.list("").await.unwrap().locks {
            report(&Event::Failed(format!("left behind: {lock:?}")));
        }
    }
    report(&Event::Idle);
    _ = tokio::io::stdin().read_u8().await;
}

impl Worker {
    async fn run(&self, job: Job, index: usize, random: &mut SmallRng) -> Option<()> {
        let (keys, role) = match job {
            Job::Count => (vec![format!("counter:{}", random.random_range(0..COUNTERS))], Role::Exclusive),
            Job::Transfer => {
                let from = random.random_range(0..ACCOUNTS);
                let to = (from + random.random_range(1..ACCOUNTS)) % ACCOUNTS;
                (vec![format!("account:{from}"), format!("account:{to}")], Role::Exclusive)
            }
            Job::Camp => (vec![format!("camp:{index}")], Role::Exclusive),
            Job::Sit => (vec![SEAT.into()], Role::Exclusive),
            Job::Sale => (vec!["sale".into()], Role::Exclusive),
            Job::Catalog => (
                vec!["catalog".into()],
                if random.random_ratio(1, 4) { Role::Exclusive } else { Role::Reader },
            ),
            Job::Export => (vec!["exports".into()], Role::Permit),
            Job::Basket => return self.fill_basket(random).await,
            Job::Request => return self.request(random).await,
            Job::SoleOrder => {
                return self.post("/orders", format!("sole-{}", random.random::<u64>()), random).await;
            }
        };
        // The two orders meet on every key.
        let by_turns =
            self.orders.by_turns && random.random_ratio(if matches!(job, Job::Sale) { 49 } else { 25 }, 50);
        let acquire = match role {
            Role::Exclusive if by_turns => self.locker.lock_all(&keys).by_turns(),
            Role::Exclusive => self.locker.lock_all(&keys),
            Role::Reader => self.locker.lock_shared(&keys[0]),
            Role::Permit => self.locker.permit(&keys[0], PERMITS),
        };
        let guard = take(acquire, random).await?;
        let observer = Observer::new(&guard, &keys, role);
        match job {
            Job::Count => self.add(&observer, &[1]).await,
            Job::Transfer => self.add(&observer, &[-7, 7]).await,
            Job::Sit => observer.stay(Duration::MAX).await,
            Job::Sale => {
                tokio::task::yield_now().await;
                observer.report_interval(observer.valid_at());
            }
            Job::Camp => observer.stay(self.orders.lease.mul_f64(random.random_range(0.05..1.5))).await,
            _ => observer.stay(MILLISECOND).await,
        }
        if random.random_ratio(3, 4) {
            _ = guard.release().await;
        }
        Some(())
    }

    async fn fill_basket(&self, random: &mut SmallRng) -> Option<()> {
        let items = sample(random, ITEMS, self.orders.basket).into_iter();
        let (keys, locker) = (Vec::from_iter(items.map(|item| [format!("item:{item}")])), &self.locker);
        let guards = join_all(keys.iter().map(|[key]| locker.try_lock(key).into_future())).await;
        let held = keys.iter().zip(&guards).filter_map(|(key, guard)| Some((key, guard.as_ref().ok()?)));
        let observers = Vec::from_iter(held.map(|(key, guard)| Observer::new(guard, key, Role::Exclusive)));
        sleep(MILLISECOND * 20).await;
        observers.iter().for_each(|observer| observer.report_interval(observer.valid_at()));
        join_all(guards.into_iter().flatten().map(Guard::release)).await;
        sleep(MILLISECOND * 120).await;
        Some(())
    }

    /// A read, and then a write of what was read plus `amounts`.
    async fn add(&self, observer: &Observer<'_>, amounts: &[i64]) {
        let Observer { held, keys, .. } = *observer;
        let update = async {
            let values = self.ledger.access(held, keys, &[]).await?;
            let values: Vec<_> = values.iter().zip(amounts).map(|(value, amount)| value + amount).collect();
            self.ledger.access(held, keys, &values).await
        };
        let (at_first, updated, at_last) = (observer.valid_at(), update.await, observer.valid_at());
        if updated.is_none() && at_last.is_some() {
            report(&Event::Fenced(keys.join(" "), held.token()));
        }
        observer.report_interval(at_last.or(at_first));
    }

    /// Keys come from the shared clock, so that processes send the same ones, fresh and as retries
    /// of the last three leases.
    async fn request(&self, random: &mut SmallRng) -> Option<()> {
        let age = if random.random() {
            0
        } else {
            random.random_range(0..self.orders.lease.as_millis() as u64 * 3 / 20)
        };
        let key = (now() / 20_000 - age).to_string();
        let path = ["/orders", "/orders", "/stock", "/checkout"][random.random_range(0..4)];
        self.post(path, key, random).await
    }

    async fn post(&self, path: &str, key: String, random: &mut SmallRng) -> Option<()> {
        let request = http::Request::post(path).header("idempotency-key", &key).extension(now());
        let response = self.app.clone().oneshot(request.body(Body::from(key)).unwrap());
        // Some clients hang up.
        let patience = if random.random_ratio(1, 10) { MILLISECOND } else { crate::PATIENCE };
        timeout(patience, response).await.ok().map(drop)
    }
}

/// Some callers only try, and some leave while they wait.
async fn take(acquire: Acquire, random: &mut SmallRng) -> Option<Guard> {
    let outcome = match random.random_range(0..20) {
        0 => acquire.wait(Duration::ZERO).await,
        1 => timeout(MILLISECOND * random.random_range(0..3), acquire).await.ok()?,
        _ => acquire.await,
    };
    match outcome {
        Ok(guard) => return Some(guard),
        Err(LockError::Busy { .. }) => {}
        Err(LockError::Unavailable { .. }) => sleep(MILLISECOND * 20).await,
        Err(error) => report(&Event::Failed(error.to_string())),
    }
    None
}

fn app(locker: &Locker, orders: &Orders) -> Router {
    async fn locked(HeldLock(held): HeldLock) {
        Observer::new(&held, &[held.key().to_owned()], Role::Exclusive).stay(MILLISECOND).await;
    }
    async fn keyed(key: IdempotencyKey, Extension(sent): Extension<u64>) {
        report(&Event::Ran(key.as_str().to_owned(), std::process::id(), sent..now()));
        sleep(MILLISECOND * 2).await;
    }
    let duplicates = LockLayer::duplicates(locker, Scope::everyone()).window(orders.lease / 4);
    let app = Router::new()
        .route("/stock", post(locked).route_layer(LockLayer::new(locker, Key::fixed("stock"))))
        .route("/checkout", post(locked).route_layer(duplicates));
    let plant = |records: Records| match orders.flaw {
        Some(Flaw::FreeWithoutBar) => {
            Records::with_store(locker, Arc::new(FreeWithoutBar(records.store().clone())))
        }
        _ => records,
    };
    match Records::new(locker).map(plant) {
        Ok(records) => app.route(
            "/orders",
            post(keyed).route_layer(IdempotencyLayer::from_records(records, Scope::everyone())),
        ),
        Err(_) => app,
    }
}
