//! The faults, and how each is applied and healed.

use rand::{RngExt, rngs::SmallRng};
use tokio::time::{Instant, sleep};

use super::{
    Scenario,
    clients::FEW,
    stage::{Stage, WORK},
};
use crate::{database::Engine, proxy::Trap};

/// How often a fault that needs its moment tries for it.
const TRIES: usize = 200;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    /// SIGKILL, and a new instance in its place.
    Kill,
    FlushRedis,
    /// It comes back empty.
    RestartRedis,
    /// PostgreSQL commits, and the connection closes in place of its answer.
    CutAfterCommit,
    /// The connection closes in place of `COMMIT`.
    CutBeforeCommit,
    /// An instance is stopped inside a transaction, until the other has got past it.
    Freeze,
}

impl Fault {
    /// SQLite has no connection to cut, and a frozen writer stops everyone.
    pub(super) fn others_in(scenario: Scenario) -> Vec<Self> {
        let redis: &[_] = if scenario.has_redis { &[Self::FlushRedis, Self::RestartRedis] } else { &[] };
        let postgres = [Self::CutAfterCommit, Self::CutBeforeCommit, Self::Freeze];
        [redis, if scenario.engine == Engine::Postgres { &postgres } else { &[] }].concat()
    }
}

impl Stage<'_> {
    pub(super) async fn apply(&mut self, fault: Fault, random: &mut SmallRng) {
        let victim = random.random_range(0..2);
        match fault {
            Fault::Kill => {
                self.at_a_random_moment(random).await;
                self.instances[victim].process.kill();
                self.instances[victim] = self.launch(self.instances[victim].port).await;
            }
            Fault::FlushRedis => {
                self.at_a_random_moment(random).await;
                self.redis.as_ref().unwrap().run::<()>("FLUSHALL").await;
            }
            Fault::RestartRedis => {
                self.at_a_random_moment(random).await;
                self.redis.as_mut().unwrap().restart().await;
            }
            Fault::CutAfterCommit => self.cut_a_commit(Trap::LoseReply, random).await,
            Fault::CutBeforeCommit => self.cut_a_commit(Trap::LoseRequest, random).await,
            Fault::Freeze => self.freeze(victim, random).await,
        }
    }

    /// Returns while new purchases are under way.
    async fn at_a_random_moment(&mut self, random: &mut SmallRng) {
        self.clients.start_a_few(random).await;
        sleep(WORK.mul_f64(random.random_range(0.0..1.5) * FEW as f64)).await;
    }

    async fn cut_a_commit(&mut self, trap: Trap, random: &mut SmallRng) {
        // On a new connection a look-up commits too, so there the first `COMMIT` is not a purchase's.
        self.at_a_random_moment(random).await;
        self.proxy.as_ref().unwrap().trap("COMMIT", trap);
        for _ in 0..TRIES {
            self.clients.until_at_most(0).await;
            if self.proxy.as_ref().unwrap().trap_has_sprung() {
                return;
            }
            self.clients.start_a_few(random).await;
        }
        panic!("nothing commits");
    }

    async fn freeze(&mut self, victim: usize, random: &mut SmallRng) {
        let (port, other) = (self.instances[victim].port, self.instances[1 - victim].port);
        let open = format!(
            "SELECT backend_xid::text::bigint FROM pg_stat_activity \
             WHERE application_name = '{port}' AND state = 'idle in transaction' AND backend_xid IS NOT NULL"
        );
        for _ in 0..TRIES {
            // No delay that an earlier fault has left may count against this one.
            self.clients.until_at_most(0).await;
            self.clients.buy_each_sku(other).await;
            self.clients.start_a_few(random).await;
            // The other instance may have taken them all.
            let began = Instant::now();
            while self.database.rows(&open).await.is_empty() && began.elapsed() < WORK * 20 {}
            self.instances[victim].process.freeze();
            let frozen = Instant::now();
            // What it had sent is still arriving.
            sleep(self.plan.lease / 10).await;
            let transactions = self.database.rows(&open).await.concat();
            if transactions.is_empty() {
                self.instances[victim].process.thaw();
                continue;
            }
            self.clients.buy_each_sku(other).await;
            let delay = frozen.elapsed();
            self.slowest_takeover = self.slowest_takeover.max(delay);
            if delay > self.plan.lease * 2 {
                self.violations
                    .push(format!("no progress: a frozen instance held up the other for {delay:?}"));
            }
            self.instances[victim].process.thaw();
            self.clients.until_at_most(0).await;
            for id in transactions {
                if self
                    .database
                    .count(&format!("pg_xact_status('{id}') AS status WHERE status = 'aborted'"))
                    .await
                    == 0
                {
                    self.violations.push(format!("stale commit: transaction {id} outlived its freeze"));
                }
            }
            return;
        }
        panic!("the instance is never inside a transaction");
    }
}
