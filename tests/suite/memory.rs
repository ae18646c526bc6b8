use dlock_core::{Builder, backend::MemoryBackend, suite::Suite};

#[tokio::test]
async fn behaviour() {
    let store = MemoryBackend::default();
    Suite::new(move || Builder::from_backend(store.clone())).ordered().shapes().run().await;
}
