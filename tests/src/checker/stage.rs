//! The processes of one run.

use std::{
    io::{BufRead, BufReader, Write},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::Arc,
    time::Duration,
};

use dlock_core::{
    Locker,
    records::{RecordInfo, Records},
};
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use super::{
    Plan,
    announce::announce,
    faults::Fault,
    history::{History, now},
    scenario::{Scenario, Topology},
    servers::Servers,
    worker::{Orders, SEAT},
};
use crate::{PATIENCE, eventually, process::Process, proxy::Proxy, redis::Redis};

pub(super) struct Stage {
    pub(super) workers: Vec<Worker>,
    pub(super) servers: Servers,
    pub(super) ledger: Redis,
    pub(super) history: Arc<Mutex<History>>,
    pub(super) lease: Duration,
    /// The longest that work took to resume after a fault.
    pub(super) slowest_recovery: Duration,
    options: &'static str,
    topology: Topology,
}

pub(super) struct Worker {
    pub(super) process: Process,
    /// One before each server.
    pub(super) proxies: Vec<Proxy>,
    program: PathBuf,
    orders: Orders,
}

impl Stage {
    pub(super) async fn start(plan: &Plan) -> Self {
        let Plan { scenario, lease, transfers_only, .. } = *plan;
        let (servers, ledger) = tokio::join!(Servers::start(scenario.topology), Redis::start());
        servers.until_whole().await;
        let mut stage = Self {
            workers: Vec::new(),
            servers,
            ledger,
            history: Arc::default(),
            lease,
            slowest_recovery: Duration::ZERO,
            options: scenario.options,
            topology: scenario.topology,
        };
        for index in 0..if scenario.topology == Topology::Memory { 1 } else { plan.workers } {
            let proxies = join_all(stage.servers.ports().into_iter().map(Proxy::start)).await;
            if matches!(scenario.topology, Topology::Sentinel | Topology::Cluster) {
                announce(&proxies, &stage.servers.ports(), scenario.flaw);
            }
            let url = stage.url(proxies.iter().map(|proxy| proxy.port).collect());
            let (ledger, seed, shapes) = (stage.ledger.url(), plan.seed + index, scenario.has_shapes());
            let Scenario { by_turns, flaw, .. } = scenario;
            let is_zookeeper = matches!(scenario.topology, Topology::ZooKeeper | Topology::Ensemble);
            let basket = plan.basket / if is_zookeeper { 8 } else { 1 };
            let orders = Orders { url, ledger, lease, seed, shapes, by_turns, basket, transfers_only, flaw };
            let program =
                plan.earlier_program.as_ref().filter(|_| index == 0).unwrap_or(&plan.program).clone();
            stage.workers.push(Worker { process: stage.spawn(&program, &orders), proxies, program, orders });
        }
        stage
    }

    fn url(&self, ports: Vec<u16>) -> String {
        format!("{}?{}", self.servers.url(ports), self.options)
    }

    fn spawn(&self, program: &Path, orders: &Orders) -> Process {
        let mut command = Command::new(program);
        command.arg("--worker").arg(serde_json::to_string(orders).unwrap());
        let mut process = Process::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()));
        let (events, history) = (BufReader::new(process.0.stdout.take().unwrap()), self.history.clone());
        std::thread::spawn(move || {
            for line in events.lines() {
                history.lock().record(serde_json::from_str(&line.unwrap()).unwrap());
            }
        });
        process
    }

    pub(super) fn replace_worker(&mut self, index: usize, seed: u64) {
        self.history.lock().deaths.insert(self.workers[index].process.0.id(), now());
        self.workers[index].process.kill();
        self.workers[index].orders.seed = seed;
        self.workers[index].process = self.spawn(&self.workers[index].program, &self.workers[index].orders);
    }

    /// The index of the worker that holds [`SEAT`].
    pub(super) async fn seated_worker(&self) -> usize {
        let asked = now();
        let holder = || self.history.lock().holder_after(SEAT, asked);
        eventually("the seat is taken", || async { holder().is_some() }).await;
        let holder = holder();
        self.workers.iter().position(|worker| Some(worker.process.0.id()) == holder).unwrap()
    }

    /// The busy key that was the last to be granted again, and how long after `healed`.
    pub(super) async fn until_progress(&self, healed: u64) -> (Duration, String) {
        let keys = self.workers[0].orders.busy_keys();
        let resumed = async {
            while !keys.iter().all(|key| self.history.lock().was_granted_after(key, healed)) {
                sleep(Duration::from_millis(5)).await;
            }
        };
        _ = timeout(PATIENCE, resumed).await;
        let granted = |key: &str| self.history.lock().first_grant_after(key, healed).unwrap_or_else(now);
        keys.into_iter().map(|key| (Duration::from_micros(granted(&key) - healed), key)).max().unwrap()
    }

    pub(super) async fn expect_progress(&mut self, fault: Fault, healed: u64) {
        for worker in &mut self.workers {
            assert_eq!(worker.process.0.try_wait().unwrap(), None, "a worker has died");
        }
        let (took, key) = self.until_progress(healed).await;
        self.slowest_recovery = self.slowest_recovery.max(took);
        if took > self.lease * 2 {
            self.history.lock().violations.push(format!("no progress: {key} took {took:?} after {fault:?}"));
        }
        let everyone = async {
            let processes = || self.workers.iter().map(|worker| worker.process.0.id());
            while !self.history.lock().all_worked_after(processes(), healed) {
                sleep(Duration::from_millis(5)).await;
            }
        };
        if timeout(PATIENCE, everyone).await.is_err() {
            self.history.lock().violations.push(format!("no progress: a worker is stuck after {fault:?}"));
        }
    }

    /// Cancels the work, and lists what is still in the store, too soon for expiry to have removed it.
    pub(super) async fn leftovers(&mut self) -> Vec<String> {
        // What the last fault stranded may take a lease.
        sleep(self.lease * 3 / 2).await;
        let orders = Orders { url: self.url(self.servers.ports()), ..self.workers[0].orders.clone() };
        let observer = orders.connect().await;
        for worker in &mut self.workers {
            worker.process.0.stdin.as_mut().unwrap().write_all(b".").unwrap();
        }
        eventually("the workers are idle", || async {
            self.history.lock().idle_workers == self.workers.len()
        })
        .await;
        // Where keys are swept, those of a killed worker stay for minutes.
        let left = if self.servers.redis().is_empty() || self.topology == Topology::Evicting {
            self.locks_left(&observer).await
        } else {
            self.keys_left().await
        };
        let records = all_records(&observer).await;
        let left = left.into_iter().map(|what| format!("left behind: {what}"));
        left.chain(self.history.lock().wedged(&records)).collect()
    }

    async fn locks_left(&self, observer: &Locker) -> Vec<String> {
        let mut left = vec!["unknown, since no listing ended in time".to_owned()];
        let empty = async {
            loop {
                let locks = observer.list("").limit(1000).await.unwrap().locks;
                left = locks.into_iter().map(|lock| format!("{lock:?}")).collect();
                if left.is_empty() {
                    return;
                }
                sleep(Duration::from_millis(50)).await;
            }
        };
        _ = timeout(self.lease * 3 / 5, empty).await;
        left
    }

    /// Looks once, since a long run's records make `KEYS` too slow to poll. It shows the moment when it began.
    async fn keys_left(&self) -> Vec<String> {
        sleep(self.lease * 11 / 20).await;
        let keys = join_all(self.servers.redis().into_iter().map(Redis::keys)).await.concat();
        // `replicated` lasts a millisecond, but an idle `Locker` writes it again at each heartbeat.
        // The inbox of a killed worker lasts for 3 s.
        let is_meant_to_stay = |key: &String| {
            ["token", "server", "lines", "replicated"].iter().any(|kind| key.ends_with(kind))
                || ["record:", "epoch:", "inbox:"].iter().any(|kind| key.contains(kind))
        };
        keys.into_iter().filter(|key| !is_meant_to_stay(key)).collect()
    }
}

async fn all_records(observer: &Locker) -> Vec<RecordInfo> {
    let Ok(records) = Records::new(observer) else { return Vec::new() };
    let mut page = records.list().limit(1000).await.unwrap();
    let mut all = page.records;
    while let Some(cursor) = page.next {
        page = records.list().limit(1000).after(cursor).await.unwrap();
        all.append(&mut page.records);
    }
    all
}
