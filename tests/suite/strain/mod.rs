//! One part under strain, and the rest of the `Locker` beside it.

mod crowds;
mod payloads;
mod runtimes;

use std::time::Duration;

use dlock_core::{Guard, Locker};
use futures_util::future::try_join_all;

const LEASE: Duration = Duration::from_secs(3);

/// Locks that have nothing to do with the strain.
struct Bystanders(Vec<Guard>);

impl Bystanders {
    async fn hold(locker: &Locker) -> Self {
        let locks = (0..20).map(|number| locker.lock(format!("bystander:{number}")).into_future());
        Self(try_join_all(locks).await.unwrap())
    }

    #[track_caller]
    fn assert_none_lost(&self) {
        assert_eq!(self.0.iter().filter(|guard| guard.is_lost()).count(), 0, "unrelated locks were lost");
    }
}
