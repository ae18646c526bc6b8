//! The `queue` strategy: waiters stand in a line in the store, and a release hands the lock to
//! the first of them with a message to its process alone.

mod batch;
mod inbox;
mod line;
mod waiter;

use std::{sync::Arc, time::Duration};

use futures_util::FutureExt;
use redis::{Cmd, ToRedisArgs};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use self::{
    batch::{Action, LockBatches},
    line::Lines,
    waiter::Waiter,
};
use super::{
    client::{Client, Dialer, Reply, Script},
    entry,
    keys::Keys,
    poll,
    records::RedisRecords,
    scan,
};
use crate::{
    LockError,
    backend::{
        Answer, Backend, Grant, LockInfo, Owner, Page, RecordStore, Request, Shape,
        batch::{Batcher, Grouping},
        contend,
    },
};

static OPERATE: Script = Script::new(concat!(
    include_str!("../common.lua"),
    include_str!("../revoke.lua"),
    include_str!("tokens.lua"),
    include_str!("lock.lua"),
    include_str!("operate.lua")
));

pub(super) struct Queue {
    lines: Arc<Lines>,
    records: Arc<RedisRecords>,
    _listener: AbortOnDropHandle<()>,
}

/// The helper keys that the scripts derive from a lock's key. A cluster must be told of them, so
/// that it holds a script back while only some have moved to another node.
fn declared_keys(keys: &Keys, name: &str) -> Vec<Vec<u8>> {
    let Some(slot) = keys.cluster_slot(name) else { return Vec::new() };
    let line = [keys.helper(Some(slot), "line:", ""), keys.lock(name)].concat();
    [&b""[..], b"\xFFpresent", b"\xFFholders", b"\xFFsince"].map(|suffix| [&line, suffix].concat()).into()
}

impl Queue {
    pub(super) fn new(client: Client) -> Self {
        let kind = if matches!(client.config().dialer, Dialer::Pool(_)) { "list" } else { "" };
        let inbox = format!("{kind}{:016x}", rand::random::<u64>());
        let grouping = if client.keys().is_clustered() { Grouping::Apart } else { Grouping::Together };
        let records = RedisRecords::start(&client, grouping);
        let batcher = Batcher::start(LockBatches { client: client.clone(), inbox: inbox.clone() }, grouping);
        let lines = Lines::new(client, batcher);
        let listener = tokio::spawn(inbox::listen(lines.clone(), inbox));
        Self { lines, records, _listener: AbortOnDropHandle::new(listener) }
    }

    fn client(&self) -> &Client {
        &self.lines.client
    }

    async fn operate(&self, name: &str, arguments: impl ToRedisArgs) -> Result<Reply, LockError> {
        let layout = self.client().keys();
        let mut keys = vec![layout.lock(name)];
        keys.extend(declared_keys(layout, name));
        let mut rest = Cmd::new();
        rest.arg(keys.len()).arg(&keys).arg(layout.helper(layout.cluster_slot(name), "", "")).arg(arguments);
        self.client().eval_with(&OPERATE, &keys[0], rest).await
    }
}

impl Backend for Queue {
    fn acquire<'a>(&'a self, request: &'a Arc<Request>) -> Answer<'a, Grant> {
        Box::pin(contend(request, Waiter::new(&self.lines, request)))
    }

    fn renew<'a>(&'a self, request: &'a Arc<Request>, lease: Duration) -> Answer<'a, Option<Duration>> {
        // While a slot moves, only a script on a single key is sure to run.
        if self.client().keys().is_clustered() && request.shape == Shape::Exclusive {
            return Box::pin(poll::RECIPE.renew(
                self.client(),
                &request.key,
                request.owner.to_string(),
                lease,
            ));
        }
        let reply = self.lines.submit(Action::Renew(lease), request);
        Box::pin(async move { reply.await?.renewal(lease).await })
    }

    fn release(&self, request: &Arc<Request>) -> Answer<'static, ()> {
        let has_waited = self.lines.unseat(request.owner);
        let reply = self.lines.submit(if has_waited { Action::PassOn } else { Action::Release }, request);
        Box::pin(reply.map(|reply| reply?.read::<bool>().map(drop)))
    }

    fn inspect<'a>(&'a self, key: &'a str) -> Answer<'a, Option<LockInfo>> {
        Box::pin(async move { Ok(entry::describe(key, self.operate(key, "inspect").await?.read()?)) })
    }

    fn health(&self) -> Answer<'_, ()> {
        Box::pin(self.client().health())
    }

    fn list<'a>(&'a self, prefix: &'a str, cursor: Option<&'a str>, limit: usize) -> Answer<'a, Page> {
        Box::pin(scan::list(self, self.client(), prefix, cursor, limit))
    }

    fn revoke<'a>(&'a self, key: &'a str, owners: &'a [Option<Owner>]) -> Answer<'a, ()> {
        let arguments = ("revoke", entry::owners(owners));
        Box::pin(async move { self.operate(key, arguments).await.map(drop) })
    }

    fn supports(&self, _: Shape) -> bool {
        true
    }

    fn doubts(&self) -> Option<watch::Receiver<()>> {
        Some(self.client().doubts())
    }

    fn data_losses(&self) -> Option<watch::Receiver<()>> {
        Some(self.client().data_losses())
    }

    fn records(&self) -> Option<Arc<dyn RecordStore>> {
        Some(self.records.clone())
    }
}
