//! The replies by which HTTP or the router says that a request was turned away unprocessed.

use axum::{
    body::Body,
    extract::{MatchedPath, NestedPath, OriginalUri},
};
use http::{StatusCode, header::CONTENT_LENGTH, response};
use http_body::Body as _;

use crate::{grpc, incoming::Incoming};

/// Who is asking, or how often.
pub(super) fn refuses_caller(head: &response::Parts) -> bool {
    matches!(
        grpc::status(head),
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN | StatusCode::TOO_MANY_REQUESTS
    )
}

/// What must be known of a request to read its reply.
pub(super) struct Asked {
    /// The layer is inside an axum router, which found no route, and nothing has been waited for.
    unrouted: bool,
    multipart: bool,
}

impl Asked {
    pub(super) fn new(request: &Incoming) -> Self {
        let extensions = &request.head.extensions;
        let routed = extensions.get::<MatchedPath>().is_some() || extensions.get::<NestedPath>().is_some();
        Self {
            unrouted: !routed && extensions.get::<OriginalUri>().is_some(),
            multipart: request.media_type.as_ref().is_some_and(|kind| kind.type_() == mime::MULTIPART),
        }
    }

    /// The reply had to be waited for, which the router's own never is.
    pub(super) fn waited(&mut self) {
        self.unrouted = false;
    }

    pub(super) fn was_turned_away(&self, head: &response::Parts, body: &Body) -> bool {
        match grpc::status(head) {
            // How the request was sent.
            StatusCode::METHOD_NOT_ALLOWED
            | StatusCode::PROXY_AUTHENTICATION_REQUIRED
            | StatusCode::LENGTH_REQUIRED
            | StatusCode::URI_TOO_LONG
            | StatusCode::UNSUPPORTED_MEDIA_TYPE
            | StatusCode::EXPECTATION_FAILED
            | StatusCode::MISDIRECTED_REQUEST
            | StatusCode::TOO_EARLY
            | StatusCode::UPGRADE_REQUIRED
            | StatusCode::PRECONDITION_REQUIRED
            | StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE => true,
            // A handler reads a multipart body itself, and may have saved the parts before the limit.
            StatusCode::PAYLOAD_TOO_LARGE => !self.multipart,
            // The router's own is bare. A fallback that is a proxy or another router gives a length.
            StatusCode::NOT_FOUND => {
                self.unrouted && body.is_end_stream() && !head.headers.contains_key(CONTENT_LENGTH)
            }
            _ => false,
        }
    }
}
