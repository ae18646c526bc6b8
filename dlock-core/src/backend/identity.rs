//! Who asks for a lock or a claim.

use std::fmt;

use crate::LockError;

/// The random id of one attempt to lock or claim, minted before anything is sent.
///
/// It displays as 32 hex digits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Owner(pub u128);

impl Owner {
    /// A new id.
    pub fn random() -> Self {
        Self(rand::random())
    }

    /// Reads the displayed form.
    pub fn parse(digits: impl AsRef<[u8]>) -> Option<Self> {
        hex::FromHex::from_hex(digits).ok().map(|bytes| Self(u128::from_be_bytes(bytes)))
    }

    /// The displayed form, without an allocation.
    pub fn digits(self) -> [u8; 32] {
        let mut digits = [0; 32];
        hex::encode_to_slice(self.0.to_be_bytes(), &mut digits).expect("16 bytes are 32 digits");
        digits
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(str::from_utf8(&self.digits()).map_err(|_| fmt::Error)?)
    }
}

/// Who is asking, as [`Locker::inspect`](crate::Locker::inspect) shows it.
///
/// It displays as `process|host|label`, which [`Identity::parse`] reads back.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Identity {
    /// The machine's host name.
    pub host: String,
    /// The process id.
    pub process: u32,
    /// The user's label, which may be empty.
    pub label: String,
}

impl Identity {
    pub(crate) const MAX_LABEL_BYTES: usize = 256;

    /// This host and process, with no label.
    pub fn of_this_process() -> Self {
        let host = gethostname::gethostname().to_string_lossy().replace('|', "_");
        Self { host, process: std::process::id(), label: String::new() }
    }

    pub(crate) fn labelled(&self, label: String) -> Result<Self, LockError> {
        if label.len() > Self::MAX_LABEL_BYTES {
            return Err(LockError::config(format!(
                "the label is longer than {} bytes",
                Self::MAX_LABEL_BYTES
            )));
        }
        Ok(Self { host: self.host.clone(), process: self.process, label })
    }

    /// Reads the displayed form.
    pub fn parse(text: &str) -> Option<Self> {
        let (process, rest) = text.split_once('|')?;
        let (host, label) = rest.split_once('|')?;
        Some(Self { host: host.into(), process: process.parse().ok()?, label: label.into() })
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}|{}|{}", self.process, self.host, self.label)
    }
}
