//! Which primary serves which slot.
//!
//! The client library's own cluster connection resends scripts and hides which server answered,
//! and both matter here.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::RangeInclusive,
    sync::{Arc, Weak},
    time::Duration,
};

use futures_util::future::{ready, select_ok};
use parking_lot::{Mutex, RwLock};
use rand::seq::{IndexedRandom, SliceRandom};
use redis::Value;
use tokio::{
    sync::Notify,
    time::{Instant, sleep},
};

use super::{
    super::{keys::slot, vote::vote},
    Client, Config, Node, Route, Session,
    node::{Locator, Primary},
    peer::{Peer, unconfirmed},
    read,
    restart::{Known, Past},
    settle,
};
use crate::{
    LockError,
    backend::{Address, Answer, retry},
};

/// How long a node is kept after it was last named as a primary.
const NODE_GRACE: Duration = Duration::from_secs(10);
const SHORTEST_REFRESH: Duration = Duration::from_millis(50);
const PEERS_ASKED: usize = 3;

impl Client {
    pub(crate) async fn cluster(config: Arc<Config>, seeds: Vec<Address>) -> Result<Self, LockError> {
        let cluster = Arc::new(Cluster {
            config: config.clone(),
            seeds,
            ranges: RwLock::default(),
            nodes: Mutex::default(),
            peers: Mutex::default(),
            stale: Arc::default(),
        });
        let connect = || async {
            cluster.refresh(|_| Past::NothingYet).await?;
            settle(&cluster.primaries(), 1).await
        };
        retry("connect", config.timeout, connect).await?;
        tokio::spawn(keep_fresh(Arc::downgrade(&cluster), cluster.stale.clone(), config.clone()));
        Ok(Self::new(config, Route::Cluster(cluster)))
    }
}

async fn keep_fresh(cluster: Weak<Cluster>, stale: Arc<Notify>, config: Arc<Config>) {
    loop {
        sleep(SHORTEST_REFRESH).await;
        tokio::select! {
            () = config.rest() => {}
            () = stale.notified() => {}
        }
        let Some(cluster) = cluster.upgrade() else { return };
        if let Err(error) = cluster.refresh(Past::Unknown).await {
            tracing::debug!(%error, "could not refresh the cluster's slots");
        }
    }
}

struct SlotRange {
    slots: RangeInclusive<u16>,
    primary: Address,
    replicas: Vec<Option<Address>>,
}

pub(super) struct Cluster {
    config: Arc<Config>,
    seeds: Vec<Address>,
    /// In the order of their slots.
    ranges: RwLock<Vec<(SlotRange, Arc<Node>)>>,
    nodes: Mutex<BTreeMap<Address, (Arc<Node>, Instant)>>,
    peers: Mutex<BTreeMap<Address, Arc<Peer>>>,
    stale: Arc<Notify>,
}

impl Cluster {
    pub(super) fn session(&self, key: &[u8]) -> Result<Arc<Session>, LockError> {
        let (slot, ranges) = (slot(key), self.ranges.read());
        let range = ranges.get(ranges.partition_point(|(range, _)| *range.slots.end() < slot));
        let node = range.filter(|(range, _)| range.slots.contains(&slot)).map(|(_, node)| node);
        let node = node.ok_or_else(|| LockError::unavailable(format!("no node serves slot {slot}")));
        node.and_then(|node| node.session()).inspect_err(|_| self.stale.notify_one())
    }

    /// In the order of their addresses.
    pub(super) fn primaries(&self) -> Vec<Arc<Node>> {
        let ranges = self.ranges.read();
        let nodes: BTreeMap<_, _> =
            ranges.iter().map(|(range, node)| (&range.primary, node.clone())).collect();
        nodes.into_values().collect()
    }

    /// `redirection` is `<slot> <host>:<port>`, where an empty host means the same one.
    pub(super) async fn follow(
        self: &Arc<Self>,
        from: &Session,
        redirection: &str,
        has_moved: bool,
    ) -> Result<Arc<Session>, LockError> {
        self.stale.notify_one();
        let parse = || {
            let (slot, target) = redirection.split_once(' ')?;
            let (host, port) = target.rsplit_once(':')?;
            let host = if host.is_empty() { &from.address.as_ref()?.host } else { host };
            Some((slot.parse().ok()?, Address { host: host.into(), port: port.parse().ok()? }))
        };
        let (slot, address) = parse().ok_or_else(|| LockError::unavailable("a redirection names no node"))?;
        let predecessor = from.trust.last_met.lock().clone();
        // A node that has taken over has the old one's beacon, which is where newcomers will look.
        let home_slot = predecessor.as_ref().filter(|_| has_moved).and_then(|old| old.place.home_slot);
        let node = self.node(&address, home_slot.unwrap_or(slot), Past::Unknown(predecessor));
        node.trust.pause_for_at_least(from.trust.pause());
        node.settled().await.map_err(LockError::into_outage)
    }

    fn node(self: &Arc<Self>, address: &Address, first_slot: u16, past: Past) -> Arc<Node> {
        let start = || {
            let shard = Shard { cluster: Arc::downgrade(self), address: address.clone(), first_slot };
            (Node::start(&self.config, Arc::new(shard), past), Instant::now())
        };
        let mut nodes = self.nodes.lock();
        let (node, named) = nodes.entry(address.clone()).or_insert_with(start);
        *named = Instant::now();
        node.clone()
    }

    fn peer(&self, address: &Address) -> Arc<Peer> {
        self.peers
            .lock()
            .entry(address.clone())
            .or_insert_with(|| Arc::new(Peer::new(address.clone())))
            .clone()
    }

    async fn refresh(self: &Arc<Self>, past: impl Fn(Option<Known>) -> Past) -> Result<(), LockError> {
        let mut known: BTreeSet<_> = self.seeds.iter().cloned().collect();
        for (range, _) in self.ranges.read().iter() {
            known.extend(range.replicas.iter().flatten().chain([&range.primary]).cloned());
        }
        self.peers.lock().retain(|address, _| known.contains(address));
        let mut asked: Vec<_> = known.into_iter().collect();
        asked.shuffle(&mut rand::rng());
        let views = asked.iter().take(PEERS_ASKED).map(|address| Box::pin(self.view(address)));
        let mut view = select_ok(views).await?.0;
        view.sort_unstable_by_key(|range| *range.slots.start());
        // Held while new nodes start, so that each finds its own slots when it first looks.
        let mut ranges = self.ranges.write();
        let before = std::mem::take(&mut *ranges);
        for range in view {
            let (first, last) = range.slots.clone().into_inner();
            let earlier = &before[before.partition_point(|(range, _)| *range.slots.end() < first)..];
            let predecessor = earlier.first().and_then(|(_, node)| node.trust.last_met.lock().clone());
            let node = self.node(&range.primary, first, past(predecessor));
            // Slots that leave a shard during its pause take the pause along.
            for (_, old) in earlier.iter().take_while(|(range, _)| *range.slots.start() <= last) {
                if !Arc::ptr_eq(old, &node) {
                    node.trust.pause_for_at_least(old.trust.pause());
                }
            }
            ranges.push((range, node));
        }
        // One that has stepped down must start afresh if it returns, as the successor of whoever came between.
        let has_stepped_down = |address: &Address, node: &Node| {
            node.session().is_err()
                && node.trust.last_met.lock().is_some()
                && ranges.iter().all(|(range, _)| range.primary != *address)
        };
        self.nodes.lock().retain(|address, (node, named)| {
            named.elapsed() < NODE_GRACE && !has_stepped_down(address, node)
        });
        Ok(())
    }

    /// The slots as one node sees them.
    async fn view(&self, asked: &Address) -> Result<Vec<SlotRange>, LockError> {
        let ask = redis::cmd("CLUSTER").arg("SLOTS").take();
        let rows: Vec<Vec<Value>> = match self.peer(asked).ask(&self.config, &self.config.dialer, &ask).await
        {
            Err(LockError::Store(reason)) => return Err(LockError::config(format!("{asked}: {reason}"))),
            rows => rows?,
        };
        let address = |node: &Value| {
            let [host, port, ..] = node.as_sequence()? else { return None };
            let host = read::<String>(host).ok().filter(|host| !host.is_empty());
            // No host means that of the node that was asked, but `?` that nobody knows.
            if host.as_deref() == Some("?") {
                return None;
            }
            Some(Address { host: host.unwrap_or_else(|| asked.host.clone()), port: read(port).ok()? })
        };
        let range = |row: &Vec<Value>| {
            let [first, last, primary, replicas @ ..] = row.as_slice() else { return None };
            let replicas = replicas.iter().map(address).collect();
            Some(SlotRange {
                slots: read(first).ok()?..=read(last).ok()?,
                primary: address(primary)?,
                replicas,
            })
        };
        let ranges: Vec<_> = rows.iter().filter_map(range).collect();
        if ranges.is_empty() {
            Err(LockError::unavailable(format!("{asked} knows the address of no node that serves slots")))
        } else {
            Ok(ranges)
        }
    }
}

/// One primary's part of the cluster.
struct Shard {
    cluster: Weak<Cluster>,
    address: Address,
    /// Stands in for its slots while it is importing its first.
    first_slot: u16,
}

impl Shard {
    /// Its slots, and how many replicas it has.
    fn share(&self) -> (Vec<RangeInclusive<u16>>, usize) {
        let Some(cluster) = self.cluster.upgrade() else { return Default::default() };
        let ranges = cluster.ranges.read();
        let own = || ranges.iter().map(|(range, _)| range).filter(|range| range.primary == self.address);
        (
            own().map(|range| range.slots.clone()).collect(),
            own().next().map_or(0, |range| range.replicas.len()),
        )
    }
}

impl Locator for Shard {
    fn locate(&self) -> Answer<'_, Primary> {
        let (slots, replicas) = self.share();
        Box::pin(ready(Ok(Primary {
            address: Some(self.address.clone()),
            replicas: Some(replicas),
            home_slot: Some(slots.first().map_or(self.first_slot, |slots| *slots.start())),
        })))
    }

    fn vouch_for<'a>(&'a self, address: &'a Address) -> Answer<'a, ()> {
        Box::pin(async move {
            let cluster = self.cluster.upgrade().ok_or_else(LockError::no_answer)?;
            let voters: BTreeSet<_> =
                cluster.ranges.read().iter().map(|(range, _)| range.primary.clone()).collect();
            let cluster = &cluster;
            let agrees = |voter: Address| async move {
                Ok(cluster.view(&voter).await?.iter().any(|range| range.primary == *address).then_some(()))
            };
            vote(voters.into_iter().map(agrees), None).await.carried().map_err(|_| unconfirmed(address))
        })
    }

    /// At random, so that one slot on the move does not fail every acknowledgement.
    fn any_slot(&self) -> Option<u16> {
        Some(self.share().0.choose(&mut rand::rng()).cloned().map_or(self.first_slot, rand::random_range))
    }
}
