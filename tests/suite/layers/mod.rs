//! The tower layers: in this process on the memory store, and in two server processes on Redis.

mod answers;
mod bodies;
mod context;
mod duplicates;
mod idempotency;
mod keys;
mod lock;
mod lock_failures;
mod nested;
mod never_ran;
mod processes;
mod properties;
mod rejections;
mod settling;
mod spelling;
mod streams;
mod stuck;
mod support;
mod test_store;
