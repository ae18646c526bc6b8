//! An application's database, on either engine, and a way to look into it.

use sqlx::{
    AssertSqlSafe, PgPool, Row, SqlitePool,
    postgres::PgPoolOptions,
    sqlite::{SqliteConnectOptions, SqlitePoolOptions},
};
use tempfile::TempDir;

use crate::{PATIENCE, postgres::Postgres};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Engine {
    Postgres,
    Sqlite,
}

pub enum Database {
    Postgres(Box<Postgres>, PgPool),
    Sqlite(TempDir, SqlitePool),
}

impl Database {
    pub async fn start(engine: Engine) -> Self {
        if engine == Engine::Postgres {
            let server = Postgres::start().await;
            let pool = PgPoolOptions::new().connect_lazy(&server.url()).unwrap();
            return Self::Postgres(Box::new(server), pool);
        }
        let folder = TempDir::new().unwrap();
        let options = SqliteConnectOptions::new().filename(folder.path().join("shop.db"));
        let pool = SqlitePoolOptions::new()
            .connect_lazy_with(options.create_if_missing(true).busy_timeout(PATIENCE));
        Self::Sqlite(folder, pool)
    }

    /// The URL or the file.
    pub fn location(&self) -> String {
        match self {
            Self::Postgres(server, _) => server.url(),
            Self::Sqlite(folder, _) => folder.path().join("shop.db").display().to_string(),
        }
    }

    /// Runs statements, whose columns must be 64-bit integers.
    pub async fn rows(&self, sql: &str) -> Vec<Vec<i64>> {
        macro_rules! rows {
            ($pool:expr) => {{
                let rows = sqlx::raw_sql(AssertSqlSafe(sql)).fetch_all($pool).await;
                let rows = rows.unwrap_or_else(|error| panic!("{sql}: {error}"));
                rows.iter().map(|row| (0..row.len()).map(|column| row.get(column)).collect()).collect()
            }};
        }
        match self {
            Self::Postgres(_, pool) => rows!(pool),
            Self::Sqlite(_, pool) => rows!(pool),
        }
    }

    pub async fn number(&self, sql: &str) -> i64 {
        self.rows(sql).await[0][0]
    }

    pub async fn count(&self, from: &str) -> i64 {
        self.number(&format!("SELECT count(*) FROM {from}")).await
    }
}
