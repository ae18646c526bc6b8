//! Lock names as znode paths.

use percent_encoding::{percent_decode_str, percent_encode_byte};

use crate::{LockError, backend::Owner};

const MAX_PREFIX_BYTES: usize = 1024;
/// The server's own subtree, under the root.
const RESERVED: &str = "zookeeper";

pub(super) struct Paths {
    /// Without a final slash, so empty for the root.
    chroot: String,
    prefix: String,
}

impl Paths {
    pub(super) fn new(segments: &[String], prefix: String) -> Result<Self, LockError> {
        let config = |reason: &str| Err(LockError::config(reason));
        let is_bad = |part: &String| is_relative(part) || !part.chars().all(is_legal);
        if segments.iter().any(is_bad) {
            return config("the chroot has `.`, `..` or a character that ZooKeeper refuses in a path");
        }
        if segments.first().is_some_and(|first| first == RESERVED) {
            return config("the chroot must not be under /zookeeper, which is the server's own");
        }
        if prefix.len() > MAX_PREFIX_BYTES {
            return config(&format!("the prefix is longer than {MAX_PREFIX_BYTES} bytes"));
        }
        Ok(Self { chroot: segments.iter().flat_map(|part| ["/", part]).collect(), prefix })
    }

    pub(super) fn root(&self) -> &str {
        if self.chroot.is_empty() { "/" } else { &self.chroot }
    }

    pub(super) fn lock(&self, key: &str) -> String {
        format!("{}/{}", self.chroot, self.encode(key))
    }

    /// A path that no lock has, since `%p` is no escape.
    pub(super) fn probe(&self) -> String {
        format!("{}/%probe-{}", self.chroot, Owner::random())
    }

    /// The key whose lock is this child of the root.
    pub(super) fn key_of(&self, child: &str) -> Option<String> {
        let name = percent_decode_str(child).decode_utf8().ok()?;
        let key = name.strip_prefix(&self.prefix)?;
        (!key.is_empty() && self.encode(key) == child).then(|| key.into())
    }

    fn encode(&self, key: &str) -> String {
        let name = [&self.prefix, key].concat();
        let is_taken = is_relative(&name) || (self.chroot.is_empty() && name == RESERVED);
        let mut encoded = String::with_capacity(name.len());
        for (index, character) in name.char_indices() {
            if is_legal(character) && character != '%' && !(is_taken && index == 0) {
                encoded.push(character);
            } else {
                encoded.extend(character.encode_utf8(&mut [0; 4]).bytes().map(percent_encode_byte));
            }
        }
        encoded
    }
}

fn is_relative(segment: &str) -> bool {
    matches!(segment, "." | "..")
}

fn is_legal(character: char) -> bool {
    !(character == '/'
        || character.is_control()
        || matches!(character, '\u{e000}'..='\u{f8ff}' | '\u{fff0}'..))
}
