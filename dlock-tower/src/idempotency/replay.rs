//! The answer to a retry whose key is done.

use axum::response::Response;
use bytes::Bytes;
use dlock_core::{Problem, records::StoredReply};
use http::{HeaderName, HeaderValue};

use crate::{buffered::Buffered, reject, retry};

const REPLAYED: HeaderName = HeaderName::from_static("idempotent-replayed");

pub(super) fn replay(stored: Bytes) -> Result<Response, Problem> {
    match StoredReply::decode(stored).map_err(reject::logged).map_err(reject::lock_error)? {
        StoredReply::NotReplayable(status) => Err(reject::not_replayable(status)),
        StoredReply::Whole { status, mut headers, body, trailers, .. } => {
            metrics::counter!("dlock_replays_total").increment(1);
            _ = headers.try_insert(REPLAYED, HeaderValue::from_static("true"));
            retry::mark_final(&mut headers);
            let mut response = Response::new(Buffered { data: body, trailers }.into());
            (*response.status_mut(), *response.headers_mut()) = (status, headers);
            Ok(response)
        }
    }
}
