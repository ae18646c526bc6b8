//! The primary is the server that a majority of the listed sentinels names.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use futures_util::{StreamExt, future::join_all, stream::FuturesUnordered};
use parking_lot::Mutex;
use redis::{FromRedisValue, cmd};
use tokio::time::timeout;

use super::{
    Client, Config, Dialer, Node,
    node::{Census, Locator, Primary},
    peer::{Peer, unconfirmed},
    restart::Past,
};
use crate::{
    LockError,
    backend::{Address, Answer, BoxFuture, Credentials},
};

impl Client {
    pub(crate) async fn sentinel(
        config: Arc<Config>,
        addresses: Vec<Address>,
        credentials: Credentials,
        service: String,
    ) -> Result<Self, LockError> {
        let Dialer::Direct(login) = &config.dialer else { unreachable!("a pool has no sentinels") };
        let mut login = login.clone();
        (login.credentials, login.password_source, login.database) = (credentials, None, 0);
        let dialer = Dialer::Direct(login);
        let (listed, group) = (addresses.into_iter().map(Peer::new).collect(), Mutex::default());
        let sentinels = Arc::new(Sentinels { config: config.clone(), dialer, listed, group, service });
        Self::through(Node::start(&config, sentinels, Past::Nothing), config).await
    }
}

struct Sentinels {
    config: Arc<Config>,
    dialer: Dialer,
    listed: Vec<Peer>,
    group: Mutex<Group>,
    service: String,
}

/// The sentinels that would elect a successor to `primary`, whether the URL lists them or not.
#[derive(Default)]
struct Group {
    primary: Option<Address>,
    /// All but the one that told of them.
    others: Vec<Arc<Peer>>,
}

impl Group {
    /// A sentinel that is cut off may forget the others, so under one primary the group never shrinks.
    fn learn(&mut self, primary: &Address, others: &[Address]) {
        let peer = |address: &Address| {
            let connected = self.others.iter().find(|peer| peer.address == *address).cloned();
            connected.unwrap_or_else(|| Arc::new(Peer::new(address.clone())))
        };
        if self.primary.as_ref() != Some(primary) || others.len() >= self.others.len() {
            *self = Self { primary: Some(primary.clone()), others: others.iter().map(peer).collect() };
        }
    }
}

struct View {
    primary: Address,
    replicas: usize,
    others: Vec<Address>,
}

type Fields = HashMap<String, String>;

impl Sentinels {
    async fn ask<T: FromRedisValue>(&self, peer: &Peer, words: &[&str]) -> Result<T, LockError> {
        peer.ask(&self.config, &self.dialer, cmd("SENTINEL").arg(words)).await
    }

    async fn primary(&self, peer: &Peer) -> Result<Address, LockError> {
        let blame = |reason| LockError::config(format!("the sentinel {}: {reason}", peer.address));
        match self.ask(peer, &["GET-MASTER-ADDR-BY-NAME", &self.service]).await {
            Ok(Some((host, port))) => Ok(Address { host, port }),
            Ok(None) => Err(blame(format!("it knows no service {:?}", self.service))),
            Err(LockError::Config(reason)) => Err(blame(format!("{reason}; see `sentinel_password`"))),
            Err(LockError::Store(reason)) => Err(blame(reason.to_string())),
            Err(error) => Err(error),
        }
    }

    async fn view(&self, peer: &Peer) -> Result<View, LockError> {
        let primary = self.primary(peer).await?;
        let replicas: Vec<Fields> = self.ask(peer, &["REPLICAS", &self.service]).await?;
        let others: Vec<Fields> = self.ask(peer, &["SENTINELS", &self.service]).await?;
        let address = |fields: &Fields| {
            Some(Address { host: fields.get("ip")?.clone(), port: fields.get("port")?.parse().ok()? })
        };
        Ok(View { primary, replicas: replicas.len(), others: others.iter().filter_map(address).collect() })
    }

    async fn replicas_if_prompt(&self, peer: &Peer) -> Option<Vec<Fields>> {
        timeout(self.config.patience() / 5, self.ask(peer, &["REPLICAS", &self.service])).await.ok()?.ok()
    }

    /// The size of the group, and its members that the URL may leave out.
    fn unlisted(&self) -> (usize, Vec<Arc<Peer>>) {
        let others = self.group.lock().others.clone();
        if others.len() < self.listed.len() {
            (self.listed.len(), Vec::new())
        } else {
            (others.len() + 1, others)
        }
    }

    /// The sentinel's id if it names this primary. Two addresses may lead to one sentinel.
    async fn support(&self, peer: &Peer, primary: &Address) -> Option<String> {
        self.primary(peer).await.ok().filter(|named| named == primary)?;
        self.ask(peer, &["MYID"]).await.ok()
    }
}

impl Locator for Sentinels {
    fn locate(&self) -> Answer<'_, Primary> {
        Box::pin(async move {
            let mut pending: FuturesUnordered<_> = self.listed.iter().map(|peer| self.view(peer)).collect();
            let (mut views, mut failure) = (Vec::new(), None);
            while let Some(view) = pending.next().await {
                match view {
                    Ok(view) => {
                        let (primary, replicas) = (view.primary.clone(), Some(view.replicas));
                        views.push(view);
                        if views.iter().filter(|view| view.primary == primary).count() > self.listed.len() / 2
                        {
                            views.iter().for_each(|view| self.group.lock().learn(&primary, &view.others));
                            return Ok(Primary { address: Some(primary), replicas, home_slot: None });
                        }
                    }
                    Err(error) => failure = Some(error),
                }
            }
            Err(match failure {
                Some(error) if !error.is_outage() => error,
                Some(error) => {
                    LockError::unavailable(format!("no majority of the sentinels answers ({error})"))
                }
                None => LockError::unavailable("the sentinels do not agree on the primary"),
            })
        })
    }

    fn vouch_for<'a>(&'a self, address: &'a Address) -> Answer<'a, ()> {
        Box::pin(async move {
            let (group_size, unlisted) = self.unlisted();
            let all = self.listed.iter().chain(unlisted.iter().map(Arc::as_ref));
            let mut pending: FuturesUnordered<_> = all.map(|peer| self.support(peer, address)).collect();
            let mut supporters = HashSet::new();
            while supporters.len() <= group_size / 2 {
                supporters.extend(pending.next().await.ok_or_else(|| unconfirmed(address))?);
            }
            Ok(())
        })
    }

    fn census(&self) -> BoxFuture<'_, Census> {
        Box::pin(async move {
            let (_, unlisted) = self.unlisted();
            let all = self.listed.iter().chain(unlisted.iter().map(Arc::as_ref));
            let asks: Vec<_> = all.map(|peer| self.replicas_if_prompt(peer)).collect();
            let lists = join_all(asks).await;
            let is_chosen =
                |replica: &Fields| replica.get("flags").is_some_and(|flags| flags.contains("promoted"));
            Census {
                replicas: lists.iter().try_fold(0, |most, list| Some(list.as_ref()?.len().max(most))),
                is_failing_over: lists.iter().flatten().flatten().any(is_chosen),
            }
        })
    }
}
