//! Errors as HTTP replies.

mod problem;

pub use problem::{LockFailure, Problem};
