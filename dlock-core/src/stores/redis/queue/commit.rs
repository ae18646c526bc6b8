//! Group commit: whatever operations are queued go to the server as one script, with no timer.
//!
//! A script's start and each command in it cost far more than an argument does, so a batch takes
//! its tokens in a block and does its releases with one `DEL`. A lone operation is sent by its own
//! caller, since a hop through another task would cost it as much as the round trip.

use std::{collections::VecDeque, sync::Arc};

use futures_util::{StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, oneshot},
    task::yield_now,
};

use super::{
    super::client::{Client, Reply},
    batch::{Batches, Operation, Queued},
};
use crate::{LockError, backend::Request};

/// Small enough that, under load, the server works on one batch while the callers of another run.
const MAX_BATCH: usize = 128;
const MAX_IN_FLIGHT: usize = 8;

pub(super) struct Committer(Arc<Shared>);

struct Shared {
    batches: Batches,
    max_batch: usize,
    max_in_flight: usize,
    state: Mutex<State>,
    work: Notify,
}

#[derive(Default)]
struct State {
    queue: VecDeque<Queued>,
    /// How many operations have ever been queued.
    submitted: u64,
    in_flight: usize,
    closed: bool,
}

impl Committer {
    /// Its task ends once this is dropped and the queue is empty.
    pub(super) fn start(client: Client, inbox: String) -> Self {
        // A script on a cluster is bound to one slot, so there each operation is pipelined alone.
        let (max_batch, max_in_flight) =
            if client.keys().is_clustered() { (1, usize::MAX) } else { (MAX_BATCH, MAX_IN_FLIGHT) };
        let (batches, state, work) = (Batches { client, inbox }, Mutex::default(), Notify::new());
        let shared = Arc::new(Shared { batches, max_batch, max_in_flight, state, work });
        tokio::spawn(shared.clone().run());
        Self(shared)
    }

    /// The operation takes its place before this returns.
    pub(super) fn submit(
        &self,
        operation: Operation,
        request: &Arc<Request>,
    ) -> impl Future<Output = Result<Reply, LockError>> + use<> {
        let (reply, answer) = oneshot::channel();
        let mut state = self.0.state.lock();
        state.queue.push_back(Queued { operation, request: request.clone(), reply });
        state.submitted += 1;
        let (is_alone, number) = (state.queue.len() == 1 && state.in_flight == 0, state.submitted);
        // The task takes all that is queued, so only the first of a crowd need wake it.
        let wakes = !is_alone && state.queue.len() <= 2 && state.in_flight < self.0.max_in_flight;
        drop(state);
        if wakes {
            self.0.work.notify_one();
        }
        let lone =
            is_alone.then(|| Box::pin(Lone { shared: self.0.clone(), number, is_in_flight: false }.commit()));
        async move {
            if let Some(lone) = lone {
                lone.await;
            }
            answer.await.map_err(|_| LockError::unavailable("the runtime has stopped"))?.into_reply()
        }
    }
}

impl Drop for Committer {
    fn drop(&mut self) {
        self.0.state.lock().closed = true;
        self.0.work.notify_one();
    }
}

/// An operation that found the queue idle. If it is not sent by its caller, the task is woken for it.
struct Lone {
    shared: Arc<Shared>,
    number: u64,
    is_in_flight: bool,
}

impl Lone {
    async fn commit(mut self) {
        let batch = {
            let mut state = self.shared.state.lock();
            if state.submitted != self.number || state.queue.len() != 1 {
                return;
            }
            state.in_flight += 1;
            state.queue.drain(..).collect()
        };
        self.is_in_flight = true;
        self.shared.batches.commit(batch).await;
    }
}

impl Drop for Lone {
    fn drop(&mut self) {
        let mut state = self.shared.state.lock();
        state.in_flight -= usize::from(self.is_in_flight);
        if !state.queue.is_empty() {
            self.shared.work.notify_one();
        }
    }
}

impl Shared {
    async fn run(self: Arc<Self>) {
        let mut in_flight = FuturesUnordered::new();
        loop {
            {
                let mut state = self.state.lock();
                while !state.queue.is_empty() && state.in_flight < self.max_in_flight {
                    let size = state.queue.len().min(self.max_batch);
                    in_flight.push(self.batches.commit(state.queue.drain(..size).collect()));
                    state.in_flight += 1;
                }
                if state.closed && state.queue.is_empty() && in_flight.is_empty() {
                    return;
                }
            }
            tokio::select! {
                            biased;
                            Some(()) = in_flight.next() => self.state.lock().in_flight -= 1,
                            // The callers that are ready to run get their turn first, so that they join the batch.
            () = async { self.work.notified().await; yield_now().await } => {}
                        }
        }
    }
}
