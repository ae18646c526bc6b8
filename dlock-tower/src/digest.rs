//! Digests of requests. Stored records depend on these, so a change here is a change of format.

use axum::extract::OriginalUri;
use dlock_core::records::{Digest, Hasher};
use http::{HeaderMap, Uri, request::Parts};

use crate::{canonical::Spelling, media_type::media_type};

/// Clients pick a new multipart boundary for each attempt, so it does not count.
pub(crate) fn with_body(mut hasher: Hasher, headers: &HeaderMap, body: &[u8], spelling: Spelling) -> Digest {
    let kind = media_type(headers);
    let multipart = kind.as_ref().filter(|kind| kind.type_() == mime::MULTIPART);
    let Some(boundary) = multipart.and_then(|kind| kind.get_param(mime::BOUNDARY)) else {
        return hasher.part("bytes").part(spelling.body(kind.as_ref(), body)).finish();
    };
    let delimiter = [b"\n--", boundary.as_str().as_bytes()].concat();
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
pub(crate) fn request(head: &Parts, body: &[u8], spelling: Spelling) -> Digest {
    let query = original_uri(head).query().unwrap_or_default();
    let mut hasher = route("request", head);
    hasher.part(spelling.query(query));
    with_body(hasher, &head.headers, body, spelling)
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
