use std::{path::PathBuf, time::Duration};

use clap::{Parser, builder::BoolishValueParser};

// Not `Debug`, since the URLs may hold passwords.
/// An order service that places no order twice and oversells no stock.
#[derive(Parser)]
#[command(name = "order-service", version)]
pub(crate) struct Config {
    /// The address to serve on
    #[arg(long, env = "ORDERS_LISTEN", value_name = "ADDRESS", default_value = "127.0.0.1:3000")]
    pub(crate) listen: String,

    /// The lock store, such as `redis://127.0.0.1` or `postgres://user@host/database`
    #[arg(
        long,
        env = "ORDERS_BACKEND",
        hide_env_values = true,
        value_name = "URL",
        default_value = "memory://"
    )]
    pub(crate) backend: String,

    /// The store of the idempotency records of /orders [default: the backend]
    #[arg(long, env = "ORDERS_RECORDS", hide_env_values = true, value_name = "URL")]
    pub(crate) records: Option<String>,

    /// The database, which instances can share: a SQLite file or a `postgres://` URL [default: in memory]
    #[arg(long, env = "ORDERS_DB", hide_env_values = true, value_name = "FILE|URL")]
    pub(crate) db: Option<PathBuf>,

    /// How long a lock outlives a crashed instance
    #[arg(long, env = "ORDERS_LEASE", default_value = "10s", value_parser = humantime::parse_duration)]
    pub(crate) lease: Duration,

    /// How long a client may take to send a request's body
    #[arg(long, env = "ORDERS_BODY_TIMEOUT", default_value = "30s", value_parser = humantime::parse_duration)]
    pub(crate) body_timeout: Duration,

    /// How many milliseconds the simulated upstream call takes
    #[arg(long, env = "ORDERS_WORK_MS", default_value_t = 200)]
    pub(crate) work_ms: u64,

    /// Turn every guard off, to see what they prevent
    #[arg(long, env = "ORDERS_UNPROTECTED", value_parser = BoolishValueParser::new())]
    pub(crate) unprotected: bool,
}
