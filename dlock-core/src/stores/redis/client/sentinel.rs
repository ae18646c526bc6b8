//! The primary is the server that a majority of the listed sentinels names.

use std::{collections::HashMap, sync::Arc};

use futures_util::{StreamExt, stream::FuturesUnordered};
use redis::cmd;

use super::{
    super::vote::vote,
    Client, Config, Dialer, Node,
    node::{Listed, Locator, Place},
    peer::Peer,
    restart::Past,
};
use crate::{
    LockError,
    backend::Answer,
    url::{Address, Credentials},
};

impl Client {
    pub(crate) async fn sentinel(
        config: Arc<Config>,
        addresses: Vec<Address>,
        credentials: Credentials,
        service: String,
    ) -> Result<Self, LockError> {
        let tls = if let Dialer::Direct { tls, .. } = &config.dialer { tls.clone() } else { None };
        let dialer = Dialer::Direct { credentials, database: 0, tls };
        let peers = addresses.into_iter().map(Peer::new).collect();
        let sentinels = Arc::new(Sentinels { config: config.clone(), dialer, peers, service });
        Self::through(Node::start(&config, sentinels, Past::Nothing), config).await
    }
}

struct Sentinels {
    config: Arc<Config>,
    dialer: Dialer,
    peers: Vec<Peer>,
    service: String,
}

impl Sentinels {
    async fn primary(&self, peer: &Peer) -> Result<Address, LockError> {
        let mut ask = cmd("SENTINEL");
        ask.arg("GET-MASTER-ADDR-BY-NAME").arg(&self.service);
        let blame = |reason| LockError::Config(format!("the sentinel {}: {reason}", peer.address));
        match peer.ask(&self.config, &self.dialer, &ask).await {
            Ok(Some((host, port))) => Ok(Address { host, port }),
            Ok(None) => Err(blame(format!("it knows no service {:?}", self.service))),
            Err(LockError::Config(reason)) => Err(blame(format!("{reason}; see `sentinel_password`"))),
            Err(LockError::Store(reason)) => Err(blame(reason)),
            Err(error) => Err(error),
        }
    }

    async fn view(&self, peer: &Peer) -> Result<(Address, Listed), LockError> {
        let primary = self.primary(peer).await?;
        let mut ask = cmd("SENTINEL");
        ask.arg("REPLICAS").arg(&self.service);
        let replicas: Vec<HashMap<String, String>> = peer.ask(&self.config, &self.dialer, &ask).await?;
        let healthy =
            replicas.iter().filter(|fields| fields.get("flags").is_some_and(|flags| flags == "slave"));
        Ok((primary, Listed { healthy: healthy.count(), all: replicas.len() }))
    }
}

impl Locator for Sentinels {
    fn locate(&self) -> Answer<'_, Place> {
        Box::pin(async move {
            let mut views: FuturesUnordered<_> = self.peers.iter().map(|peer| self.view(peer)).collect();
            let (mut named, mut failure) = (Vec::new(), None);
            while let Some(view) = views.next().await {
                match view {
                    Ok((primary, replicas)) => {
                        named.push(primary.clone());
                        if named.iter().filter(|other| **other == primary).count() > self.peers.len() / 2 {
                            return Ok(Place {
                                address: Some(primary),
                                replicas: Some(replicas),
                                home_slot: None,
                            });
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
        let agrees = move |peer| async move { Ok((self.primary(peer).await? == *address).then_some(())) };
        Box::pin(async move { vote(self.peers.iter().map(agrees), None).await.vouches_for(address) })
    }
}
