//! Acquire and release, with a new key each time.

use std::time::{Duration, Instant};

use dlock_core::Locker;
use futures_util::future::join_all;
use redis::{AsyncConnectionConfig, IntoConnectionInfo, aio::MultiplexedConnection, io::tcp::TcpSettings};
use rslock::LockManager;

use crate::{
    measure::{Rounds, median, new_key},
    report::Report,
};

const LEASE: Duration = Duration::from_secs(10);

/// Cycles per second.
pub async fn rate<S, F>(tasks: usize, length: Duration, state: &S, cycle: fn(S) -> F) -> f64
where
    S: Clone + Send + 'static,
    F: Future<Output = S> + Send + 'static,
{
    let started = Instant::now();
    let task = |mut state: S| async move {
        let mut cycles = 0;
        while started.elapsed() < length {
            state = cycle(state).await;
            cycles += 1;
        }
        cycles
    };
    let counts = join_all((0..tasks).map(|_| tokio::spawn(task(state.clone())))).await;
    f64::from(counts.into_iter().map(Result::unwrap).sum::<u32>()) / started.elapsed().as_secs_f64()
}

pub async fn dlock(locker: Locker) -> Locker {
    locker.lock(new_key()).await.unwrap().release().await.unwrap();
    locker
}

/// Grants of one key per second, with sixteen tasks for each `Locker`, which release at once.
pub async fn one_key(lockers: &[Locker], length: Duration) -> f64 {
    async fn cycle(locker: Locker) -> Locker {
        locker.lock("hot").wait_forever().await.unwrap().release().await.unwrap();
        locker
    }
    join_all(lockers.iter().map(|locker| rate(16, length, locker, cycle))).await.into_iter().sum()
}

pub async fn four_lockers(url: &str) -> Vec<Locker> {
    join_all((0..4).map(async |_| Locker::connect(url).await.unwrap())).await
}

async fn rslock(manager: LockManager) -> LockManager {
    manager.unlock(&manager.lock(new_key().as_bytes(), LEASE).await.unwrap()).await;
    manager
}

async fn bare(mut connection: MultiplexedConnection) -> MultiplexedConnection {
    let key = new_key();
    redis::cmd("SET")
        .arg(&key)
        .arg("x")
        .arg("NX")
        .arg("PX")
        .arg(10_000)
        .exec_async(&mut connection)
        .await
        .unwrap();
    redis::cmd("DEL").arg(&key).exec_async(&mut connection).await.unwrap();
    connection
}

/// A peer's client as it ships, and with `TCP_NODELAY`. Either can be the faster, so both are measured.
pub fn clients(url: &str) -> [redis::Client; 2] {
    let plain = url.into_connection_info().unwrap();
    let eager = plain.clone().set_tcp_settings(TcpSettings::default().set_nodelay(true));
    [plain, eager].map(|info| redis::Client::open(info).unwrap())
}

pub async fn redis(report: &mut Report, rounds: Rounds, url: &str, tasks: usize, note: &str) {
    // Many tasks keep whole rounds, so that each contestant reaches its steady rate.
    let rounds = if tasks == 1 { rounds.finer() } else { rounds };
    let locker = Locker::connect(url).await.unwrap();
    let managers = clients(url).map(|client| LockManager::from_clients(vec![client]));
    let config = AsyncConnectionConfig::new().set_response_timeout(None);
    let connect = async |client: redis::Client| {
        client.get_multiplexed_async_connection_with_config(&config).await.unwrap()
    };
    let connections = join_all(clients(url).map(connect)).await;
    let run = async |contestant| match contestant {
        0 => rate(tasks, rounds.length, &locker, dlock).await,
        1 | 2 => rate(tasks, rounds.length, &managers[contestant - 1], rslock).await,
        _ => rate(tasks, rounds.length, &connections[contestant - 3], bare).await,
    };
    let rates: [_; 5] = rounds.alternate(run).await.map(median);
    let (ours, theirs, floor) = (rates[0], rates[1].max(rates[2]), rates[3].max(rates[4]));
    let work = format!("{tasks} {}, new keys{note}", if tasks == 1 { "task" } else { "tasks" });
    report.add(&work, "cycles/s", ours, Some(("rslock", theirs)));
    report.add(&work, "cycles/s", ours, Some(("bare `SET NX` + `DEL`", floor)));
}
