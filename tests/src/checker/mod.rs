//! The fault checker: worker processes use locks and layers while a seeded schedule breaks things,
//! and their history is checked against the promises.

mod announce;
mod faults;
pub mod history;
mod ledger;
mod observer;
mod planted;
mod planted_records;
mod postgres;
pub mod purchases;
mod scenario;
mod servers;
mod stage;
mod worker;

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

pub use faults::Fault;
pub use planted::Flaw;
use rand::{RngExt, SeedableRng, rngs::SmallRng, seq::SliceRandom};
pub use scenario::{SCENARIOS, Scenario, Topology, scenario};
use tokio::time::sleep;
pub use worker::work;

use self::stage::Stage;

pub struct Plan {
    /// The `checker` binary, which is also the worker.
    pub program: PathBuf,
    /// The `checker` of an earlier release, to be the first worker.
    pub earlier_program: Option<PathBuf>,
    pub scenario: Scenario,
    pub seed: u64,
    pub lease: Duration,
    pub workers: u64,
    /// How many keys a worker tries at once. ZooKeeper has no batches, and gets an eighth of that.
    pub basket: usize,
    /// The kinds of fault. Each comes once, in a random order, before any comes again.
    pub kinds: Vec<Fault>,
    pub faults: usize,
    /// The run goes on until there have been this many transfers.
    pub transfers: usize,
    pub transfers_only: bool,
    /// The run ends early at a violation that starts with this.
    pub stop_at: &'static str,
}

impl Plan {
    /// Each fault of the scenario once.
    pub fn new(program: impl Into<PathBuf>, scenario: Scenario, seed: u64, lease: Duration) -> Self {
        let (program, kinds) = (program.into(), scenario.topology.faults());
        Self {
            program,
            earlier_program: None,
            scenario,
            seed,
            lease,
            workers: 3,
            basket: 8,
            faults: kinds.len(),
            kinds,
            transfers: 1,
            transfers_only: false,
            stop_at: "",
        }
    }
}

#[derive(Debug)]
pub struct Report {
    pub grants: usize,
    pub keyed_runs: usize,
    pub transfers: usize,
    pub faults: BTreeMap<Fault, usize>,
    pub slowest_recovery: Duration,
    pub violations: Vec<String>,
}

pub async fn run(plan: Plan) -> Report {
    let mut random = SmallRng::seed_from_u64(plan.seed);
    let mut stage = Stage::start(&plan).await;
    let (mut faults, mut deck) = (BTreeMap::new(), Vec::new());
    if plan.faults > 0 {
        stage.until_progress(history::now()).await;
    }
    for applied in 0..plan.faults {
        if deck.is_empty() {
            deck.clone_from(&plan.kinds);
            deck.shuffle(&mut random);
        }
        let fault = deck.pop().expect("the plan has a kind of fault");
        sleep(plan.lease.mul_f64(random.random_range(0.2..0.8))).await;
        stage.apply(fault, &mut random).await;
        *faults.entry(fault).or_default() += 1;
        // The check reads the whole history, so a long run does it seldom.
        if (applied < 20 || applied % 20 == 0)
            && stage.history.lock().check().iter().any(|violation| violation.starts_with(plan.stop_at))
        {
            break;
        }
    }
    let mut transfers = 0;
    while transfers < plan.transfers {
        let more = || async { ledger::audit(&stage.ledger).await.0 > transfers };
        crate::eventually("there are more transfers", more).await;
        transfers = ledger::audit(&stage.ledger).await.0;
    }
    let leftovers = stage.leftovers().await;
    let (transfers, lost_updates) = ledger::audit(&stage.ledger).await;
    let history = stage.history.lock();
    Report {
        grants: history.grants(),
        keyed_runs: history.runs(),
        transfers,
        faults,
        slowest_recovery: stage.slowest_recovery,
        violations: [history.check(), lost_updates, leftovers].concat(),
    }
}
