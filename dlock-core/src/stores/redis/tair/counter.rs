//! Fencing tokens from one TairString for all names. It may be on another shard than the lock.

use parking_lot::Mutex;
use redis::{ToRedisArgs, cmd};

use super::super::{
    client::{Client, Reply},
    poll::Tokens,
};
use crate::LockError;

/// Callers that raise the counter at the same time must not add up.
const MAX_OVERSHOOT: u64 = 1000;

#[derive(Default)]
pub(super) struct Counter {
    /// The server's time in microseconds when the session with this id was first used.
    session_began: Mutex<Option<(u64, u64)>>,
}

async fn ask(client: &Client, name: &str, arguments: impl ToRedisArgs) -> Result<Reply, LockError> {
    let key = client.keys().helper(None, "tair-token", "");
    client.ask(&key, cmd(name).arg(&key).arg(arguments)).await
}

impl Tokens for Counter {
    const ARE_DRAWN_IN_THE_SCRIPT: bool = false;

    /// Core uses a grant only within its lease, so the token is drawn while the lock is held.
    async fn token(&self, client: &Client, granted: &Reply) -> Result<u64, LockError> {
        self.raise(client, granted.session.id, 1).await
    }

    async fn draw(&self, client: &Client, name: &str, count: u64) -> Result<u64, LockError> {
        let session = client.session(|| client.keys().lock(name))?;
        let last = self.raise(client, session.id, count).await?;
        session.replicated().await.map(|()| last)
    }
}

impl Counter {
    /// The counter is first raised to the server's clock whenever it may have been lost or rolled back.
    async fn raise(&self, client: &Client, session: u64, count: u64) -> Result<u64, LockError> {
        let known = self.session_began.lock().filter(|(id, _)| *id == session);
        let mut floor = match known {
            Some((_, began)) => began,
            None => self.read_clock(client, session).await?,
        };
        for _ in 0..8 {
            floor = floor.max(client.token_floor());
            let next = ask(client, "EXINCRBY", (count, "XX")).await?;
            if next.session.id != session {
                break;
            }
            match next.read::<Option<u64>>()? {
                Some(last) if last + 1 >= floor + count => return Ok(last),
                Some(last) if last >= floor => {}
                // An overflow means that someone else has raised it.
                Some(low) => {
                    _ = ask(client, "EXINCRBY", (floor - low, "XX", "MAX", floor + MAX_OVERSHOOT)).await
                }
                None => {
                    floor = floor.max(self.read_clock(client, session).await?);
                    ask(client, "EXSET", (floor, "NX")).await?;
                }
            }
        }
        Err(LockError::unavailable("the token counter changed servers or would not rise"))
    }

    async fn read_clock(&self, client: &Client, session: u64) -> Result<u64, LockError> {
        let (seconds, micros): (u64, u64) = client.ask(b"", &cmd("TIME")).await?.read()?;
        let now = seconds * 1_000_000 + micros;
        *self.session_began.lock() = Some((session, now));
        Ok(now)
    }
}
