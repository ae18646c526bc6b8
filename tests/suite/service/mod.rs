//! The order service, as real processes on real stores.

mod browser;
mod input;
mod operating;
mod purchases;
mod scenarios;
mod shop;
mod stores;
mod webdriver;
