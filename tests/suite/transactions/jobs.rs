//! Once for a key, outside HTTP.

use std::{collections::BTreeSet, pin::pin, task::Poll, time::Duration};

use dlock_core::{
    LockError, Locker,
    records::{Progress, sql::SqlRecords},
};
use dlock_tests::{eventually, soon};
use futures_util::future::{join_all, poll_fn};

use super::support::*;

on_each_database! {
    a_message_is_handled_once
    dropped_at_each_await_it_leaves_the_next_borrower_clean
    records_are_listed_in_pages
    keys_that_arrive_together_are_told_apart
    an_expired_key_runs_again_and_is_swept
}

async fn a_message_is_handled_once<DB: Db>(shop: Shop<DB>) {
    let failing =
        shop.records.once("mail", "m", async |tx| place(tx).await.and(Err::<(), _>(LockError::store("no"))));
    assert_names(failing.await, "store", "no");
    let gate = Gate::new();
    let first = shop.records.once("mail", "m", async |tx| {
        gate.pass().await;
        place(tx).await
    });
    let second = async {
        gate.reached().await;
        assert_names(shop.records.once("mail", "m", place).await, "busy", "\"m\"");
        gate.open();
    };
    assert_eq!(tokio::join!(first, second).0, Ok(Some(())));
    assert_eq!(shop.records.once("mail", "m", place).await, Ok(None));
    assert_eq!(shop.records.once("texts", "m", place).await, Ok(Some(())));
    assert_names(shop.records.once("mail", "", place).await, "invalid-key", "empty");
    assert_eq!(shop.committed().await, (2, 2));
}

async fn dropped_at_each_await_it_leaves_the_next_borrower_clean<DB: Db>(shop: Shop<DB>) {
    let pool = pool(&shop.location(), 1);
    let records = SqlRecords::<DB>::new(&shop.locker, pool.clone()).await.unwrap();
    shop.rows("CREATE TABLE borrowed (round bigint)").await;
    // A run may find every answer ready, and end at its first poll.
    let mut cuts = 0;
    for (round, polls) in (1..500).zip((1..=50).cycle()) {
        let (key, mut left) = (round.to_string(), polls);
        let has_ended = {
            let mut run = pin!(records.once("jobs", &key, async |tx| {
                let _guard = shop.locker.lock(&key).await?;
                place(tx).await
            }));
            let cut_short = poll_fn(|context| match run.as_mut().poll(context) {
                Poll::Ready(outcome) => Poll::Ready(outcome.unwrap().is_some()),
                Poll::Pending => {
                    left -= 1;
                    if left == 0 { Poll::Ready(false) } else { Poll::Pending }
                }
            });
            soon("it is woken", cut_short).await
        };
        // Inside a transaction that was left open, nobody else would see this row.
        DB::run_on(&mut pool.acquire().await.unwrap(), "INSERT INTO borrowed VALUES (1)").await.unwrap();
        assert_eq!(shop.count("borrowed").await, round);
        let (orders, done) = shop.committed().await;
        assert_eq!(orders, done);
        cuts += usize::from(!has_ended);
        if has_ended && cuts > 1 {
            return;
        }
    }
    panic!("of all those runs, {cuts} were cut short");
}

async fn records_are_listed_in_pages<DB: Db>(shop: Shop<DB>) {
    for key in 0..6 {
        shop.records.once("jobs", &key.to_string(), place).await.unwrap();
    }
    let mut running = Vec::new();
    for id in 0..4 {
        running.push(shop.records.claim([id; 32], [0; 32], format!("running {id}"), "jobs").await.unwrap());
    }
    let mut page = shop.records.list().limit(3).await.unwrap();
    let mut keys = BTreeSet::new();
    loop {
        assert!(page.records.len() <= 3);
        keys.extend(page.records.into_iter().map(|record| record.origin.unwrap().key));
        let Some(cursor) = page.next else { break };
        page = shop.records.list().limit(3).after(cursor).await.unwrap();
    }
    assert_eq!(keys.len(), 10);
    for (progress, count) in [(Progress::Done, 6), (Progress::Running, 4), (Progress::Unknown, 0)] {
        assert_eq!(shop.records.list().only(progress).await.unwrap().records.len(), count);
    }
    assert_names(shop.records.list().after("' OR 1=1").await, "config", "cursor");
}

async fn an_expired_key_runs_again_and_is_swept<DB: Db>(shop: Shop<DB>) {
    let brief = shop.records.clone().retention(Duration::from_millis(1)).unwrap();
    assert_eq!(brief.once("jobs", "k", place).await, Ok(Some(())));
    eventually("it runs again", || async { shop.records.once("jobs", "k", place).await == Ok(Some(())) })
        .await;
    let guard = shop.locker.lock("busy").await.unwrap();
    guard.protect(shop.records.transaction(place)).await.unwrap().unwrap();

    let (name, past) = match DB::NAME {
        "SQLite" => ("CAST(n AS blob)", "0"),
        _ => ("int4send(n)", "now()"),
    };
    let numbers =
        "WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 1200)";
    let litter = format!(
        "{numbers} INSERT INTO dlock_records SELECT {name}, '', '', '', '', '', 0, {past} FROM numbers; \
         {numbers} INSERT INTO dlock_fences SELECT {name}, 1, {past}, {past} FROM numbers"
    );
    shop.rows(&litter).await;
    assert_eq!(shop.records.sweep().await, Ok(2400));

    shop.rows(&litter).await;
    let hasty = Locker::builder("memory://").lease(Duration::from_millis(200)).connect().await.unwrap();
    let _sweeper = SqlRecords::new(&hasty, shop.pool.clone()).await.unwrap();
    eventually("they are swept unasked", || async { shop.count("dlock_fences").await == 1 }).await;
    assert_eq!(shop.records.once("jobs", "k", place).await, Ok(None));
    assert_eq!(shop.count("dlock_records").await, 1);
}

async fn keys_that_arrive_together_are_told_apart<DB: Db>(shop: Shop<DB>) {
    let runs = std::sync::atomic::AtomicUsize::new(0);
    let run = async |key: usize| {
        let work = async |tx| {
            runs.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
            place(tx).await
        };
        shop.records.once("jobs", &key.to_string(), work).await.unwrap().is_some()
    };
    join_all((0..30).step_by(3).map(&run)).await;
    assert_eq!(join_all((0..30).map(&run)).await, Vec::from_iter((0..30).map(|key| key % 3 != 0)));
    assert_eq!(runs.into_inner(), 30);
}
