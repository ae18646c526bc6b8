//! Clean-up that is left behind by a dropped guard, claim or call.
//!
//! Its first try runs on the caller's runtime, where it stays in order with that caller's other requests.
//! If that try fails, or the runtime ends or sits idle, the `Locker`'s own runtime takes over.

use std::{pin::pin, sync::Arc, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use tokio::{
    runtime::Handle,
    time::{Instant, timeout},
};

use super::renewal::{Renewable, Renewer};
use crate::backend::Owner;

/// A runtime that has not looked at an errand for this long is taken to be idle.
const NEGLECT: Duration = Duration::from_millis(250);

struct Errand {
    attended_until: Mutex<Instant>,
    rest: Mutex<Option<BoxFuture<'static, ()>>>,
}

/// Runs `first_try` on `runtime`, and `rest` unless that says it has done the job.
pub(crate) fn see_through(
    renewer: &Arc<Renewer>,
    runtime: &Handle,
    first_try: impl Future<Output = bool> + Send + 'static,
    rest: impl Future<Output = ()> + Send + 'static,
) {
    let _context = runtime.enter();
    let (id, until) = (Owner::random(), Instant::now() + NEGLECT);
    let errand = Arc::new(Errand { attended_until: until.into(), rest: Some(rest.boxed()).into() });
    renewer.add(id, errand.clone(), until);
    runtime.spawn(Attendant { renewer: renewer.clone(), errand: Arc::downgrade(&errand), id }.run(first_try));
}

impl Renewable for Errand {
    fn tend(self: Arc<Self>) -> BoxFuture<'static, Option<Instant>> {
        let until = Some(*self.attended_until.lock()).filter(|until| *until > Instant::now());
        if until.is_none() {
            // In a task, so that it takes no place among the renewals.
            drop(self.rest.lock().take().map(tokio::spawn));
        }
        Box::pin(std::future::ready(until))
    }
}

/// Dropping it before the job is done hands the errand over at once.
struct Attendant {
    renewer: Arc<Renewer>,
    errand: std::sync::Weak<Errand>,
    id: Owner,
}

impl Attendant {
    async fn run(self, first_try: impl Future<Output = bool>) {
        let mut first_try = pin!(first_try);
        loop {
            match timeout(NEGLECT / 3, &mut first_try).await {
                Ok(true) => return self.renewer.remove(self.id),
                Ok(false) => return,
                Err(_) => _ = self.attend_for(NEGLECT),
            }
        }
    }

    /// False if the errand is done or handed over.
    fn attend_for(&self, time: Duration) -> bool {
        self.errand.upgrade().map(|errand| *errand.attended_until.lock() = Instant::now() + time).is_some()
    }
}

impl Drop for Attendant {
    fn drop(&mut self) {
        if self.attend_for(Duration::ZERO) {
            self.renewer.hasten(self.id, Instant::now());
        }
    }
}
