//! One grant of the store, passed from caller to caller.

use std::{sync::Arc, time::Duration, vec};

use tokio::{
    runtime::Handle,
    sync::{
        oneshot::{self, error::TryRecvError},
        watch,
    },
    time::{Instant, timeout_at},
};

use super::{super::cleanup::Cleanup, line::Line};
use crate::{
    Locker,
    backend::{Grant, Request, count_failure},
};

const MOST_HOLDERS: usize = 32;

/// No holder starts later than this into a turn. With holds that long, a trip to the store costs little.
const LONGEST_TURN: Duration = Duration::from_millis(250);

/// What a caller is handed. If the caller has left, dropping it releases the lock.
pub(super) type Tenure = (Box<Turn>, Grant, Cleanup<'static>);

pub(crate) struct Turn {
    pub(super) request: Arc<Request>,
    grant: Grant,
    line: Arc<Line>,
    /// The one that draws the tokens.
    runtime: Handle,
    /// Callers with a lower ticket were waiting at the grant.
    followers_before: u64,
    ends: Instant,
    pub(super) doubts: Doubts,
    /// The followers' tokens are drawn while the first caller holds the lock.
    drawing: Option<oneshot::Receiver<Vec<u64>>>,
    tokens: vec::IntoIter<u64>,
}

/// Whether the store has called its locks into question since the turn began.
#[derive(Clone)]
pub(super) struct Doubts(Option<watch::Receiver<()>>);

impl Doubts {
    pub(super) fn have_arisen(&self) -> bool {
        self.0.as_ref().is_some_and(|doubts| doubts.has_changed().unwrap_or(true))
    }
}

impl Turn {
    pub(super) fn begin(
        locker: &Locker,
        line: &Arc<Line>,
        request: Arc<Request>,
        grant: Grant,
        cleanup: Cleanup,
    ) {
        let followers_before = line.next_ticket();
        let Some(first) = line.call_before(followers_before) else { return };
        // Every holder counts its lease from the one grant, and must have time to renew it.
        let ends = (Instant::now() + LONGEST_TURN).min(grant.sent + grant.lease / 2);
        let followers = line.count_before(followers_before, MOST_HOLDERS - 1);
        let drawing = (followers > 0).then(|| draw(locker, &request, followers as u64, ends));
        let (line, doubts, tokens) = (line.clone(), Doubts(locker.backend().doubts()), Default::default());
        let turn = Self {
            request,
            grant,
            line,
            runtime: Handle::current(),
            followers_before,
            ends,
            doubts,
            drawing,
            tokens,
        };
        _ = first.send(Ok((Box::new(turn), grant, cleanup.into_owned())));
    }

    /// Hands the lock to the next caller. If the turn is over, gives back the duty to release it.
    pub(crate) fn pass_on<'a>(
        mut self: Box<Self>,
        locker: &Locker,
        cleanup: Cleanup<'a>,
    ) -> Option<Cleanup<'a>> {
        if self.doubts.have_arisen() || Instant::now() >= self.ends {
            return Some(cleanup);
        }
        if let Some(mut drawing) = self.drawing.take() {
            match drawing.try_recv() {
                Err(TryRecvError::Empty) => {
                    self.pass_on_once_drawn(drawing, locker.for_a_lease(), cleanup.into_owned());
                    return None;
                }
                drawn => self.tokens = drawn.unwrap_or_default().into_iter(),
            }
        }
        let next =
            self.tokens.next().and_then(|token| Some((token, self.line.call_before(self.followers_before)?)));
        let Some((token, follower)) = next else { return Some(cleanup) };
        let grant = Grant { token, ..self.grant };
        _ = follower.send(Ok((self, grant, cleanup.into_owned())));
        None
    }

    fn pass_on_once_drawn(
        mut self: Box<Self>,
        drawing: oneshot::Receiver<Vec<u64>>,
        locker: Locker,
        cleanup: Cleanup<'static>,
    ) {
        let runtime = self.runtime.clone();
        locker.tasks().clone().spawn_on(
            async move {
                self.tokens = drawing.await.unwrap_or_default().into_iter();
                drop(self.pass_on(&locker, cleanup));
            },
            &runtime,
        );
    }
}

/// Gives no tokens if the store fails, or has not answered by the turn's end.
fn draw(locker: &Locker, request: &Arc<Request>, count: u64, ends: Instant) -> oneshot::Receiver<Vec<u64>> {
    let (locker, request, (drawn, drawing)) = (locker.for_a_lease(), request.clone(), oneshot::channel());
    tokio::spawn(async move {
        match timeout_at(ends, locker.backend().draw_tokens(&request, count)).await {
            Ok(Ok(tokens)) => _ = drawn.send(tokens),
            Ok(Err(error)) => count_failure("draw", &error),
            Err(_) => {}
        }
    });
    drawing
}
