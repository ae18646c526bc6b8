//! A key that is running has no row yet. It is a lock, whose label says what it runs.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use super::store::Keyed;
use crate::{
    LockInfo,
    backend::{Digest, Identity, Origin, Progress, Record, RecordId, RecordInfo, RecordState},
};

pub(super) const PREFIX: &str = "once:";

pub(super) fn lock_name(id: &Digest) -> String {
    format!("{PREFIX}{}", RecordId(*id))
}

pub(super) fn is_lock_name(name: &str) -> bool {
    id_in(name).is_some()
}

fn id_in(name: &str) -> Option<RecordId> {
    hex::FromHex::from_hex(name.strip_prefix(PREFIX)?).ok().map(RecordId)
}

/// The fingerprint, the route and the key, as far as a label has room.
pub(super) fn label(Keyed { fingerprint, origin, .. }: &Keyed) -> String {
    let mut label = [&hex::encode(fingerprint), &origin.route.replace('\t', " "), &*origin.key].join("\t");
    label.truncate((0..=Identity::MAX_LABEL_BYTES).rfind(|&end| label.is_char_boundary(end)).unwrap_or(0));
    label
}

pub(super) fn record(lock: &LockInfo) -> Option<Record> {
    let holder = lock.holders.first()?;
    let identity = holder.identity.as_ref()?;
    let mut parts = identity.label.splitn(3, '\t');
    let fingerprint = hex::FromHex::from_hex(parts.next()?).ok()?;
    let (route, key) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
    let started = SystemTime::now() - holder.held_for.unwrap_or(Duration::ZERO);
    let runner = Arc::new(Identity { label: String::new(), ..identity.clone() });
    Some(Record::new(fingerprint, RecordState::Running, Some(Origin::new(key, route, started, runner))))
}

pub(super) fn info(lock: &LockInfo) -> Option<RecordInfo> {
    Some(RecordInfo::new(id_in(&lock.key)?, Progress::Running, record(lock)?.origin))
}
