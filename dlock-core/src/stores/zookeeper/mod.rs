use crate::{LockError, backend::Backend, builder::Settings, url::StoreUrl};
pub(super) async fn connect(_: StoreUrl, _: &Settings) -> Result<Box<dyn Backend>, LockError> {
    Err(LockError::Unsupported("zookeeper".into()))
}
