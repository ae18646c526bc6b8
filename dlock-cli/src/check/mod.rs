//! `dlockctl check`: trying a deployment, and saying what it guarantees.

mod findings;
mod trials;

use anyhow::Result;
use dlock_core::records::Records;
use serde_json::json;

use self::findings::{Deployment, Finding};
use crate::{
    output::Output,
    records::{Database, Source},
    store::Store,
};

pub(crate) async fn check(store: &Store, database: &Database, mut output: Output) -> Result<()> {
    let mut report = |finding: Finding| {
        let (kind, text) = finding.parts();
        output.say(&json!({ "kind": kind, "text": text }), &format!("{kind:<15} {text}"))
    };
    let locker = store.join().await?;
    locker.health().await?;
    report(trials::lock(&locker).await?)?;
    let records = match database.is_named() {
        true => Some(database.open(&locker, store).await?),
        false => Records::new(&locker).ok().map(Source::Store),
    };
    if let Some(records) = &records {
        report(trials::record(records).await?)?;
    }
    let deployment = Deployment {
        url: store.url()?,
        servers: locker.servers().await?,
        has_database: database.is_named(),
        has_records: records.is_some(),
    };
    locker.shutdown().await;
    Ok(deployment.findings().into_iter().try_for_each(report)?)
}
