//! What two instances must get right on any store.

use std::time::Duration;

use dlock_tests::eventually;

use super::{
    shop::{ANN, APPLE, Shop, checkout, order, reserve, until_status},
    stores::Store,
};

pub(super) async fn identical_checkouts_make_one_order(store: impl Store) {
    let shop = store.shop("").await;
    assert_eq!(shop.burst(100, checkout).await, [(201, 1), (409, 99)]);
    tokio::time::sleep(Duration::from_millis(400)).await;
    assert_eq!(shop.burst(2, checkout).await, [(409, 2)]);
    assert_eq!(shop.orders().await, 1);

    let other_user = shop.one.send("POST /checkout", &[("x-user-id", "bob")], APPLE).await;
    let other_body = shop.other.send("POST /checkout", &[ANN], &APPLE.replace('1', "2")).await;
    assert_eq!((other_user.status, other_body.status, shop.paid_orders().await), (201, 201, 3));
}

pub(super) async fn reservations_sell_exactly_the_stock(store: impl Store) {
    let shop = store.shop("--work-ms 20").await;
    shop.stock_up(25).await;
    assert_eq!(shop.burst(60, reserve).await, [(200, 25), (422, 35)]);
    assert_eq!(shop.stock().await, 0);
}

pub(super) async fn a_handler_three_times_slower_than_the_lease_keeps_its_lock(store: impl Store) {
    let shop = store.shop("--lease 2s --work-ms 6000").await;
    shop.stock_up(1).await;
    let slow_checkout = shop.midway(checkout(&shop.one)).await;
    let slow_reservation = shop.midway(reserve(&shop.one)).await;
    let late_duplicate = async {
        tokio::time::sleep(Duration::from_secs(3)).await;
        checkout(&shop.other).await
    };
    let replies = tokio::join!(slow_checkout, late_duplicate, slow_reservation, reserve(&shop.other));
    assert_eq!(
        [replies.0.status, replies.1.status, replies.2.status, replies.3.status],
        [201, 409, 200, 422]
    );
    assert_eq!((shop.orders().await, shop.stock().await), (1, 0));
}

pub(super) async fn hanging_up_does_not_cut_a_handler_short(store: impl Store) {
    let shop = store.shop("--work-ms 2000").await;
    shop.stock_up(1).await;
    drop(shop.midway(checkout(&shop.one)).await);
    drop(shop.midway(order(&shop.one)).await);
    drop(shop.midway(reserve(&shop.one)).await);
    assert_eq!(reserve(&shop.other).await.status, 422);
    eventually("both orders are paid", || async { shop.paid_orders().await == 2 }).await;
    until_status(201, || order(&shop.other)).await;
    assert_eq!((shop.orders().await, shop.stock().await), (2, 0));
}

pub(super) async fn a_frozen_holder_cannot_oversell(store: impl Store) {
    let shop = store.shop("--lease 2s --work-ms 2000").await;
    shop.stock_up(1).await;
    let frozen = shop.midway(reserve(&shop.one)).await;
    shop.freeze(&shop.one).await;
    let successor = shop.midway(reserve(&shop.other)).await;
    shop.one.process.thaw();
    assert_eq!(frozen.await.json()["type"], "urn:dlock:problem:lost");
    assert_eq!((successor.await.status, shop.stock().await), (200, 0));
}

pub(super) async fn an_outage_is_503_and_nothing_runs_until_it_ends(mut store: impl Store) {
    let shop = store.shop("--lease 2s --work-ms 0").await;
    shop.stock_up(5).await;
    store.stop();
    let (checkouts, orders, reservations, health) = tokio::join!(
        shop.burst(2, checkout),
        shop.burst(2, order),
        shop.burst(2, reserve),
        shop.other.get("/healthz")
    );
    assert_eq!([checkouts, orders, reservations], [[(503, 2)]; 3]);
    assert_eq!((health.status, shop.orders().await, shop.stock().await), (503, 0, 5));

    store.restart().await;
    until_status(201, || checkout(&shop.one)).await;
    until_status(201, || order(&shop.other)).await;
    for service in [&shop.one, &shop.other] {
        until_status(200, || reserve(service)).await;
        until_status(200, || service.get("/healthz")).await;
    }
    assert_eq!((shop.orders().await, shop.stock().await), (2, 3));
}

pub(super) async fn a_retry_after_a_crash_makes_no_second_order(store: impl Store) {
    let mut shop = store.shop("--lease 2s --work-ms 600000").await;
    let _first = shop.midway(order(&shop.one)).await;
    shop.one.process.kill();
    until_outcome_unknown(&shop).await;
    assert_eq!((shop.orders().await, shop.paid_orders().await), (1, 0));
}

pub(super) async fn a_retry_after_a_freeze_gets_the_first_answer(store: impl Store) {
    let shop = store.shop("--lease 2s --work-ms 2000").await;
    let first = shop.midway(order(&shop.one)).await;
    shop.freeze(&shop.one).await;
    until_outcome_unknown(&shop).await;
    shop.one.process.thaw();
    let first = first.await;
    assert_eq!(first.status, 201);

    until_status(201, || order(&shop.other)).await;
    let retry = order(&shop.other).await;
    assert_eq!(retry.headers["idempotent-replayed"], "true");
    assert_eq!((retry.text, shop.orders().await), (first.text, 1));
}

async fn until_outcome_unknown(shop: &Shop) {
    eventually("the claim has lapsed", || async { order(&shop.other).await.status != 409 }).await;
    assert_eq!(order(&shop.other).await.json()["type"], "urn:dlock:problem:outcome-unknown");
}
