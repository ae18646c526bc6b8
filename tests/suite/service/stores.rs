//! Runs every scenario on every store.

use dlock_tests::{
    postgres::{PgBouncer, Postgres},
    redis::{Cluster, Redis},
    zookeeper::ZooKeeper,
};

use super::{
    scenarios,
    shop::{Shop, checkout, order, reserve},
};

pub(super) trait Store {
    fn arguments(&self) -> String;
    fn stop(&mut self);
    async fn restart(&mut self);

    async fn shop(&self, arguments: &str) -> Shop {
        Shop::open(&format!("{} {arguments}", self.arguments())).await
    }
}

impl Store for Redis {
    fn arguments(&self) -> String {
        format!("--backend {}", self.url())
    }

    fn stop(&mut self) {
        Redis::stop(self);
    }

    async fn restart(&mut self) {
        Redis::restart(self).await;
    }
}

impl Store for Cluster {
    fn arguments(&self) -> String {
        format!("--backend {}", self.url())
    }

    fn stop(&mut self) {
        self.nodes.iter_mut().for_each(Redis::stop);
    }

    async fn restart(&mut self) {
        for node in &mut self.nodes {
            node.restart().await;
        }
    }
}

/// With a pooler, the service connects through that.
impl Store for (Postgres, Option<PgBouncer>) {
    fn arguments(&self) -> String {
        format!("--backend {}", self.1.as_ref().map_or_else(|| self.0.url(), PgBouncer::url))
    }

    fn stop(&mut self) {
        self.0.kill();
    }

    async fn restart(&mut self) {
        self.0.restart().await;
    }
}

async fn pooled_postgres() -> impl Store {
    let server = Postgres::start().await;
    let pooler = PgBouncer::start(server.port).await;
    (server, Some(pooler))
}

/// ZooKeeper keeps the locks, and Redis the records.
impl Store for (ZooKeeper, Redis) {
    fn arguments(&self) -> String {
        format!("--backend {} --records {}", self.0.url(), self.1.url())
    }

    fn stop(&mut self) {
        self.0.stop();
        self.1.stop();
    }

    async fn restart(&mut self) {
        tokio::join!(self.0.restart(), self.1.restart());
    }
}

macro_rules! scenarios_on {
    ($name:ident, $store:expr) => {
        scenarios_on! {
            $name, $store,
            identical_checkouts_make_one_order
            reservations_sell_exactly_the_stock
            a_handler_three_times_slower_than_the_lease_keeps_its_lock
            hanging_up_does_not_cut_a_handler_short
            a_frozen_holder_cannot_oversell
            an_outage_is_503_and_nothing_runs_until_it_ends
            a_retry_after_a_crash_makes_no_second_order
            a_retry_after_a_freeze_gets_the_first_answer
        }
    };
    ($name:ident, $store:expr, $($scenario:ident)+) => {
        mod $name {
            use super::*;
            $(
                #[tokio::test]
                async fn $scenario() {
                    scenarios::$scenario($store).await;
                }
            )+
        }
    };
}

scenarios_on!(on_redis, Redis::start().await);
scenarios_on!(on_cluster, Cluster::start().await);
scenarios_on!(on_postgres, (Postgres::start().await, None));
scenarios_on!(on_pgbouncer, pooled_postgres().await);
scenarios_on!(on_zookeeper, tokio::join!(ZooKeeper::start(), Redis::start()));

#[tokio::test]
async fn unprotected_it_duplicates_and_oversells() {
    let redis = Redis::start().await;
    let shop = redis.shop("--unprotected --work-ms 1000").await;
    assert_eq!(shop.burst(100, checkout).await, [(201, 100)]);
    assert_eq!(shop.burst(2, order).await, [(201, 2)]);
    assert_eq!(shop.orders().await, 102);
    shop.stock_up(25).await;
    let statuses = shop.burst(60, reserve).await;
    assert!(matches!(statuses[0], (200, 26..)), "{statuses:?}");
}

/// The old holder still trusts its lease here, so only the database can stop it.
#[tokio::test]
async fn a_stale_write_between_the_next_holders_read_and_write_is_refused() {
    let redis = Redis::start().await;
    let shop = redis.shop("--lease 1h --work-ms 2000").await;
    shop.stock_up(1).await;
    let stale = shop.midway(reserve(&shop.one)).await;
    shop.freeze(&shop.one).await;
    assert_eq!(redis.run::<u32>("DEL lock:stock:apple").await, 1);
    let successor = shop.midway(reserve(&shop.other)).await;
    shop.freeze(&shop.other).await;

    shop.one.process.thaw();
    assert_eq!(stale.await.json()["type"], "urn:dlock:problem:stale-token");
    assert_eq!(shop.stock().await, 1);
    shop.other.process.thaw();
    assert_eq!((successor.await.status, shop.stock().await), (200, 0));
}
