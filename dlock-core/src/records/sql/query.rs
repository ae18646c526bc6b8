//! The work's own queries, which must not end the transaction.
//!
//! sqlx does not show whether the server is still in one, and asking would cost a round trip for each query.

use sqlx::{Execute, SqlStr, error::BoxDynError};

use super::{dialect::Dialect, syntax::Syntax};
use crate::LockError;

/// A query taken apart, since sqlx gives its text only by consuming it.
pub(super) struct Query<DB: Dialect> {
    sql: SqlStr,
    statement: Option<DB::Statement>,
    arguments: Result<Option<DB::Arguments>, BoxDynError>,
    persistent: bool,
}

impl<DB: Dialect> Query<DB> {
    pub(super) fn checked<'q>(mut query: impl Execute<'q, DB>) -> Result<Self, LockError> {
        let (statement, persistent) = (query.statement().cloned(), query.persistent());
        let (arguments, sql) = (query.take_arguments(), query.sql());
        match DB::SYNTAXES.iter().find_map(|syntax| ending(sql.as_str(), syntax)) {
            None => Ok(Self { sql, statement, arguments, persistent }),
            Some(ending) => Err(LockError::config(format!(
                "{ending} was not sent, since only dlock may end a `Tx`; return an error to roll back, or use \
                 `tx.recoverable()` or `tx.connection()` and `begin()` to undo a part"
            ))),
        }
    }
}

impl<DB: Dialect> Execute<'_, DB> for Query<DB> {
    fn sql(self) -> SqlStr {
        self.sql
    }

    fn statement(&self) -> Option<&DB::Statement> {
        self.statement.as_ref()
    }

    fn take_arguments(&mut self) -> Result<Option<DB::Arguments>, BoxDynError> {
        std::mem::replace(&mut self.arguments, Ok(None))
    }

    fn persistent(&self) -> bool {
        self.persistent
    }
}

/// `ROLLBACK TO` counts too, since it could undo a fence.
fn ending(sql: &str, syntax: &Syntax) -> Option<&'static str> {
    const ENDINGS: [&str; 5] = ["COMMIT", "ROLLBACK", "END", "ABORT", "PREPARE TRANSACTION"];
    syntax.statements(sql).find_map(|statement| {
        ENDINGS.into_iter().find(|ending| {
            let mut tokens = syntax.tokens(statement);
            ending.split(' ').all(|word| tokens.next().is_some_and(|token| token.eq_ignore_ascii_case(word)))
        })
    })
}
