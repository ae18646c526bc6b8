use sqlx::{Error, error::DatabaseError};

use crate::LockError;

enum Cause {
    /// Trying again may help.
    Outage,
    Setup,
    Other,
}

impl From<Error> for LockError {
    fn from(error: Error) -> Self {
        let ours = Self::from(&error);
        match error {
            Error::Io(ref inner) if inner.get_ref().is_some_and(|inner| inner.is::<Self>()) => ours,
            Error::Io(_) | Error::Tls(_) => ours.caused_by(error),
            // The others may quote a row or the URL.
            _ => ours,
        }
    }
}

impl From<&Error> for LockError {
    fn from(error: &Error) -> Self {
        match error {
            // The message alone, since the detail repeats the row.
            Error::Database(error) => {
                let reason = format!("the database answered: {}", error.message());
                match cause(&**error) {
                    Cause::Outage => Self::unavailable(reason),
                    Cause::Setup => Self::config(reason),
                    Cause::Other => Self::store(reason),
                }
            }
            // An executor of ours can fail only with the driver's type, so it wraps its own errors in this.
            Error::Io(error) => match error.get_ref().and_then(|inner| inner.downcast_ref::<Self>()) {
                Some(ours) => ours.clone(),
                None => Self::unavailable(format!("the database cannot be reached: {error}")),
            },
            Error::PoolTimedOut => Self::unavailable("no connection to the database became free in time"),
            Error::PoolClosed | Error::WorkerCrashed | Error::Protocol(_) => Self::unavailable(error),
            // The driver's text quotes the URL, where a password with a raw `?` or `/` can end up anywhere.
            Error::Configuration(_) => Self::config("the database's URL or options are not valid"),
            Error::Tls(_) => Self::config(error),
            _ => Self::store(error),
        }
    }
}

fn cause(error: &dyn DatabaseError) -> Cause {
    let code = error.code().unwrap_or_default();
    #[cfg(feature = "sqlite")]
    if error.try_downcast_ref::<sqlx::sqlite::SqliteError>().is_some() {
        // The low byte of an extended code is its primary code.
        return match code.parse::<u32>().unwrap_or_default() as u8 {
            // Busy, locked, out of memory, read-only, I/O error, full.
            5..=8 | 10 | 13 => Cause::Outage,
            // No permission, cannot open, not a database.
            3 | 14 | 26 => Cause::Setup,
            _ => Cause::Other,
        };
    }
    match (code.get(..2).unwrap_or_default(), &*code) {
        // The classes: connection, deadlock or serialisation, resources, shutdown or timeout, system.
        ("08" | "40" | "53" | "57" | "58", _) => Cause::Outage,
        // Read-only, idle for too long, open for too long, lock timeout.
        (_, "25006" | "25P03" | "25P04" | "55P03") => Cause::Outage,
        // Credentials, database, schema; then a right, a table, a column, a function.
        ("28" | "3D" | "3F", _) | (_, "42501" | "42P01" | "42703" | "42883") => Cause::Setup,
        _ => Cause::Other,
    }
}
