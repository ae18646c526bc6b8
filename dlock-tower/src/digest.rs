//! Digests of requests. Stored records depend on these, so a change here is a change of format.

use axum::extract::OriginalUri;
use dlock_core::records::{Digest, Hasher};
use http::{Uri, request::Parts};

use crate::{canonical::Spelling, incoming::Incoming};

/// Clients pick a new multipart boundary for each attempt, so it does not count.
pub(crate) fn with_body(hasher: &mut Hasher, request: &Incoming, spelling: Spelling) -> Digest {
    let (kind, body) = (request.media_type.as_ref(), request.body());
    let multipart = kind.filter(|kind| kind.type_() == mime::MULTIPART);
    let Some(boundary) = multipart.and_then(|kind| kind.get_param(mime::BOUNDARY)) else {
        return hasher.part("bytes").part(spelling.body(kind, body)).finish();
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
pub(crate) fn request(request: &Incoming, spelling: Spelling) -> Digest {
    let query = original_uri(&request.head).query().unwrap_or_default();
    with_body(
        route(&mut Hasher::new("request"), &request.head).part(spelling.query(query)),
        request,
        spelling,
    )
}

pub(crate) fn route<'a>(hasher: &'a mut Hasher, head: &Parts) -> &'a mut Hasher {
    hasher.part(head.method.as_str()).part(original_uri(head).path())
}

/// A nested router strips its prefix from the request's own URI.
fn original_uri(head: &Parts) -> &Uri {
    head.extensions.get::<OriginalUri>().map_or(&head.uri, |original| &original.0)
}
