//! A short run of the fault checker, and the planted faults that it must catch.

use std::time::Duration;

use dlock_tests::checker::{
    Fault, Flaw, Plan, Report, Scenario, Topology,
    history::{Event, History, Hold, Role},
    run, scenario,
};

/// Long enough that a busy machine does not look like a lack of progress.
const LEASE: Duration = Duration::from_secs(3);

fn plan(scenario: Scenario) -> Plan {
    Plan::new(env!("CARGO_BIN_EXE_checker"), scenario, 1, LEASE)
}

fn named(name: &str) -> Plan {
    plan(Scenario::named(name).unwrap())
}

#[track_caller]
fn assert_clean(report: &Report) {
    assert!(report.violations.is_empty() && report.grants > 100, "{report:#?}");
}

/// The run ends at the violation: with the first fault for a homemade flaw, and after a few for a failover.
async fn assert_caught(plan: Plan, violation: &'static str) {
    let report = run(Plan { stop_at: violation, ..plan }).await;
    assert!(report.violations.iter().any(|found| found.starts_with(violation)), "{report:#?}");
}

/// The long run has every fault on every scenario. Here each kind comes up at least once.
macro_rules! short_runs {
    ($($test:ident: $name:literal, $($fault:ident),+;)*) => {$(
        #[tokio::test]
        async fn $test() {
            let kinds = vec![$(Fault::$fault),+];
            assert_clean(&run(Plan { faults: kinds.len(), kinds, ..named($name) }).await);
        }
    )*};
}

short_runs! {
    memory: "memory", FreezeWorker;
    redis_queue: "redis-queue", Restart, KillWorker, FreezeWorker, LostReply, Fading, RequestsCut, LateDelivery;
    redis_poll: "redis-poll", Stranded, RepliesCut;
    redis_timestamp: "redis-timestamp", Delay, FreezeServer;
    replicated: "replicated-queue", PromoteLaggard, Reset;
    sentinel: "sentinel-queue", LoseOne, Silence, LostReply;
    cluster: "cluster-queue", LoseOne, KickClients, LateDelivery, PromoteLaggard;
    evicting: "evicting-queue", Evict;
    by_turns: "replicated-turns", PromoteLaggard, FreezeWorker, KillWorker, Fading;
    redlock: "redlock", LoseOne, Silence;
    tair: "tair", Restart, LostReply;
    zookeeper: "zookeeper-poll", Restart, LostReply;
    ensemble: "ensemble-sequential", LoseOne, KillWorker, Silence;
    postgres: "postgres", Restart, PromoteLaggard, LateDelivery, LostReply;
    pgbouncer: "pgbouncer", PromoteLaggard, KillWorker, Fading;
    ensemble_watch: "ensemble-watch", FreezeWorker, Reset;
}

fn homemade(flaw: Flaw) -> Plan {
    let scenario = Scenario { flaw: Some(flaw), ..scenario("homemade", Topology::Redis, "") };
    Plan { kinds: vec![Fault::Fading], faults: 10, ..plan(scenario) }
}

#[tokio::test]
async fn the_homemade_strategy_passes_without_a_flaw() {
    assert_clean(&run(Plan { faults: 2, ..homemade(Flaw::None) }).await);
}

#[tokio::test]
async fn a_release_without_an_owner_check_is_caught() {
    assert_caught(homemade(Flaw::ReleaseWithoutOwnerCheck), "overlap").await;
}

#[tokio::test]
async fn a_lease_counted_from_the_reply_is_caught() {
    assert_caught(homemade(Flaw::LeaseCountedFromReply), "overlap").await;
}

#[tokio::test]
async fn a_lost_update_and_a_leftover_are_caught() {
    let check = async |flaw, violation| {
        let report = run(Plan { faults: 0, transfers: 300, ..homemade(flaw) }).await;
        assert!(report.violations.iter().any(|found| found.starts_with(violation)), "{report:#?}");
    };
    tokio::join!(check(Flaw::NoLock, "lost update"), check(Flaw::ReleaseLeavesAKey, "left behind: released"));
}

fn failover_with(options: &'static str) -> Plan {
    let scenario = scenario("careless", Topology::Replicated, options);
    Plan { kinds: vec![Fault::PromoteLaggard], faults: 80, ..plan(scenario) }
}

#[tokio::test]
async fn a_failover_without_acknowledgement_is_caught() {
    let mut plan = failover_with("replicas=0");
    // Else the processes would make up for the replica.
    plan.scenario.flaw = Some(Flaw::NoWriteBack);
    assert_caught(plan, "second run").await;
}

#[tokio::test]
async fn a_restart_without_write_back_is_caught() {
    assert_caught(Plan { kinds: vec![Fault::Restart], ..homemade(Flaw::NoWriteBack) }, "second run").await;
}

#[tokio::test]
async fn a_key_wedged_by_a_late_claim_is_caught() {
    let plan = Plan { kinds: vec![Fault::LateDelivery], faults: 3, ..homemade(Flaw::FreeWithoutBar) };
    assert_caught(plan, "wedged").await;
}

#[tokio::test]
async fn a_failover_without_a_pause_is_caught() {
    assert_caught(failover_with("info=off"), "overlap").await;
}

#[tokio::test]
async fn a_pause_that_is_wrongly_skipped_is_caught() {
    let scenario =
        Scenario { flaw: Some(Flaw::PauseWronglySkipped), ..Scenario::named("cluster-queue").unwrap() };
    assert_caught(Plan { kinds: vec![Fault::PromoteLaggard], faults: 10, ..plan(scenario) }, "overlap").await;
}

#[tokio::test]
#[ignore = "needs a build of the last release, so tests/beside-release.sh runs it"]
async fn beside_the_release_no_lock_has_two_holders() {
    // That release reports its keyed requests in another form, and Redlock has none.
    for (name, transfers_only) in
        [("redlock-turns", false), ("replicated-turns", true), ("cluster-turns", true)]
    {
        let earlier_program = Some((std::env::var("DLOCK_TEST_RELEASE").unwrap() + "/checker").into());
        let kinds = if transfers_only {
            Vec::new()
        } else {
            vec![Fault::LoseOne, Fault::FreezeWorker, Fault::KillWorker]
        };
        let (faults, transfers) = (kinds.len(), if transfers_only { 3000 } else { 1 });
        assert_clean(
            &run(Plan { earlier_program, kinds, faults, transfers, transfers_only, ..named(name) }).await,
        );
    }
}

async fn opposing_transfers_conserve_the_total(name: &str) {
    let report =
        run(Plan { workers: 2, faults: 0, transfers: 10_000, transfers_only: true, ..named(name) }).await;
    assert_clean(&report);
    assert!(report.transfers >= 10_000);
}

#[tokio::test]
async fn transfers_on_redis() {
    opposing_transfers_conserve_the_total("redis-queue").await;
}

#[tokio::test]
async fn transfers_on_zookeeper() {
    opposing_transfers_conserve_the_total("zookeeper-sequential").await;
}

#[test]
fn each_rule_can_fail() {
    use Role::{Exclusive, Permit, Reader};
    let verdict = |holds: &[(Role, u64, u64)]| {
        let mut history = History::default();
        for (&(role, token, until), from) in holds.iter().zip(1..) {
            history.record(Event::Held("key".into(), Hold { process: 1, role, token, from, until }));
        }
        history.check().join(" ")
    };
    assert_eq!(verdict(&[(Exclusive, 1, 1), (Reader, 3, 9), (Reader, 2, 9)]), "");
    assert_eq!(verdict(&[(Permit, 1, 9), (Permit, 2, 9), (Permit, 3, 9)]), "");
    assert!(
        verdict(&[(Permit, 1, 9), (Permit, 2, 9), (Permit, 3, 9), (Permit, 4, 9)]).starts_with("overlap")
    );
    assert!(verdict(&[(Exclusive, 1, 9), (Reader, 2, 9)]).starts_with("overlap"));
    assert!(verdict(&[(Reader, 1, 9), (Exclusive, 2, 9)]).starts_with("overlap"));
    assert!(verdict(&[(Reader, 2, 1), (Exclusive, 2, 9)]).starts_with("token fell"));

    let mut history = History::default();
    history.data_losses.push(10..20);
    history.record(Event::Ran("key".into(), 1, 1..2));
    history.record(Event::Ran("key".into(), 2, 21..22));
    assert!(history.check()[0].starts_with("second run"));
    history.deaths.extend([(1, 5), (2, 23)]);
    assert_eq!(history.check(), [""; 0]);
    history.record(Event::Ran("key".into(), 3, 23..24));
    assert!(history.check()[0].starts_with("second run"));
}
