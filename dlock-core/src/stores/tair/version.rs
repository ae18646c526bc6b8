//! The `version` strategy, in native commands.
//!
//! Versions restart at 1 when a key is made anew, so a plain version would let a stale holder
//! delete its successor's lock. Each lock therefore starts at a version drawn from its owner's id.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use parking_lot::Mutex;
use redis::{Cmd, Value, cmd};
use tokio::sync::watch;

use crate::{
    LockError,
    backend::{
        Answer, Backend, Backoff, Grant, LockInfo, Owner, Page, RecordStore, Request, batch::Grouping, poll,
        retry,
    },
    stores::redis::{
        client::{Client, Reply, millis},
        entry,
        records::RedisRecords,
        scan,
    },
};

const REVOKED: &[u8] = b"!";
/// Callers that raise the counter at the same time must not add up.
const MAX_OVERSHOOT: u64 = 1000;

pub(crate) struct Versioned {
    client: Client,
    backoff: Backoff,
    records: Arc<RedisRecords>,
    /// The server's time in microseconds when the session with this id was first used.
    session_began: Mutex<Option<(u64, u64)>>,
}

/// Between 2^61 and 2^62, with room for every renewal to add one.
fn first_version(owner: Owner) -> u64 {
    (owner.0 as u64 >> 3) | 1 << 61
}

fn wall_clock_millis() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, millis)
}

/// One lock's key.
struct Cell<'a> {
    client: &'a Client,
    key: Vec<u8>,
}

impl<'a> Cell<'a> {
    fn new(client: &'a Client, name: &str) -> Self {
        Self { client, key: client.keys().lock(name) }
    }

    async fn ask(
        &self,
        name: &str,
        arguments: impl FnOnce(&mut Cmd) -> &mut Cmd,
    ) -> Result<Reply, LockError> {
        self.client.ask(&self.key, arguments(cmd(name).arg(&self.key))).await
    }

    async fn get(&self) -> Result<Option<(Vec<u8>, u64)>, LockError> {
        self.ask("EXGET", |get| get).await?.read()
    }

    async fn get_own(&self, owner: Owner) -> Result<Option<(Vec<u8>, u64)>, LockError> {
        Ok(self.get().await?.filter(|(value, _)| value.starts_with(owner.to_string().as_bytes())))
    }

    async fn ttl(&self) -> Result<i64, LockError> {
        self.ask("PTTL", |ttl| ttl).await?.read()
    }

    /// Unlike a put, this never brings back a key that has expired.
    async fn swap(&self, value: &[u8], version: u64, ttl: u64) -> Result<Reply, LockError> {
        let reply = self.ask("EXCAS", |swap| swap.arg(value).arg(version).arg("PX").arg(ttl)).await?;
        match reply.value.as_sequence() {
            Some([Value::Okay, ..]) => Ok(reply),
            _ => Err(LockError::unavailable("the lock changed between two commands")),
        }
    }

    /// False if the key has another version.
    async fn delete(&self, version: u64) -> Result<bool, LockError> {
        Ok(self.ask("EXCAD", |delete| delete.arg(version)).await?.read::<i64>()? != 0)
    }
}

impl Versioned {
    pub(crate) async fn connect(client: Client, backoff: Backoff) -> Result<Self, LockError> {
        let probe = Cell::new(&client, &Owner::random().to_string());
        match retry("connect", client.timeout(), || probe.get()).await {
            Err(LockError::Store(reason)) if reason.contains("unknown command") => {
                Err(LockError::config("the server has no TairString (EXGET is unknown); use `redis://`"))
            }
            Err(error) => Err(error),
            Ok(_) => Ok(Self {
                records: RedisRecords::start(&client, Grouping::Apart),
                client,
                backoff,
                session_began: Mutex::default(),
            }),
        }
    }

    async fn attempt(&self, request: &Request) -> Result<Option<Grant>, LockError> {
        self.client.may_grant(&request.key)?;
        let (cell, lease) = (Cell::new(&self.client, &request.key), millis(request.lease));
        let mut value = entry::plain(request.owner, request);
        value.extend(format!("|{}", wall_clock_millis()).bytes());
        let version = first_version(request.owner);
        let mut put = cell
            .ask("EXSET", |put| put.arg(&value).arg("NX").arg("ABS").arg(version).arg("PX").arg(lease))
            .await?;
        if put.value == Value::Nil {
            // An earlier attempt's reply may have been lost.
            let Some((_, version)) = cell.get_own(request.owner).await? else {
                return put.session.may_say_busy().map(|()| None);
            };
            put = cell.swap(&value, version, lease).await?;
        }
        // Core uses a grant only within its lease, so the token was drawn while the lock was held.
        let token = self.next_token(put.session.id).await?;
        self.client.grant(&put, token, request).await.map(Some)
    }

    /// The counter is raised to the server's clock whenever it may have been lost or rolled back.
    async fn next_token(&self, session: u64) -> Result<u64, LockError> {
        let counter = Cell { client: &self.client, key: self.client.keys().helper(None, "tair-token", "") };
        let known = self.session_began.lock().filter(|(id, _)| *id == session);
        let mut floor = match known {
            Some((_, began)) => began,
            None => self.read_clock(session).await?,
        };
        for _ in 0..8 {
            floor = floor.max(self.client.token_floor());
            let next = counter.ask("EXINCRBY", |add| add.arg(1).arg("XX")).await?;
            if next.session.id != session {
                break;
            }
            match next.read::<Option<u64>>()? {
                Some(token) if token >= floor => return Ok(token),
                Some(low) => {
                    let raise = counter.ask("EXINCRBY", |add| {
                        add.arg(floor - low).arg("XX").arg("MAX").arg(floor + MAX_OVERSHOOT)
                    });
                    // An overflow means that someone else has raised it.
                    _ = raise.await;
                }
                None => {
                    floor = floor.max(self.read_clock(session).await?);
                    counter.ask("EXSET", |put| put.arg(floor).arg("NX")).await?;
                }
            }
        }
        Err(LockError::unavailable("the token counter changed servers or would not rise"))
    }

    async fn read_clock(&self, session: u64) -> Result<u64, LockError> {
        let (seconds, micros): (u64, u64) = self.client.ask(b"", &cmd("TIME")).await?.read()?;
        let now = seconds * 1_000_000 + micros;
        *self.session_began.lock() = Some((session, now));
        Ok(now)
    }

    async fn describe(&self, name: &str) -> Result<Option<(LockInfo, Vec<u8>, u64)>, LockError> {
        let cell = Cell::new(&self.client, name);
        let Some((value, version)) = cell.get().await? else { return Ok(None) };
        let lock =
            entry::describe(name, (wall_clock_millis(), None, vec![(value.clone(), cell.ttl().await?)]));
        Ok(lock.map(|lock| (lock, value, version)))
    }
}

impl Backend for Versioned {
    fn acquire<'a>(&'a self, request: &'a Arc<Request>) -> Answer<'a, Grant> {
        Box::pin(poll(request, &self.backoff, || self.attempt(request)))
    }

    fn renew<'a>(&'a self, request: &'a Arc<Request>, lease: Duration) -> Answer<'a, Option<Duration>> {
        Box::pin(async move {
            let cell = Cell::new(&self.client, &request.key);
            let own = cell.get_own(request.owner).await?.filter(|(value, _)| !value.ends_with(REVOKED));
            let Some((value, version)) = own else { return Ok(None) };
            cell.swap(&value, version, millis(lease)).await?.session.replicated().await.map(|()| Some(lease))
        })
    }

    fn release(&self, request: &Arc<Request>) -> Answer<'static, ()> {
        let (client, request) = (self.client.clone(), request.clone());
        Box::pin(async move {
            let cell = Cell::new(&client, &request.key);
            let mut version = first_version(request.owner);
            while !cell.delete(version).await?
                && let Some((_, renewed)) = cell.get_own(request.owner).await?
            {
                version = renewed;
            }
            Ok(())
        })
    }

    fn inspect<'a>(&'a self, key: &'a str) -> Answer<'a, Option<LockInfo>> {
        Box::pin(async move { Ok(self.describe(key).await?.map(|(lock, ..)| lock)) })
    }

    fn health(&self) -> Answer<'_, ()> {
        Box::pin(self.client.health())
    }

    fn list<'a>(&'a self, prefix: &'a str, cursor: Option<&'a str>, limit: usize) -> Answer<'a, Page> {
        Box::pin(scan::list(self, &self.client, prefix, cursor, limit))
    }

    fn revoke<'a>(&'a self, key: &'a str, owners: &'a [Option<Owner>]) -> Answer<'a, ()> {
        Box::pin(async move {
            let Some((lock, value, version)) = self.describe(key).await? else { return Ok(()) };
            let (cell, holder) = (Cell::new(&self.client, key), &lock.holders[0]);
            match holder.lease_left {
                _ if !owners.contains(&holder.owner) => Ok(()),
                _ if holder.owner.is_none() => cell.delete(version).await.map(drop),
                Some(left) if !value.ends_with(REVOKED) => {
                    let ttl = (millis(left) + 1).min(entry::lease(&value).unwrap_or(u64::MAX));
                    cell.swap(&[&value, REVOKED].concat(), version, ttl).await.map(drop)
                }
                _ => Ok(()),
            }
        })
    }

    fn doubts(&self) -> Option<watch::Receiver<()>> {
        Some(self.client.doubts())
    }

    fn data_losses(&self) -> Option<watch::Receiver<()>> {
        Some(self.client.data_losses())
    }

    fn records(&self) -> Option<Arc<dyn RecordStore>> {
        Some(self.records.clone())
    }
}
