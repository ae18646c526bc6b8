//! Group commit: whatever operations are queued go to the server as one script, with no timer.
//!
//! A script's start and each command in it cost far more than an argument does. A lone operation is
//! sent by its own caller, since a hop through another task would cost it as much as the round trip.

use std::{collections::VecDeque, sync::Arc};

use futures_util::{StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, oneshot},
    task::{coop::unconstrained, yield_now},
};

use super::client::Reply;
use crate::LockError;

/// Small enough that, under load, the server works on one batch while the callers of another run.
pub(super) const MAX_BATCH: usize = 128;
const MAX_IN_FLIGHT: usize = 8;

/// A script that runs many operations, and answers with a list, or with a lone operation's reply as it is.
pub(super) trait Batches: Send + Sync + 'static {
    type Operation: Send + Sync + 'static;

    /// Leaves in `batch` the operations that were sent, in the order of their replies.
    fn send(
        &self,
        batch: &mut Vec<Queued<Self::Operation>>,
    ) -> impl Future<Output = Result<Reply, LockError>> + Send;
}

/// Whether operations on different keys can share a script.
#[derive(Clone, Copy)]
pub(crate) enum Grouping {
    Together,
    /// A script is bound to one slot, on a cluster or behind a sharding proxy, so each is pipelined alone.
    Apart,
}

pub(super) struct Queued<O> {
    pub(super) operation: O,
    places: usize,
    reply: oneshot::Sender<Share>,
}

impl<O> Queued<O> {
    pub(super) fn has_caller(&self) -> bool {
        !self.reply.is_closed()
    }
}

/// One operation's part of its batch's reply. It is small, since every operation allocates room for one.
struct Share {
    whole: Arc<Result<Reply, LockError>>,
    /// `None` for a lone operation.
    index: Option<usize>,
}

impl Share {
    fn into_reply(self) -> Result<Reply, LockError> {
        let Some(index) = self.index else { return Arc::unwrap_or_clone(self.whole) };
        let Reply { value, sent, session } = (*self.whole).as_ref().map_err(Clone::clone)?;
        let value = value.as_sequence().and_then(|values| values.get(index)).cloned().unwrap_or_default();
        Ok(Reply { value, sent: *sent, session: session.clone() })
    }
}

pub(super) struct Committer<B: Batches>(Arc<Shared<B>>);

struct Shared<B: Batches> {
    batches: B,
    max_batch: usize,
    max_in_flight: usize,
    state: Mutex<State<B::Operation>>,
    work: Notify,
}

struct State<O> {
    queue: VecDeque<Queued<O>>,
    /// How many operations have ever been queued.
    submitted: u64,
    in_flight: usize,
    closed: bool,
}

impl<B: Batches> Committer<B> {
    /// Its task ends once this is dropped and the queue is empty.
    pub(super) fn start(batches: B, grouping: Grouping) -> Self {
        let (max_batch, max_in_flight) = match grouping {
            Grouping::Together => (MAX_BATCH, MAX_IN_FLIGHT),
            Grouping::Apart => (1, usize::MAX),
        };
        let state = Mutex::new(State { queue: VecDeque::new(), submitted: 0, in_flight: 0, closed: false });
        let shared = Arc::new(Shared { batches, max_batch, max_in_flight, state, work: Notify::new() });
        tokio::spawn(shared.clone().run());
        Self(shared)
    }

    /// The operation is in the queue before this returns. It takes `places` of those in its batch.
    pub(super) fn submit(
        &self,
        operation: B::Operation,
        places: usize,
    ) -> impl Future<Output = Result<Reply, LockError>> + use<B> {
        let (reply, answer) = oneshot::channel();
        let mut state = self.0.state.lock();
        state.queue.push_back(Queued { operation, places, reply });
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

impl<B: Batches> Drop for Committer<B> {
    fn drop(&mut self) {
        self.0.state.lock().closed = true;
        self.0.work.notify_one();
    }
}

/// An operation that found the queue idle. If it is not sent by its caller, the task is woken for it.
struct Lone<B: Batches> {
    shared: Arc<Shared<B>>,
    number: u64,
    is_in_flight: bool,
}

impl<B: Batches> Lone<B> {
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
        self.shared.commit(batch).await;
    }
}

impl<B: Batches> Drop for Lone<B> {
    fn drop(&mut self) {
        let mut state = self.shared.state.lock();
        state.in_flight -= usize::from(self.is_in_flight);
        if !state.queue.is_empty() {
            self.shared.work.notify_one();
        }
    }
}

impl<B: Batches> Shared<B> {
    async fn run(self: Arc<Self>) {
        let mut in_flight = FuturesUnordered::new();
        loop {
            {
                let mut state = self.state.lock();
                while !state.queue.is_empty() && state.in_flight < self.max_in_flight {
                    // A batch that yielded between being built and being sent could be overtaken by the next.
                    in_flight.push(unconstrained(self.commit(self.next_batch(&mut state.queue))));
                    state.in_flight += 1;
                }
                if state.closed && state.queue.is_empty() && in_flight.is_empty() {
                    return;
                }
            }
            // The callers that are ready to run get their turn first, so that they join the batch.
            let more_work = async {
                self.work.notified().await;
                yield_now().await;
            };
            tokio::select! {
                biased;
                Some(()) = in_flight.next() => self.state.lock().in_flight -= 1,
                () = more_work => {}
            }
        }
    }

    fn next_batch(&self, queue: &mut VecDeque<Queued<B::Operation>>) -> Vec<Queued<B::Operation>> {
        let mut places = 0;
        let fits = |queued: &&Queued<B::Operation>| {
            places += queued.places;
            places <= self.max_batch
        };
        let size = queue.iter().take_while(fits).count().max(1);
        queue.drain(..size).collect()
    }

    async fn commit(&self, mut batch: Vec<Queued<B::Operation>>) {
        let whole = Arc::new(self.batches.send(&mut batch).await);
        let is_lone = batch.len() == 1;
        let wholes = std::iter::repeat_n(whole, batch.len());
        for (index, (queued, whole)) in batch.into_iter().zip(wholes).enumerate() {
            _ = queued.reply.send(Share { whole, index: (!is_lone).then_some(index) });
        }
    }
}
