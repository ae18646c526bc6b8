//! A refusal, through the error types that axum handlers usually have.

use anyhow::Context;
use dlock_core::{LockError, Problem, distributed_lock, testing::TestStore};
use http::StatusCode;

#[distributed_lock(key = "secret")]
async fn status() -> Result<(), StatusCode> {
    Ok(())
}

#[distributed_lock(key = "secret")]
async fn status_and_text() -> Result<(), (StatusCode, String)> {
    Ok(())
}

#[distributed_lock(key = "secret")]
async fn plain() -> Result<(), LockError> {
    Ok(())
}

#[tokio::test]
async fn each_keeps_the_status_and_hides_the_key() {
    let store = TestStore::start().await;
    store.set_busy("secret", true);
    for expected in [StatusCode::CONFLICT, StatusCode::SERVICE_UNAVAILABLE] {
        assert_eq!(status().await, Err(expected));
        let (status, text) = status_and_text().await.unwrap_err();
        assert!(status == expected && text.contains("request") && !text.contains("secret"), "{text}");
        let wrapped = plain().await.context("reserving").context("checking out").unwrap_err();
        assert_eq!(Problem::find(&*wrapped).unwrap().status, expected);
        store.set_down(true);
    }
    assert_eq!(Problem::find(&*anyhow::anyhow!("sold out")), None);
}
