//! One key's holders and its line.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use tokio::{sync::Notify, time::Instant};

use crate::{
    LockError,
    backend::{LockInfo, Owner, Request, Shape},
};

#[derive(Default)]
pub(super) struct Lock {
    holders: HashMap<Owner, Tenure>,
    expiries: BTreeSet<(Instant, Owner)>,
    /// The holders' shape, while there are any.
    shape: Option<Shape>,
    line: BTreeMap<u64, Place>,
    tickets: HashMap<Owner, u64>,
}

struct Place {
    owner: Owner,
    wake: Arc<Notify>,
    /// A waiter whose future is no longer polled loses its place then.
    expires: Instant,
}

struct Tenure {
    request: Arc<Request>,
    since: Instant,
    expires: Instant,
    revoked: bool,
}

impl Lock {
    pub(super) fn is_unused(&self) -> bool {
        self.holders.is_empty() && self.line.is_empty()
    }

    pub(super) fn drop_expired(&mut self) {
        while let Some(&(expires, owner)) = self.expiries.first()
            && expires <= Instant::now()
        {
            self.leave(owner);
        }
        while let Some(place) = self.line.values().next()
            && place.expires <= Instant::now()
        {
            self.leave(place.owner);
        }
    }

    /// Makes the request a holder if its turn has come, and else gives a waiting one its place.
    pub(super) fn enter(&mut self, request: &Arc<Request>, wake: &Arc<Notify>) -> Result<bool, LockError> {
        let owner = request.owner;
        if self.holders.contains_key(&owner) {
            self.extend(owner, request.lease);
            return Ok(true);
        }
        let has_room = match (self.shape, request.shape) {
            (None, _) | (Some(Shape::Shared), Shape::Shared) => true,
            (Some(Shape::Permits(theirs)), Shape::Permits(ours)) if theirs != ours => {
                return Err(request.permit_mismatch(theirs));
            }
            (Some(Shape::Permits(count)), Shape::Permits(_)) => self.holders.len() < count as usize,
            _ => false,
        };
        if has_room && self.first().is_none_or(|first| first == owner) {
            self.leave(owner);
            let since = Instant::now();
            let expires = since + request.lease;
            self.holders.insert(owner, Tenure { request: request.clone(), since, expires, revoked: false });
            self.expiries.insert((expires, owner));
            self.shape = Some(request.shape);
            return Ok(true);
        }
        if request.waits() {
            let next = self.line.last_key_value().map_or(0, |(last, _)| last + 1);
            let ticket = *self.tickets.entry(owner).or_insert(next);
            self.line
                .insert(ticket, Place { owner, wake: wake.clone(), expires: Instant::now() + request.lease });
        }
        Ok(false)
    }

    /// When a waiter must next show that it is alive or, if it is first in line, a lease ends.
    pub(super) fn next_look(&self, request: &Request) -> Instant {
        let sign_of_life = Instant::now() + request.lease / 3;
        let expiry = self.expiries.first().filter(|_| self.first() == Some(request.owner));
        expiry.map_or(sign_of_life, |&(expires, _)| expires.min(sign_of_life))
    }

    pub(super) fn renew(&mut self, owner: Owner, lease: Duration) -> bool {
        let is_live = self.holders.get(&owner).is_some_and(|holding| !holding.revoked);
        if is_live {
            self.extend(owner, lease);
        }
        is_live
    }

    fn extend(&mut self, owner: Owner, lease: Duration) {
        self.change_expiry(owner, |holding| holding.expires.max(Instant::now() + lease));
    }

    fn change_expiry(&mut self, owner: Owner, change: impl FnOnce(&Tenure) -> Instant) {
        let Some(holding) = self.holders.get_mut(&owner) else { return };
        self.expiries.remove(&(holding.expires, owner));
        holding.expires = change(holding);
        self.expiries.insert((holding.expires, owner));
    }

    pub(super) fn leave(&mut self, owner: Owner) {
        if let Some(holding) = self.holders.remove(&owner) {
            self.expiries.remove(&(holding.expires, owner));
            self.shape = self.shape.filter(|_| !self.holders.is_empty());
        }
        if let Some(ticket) = self.tickets.remove(&owner) {
            self.line.remove(&ticket);
        }
        if let Some(place) = self.line.values().next() {
            place.wake.notify_one();
        }
    }

    pub(super) fn revoke(&mut self, owner: Owner) {
        self.change_expiry(owner, |holding| holding.expires.min(Instant::now() + holding.request.lease));
        self.holders.entry(owner).and_modify(|holding| holding.revoked = true);
    }

    pub(super) fn describe(&self, key: &str) -> Option<LockInfo> {
        let now = Instant::now();
        let live = self.holders.values().filter(|holding| holding.expires > now);
        let holders: Vec<_> =
            live.map(|held| held.request.as_holder(now - held.since, held.expires - now)).collect();
        (!holders.is_empty() || !self.line.is_empty()).then(|| LockInfo {
            key: key.to_owned(),
            shape: self.shape.unwrap_or(Shape::Exclusive),
            holders,
            waiters: Some(self.line.len()),
        })
    }

    fn first(&self) -> Option<Owner> {
        self.line.values().next().map(|place| place.owner)
    }
}
