use std::{sync::Arc, time::Duration};

use axum::response::Response;
use bytes::Bytes;
use dlock_core::{
    LockError, Problem,
    backend::Pauses,
    records::{
        Digest, Record, RecordState,
        sql::{Dialect, SqlClaimed, SqlRecords, UnitOfWork},
    },
};
use http::StatusCode;
use tokio::time::{Instant, sleep};

use super::reply::{commits, read_ahead};
use crate::{
    effect::{self, Effect},
    grpc,
    idempotency::{
        admission::{Admission, route},
        replay::replay,
    },
    incoming::Incoming,
    inner::Inner,
    options::Options,
    reject, retry,
    service::tower_service,
};

/// The service that an [`ExactlyOnceLayer`](crate::ExactlyOnceLayer) or a
/// [`TransactionLayer`](crate::TransactionLayer) makes.
///
/// # Cancel safety
///
/// A call that is dropped before its handler has started leaves nothing. After that it runs to its end.
#[derive(Debug)]
pub struct TransactionService<S, DB: Dialect> {
    pub(super) inner: S,
    pub(super) settings: Arc<Settings<DB>>,
}

tower_service!(TransactionService<DB: Dialect>, serve);

impl<S: Clone, DB: Dialect> Clone for TransactionService<S, DB> {
    fn clone(&self) -> Self {
        Self { inner: self.inner.clone(), settings: self.settings.clone() }
    }
}

#[derive(Debug)]
pub(super) struct Settings<DB: Dialect> {
    pub(super) records: SqlRecords<DB>,
    /// `None` if no request has a key.
    pub(super) admission: Option<Admission>,
    pub(super) wait: Duration,
    pub(super) reply_limit: usize,
    pub(super) options: Options,
}

enum Attempt<DB: Dialect> {
    /// With the request's fingerprint, if it has a key.
    Run(UnitOfWork<DB>, Option<Digest>),
    Replay(Response),
}

/// What the handler's reply asks for.
enum Verdict<E> {
    /// With what the record is to hold.
    Commit(Response, Bytes),
    RollBack(Result<Response, E>),
    /// A passing fault with this code stopped the handler, whose reply may not tell its client to retry.
    Interrupted(&'static str),
}

async fn serve<S: Inner, DB: Dialect>(
    settings: Arc<Settings<DB>>,
    inner: S,
    mut request: Incoming,
) -> Result<Response, S::Error> {
    match settings.attempt(&mut request).await {
        Ok(Attempt::Run(unit, fingerprint)) => {
            let run = run(settings.clone(), inner, request, unit, fingerprint);
            settings.records.locker().detach(run).unless_lock_is_lost().await
        }
        Ok(Attempt::Replay(response)) => Ok(response),
        Err(problem) => Ok(settings.options.refuse(problem, request.grpc_content_type())),
    }
}

async fn run<S: Inner, DB: Dialect>(
    settings: Arc<Settings<DB>>,
    inner: S,
    mut request: Incoming,
    unit: UnitOfWork<DB>,
    fingerprint: Option<Digest>,
) -> Result<Response, S::Error> {
    let grpc = request.grpc_content_type();
    let render = |problem| settings.options.render(problem, grpc.clone());
    request.head.extensions.insert(unit.extension());
    let handled = unit.run(settings.handle(inner, request, &unit, fingerprint.is_some())).await.flatten();
    let (answer, done) = match handled {
        Ok(Verdict::Commit(response, stored)) => match unit.commit(&stored).await {
            Ok(done) => (Ok(response), done),
            Err(error) => (Ok(render(failure(error))), None),
        },
        Ok(Verdict::RollBack(answer)) => (answer, unit.roll_back().await),
        Ok(Verdict::Interrupted(code)) => (Ok(render(not_completed(code))), unit.roll_back().await),
        Err(error) => (Ok(render(failure(reject::logged(error)))), unit.roll_back().await),
    };
    match done {
        Some(Record { fingerprint: stored, state: RecordState::Done(reply), .. })
            if Some(stored) == fingerprint =>
        {
            Ok(replay(reply).unwrap_or_else(render))
        }
        Some(_) => Ok(render(reject::key_reused())),
        None => answer,
    }
}

fn failure(error: LockError) -> Problem {
    if is_passing(&error) { not_completed(error.code()) } else { reject::lock_error(error) }
}

fn is_passing(error: &LockError) -> bool {
    matches!(error, LockError::Unavailable { .. } | LockError::Lost { .. })
}

/// The usual words for these errors do not fit work that has run and was rolled back.
fn not_completed(code: &'static str) -> Problem {
    let detail = "The request did not get to its end. It is safe to send it again.";
    Problem::new(StatusCode::SERVICE_UNAVAILABLE, code, "Not completed", detail)
        .with_retry_after(Duration::from_secs(1))
}

impl<DB: Dialect> Settings<DB> {
    pub(super) fn new(records: SqlRecords<DB>) -> Self {
        Self {
            records,
            admission: None,
            wait: Duration::ZERO,
            reply_limit: 1 << 20,
            options: Options::default(),
        }
    }

    async fn attempt(&self, request: &mut Incoming) -> Result<Attempt<DB>, Problem> {
        let admitted = match &self.admission {
            Some(admission) => admission.admit(request, &self.options).await?,
            None => None,
        };
        let Some(admitted) = admitted else {
            // A slow client must not keep a transaction open.
            request.read_body(&self.options).await?;
            return Ok(Attempt::Run(self.records.begin(), None));
        };
        let (started, mut pauses) = (Instant::now(), Pauses::default());
        let (key, fingerprint) = (&admitted.key, admitted.fingerprint);
        loop {
            let claim = self.records.claim(key.record, fingerprint, &key.text, route(request));
            let record = match claim.await.map_err(reject::lock_error)? {
                SqlClaimed::New(unit) => {
                    request.head.extensions.insert(admitted.key);
                    return Ok(Attempt::Run(unit, Some(fingerprint)));
                }
                SqlClaimed::Existing(record) => record,
                other => return Err(reject::lock_error(LockError::Unsupported(format!("{other:?}")))),
            };
            let patience = self.wait.saturating_sub(started.elapsed());
            match record.state {
                _ if record.fingerprint != fingerprint => return Err(reject::key_reused()),
                RecordState::Done(reply) => return replay(reply).map(Attempt::Replay),
                _ if patience.is_zero() => return Err(reject::in_progress()),
                _ => sleep(pauses.draw().min(patience)).await,
            }
        }
    }

    async fn handle<S: Inner>(
        &self,
        inner: S,
        request: Incoming,
        unit: &UnitOfWork<DB>,
        has_key: bool,
    ) -> Result<Verdict<S::Error>, LockError> {
        let (mut head, body) = match effect::run(inner, request).await {
            Ok((_, Effect::Unknown)) => return Ok(Verdict::Interrupted("lost")),
            Ok((response, _)) => response.into_parts(),
            Err(error) => return Ok(Verdict::RollBack(Err(error))),
        };
        if grpc::status(&head).is_server_error() {
            let cause = unit.check().err();
            if let Some(error) = cause.as_ref().or(head.extensions.get()) {
                tracing::warn!(%error, "a handler failed in its transaction");
            }
            if let Some(error) = cause.filter(is_passing) {
                return Ok(Verdict::Interrupted(error.code()));
            }
        }
        let is_webhook = has_key && self.admission.as_ref().is_some_and(|admission| admission.webhook);
        if !commits(&head, &head.headers, is_webhook) {
            return Ok(Verdict::RollBack(Ok(Response::from_parts(head, body))));
        }
        if unit.is_unused() {
            return Ok(Verdict::Commit(Response::from_parts(head, body), Bytes::new()));
        }
        let reply = read_ahead(&head, body, self.reply_limit, self.options.drain_timeout).await;
        let reply = reply.map_err(|error| LockError::store(format!("the reply's body failed: {error}")))?;
        if !commits(&head, &reply.trailers, is_webhook) {
            return Ok(Verdict::RollBack(Ok(Response::from_parts(head, reply.body))));
        }
        if has_key && effect::is_error(&head) {
            retry::mark_final(&mut head.headers);
        }
        Ok(Verdict::Commit(Response::from_parts(head, reply.body), reply.stored))
    }
}

impl<DB: Dialect> Clone for Settings<DB> {
    fn clone(&self) -> Self {
        let (records, admission, options) =
            (self.records.clone(), self.admission.clone(), self.options.clone());
        Self { records, admission, options, ..*self }
    }
}
