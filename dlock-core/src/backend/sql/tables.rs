#[cfg(feature = "postgres")]
use sqlx::Row;
use sqlx::{AssertSqlSafe, Connection, Executor};

use crate::{LockError, backend::BoxFuture};

const VERSIONS: &str =
    "CREATE TABLE IF NOT EXISTS dlock_versions (name text PRIMARY KEY, version integer NOT NULL)";

#[cfg(feature = "postgres")]
const FIRST_IN_PATH: &str = "pg_namespace WHERE nspname = (parse_ident(current_setting('search_path')))[1]";

/// Tables that belong together, and have one row in `dlock_versions`.
#[derive(Debug, Clone, Copy)]
pub struct Tables {
    /// The `name` of their row.
    pub name: &'static str,
    /// The version that this build reads and writes.
    pub version: i32,
    /// The migration that users can run themselves. It names no schema. It makes `dlock_versions` if
    /// that is missing, then the tables, and inserts their row.
    pub migration: &'static str,
}

/// The PostgreSQL schema that some [`Tables`] are in. It displays as a quoted identifier.
#[cfg(feature = "postgres")]
#[derive(Debug, Clone)]
pub struct Schema(String);

#[cfg(feature = "postgres")]
impl std::fmt::Display for Schema {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "\"{}\"", self.0.replace('"', "\"\""))
    }
}

impl Tables {
    /// Checks the tables' version, and with `create` makes them and their schema if they are missing.
    ///
    /// Without a `schema` they are looked for along the connection's `search_path`, and made beside
    /// any others of dlock's. Instances may race, and tables that exist need no right to create. Nothing is
    /// prepared or left on the session.
    #[cfg(feature = "postgres")]
    pub async fn prepare_postgres(
        &self,
        connection: &mut sqlx::PgConnection,
        schema: Option<&str>,
        create: bool,
    ) -> Result<Schema, LockError> {
        // PostgreSQL would cut a longer name short without a word.
        if schema.is_some_and(|name| !(1..=63).contains(&name.len()) || name.contains('\0')) {
            return Err(LockError::config("the name of a schema is 1 to 63 bytes, without NUL"));
        }
        let chosen = schema.map(|name| Schema(name.into()));
        // A stricter level would hide what the winner of a race has made.
        let mut setup = connection.begin_with("BEGIN ISOLATION LEVEL READ COMMITTED").await?;
        if let Some(schema) = &chosen {
            setup.execute(AssertSqlSafe(format!("SET LOCAL search_path = {schema}"))).await?;
            // To such a role, the tables would seem to be missing.
            let hidden = format!("SELECT FROM {FIRST_IN_PATH} AND NOT has_schema_privilege(oid, 'USAGE')");
            if setup.fetch_optional(AssertSqlSafe(hidden)).await?.is_some() {
                return Err(LockError::config(format!("the role lacks USAGE on the schema {schema}")));
            }
        }
        let mut found = None;
        if setup.fetch_one("SELECT to_regclass('dlock_versions') IS NOT NULL").await?.try_get(0)? {
            found = self.stored_version(&mut *setup).await?;
        }
        if found.is_none() && create {
            // The number is "dlock" in ASCII. The timeout keeps a frozen instance from holding up the rest.
            let alone = "SET LOCAL client_min_messages = warning; \
                         SET LOCAL idle_in_transaction_session_timeout = '10s'; \
                         SELECT pg_advisory_xact_lock(431315968875)";
            setup.execute(alone).await?;
            // Even with `IF NOT EXISTS`, making a schema takes a right that few roles have.
            if let Some(schema) = &chosen
                && setup
                    .fetch_optional(AssertSqlSafe(format!("SELECT FROM {FIRST_IN_PATH}")))
                    .await?
                    .is_none()
            {
                let made = setup.execute(AssertSqlSafe(format!("CREATE SCHEMA {schema}"))).await;
                made.map_err(|error| self.not_made(error, &format!(" in a new schema {schema}")))?;
            }
            // A second `dlock_versions`, earlier in the path, would hide the tables that the first one lists.
            let beside = "SELECT set_config('search_path', relnamespace::regnamespace::text, true) \
                          FROM pg_class WHERE oid = to_regclass('dlock_versions')";
            setup.execute(beside).await?;
            setup.execute(VERSIONS).await.map_err(|error| self.not_made(error, ""))?;
            if self.stored_version(&mut *setup).await?.is_none() {
                setup.execute(self.migration).await.map_err(|error| self.not_made(error, ""))?;
            }
            found = self.stored_version(&mut *setup).await?;
        }
        self.check(found)?;
        let home = "SELECT nspname::text FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace \
                    WHERE pg_class.oid = 'dlock_versions'::regclass";
        let schema = Schema(setup.fetch_one(home).await?.try_get(0)?);
        setup.commit().await?;
        Ok(schema)
    }

    /// Checks the tables' version, and with `create` makes them if they are missing. Instances may race.
    #[cfg(feature = "sqlite")]
    pub async fn prepare_sqlite(
        &self,
        connection: &mut sqlx::SqliteConnection,
        create: bool,
    ) -> Result<(), LockError> {
        let mut found = None;
        let versions = "SELECT 1 FROM sqlite_master WHERE name = 'dlock_versions'";
        if connection.fetch_optional(versions).await?.is_some() {
            found = self.stored_version(&mut *connection).await?;
        }
        if found.is_none() && create {
            let mut setup = connection.begin_with("BEGIN IMMEDIATE").await?;
            setup.execute(VERSIONS).await.map_err(|error| self.not_made(error, ""))?;
            if self.stored_version(&mut *setup).await?.is_none() {
                setup.execute(self.migration).await.map_err(|error| self.not_made(error, ""))?;
            }
            found = self.stored_version(&mut *setup).await?;
            setup.commit().await?;
        }
        self.check(found)
    }

    /// Boxed, because the compiler cannot show that a generic `async fn` over an executor is `Send`.
    fn stored_version<'c, E: Executor<'c> + 'c>(
        &self,
        connection: E,
    ) -> BoxFuture<'c, sqlx::Result<Option<i32>>>
    where
        (i32,): for<'r> sqlx::FromRow<'r, <E::Database as sqlx::Database>::Row>,
    {
        let name = self.name.replace('\'', "''");
        let query = AssertSqlSafe(format!("SELECT version FROM dlock_versions WHERE name = '{name}'"));
        let row = connection.fetch_optional(query);
        Box::pin(async {
            row.await?.map(|row| sqlx::FromRow::from_row(&row).map(|(version,)| version)).transpose()
        })
    }

    fn check(&self, found: Option<i32>) -> Result<(), LockError> {
        let Self { name, version, .. } = self;
        let reason = match found {
            Some(found) if found == *version => return Ok(()),
            Some(found) => format!("have version {found}, and this build needs version {version}"),
            None => "are missing; run their migration".into(),
        };
        Err(LockError::config(format!("dlock's `{name}` tables {reason}")))
    }

    fn not_made(&self, error: sqlx::Error, place: &str) -> LockError {
        match error.into() {
            LockError::Config(reason) | LockError::Store(reason) => LockError::config(format!(
                "dlock's `{}` tables are missing and could not be made{place}, so run their migration ({reason})",
                self.name
            )),
            outage => outage,
        }
    }
}
