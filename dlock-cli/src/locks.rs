//! `dlockctl locks`.

use anyhow::{Context, Result, ensure};
use clap::Subcommand;
use dlock_core::{Holder, LockInfo, Locker, backend::Shape};
use serde_json::{Value, json};

use crate::{
    output::{Listed, Output, note},
    store::{Store, patiently},
    text::{self, or_dash, quoted},
};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// List the locks that are held, with a row for each holder
    List {
        /// Only names that start with this
        prefix: Option<String>,
    },
    /// Show a lock's holders, and how many wait for it
    Show { key: String },
    /// Take a lock from its holders, and wait until they have let go
    Release { key: String },
}

pub(crate) async fn perform(command: Command, store: &Store, output: Output) -> Result<()> {
    let locker = store.visit().await?;
    match command {
        Command::List { prefix } => list(&locker, &prefix.unwrap_or_default(), output).await,
        Command::Show { key } => show(&find(&locker, &key).await?, output),
        Command::Release { key } => release(&locker, &key, output).await,
    }
}

async fn list(locker: &Locker, prefix: &str, mut output: Output) -> Result<()> {
    let first = || locker.list(prefix).limit(500);
    let mut page = first().await?;
    loop {
        output.page(&page.locks)?;
        let Some(cursor) = page.next else { break };
        page = patiently(|| first().after(&cursor)).await?;
    }
    output.end_list("no locks found");
    Ok(())
}

async fn find(locker: &Locker, key: &str) -> Result<LockInfo> {
    locker.inspect(key).await?.with_context(|| {
        format!(
            "nobody holds the lock {}; a name is exact, and is given without the store's prefix",
            quoted(key)
        )
    })
}

fn show(lock: &LockInfo, mut output: Output) -> Result<()> {
    let mut fields =
        vec![("key", lock.key.clone()), ("shape", shape(lock.shape)), ("waiters", or_dash(lock.waiters))];
    for holder in &lock.holders {
        let [held, left] = times(holder);
        fields.extend([("holder", name(holder)), ("  held for", held), ("  lease left", left)]);
    }
    Ok(output.fields(&lock.json(), fields)?)
}

async fn release(locker: &Locker, key: &str, mut output: Output) -> Result<()> {
    let lock = find(locker, key).await?;
    note("waiting for the holders to let go, which can take one of their leases");
    ensure!(
        locker.force_release(key).await?,
        "the holders of {} had let go, so nothing was changed",
        quoted(key)
    );
    let holders = lock.holders.iter().map(name).collect::<Vec<_>>().join(", ");
    let sentence = format!("Took the lock {} from {holders}.", quoted(key));
    Ok(output.say(&json!({ "released": lock.json() }), &sentence)?)
}

impl Listed for LockInfo {
    const COLUMNS: &[&str] = &["KEY", "SHAPE", "WAITERS", "HELD", "LEASE", "HOLDER"];

    fn rows(&self) -> Vec<Vec<String>> {
        let row = |[held, left]: [String; 2], holder| {
            vec![self.key.clone(), shape(self.shape), or_dash(self.waiters), held, left, holder]
        };
        if self.holders.is_empty() {
            return vec![row(times(&Holder::default()), "-".into())];
        }
        self.holders.iter().map(|holder| row(times(holder), name(holder))).collect()
    }

    fn json(&self) -> Value {
        let holders = self.holders.iter().map(|holder| {
            let identity = holder.identity.as_ref();
            json!({
                "host": identity.map(|identity| &identity.host),
                "process": identity.map(|identity| identity.process),
                "label": identity.map(|identity| &identity.label),
                "held_ms": holder.held_for.map(|time| time.as_millis()),
                "lease_left_ms": holder.lease_left.map(|time| time.as_millis()),
            })
        });
        let holders: Vec<_> = holders.collect();
        json!({ "key": self.key, "shape": shape(self.shape), "waiters": self.waiters, "holders": holders })
    }
}

fn shape(shape: Shape) -> String {
    match shape {
        Shape::Shared => "shared".into(),
        Shape::Permits(count) => format!("permits:{count}"),
        _ => "exclusive".into(),
    }
}

fn name(holder: &Holder) -> String {
    holder.identity.as_ref().map_or("another library's client".into(), text::process)
}

fn times(holder: &Holder) -> [String; 2] {
    [holder.held_for, holder.lease_left].map(|time| or_dash(time.map(text::duration)))
}
