//! A reply as it is stored. docs/contributing/record-format.md gives the layout.

use std::fmt;

use bytes::{Buf, BufMut, Bytes};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header::CONNECTION};

use crate::LockError;

const VERSION: u8 = 1;
const WHOLE: u8 = 0;
const STATUS_ONLY: u8 = 1;

/// The reply in a record that is done.
pub enum StoredReply {
    /// All that a retry gets.
    #[non_exhaustive]
    Whole {
        /// The first reply's status.
        status: StatusCode,
        /// Without cookies and hop-by-hop fields.
        headers: HeaderMap,
        /// The whole body.
        body: Bytes,
        /// `None` if it had none.
        trailers: Option<HeaderMap>,
    },
    /// The status of a reply that was too long to keep.
    NotReplayable(StatusCode),
}

/// Writes a reply as its body arrives.
pub struct ReplyEncoder {
    bytes: Vec<u8>,
    body_start: usize,
    limit: usize,
}

impl ReplyEncoder {
    /// Well within the format's 32-bit lengths, and within what a store takes as one value.
    pub const LONGEST_BODY: usize = 256 << 20;

    /// Starts a reply whose body will have about `expected` bytes, and may have `limit`.
    pub fn new(status: StatusCode, headers: &HeaderMap, expected: usize, limit: usize) -> Self {
        let limit = limit.min(Self::LONGEST_BODY);
        let mut bytes = Vec::with_capacity(256 + if expected <= limit { expected } else { 0 });
        bytes.put_slice(&[VERSION, WHOLE]);
        bytes.put_u16(status.as_u16());
        put_fields(&mut bytes, headers);
        bytes.put_u32(0);
        Self { body_start: bytes.len(), bytes, limit }
    }

    /// False, with nothing added, if the body would pass the limit.
    pub fn push(&mut self, data: &[u8]) -> bool {
        let fits = self.bytes.len() - self.body_start + data.len() <= self.limit;
        if fits {
            self.bytes.put_slice(data);
        }
        fits
    }

    /// The stored form of the whole reply.
    pub fn whole(mut self, trailers: &HeaderMap) -> Bytes {
        let length = (self.bytes.len() - self.body_start) as u32;
        self.bytes[self.body_start - 4..self.body_start].copy_from_slice(&length.to_be_bytes());
        put_fields(&mut self.bytes, trailers);
        self.bytes.into()
    }

    /// The stored form of a reply that cannot be replayed.
    pub fn status_only(&self) -> Bytes {
        Bytes::copy_from_slice(&[VERSION, STATUS_ONLY, self.bytes[2], self.bytes[3]])
    }
}

fn put_fields(bytes: &mut Vec<u8>, fields: &HeaderMap) {
    for (name, value) in fields.iter().filter(|(name, _)| is_stored(name, fields)) {
        for text in [name.as_ref(), value.as_bytes()] {
            bytes.put_u32(text.len() as u32);
            bytes.put_slice(text);
        }
    }
    bytes.put_u32(0);
}

/// Cookies are credentials, and hop-by-hop fields are about a connection that is gone.
fn is_stored(name: &HeaderName, fields: &HeaderMap) -> bool {
    let never = matches!(
        name.as_str(),
        "set-cookie"
            | "connection"
            | "keep-alive"
            | "proxy-authenticate"
            | "proxy-authentication-info"
            | "proxy-authorization"
            | "proxy-connection"
            | "te"
            | "transfer-encoding"
            | "upgrade"
    );
    let mut named =
        fields.get_all(CONNECTION).iter().flat_map(|list| list.as_bytes().split(|byte| *byte == b','));
    !never && !named.any(|named| named.trim_ascii().eq_ignore_ascii_case(name.as_ref()))
}

impl StoredReply {
    /// Reads what a [`ReplyEncoder`] wrote.
    pub fn decode(mut bytes: Bytes) -> Result<Self, LockError> {
        let reason = match bytes.try_get_u8() {
            Ok(VERSION) => match take_reply(&mut bytes) {
                Some(reply) if bytes.is_empty() => return Ok(reply),
                _ => "is corrupt".into(),
            },
            Ok(version) => format!("has format version {version}, and this build reads version {VERSION}"),
            Err(_) => "is empty".into(),
        };
        Err(LockError::store(format!("a stored reply {reason}")))
    }

    /// The first reply's status.
    pub fn status(&self) -> StatusCode {
        let (Self::Whole { status, .. } | Self::NotReplayable(status)) = self;
        *status
    }
}

/// A reply may hold secrets.
impl fmt::Debug for StoredReply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StoredReply").field("status", &self.status()).finish_non_exhaustive()
    }
}

impl fmt::Debug for ReplyEncoder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReplyEncoder").field("limit", &self.limit).finish_non_exhaustive()
    }
}

fn take_reply(bytes: &mut Bytes) -> Option<StoredReply> {
    let kind = bytes.try_get_u8().ok()?;
    let status = StatusCode::from_u16(bytes.try_get_u16().ok()?).ok()?;
    match kind {
        STATUS_ONLY => Some(StoredReply::NotReplayable(status)),
        WHOLE => {
            let (headers, body, trailers) = (take_fields(bytes)?, take_text(bytes)?, take_fields(bytes)?);
            let trailers = (!trailers.is_empty()).then_some(trailers);
            Some(StoredReply::Whole { status, headers, body, trailers })
        }
        _ => None,
    }
}

fn take_fields(bytes: &mut Bytes) -> Option<HeaderMap> {
    let mut fields = HeaderMap::new();
    loop {
        let name = take_text(bytes)?;
        if name.is_empty() {
            return Some(fields);
        }
        let value = HeaderValue::from_maybe_shared(take_text(bytes)?).ok()?;
        fields.try_append(HeaderName::from_bytes(&name).ok()?, value).ok()?;
    }
}

fn take_text(bytes: &mut Bytes) -> Option<Bytes> {
    let length = bytes.try_get_u32().ok()? as usize;
    (length <= bytes.len()).then(|| bytes.split_to(length))
}
