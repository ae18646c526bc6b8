//! Where things are kept.
//!
//! A lock is `<prefix><name>`. Every helper key has the byte 0xFF after the prefix, which no UTF-8
//! name contains, so a name can never touch one and an ACL on the prefix covers them all.

use std::{io::Write, sync::LazyLock};

use crc16::{State, XMODEM};

use crate::{LockError, backend::Digest};

pub(super) const SLOTS: u16 = 16384;
const HELPER: u8 = 0xFF;

/// The cluster slot of a key.
pub(crate) fn slot(key: &[u8]) -> u16 {
    let tag = || {
        let rest = &key[key.iter().position(|&byte| byte == b'{')? + 1..];
        Some(&rest[..rest.iter().position(|&byte| byte == b'}')?]).filter(|tag| !tag.is_empty())
    };
    State::<XMODEM>::calculate(tag().unwrap_or(key)) % SLOTS
}

/// For each slot, the lowest number whose digits hash to it. As a tag it puts a helper key in
/// the slot of its lock, whatever braces the lock's name has.
static TAGS: LazyLock<Vec<u32>> = LazyLock::new(|| {
    let mut tags = vec![None; SLOTS.into()];
    let mut missing = SLOTS;
    for number in 0u32.. {
        let tag = &mut tags[usize::from(slot(number.to_string().as_bytes()))];
        if tag.is_none() {
            *tag = Some(number);
            missing -= 1;
        }
        if missing == 0 {
            break;
        }
    }
    tags.into_iter().flatten().collect()
});

pub(crate) struct Keys {
    prefix: String,
    clustered: bool,
}

impl Keys {
    pub(super) fn new(prefix: String, clustered: bool) -> Result<Self, LockError> {
        if clustered && prefix.contains(['{', '}']) {
            return Err(LockError::config("on a cluster the prefix must not contain braces"));
        }
        Ok(Self { prefix, clustered })
    }

    pub(crate) fn prefix(&self) -> &str {
        &self.prefix
    }

    pub(super) fn is_clustered(&self) -> bool {
        self.clustered
    }

    pub(crate) fn lock(&self, name: &str) -> Vec<u8> {
        [self.prefix.as_bytes(), name.as_bytes()].concat()
    }

    pub(super) fn write_lock(&self, key: &mut Vec<u8>, name: &str) {
        key.extend(self.prefix.as_bytes());
        key.extend(name.as_bytes());
    }

    /// The slot of a lock, where slots matter.
    pub(super) fn cluster_slot(&self, name: &str) -> Option<u16> {
        self.clustered.then(|| self.slot_of(name))
    }

    pub(super) fn slot_of(&self, name: &str) -> u16 {
        slot(&self.lock(name))
    }

    /// `<prefix> FF [{tag}] <kind> <name>`
    pub(super) fn write_helper(&self, key: &mut Vec<u8>, slot: Option<u16>, kind: &str, name: &str) {
        key.extend(self.prefix.as_bytes());
        key.push(HELPER);
        if let Some(slot) = slot {
            _ = write!(key, "{{{}}}", TAGS[usize::from(slot)]);
        }
        key.extend(kind.as_bytes());
        key.extend(name.as_bytes());
    }

    pub(crate) fn helper(&self, slot: Option<u16>, kind: &str, name: &str) -> Vec<u8> {
        let mut key = Vec::with_capacity(self.prefix.len() + kind.len() + name.len() + 12);
        self.write_helper(&mut key, slot, kind, name);
        key
    }

    /// The sorted set of when a slot's keys end, on a server that would evict them for a time to live.
    pub(super) fn deadlines(&self, slot: u16) -> Vec<u8> {
        self.helper(Some(slot), "deadlines", "")
    }

    pub(super) fn deadlines_of(&self, key: &[u8]) -> Vec<u8> {
        self.deadlines(slot(key))
    }

    pub(super) fn record(&self, digest: &Digest) -> Vec<u8> {
        let mut key = Vec::with_capacity(self.prefix.len() + 72);
        self.write_helper(&mut key, None, "record:", "");
        let start = key.len();
        key.resize(start + 64, 0);
        hex::encode_to_slice(digest, &mut key[start..]).expect("32 bytes are 64 digits");
        key
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn slots_are_those_of_the_cluster_specification() {
        assert_eq!(slot(b"123456789"), 0x31C3);
        assert_eq!(slot(b"a{123456789}{b}"), 0x31C3);
    }

    proptest! {
        #![proptest_config(crate::properties::seeded())]

        #[test]
        fn a_helper_is_in_its_locks_slot_and_is_nobodys_lock(name in "[ab{}\u{ff}]{1,8}") {
            let keys = Keys::new("lock:".into(), true).unwrap();
            let helper = keys.helper(keys.cluster_slot(&name), "line:", &name);
            prop_assert_eq!(slot(&helper), slot(&keys.lock(&name)));
            prop_assert!(helper.starts_with(b"lock:") && str::from_utf8(&helper).is_err());
        }
    }
}
