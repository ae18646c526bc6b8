//! Digests of requests. Stored records depend on these, so a change here is a change of format.

use axum::extract::OriginalUri;
use dlock_core::records::{Digest, Hasher};
use http::{HeaderMap, Uri, header::CONTENT_TYPE, request::Parts};

/// Clients pick a new multipart boundary for each attempt, so it does not count.
pub(crate) fn with_body(mut hasher: Hasher, headers: &HeaderMap, body: &[u8]) -> Digest {
    let Some(boundary) = boundary(headers) else { return hasher.part("bytes").part(body).finish() };
    let delimiter = [b"\n--", boundary].concat();
    let (opening, body) = match body.strip_prefix(&delimiter[1..]) {
        Some(rest) => ("multipart", rest),
        None => ("preamble", body),
    };
    hasher.part(opening);
    let mut start = 0;
    for end in memchr::memmem::find_iter(body, &delimiter) {
        hasher.part(&body[start..end]);
        start = end + delimiter.len();
    }
    hasher.part(&body[start..]).finish()
}

/// The host is left out, since a retry may reach another instance under another name.
pub(crate) fn request(head: &Parts, body: &[u8]) -> Digest {
    let query = original_uri(head).query().unwrap_or_default();
    let mut hasher = route("request", head);
    hasher.part(query);
    with_body(hasher, &head.headers, body)
}

pub(crate) fn route(purpose: &str, head: &Parts) -> Hasher {
    let mut hasher = Hasher::new(purpose);
    hasher.part(head.method.as_str()).part(original_uri(head).path());
    hasher
}

/// A nested router strips its prefix from the request's own URI.
fn original_uri(head: &Parts) -> &Uri {
    head.extensions.get::<OriginalUri>().map_or(&head.uri, |original| &original.0)
}

fn boundary(headers: &HeaderMap) -> Option<&[u8]> {
    let (kind, parameters) = headers.get(CONTENT_TYPE)?.to_str().ok()?.split_once('/')?;
    if !kind.trim().eq_ignore_ascii_case("multipart") {
        return None;
    }
    let mut parameters = parameters.split(';').filter_map(|parameter| parameter.split_once('='));
    let (_, boundary) = parameters.find(|(name, _)| name.trim().eq_ignore_ascii_case("boundary"))?;
    Some(boundary.trim().trim_matches('"').as_bytes())
}
