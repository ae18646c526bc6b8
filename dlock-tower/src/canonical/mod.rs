//! One spelling for all the ways to write the same query or body.
//!
//! Stored fingerprints are digests of these, so a change here is a change of format. A canonical form
//! is itself a valid way to write the request, so it never equals the bytes of one with another meaning.

mod form;
mod json;

use std::borrow::Cow;

use mime::Mime;

/// Which bytes of a request are hashed.
#[derive(Clone, Copy)]
pub(crate) enum Spelling {
    Canonical,
    /// What 0.1.0 hashed. Its records and locks are found by this.
    AsSent,
}

impl Spelling {
    pub(crate) fn query(self, query: &str) -> Cow<'_, [u8]> {
        self.apply(query.as_bytes(), form::canonical)
    }

    pub(crate) fn body<'a>(self, media_type: Option<&Mime>, body: &'a [u8]) -> Cow<'a, [u8]> {
        match media_type {
            Some(kind) if kind.subtype() == mime::JSON || kind.suffix() == Some(mime::JSON) => {
                self.apply(body, json::canonical)
            }
            Some(kind) if kind.subtype() == mime::WWW_FORM_URLENCODED => self.apply(body, form::canonical),
            _ => body.into(),
        }
    }

    /// Text without a canonical form stands for itself.
    fn apply(self, text: &[u8], canonical: fn(&[u8]) -> Option<Vec<u8>>) -> Cow<'_, [u8]> {
        match self {
            Self::Canonical if !text.is_empty() => canonical(text).map_or(text.into(), Cow::Owned),
            _ => text.into(),
        }
    }
}
