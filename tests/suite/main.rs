//! Every test, in one binary.

mod attribute;
mod layers;
mod memory;
mod redis;
mod service;
mod zookeeper;
