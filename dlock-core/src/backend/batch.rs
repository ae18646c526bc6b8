//! Batching: whatever operations are queued go to the server together, with no timer.
//!
//! A round trip, a script's start or a commit costs far more than an argument does. An operation that
//! finds the queue idle is sent inline by its caller, since a hop through another task would cost it as
//! much as the round trip.

use std::{collections::VecDeque, fmt, sync::Arc};

use futures_util::{StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, oneshot},
    task::{coop::unconstrained, yield_now},
};

use super::PerRuntime;
use crate::LockError;

/// The places in one batch. Few enough that, under load, the server works on one batch while the
/// callers of another run.
pub const MAX_BATCH: usize = 128;
const MAX_IN_FLIGHT: usize = 8;

/// A store's way to run many operations in one exchange.
pub trait Batches: Sized + Send + Sync + 'static {
    /// What a caller asks for.
    type Operation: Send + Sync + 'static;
    /// The answer to one operation.
    type Reply: Send + 'static;

    /// Leaves in `batch` the operations that were sent, and gives their replies in that order.
    ///
    /// It is dropped if it runs inline and its caller leaves.
    fn send(
        &self,
        batch: &mut Vec<Queued<Self>>,
    ) -> impl Future<Output = Result<Vec<Self::Reply>, LockError>> + Send;
}

/// Whether operations on different keys can share a batch.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub enum Grouping {
    /// They can.
    Together,
    /// They can, and the server runs one batch at a time. The next grows while it waits its turn.
    InTurn,
    /// Keys may be on different shards, so each operation is pipelined alone.
    Apart,
}

/// An operation in a batch.
pub struct Queued<B: Batches> {
    /// As it was submitted.
    pub operation: B::Operation,
    places: usize,
    reply: oneshot::Sender<Result<B::Reply, LockError>>,
}

impl<B: Batches> Queued<B> {
    /// Whether anyone still waits for the reply.
    pub fn has_caller(&self) -> bool {
        !self.reply.is_closed()
    }

    /// For an operation that has been taken out of its batch, to be answered later than the rest.
    pub fn answer(self, reply: Result<B::Reply, LockError>) {
        _ = self.reply.send(reply);
    }
}

impl<B: Batches> fmt::Debug for Queued<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Queued").field("places", &self.places).finish_non_exhaustive()
    }
}

/// The queues in front of a [`Batches`], one for each runtime that submits.
///
/// Operations of one runtime are sent in order, on that runtime. Renewals come from the `Locker`'s own, so
/// they never queue behind callers.
pub struct Batcher<B: Batches> {
    batches: Arc<B>,
    grouping: Grouping,
    queues: PerRuntime<Queue<B>>,
}

impl<B: Batches> fmt::Debug for Batcher<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batcher").field("queues", &self.queues).finish_non_exhaustive()
    }
}

struct Queue<B: Batches>(Arc<Shared<B>>);

struct Shared<B: Batches> {
    batches: Arc<B>,
    max_batch: usize,
    max_in_flight: usize,
    state: Mutex<State<B>>,
    work: Notify,
}

struct State<B: Batches> {
    queue: VecDeque<Queued<B>>,
    /// How many operations have ever been queued.
    submitted: u64,
    in_flight: usize,
    /// It takes none of the places in flight, since its caller may stop polling it.
    has_inline: bool,
    closed: bool,
}

impl<B: Batches> Batcher<B> {
    /// Each queue has a task, which ends once this is dropped and the queue is empty.
    pub fn start(batches: B, grouping: Grouping) -> Self {
        Self { batches: Arc::new(batches), grouping, queues: PerRuntime::default() }
    }

    /// The operation is in the queue before this returns. It takes `places` of those in its batch.
    pub fn submit(
        &self,
        operation: B::Operation,
        places: usize,
    ) -> impl Future<Output = Result<B::Reply, LockError>> + use<B> {
        let start = || Queue::start(self.batches.clone(), self.grouping);
        self.queues.with(start, |queue| queue.submit(operation, places))
    }
}

impl<B: Batches> Queue<B> {
    fn start(batches: Arc<B>, grouping: Grouping) -> Self {
        let (max_batch, max_in_flight) = match grouping {
            Grouping::Together => (MAX_BATCH, MAX_IN_FLIGHT),
            Grouping::InTurn => (MAX_BATCH, 1),
            Grouping::Apart => (1, usize::MAX),
        };
        let state = Mutex::new(State {
            queue: VecDeque::new(),
            submitted: 0,
            in_flight: 0,
            has_inline: false,
            closed: false,
        });
        let shared = Arc::new(Shared { batches, max_batch, max_in_flight, state, work: Notify::new() });
        tokio::spawn(shared.clone().run());
        Self(shared)
    }

    fn submit(
        &self,
        operation: B::Operation,
        places: usize,
    ) -> impl Future<Output = Result<B::Reply, LockError>> + use<B> {
        let (reply, answer) = oneshot::channel();
        let mut state = self.0.state.lock();
        state.queue.push_back(Queued { operation, places, reply });
        state.submitted += 1;
        let (is_alone, number) =
            (state.queue.len() == 1 && state.in_flight == 0 && !state.has_inline, state.submitted);
        // The task takes all that is queued, so only the first of a crowd need wake it.
        let wakes = !is_alone && state.queue.len() <= 2 && state.in_flight < self.0.max_in_flight;
        drop(state);
        if wakes {
            self.0.work.notify_one();
        }
        let inline =
            is_alone.then(|| Box::pin(Inline { shared: self.0.clone(), number, is_in_flight: false }.send()));
        async move {
            if let Some(inline) = inline {
                inline.await;
            }
            answer.await.map_err(|_| LockError::unavailable("the runtime has stopped"))?
        }
    }
}

impl<B: Batches> Drop for Queue<B> {
    fn drop(&mut self) {
        self.0.state.lock().closed = true;
        self.0.work.notify_one();
    }
}

/// An operation that found the queue idle. If it is not sent by its caller, the task is woken for it.
struct Inline<B: Batches> {
    shared: Arc<Shared<B>>,
    number: u64,
    is_in_flight: bool,
}

impl<B: Batches> Inline<B> {
    async fn send(mut self) {
        let batch = {
            let mut state = self.shared.state.lock();
            if state.submitted != self.number || state.queue.len() != 1 {
                return;
            }
            state.has_inline = true;
            state.queue.drain(..).collect()
        };
        self.is_in_flight = true;
        self.shared.send(batch).await;
    }
}

impl<B: Batches> Drop for Inline<B> {
    fn drop(&mut self) {
        let mut state = self.shared.state.lock();
        state.has_inline &= !self.is_in_flight;
        if !state.queue.is_empty() {
            self.shared.work.notify_one();
        }
    }
}

impl<B: Batches> Shared<B> {
    async fn run(self: Arc<Self>) {
        let mut in_flight = FuturesUnordered::new();
        loop {
            // Callers that have just been answered are about to ask again, and would make a small batch of their own.
            if (1..self.max_batch).contains(&self.state.lock().queue.len()) {
                yield_now().await;
            }
            {
                let mut state = self.state.lock();
                while !state.queue.is_empty() && state.in_flight < self.max_in_flight {
                    // A batch that yielded between being built and being sent could be overtaken by the next.
                    in_flight.push(unconstrained(self.send(self.next_batch(&mut state.queue))));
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

    fn next_batch(&self, queue: &mut VecDeque<Queued<B>>) -> Vec<Queued<B>> {
        let mut places = 0;
        let fits = |queued: &&Queued<B>| {
            places += queued.places;
            places <= self.max_batch
        };
        let size = queue.iter().take_while(fits).count().max(1);
        queue.drain(..size).collect()
    }

    async fn send(&self, mut batch: Vec<Queued<B>>) {
        match self.batches.send(&mut batch).await {
            Ok(replies) => batch.into_iter().zip(replies).for_each(|(to, reply)| to.answer(Ok(reply))),
            Err(error) => batch.into_iter().for_each(|to| to.answer(Err(error.clone()))),
        }
    }
}
