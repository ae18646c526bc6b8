//! `dlockctl records`.

mod describe;
mod reply;
mod source;

use anyhow::{Context, Result, bail};
use clap::{Subcommand, ValueEnum};
use dlock_core::records::{Ending, Progress, Record, RecordId, RecordInfo, Records};
use serde_json::json;

pub(crate) use self::source::{Database, Source};
use self::{describe::describe, reply::Reply};
use crate::{
    output::{Listed, Output, note},
    store::{Store, patiently},
};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// List the records
    List {
        /// Only those in this state
        #[arg(long, ignore_case = true)]
        state: Option<State>,
        /// Only those with this idempotency key, whoever the caller was
        #[arg(long)]
        key: Option<String>,
    },
    /// Show a record, and the status of its reply
    Show { id: String },
    /// Forget a key whose outcome is unknown, so that its next retry runs
    Free { id: String },
    /// Give a key whose outcome is unknown the reply that its retries will get
    Complete {
        id: String,
        #[command(flatten)]
        reply: Reply,
        /// How long the key is remembered from now. Give the layer's own, which is a week for a webhook
        #[arg(long, default_value = "24h", value_name = "DURATION")]
        retention: humantime::Duration,
    },
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum State {
    Running,
    Unknown,
    Done,
}

pub(crate) async fn perform(
    command: Command,
    store: &Store,
    database: &Database,
    output: Output,
) -> Result<()> {
    match command {
        Command::List { state, key } => {
            list(&Source::open(store, database).await?, state, key.as_deref(), output).await
        }
        Command::Show { id } => {
            let id = parse_id(&id)?;
            let found = Source::open(store, database).await?.get(id).await?;
            describe::show(id, found.with_context(|| missing(id))?, output)
        }
        Command::Free { id } => {
            let id = parse_id(&id)?;
            settle(&to_settle(store, database).await?, id, None, store, output).await
        }
        Command::Complete { id, reply, retention } => {
            let (id, ending) = (parse_id(&id)?, Ending::Done(reply.encode()?.into()));
            let records = to_settle(store, database).await?.retention(*retention)?;
            settle(&records, id, Some(ending), store, output).await
        }
    }
}

fn parse_id(text: &str) -> Result<RecordId> {
    text.parse()
        .ok()
        .context("a record's id is 64 hex digits; `records list --key KEY` finds the id of a key")
}

fn missing(id: RecordId) -> String {
    format!("no record has the id {id}: it has expired or been freed, or is in another store or prefix")
}

async fn list(source: &Source, state: Option<State>, key: Option<&str>, mut output: Output) -> Result<()> {
    let first = || match (source.list().limit(500), state) {
        (all, None) => all,
        (all, Some(State::Running)) => all.only(Progress::Running),
        (all, Some(State::Unknown)) => all.only(Progress::Unknown),
        (all, Some(State::Done)) => all.only(Progress::Done),
    };
    // A key that was copied from its header may come with the header's quotes.
    let spellings = key.map(|key| [key, key.trim().trim_matches('"')]);
    let mut page = first().await?;
    loop {
        if let Some(spellings) = spellings {
            page.records.retain(|info| info.origin.as_ref().is_some_and(|it| spellings.contains(&&*it.key)));
        }
        output.page(&page.records)?;
        let Some(cursor) = page.next else { break };
        page = patiently(|| first().after(&cursor)).await?;
    }
    output.end_list("no records found");
    Ok(())
}

async fn to_settle(store: &Store, database: &Database) -> Result<Records> {
    if database.is_named() {
        bail!(
            "a record in --db commits with its work, so it never needs settling; leave out --db to settle \
             one in the store"
        );
    }
    source::in_store(&store.visit().await?)
}

/// Frees the key, unless it is given a `reply`.
async fn settle(
    records: &Records,
    id: RecordId,
    reply: Option<Ending>,
    store: &Store,
    mut output: Output,
) -> Result<()> {
    let Record { state, origin, .. } = records.get(&id.0).await?.with_context(|| missing(id))?;
    let (before, ending) = (RecordInfo::new(id, state.progress(), origin), reply.unwrap_or(Ending::Free));
    let name = describe(&before);
    match before.progress {
        Progress::Running => bail!("{name} is still running, so nothing was changed"),
        Progress::Done => bail!("{name} is already done, so nothing was changed"),
        _ => {}
    }
    let settled = records.settle(&id.0, ending.clone()).await.map_err(|error| {
        anyhow::anyhow!(
            "{error}; `records show` says whether the key was settled, and it is safe to try again"
        )
    })?;
    if !settled {
        bail!("{name} has just come back to life or been settled, so nothing was changed");
    }
    if let Ending::Done(stored) = ending {
        let (reply, words) = describe::reply(stored.into());
        let sentence = format!("Completed {name}. Its retries get {words}.");
        output.say(&json!({ "completed": before.json(), "reply": reply }), &sentence)?;
    } else {
        output.say(&json!({ "freed": before.json() }), &format!("Freed {name}. Its next retry runs."))?;
    }
    if !store.url()?.scheme.starts_with("postgres") {
        note("no process will write this back if Redis loses its latest data, so keep a note of it");
    }
    Ok(())
}
