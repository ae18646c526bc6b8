//! What users call to lock: `Locker`, `Guard`, and operating on locks.

mod acquire;
mod cleanup;
mod critical_section;
mod default;
mod guard;
mod lease;
mod list;
mod locker;
#[cfg(feature = "macros")]
#[doc(hidden)]
pub mod macro_support;
mod nesting;
mod operate;
mod overdue;
mod retained;
pub(crate) mod time_limit;
mod turns;
mod write_back;

pub use acquire::Acquire;
#[cfg(feature = "testing")]
pub use default::per_test::TestDefault;
pub use guard::{Guard, Held};
pub use list::List;
pub(crate) use list::check_page_size;
pub use locker::Locker;
#[cfg(any(feature = "postgres", feature = "sqlite"))]
pub(crate) use {lease::Lease, retained::Retained};
