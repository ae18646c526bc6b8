//! The behaviour suites.

use dlock_core::{
    Locker,
    suite::{RecordSuite, Suite},
};
use dlock_tests::postgres::{PgBouncer, Postgres};

async fn suites(url: String) {
    RecordSuite::of(&super::locker(&url, super::LEASE).await).run().await;
    Suite::new(move || Locker::builder(&url)).ordered().shapes().run().await;
}

#[tokio::test]
async fn directly_under_hostile_defaults() {
    let defaults = "default_transaction_isolation = serializable\nstandard_conforming_strings = off\n\
                    bytea_output = escape\ntimezone = 'Pacific/Kiritimati'\nlog_lock_waits = on";
    let server = Postgres::with(defaults).await;
    suites(server.url()).await;
    // Each would be retried, and so pass unseen.
    for failure in ["deadlock", "could not serialize"] {
        assert!(!server.log().contains(failure), "{failure}");
    }
}

#[tokio::test]
async fn behind_transaction_pooling_in_a_schema() {
    let server = Postgres::start().await;
    let pooler = PgBouncer::start(server.port).await;
    suites(format!("{}?schema=Our%20%22locks%22", pooler.url())).await;
}
