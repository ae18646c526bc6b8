//! The macros, reached through a crate that re-exports them.

use dlock_core::testing::TestStore;

mod platform {
    pub(super) mod locks {
        pub(crate) use dlock_core::*;

        /// Shows which path the generated code took.
        pub(crate) struct KeyBuilder;

        impl KeyBuilder {
            #[expect(clippy::new_ret_no_self)]
            pub(crate) fn new() -> dlock_core::KeyBuilder {
                dlock_core::KeyBuilder::new().text("platform:")
            }
        }
    }
}

use platform::locks::{LockError, distributed_lock, key};

#[distributed_lock(crate = platform::locks, key = "a:{id}")]
async fn by_path(id: u32) -> Result<String, LockError> {
    key!("b:{id}")
}

#[distributed_lock(key = "c", crate = "platform::locks")]
async fn in_quotes() -> Result<(), LockError> {
    Ok(())
}

#[tokio::test]
async fn generated_code_takes_the_path_that_it_is_given() {
    let store = TestStore::start().await;
    assert_eq!((by_path(1).await, in_quotes().await), (Ok("b:1".into()), Ok(())));
    assert_eq!(store.locked(), ["platform:a:1", "platform:c"]);
}
