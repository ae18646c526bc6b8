//! Inspecting and revoking, a page of holders at a time.

use std::collections::{BTreeMap, HashSet};

use redis::{Cmd, ToRedisArgs};

use super::super::{
    client::{Client, Reply, Script},
    entry::{self, Inspection},
};
use crate::{
    LockError,
    backend::{LockInfo, Owner},
};

static SCRIPT: Script = Script::new(include_str!("operate.lua"));

pub(super) async fn inspect(client: &Client, name: &str) -> Result<Option<LockInfo>, LockError> {
    // A holder may be on two pages.
    let (mut holders, mut cursor) = (BTreeMap::new(), 0);
    loop {
        let (now, waiters, values) = page(client, name, &mut cursor).await?;
        holders.extend(values);
        if cursor == 0 {
            return Ok(entry::describe(name, (now, waiters, holders.into_iter().collect())));
        }
    }
}

pub(super) async fn revoke(client: &Client, name: &str, owners: &[Option<Owner>]) -> Result<(), LockError> {
    let (owners, mut cursor) = (owners.iter().copied().collect::<HashSet<_>>(), 0);
    // It is fenced, since another library's next holder may look like its last.
    let epoch_key = client.epoch().key(client.keys(), client.keys().cluster_slot(name));
    loop {
        let values = page(client, name, &mut cursor).await?.2.into_iter().map(|(value, _)| value);
        let doomed: Vec<_> = values.filter(|value| owners.contains(&entry::owner(value))).collect();
        if !doomed.is_empty() {
            run(client, name, Some(&epoch_key), ("revoke", client.epoch().current(), doomed)).await?;
        }
        if cursor == 0 {
            return Ok(());
        }
    }
}

async fn page(client: &Client, name: &str, cursor: &mut u64) -> Result<Inspection, LockError> {
    let (now, waiters, values, next) = run(client, name, None, ("inspect", *cursor)).await?.read()?;
    *cursor = next;
    Ok((now, waiters, values))
}

async fn run(
    client: &Client,
    name: &str,
    epoch_key: Option<&Vec<u8>>,
    arguments: impl ToRedisArgs,
) -> Result<Reply, LockError> {
    let (lock, line_keys) = (client.keys().lock(name), super::line_keys(client.keys(), name));
    let mut rest = Cmd::new();
    rest.arg(2 + line_keys.len()).arg(&lock).arg(epoch_key.unwrap_or(&lock)).arg(&line_keys).arg(arguments);
    client.eval_with(&SCRIPT, &lock, rest).await
}
