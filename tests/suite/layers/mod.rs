//! The tower layers: in this process on the memory store, and in two server processes on Redis.

mod bodies;
mod duplicates;
mod idempotency;
mod keys;
mod lock;
mod nested;
mod processes;
mod properties;
mod rejections;
mod settling;
mod streams;
mod support;
