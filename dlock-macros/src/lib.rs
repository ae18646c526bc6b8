//! The procedural macros of dlock-core.
