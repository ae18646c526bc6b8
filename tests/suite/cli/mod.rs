//! `dlockctl`, as a real process on real stores.

mod check;
mod input;
mod locks;
mod records;
mod run;
mod stopping;
mod support;
