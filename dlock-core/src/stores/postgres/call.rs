//! A call of one of the store's SQL functions, as text.
//!
//! Bound parameters need a prepared statement, which a pooler may not keep, or a second round trip.
//! So values are literals, in alphabets that have no quote: users' text travels as hex, and replies as base64.
//! Only large replies are bound, since the server reads a long literal slowly.

use std::{fmt::Write, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use sqlx::{Row, postgres::PgRow};

use crate::{
    LockError,
    backend::{Owner, Shape},
};

pub(super) struct Call {
    function: &'static str,
    is_fenced: bool,
    /// Each has a comma before it.
    arguments: String,
    /// The value of `$1`.
    pub(super) bound: Option<Vec<u8>>,
}

impl Call {
    /// A function whose first argument is its client. It cannot run once its connection is replaced.
    pub(super) fn fenced(function: &'static str) -> Self {
        Self { function, is_fenced: true, arguments: String::new(), bound: None }
    }

    /// A function that is harmless however late it runs.
    pub(super) fn unfenced(function: &'static str) -> Self {
        Self { is_fenced: false, ..Self::fenced(function) }
    }

    pub(super) fn value(mut self, value: impl Literal) -> Self {
        let quote = if value.is_null() { "" } else { "'" };
        self.arguments.extend([",", quote]);
        value.write(&mut self.arguments);
        self.arguments.push_str(quote);
        self
    }

    pub(super) fn array(mut self, values: impl IntoIterator<Item = impl Literal>) -> Self {
        self.arguments.push_str(",'{");
        for (index, value) in values.into_iter().enumerate() {
            // Quoted, since a value may be empty, or spell `NULL`.
            let quote = if value.is_null() { "" } else { "\"" };
            self.arguments.extend([if index == 0 { "" } else { "," }, quote]);
            value.write(&mut self.arguments);
            self.arguments.push_str(quote);
        }
        self.arguments.push_str("}'");
        self
    }

    pub(super) fn bytes(mut self, bytes: &[u8]) -> Self {
        self.arguments.push_str(",decode('");
        BASE64_STANDARD.encode_string(bytes, &mut self.arguments);
        self.arguments.push_str("','base64')");
        self
    }

    /// Once at most, and not for a call whose answer has a `uuid`, since that then comes in binary.
    pub(super) fn bound_bytes(mut self, bytes: Vec<u8>) -> Self {
        self.arguments.push_str(",$1");
        Self { bound: Some(bytes), ..self }
    }

    pub(super) fn into_sql(self, preamble: &str, client: i64, generation: i64) -> String {
        let Self { function, is_fenced, arguments, .. } = self;
        if is_fenced {
            format!("{preamble} SELECT * FROM {function}(dlock_enter({client},{generation}){arguments})")
        } else {
            format!("{preamble} SELECT * FROM {function}({})", arguments.trim_start_matches(','))
        }
    }
}

pub(super) trait Literal {
    fn write(&self, sql: &mut String);

    fn is_null(&self) -> bool {
        false
    }
}

macro_rules! as_displayed {
    ($($kind:ty),*) => {$(
        impl Literal for $kind {
            fn write(&self, sql: &mut String) {
                _ = write!(sql, "{self}");
            }
        }
    )*};
}

// Only this crate's own words are `'static`.
as_displayed!(bool, i64, u64, usize, Owner, &'static str);

/// Whole milliseconds, never fewer.
impl Literal for Duration {
    fn write(&self, sql: &mut String) {
        _ = write!(sql, "{}", self.as_nanos().div_ceil(1_000_000));
    }
}

impl Literal for Shape {
    fn write(&self, sql: &mut String) {
        match *self {
            Shape::Exclusive => 0,
            Shape::Shared => -1,
            Shape::Permits(count) => i64::from(count),
        }
        .write(sql);
    }
}

impl<T: Literal> Literal for Option<T> {
    fn write(&self, sql: &mut String) {
        match self {
            Some(value) => value.write(sql),
            None => sql.push_str("NULL"),
        }
    }

    fn is_null(&self) -> bool {
        self.is_none()
    }
}

pub(super) struct Hex<T>(pub(super) T);

impl<T: AsRef<[u8]>> Literal for Hex<T> {
    fn write(&self, sql: &mut String) {
        sql.push_str(&hex::encode(&self.0));
    }
}

/// The columns that the functions give as text.
pub(super) trait Columns {
    fn owner(&self, index: usize) -> Result<Option<Owner>, LockError>;
    fn unhex(&self, index: usize) -> Result<Vec<u8>, LockError>;
    fn text(&self, index: usize) -> Result<String, LockError> {
        Ok(String::from_utf8_lossy(&self.unhex(index)?).into_owned())
    }
    /// Never less than zero.
    fn millis(&self, index: usize) -> Result<Option<Duration>, LockError>;
}

impl Columns for PgRow {
    fn owner(&self, index: usize) -> Result<Option<Owner>, LockError> {
        Ok(self.try_get_unchecked::<Option<&str>, _>(index)?.and_then(parse_owner))
    }

    fn unhex(&self, index: usize) -> Result<Vec<u8>, LockError> {
        hex::decode(self.try_get::<&str, _>(index)?).map_err(LockError::store)
    }

    fn millis(&self, index: usize) -> Result<Option<Duration>, LockError> {
        let millis: Option<i64> = self.try_get(index)?;
        Ok(millis.map(|millis| Duration::from_millis(millis.try_into().unwrap_or(0))))
    }
}

/// An owner is stored as a `uuid`, which prints with hyphens.
pub(super) fn parse_owner(uuid: &str) -> Option<Owner> {
    Owner::parse(uuid.replace('-', ""))
}
