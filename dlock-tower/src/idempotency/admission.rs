//! Which record a request belongs to, and whether it is the request that the record was made for.
//! Nothing here knows where records are kept.

use std::{fmt, sync::Arc};

use axum::extract::MatchedPath;
use dlock_core::{
    Problem,
    records::{Digest, Hasher, KeyKind, record_id},
};
use http::request::Parts;

use super::header;
use crate::{
    IdempotencyKey, Key, Scope, canonical::Spelling, digest, incoming::Incoming, key::Fault, options::Options,
};

type Fingerprint = dyn Fn(&Parts, &[u8]) -> Digest + Send + Sync;

/// How a layer reads the key, the scope and the fingerprint of a request.
#[derive(Clone)]
pub(super) struct Admission {
    scope: Scope,
    /// What stands in for the header.
    pub(super) key: Option<Key>,
    pub(super) optional: bool,
    /// What stands in for the query and the body.
    fingerprint: Option<Arc<Fingerprint>>,
    pub(super) webhook: bool,
}

/// A request that has a key and a scope, and whose body has been read.
pub(super) struct Admitted {
    /// For the handler, as a request extension. `key.record` is the record's id.
    pub(super) key: IdempotencyKey,
    pub(super) fingerprint: Digest,
}

impl Admission {
    pub(super) fn new(scope: Scope) -> Self {
        Self { scope, key: None, optional: false, fingerprint: None, webhook: false }
    }

    pub(super) fn compare_by<T: AsRef<[u8]>>(
        &mut self,
        essence: impl Fn(&Parts, &[u8]) -> T + Send + Sync + 'static,
    ) {
        self.fingerprint = Some(Arc::new(move |head: &Parts, body: &[u8]| {
            digest::route(&mut Hasher::new("custom"), head).part(essence(head, body)).finish()
        }));
    }

    /// `None` for a request that runs unguarded.
    pub(super) async fn admit(
        &self,
        request: &mut Incoming,
        options: &Options,
    ) -> Result<Option<Admitted>, Problem> {
        if request.head.method.is_safe() {
            return Ok(None);
        }
        if let Some(key) = &self.key {
            request.prepare(key, options).await?;
        }
        let text = match self.key_text(request, Spelling::Canonical) {
            Err(Fault::Missing(_)) if self.optional => return Ok(None),
            text => text?,
        };
        self.scope.prepare(request, options).await?;
        let record = self.record_key(self.scope.digest(request, Spelling::Canonical)?, &text);
        request.read_body(options).await?;
        let fingerprint = match &self.fingerprint {
            Some(fingerprint) => fingerprint(&request.head, request.body()),
            None => digest::request(request, Spelling::Canonical),
        };
        Ok(Some(Admitted { key: IdempotencyKey { text, record }, fingerprint }))
    }

    /// The id that 0.1.0 gives an admitted request's record, if `Key::body` makes it another.
    pub(super) fn record_as_sent(
        &self,
        request: &Incoming,
        admitted: &Admitted,
    ) -> Result<Option<Digest>, Problem> {
        if !self.scope.digests_body() && !self.key.as_ref().is_some_and(Key::digests_body) {
            return Ok(None);
        }
        let text = self.key_text(request, Spelling::AsSent)?;
        let record = self.record_key(self.scope.digest(request, Spelling::AsSent)?, &text);
        Ok((record != admitted.key.record).then_some(record))
    }

    pub(super) fn record_key(&self, scope: Digest, key: &str) -> Digest {
        record_id(if self.webhook { KeyKind::Webhook } else { KeyKind::Request }, scope, key)
    }

    fn key_text(&self, request: &Incoming, spelling: Spelling) -> Result<String, Fault> {
        header::check(match &self.key {
            Some(key) => key.text(request, spelling)?,
            None => header::read(&request.head.headers)?,
        })
    }
}

impl Admitted {
    /// Whether a record with this fingerprint was made for the same request. If not, the key is reused.
    pub(super) fn matches(&self, stored: Digest, request: &Incoming) -> bool {
        stored == self.fingerprint || stored == digest::request(request, Spelling::AsSent)
    }
}

/// What a listing shows of a request. A path is left out unless it is a pattern or a gRPC method, since
/// it may hold the scope.
pub(super) fn route(request: &Incoming) -> String {
    let head = &request.head;
    let pattern = head.extensions.get::<MatchedPath>().map(MatchedPath::as_str);
    match pattern.or_else(|| request.grpc_content_type().map(|_| head.uri.path())) {
        Some(path) => [head.method.as_str(), path].join(" "),
        None => head.method.to_string(),
    }
}

impl fmt::Debug for Admission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Admission")
            .field("scope", &self.scope)
            .field("key", &self.key)
            .finish_non_exhaustive()
    }
}
