//! `dlockctl run` leaves no process running without the lock.

use std::{fs, os::unix::process::CommandExt, time::Duration};

use dlock_core::{Builder, Locker, backend::MemoryBackend};
use dlock_tests::{eventually, process::Process, redis::Redis};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tokio::time::Instant;

use super::support::{Ctl, status_of};
use crate::support::{assert_busy, lock_at_last};

/// A shell, its child, and an orphan in a session of its own. All ignore SIGTERM, and write their ids.
const FAMILY: &str = "trap '' TERM; echo $PPID > watchdog; echo $$ >> ids; sleep 100 & echo $! >> ids
    (setsid sh -c 'echo $$ >> ids; exec sleep 100' &)";

struct Family(Vec<String>);

impl Family {
    async fn of(ctl: &Ctl) -> Self {
        let family = Self(ctl.until_lines("ids", 3).await.lines().map(Into::into).collect());
        assert!(family.0[1..].iter().all(|id| is_alive(id)));
        family
    }

    fn is_gone(&self) -> bool {
        !self.0.iter().any(|id| is_alive(id))
    }
}

fn is_alive(id: &str) -> bool {
    fs::read_to_string(format!("/proc/{id}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

struct Stage {
    redis: Redis,
    locker: Locker,
    ctl: Ctl,
    run: Process,
    family: Family,
}

impl Stage {
    async fn with(flags: &str) -> Self {
        let redis = Redis::start().await;
        let (ctl, locker) = (Ctl::on(redis.url()), Locker::connect(redis.url()).await.unwrap());
        let mut command = ctl.command(&format!("run job {flags} -- sh -c"), &[&format!("{FAMILY}; wait")]);
        let run = Process::spawn(command.process_group(0));
        Self { family: Family::of(&ctl).await, redis, locker, ctl, run }
    }

    fn signal_watchdog(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.ctl.read("watchdog").trim().parse().unwrap()).unwrap(), signal)
            .unwrap();
    }

    async fn assert_gone_before_the_next_holder(&self) {
        let _next = self.locker.lock("job").wait(dlock_tests::PATIENCE).await.unwrap();
        assert!(self.family.is_gone(), "the command runs beside the next holder");
    }
}

#[tokio::test]
async fn a_forced_release_kills_the_command_before_the_next_holder_enters() {
    let mut stage = Stage::with("--lease 3s").await;
    let (released, ()) =
        tokio::join!(stage.ctl.ask("locks release job"), stage.assert_gone_before_the_next_holder());
    assert!(released.text().contains(&format!("from {}@", stage.run.0.id())));
    assert_eq!(status_of(&mut stage.run).await, Some(124));
}

#[tokio::test]
async fn a_guard_that_is_kept_after_its_loss_keeps_the_next_holder_out() {
    let locker = Locker::builder("memory://").lease(crate::support::LONG_LEASE).connect().await.unwrap();
    let mut guard = locker.lock("job").await.unwrap();
    guard.keep_after_loss();
    assert!(!guard.trusted_for().is_zero());
    let forcing = tokio::spawn({
        let locker = locker.clone();
        async move { locker.force_release("job").await }
    });
    guard.lost().await;
    assert!(guard.trusted_for().is_zero());
    assert_busy(locker.lock("job").wait(Duration::from_millis(300)).await);
    drop(guard);
    lock_at_last(&locker, "job").await.release().await.unwrap();
    assert_eq!(forcing.await.unwrap(), Ok(true));
}

#[tokio::test(start_paused = true)]
async fn a_guard_that_is_kept_after_its_loss_keeps_the_whole_lease() {
    let (store, lease) = (MemoryBackend::default(), Duration::from_secs(10));
    let locker = Builder::from_backend(store).lease(lease).connect().await.unwrap();
    let (started, mut guard) = (Instant::now(), locker.lock("job").max_hold(lease / 10).await.unwrap());
    guard.keep_after_loss();
    guard.lost().await;
    let _next = locker.lock("job").wait_forever().await.unwrap();
    assert!(started.elapsed() >= lease);
}

#[tokio::test]
async fn an_outage_kills_the_command() {
    let mut stage = Stage::with("--lease 2s").await;
    stage.redis.stop();
    assert_eq!(status_of(&mut stage.run).await, Some(124));
    assert!(stage.family.is_gone());
}

#[tokio::test]
async fn max_hold_kills_the_command() {
    let redis = Redis::start().await;
    Ctl::on(redis.url()).run("job --max-hold 500ms", "sleep 100").await.assert_fails(124, "was lost");
}

#[tokio::test]
async fn killing_dlockctl_kills_the_command_without_waiting_for_the_lease() {
    let mut stage = Stage::with("--lease 10m").await;
    stage.run.kill();
    eventually("the command is gone", || async { stage.family.is_gone() }).await;
    assert_busy(stage.locker.try_lock("job").await);
}

#[tokio::test]
async fn killing_its_process_group_kills_those_that_left_the_group() {
    let stage = Stage::with("--lease 3s").await;
    kill_process_group(Pid::from_child(&stage.run.0), Signal::KILL).unwrap();
    stage.assert_gone_before_the_next_holder().await;
}

#[tokio::test]
async fn freezing_dlockctl_kills_the_command_before_the_next_holder_enters() {
    let mut stage = Stage::with("--lease 6s").await;
    stage.run.freeze();
    stage.assert_gone_before_the_next_holder().await;
    stage.run.thaw();
    assert_eq!(status_of(&mut stage.run).await, Some(124));
}

#[tokio::test]
async fn killing_the_watchdog_kills_the_command() {
    let mut stage = Stage::with("").await;
    stage.signal_watchdog(Signal::KILL);
    assert_eq!(status_of(&mut stage.run).await, Some(125));
    assert!(stage.family.is_gone());
}

#[tokio::test]
async fn a_lost_lock_kills_the_command_though_the_watchdog_is_frozen() {
    let mut stage = Stage::with("--lease 2s").await;
    stage.signal_watchdog(Signal::STOP);
    stage.redis.stop();
    assert_eq!(status_of(&mut stage.run).await, Some(124));
    assert!(stage.family.is_gone());
}

#[tokio::test]
async fn what_the_command_leaves_behind_ends_under_the_lock() {
    let redis = Redis::start().await;
    let (ctl, locker) = (Ctl::on(redis.url()), Locker::connect(redis.url()).await.unwrap());
    let polite = "sh -c \"trap 'echo > told; exit' TERM; sleep 100 & wait\" &";
    let mut run = ctl.start("job", &format!("{polite} {FAMILY}; exit 5"));
    let family = Family::of(&ctl).await;
    let _next = locker.lock("job").wait(dlock_tests::PATIENCE).await.unwrap();
    assert!(family.is_gone() && ctl.path("told").exists());
    assert_eq!(status_of(&mut run).await, Some(5));
}

#[tokio::test]
async fn a_child_of_the_shell_that_became_dlockctl_is_spared() {
    let redis = Redis::start().await;
    let ctl = Ctl::on(redis.url());
    let script = format!("sleep 100 & echo $! > id; exec {} run job -- true", super::support::PROGRAM);
    assert_eq!(status_of(&mut Process::spawn(ctl.program("sh").args(["-c", &script]))).await, Some(0));
    let id = ctl.read("id");
    assert!(is_alive(id.trim()));
    kill_process(Pid::from_raw(id.trim().parse().unwrap()).unwrap(), Signal::KILL).unwrap();
}
