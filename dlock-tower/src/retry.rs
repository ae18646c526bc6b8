//! The headers that tell a client whether to send its request again.

use http::{HeaderMap, HeaderName, HeaderValue, header::RETRY_AFTER};

/// Generated SDKs obey this ahead of their own rule, which retries any 409 and 5xx.
const SHOULD_RETRY: HeaderName = HeaderName::from_static("x-should-retry");
const GRPC_PUSHBACK: HeaderName = HeaderName::from_static("grpc-retry-pushback-ms");

/// Says that a retry would get the same answer, or would do the work a second time.
pub(crate) fn mark_final(headers: &mut HeaderMap) {
    headers.remove(RETRY_AFTER);
    _ = headers.try_insert(SHOULD_RETRY, HeaderValue::from_static("false"));
    if headers.get("grpc-status").is_some_and(|status| status != "0") {
        _ = headers.try_insert(GRPC_PUSHBACK, HeaderValue::from_static("-1"));
    }
}
