//! `dlockctl run`, while its lock holds.

use std::{io::Write, process::Stdio};

use dlock_core::Locker;
use dlock_tests::{postgres::Postgres, process::Process, redis::Redis, zookeeper::ZooKeeper};
use futures_util::future::join_all;
use rustix::process::Signal;

use super::support::{Ctl, PROGRAM, finish, signal, status_of};
use crate::support::{assert_busy, until_waiting};

/// Runs until it is signalled, for two minutes at most.
const IDLE: &str = "echo > ready; for _ in $(seq 1200); do sleep 0.1; done";

async fn runs_take_turns(url: String) {
    let ctl = Ctl::on(url);
    let script = "echo in $DLOCK_TOKEN >> log; sleep 0.2; echo out $DLOCK_TOKEN >> log";
    for ended in join_all((0..4).map(|_| ctl.run("job --wait forever", script))).await {
        assert_eq!((ended.status, &*ended.err), (0, ""));
    }
    let log = ctl.read("log");
    let tokens: Vec<u64> = log.lines().filter_map(|line| line.strip_prefix("in ")?.parse().ok()).collect();
    assert!(tokens.len() == 4 && tokens.is_sorted_by(|one, next| one < next), "{log}");
    assert_eq!(log, tokens.iter().map(|token| format!("in {token}\nout {token}\n")).collect::<String>());

    ctl.run("nightly --hold-at-least 10m", "true").await.text();
    let skipped = ctl.run("nightly --wait 0 --busy-status 0", "echo ran").await;
    assert_eq!((skipped.status, &*skipped.out, &*skipped.err), (0, "", ""));
}

#[tokio::test]
async fn runs_take_turns_on_redis() {
    let redis = Redis::start().await;
    runs_take_turns(redis.url()).await;
}

#[tokio::test]
async fn runs_take_turns_on_postgres() {
    let postgres = Postgres::start().await;
    runs_take_turns(postgres.url()).await;
}

#[tokio::test]
async fn runs_take_turns_on_zookeeper() {
    let zookeeper = ZooKeeper::start().await;
    runs_take_turns(zookeeper.url()).await;
}

#[tokio::test]
async fn the_command_gives_the_status_and_the_lock_is_free_at_once() {
    let redis = Redis::start().await;
    let ctl = Ctl::on(redis.url());
    let flags = "job --lease 10m --wait 0";
    let ended = ctl.run(flags, "echo said; echo complained >&2; exit 7").await;
    assert_eq!((ended.status, &*ended.out, &*ended.err), (7, "said\n", "complained\n"));
    assert_eq!(ctl.run(flags, "kill -9 $$").await.status, 137);
    assert_eq!(ctl.run(flags, "exit 124").await.status, 124);
    ctl.ask(&format!("run {flags} -- ./missing")).await.assert_fails(127, "cannot start \"./missing\"");
    ctl.ask(&format!("run {flags} -- /")).await.assert_fails(126, "cannot start");
    let words = ctl.ask_with(&format!("run {flags} -- printf %s|"), &["--", "--url", "a b", "$HOME"]).await;
    assert_eq!(words.text(), "--|--url|a b|$HOME|");
}

#[tokio::test]
async fn a_command_that_outlasts_its_lease_keeps_the_lock() {
    let redis = Redis::start().await;
    assert_eq!(Ctl::on(redis.url()).run("job --lease 2s", "sleep 4; echo done").await.text(), "done\n");
}

#[tokio::test]
async fn it_shares_locks_and_their_shapes_with_the_application() {
    let redis = Redis::start().await;
    let (ctl, locker) = (Ctl::on(redis.url()), Locker::connect(redis.url()).await.unwrap());
    let _held = (locker.lock_shared("catalog").await.unwrap(), locker.permit("exports", 2).await.unwrap());
    ctl.run("catalog --wait 0", "touch ran").await.assert_fails(75, "held by someone else");
    ctl.run("free catalog --wait 0", "touch ran").await.assert_fails(75, "\"catalog\"");
    ctl.run("exports --permits 3", "touch ran").await.assert_fails(125, "in use with 2 permits");
    ctl.run("a b --shared", "touch ran").await.assert_fails(125, "take one key");
    assert!(!ctl.path("ran").exists());
    ctl.run("catalog --shared --wait 0", "true").await.text();
    ctl.run("exports --permits 2 --wait 0", "true").await.text();

    let _running = ctl.start("one other", IDLE);
    ctl.until_lines("ready", 1).await;
    assert_busy(locker.try_lock("one").await);
    assert_eq!(ctl.ask("--json locks show other").await.objects()[0]["holders"][0]["label"], "sh");
}

#[tokio::test]
async fn a_signal_reaches_the_command_which_keeps_the_lock_while_it_cleans_up() {
    let redis = Redis::start().await;
    let ctl = Ctl::on(redis.url());
    let traps = format!("trap 'echo >> seen' USR1; trap '{PROGRAM} locks show job > lock; exit 3' TERM");
    let mut running = ctl.start("job", &format!("{traps}; {IDLE}"));
    ctl.until_lines("ready", 1).await;
    signal(&running, Signal::USR1);
    ctl.until_lines("seen", 1).await;
    running.terminate();
    assert_eq!(status_of(&mut running).await, Some(3));
    assert!(ctl.read("lock").contains(&format!("{}@", running.0.id())));
}

#[tokio::test]
async fn a_signal_ends_the_wait_and_nothing_runs() {
    let redis = Redis::start().await;
    let (ctl, locker) = (Ctl::on(redis.url()), Locker::connect(redis.url()).await.unwrap());
    let _held = locker.lock("job").await.unwrap();
    let mut waiting = ctl.start("job --wait forever", "touch ran");
    until_waiting(&locker, "job", 1).await;
    waiting.terminate();
    assert_eq!(status_of(&mut waiting).await, Some(143));
    assert_eq!(locker.inspect("job").await.unwrap().unwrap().waiters, Some(0));
    assert!(!ctl.path("ran").exists());
}

#[tokio::test]
async fn under_nohup_the_command_still_ignores_a_hang_up() {
    let redis = Redis::start().await;
    let ctl = Ctl::on(redis.url());
    let mut nohup = ctl.program("nohup");
    nohup.args([PROGRAM, "run", "job", "--", "sh", "-c", "kill -HUP $$; echo alive"]);
    assert_eq!(finish(nohup).await.text(), "alive\n");
}

#[tokio::test]
async fn on_a_terminal_the_command_reads_it_and_gets_one_ctrl_c() {
    let redis = Redis::start().await;
    let ctl = Ctl::on(redis.url());
    // The watchdog stands still until the terminal's signal is taken, or a second would merge with it.
    let program = "import os, signal
def log(text): print(text, file=open('log', 'a'))
def interrupts(seconds): return 'interrupt' if signal.sigtimedwait([signal.SIGINT], seconds) else 'quiet'
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
os.kill(os.getppid(), signal.SIGSTOP)
log(input())
log(interrupts(30))
os.kill(os.getppid(), signal.SIGCONT)
second = interrupts(1)
os.setpgid(0, 0)
log(second)
log(interrupts(30))";
    std::fs::write(ctl.path("job.py"), program).unwrap();
    let mut script = ctl.program("script");
    script.args(["-qec", &format!("exec {PROGRAM} run job --lease 10m -- python3 job.py"), "/dev/null"]);
    let mut terminal =
        Process::spawn(script.env("SHELL", "/bin/sh").stdin(Stdio::piped()).stdout(Stdio::null()));
    let mut keyboard = terminal.0.stdin.take().unwrap();
    keyboard.write_all(b"yes\n").unwrap();
    ctl.until_lines("log", 1).await;
    keyboard.write_all(b"\x03").unwrap();
    // It has left the foreground, as `timeout` does, so now only dlockctl can tell it.
    ctl.until_lines("log", 3).await;
    keyboard.write_all(b"\x03").unwrap();
    assert_eq!(status_of(&mut terminal).await, Some(0));
    assert_eq!(ctl.read("log"), "yes\ninterrupt\nquiet\ninterrupt\n");
}

#[tokio::test]
async fn a_key_may_start_with_a_dash() {
    let redis = Redis::start().await;
    let (ctl, locker) = (Ctl::on(redis.url()), Locker::connect(redis.url()).await.unwrap());
    let _held = locker.lock("-job").await.unwrap();
    ctl.run("--key -job --wait 0", "true").await.assert_fails(75, "-job");
}
