use std::{future::poll_fn, pin::pin, sync::Arc};

use axum::{body::Body, response::Response};
use bytes::Bytes;
use dlock_core::{
    Problem,
    backend::Pauses,
    records::{Claim, Claimed, Digest, Hasher, RecordState, ReplyEncoder},
};
use http::{HeaderMap, StatusCode, response::Parts};
use http_body::Body as _;
use tokio::time::{Instant, sleep};

use super::{
    admission::{Admitted, route},
    layer::Settings,
    recording::Recording,
    replay::replay,
    turned_away::{Asked, refuses_caller},
};
use crate::{
    effect::{self, Effect},
    grpc,
    incoming::Incoming,
    inner::Inner,
    reject,
    relay::relay,
    retry,
    service::tower_service,
};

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

enum Attempt {
    Unguarded,
    First(Claim),
    Retry(Bytes),
}

async fn serve<S: Inner>(
    settings: Arc<Settings>,
    inner: S,
    mut request: Incoming,
) -> Result<Response, S::Error> {
    let answer = match settings.attempt(&mut request).await {
        Ok(Attempt::Unguarded) => return inner.run(request).await,
        Ok(Attempt::First(claim)) => {
            let run = run(settings.clone(), inner, request, claim);
            return settings.records.locker().detach(run).unless_lock_is_lost().await;
        }
        Ok(Attempt::Retry(stored)) => replay(stored),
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
    let (mut asked, grpc) = (Asked::new(&request), request.grpc_content_type());
    let mut work = pin!(effect::run(inner, request));
    let answer = claim.protect(poll_fn(|context| {
        let answer = work.as_mut().poll(context);
        if answer.is_pending() {
            asked.waited();
        }
        answer
    }));
    let stopped = || Ok((settings.options.render(reject::outcome_unknown(), grpc), Effect::Unknown));
    let (response, effect) = answer.await.unwrap_or_else(stopped)?;
    let (mut head, body) = response.into_parts();
    if settings.frees_key(effect, &asked, &head, &body) {
        claim.free().await;
        return Ok(Response::from_parts(head, body));
    }
    if effect == Effect::Unknown {
        drop(claim);
        retry::mark_final(&mut head.headers);
        return Ok(Response::from_parts(head, body));
    }
    if effect == Effect::UpToRefusal {
        effect::warn_of_final_refusal();
    }
    let expected = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
    let encoder = ReplyEncoder::new(head.status, &head.headers, expected, settings.reply_limit);
    if effect::is_error(&head) {
        retry::mark_final(&mut head.headers);
    }
    let recording = Recording { claim, encoder, trailers: HeaderMap::new(), too_long: false };
    Ok(relay(head, body, recording, settings.records.locker(), &settings.options).await)
}

fn reserved() -> Digest {
    Hasher::new("reserved").finish()
}

impl Settings {
    async fn attempt(&self, request: &mut Incoming) -> Result<Attempt, Problem> {
        let Some(mut admitted) = self.admission.admit(request, &self.options).await? else {
            return Ok(Attempt::Unguarded);
        };
        if let Some(record) = self.admission.record_as_sent(request, &admitted)?
            && !Box::pin(self.reserve(record)).await?
        {
            admitted.key.record = record;
        }
        let attempt = self.claim(&mut admitted, request).await?;
        if matches!(attempt, Attempt::First(_)) {
            request.head.extensions.insert(admitted.key);
        }
        Ok(attempt)
    }

    /// Keeps an instance of 0.1.0 from running a request that it would look for under another id, by
    /// leaving a finished record there that matches no request. False if that instance came first.
    async fn reserve(&self, record: Digest) -> Result<bool, Problem> {
        match self.records.claim(record, reserved()).await.map_err(reject::lock_error)? {
            Claimed::New(claim) => {
                claim
                    .complete(ReplyEncoder::new(StatusCode::OK, &HeaderMap::new(), 0, 0).status_only())
                    .await;
                Ok(true)
            }
            Claimed::Existing(record) => Ok(record.fingerprint == reserved()),
        }
    }

    async fn claim(&self, admitted: &mut Admitted, request: &mut Incoming) -> Result<Attempt, Problem> {
        let (started, mut pauses) = (Instant::now(), Pauses::default());
        let mut fingerprint = admitted.fingerprint;
        loop {
            let key = admitted.key.record;
            let claim = self.records.claim_named(key, fingerprint, &admitted.key.text, route(request));
            let record = match claim.await.map_err(reject::lock_error)? {
                Claimed::New(claim) => return Ok(Attempt::First(claim)),
                Claimed::Existing(record) => record,
            };
            let patience = self.wait.saturating_sub(started.elapsed());
            match record.state {
                // The same bytes were sent under a media type by which they mean something else.
                _ if record.fingerprint == reserved() => {
                    admitted.key.record = Hasher::new("beyond").part(key).finish()
                }
                _ if !admitted.matches(record.fingerprint, request) => return Err(reject::key_reused()),
                RecordState::Done(reply) => return Ok(Attempt::Retry(reply)),
                // A store lets only the very same fingerprint take a claim over.
                RecordState::Unknown(_) if record.fingerprint != fingerprint => {
                    fingerprint = record.fingerprint
                }
                RecordState::Unknown(_) => return Err(reject::outcome_unknown()),
                RecordState::Running if patience.is_zero() => return Err(reject::in_progress()),
                RecordState::Running => sleep(pauses.draw().min(patience)).await,
            }
        }
    }

    fn frees_key(&self, effect: Effect, asked: &Asked, head: &Parts, body: &Body) -> bool {
        match effect {
            Effect::None => true,
            // A sender takes anything but 2xx for a failure, and delivers again.
            Effect::AsAnswered { .. } if self.admission.webhook => !grpc::status(head).is_success(),
            Effect::AsAnswered { took_lock } => {
                refuses_caller(head) || !took_lock && asked.was_turned_away(head, body)
            }
            Effect::UpToRefusal | Effect::Unknown => self.admission.webhook,
        }
    }
}
