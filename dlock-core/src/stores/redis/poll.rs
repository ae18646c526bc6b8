//! The `poll` strategy: one attempt at a time, with random pauses and no pub/sub.
//!
//! Each script keeps to one slot and names its keys as `KEYS[n]`, as sharding proxies demand.

use std::{sync::Arc, time::Duration};

use redis::{Cmd, ToRedisArgs};
use tokio::sync::watch;

use super::{
    client::{Client, Reply, Script, millis},
    entry, keys,
    records::RedisRecords,
    scan,
};
use crate::{
    LockError,
    backend::{
        Answer, Backend, Backoff, Grant, LockInfo, Owner, Page, RecordStore, Request, batch::Grouping, poll,
    },
};

static SCRIPT: Script =
    Script::new(concat!(include_str!("common.lua"), include_str!("revoke.lua"), include_str!("poll.lua")));

pub(super) static RECIPE: Recipe = Recipe { script: &SCRIPT, owner_key: false };

/// A way to keep one exclusive lock, as a script with the operations of poll.lua.
pub(super) struct Recipe {
    pub(super) script: &'static Script,
    /// Whether the owner is kept in a helper key.
    pub(super) owner_key: bool,
}

impl Recipe {
    async fn run(
        &self,
        client: &Client,
        name: &str,
        operation: &str,
        arguments: impl ToRedisArgs,
    ) -> Result<Reply, LockError> {
        let layout = client.keys();
        let lock = layout.lock(name);
        let slot = keys::slot(&lock);
        let mut keys = vec![lock];
        keys.extend(self.owner_key.then(|| layout.helper(Some(slot), "owner:", name)));
        keys.extend((operation == "acquire").then(|| layout.helper(Some(slot), "token", "")));
        let mut rest = Cmd::new();
        rest.arg(keys.len()).arg(&keys).arg(operation).arg(arguments);
        client.eval_with(self.script, &keys[0], rest).await
    }

    /// The token will be at least `floor`.
    pub(super) async fn acquire(
        &self,
        client: &Client,
        request: &Request,
        entry: &[u8],
        floor: u64,
    ) -> Result<Option<Grant>, LockError> {
        client.may_grant(&request.key)?;
        let arguments = (entry, millis(request.lease), floor.max(client.token_floor()));
        let reply = self.run(client, &request.key, "acquire", arguments).await?;
        match reply.read()? {
            0 => reply.session.may_say_busy().map(|()| None),
            token => client.grant(&reply, token, request).await.map(Some),
        }
    }

    /// `ours` is how the value starts while the lock is ours.
    pub(super) async fn renew(
        &self,
        client: &Client,
        name: &str,
        ours: String,
        lease: Duration,
    ) -> Result<Option<Duration>, LockError> {
        self.run(client, name, "renew", (ours, millis(lease))).await?.renewal(lease).await
    }

    pub(super) async fn release(&self, client: &Client, name: &str, ours: &str) -> Result<(), LockError> {
        self.run(client, name, "release", ours).await.map(drop)
    }

    pub(super) async fn inspect(&self, client: &Client, name: &str) -> Result<Option<LockInfo>, LockError> {
        Ok(entry::describe(name, self.run(client, name, "inspect", "").await?.read()?))
    }

    pub(super) async fn revoke(
        &self,
        client: &Client,
        name: &str,
        owners: &[Option<Owner>],
    ) -> Result<(), LockError> {
        self.run(client, name, "revoke", entry::owners(owners)).await.map(drop)
    }
}

pub(super) struct Polling {
    client: Client,
    recipe: &'static Recipe,
    backoff: Backoff,
    records: Arc<RedisRecords>,
}

impl Polling {
    pub(super) fn new(client: Client, recipe: &'static Recipe, backoff: Backoff) -> Self {
        Self { records: RedisRecords::start(&client, Grouping::Apart), client, recipe, backoff }
    }
}

impl Backend for Polling {
    fn acquire<'a>(&'a self, request: &'a Arc<Request>) -> Answer<'a, Grant> {
        Box::pin(async move {
            let entry = entry::plain(request.owner, request);
            poll(request, &self.backoff, || self.recipe.acquire(&self.client, request, &entry, 0)).await
        })
    }

    fn renew<'a>(&'a self, request: &'a Arc<Request>, lease: Duration) -> Answer<'a, Option<Duration>> {
        Box::pin(self.recipe.renew(&self.client, &request.key, request.owner.to_string(), lease))
    }

    fn release(&self, request: &Arc<Request>) -> Answer<'static, ()> {
        let (client, recipe, request) = (self.client.clone(), self.recipe, request.clone());
        Box::pin(async move { recipe.release(&client, &request.key, &request.owner.to_string()).await })
    }

    fn inspect<'a>(&'a self, key: &'a str) -> Answer<'a, Option<LockInfo>> {
        Box::pin(self.recipe.inspect(&self.client, key))
    }

    fn health(&self) -> Answer<'_, ()> {
        Box::pin(self.client.health())
    }

    fn list<'a>(&'a self, prefix: &'a str, cursor: Option<&'a str>, limit: usize) -> Answer<'a, Page> {
        Box::pin(scan::list(self, &self.client, prefix, cursor, limit))
    }

    fn revoke<'a>(&'a self, key: &'a str, owners: &'a [Option<Owner>]) -> Answer<'a, ()> {
        Box::pin(self.recipe.revoke(&self.client, key, owners))
    }

    fn doubts(&self) -> Option<watch::Receiver<()>> {
        Some(self.client.doubts())
    }

    fn data_losses(&self) -> Option<watch::Receiver<()>> {
        Some(self.client.data_losses())
    }

    fn records(&self) -> Option<Arc<dyn RecordStore>> {
        Some(self.records.clone())
    }
}
