//! Looking at locks, and sweeping up after crashed clients.

use std::{sync::Arc, time::Duration};

use sqlx::{Row, postgres::PgRow};
use tokio::time::sleep;

use super::{
    Postgres,
    call::{Call, Columns},
    link::Link,
    server::Server,
};
use crate::{
    LockError,
    backend::{Holder, Identity, LockInfo, Page, ServerInfo, Shape, count_failure},
};

impl Postgres {
    pub(super) async fn page(
        &self,
        prefix: &str,
        cursor: Option<&str>,
        limit: usize,
    ) -> Result<Page, LockError> {
        let cursor = cursor.map(hex::decode).transpose();
        let after = cursor.map_err(|_| LockError::config("the cursor is not from an earlier page"))?;
        let first = after.map(|name| [&name, &b"\0"[..]].concat()).unwrap_or_default().max(prefix.into());
        // No text has the byte 0xFF.
        let mut locks = self.locks_between(&first, &[prefix.as_bytes(), b"\xFF"].concat(), limit).await?;
        let next = locks.last().filter(|_| locks.len() == limit).map(|last| hex::encode(&last.key));
        locks.retain(is_in_use);
        Ok(Page::new(locks, next))
    }

    pub(super) async fn lock_named(&self, name: &str) -> Result<Option<LockInfo>, LockError> {
        let locks = self.locks_between(name.as_bytes(), &[name.as_bytes(), b"\0"].concat(), 1).await?;
        Ok(locks.into_iter().find(is_in_use))
    }

    pub(super) async fn primary(&self) -> Result<ServerInfo, LockError> {
        let setting = async |name: &'static str| -> Result<String, LockError> {
            let rows = self.bulk.call(Call::unfenced("current_setting").value(name)).await?.rows;
            Ok(rows.first().ok_or_else(LockError::no_answer)?.try_get(0)?)
        };
        let (fsync, standbys) = (setting("fsync").await?, setting("synchronous_standby_names").await?);
        Ok(ServerInfo::new("the primary", Some(fsync == "on"), Some(!standbys.is_empty())))
    }

    async fn locks_between(
        &self,
        first: &[u8],
        end: &[u8],
        limit: usize,
    ) -> Result<Vec<LockInfo>, LockError> {
        let call = Call::unfenced("dlock_list").value(self.server.key(first)).value(self.server.key(end));
        let mut locks: Vec<LockInfo> = Vec::new();
        for row in self.bulk.call(call.value(limit)).await?.rows {
            let name = String::from_utf8_lossy(self.server.name(&row.unhex(0)?)).into_owned();
            let mut lock = match locks.pop_if(|last| last.key == name) {
                Some(lock) => lock,
                None => {
                    let waiters = row.try_get::<i64, _>(2)?.try_into().ok();
                    LockInfo::new(name, shape(row.try_get(1)?), Vec::new(), waiters)
                }
            };
            lock.holders.extend(holder(&row)?);
            locks.push(lock);
        }
        Ok(locks)
    }
}

fn is_in_use(lock: &LockInfo) -> bool {
    !lock.holders.is_empty() || lock.waiters != Some(0)
}

fn shape(number: i32) -> Shape {
    match number {
        0 => Shape::Exclusive,
        ..0 => Shape::Shared,
        permits => Shape::Permits(permits.unsigned_abs()),
    }
}

fn holder(row: &PgRow) -> Result<Option<Holder>, LockError> {
    let owner @ Some(_) = row.owner(3)? else { return Ok(None) };
    let identity = Identity::parse(&row.text(4)?);
    Ok(Some(Holder { owner, identity, held_for: row.millis(5)?, lease_left: row.millis(6)? }))
}

/// This is also the heartbeat: it keeps the `Locker`'s lease known to the server, notices a failover,
/// and ends an outage of the link.
pub(super) async fn sweep(server: Arc<Server>, link: Link) {
    let interval = (server.lease / 4).min(Duration::from_millis(2500));
    // Short-lived processes must not all visit the same part of the table.
    for turn in i64::from(rand::random::<u32>()).. {
        let reply = link.call(Call::fenced("dlock_sweep").value(turn)).await;
        let pause = match reply.inspect_err(|error| count_failure("sweep", error)) {
            Ok(reply) if reply.rows.iter().any(|row| row.try_get(0).unwrap_or(false)) => interval / 100,
            Ok(_) => interval,
            Err(_) => interval / 25,
        };
        sleep(pause).await;
    }
}
