//! A record as a Redis string. docs/contributing/record-format.md gives the layout.

use std::{
    io::Write,
    sync::Arc,
    time::{Duration, SystemTime},
};

use bytes::{BufMut, Bytes};
use redis::Value;

use super::super::client::millis;
use crate::{
    LockError,
    backend::{ClaimRequest, Identity, Origin, Owner, Record, RecordState},
};

/// The start of a claim's value, which says whose it is.
pub(super) fn write_owner(text: &mut Vec<u8>, claim: &ClaimRequest) {
    text.put_slice(b"2R");
    text.put_slice(&claim.fingerprint);
    text.put_slice(&claim.owner.digits());
}

pub(super) fn write_running(text: &mut Vec<u8>, claim: &ClaimRequest) {
    write_owner(text, claim);
    _ = write!(text, "{:011}", millis(claim.retention));
    write_origin(text, claim.origin.as_deref());
}

pub(super) fn write_done(text: &mut Vec<u8>, claim: &ClaimRequest, reply: &[u8]) {
    text.put_slice(b"2D");
    text.put_slice(&claim.fingerprint);
    write_origin(text, claim.origin.as_deref());
    text.put_slice(reply);
}

fn write_origin(text: &mut Vec<u8>, origin: Option<&Origin>) {
    text.put_slice(b"0000");
    let Some(Origin { key, route, started, runner, .. }) = origin else { return };
    let start = text.len();
    text.put_u64(started.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis() as u64);
    for field in [key, route] {
        text.put_u16(field.len() as u16);
        text.put_slice(field.as_bytes());
    }
    _ = write!(text, "{runner}");
    let length = text.len() - start;
    _ = write!(&mut text[start - 4..start], "{length:04}");
}

/// Reads a value and its time to live.
pub(super) fn decode(found: Value) -> Result<Record, LockError> {
    let corrupt = || LockError::store("an idempotency record is corrupt");
    let (value, ttl): (Vec<u8>, i64) = redis::from_redis_value(found).map_err(|_| corrupt())?;
    if matches!(value.first(), Some(b'3'..=b'9')) {
        return Err(LockError::store("an idempotency record is of a later format version"));
    }
    parse(&value.into(), ttl).ok_or_else(corrupt)
}

fn parse(value: &Bytes, ttl: i64) -> Option<Record> {
    let (kind, rest) = value.split_first_chunk()?;
    let (&fingerprint, rest) = rest.split_first_chunk()?;
    let claim = |owner, retention| {
        // No time to live means that another client has spared it.
        let has_lease = ttl > number(retention)? || ttl == -1;
        let (owner, is_alive) = (Owner::parse(owner)?, has_lease && kind[1] == b'R');
        Some(if is_alive { RecordState::Running } else { RecordState::Unknown(owner) })
    };
    let (state, origin) = match kind {
        b"1D" => (RecordState::Done(value.slice_ref(rest)), None),
        b"1R" => (claim(rest.get(..32)?, rest.get(32..)?)?, None),
        b"2D" => {
            split_origin(rest).map(|(origin, reply)| (RecordState::Done(value.slice_ref(reply)), origin))?
        }
        b"2R" | b"2U" => (claim(rest.get(..32)?, rest.get(32..43)?)?, split_origin(rest.get(43..)?)?.0),
        _ => return None,
    };
    Some(Record::new(fingerprint, state, origin))
}

fn split_origin(bytes: &[u8]) -> Option<(Option<Origin>, &[u8])> {
    let (length, bytes) = bytes.split_at_checked(4)?;
    let (origin, rest) = bytes.split_at_checked(number(length)?)?;
    if origin.is_empty() {
        return Some((None, rest));
    }
    let (&started, origin) = origin.split_first_chunk()?;
    let started = SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(u64::from_be_bytes(started)))?;
    let (key, origin) = split_text(origin)?;
    let (route, runner) = split_text(origin)?;
    let runner = Arc::new(Identity::parse(str::from_utf8(runner).ok()?)?);
    Some((Some(Origin::new(key, route, started, runner)), rest))
}

fn split_text(bytes: &[u8]) -> Option<(&str, &[u8])> {
    let (&length, bytes) = bytes.split_first_chunk()?;
    let (text, rest) = bytes.split_at_checked(u16::from_be_bytes(length).into())?;
    Some((str::from_utf8(text).ok()?, rest))
}

fn number<T: std::str::FromStr>(digits: &[u8]) -> Option<T> {
    str::from_utf8(digits).ok()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;

    fn read(value: Vec<u8>) -> Result<Record, LockError> {
        decode(Value::Array(vec![Value::BulkString(value), Value::Int(i64::MAX)]))
    }

    proptest! {
        #![proptest_config(crate::properties::seeded())]

        #[test]
        fn any_bytes_are_a_record_or_an_error(start in "[0123][RDUx]", rest in vec(any::<u8>(), 0..80)) {
            match read([start.as_bytes(), &rest].concat()) {
                Ok(Record { fingerprint, state: RecordState::Done(reply), .. }) => {
                    prop_assert_eq!((start.as_str(), [&fingerprint, &reply[..]].concat()), ("1D", rest));
                }
                Ok(_) => prop_assert_eq!(start, "1R"),
                Err(error) => prop_assert!(error.code() == "store" && (start != "1D" || rest.len() < 32)),
            }
        }

        #[test]
        fn any_origin_is_read_back_and_none_that_is_cut_short(
            key in "[a|é\n0]{0,9}", route in ".{0,9}", reply in vec(any::<u8>(), 0..9), cut in 1..20usize,
        ) {
            let started = SystemTime::UNIX_EPOCH + Duration::from_millis(7);
            let origin = Origin::new(key, route, started, Arc::new(Identity::parse("1|host|a|b").unwrap()));
            let claim = ClaimRequest { origin: Some(Arc::new(origin.clone())), ..ClaimRequest::new([1; 32], [2; 32]) };
            let (mut running, mut done) = (Vec::new(), Vec::new());
            write_running(&mut running, &claim);
            write_done(&mut done, &claim, &reply);
            prop_assert!(read(running[..running.len() - cut].to_vec()).is_err());
            prop_assert_eq!(read(running), Ok(Record::new([2; 32], RecordState::Running, Some(origin.clone()))));
            prop_assert_eq!(read(done), Ok(Record::new([2; 32], RecordState::Done(reply.into()), Some(origin))));
        }
    }
}
