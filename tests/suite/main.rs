//! Every test, in one binary.

mod attribute;
mod layers;
mod memory;
mod service;
mod zookeeper;
