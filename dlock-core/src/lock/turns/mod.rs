//! Order by turns. The callers of one `Locker` wait for a key in the process, behind one request in the
//! store. Once that is granted, those who were waiting hold the lock one after another.

mod line;
mod proxy;
mod turn;

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{sync::oneshot, time::Instant};

pub(super) use self::turn::Turn;
use self::{line::Line, proxy::Proxy};
use super::{Locker, lease::Lease};
use crate::{
    LockError,
    backend::{Request, until},
};

/// The keys that callers wait for by turns.
#[derive(Default)]
pub(super) struct Lines(Mutex<HashMap<String, Arc<Line>>>);

impl Lines {
    /// `request` says what the caller wants, and is never sent.
    pub(super) async fn wait(
        &self,
        locker: &Locker,
        request: Arc<Request>,
        answer_by: Option<Instant>,
        max_hold: Option<Duration>,
    ) -> Result<Arc<Lease>, LockError> {
        let (id, (answer, answered)) = (request.owner, oneshot::channel());
        let mut proxy = None;
        let _place = {
            let mut lines = self.0.lock();
            let line = lines
                .entry(request.key.clone())
                .or_insert_with(|| proxy.insert(Proxy::new(locker, request.key.clone())).line.clone());
            line.join(request, answer)
        };
        // Outside the mutex, since a runtime that has ended drops it at once.
        proxy.map(|proxy| locker.own_runtime().spawn(proxy.stand()));
        let answer = until(answer_by, answered).await.and_then(Result::ok);
        let (turn, grant, cleanup) = answer.ok_or_else(LockError::no_answer)??;
        cleanup.dismiss();
        let doubts = turn.doubts.clone();
        let lease = Lease::start(locker, id, turn.request.clone(), grant, Some(turn), max_hold);
        // A doubt that came while the lock was on its way here found no lease to check.
        if doubts.have_arisen() {
            locker.renewer().hasten(id, Instant::now());
        }
        Ok(lease)
    }

    /// The request of the line's first caller. If it has none, the line ends.
    fn first_or_end(&self, key: &str, line: &Line) -> Option<Arc<Request>> {
        let mut lines = self.0.lock();
        line.first().or_else(|| lines.remove(key).and(None))
    }

    fn remove(&self, key: &str, line: &Arc<Line>) {
        let mut lines = self.0.lock();
        if lines.get(key).is_some_and(|current| Arc::ptr_eq(current, line)) {
            lines.remove(key);
        }
    }
}
