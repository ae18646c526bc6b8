//! Taking a lock and a record as an application would, under names that no application uses.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use dlock_core::{
    LockError, Locker,
    backend::Owner,
    records::{
        Claimed, KeyKind, Records, record_id, scope_digest,
        sql::{Dialect, SqlRecords},
    },
};

use super::Finding;
use crate::records::Source;

const ROUTE: &str = "dlockctl check";
/// How long a trial's record stays, if it cannot be taken back.
const RETENTION: Duration = Duration::from_secs(30);

pub(super) async fn lock(locker: &Locker) -> Result<Finding> {
    let key = format!("dlockctl-check:{}", Owner::random());
    let first = locker.lock(&key).await?;
    match locker.try_lock(&key).await {
        Err(LockError::Busy { .. }) => {}
        Err(error) => return Err(error.into()),
        Ok(_) => bail!("the store granted one lock twice"),
    }
    let token = first.token();
    first.release().await?;
    let second = locker.lock(&key).await?;
    ensure!(second.token() > token, "the store's fencing tokens do not rise");
    second.release().await?;
    Ok(Finding::Tested(
        "A lock was granted, refused to a second caller, and granted again with a higher token.",
    ))
}

pub(super) async fn record(source: &Source) -> Result<Finding> {
    let key = Owner::random().to_string();
    match source {
        Source::Store(records) => in_store(records.clone().retention(RETENTION)?, &key).await,
        Source::Postgres(records) => in_database(records.clone().retention(RETENTION)?, &key).await,
        Source::Sqlite(records) => in_database(records.clone().retention(RETENTION)?, &key).await,
    }
}

async fn in_store(records: Records, key: &str) -> Result<Finding> {
    let id = record_id(KeyKind::Job, scope_digest([ROUTE]), key);
    let claim = || records.claim_named(id, id, key, ROUTE);
    let Claimed::New(first) = claim().await? else { bail!("the store has a record of an unused key") };
    ensure!(matches!(claim().await?, Claimed::Existing(_)), "the store let one key be claimed twice");
    first.free().await;
    ensure!(records.get(&id).await?.is_none(), "the store kept a record that was freed");
    Ok(Finding::Tested("An idempotency key was claimed, refused to a second caller, and freed."))
}

async fn in_database<DB: Dialect>(records: SqlRecords<DB>, key: &str) -> Result<Finding> {
    let run = || records.once(ROUTE, key, async |_| Ok::<_, LockError>(()));
    ensure!((run().await?, run().await?) == (Some(()), None), "the database did not run one key once");
    Ok(Finding::Tested("An idempotency key was committed in the database, and did not run again."))
}
