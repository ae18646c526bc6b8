use std::sync::Arc;

use axum::response::Response;
use bytes::Bytes;
use dlock_core::{
    LockFailure, Problem,
    backend::Pauses,
    records::{Claim, Claimed, Digest, RecordState, ReplyEncoder, StoredReply},
};
use http::{HeaderMap, HeaderName, HeaderValue, response::Parts};
use http_body::Body as _;
use tokio::time::{Instant, sleep};

use super::{header, layer::Settings, recording::Recording};
use crate::{
    IdempotencyKey, NothingHappened, buffered::Buffered, grpc, incoming::Incoming, inner::Inner, key::Fault,
    reject, relay::relay, service::tower_service,
};

const REPLAYED: HeaderName = HeaderName::from_static("idempotent-replayed");

/// The service that an [`IdempotencyLayer`](crate::IdempotencyLayer) makes.
///
/// # Cancel safety
///
/// A call that is dropped before it has claimed its key leaves nothing. After that it runs to its
/// end, and its reply is stored.
#[derive(Debug, Clone)]
pub struct IdempotencyService<S> {
    pub(super) inner: S,
    pub(super) settings: Arc<Settings>,
}

tower_service!(IdempotencyService, serve);

enum Admission {
    Unguarded,
    First(Claim),
    Retry(Bytes),
}

async fn serve<S: Inner>(
    settings: Arc<Settings>,
    inner: S,
    mut request: Incoming,
) -> Result<Response, S::Error> {
    let answer = match settings.admit(&mut request).await {
        Ok(Admission::Unguarded) => return inner.run(request).await,
        Ok(Admission::First(claim)) => {
            let run = run(settings.clone(), inner, request, claim);
            return settings.records.locker().detach(run).unless_lock_is_lost().await;
        }
        Ok(Admission::Retry(stored)) => replay(stored),
        Err(problem) => Err(problem),
    };
    Ok(answer.unwrap_or_else(|problem| settings.options.refuse(problem, request.grpc_content_type())))
}

/// An error or a panic drops the claim, which leaves the outcome unknown.
async fn run<S: Inner>(
    settings: Arc<Settings>,
    inner: S,
    request: Incoming,
    claim: Claim,
) -> Result<Response, S::Error> {
    let (head, body) = inner.run(request).await?.into_parts();
    // Before the status is looked at, since `on_reject` may have chosen any.
    if !settings.webhook && head.extensions.get() == Some(&LockFailure::Lost) {
        drop(claim);
        return Ok(Response::from_parts(head, body));
    }
    if settings.frees_key(&head) {
        claim.free().await;
        return Ok(Response::from_parts(head, body));
    }
    let expected = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
    let encoder = ReplyEncoder::new(head.status, &head.headers, expected, settings.reply_limit);
    let recording = Recording { claim, encoder, trailers: HeaderMap::new(), too_long: false };
    Ok(relay(head, body, recording, settings.records.locker(), &settings.options).await)
}

fn replay(stored: Bytes) -> Result<Response, Problem> {
    match StoredReply::decode(stored).map_err(reject::logged).map_err(reject::lock_error)? {
        StoredReply::NotReplayable(status) => Err(reject::not_replayable(status)),
        StoredReply::Whole { status, mut headers, body, trailers } => {
            metrics::counter!("dlock_replays_total").increment(1);
            _ = headers.try_insert(REPLAYED, HeaderValue::from_static("true"));
            let mut response = Response::new(Buffered { data: body, trailers }.into());
            (*response.status_mut(), *response.headers_mut()) = (status, headers);
            Ok(response)
        }
    }
}

impl Settings {
    async fn admit(&self, request: &mut Incoming) -> Result<Admission, Problem> {
        if request.head.method.is_safe() {
            return Ok(Admission::Unguarded);
        }
        let text = match &self.key {
            Some(key) => request.prepare(key, &self.options).await.map(|()| key.text(request))?,
            None => header::read(&request.head.headers),
        };
        let text = match text.and_then(header::check) {
            Err(Fault::Missing(_)) if self.optional => return Ok(Admission::Unguarded),
            text => text?,
        };
        let record = self.record_key(self.scope.digest(request, &self.options).await?, &text);
        request.read_body(&self.options).await?;
        let admission = self.claim(record, (self.fingerprint)(&request.head, request.body())).await?;
        if matches!(admission, Admission::First(_)) {
            request.head.extensions.insert(IdempotencyKey { text, record });
        }
        Ok(admission)
    }

    async fn claim(&self, key: Digest, fingerprint: Digest) -> Result<Admission, Problem> {
        let (started, mut pauses) = (Instant::now(), Pauses::default());
        loop {
            let record = match self.records.claim(key, fingerprint).await.map_err(reject::lock_error)? {
                Claimed::New(claim) => return Ok(Admission::First(claim)),
                Claimed::Existing(record) => record,
            };
            let patience = self.wait.saturating_sub(started.elapsed());
            match record.state {
                _ if record.fingerprint != fingerprint => return Err(reject::key_reused()),
                RecordState::Done(reply) => return Ok(Admission::Retry(reply)),
                RecordState::Unknown(_) => return Err(reject::outcome_unknown()),
                RecordState::Running if patience.is_zero() => return Err(reject::in_progress()),
                RecordState::Running => sleep(pauses.draw().min(patience)).await,
            }
        }
    }

    fn frees_key(&self, head: &Parts) -> bool {
        let status = grpc::status(head).as_u16();
        matches!(status, 401 | 403 | 429)
            || head.extensions.get::<NothingHappened>().is_some()
            // An inner timeout answers 408, and is as much the server's failure as a 5xx.
            || (self.webhook && matches!(status, 408 | 500..))
            || (self.webhook && head.extensions.get::<LockFailure>().is_some())
    }
}
