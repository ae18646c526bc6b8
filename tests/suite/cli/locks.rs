//! `dlockctl locks` and `check`, on every store.

use std::{
    collections::BTreeSet,
    fs::File,
    io::{BufRead, BufReader},
    process::Stdio,
};

use dlock_core::Locker;
use dlock_tests::{
    postgres::Postgres,
    process::Process,
    redis::{
        Cluster, Redis, Sentinel,
        deployment::{Deployment, Strategy},
    },
    zookeeper::ZooKeeper,
};

use super::support::{Ctl, status_of};
use crate::support::until_waiting;

async fn check_list_show_and_release(url: String) {
    let ctl = Ctl::on(&url);
    let checked = ctl.ask("check").await.text();
    assert!(checked.starts_with("tested") && checked.contains("\nnot-guaranteed "), "{checked}");
    assert_eq!(ctl.ask("locks list").await.text(), "");

    let locker = Locker::builder(url).lease(crate::support::LEASE * 2).connect().await.unwrap();
    let stuck = locker.lock("order:1").label("refund").await.unwrap();
    let other = locker.lock("stock:1").await.unwrap();
    assert_eq!(ctl.ask("locks list --json").await.objects().len(), 2);
    let holder = format!("{}@", std::process::id());
    let table = ctl.ask("locks list order:").await.text();
    let rows: Vec<_> = table.lines().collect();
    assert!(
        matches!(*rows, [head, row] if head.starts_with("KEY ") && row.starts_with("order:1 ")),
        "{table}"
    );
    let shown = ctl.ask("locks show order:1").await.text();
    assert!(shown.contains(&holder) && shown.contains("(refund)"), "{shown}");

    let released = ctl.ask("locks release order:1").await.text();
    assert!(released.starts_with(&format!("Took the lock \"order:1\" from {holder}")), "{released}");
    assert!(stuck.is_lost() && !other.is_lost());
    ctl.ask("locks release order:1").await.assert_fails(1, "nobody holds");
}

#[tokio::test]
async fn on_each_redis_strategy_tair_and_redlock() {
    for strategy in Strategy::ALL {
        let deployment = Deployment::start(strategy).await;
        check_list_show_and_release(deployment.direct_url()).await;
    }
}

#[tokio::test]
async fn on_sentinel() {
    let sentinel = Sentinel::start().await;
    check_list_show_and_release(sentinel.url()).await;
}

#[tokio::test]
async fn on_a_cluster() {
    let cluster = Cluster::start().await;
    check_list_show_and_release(cluster.url()).await;
}

#[tokio::test]
async fn on_postgres() {
    let postgres = Postgres::start().await;
    check_list_show_and_release(postgres.url()).await;
}

#[tokio::test]
async fn on_zookeeper() {
    let zookeeper = ZooKeeper::start().await;
    check_list_show_and_release(zookeeper.url()).await;
}

#[tokio::test]
async fn keys_and_labels_are_printed_as_text() {
    let redis = Redis::start().await;
    let (ctl, locker) = (Ctl::on(redis.url()), Locker::connect(redis.url()).await.unwrap());
    let (key, label) = ("注文\n\u{1b}[2J\\n", "a\u{9b}b\u{202e}\u{7f}");
    let _held = locker.lock_shared(key).label(label).await.unwrap();
    let _waiter = tokio::spawn(locker.lock(key).wait_forever().into_future());
    until_waiting(&locker, key, 1).await;

    let table = ctl.ask("locks list").await.text();
    let row: Vec<_> = table.lines().nth(1).unwrap().split_whitespace().collect();
    assert_eq!(
        [row[0], row[1], row[2], row[6]],
        [r"注文\n\u001b[2J\\n", "shared", "1", r"(a\u009bb\u202e\u007f)"]
    );
    let lock = &ctl.ask("locks list --json").await.objects()[0];
    assert_eq!([&lock["key"], &lock["holders"][0]["label"]], [key, label]);
    for words in ["locks show", "--json locks show", "locks release", "locks show --bad"] {
        let ended = ctl.ask_with(words, &[key]).await;
        let printed = ended.out + &ended.err;
        assert!(!printed.contains(['\u{1b}', '\u{9b}', '\u{202e}', '\u{7f}']), "{printed:?}");
    }
}

#[tokio::test]
async fn a_long_list_is_whole_rides_out_a_stall_and_ends_quietly_when_its_reader_leaves() {
    let redis = Redis::start().await;
    let fill = "for i=1,3000 do redis.call('SET', 'lock:k' .. i, 'theirs') end";
    redis::cmd("EVAL").arg(fill).arg(0).exec_async(&mut redis.connect().await.unwrap()).await.unwrap();
    let ctl = Ctl::on(redis.url());
    let locks = ctl.ask("locks list --json").await.objects();
    assert_eq!(locks.iter().map(|lock| lock["key"].as_str()).collect::<BTreeSet<_>>().len(), 3000);
    assert_eq!(ctl.ask("locks list").await.text().matches("WAITERS").count(), 1);

    // The list is longer than a pipe holds, so it cannot end before it is read.
    let mut command = ctl.command("locks list --timeout 2s", &[]);
    let mut listing =
        Process::spawn(command.stdout(Stdio::piped()).stderr(File::create(ctl.path("err")).unwrap()));
    let mut lines = BufReader::new(listing.0.stdout.take().unwrap()).lines();
    lines.next();
    redis.process.freeze();
    let rest = tokio::task::spawn_blocking(|| lines.count());
    assert!(ctl.until_lines("err", 1).await.contains("trying again"));
    redis.process.thaw();
    assert_eq!((status_of(&mut listing).await, rest.await.unwrap()), (Some(0), 3000));

    let mut listing = Process::spawn(ctl.command("locks list", &[]).stdout(Stdio::piped()));
    drop(listing.0.stdout.take());
    assert_eq!(status_of(&mut listing).await, Some(0));
}
