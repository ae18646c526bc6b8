//! Crashes and promotions.

use dlock_core::{Guard, LockError, Locker};
use dlock_tests::{
    eventually,
    postgres::{PgBouncer, Postgres, url_at},
    proxy::Proxy,
    soon,
};

use super::{LEASE, LONG_LEASE, assert_busy, assert_unavailable, lock_at_last, locker, until_waiting};

#[track_caller]
fn assert_paused(outcome: Result<Guard, LockError>) {
    assert!(matches!(outcome, Err(LockError::Unavailable { retry_after: Some(_), .. })), "{outcome:?}");
}

#[tokio::test]
async fn a_crash_keeps_every_lock_and_needs_no_pause_though_commits_are_lazy() {
    let mut server = Postgres::with("synchronous_commit = off\nwal_writer_delay = 10s").await;
    let (one, other) = (locker(server.url(), LONG_LEASE).await, locker(server.url(), LONG_LEASE).await);
    let first = one.lock("waited for").await.unwrap();
    let waiter = tokio::spawn(other.lock("waited for").into_future());
    until_waiting(&one, "waited for", 1).await;
    let (reader, last) = (one.lock_shared("read").await.unwrap(), one.lock("last").await.unwrap());
    server.restart().await;

    assert!(other.try_lock("new").await.unwrap().token() > last.token());
    for guard in [first, reader, last] {
        assert_busy(other.try_lock(guard.key()).await);
        guard.release().await.unwrap();
    }
    waiter.await.unwrap().unwrap().release().await.unwrap();
}

#[tokio::test]
async fn a_crash_does_not_bring_back_a_long_lease_that_was_released() {
    let mut server = Postgres::with("wal_writer_delay = 10s").await;
    locker(server.url(), LONG_LEASE).await.lock("a").await.unwrap().release().await.unwrap();
    server.restart().await;
    drop(locker(server.url(), LEASE).await.try_lock("a").await.unwrap());
}

#[tokio::test]
async fn waiters_that_a_crash_brings_back_are_passed_over() {
    let mut server = Postgres::start().await;
    let route = Proxy::start(server.port).await;
    let (holder, back) = (locker(server.url(), LONG_LEASE).await, locker(server.url(), LONG_LEASE).await);
    let away = locker(url_at(route.port), LONG_LEASE).await;
    let guard = holder.lock("a").await.unwrap();
    let waiters = [&back, &away].map(|locker| tokio::spawn(locker.lock("a").into_future()));
    until_waiting(&holder, "a", 2).await;
    server
        .run("UPDATE dlock_clients SET present_until = 'infinity'; CREATE TABLE line AS TABLE dlock_waiters")
        .await;
    waiters.iter().for_each(|waiter| waiter.abort());
    until_waiting(&holder, "a", 0).await;
    route.cut();
    server.run("INSERT INTO dlock_waiters TABLE line").await;
    server.restart().await;

    drop(lock_at_last(&back, "b").await);
    guard.release().await.unwrap();
    drop(holder.try_lock("a").await.unwrap());
}

#[tokio::test]
async fn a_restart_without_fsync_pauses() {
    let mut server = Postgres::with("fsync = off").await;
    let _held = locker(server.url(), LONG_LEASE).await.lock("a").await.unwrap();
    server.restart().await;
    let newcomer = locker(server.url(), LEASE).await;
    assert_paused(newcomer.try_lock("b").await);
    assert!(newcomer.health().await.unwrap_err().to_string().contains("may have lost commits"));
    server.run("UPDATE dlock_server SET paused_until = now()").await;
    drop(newcomer.try_lock("b").await.unwrap());
}

/// As after a restore from a snapshot of the disk, which keeps the timeline.
#[tokio::test]
async fn a_server_that_has_forgotten_a_token_pauses() {
    let mut server = Postgres::start().await;
    let locker = locker(server.url(), LEASE).await;
    let guard = locker.lock("a").await.unwrap();
    server.run("DELETE FROM dlock_locks; SELECT setval('dlock_tokens', 1)").await;
    server.restart().await;
    let successor = lock_at_last(&locker, "a").await;
    assert!(guard.is_lost() && successor.token() > guard.token());
}

pub(super) struct Pair {
    pub(super) primary: Postgres,
    pub(super) standby: Postgres,
    replication: Proxy,
}

impl Pair {
    pub(super) async fn start() -> Self {
        let primary = Postgres::start().await;
        let replication = Proxy::start(primary.port).await;
        Self { standby: primary.standby_through(replication.port).await, primary, replication }
    }

    pub(super) async fn fall_behind(&self) {
        self.standby.until_in_step_with(&self.primary).await;
        self.replication.cut();
    }

    pub(super) async fn fail_over(&mut self) {
        self.primary.kill();
        self.standby.promote().await;
    }
}

/// The holder hears nothing of it, and the newcomer never knew the old primary.
#[tokio::test]
async fn a_lock_that_the_standby_lacks_gets_no_second_holder_and_tokens_rise() {
    let mut pair = Pair::start().await;
    let holder = locker(pair.primary.url(), LEASE * 3).await;
    pair.fall_behind().await;
    // More tokens than a sequence logs ahead.
    holder.lock_all((0..100).map(|number| number.to_string())).await.unwrap().release().await.unwrap();
    let guard = holder.lock("a").await.unwrap();
    pair.fail_over().await;

    let successor = lock_at_last(&locker(pair.standby.url(), LEASE / 2).await, "a").await;
    assert!(guard.is_lost(), "two holders");
    assert!(successor.token() > guard.token());
}

#[tokio::test]
async fn a_long_lease_that_the_standby_never_heard_of_gets_no_second_holder() {
    let mut pair = Pair::start().await;
    let _known = locker(pair.primary.url(), LEASE / 2).await;
    pair.fall_behind().await;
    let guard = locker(pair.primary.url(), LONG_LEASE).await.lock("a").await.unwrap();
    pair.fail_over().await;

    let _successor = lock_at_last(&locker(pair.standby.url(), LEASE / 2).await, "a").await;
    assert!(guard.is_lost(), "two holders");
}

#[tokio::test]
async fn a_standby_that_knows_of_no_client_pauses_for_the_first_to_come() {
    let check = async |has_tables| {
        let mut pair = Pair::start().await;
        if has_tables {
            locker(pair.primary.url(), LEASE).await.shutdown().await;
            pair.primary.run("DELETE FROM dlock_clients").await;
        } else {
            pair.primary.run("CREATE TABLE orders ()").await;
        }
        pair.fall_behind().await;
        let _held = locker(pair.primary.url(), LONG_LEASE).await.lock("a").await.unwrap();
        pair.fail_over().await;
        assert_paused(locker(pair.standby.url(), LONG_LEASE).await.try_lock("a").await);
    };
    tokio::join!(check(true), check(false));
}

#[tokio::test]
async fn a_promotion_behind_a_pooler_keeps_replicated_locks_and_serves_the_line() {
    let mut pair = Pair::start().await;
    let address = Proxy::start(pair.primary.port).await;
    let pooler = PgBouncer::start(address.port).await;
    let (one, other) = (locker(pooler.url(), LEASE * 3).await, locker(pooler.url(), LEASE * 3).await);
    let kept = one.lock("kept").await.unwrap();
    let waiter = tokio::spawn(other.lock("kept").into_future());
    until_waiting(&one, "kept", 1).await;
    pair.fall_behind().await;
    let missing = one.lock("missing").await.unwrap();
    address.retarget(pair.standby.port);
    pair.fail_over().await;

    let successor = lock_at_last(&other, "missing").await;
    assert!(missing.is_lost() && successor.token() > missing.token());
    kept.release().await.unwrap();
    drop(waiter.await.unwrap().unwrap());
}

#[tokio::test]
async fn a_finished_job_that_the_standby_lacks_does_not_run_again() {
    let mut pair = Pair::start().await;
    let address = Proxy::start(pair.primary.port).await;
    let job = locker(url_at(address.port), LEASE * 3).await;
    let earlier = job.lock("contended").await.unwrap();
    pair.fall_behind().await;
    earlier.release().await.unwrap();
    for name in ["contended", "new"] {
        assert_eq!(job.run_once(name, LONG_LEASE, async {}).await, Ok(Some(())));
    }
    address.retarget(pair.standby.port);
    pair.fail_over().await;

    let neighbour = locker(pair.standby.url(), LEASE).await;
    for name in ["contended", "new"] {
        eventually("the pause is over", || async { neighbour.health().await.is_ok() }).await;
        assert_eq!(neighbour.run_once(name, LONG_LEASE, async {}).await, Ok(None), "{name}");
    }
}

#[tokio::test]
async fn a_standby_that_never_had_the_tables_is_paused_by_those_who_knew_the_primary() {
    let mut pair = Pair::start().await;
    pair.fall_behind().await;
    let hosts =
        format!("postgres://postgres@127.0.0.1:{},127.0.0.1:{}", pair.primary.port, pair.standby.port);
    let locker = locker(hosts, LONG_LEASE).await;
    let guard = locker.lock("a").await.unwrap();
    pair.fail_over().await;
    assert_paused(locker.try_lock("a").await);
    soon("the holder is told", guard.lost()).await;
}

#[tokio::test]
async fn an_old_primary_that_comes_back_is_refused() {
    let mut pair = Pair::start().await;
    let address = Proxy::start(pair.primary.port).await;
    let locker = Locker::builder(url_at(address.port)).lease(LEASE).connect().await.unwrap();
    pair.fall_behind().await;
    address.retarget(pair.standby.port);
    pair.fail_over().await;
    lock_at_last(&locker, "a").await.release().await.unwrap();

    pair.primary.restart().await;
    address.retarget(pair.primary.port);
    address.reset();
    let refuses =
        || async { locker.health().await.is_err_and(|error| error.to_string().contains("replaced")) };
    eventually("the old primary is refused", refuses).await;
    assert_unavailable(locker.try_lock("a").await);
}

#[tokio::test]
async fn a_long_lease_that_has_left_does_not_lengthen_the_pause() {
    let mut pair = Pair::start().await;
    let route = Proxy::start(pair.primary.port).await;
    locker(url_at(route.port), LONG_LEASE).await.lock("a").await.unwrap().release().await.unwrap();
    route.cut();
    pair.primary.run("UPDATE dlock_clients SET present_until = present_until - interval '2 minutes'").await;
    pair.fall_behind().await;
    pair.fail_over().await;
    drop(locker(pair.standby.url(), LEASE).await.lock("a").wait(LEASE * 10).await.unwrap());
}
