//! Reading rows of the SQL type `dlock_record`.

use std::{sync::Arc, time::UNIX_EPOCH};

use base64::{Engine, prelude::BASE64_STANDARD};
use sqlx::{Row, postgres::PgRow};

use super::super::call::Columns;
use crate::{
    LockError,
    backend::{Digest, Identity, Origin, Record, RecordId, RecordInfo, RecordState},
};

const OUTCOME: usize = 0;
const ID: usize = 1;
const FINGERPRINT: usize = 2;
const OWNER: usize = 3;
const KEY: usize = 4;
const ROUTE: usize = 5;
const STARTED: usize = 6;
const RUNNER: usize = 7;
const REPLY: usize = 8;

pub(super) enum Outcome {
    Yes,
    No,
    Paused,
    /// The batch's answer had no room for this record's reply.
    Large,
    Found(Record),
}

fn unreadable() -> LockError {
    LockError::store("a row of dlock_claims cannot be read")
}

pub(super) fn outcome(row: &PgRow) -> Result<Outcome, LockError> {
    Ok(match row.try_get(OUTCOME)? {
        "yes" => Outcome::Yes,
        "no" => Outcome::No,
        "paused" => Outcome::Paused,
        "large" => Outcome::Large,
        _ => Outcome::Found(record(row)?),
    })
}

pub(super) fn record(row: &PgRow) -> Result<Record, LockError> {
    let state = match row.try_get(OUTCOME)? {
        "running" => RecordState::Running,
        "unknown" => RecordState::Unknown(row.owner(OWNER)?.ok_or_else(unreadable)?),
        _ => {
            let reply = BASE64_STANDARD.decode(row.try_get::<Option<&str>, _>(REPLY)?.unwrap_or_default());
            RecordState::Done(reply.map_err(|_| unreadable())?.into())
        }
    };
    Ok(Record::new(digest(row, FINGERPRINT)?, state, origin(row)?))
}

/// `None` for a record that has expired.
pub(super) fn info(row: &PgRow) -> Result<Option<RecordInfo>, LockError> {
    if row.try_get::<Option<&str>, _>(OUTCOME)?.is_none() {
        return Ok(None);
    }
    let Record { state, origin, .. } = record(row)?;
    Ok(Some(RecordInfo::new(id(row)?, state.progress(), origin)))
}

pub(super) fn id(row: &PgRow) -> Result<RecordId, LockError> {
    digest(row, ID).map(RecordId)
}

fn digest(row: &PgRow, column: usize) -> Result<Digest, LockError> {
    row.unhex(column)?.try_into().map_err(|_| unreadable())
}

fn origin(row: &PgRow) -> Result<Option<Origin>, LockError> {
    let Some(started) = row.millis(STARTED)? else { return Ok(None) };
    let runner = Identity::parse(&row.text(RUNNER)?).ok_or_else(unreadable)?;
    Ok(Some(Origin::new(row.text(KEY)?, row.text(ROUTE)?, UNIX_EPOCH + started, Arc::new(runner))))
}
