//! gRPC answers 200 to everything, and has its own status in a header or a trailer.

use axum::body::Body;
use dlock_core::Problem;
use http::{HeaderMap, HeaderValue, Response, StatusCode, header::CONTENT_TYPE, response::Parts};
use mime::Mime;

/// gRPC or gRPC-Web.
pub(crate) fn is_grpc(kind: &Mime) -> bool {
    kind.type_() == mime::APPLICATION
        && matches!(kind.subtype().as_str(), "grpc" | "grpc-web" | "grpc-web-text")
}

/// The reply's status, or the HTTP equal of a gRPC call that failed before its first message.
pub(crate) fn status(head: &Parts) -> StatusCode {
    status_in(&head.headers, head.status)
}

/// The same, from headers or trailers.
pub(crate) fn status_in(fields: &HeaderMap, otherwise: StatusCode) -> StatusCode {
    match fields.get("grpc-status").map(HeaderValue::as_bytes) {
        None | Some(b"0") => otherwise,
        Some(b"16") => StatusCode::UNAUTHORIZED,
        Some(b"7") => StatusCode::FORBIDDEN,
        Some(b"3" | b"5" | b"6" | b"9" | b"11") => StatusCode::BAD_REQUEST,
        Some(b"1" | b"4") => StatusCode::GATEWAY_TIMEOUT,
        // This takes in RESOURCE_EXHAUSTED, which can also come after the work, from a reply too large.
        Some(_) => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

pub(crate) fn rejection(problem: &Problem, content_type: HeaderValue) -> Response<Body> {
    let status: u16 = match problem.status.as_u16() {
        400 | 422 => 3,
        408 => 4,
        410 => 6,
        413 => 8,
        409 => 10,
        503 => 14,
        _ => 13,
    };
    let mut response = Response::new(Body::empty());
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, content_type);
    headers.insert("grpc-status", status.into());
    let message = format!("{}: {}", problem.code, problem.detail);
    let message = form_urlencoded::byte_serialize(message.as_bytes()).collect::<String>().replace('+', "%20");
    headers.insert("grpc-message", message.try_into().expect("percent-encoded text is a header value"));
    response
}
