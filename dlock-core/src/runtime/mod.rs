//! What runs beside the callers: renewal, detached work, limits and telemetry.

mod detach;
pub(crate) mod journal;
pub(crate) mod observer;
pub(crate) mod renewal;
pub(crate) mod telemetry;
mod workload;

pub use detach::Detached;
pub use observer::{LockObserver, Observed};
pub(crate) use workload::Workload;
