//! PostgreSQL: leases in rows, changed in batches by the functions in `sql/`.
//!
//! A `Locker` has up to four connections, so that no kind of work waits behind another: one to
//! acquire and release, one to renew, one for records and inspection, and one to listen.

mod batch;
mod call;
mod inbox;
mod line;
mod link;
mod operate;
mod records;
mod renewals;
mod server;
mod target;
mod uncontended;

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures_util::{FutureExt, TryFutureExt, future::try_join3};
use sqlx::{Row, postgres::PgRow};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

pub(crate) use self::target::Target;
use self::{
    batch::{Action, LockBatches, Outcome, paused},
    call::{Call, Columns},
    inbox::Inbox,
    line::{Lines, Waiter},
    link::Link,
    records::PostgresRecords,
    renewals::Renewals,
    server::Server,
    uncontended::Uncontended,
};
use crate::{
    LockError,
    backend::{
        Answer, Backend, Grant, LockInfo, Options, Owner, Page, RecordStore, Request, ServerInfo, Settings,
        Shape, StoreUrl,
        batch::{Batcher, Grouping},
        contend,
    },
};

/// The SQL that makes the tables and functions of the PostgreSQL store, for a migration of your own.
///
/// It names no schema. A `Locker` runs it when they are missing, unless its option `tables` is `check`.
pub const POSTGRES_MIGRATION: &str = concat!(
    include_str!("sql/1_tables.sql"),
    include_str!("sql/2_clients.sql"),
    include_str!("sql/3_line.sql"),
    include_str!("sql/4_locks.sql"),
    include_str!("sql/5_records.sql"),
    include_str!("sql/6_upkeep.sql"),
);

pub(crate) async fn connect(mut url: StoreUrl, settings: &Settings) -> Result<Box<dyn Backend>, LockError> {
    connect_to(Target::from_url(&mut url)?, url.options, settings).await
}

pub(crate) async fn connect_to(
    target: Target,
    options: Options,
    settings: &Settings,
) -> Result<Box<dyn Backend>, LockError> {
    let server = Arc::new(Server::new(target, options, settings)?);
    // All now, so that a server which fills up later has not taken the place of the renewals.
    let link = |patience| Link::connect(&server, patience);
    let (locking, renewing, bulk) =
        try_join3(link(server.patience()), link(server.patience()), link(server.timeout)).await?;
    let inbox = Arc::new(Inbox::default());
    let uncontended = Arc::new(Uncontended::new(server.clone(), locking.clone()));
    let batches = LockBatches {
        server: server.clone(),
        link: locking.clone(),
        inbox: inbox.clone(),
        uncontended: uncontended.clone(),
    };
    let records = PostgresRecords::start(&server, &bulk, &renewing);
    let renewals = Renewals { server: server.clone(), link: renewing.clone() };
    Ok(Box::new(Postgres {
        lines: Lines::new(Batcher::start(batches, Grouping::InTurn), inbox.clone()),
        renewals: Batcher::start(renewals, Grouping::InTurn),
        _tasks: [
            tokio::spawn(inbox.listen(server.clone(), locking.clone())),
            tokio::spawn(operate::sweep(server.clone(), bulk.clone())),
        ]
        .map(AbortOnDropHandle::new),
        records,
        uncontended,
        server,
        locking,
        renewing,
        bulk,
    }))
}

struct Postgres {
    server: Arc<Server>,
    locking: Link,
    renewing: Link,
    /// For what may be large or slow.
    bulk: Link,
    lines: Arc<Lines>,
    uncontended: Arc<Uncontended>,
    renewals: Batcher<Renewals>,
    records: Arc<PostgresRecords>,
    _tasks: [AbortOnDropHandle<()>; 2],
}

impl Backend for Postgres {
    fn acquire<'a>(&'a self, request: &'a Arc<Request>) -> Answer<'a, Grant> {
        let trust = |grant: Grant| Grant { lease: self.server.trusted(grant.lease), ..grant };
        Box::pin(contend(request, Waiter::new(&self.lines, request)).map_ok(trust))
    }

    fn renew<'a>(&'a self, request: &'a Arc<Request>, lease: Duration) -> Answer<'a, Option<Duration>> {
        Box::pin(async move {
            let is_renewed = self.renewals.submit((request.clone(), lease), 1).await?;
            // Any other length is for a lock that is kept past its guard, which nobody trusts.
            Ok(is_renewed.then(|| if lease == request.lease { self.server.trusted(lease) } else { lease }))
        })
    }

    fn release(&self, request: &Arc<Request>) -> Answer<'static, ()> {
        Box::pin(
            self.lines.batcher.submit((Action::Release, request.clone()), 1).map(|reply| reply.map(drop)),
        )
    }

    fn restore<'a>(&'a self, request: &'a Arc<Request>, lease: Duration) -> Answer<'a, bool> {
        Box::pin(async move {
            let outcome = self.lines.ask(Action::Restore, request).await?;
            Ok(matches!(outcome, Outcome::Granted(_)) && self.renew(request, lease).await?.is_some())
        })
    }

    fn forget(&self, request: &Request) -> bool {
        self.uncontended.forget(request.owner);
        true
    }

    fn inspect<'a>(&'a self, key: &'a str) -> Answer<'a, Option<LockInfo>> {
        Box::pin(self.lock_named(key))
    }

    fn health(&self) -> Answer<'_, ()> {
        let probe = async |link: &Link| {
            let rows = link.call(Call::fenced("dlock_health")).await?.rows;
            rows.first().ok_or_else(LockError::no_answer)?.millis(0)?.map_or(Ok(()), |left| Err(paused(left)))
        };
        Box::pin(async move {
            try_join3(probe(&self.locking), probe(&self.renewing), probe(&self.bulk)).await.map(drop)
        })
    }

    fn servers(&self) -> Answer<'_, Vec<ServerInfo>> {
        Box::pin(async { Ok(vec![self.primary().await?]) })
    }

    fn list<'a>(&'a self, prefix: &'a str, cursor: Option<&'a str>, limit: usize) -> Answer<'a, Page> {
        Box::pin(self.page(prefix, cursor, limit))
    }

    fn revoke<'a>(&'a self, key: &'a str, owners: &'a [Option<Owner>]) -> Answer<'a, ()> {
        let call = Call::fenced("dlock_revoke").value(self.server.key(key)).array(owners.iter().copied());
        Box::pin(self.bulk.call(call).map(|reply| reply.map(drop)))
    }

    fn supports(&self, _: Shape) -> bool {
        true
    }

    fn supports_turns(&self) -> bool {
        true
    }

    fn draw_tokens<'a>(&'a self, _: &'a Request, count: u64) -> Answer<'a, Vec<u64>> {
        Box::pin(async move {
            let rows = self.locking.call(Call::fenced("dlock_draw").value(count)).await?.rows;
            let token = |row: &PgRow| {
                let token = row.try_get::<i64, _>(0)?.unsigned_abs();
                self.server.last_token.fetch_max(token, Relaxed);
                Ok(token)
            };
            rows.iter().map(token).collect()
        })
    }

    fn doubts(&self) -> Option<watch::Receiver<()>> {
        self.data_losses()
    }

    fn data_losses(&self) -> Option<watch::Receiver<()>> {
        Some(self.server.data_losses.subscribe())
    }

    fn records(&self) -> Option<Arc<dyn RecordStore>> {
        Some(self.records.clone())
    }
}
