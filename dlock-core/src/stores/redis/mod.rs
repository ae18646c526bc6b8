use crate::{
    LockError,
    backend::Backend,
    builder::Settings,
    url::{Options, StoreUrl},
};
pub(super) async fn connect(_: StoreUrl, _: &Settings) -> Result<Box<dyn Backend>, LockError> {
    Err(LockError::Unsupported("redis".into()))
}
pub(crate) async fn connect_pool(
    _: deadpool_redis::Pool,
    _: Options,
    _: &Settings,
) -> Result<Box<dyn Backend>, LockError> {
    Err(LockError::Unsupported("redis".into()))
}
