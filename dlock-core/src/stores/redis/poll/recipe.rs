//! The operations of exclusive.lua.
//!
//! Each keeps to one slot and names its keys as `KEYS[n]`, as sharding proxies demand.

use std::time::Duration;

use redis::{Cmd, ToRedisArgs};

use super::super::{
    client::{Client, Reply, Script, millis},
    entry, keys,
};
use crate::{
    LockError,
    backend::{LockInfo, Owner, Request},
};

pub(crate) static PLAIN: Recipe = Recipe::new(include_str!("plain.lua"));

/// The format of the SETNX/GET/GETSET recipe.
pub(crate) static TIMESTAMP: Recipe =
    Recipe { script: Script::new(include_str!("timestamp.lua")), has_owner_key: true };

/// A way to store one exclusive lock.
pub(crate) struct Recipe {
    script: Script,
    has_owner_key: bool,
}

/// The `Locker`'s epoch, and whether the server is to store it.
type Fence = (u64, bool);

fn fence(client: &Client, request: &Request) -> Fence {
    let epoch = client.epoch().current();
    (epoch, client.epoch().may_be_overtaking(request.started, epoch))
}

impl Recipe {
    pub(crate) const fn new(format: &'static str) -> Self {
        Self { script: Script::new(format), has_owner_key: false }
    }

    /// While a slot moves, only a script on a single key is sure to run, so no key is named without need.
    async fn run(
        &self,
        client: &Client,
        name: &str,
        operation: &str,
        fence: Option<Fence>,
        arguments: impl ToRedisArgs,
    ) -> Result<Reply, LockError> {
        let layout = client.keys();
        let lock = layout.lock(name);
        let slot = Some(keys::slot(&lock));
        let helpers = [
            fence.map(|_| client.epoch().key(layout, slot)),
            (operation == "acquire").then(|| layout.helper(slot, "token", "")),
            self.has_owner_key.then(|| layout.helper(slot, "owner:", name)),
        ];
        let mut rest = Cmd::new();
        rest.arg(1 + helpers.len()).arg(&lock);
        for helper in &helpers {
            rest.arg(helper.as_ref().unwrap_or(&lock));
        }
        match fence {
            Some(fence) => rest.arg(operation).arg(fence),
            None => rest.arg(operation).arg(("", false)),
        };
        rest.arg(arguments);
        client.eval_with(&self.script, &lock, rest).await
    }

    /// The server's yes, which holds a token if `lowest_token` is given.
    pub(crate) async fn acquire(
        &self,
        client: &Client,
        request: &Request,
        entry: &[u8],
        lowest_token: Option<u64>,
    ) -> Result<Option<Reply>, LockError> {
        client.may_grant(&request.key)?;
        let arguments = (entry, millis(request.lease), lowest_token);
        let reply =
            self.run(client, &request.key, "acquire", Some(fence(client, request)), arguments).await?;
        if reply.read::<u64>()? == 0 { reply.session.may_say_busy().map(|()| None) } else { Ok(Some(reply)) }
    }

    pub(crate) async fn restore(
        &self,
        client: &Client,
        request: &Request,
        entry: &[u8],
        lease: Duration,
    ) -> Result<bool, LockError> {
        let (fence, arguments) = (Some(fence(client, request)), (entry, millis(lease)));
        self.run(client, &request.key, "restore", fence, arguments).await?.replicated_yes().await
    }

    /// `ours` is how the value starts while the lock is ours.
    pub(crate) async fn renew(
        &self,
        client: &Client,
        request: &Request,
        ours: String,
        lease: Duration,
    ) -> Result<Option<Duration>, LockError> {
        let reply = self.run(client, &request.key, "renew", None, (ours, millis(lease))).await?;
        Ok(reply.replicated_yes().await?.then(|| client.renewed(request, lease)))
    }

    pub(crate) async fn release(
        &self,
        client: &Client,
        request: &Request,
        ours: &str,
    ) -> Result<Reply, LockError> {
        let fence = Some(fence(client, request)).filter(|(_, is_overtaking)| *is_overtaking);
        self.run(client, &request.key, "release", fence, ours).await
    }

    pub(crate) async fn inspect(&self, client: &Client, name: &str) -> Result<Option<LockInfo>, LockError> {
        Ok(entry::describe(name, self.run(client, name, "inspect", None, "").await?.read()?))
    }

    /// It is fenced, since another library's next holder may look like its last.
    pub(crate) async fn revoke(
        &self,
        client: &Client,
        name: &str,
        owners: &[Option<Owner>],
    ) -> Result<(), LockError> {
        let fence = Some((client.epoch().current(), true));
        self.run(client, name, "revoke", fence, entry::owners(owners)).await.map(drop)
    }
}
