//! A lock that is lost and a release that fails, and what the metrics say of them.

use dlock_core::{LockError, Locker, distributed_lock};
use dlock_tests::{proxy::Proxy, redis::Redis};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusRecorder};
use tokio::time::sleep;

use super::SECOND;

fn reading(recorder: &PrometheusRecorder, name: &str) -> Option<f64> {
    recorder.handle().render().lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok())
}

#[tokio::test(start_paused = true)]
async fn a_lost_lock_is_counted_and_no_longer_held() {
    #[distributed_lock(key = "a", locker = locker, max_hold = "1s")]
    async fn slow(locker: &Locker, recorder: &PrometheusRecorder) -> Result<(), LockError> {
        assert_eq!(reading(recorder, "dlock_locks_held"), Some(1.0));
        sleep(2 * SECOND).await;
        Ok(())
    }
    let recorder = PrometheusBuilder::new().build_recorder();
    let _recording = metrics::set_default_local_recorder(&recorder);
    assert_eq!(slow(&Locker::memory(), &recorder).await, Err(LockError::Lost { key: "a".into() }));
    assert_eq!(reading(&recorder, "dlock_locks_held"), Some(0.0));
    assert_eq!(reading(&recorder, r#"dlock_losses_total{reason="max-hold"}"#), Some(1.0));
}

#[tokio::test]
async fn a_failed_release_is_counted_and_leaves_the_result_alone() {
    #[distributed_lock(key = "a", locker = locker)]
    async fn work(locker: &Locker, proxy: &Proxy) -> Result<u8, LockError> {
        proxy.cut();
        Ok(7)
    }
    let recorder = PrometheusBuilder::new().build_recorder();
    let _recording = metrics::set_default_local_recorder(&recorder);
    let redis = Redis::start().await;
    let proxy = Proxy::start(redis.port).await;
    let url = format!("redis://127.0.0.1:{}", proxy.port);
    let locker = Locker::builder(url).lease(600 * SECOND).connect().await.unwrap();
    assert_eq!(work(&locker, &proxy).await, Ok(7));
    assert!(redis.run::<bool>("EXISTS lock:a").await, "the release reached the store");
    assert!(reading(&recorder, r#"dlock_store_errors_total{operation="release"}"#) >= Some(1.0));
}
