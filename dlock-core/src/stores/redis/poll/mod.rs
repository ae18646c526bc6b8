//! The `poll` and `timestamp` strategies: one attempt at a time, with random pauses and no pub/sub.

mod recipe;

use std::{sync::Arc, time::Duration};

use futures_util::TryFutureExt;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

pub(crate) use self::recipe::{PLAIN, Recipe, TIMESTAMP};
use super::{
    client::{Client, Reply},
    entry, eviction,
    records::RedisRecords,
    scan,
};
use crate::{
    LockError,
    backend::{
        Answer, Backend, Backoff, Crowds, Grant, LockInfo, Owner, Page, RecordStore, Request, ServerInfo,
        batch::Grouping,
    },
};

/// Where a strategy's fencing tokens come from.
pub(crate) trait Tokens: Send + Sync + 'static {
    const ARE_DRAWN_IN_THE_SCRIPT: bool;

    /// The token for the lock that `granted` has just given.
    fn token(&self, client: &Client, granted: &Reply) -> impl Future<Output = Result<u64, LockError>> + Send;

    /// Draws `count` more tokens for this name, and gives the last once it would survive a failover.
    fn draw(
        &self,
        client: &Client,
        name: &str,
        count: u64,
    ) -> impl Future<Output = Result<u64, LockError>> + Send;
}

pub(super) struct ScriptTokens;

impl Tokens for ScriptTokens {
    const ARE_DRAWN_IN_THE_SCRIPT: bool = true;

    async fn token(&self, _: &Client, granted: &Reply) -> Result<u64, LockError> {
        granted.read()
    }

    async fn draw(&self, client: &Client, name: &str, count: u64) -> Result<u64, LockError> {
        client.draw(name, Some(client.keys().slot_of(name)), client.token_floor(), count).await
    }
}

pub(crate) struct Polling<T> {
    client: Client,
    recipe: &'static Recipe,
    tokens: T,
    backoff: Backoff,
    crowds: Crowds,
    records: Arc<RedisRecords>,
    _sweeper: AbortOnDropHandle<()>,
}

impl<T: Tokens> Polling<T> {
    pub(crate) fn new(client: Client, recipe: &'static Recipe, tokens: T, backoff: Backoff) -> Self {
        let records = RedisRecords::start(&client, Grouping::Apart);
        let _sweeper = eviction::start_sweeping(&client);
        Self { client, recipe, tokens, backoff, crowds: Crowds::default(), records, _sweeper }
    }

    async fn attempt(&self, request: &Request, entry: &[u8]) -> Result<Option<Grant>, LockError> {
        let client = &self.client;
        let lowest_token = T::ARE_DRAWN_IN_THE_SCRIPT.then(|| client.token_floor());
        let Some(reply) = self.recipe.acquire(client, request, entry, lowest_token).await? else {
            return Ok(None);
        };
        let token = self.tokens.token(client, &reply).await?;
        reply.confirm_grant().await?;
        Ok(Some(client.grant(request, token, reply.sent)))
    }
}

impl<T: Tokens> Backend for Polling<T> {
    fn acquire<'a>(&'a self, request: &'a Arc<Request>) -> Answer<'a, Grant> {
        Box::pin(async move {
            let entry = entry::plain(request.owner, request);
            self.crowds.poll(request, &self.backoff, || self.attempt(request, &entry)).await
        })
    }

    fn renew<'a>(&'a self, request: &'a Arc<Request>, lease: Duration) -> Answer<'a, Option<Duration>> {
        Box::pin(self.recipe.renew(&self.client, request, request.owner.to_string(), lease))
    }

    fn release(&self, request: &Arc<Request>) -> Answer<'static, ()> {
        let (client, recipe, request) = (self.client.clone(), self.recipe, request.clone());
        let repeater = client.clone();
        let release = move || {
            let (client, request) = (client.clone(), request.clone());
            async move { recipe.release(&client, &request, &request.owner.to_string()).await }
        };
        Box::pin(async move {
            let released = release().await?;
            repeater.repeat_release_if_lost(released, move || {
                release().and_then(async |reply| reply.replicated().await)
            });
            Ok(())
        })
    }

    fn restore<'a>(&'a self, request: &'a Arc<Request>, lease: Duration) -> Answer<'a, bool> {
        let entry = entry::plain(request.owner, request);
        Box::pin(async move { self.recipe.restore(&self.client, request, &entry, lease).await })
    }

    fn forget(&self, _: &Request) -> bool {
        true
    }

    fn inspect<'a>(&'a self, key: &'a str) -> Answer<'a, Option<LockInfo>> {
        Box::pin(self.recipe.inspect(&self.client, key))
    }

    fn health(&self) -> Answer<'_, ()> {
        Box::pin(self.client.health())
    }

    fn servers(&self) -> Answer<'_, Vec<ServerInfo>> {
        Box::pin(async { Ok(self.client.servers().await) })
    }

    fn list<'a>(&'a self, prefix: &'a str, cursor: Option<&'a str>, limit: usize) -> Answer<'a, Page> {
        Box::pin(scan::list(self, &self.client, prefix, cursor, limit))
    }

    fn revoke<'a>(&'a self, key: &'a str, owners: &'a [Option<Owner>]) -> Answer<'a, ()> {
        Box::pin(self.recipe.revoke(&self.client, key, owners))
    }

    fn supports_turns(&self) -> bool {
        true
    }

    fn draw_tokens<'a>(&'a self, request: &'a Request, count: u64) -> Answer<'a, Vec<u64>> {
        Box::pin(async move {
            Ok(self.client.drawn(self.tokens.draw(&self.client, &request.key, count).await?, count))
        })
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
