//! What runs beside the callers: renewal, detached work, limits and telemetry.

pub(crate) mod context;
mod detach;
mod errand;
pub(crate) mod journal;
pub(crate) mod observer;
mod own_runtime;
pub(crate) mod renewal;
mod schedule;
pub(crate) mod telemetry;
mod workload;

pub use detach::Detached;
pub(crate) use errand::see_through;
pub use observer::{LockObserver, Observed};
pub(crate) use own_runtime::OwnRuntime;
pub(crate) use workload::Workload;
