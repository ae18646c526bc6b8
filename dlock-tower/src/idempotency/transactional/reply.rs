//! Whether a reply commits, and reading it ahead of the commit.

use std::{convert::Infallible, time::Duration};

use axum::{
    Error,
    body::Body,
    response::{IntoResponseParts, ResponseParts},
};
use bytes::Bytes;
use dlock_core::records::ReplyEncoder;
use futures_util::{StreamExt, stream};
use http::{HeaderMap, response::Parts};
use http_body::{Body as _, Frame};
use http_body_util::{BodyExt, BodyStream, StreamBody};
use tokio::{task::coop::consume_budget, time::timeout};

use crate::{NothingHappened, grpc};

/// A response extension that commits an error reply, such as a declined card, so that retries get it too.
///
/// ```
/// use axum::{http::StatusCode, response::IntoResponse};
///
/// async fn pay() -> impl IntoResponse {
///     (StatusCode::PAYMENT_REQUIRED, dlock_tower::KeepReply, "the card was declined")
/// }
/// ```
#[derive(Debug, Clone, Copy)]
pub struct KeepReply;

impl IntoResponseParts for KeepReply {
    type Error = Infallible;

    fn into_response_parts(self, mut parts: ResponseParts) -> Result<ResponseParts, Infallible> {
        parts.extensions_mut().insert(self);
        Ok(parts)
    }
}

/// `fields` are the reply's headers or its trailers, either of which can hold the status of a gRPC call.
pub(super) fn commits(head: &Parts, fields: &HeaderMap, is_webhook: bool) -> bool {
    let status = grpc::status_in(fields, head.status);
    let succeeded = if is_webhook { status.is_success() } else { status.as_u16() < 400 };
    (succeeded || head.extensions.get::<KeepReply>().is_some())
        && head.extensions.get::<NothingHappened>().is_none()
}

/// A reply whose body has been read to its end, or as far as it can be stored.
pub(super) struct ReadAhead {
    pub(super) stored: Bytes,
    pub(super) trailers: HeaderMap,
    /// All of it, for the client.
    pub(super) body: Body,
}

pub(super) async fn read_ahead(
    head: &Parts,
    mut body: Body,
    limit: usize,
    patience: Duration,
) -> Result<ReadAhead, Error> {
    let expected = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
    let mut encoder = ReplyEncoder::new(head.status, &head.headers, expected, limit);
    let (mut chunks, mut trailers) = (Vec::new(), None);
    let read = async {
        while let Some(frame) = body.frame().await {
            match frame?.into_data() {
                // A body that is always ready would never let the timer fire.
                Ok(data) if data.is_empty() => consume_budget().await,
                Ok(data) => {
                    let fits = encoder.push(&data);
                    chunks.push(data);
                    if !fits {
                        return Ok(body.is_end_stream().then_some(false));
                    }
                }
                Err(frame) => trailers = frame.into_trailers().ok(),
            }
        }
        Ok::<_, Error>(Some(true))
    };
    // Whether it fits, if it has ended.
    let ended = timeout(patience, read).await.unwrap_or(Ok(None))?;
    let body = match (ended, &mut chunks[..], &trailers) {
        (Some(_), [], None) => Body::empty(),
        (Some(_), [whole], None) => Body::from(std::mem::take(whole)),
        _ => {
            let read = chunks.into_iter().map(Frame::data).chain(trailers.clone().map(Frame::trailers));
            let rest = stream::iter(ended.is_none().then(|| BodyStream::new(body))).flatten();
            Body::new(StreamBody::new(stream::iter(read.map(Ok)).chain(rest)))
        }
    };
    let trailers = trailers.unwrap_or_default();
    let stored = if ended == Some(true) { encoder.whole(&trailers) } else { encoder.status_only() };
    Ok(ReadAhead { stored, trailers, body })
}
