//! The `queue` strategy: waiters stand in a line in the store, and a release hands the lock to
//! the first of them with a message to its process alone.

mod batch;
mod inbox;
mod line;
mod operate;
mod waiter;

use std::{sync::Arc, time::Duration};

use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use self::{
    batch::{Action, LockBatches, Outcome},
    line::Lines,
    waiter::Waiter,
};
use super::{client::Client, eviction, keys::Keys, poll, records::RedisRecords, scan};
use crate::backend::{
    Answer, Backend, Grant, LockInfo, Owner, Page, RecordStore, Request, ServerInfo, Shape,
    batch::{Batcher, Grouping},
    contend,
};

pub(super) struct Queue {
    lines: Arc<Lines>,
    records: Arc<RedisRecords>,
    _listener: AbortOnDropHandle<()>,
    _sweeper: AbortOnDropHandle<()>,
}

/// The helper keys that the scripts derive from a lock's key. A cluster must be told of them, so
/// that it holds a script back while only some have moved to another node.
fn line_keys(keys: &Keys, name: &str) -> [Vec<u8>; 4] {
    let line = [keys.helper(keys.cluster_slot(name), "line:", ""), keys.lock(name)].concat();
    [&b""[..], b"\xFFpresent", b"\xFFholders", b"\xFFsince"].map(|suffix| [&line, suffix].concat())
}

impl Queue {
    pub(super) fn new(client: Client) -> Self {
        let kind = if inbox::is_best_a_list(&client) { inbox::LIST } else { "" };
        let inbox = format!("{kind}{:016x}", rand::random::<u64>());
        let grouping = if client.keys().is_clustered() { Grouping::Apart } else { Grouping::Together };
        let records = RedisRecords::start(&client, grouping);
        let batcher = Batcher::start(LockBatches { client: client.clone(), inbox: inbox.clone() }, grouping);
        let _sweeper = eviction::start_sweeping(&client);
        let lines = Lines::new(client, batcher);
        let listener = tokio::spawn(inbox::listen(lines.clone(), inbox));
        Self { lines, records, _listener: AbortOnDropHandle::new(listener), _sweeper }
    }

    fn client(&self) -> &Client {
        &self.lines.client
    }
}

impl Backend for Queue {
    fn acquire<'a>(&'a self, request: &'a Arc<Request>) -> Answer<'a, Grant> {
        Box::pin(contend(request, Waiter::new(&self.lines, request)))
    }

    fn renew<'a>(&'a self, request: &'a Arc<Request>, lease: Duration) -> Answer<'a, Option<Duration>> {
        // While a slot moves, only a script on a single key is sure to run.
        if self.client().keys().is_clustered() && request.shape == Shape::Exclusive {
            return Box::pin(poll::PLAIN.renew(self.client(), request, request.owner.to_string(), lease));
        }
        let reply = self.lines.submit(Action::Renew(lease), request);
        Box::pin(
            async move { Ok(reply.await?.is_yes().await?.then(|| self.client().renewed(request, lease))) },
        )
    }

    fn release(&self, request: &Arc<Request>) -> Answer<'static, ()> {
        let has_waited = self.lines.unseat(request.owner);
        let reply = self.lines.submit(if has_waited { Action::PassOn } else { Action::Release }, request);
        let (lines, request) = (self.lines.clone(), request.clone());
        Box::pin(async move {
            let Outcome::Other(reply) = reply.await? else { return Ok(()) };
            reply.read::<bool>()?;
            let again = lines.clone();
            lines.client.repeat_release_if_lost(reply, move || {
                let reply = again.submit(Action::Release, &request);
                async { reply.await?.is_yes().await.map(drop) }
            });
            Ok(())
        })
    }

    fn restore<'a>(&'a self, request: &'a Arc<Request>, lease: Duration) -> Answer<'a, bool> {
        let reply = self.lines.submit(Action::Restore(lease), request);
        Box::pin(async move { reply.await?.is_yes().await })
    }

    fn forget(&self, request: &Request) -> bool {
        self.lines.unseat_for_good(request.owner);
        true
    }

    fn inspect<'a>(&'a self, key: &'a str) -> Answer<'a, Option<LockInfo>> {
        Box::pin(operate::inspect(self.client(), key))
    }

    fn health(&self) -> Answer<'_, ()> {
        Box::pin(self.client().health())
    }

    fn servers(&self) -> Answer<'_, Vec<ServerInfo>> {
        Box::pin(async { Ok(self.client().servers().await) })
    }

    fn list<'a>(&'a self, prefix: &'a str, cursor: Option<&'a str>, limit: usize) -> Answer<'a, Page> {
        Box::pin(scan::list(self, self.client(), prefix, cursor, limit))
    }

    fn revoke<'a>(&'a self, key: &'a str, owners: &'a [Option<Owner>]) -> Answer<'a, ()> {
        Box::pin(operate::revoke(self.client(), key, owners))
    }

    fn supports(&self, _: Shape) -> bool {
        true
    }

    fn supports_turns(&self) -> bool {
        true
    }

    fn draw_tokens<'a>(&'a self, request: &'a Request, count: u64) -> Answer<'a, Vec<u64>> {
        Box::pin(async move {
            let client = self.client();
            let last = client
                .draw(&request.key, client.keys().cluster_slot(&request.key), client.token_floor(), count)
                .await?;
            Ok(client.drawn(last, count))
        })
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
