//! The kinds of function that take the attribute.

use std::{error::Error, fmt::Display, sync::Arc};

use async_trait::async_trait;
use dlock_core::{LockError, Locker, distributed_lock};

use super::is_held;

type Outcome<T = String> = Result<T, Box<dyn Error + Send + Sync>>;

struct Shop {
    locker: Locker,
    name: String,
}

fn shop() -> Shop {
    Shop { locker: Locker::memory(), name: "north".into() }
}

#[tokio::test]
async fn every_way_out_has_released_by_the_time_it_returns() {
    #[distributed_lock(key = "a", locker = locker)]
    async fn parse(
        locker: Locker,
        mut text: String,
        #[cfg(any())] absent: u8,
    ) -> Outcome<Box<dyn Display + Send>> {
        #![allow(clippy::needless_return)]
        assert!(is_held(&locker, "a").await);
        if text.is_empty() {
            return Ok(Box::new("nothing"));
        }
        text.push('0');
        return Ok(Box::new(text.parse::<u8>()?));
    }
    let locker = Locker::memory();
    for (text, expected) in [("", Some("nothing")), ("4", Some("40")), ("x", None)] {
        let parsed = parse(locker.clone(), text.into()).await.ok().map(|value| value.to_string());
        assert_eq!(parsed.as_deref(), expected);
        assert!(!is_held(&locker, "a").await);
    }
}

impl Shop {
    #[distributed_lock(key = "shop:{self.name}", locker = self.locker, guard = lock)]
    async fn rename(&mut self, name: &str) -> Outcome<(&str, String)> {
        self.name = name.into();
        Ok((&self.name, lock.key().into()))
    }

    #[distributed_lock(key = "shop:{self.name}", locker = self.locker, guard = lock)]
    async fn close(mut self) -> Outcome {
        self.name += lock.key();
        Ok(self.name)
    }

    #[distributed_lock(key = "shop:{self.name}:{id}", locker = &self.locker, guard = lock)]
    async fn counted<T: Display>(self: Arc<Self>, id: T) -> Outcome {
        Ok(lock.key().into())
    }
}

#[tokio::test]
async fn methods_lock_on_their_fields() {
    let mut renamed = shop();
    assert_eq!(renamed.rename("south").await.unwrap(), ("south", "shop:north".into()));
    assert_eq!(renamed.close().await.unwrap(), "southshop:south");
    assert_eq!(Arc::new(shop()).counted("a:b").await.unwrap(), "shop:north:a%3Ab");
}

#[tokio::test]
async fn native_trait_methods() {
    trait Till {
        fn open(&self, till: u32) -> impl Future<Output = Outcome> + Send;
    }
    impl Till for Shop {
        #[distributed_lock(key = "{self.name}:{till}", locker = self.locker, guard = lock)]
        async fn open(&self, till: u32) -> Outcome {
            Ok(lock.key().into())
        }
    }
    assert_eq!(shop().open(3).await.unwrap(), "north:3");
}

#[tokio::test]
async fn async_trait_methods() {
    #[async_trait]
    trait Till {
        async fn open(&self, place: (u32, u32), _: u8) -> Outcome;
        async fn traced(&self, till: u32) -> Outcome;
        async fn close(self: Arc<Self>, closed: Arc<parking_lot::Mutex<bool>>);
    }
    #[async_trait]
    impl Till for Shop {
        #[distributed_lock(key = "{self.name}:{floor}", locker = self.locker, guard = lock)]
        #[tracing::instrument(skip_all)]
        async fn open(&self, (floor, mut till): (u32, u32), _: u8) -> Outcome {
            till += 1;
            Ok(format!("{} {} {till}", self.name, lock.key()))
        }

        #[tracing::instrument(skip(self))]
        #[distributed_lock(key = "{self.name}:{till}", locker = self.locker, guard = lock)]
        async fn traced(&self, till: u32) -> Outcome {
            Ok(lock.key().into())
        }

        #[distributed_lock(key = "{self.name}", locker = self.locker, on_error = drop)]
        async fn close(self: Arc<Self>, closed: Arc<parking_lot::Mutex<bool>>) {
            let held = is_held(&self.locker, "north").await;
            *closed.lock() = held;
        }
    }
    let (till, closed): (Arc<dyn Till + Send + Sync>, Arc<_>) = (Arc::new(shop()), Arc::default());
    assert_eq!(till.open((2, 3), 0).await.unwrap(), "north north:2 4");
    assert_eq!(till.traced(5).await.unwrap(), "north:5");
    till.close(Arc::clone(&closed)).await;
    assert!(*closed.lock());
}

#[tokio::test]
async fn on_error_makes_any_return_type() {
    fn explain(error: LockError) -> &'static str {
        error.code()
    }
    #[distributed_lock(key = "{call}", locker = outcome, wait = "0s", on_error = explain)]
    async fn locked(outcome: Arc<Locker>, call: &str, value: &'static str) -> &'static str {
        value
    }
    let locker = Arc::new(Locker::memory());
    let _holder = locker.lock("taken").await.unwrap();
    for (key, expected) in [("free", "ran"), ("taken", "busy"), ("", "invalid-key")] {
        assert_eq!(locked(locker.clone(), key, "ran").await, expected);
    }
}
