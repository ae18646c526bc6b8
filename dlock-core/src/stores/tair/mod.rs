//! Tair, which speaks the Redis protocol and adds the versioned value TairString.

mod version;

pub(super) use version::Versioned;
