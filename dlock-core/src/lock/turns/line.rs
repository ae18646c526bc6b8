//! The callers that wait for one key in this process, in the order they came.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, oneshot},
    time::Instant,
};
use tokio_util::task::{TaskTracker, task_tracker::TaskTrackerToken};

use super::turn::Tenure;
use crate::{LockError, Locker, backend::Request};

type Answer = oneshot::Sender<Result<Tenure, LockError>>;

pub(super) struct Line {
    state: Mutex<State>,
    /// Told when the line empties, or gets a caller who cannot wait as long as the store was asked to.
    pub(super) changed: Notify,
    tasks: TaskTracker,
}

#[derive(Default)]
struct State {
    /// By ticket.
    callers: BTreeMap<u64, (Arc<Request>, Answer)>,
    deadlines: BTreeSet<(Instant, u64)>,
    next_ticket: u64,
    asked_until: Option<Instant>,
    /// Makes `shutdown` wait until the request of an empty line is withdrawn.
    withdrawing: Option<TaskTrackerToken>,
}

/// Dropping it leaves the line.
pub(super) struct Place(Arc<Line>, u64);

impl Drop for Place {
    fn drop(&mut self) {
        let answer = self.0.remove(&mut self.0.state.lock(), self.1);
        drop(answer);
    }
}

impl Line {
    pub(super) fn new(locker: &Locker) -> Self {
        Self { state: Mutex::default(), changed: Notify::new(), tasks: locker.tasks().clone() }
    }

    pub(super) fn join(self: &Arc<Self>, request: Arc<Request>, answer: Answer) -> Place {
        let mut state = self.state.lock();
        let ticket = state.next_ticket;
        (state.next_ticket, state.withdrawing) = (ticket + 1, None);
        if let Some(deadline) = request.deadline {
            state.deadlines.insert((deadline, ticket));
            if state.asked_until.is_none_or(|asked| deadline < asked) {
                state.asked_until = Some(deadline);
                self.changed.notify_waiters();
            }
        }
        state.callers.insert(ticket, (request, answer));
        Place(self.clone(), ticket)
    }

    fn remove(&self, state: &mut State, ticket: u64) -> Option<Answer> {
        let (request, answer) = state.callers.remove(&ticket)?;
        request.deadline.map(|deadline| state.deadlines.remove(&(deadline, ticket)));
        if state.callers.is_empty() {
            state.withdrawing = Some(self.tasks.token());
            self.changed.notify_waiters();
        }
        Some(answer)
    }

    pub(super) fn first(&self) -> Option<Arc<Request>> {
        self.state.lock().callers.first_key_value().map(|(_, (request, _))| request.clone())
    }

    /// Once the line has ended and its request has been withdrawn.
    pub(super) fn end(&self) {
        self.state.lock().withdrawing = None;
    }

    /// Everyone who has come so far has a lower ticket.
    pub(super) fn next_ticket(&self) -> u64 {
        self.state.lock().next_ticket
    }

    /// How many wait with a ticket below `end`, up to `most`.
    pub(super) fn count_before(&self, end: u64, most: usize) -> usize {
        self.state.lock().callers.range(..end).take(most).count()
    }

    /// Takes out the first caller, if its ticket is below `end`.
    pub(super) fn call_before(&self, end: u64) -> Option<Answer> {
        let mut state = self.state.lock();
        let first = *state.callers.range(..end).next()?.0;
        self.remove(&mut state, first)
    }

    /// The earliest deadline, which the store is about to be given. `None` if the line is empty.
    pub(super) fn begin_asking(&self) -> Option<Option<Instant>> {
        let mut state = self.state.lock();
        state.asked_until = state.deadlines.first().map(|&(deadline, _)| deadline);
        (!state.callers.is_empty()).then_some(state.asked_until)
    }

    /// Gives `error` to those whose wait ends by `moment`.
    pub(super) fn refuse_until(&self, moment: Instant, error: &LockError) {
        let mut state = self.state.lock();
        while let Some(&(_, ticket)) = state.deadlines.first().filter(|(deadline, _)| *deadline <= moment) {
            self.remove(&mut state, ticket).map(|answer| answer.send(Err(error.clone())));
        }
    }

    /// Gives `error` to each caller that `is_over` picks by its ticket and its request.
    pub(super) fn refuse(&self, is_over: impl Fn(u64, &Request) -> bool, error: &LockError) {
        let mut state = self.state.lock();
        let over = state.callers.iter().filter(|(ticket, (request, _))| is_over(**ticket, request));
        for ticket in Vec::from_iter(over.map(|(ticket, _)| *ticket)) {
            self.remove(&mut state, ticket).map(|answer| answer.send(Err(error.clone())));
        }
    }
}
