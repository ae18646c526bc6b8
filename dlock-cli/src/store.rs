//! From the flags to a `Locker`.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use dlock_core::{
    Builder, LockError, Locker,
    backend::{Options, StoreUrl},
};

use crate::output::note;

const ATTEMPTS_AT_A_PAGE: usize = 5;

#[derive(Args)]
#[command(about = None, long_about = None, next_help_heading = "Store", next_display_order = 100)]
pub(crate) struct Store {
    /// The application's lock store, with the same options, such as `redis://127.0.0.1?prefix=shop:`
    #[arg(long, env = "DLOCK_URL", hide_env_values = true, global = true)]
    url: Option<String>,

    /// How long a lock that dlockctl takes outlives a crash
    #[arg(long, default_value = "10s", value_name = "DURATION", global = true)]
    lease: humantime::Duration,

    /// How long one operation on the store may take
    #[arg(long, default_value = "5s", value_name = "DURATION", global = true)]
    timeout: humantime::Duration,
}

impl Store {
    pub(crate) fn is_named(&self) -> bool {
        self.url.as_ref().is_some_and(|url| !url.trim().is_empty())
    }

    pub(crate) fn lease(&self) -> Duration {
        *self.lease
    }

    pub(crate) fn timeout(&self) -> Duration {
        *self.timeout
    }

    pub(crate) fn url(&self) -> Result<StoreUrl> {
        let url = StoreUrl::parse(self.text()?, Options::default())?;
        ensure!(
            url.scheme != "memory",
            "a memory:// store is inside one process, where dlockctl cannot reach it"
        );
        Ok(url)
    }

    /// Connects as an application would.
    pub(crate) async fn join(&self) -> Result<Locker> {
        Ok(self.builder()?.connect().await?)
    }

    /// Connects, but makes no tables: the wrong database must not pass for one that has no locks.
    pub(crate) async fn visit(&self) -> Result<Locker> {
        let (mut url, mut builder) = (self.url()?, self.builder()?);
        if url.scheme.starts_with("postgres") && url.options.text("tables").is_none() {
            builder = builder.option("tables", "check");
        }
        builder.connect().await.map_err(|error| doubt_the_database(&error.to_string()))
    }

    fn text(&self) -> Result<&str> {
        self.url.as_deref().filter(|_| self.is_named()).context("name the store with --url or DLOCK_URL")
    }

    fn builder(&self) -> Result<Builder> {
        self.url()?;
        Ok(Locker::builder(self.text()?)
            .lease(*self.lease)
            .operation_timeout(*self.timeout)
            .label("dlockctl"))
    }
}

/// To an application, missing tables call for a migration. To a visitor, they mean the wrong database.
pub(crate) fn doubt_the_database(error: &str) -> anyhow::Error {
    anyhow!(error.replace("run their migration", "is this the application's database and schema?"))
}

/// Asks for a later page of a list. A short outage must not waste the minutes that a long list has taken.
pub(crate) async fn patiently<T, F>(page: impl Fn() -> F) -> Result<T, LockError>
where
    F: IntoFuture<Output = Result<T, LockError>>,
{
    for _ in 1..ATTEMPTS_AT_A_PAGE {
        match page().await {
            Err(error @ LockError::Unavailable { .. }) => note(format!("{error}; trying again")),
            answer => return answer,
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    page().await
}
