//! Tair, which speaks the Redis protocol and adds the versioned value TairString.
//!
//! Its `version` strategy is Redis's `poll`, with a TairString for the lock and another for the tokens.

mod counter;

use redis::cmd;

use self::counter::Counter;
use super::{
    client::Client,
    poll::{Polling, Recipe},
};
use crate::{
    LockError,
    backend::{Backend, Backoff, Owner, retry},
};

static VERSION: Recipe = Recipe::new(include_str!("version.lua"));

pub(super) async fn connect(client: Client, backoff: Backoff) -> Result<Box<dyn Backend>, LockError> {
    let key = client.keys().lock(&Owner::random().to_string());
    let probe = cmd("EXGET").arg(&key).take();
    match retry("connect", client.timeout(), || client.ask(&key, &probe)).await {
        Err(LockError::Store(reason)) if reason.contains("unknown command") => {
            Err(LockError::config("the server has no TairString (EXGET is unknown); use `redis://`"))
        }
        Err(error) => Err(error),
        Ok(_) => Ok(Box::new(Polling::new(client, &VERSION, Counter::default(), backoff))),
    }
}
