//! Exactly once, end to end: clients buy from two instances of the order service, and retry until they have
//! an answer, while a seeded schedule breaks things. The database is then checked against what they were told.

mod clients;
mod faults;
pub mod planted;
mod stage;

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

pub use faults::Fault;
use rand::{SeedableRng, rngs::SmallRng, seq::SliceRandom};

use self::stage::Stage;
use crate::database::Engine;

#[derive(Debug, Clone, Copy)]
pub struct Scenario {
    pub name: &'static str,
    pub engine: Engine,
    /// Else each instance has a memory store of its own, and its locks keep out nobody else.
    pub has_redis: bool,
}

pub const SCENARIOS: [Scenario; 4] = [
    Scenario { name: "purchases-postgres", engine: Engine::Postgres, has_redis: true },
    Scenario { name: "purchases-sqlite", engine: Engine::Sqlite, has_redis: true },
    Scenario { name: "purchases-postgres-useless-lock", engine: Engine::Postgres, has_redis: false },
    Scenario { name: "purchases-sqlite-useless-lock", engine: Engine::Sqlite, has_redis: false },
];

pub struct Plan {
    /// The order service, or a stand-in that takes the same arguments after `arguments`.
    pub program: PathBuf,
    pub arguments: Vec<String>,
    pub scenario: Scenario,
    pub seed: u64,
    pub lease: Duration,
    /// They come in a random order, each in the midst of new purchases.
    pub faults: Vec<Fault>,
    /// At least this many are made.
    pub purchases: usize,
}

impl Plan {
    /// Five purchases to a kill, and each other fault that suits the scenario a tenth as often as a kill.
    pub fn new(
        program: impl Into<PathBuf>,
        scenario: Scenario,
        seed: u64,
        lease: Duration,
        kills: usize,
    ) -> Self {
        let mut faults = vec![Fault::Kill; kills];
        faults.extend(Fault::others_in(scenario).repeat(kills.div_ceil(10)));
        Self {
            program: program.into(),
            arguments: Vec::new(),
            scenario,
            seed,
            lease,
            faults,
            purchases: kills * 5,
        }
    }
}

#[derive(Debug)]
pub struct Report {
    pub purchases: usize,
    pub faults: BTreeMap<Fault, usize>,
    /// Requests that a kill broke off.
    pub broken_off: usize,
    /// The longest that a frozen instance held up the other.
    pub slowest_takeover: Duration,
    pub violations: Vec<String>,
}

pub async fn run(mut plan: Plan) -> Report {
    let mut random = SmallRng::seed_from_u64(plan.seed);
    plan.faults.shuffle(&mut random);
    let mut stage = Stage::start(&plan).await;
    let mut faults = BTreeMap::new();
    for &fault in &plan.faults {
        stage.apply(fault, &mut random).await;
        *faults.entry(fault).or_default() += 1;
    }
    while stage.clients.started() < plan.purchases {
        stage.clients.start_a_few(&mut random).await;
    }
    let audit = stage.clients.audit(&stage.database).await;
    Report {
        purchases: stage.clients.started(),
        faults,
        broken_off: stage.clients.broken_off(),
        slowest_takeover: stage.slowest_takeover,
        violations: [stage.violations, audit].concat(),
    }
}
