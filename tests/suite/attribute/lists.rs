//! Keys that are known only at run time.

use std::collections::BTreeSet;

use dlock_core::{LockError, distributed_lock, testing::TestStore};

struct Booking {
    show: u32,
    seats: Vec<String>,
}

#[distributed_lock(keys = ["show:{booking.show}", "seat:{booking.show}:{seat}" for seat in booking.seats])]
async fn book(booking: Booking) -> Result<usize, LockError> {
    Ok(booking.seats.len())
}

#[distributed_lock(keys = seats, guard = lock)]
async fn hold(seats: BTreeSet<&'static str>) -> Result<i64, LockError> {
    assert_eq!(u64::try_from(lock.sql_token()), Ok(lock.token()));
    Ok(lock.sql_token())
}

#[distributed_lock(keys = ["row:{row}" for row in 0..rows])]
async fn rows(rows: u64) -> Result<(), LockError> {
    Ok(())
}

#[tokio::test]
async fn each_item_is_a_lock_and_stays_text() {
    let store = TestStore::start().await;
    let booking =
        |seats: &[&str]| Booking { show: 7, seats: seats.iter().map(|seat| seat.to_string()).collect() };
    assert_eq!(book(booking(&["B:2", "A1", "A1"])).await, Ok(3));
    assert!(hold(["y", "x"].into()).await.is_ok());
    assert_eq!(store.locked(), ["seat:7:A1", "seat:7:B%3A2", "show:7", "x", "y"]);
    store.set_busy("seat:7:C3", true);
    assert_eq!(book(booking(&["A1", "C3"])).await, Err(LockError::Busy { key: "seat:7:C3".into() }));
    assert_eq!(store.held().await, [""; 0]);
    assert_eq!(book(booking(&[""])).await.unwrap_err().code(), "invalid-key");
}

#[tokio::test]
async fn a_list_that_is_empty_or_too_long_is_refused() {
    let store = TestStore::start().await;
    for count in [0, 1025, u64::MAX] {
        assert!(rows(count).await.unwrap_err().to_string().contains("1 to 1024 keys"));
    }
    assert_eq!((rows(1024).await, store.locked().len()), (Ok(()), 1024));
}
