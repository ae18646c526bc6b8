//! Finding keys, and settling one whose outcome is unknown.

use axum::body::Body;
use dlock_core::{
    LockError,
    records::{Ending, ListRecords, Record, RecordId, RecordState, ReplyEncoder, StoredReply, scope_digest},
};
use http::{HeaderMap, Response, StatusCode};
use http_body_util::BodyExt;

use super::IdempotencyLayer;

/// How far the first request with a key got.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// Its runner is alive.
    Running,
    /// Its runner crashed, panicked, lost a lock, passed `max_hold` or went silent. Retries get 500 until
    /// the key is settled.
    Unknown,
    /// It was answered.
    Done {
        /// The reply's status.
        status: StatusCode,
        /// False if the reply was too long to keep.
        replayable: bool,
    },
}

impl Outcome {
    pub(super) fn of(record: Record) -> Result<Self, LockError> {
        Ok(match record.state {
            RecordState::Running => Self::Running,
            RecordState::Unknown(_) => Self::Unknown,
            RecordState::Done(stored) => match StoredReply::decode(stored)? {
                StoredReply::Whole { status, .. } => Self::Done { status, replayable: true },
                StoredReply::NotReplayable(status) => Self::Done { status, replayable: false },
            },
        })
    }
}

impl IdempotencyLayer {
    /// What became of a key, or `None` if it is unused.
    ///
    /// `scope` has the scope's values in order, and none for [`Scope::everyone`](crate::Scope::everyone).
    /// `key` is as
    /// [`IdempotencyKey::as_str`](crate::IdempotencyKey::as_str) gives it.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), dlock_core::LockError> {
    /// # use dlock_tower::{IdempotencyLayer, Outcome, Scope};
    /// # let layer = IdempotencyLayer::new(dlock_core::Locker::memory(), Scope::header("x-user-id"))?;
    /// # let order_exists = false;
    /// if layer.outcome(&["alice"], "key-1").await? == Some(Outcome::Unknown) {
    ///     if order_exists {
    ///         layer.complete(&["alice"], "key-1", http::Response::new("ordered")).await?;
    ///     } else {
    ///         layer.free(&["alice"], "key-1").await?;
    ///     }
    /// }
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// It changes nothing.
    pub async fn outcome(&self, scope: &[&str], key: &str) -> Result<Option<Outcome>, LockError> {
        self.settings.records.get(&self.id(scope, key).0).await?.map(Outcome::of).transpose()
    }

    /// Forgets a key whose outcome is unknown, so that its next retry runs. Make sure first that
    /// its runner is dead, not frozen. False, with nothing changed, for a key in any other state.
    ///
    /// # Cancel safety
    ///
    /// If this is dropped the key may or may not be settled. It is safe to call again.
    pub async fn free(&self, scope: &[&str], key: &str) -> Result<bool, LockError> {
        self.free_by_id(self.id(scope, key)).await
    }

    /// [`free`](Self::free), for an id from a log line or a [listing](Self::list).
    pub async fn free_by_id(&self, id: RecordId) -> Result<bool, LockError> {
        self.settings.records.settle(&id.0, Ending::Free).await
    }

    /// Gives a key whose outcome is unknown the reply that its retries will get.
    /// False, with nothing changed, for a key in any other state.
    ///
    /// # Cancel safety
    ///
    /// As for [`free`](Self::free).
    pub async fn complete(
        &self,
        scope: &[&str],
        key: &str,
        reply: Response<impl Into<Body>>,
    ) -> Result<bool, LockError> {
        self.complete_by_id(self.id(scope, key), reply).await
    }

    /// [`complete`](Self::complete), for an id from a log line or a [listing](Self::list).
    pub async fn complete_by_id(
        &self,
        id: RecordId,
        reply: Response<impl Into<Body>>,
    ) -> Result<bool, LockError> {
        let (head, mut body) = reply.map(Into::into).into_parts();
        let limit = self.settings.reply_limit;
        let (mut encoder, mut trailers) =
            (ReplyEncoder::new(head.status, &head.headers, 0, limit), HeaderMap::new());
        while let Some(frame) = body.frame().await {
            let frame =
                frame.map_err(|error| LockError::config("the reply's body failed").caused_by(error))?;
            if frame.data_ref().is_some_and(|data| !encoder.push(data)) {
                return Err(LockError::config(format!(
                    "the reply is longer than {limit} bytes (`reply_limit`)"
                )));
            }
            trailers = frame.into_trailers().unwrap_or(trailers);
        }
        self.settings.records.settle(&id.0, Ending::Done(encoder.whole(&trailers))).await
    }

    /// The records in this layer's store, a page at a time. Each has its id, key, route, start and runner.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), dlock_core::LockError> {
    /// # use dlock_tower::{IdempotencyLayer, Scope};
    /// use dlock_core::records::Progress;
    ///
    /// # let layer = IdempotencyLayer::new(dlock_core::Locker::memory(), Scope::header("x-user-id"))?;
    /// for stuck in layer.list().only(Progress::Unknown).await?.records {
    ///     println!("{} {:?}", stuck.id, stuck.origin);
    /// }
    /// # Ok(())
    /// # }
    /// ```
    pub fn list(&self) -> ListRecords {
        self.settings.records.list()
    }

    fn id(&self, scope: &[&str], key: &str) -> RecordId {
        RecordId(self.settings.admission.record_key(scope_digest(scope), key))
    }
}
