//! Short runs of the checker's purchases, and the planted faults that it must catch.

use std::time::Duration;

use dlock_tests::checker::purchases::{Fault, Plan, Report, SCENARIOS, run};

/// Long enough that a busy machine does not look like a lack of progress.
const LEASE: Duration = Duration::from_secs(3);

async fn assert_clean(name: &str) {
    let scenario = SCENARIOS.into_iter().find(|scenario| scenario.name == name).unwrap();
    let report = run(Plan::new(env!("CARGO_BIN_EXE_order-service-under-test"), scenario, 1, LEASE, 6)).await;
    assert!(report.violations.is_empty() && report.purchases >= 30 && report.broken_off > 0, "{report:#?}");
}

#[tokio::test]
async fn on_postgres() {
    assert_clean("purchases-postgres").await;
}

#[tokio::test]
async fn on_sqlite() {
    assert_clean("purchases-sqlite").await;
}

#[tokio::test]
async fn on_postgres_with_a_useless_lock() {
    assert_clean("purchases-postgres-useless-lock").await;
}

#[tokio::test]
async fn on_sqlite_with_a_useless_lock() {
    assert_clean("purchases-sqlite-useless-lock").await;
}

async fn planted(flaw: &str, seed: u64) -> Report {
    let plan = Plan::new(env!("CARGO_BIN_EXE_checker"), SCENARIOS[0], seed, LEASE / 3, 0);
    let arguments = vec!["planted-shop".into(), flaw.into()];
    run(Plan { arguments, faults: vec![Fault::Kill; 5], purchases: 60, ..plan }).await
}

/// A flaw shows only if a kill or a rival falls into its window, so this may take more than one run.
async fn assert_caught(flaw: &str, violation: &str) {
    for seed in 1..=20 {
        if planted(flaw, seed).await.violations.iter().any(|found| found.starts_with(violation)) {
            return;
        }
    }
    panic!("{flaw} was not caught");
}

#[tokio::test]
async fn the_planted_shop_passes_without_a_flaw() {
    assert_eq!(planted("none", 1).await.violations, [""; 0]);
}

#[tokio::test]
async fn an_early_release_is_caught() {
    assert_caught("early-release", "stock not conserved").await;
}

#[tokio::test]
async fn a_commit_without_the_record_is_caught() {
    assert_caught("commit-without-record", "second order").await;
}
