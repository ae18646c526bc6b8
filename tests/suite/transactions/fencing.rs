//! Locks that fence a transaction, and last until it ends.

use std::time::Duration;

use axum::{
    Router,
    extract::Request,
    middleware::{Next, from_fn, map_response},
    response::{IntoResponse, Response},
    routing::{MethodRouter, post},
};
use dlock_core::{LockError, Locker, distributed_lock, records::sql::SqlRecords};
use dlock_tests::{database::Engine, eventually, redis::Redis, soon};
use dlock_tower::{Key, LockLayer, Tx};
use http::StatusCode;

use super::support::*;

on_each_database! {
    every_kind_of_lock_fences_and_lasts_until_the_commit
    calls_of_a_locked_function_in_one_transaction_share_its_lock
    a_stale_holder_is_refused
    a_token_of_another_store_refuses_nobody
    a_lock_that_is_lost_before_the_commit_rolls_back
    waiting_for_a_lock_takes_no_connection
    names_are_exact
    a_handler_that_loses_its_lock_tells_its_client_to_retry
    a_stale_holder_is_refused_though_its_clock_stood_still
    work_that_is_detached_keeps_the_lock_around_it
    a_hold_ends_with_a_rollback
    waiting_for_a_lock_with_a_connection_ends_with_the_wait
}

#[distributed_lock(key = "stock", locker = locker, wait = "50s")]
async fn locked<DB: Db + 'static>(locker: Locker, tx: Tx<DB>) -> Result<(), LockError> {
    place(tx).await
}

async fn every_kind_of_lock_fences_and_lasts_until_the_commit<DB: Db>(shop: Shop<DB>) {
    let (one, other) = (shop.locker.clone(), shop.locker.clone());
    let lock_layer = LockLayer::new(&shop.locker, Key::fixed("stock"));
    let by_hand = async move |tx: Tx<DB>| {
        let guard = other.lock_all(["cart", "stock"]).await?;
        place(tx).await?;
        guard.release().await
    };
    let routes: [(MethodRouter, _, _); 4] = [
        (post(move |tx: Tx<DB>| locked(one, tx)), None, 1),
        (post(place::<DB>).route_layer(lock_layer.clone()), None, 1),
        (post(place::<DB>), Some(lock_layer), 1),
        (post(by_hand), None, 2),
    ];
    for ((route, outer, fences), orders) in routes.into_iter().zip(1..) {
        let gate = Gate::new();
        let stop = gate.clone();
        let pause = map_response(move |reply: Response| {
            let stop = stop.clone();
            async move {
                stop.pass().await;
                reply
            }
        });
        let mut app = Router::new().route("/", route).route_layer(pause).route_layer(shop.once());
        if let Some(outer) = outer {
            app = app.route_layer(outer);
        }
        let reply = tokio::spawn(send(&app, &orders.to_string()));
        gate.reached().await;
        assert!(shop.is_held("stock").await, "route {orders} let go before its commit");
        assert_eq!(shop.count("orders").await, orders - 1);
        gate.open();
        assert_eq!(reply.await.unwrap().status, 200);
        assert!(!shop.is_held("stock").await && !shop.is_held("cart").await);
        assert_eq!((shop.count("orders").await, shop.count("dlock_fences").await), (orders, fences));
        shop.rows("DELETE FROM dlock_fences").await;
    }
}

async fn calls_of_a_locked_function_in_one_transaction_share_its_lock<DB: Db>(shop: Shop<DB>) {
    let locker = &shop.locker;
    let calls = shop.records.transaction(async |tx| {
        let call = || locked(locker.clone(), tx.clone());
        tokio::try_join!(call(), call(), call())?;
        call().await?;
        // Only the transaction's own work may have it.
        assert_names(tokio::spawn(locker.try_lock("stock").into_future()).await.unwrap(), "busy", "stock");
        let _lent = locker.try_lock("stock").await?;
        assert_names(locker.try_lock("stock").await, "busy", "stock");
        Ok::<_, LockError>(())
    });
    soon("the calls end", calls).await.unwrap();
    assert_eq!((shop.count("orders").await, shop.is_held("stock").await), (4, false));

    let others = shop.records.transaction(async |tx| {
        let hourly = locker.run_once("digest", Duration::from_secs(3600), place(tx.clone()));
        assert_names(hourly.await, "config", "use `SqlRecords::once`");
        locker.lock_shared("catalog").await?.protect(place(tx)).await??;
        locker.lock("catalog").await.map(drop)
    });
    assert_names(others.await, "reentrant", "catalog");
    assert!(!shop.is_held("catalog").await);
}

/// The old holder still trusts its lease, as when the store has lost the lock.
async fn a_stale_holder_is_refused<DB: Db>(shop: Shop<DB>) {
    let (writer, reader) =
        (shop.locker.lock("stock").await.unwrap(), Locker::memory().lock_shared("stock").await.unwrap());
    let successor = shop.stranger().await;
    successor.transaction(|tx| locked(successor.locker().clone(), tx)).await.unwrap();
    for stale in [writer, reader] {
        assert_names(stale.protect(shop.records.transaction(place)).await.unwrap(), "lost", "stock");
        let swallowed = shop.records.transaction(async |mut tx| {
            DB::run(&mut tx, ORDER).await?;
            tx.fence(&stale).await.unwrap_err();
            Ok(())
        });
        assert_names(swallowed.await, "lost", "stock");
        assert_names(
            shop.records.fence(&mut shop.pool.begin().await.unwrap(), &stale).await,
            "lost",
            "stock",
        );
    }
    assert_eq!(shop.count("orders").await, 1);

    let fresh = shop.locker.lock_all(["stock", "cart"]).await.unwrap();
    for _ in 0..2 {
        let mut plain = shop.pool.begin().await.unwrap();
        shop.records.fence(&mut plain, &fresh).await.unwrap();
        plain.commit().await.unwrap();
    }
    assert_eq!(
        shop.number("SELECT min(token) FROM dlock_fences").await as u64,
        fresh.token_of("cart").unwrap()
    );
}

async fn a_token_of_another_store_refuses_nobody<DB: Db>(shop: Shop<DB>) {
    shop.records.transaction(|tx| locked(shop.locker.clone(), tx)).await.unwrap();
    shop.rows("UPDATE dlock_fences SET token = 9000000000000000000").await;
    age_the_fences(&shop).await;
    let reader = shop.locker.lock_shared("stock").await.unwrap();
    assert_eq!(reader.protect(shop.records.transaction(place)).await, Ok(Ok(())));
    drop(reader);
    shop.records.transaction(|tx| locked(shop.locker.clone(), tx)).await.unwrap();
    assert_eq!(shop.count("dlock_fences WHERE token < 9000000000000000000").await, 1);
}

async fn a_lock_that_is_lost_before_the_commit_rolls_back<DB: Db>(shop: Shop<DB>) {
    for lost in ["stock", "once:"] {
        let locker = shop.locker.clone();
        let robbed = post(async move |tx: Tx<DB>| {
            locked(locker.clone(), tx).await?;
            let name = locker.list(lost).await?.locks.remove(0).key;
            let holder = locker.inspect(&name).await?.unwrap().holders.remove(0).owner;
            tokio::spawn({
                let (locker, name) = (locker.clone(), name.clone());
                async move { locker.force_release(name).await }
            });
            eventually("the lock is taken away", || async {
                locker.inspect(&name).await.unwrap().is_none_or(|lock| lock.holders[0].owner != holder)
            })
            .await;
            Ok::<_, LockError>(())
        });
        let reply = send(&Router::new().route("/", robbed.route_layer(shop.once())), "k").await;
        assert_eq!((verdict(&reply), shop.committed().await), ("503 lost".into(), (0, 0)));
    }
}

async fn waiting_for_a_lock_takes_no_connection<DB: Db>(shop: Shop<DB>) {
    let records = SqlRecords::<DB>::new(&shop.locker, pool(&shop.location(), 1)).await.unwrap();
    let (holder, locker) = (shop.locker.lock("stock").await.unwrap(), shop.locker.clone());
    let app =
        Router::new().route("/", post(move |tx: Tx<DB>| locked(locker, tx))).route_layer(once(&records));
    let waiters = Vec::from_iter((0..20).map(|key| tokio::spawn(send(&app, &key.to_string()))));
    eventually("all wait", || async {
        shop.locker.inspect("stock").await.unwrap().unwrap().waiters == Some(20)
    })
    .await;
    soon("the holder commits", holder.protect(records.transaction(place))).await.unwrap().unwrap();
    drop(holder);
    for waiter in waiters {
        assert_eq!(waiter.await.unwrap().status, 200);
    }
    assert_eq!(shop.committed().await, (21, 20));
}

async fn names_are_exact<DB: Db>(shop: Shop<DB>) {
    let long = "é".repeat(512);
    let names = ["a", "A", "a ", "a\0", "a\0b", "%", "'; DROP TABLE orders; --", "é", "e\u{301}", &long];
    for name in names {
        let work = async |tx| {
            let _guard = shop.locker.lock(name).await?;
            place(tx).await
        };
        assert_eq!(shop.records.once(name, name, work).await, Ok(Some(())));
    }
    assert_eq!((shop.committed().await, shop.count("dlock_fences").await), ((10, 10), 10));
    let listed = shop.records.list().await.unwrap().records;
    assert!(
        names.iter().all(|name| listed.iter().any(|record| record.origin.as_ref().unwrap().key == *name))
    );
}

async fn age_the_fences<DB: Db>(shop: &Shop<DB>) {
    let a_day = if DB::ENGINE == Engine::Sqlite { "86400" } else { "interval '1 day'" };
    shop.rows(&format!("UPDATE dlock_fences SET raised_at = raised_at - {a_day}")).await;
}

/// As after a suspend: its successor came long ago, though by its own clock it has only just locked.
async fn a_stale_holder_is_refused_though_its_clock_stood_still<DB: Db>(shop: Shop<DB>) {
    let redis = Redis::start().await;
    let locker = Locker::builder(redis.url()).lease(Duration::from_secs(3600)).connect().await.unwrap();
    let stale = locker.lock("stock").await.unwrap();
    assert_eq!(redis.run::<u32>("DEL lock:stock").await, 1);
    shop.records.transaction(|tx| locked(locker.clone(), tx)).await.unwrap();
    age_the_fences(&shop).await;
    assert_names(stale.protect(shop.records.transaction(place)).await.flatten(), "lost", "stock");
}

/// A timeout between the layers ends the `LockLayer`'s request, while the handler has yet to use its `Tx`.
async fn work_that_is_detached_keeps_the_lock_around_it<DB: Db>(shop: Shop<DB>) {
    let gate = Gate::new();
    let (stop, watch) = (gate.clone(), gate.clone());
    let slow = post(async move |tx: Tx<DB>| {
        stop.pass().await;
        place(tx).await
    });
    let timeout = from_fn(move |request: Request, next: Next| {
        let watch = watch.clone();
        async move {
            tokio::select! {
                reply = next.run(request) => reply,
                () = watch.reached() => StatusCode::SERVICE_UNAVAILABLE.into_response(),
            }
        }
    });
    let app = Router::new().route("/", slow).route_layer(shop.once()).route_layer(timeout);
    let app = app.route_layer(LockLayer::new(&shop.locker, Key::fixed("stock")));
    assert_eq!(send(&app, "k").await.status, 503);
    assert!(shop.is_held("stock").await);
    gate.open();
    soon("the handler ends", shop.locker.shutdown()).await;
    assert_eq!((shop.committed().await, shop.count("dlock_fences").await), ((1, 1), 1));
    assert!(!shop.is_held("stock").await);
}

async fn a_hold_ends_with_a_rollback<DB: Db>(shop: Shop<DB>) {
    let bonus = async |tx| {
        let mut guard = shop.locker.try_lock("bonus").await?;
        guard.keep_for(Duration::from_secs(3600));
        place(tx).await
    };
    let failing =
        shop.records.once("jobs", "k", async |tx| bonus(tx).await.and(Err::<(), _>(LockError::store("no"))));
    assert_names(failing.await, "store", "no");
    assert_eq!(shop.records.once("jobs", "k", bonus).await, Ok(Some(())));
    assert_eq!((shop.committed().await, shop.is_held("bonus").await), ((1, 1), true));
}

async fn waiting_for_a_lock_with_a_connection_ends_with_the_wait<DB: Db>(shop: Shop<DB>) {
    let records = SqlRecords::<DB>::new(&shop.locker, pool(&shop.location(), 1)).await.unwrap();
    let (holder, gate) = (shop.locker.lock("stock").await.unwrap(), Gate::new());
    let waiter = records.transaction(async |tx| {
        place(tx).await?;
        gate.pass().await;
        shop.locker.lock("stock").wait(Duration::from_millis(200)).await
    });
    let starved = async {
        gate.reached().await;
        gate.open();
        holder.protect(records.transaction(place)).await
    };
    let (waiter, starved) = tokio::join!(waiter, starved);
    assert_names(waiter, "busy", "stock");
    assert_eq!((starved, shop.count("orders").await), (Ok(Ok(())), 1));
}

async fn a_handler_that_loses_its_lock_tells_its_client_to_retry<DB: Db>(shop: Shop<DB>) {
    #[distributed_lock(key = "slow", locker = locker, max_hold = "200ms")]
    async fn hang<DB: Db + 'static>(locker: Locker, tx: Tx<DB>) -> Result<(), LockError> {
        place(tx).await?;
        std::future::pending().await
    }
    let (locker, stale) = (shop.locker.clone(), Locker::memory().lock("stock").await.unwrap());
    shop.records.transaction(|tx| locked(locker.clone(), tx)).await.unwrap();
    let (stale, _guard) = (stale.held(), stale);
    // Its own error type keeps nothing of the cause.
    let refused =
        async move |mut tx: Tx<DB>| tx.fence(&stale).await.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR);
    for (key, route) in [("a", post(move |tx: Tx<DB>| hang(locker, tx))), ("b", post(refused))] {
        let reply = send(&Router::new().route("/", route.route_layer(shop.once())), key).await;
        assert_eq!(verdict(&reply), "503 lost");
        assert_eq!((reply.headers.contains_key("retry-after"), shop.committed().await), (true, (1, 0)));
    }
}
