//! PostgreSQL on disk, with its default durability.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use dlock_core::Locker;
use dlock_tests::postgres::Postgres;
use futures_util::future::join_all;
use sqlx::{
    Executor, PgConnection,
    postgres::{PgAdvisoryLock, PgAdvisoryLockGuard, PgAdvisoryLockKey},
};

use crate::{
    hot_key::{self, Contestant, Outcome},
    measure::{Rounds, median, new_key, new_number, quantile},
    report::Report,
    throughput::{dlock, rate},
};

const CHURN: Duration = Duration::from_secs(300);
const ADVISORY: &str = "sqlx's advisory locks";

/// A connection for each task. sqlx's pool would add a round trip to each use.
#[derive(Clone)]
pub struct Connections(Arc<Mutex<Vec<PgConnection>>>);

impl Connections {
    async fn open(server: &Postgres, count: usize) -> Self {
        let connections = join_all((0..count).map(|_| server.connect())).await;
        Self(Arc::new(Mutex::new(connections.into_iter().map(Result::unwrap).collect())))
    }

    fn take(&self) -> PgConnection {
        self.0.lock().unwrap().pop().unwrap()
    }

    fn put_back(&self, connection: PgConnection) {
        self.0.lock().unwrap().push(connection);
    }

    pub async fn lock(&self, key: i64) -> PgAdvisoryLockGuard<PgConnection> {
        PgAdvisoryLock::with_key(PgAdvisoryLockKey::BigInt(key)).acquire(self.take()).await.unwrap()
    }

    pub async fn release(&self, guard: PgAdvisoryLockGuard<PgConnection>) {
        self.put_back(guard.release_now().await.unwrap());
    }
}

async fn advisory(connections: Connections) -> Connections {
    connections.release(connections.lock(new_number() as i64).await).await;
    connections
}

async fn plain(connections: Connections) -> Connections {
    let (mut connection, key) = (connections.take(), new_key());
    for statement in ["INSERT INTO plain VALUES ($1)", "DELETE FROM plain WHERE key = $1"] {
        sqlx::query(statement).bind(&key).execute(&mut connection).await.unwrap();
    }
    connections.put_back(connection);
    connections
}

async fn lockers(server: &Postgres) -> Vec<Contestant> {
    join_all((0..4).map(async |_| Contestant::Dlock(Locker::connect(server.url()).await.unwrap()))).await
}

async fn one_key(clients: &[Contestant], length: Duration) -> Outcome {
    hot_key::contend(clients, async || 0.0, length).await
}

pub async fn run(report: &mut Report, rounds: Rounds) {
    let server = Postgres::on_disk("").await;
    server.run("CREATE TABLE plain (key text COLLATE \"C\" PRIMARY KEY)").await;
    let locker = Locker::connect(server.url()).await.unwrap();
    let [single, many] = [Connections::open(&server, 1).await, Connections::open(&server, 32).await];
    let short = rounds.finer();
    let run = async |contestant| match contestant {
        0 => rate(256, short.length, &locker, dlock).await,
        _ => rate(32, short.length, &many, advisory).await,
    };
    let [ours, theirs] = short.alternate(run).await.map(median);
    report.add("256 tasks, new keys, PostgreSQL", "cycles/s", ours, Some((ADVISORY, theirs)));
    let run = async |contestant| match contestant {
        0 => rate(1, short.length, &locker, dlock).await,
        1 => rate(1, short.length, &single, plain).await,
        _ => rate(1, short.length, &single, advisory).await,
    };
    let [ours, floor, theirs] = short.alternate(run).await.map(median);
    report.add("1 task, new keys, PostgreSQL", "cycles/s", ours, Some(("plain `INSERT` + `DELETE`", floor)));
    report.add("1 task, new keys, PostgreSQL", "cycles/s", ours, Some((ADVISORY, theirs)));

    let clients =
        [lockers(&server).await, vec![Contestant::Advisory(Connections::open(&server, 64).await); 4]];
    let [ours, theirs] = rounds.alternate(async |side| one_key(&clients[side], rounds.length).await).await;
    let mut add = |measure, pick: fn(&Outcome) -> f64| {
        let [ours, theirs] = [&ours, &theirs].map(|outcomes| median(outcomes.iter().map(pick)));
        report.add("One key, 64 tasks, PostgreSQL", measure, ours, Some((ADVISORY, theirs)));
    };
    add("p99 wait, ms", |outcome| quantile(&outcome.waits, 0.99));
    add("lock busy, %", |outcome| outcome.busy);
    add("furthest task from the mean of turns, %", |outcome| outcome.unfairness);
}

/// No dead row can be removed while the transaction is open. Any lock that fails ends the run.
pub async fn churn(report: &mut Report, rounds: Rounds) {
    let server = Postgres::on_disk("").await;
    let (locker, clients) = (Locker::connect(server.url()).await.unwrap(), lockers(&server).await);
    let measure = async || {
        let run = async |work| match work {
            0 => rate(256, rounds.length / 2, &locker, dlock).await,
            1 => rate(1, rounds.length / 2, &locker, dlock).await,
            _ => one_key(&clients, rounds.length).await.busy,
        };
        rounds.alternate::<_, 3>(run).await.map(median)
    };
    let before = measure().await;
    let mut forgotten = server.connect().await.unwrap();
    forgotten.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1").await.unwrap();
    let started = Instant::now();
    let (per_second, hot) = tokio::join!(rate(256, CHURN, &locker, dlock), one_key(&clients, CHURN));
    let cycles = per_second * started.elapsed().as_secs_f64();
    let after = measure().await;

    let work = "After 5 minutes beside an open transaction, PostgreSQL";
    let measures = ["256 tasks, new keys, cycles/s", "1 task, new keys, cycles/s", "one key, lock busy, %"];
    for ((measure, after), before) in measures.into_iter().zip(after).zip(before) {
        report.add(work, measure, after, Some(("before", before)));
    }
    report.add(work, "new keys meanwhile", cycles.round(), None);
    report.add(work, "grants of the one key meanwhile", hot.waits.len() as f64, None);
    report.add(work, "its longest wait, ms", quantile(&hot.waits, 1.0), None);
}
