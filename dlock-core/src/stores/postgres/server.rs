//! What all connections of one `Locker` share: how to find the primary, and what is known of it.

use std::{
    ops::Range,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use sqlx::{
    AssertSqlSafe, Connection, Executor, PgConnection, Row,
    postgres::{PgConnectOptions, PgRow},
};
use tokio::{sync::watch, time::Instant};

use super::{
    POSTGRES_MIGRATION,
    call::{Call, Hex},
    target::Target,
};
use crate::{
    LockError,
    backend::{
        Options, Settings,
        sql::{Schema, Tables},
    },
};

const TABLES: Tables = Tables { name: "store", version: 1, migration: POSTGRES_MIGRATION };

/// With the longest name, a key stays below the size that an index takes.
const MAX_PREFIX_BYTES: usize = 1024;

/// The pause after a promotion is at least this, since a standby may never have heard of a holder.
const TRUSTED_BY_A_STRANGER: Duration = Duration::from_secs(10);
/// After this long, a standby is taken to know the lease. The pause then covers [`LONGEST_TRUSTED`] of it.
const STRANGER_FOR: Duration = Duration::from_secs(60);
const LONGEST_TRUSTED: Duration = Duration::from_secs(30);

pub(super) struct Server {
    target: Target,
    prefix: String,
    chosen_schema: Option<String>,
    creates_tables: bool,
    pub(super) lease: Duration,
    pub(super) timeout: Duration,
    pub(super) last_token: AtomicU64,
    /// Changes with the epoch: the server may lack commits that the one before had.
    pub(super) data_losses: watch::Sender<()>,
    latest: Mutex<Option<Primary>>,
    /// From when until when this `Locker` has been in touch with the present primary.
    in_touch: Mutex<Range<Instant>>,
}

#[derive(Clone)]
struct Primary {
    /// Its position among the target's hosts.
    host: usize,
    schema: Schema,
    epoch: i64,
}

/// A connection to the primary.
pub(super) struct Session {
    connection: PgConnection,
    primary: Primary,
    client: i64,
    pub(super) generation: i64,
    preamble: String,
    /// Stands in for the preamble where a call takes several messages.
    begin: String,
}

impl Server {
    pub(super) fn new(target: Target, mut options: Options, settings: &Settings) -> Result<Self, LockError> {
        let (prefix, chosen_schema) = (options.prefix(), options.text("schema"));
        let creates_tables = options.choice("tables", &["create", "check"])? == "create";
        options.finish()?;
        if prefix.len() > MAX_PREFIX_BYTES {
            return Err(LockError::config(format!("the prefix is longer than {MAX_PREFIX_BYTES} bytes")));
        }
        let Settings { lease, timeout, .. } = *settings;
        let (last_token, data_losses, latest) = Default::default();
        Ok(Self {
            target,
            prefix,
            chosen_schema,
            creates_tables,
            lease,
            timeout,
            last_token,
            data_losses,
            latest,
            in_touch: (Instant::now()..Instant::now()).into(),
        })
    }

    pub(super) fn key(&self, name: impl AsRef<[u8]>) -> Hex<Vec<u8>> {
        Hex([self.prefix.as_bytes(), name.as_ref()].concat())
    }

    pub(super) fn name<'a>(&self, key: &'a [u8]) -> &'a [u8] {
        key.get(self.prefix.len()..).unwrap_or_default()
    }

    /// How long a small call may take before its connection is replaced: soon enough for a second
    /// try within one operation, and for a renewal within the lease.
    pub(super) fn patience(&self) -> Duration {
        (self.timeout / 2).min((self.lease / 4).max(Duration::from_millis(250)))
    }

    /// As much of `lease` as a holder counts on from each grant or renewal.
    pub(super) fn trusted(&self, lease: Duration) -> Duration {
        let is_known = lease > TRUSTED_BY_A_STRANGER && self.in_touch.lock().start.elapsed() > STRANGER_FOR;
        lease.min(if is_known { LONGEST_TRUSTED } else { TRUSTED_BY_A_STRANGER })
    }

    /// After a long silence it is a stranger again, since a standby takes such a client to have ended.
    pub(super) fn note_answer(&self) {
        let (now, mut in_touch) = (Instant::now(), self.in_touch.lock());
        *in_touch = if now - in_touch.end > STRANGER_FOR / 2 { now } else { in_touch.start }..now;
    }

    /// The options of the host that was last found to be the primary.
    pub(super) fn primary(&self) -> Option<PgConnectOptions> {
        let host = self.latest.lock().as_ref()?.host;
        self.target.hosts().into_iter().nth(host)
    }

    /// False once another connection has found a later primary.
    pub(super) fn is_current(&self, session: &Session) -> bool {
        self.epoch() == Some(session.primary.epoch)
    }

    fn epoch(&self) -> Option<i64> {
        self.latest.lock().as_ref().map(|primary| primary.epoch)
    }

    /// Asks all hosts at once, so that a silent one costs nothing. The server gives up a statement
    /// just before `patience` ends, so abandoned ones do not pile up there.
    pub(super) async fn dial(
        &self,
        client: i64,
        generation: i64,
        patience: Duration,
    ) -> Result<Session, LockError> {
        let hosts = self.target.hosts().into_iter().enumerate();
        let mut attempts: FuturesUnordered<_> =
            hosts.map(|host| self.dial_host(host, client, generation, patience)).collect();
        let mut reasons = Vec::new();
        while let Some(attempt) = attempts.next().await {
            match attempt {
                Ok(session) => return Ok(session),
                Err(error) => reasons.push(error),
            }
        }
        // A wrong password says more than a standby or a host that is down.
        reasons.sort_by_key(|error| !matches!(error, LockError::Unavailable { .. }));
        Err(reasons.pop().unwrap_or_else(LockError::no_answer))
    }

    async fn dial_host(
        &self,
        (host, options): (usize, PgConnectOptions),
        client: i64,
        generation: i64,
        patience: Duration,
    ) -> Result<Session, LockError> {
        let mut connection = PgConnection::connect_with(&options).await?;
        let state = connection.fetch_one("SELECT pg_is_in_recovery()").await?;
        if state.try_get(0)? {
            let host = format!("{}:{}", options.get_host(), options.get_port());
            return Err(LockError::unavailable(format!("{host} is a standby, and locks need the primary")));
        }
        let known = self.latest.lock().as_ref().map(|primary| primary.schema.clone());
        let schema = match known {
            Some(schema) => schema,
            None => self.prepare(&mut connection).await?,
        };
        // The default isolation may be stricter, and each statement must see what the lock before it waited for.
        // The last setting frees the rows of a client that dies while its answer is being sent.
        let limit = (patience * 9 / 10).as_millis();
        let preamble = format!(
            "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SET LOCAL search_path = {schema}; \
             SET LOCAL statement_timeout = {limit}; SET LOCAL tcp_user_timeout = {limit};"
        );
        // A custom plan would copy the bound bytes into itself, several times over.
        let begin = format!(
            "BEGIN; {preamble} SET LOCAL idle_in_transaction_session_timeout = {limit}; \
             SET LOCAL plan_cache_mode = force_generic_plan"
        );
        let primary = Primary { host, schema, epoch: 0 };
        let mut session = Session { connection, primary, client, generation, preamble, begin };
        match self.open(&mut session, generation).await {
            // A promoted standby may be too far behind to have the tables.
            Err(LockError::Config { .. }) if self.creates_tables => {
                self.prepare(&mut session.connection).await?;
                self.open(&mut session, generation).await?;
            }
            opened => opened?,
        }
        Ok(session)
    }

    async fn prepare(&self, connection: &mut PgConnection) -> Result<Schema, LockError> {
        TABLES.prepare_postgres(connection, self.chosen_schema.as_deref(), self.creates_tables).await
    }

    /// Makes `generation` the client's only one, and learns whether the server has changed.
    pub(super) async fn open(&self, session: &mut Session, generation: i64) -> Result<(), LockError> {
        let call = Call::unfenced("dlock_open").value(session.client).value(generation).value(self.lease);
        let rows = session.run(call.value(self.epoch()).value(self.last_token.load(Relaxed))).await?;
        session.primary.epoch = rows.first().ok_or_else(LockError::no_answer)?.try_get(0)?;
        session.generation = generation;
        let mut latest = self.latest.lock();
        match latest.as_ref().map(|known| known.epoch) {
            Some(known) if known > session.primary.epoch => {
                return Err(LockError::unavailable("the server was replaced by another primary"));
            }
            Some(known) if known < session.primary.epoch => {
                tracing::warn!("PostgreSQL may have lost commits, so grants pause");
                self.in_touch.lock().start = Instant::now();
                self.data_losses.send_replace(());
            }
            _ => {}
        }
        *latest = Some(session.primary.clone());
        Ok(())
    }
}

impl Session {
    /// One message and one transaction, so a client that freezes cannot leave rows locked. Bound bytes take
    /// more messages, and there the server ends a transaction that is left idle.
    pub(super) async fn run(&mut self, mut call: Call) -> Result<Vec<PgRow>, LockError> {
        let Some(bytes) = call.bound.take() else {
            let sql = call.into_sql(&self.preamble, self.client, self.generation);
            return Ok(self.connection.fetch_all(AssertSqlSafe(sql)).await?);
        };
        let sql = AssertSqlSafe(call.into_sql("", self.client, self.generation));
        self.connection.execute(AssertSqlSafe(self.begin.clone())).await?;
        let rows = self.connection.fetch_all(sqlx::query(sql).bind(bytes).persistent(false)).await?;
        self.connection.execute("COMMIT").await?;
        Ok(rows)
    }
}
