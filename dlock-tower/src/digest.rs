//! Digests of requests. Stored records depend on these, so a change here is a change of format.

use axum::extract::OriginalUri;
use dlock_core::records::Digest;
use http::{HeaderMap, Uri, header::CONTENT_TYPE, request::Parts};

/// Hashes a list of parts. Each has its length in front, so different lists never give the same input.
pub(crate) struct Hasher(blake3::Hasher);

impl Hasher {
    pub(crate) fn new(purpose: &str) -> Self {
        let mut hasher = Self(blake3::Hasher::new());
        hasher.part(purpose);
        hasher
    }

    pub(crate) fn part(&mut self, part: impl AsRef<[u8]>) -> &mut Self {
        let part = part.as_ref();
        self.0.update(&(part.len() as u64).to_be_bytes()).update(part);
        self
    }

    /// Clients pick a new multipart boundary for each attempt, so it does not count.
    pub(crate) fn body(&mut self, headers: &HeaderMap, body: &[u8]) -> &mut Self {
        let Some(boundary) = boundary(headers) else { return self.part("bytes").part(body) };
        let delimiter = [b"\n--", boundary].concat();
        let (opening, body) = match body.strip_prefix(&delimiter[1..]) {
            Some(rest) => ("multipart", rest),
            None => ("preamble", body),
        };
        self.part(opening);
        let mut start = 0;
        for end in memchr::memmem::find_iter(body, &delimiter) {
            self.part(&body[start..end]);
            start = end + delimiter.len();
        }
        self.part(&body[start..])
    }

    pub(crate) fn finish(&self) -> Digest {
        self.0.finalize().into()
    }
}

/// The host is left out, since a retry may reach another instance under another name.
pub(crate) fn request(head: &Parts, body: &[u8]) -> Digest {
    let query = original_uri(head).query().unwrap_or_default();
    route("request", head).part(query).body(&head.headers, body).finish()
}

pub(crate) fn route(purpose: &str, head: &Parts) -> Hasher {
    let mut hasher = Hasher::new(purpose);
    hasher.part(head.method.as_str()).part(original_uri(head).path());
    hasher
}

pub(crate) fn hex(digest: Digest) -> String {
    blake3::Hash::from(digest).to_hex().as_str().into()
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
