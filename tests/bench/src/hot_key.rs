//! One key, four clients of sixteen tasks, each holding for 1 ms and resting for 5 ms.

use std::time::{Duration, Instant};

use dlock_core::Locker;
use dlock_tests::redis::Redis;
use futures_util::future::join_all;
use rslock::LockManager;
use tokio::time::sleep;

use crate::{
    delay,
    measure::{Rounds, counter, median, quantile},
    postgres::Connections,
    report::Report,
    throughput::{clients, four_lockers},
    topologies::replica_of,
};

const MILLISECOND: Duration = Duration::from_millis(1);

#[derive(Clone)]
pub enum Contestant {
    Dlock(Locker),
    ByTurns(Locker),
    Rslock(LockManager),
    Advisory(Connections),
}

struct Turn {
    waited: Duration,
    held: Duration,
}

impl Contestant {
    /// 0 is dlock, and 1 and 2 are rslock with each of its clients.
    async fn connect(side: usize, url: &str) -> Self {
        if side == 0 {
            return Self::Dlock(Locker::connect(url).await.unwrap());
        }
        let mut manager = LockManager::from_clients(vec![clients(url)[side - 1].clone()]);
        manager.set_retry(1000, Duration::from_millis(200));
        Self::Rslock(manager)
    }

    async fn turn(&self) -> Turn {
        let asked = Instant::now();
        let hold = async || {
            let granted = Instant::now();
            sleep(MILLISECOND).await;
            Turn { waited: granted - asked, held: granted.elapsed() }
        };
        match self {
            Self::Dlock(locker) => {
                let guard = locker.lock("hot").await.unwrap();
                (hold().await, guard.release().await.unwrap()).0
            }
            Self::ByTurns(locker) => {
                let guard = locker.lock("hot").by_turns().await.unwrap();
                (hold().await, guard.release().await.unwrap()).0
            }
            Self::Rslock(manager) => {
                let lock = manager.lock("hot", Duration::from_secs(10)).await.unwrap();
                (hold().await, manager.unlock(&lock).await).0
            }
            Self::Advisory(connections) => {
                let guard = connections.lock(-1).await;
                (hold().await, connections.release(guard).await).0
            }
        }
    }
}

pub struct Outcome {
    /// Sorted, in milliseconds.
    pub waits: Vec<f64>,
    pub busy: f64,
    pub unfairness: f64,
    commands: f64,
}

/// `commands` reads the server's count of them.
pub async fn contend(clients: &[Contestant], commands: impl AsyncFn() -> f64, length: Duration) -> Outcome {
    let (commands_before, started) = (commands().await, Instant::now());
    // Turns after the end still count as waits, but not towards how busy the lock was.
    let task = |client: Contestant| async move {
        let (mut turns, mut held) = (Vec::new(), Duration::ZERO);
        while started.elapsed() < length {
            let turn = client.turn().await;
            held += if started.elapsed() < length { turn.held } else { Duration::ZERO };
            turns.push(turn.waited.as_secs_f64() * 1000.0);
            sleep(MILLISECOND * 5).await;
        }
        (turns, held)
    };
    let tasks =
        clients.iter().cycle().take(clients.len() * 16).map(|client| tokio::spawn(task(client.clone())));
    let (turns, held): (Vec<_>, Vec<_>) = join_all(tasks).await.into_iter().map(Result::unwrap).unzip();
    let mut waits = turns.concat();
    waits.sort_by(f64::total_cmp);
    let mean = waits.len() as f64 / turns.len() as f64;
    Outcome {
        busy: held.iter().sum::<Duration>().div_duration_f64(length) * 100.0,
        unfairness: turns.iter().map(|own| (own.len() as f64 / mean - 1.0).abs() * 100.0).fold(0.0, f64::max),
        commands: (commands().await - commands_before) / waits.len() as f64,
        waits,
    }
}

/// Gives all the waits of each contestant, sorted.
pub async fn run(
    report: &mut Report,
    rounds: Rounds,
    redis: &Redis,
    url: &str,
    note: &str,
) -> [(&'static str, Vec<f64>); 2] {
    let connect = |side| join_all((0..4).map(move |_| Contestant::connect(side, url)));
    let sides = [connect(0).await, connect(1).await, connect(2).await];
    let commands = async || counter(redis, "total_commands_processed").await;
    let [ours, plain, eager] =
        rounds.alternate(async |side| contend(&sides[side], &commands, rounds.length * 2).await).await;
    let busy = |outcomes: &[Outcome]| median(outcomes.iter().map(|outcome| outcome.busy));
    let theirs = if busy(&plain) > busy(&eager) { plain } else { eager };
    compare(report, &format!("One key, 64 tasks{note}"), &ours, ("rslock", &theirs));
    [("dlock", ours), ("rslock", theirs)].map(|(name, outcomes)| {
        let mut waits: Vec<_> = outcomes.into_iter().flat_map(|outcome| outcome.waits).collect();
        waits.sort_by(f64::total_cmp);
        (name, waits)
    })
}

pub async fn by_turns(report: &mut Report, rounds: Rounds, redis: &Redis) {
    let _replica = replica_of(redis).await;
    let lockers = four_lockers(&delay::url(redis)).await;
    let sides = [Contestant::ByTurns, Contestant::Dlock]
        .map(|side| Vec::from_iter(lockers.iter().cloned().map(side)));
    let commands = async || counter(redis, "total_commands_processed").await;
    let [turns, arrival] =
        rounds.alternate(async |side| contend(&sides[side], &commands, rounds.length * 2).await).await;
    compare(report, "One key by turns, a replica, +1 ms", &turns, ("arrival order", &arrival));
}

fn compare(report: &mut Report, work: &str, ours: &[Outcome], (name, theirs): (&str, &[Outcome])) {
    let mut add = |measure, pick: fn(&Outcome) -> f64| {
        let [ours, theirs] = [ours, theirs].map(|outcomes| median(outcomes.iter().map(pick)));
        report.add(work, measure, ours, Some((name, theirs)));
    };
    add("p99 wait, ms", |outcome| quantile(&outcome.waits, 0.99));
    add("lock busy, %", |outcome| outcome.busy);
    add("furthest task from the mean of turns, %", |outcome| outcome.unfairness);
    add("server commands per grant", |outcome| outcome.commands);
}
