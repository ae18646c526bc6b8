//! What a reply, and the locks on the way to it, say of whether its request had an effect.

use axum::response::Response;
use dlock_core::{LockFailure, LockObserver, Observed};
use http::response::Parts;

use crate::{NothingHappened, grpc, incoming::Incoming, inner::Inner};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Effect {
    /// The request did nothing, and may run again.
    None,
    /// Only the reply's status can tell, and whether some code got as far as to take a lock.
    AsAnswered { took_lock: bool },
    /// It failed because a lock was refused, perhaps after other work.
    UpToRefusal,
    /// It was stopped part-way by the loss of a lock.
    Unknown,
}

/// Runs the request, and judges its reply.
pub(crate) async fn run<S: Inner>(inner: S, request: Incoming) -> Result<(Response, Effect), S::Error> {
    let observer = LockObserver::new();
    let (head, body) = observer.observe(inner.run(request)).await?.into_parts();
    let effect = judge(&head, observer.observed());
    Ok((Response::from_parts(head, body), effect))
}

/// The status is looked at last, since an application may turn a `LockError` into any.
fn judge(head: &Parts, observed: Observed) -> Effect {
    let marked = head.extensions.get::<LockFailure>().copied();
    // A handler that succeeds has dealt with whatever became of its locks.
    let observed = if marked.is_some() || is_error(head) { observed } else { Observed::Nothing };
    match (marked, observed) {
        (Some(LockFailure::Lost), _) => Effect::Unknown,
        _ if head.extensions.get::<NothingHappened>().is_some() => Effect::None,
        (_, Observed::Lost) => Effect::Unknown,
        (_, Observed::HandlerRefused) => Effect::None,
        (Some(LockFailure::Refused), _) | (_, Observed::Refused) => Effect::UpToRefusal,
        _ => Effect::AsAnswered { took_lock: observed == Observed::Granted },
    }
}

pub(crate) fn is_error(head: &Parts) -> bool {
    grpc::status(head).as_u16() >= 400
}

/// For a refusal that a layer is about to remember.
pub(crate) fn warn_of_final_refusal() {
    tracing::warn!(
        "a lock was refused, and the request's retries will not run, since other work may have come first; \
         if the locked function is the route's own handler and takes the request's first lock, \
         add `handler` to its `#[distributed_lock]`"
    );
}
