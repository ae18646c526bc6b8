//! Exclusive locks that nobody else wants, as calls of `dlock_take` and `dlock_free`.
//!
//! Each is a transaction of its own, since one that both deleted and inserted would lock rows out of
//! order. What they miss is left to `dlock_lock`.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use parking_lot::Mutex;
use rustc_hash::FxHashSet;
use sqlx::{Row, postgres::PgRow};

use super::{
    batch::{Action, Outcome, Slot},
    call::{Call, Hex, parse_owner},
    link::{Link, Reply},
    server::Server,
};
use crate::{
    LockError,
    backend::{Grant, Owner},
};

pub(super) struct Uncontended {
    server: Arc<Server>,
    link: Link,
    /// Who was granted a lock here, and so may be released here.
    holders: Mutex<FxHashSet<Owner>>,
}

impl Uncontended {
    pub(super) fn new(server: Arc<Server>, link: Link) -> Self {
        Self { server, link, holders: Mutex::default() }
    }

    pub(super) fn forget(&self, owner: Owner) -> bool {
        self.holders.lock().remove(&owner)
    }

    pub(super) async fn free(&self, slots: &mut [Slot<'_>]) -> Result<(), LockError> {
        let is_ours =
            |slot: &&mut Slot| slot.action() == Action::Release && self.forget(slot.request().owner);
        let slots: Vec<_> = slots.iter_mut().filter(is_ours).collect();
        let Some(first) = slots.first() else { return Ok(()) };
        let call = self.with_keys(Call::unfenced("dlock_free").value(first.request().lease), &slots);
        let reply = {
            let _order = self.link.hold_order();
            self.link.call(call)
        };
        let missed = missed(row(&reply.await?)?)?;
        for slot in slots.into_iter().filter(|slot| !missed.contains(&slot.request().owner)) {
            slot.outcome = Some(Outcome::Absent);
        }
        Ok(())
    }

    pub(super) async fn take(&self, slots: &mut [Slot<'_>]) -> Result<(), LockError> {
        let (slots, reply) = {
            let _order = self.link.hold_order();
            let mut slots: Vec<_> =
                slots.iter_mut().filter(|slot| slot.action() == Action::Take && slot.is_due()).collect();
            let Some(first) = slots.first().map(|slot| slot.request()) else { return Ok(()) };
            slots.retain(|slot| {
                slot.request().lease == first.lease && slot.request().identity == first.identity
            });
            slots.sort_by_key(|slot| &slot.request().key);
            let call = Call::fenced("dlock_take").value(first.lease).value(Hex(first.identity.to_string()));
            let reply = self.link.call(self.with_keys(call, &slots));
            (slots, reply)
        };
        let reply = reply.await?;
        let (missed, token) = (missed(row(&reply)?)?, row(&reply)?.try_get::<i64, _>(1)?.unsigned_abs());
        let mut holders = self.holders.lock();
        for slot in slots.into_iter().filter(|slot| !missed.contains(&slot.request().owner)) {
            self.server.last_token.fetch_max(token, Relaxed);
            // The release of a caller that has left may have gone by already.
            holders.extend(slot.is_due().then_some(slot.request().owner));
            slot.outcome = Some(Outcome::Granted(Grant::new(token, reply.sent, slot.request().lease)));
        }
        Ok(())
    }

    fn with_keys(&self, call: Call, slots: &[&mut Slot]) -> Call {
        let requests = || slots.iter().map(|slot| slot.request());
        call.array(requests().map(|request| self.server.key(&request.key)))
            .array(requests().map(|request| request.owner))
    }
}

fn row(reply: &Reply) -> Result<&PgRow, LockError> {
    reply.rows.first().ok_or_else(LockError::no_answer)
}

fn missed(row: &PgRow) -> Result<FxHashSet<Owner>, LockError> {
    let owners = row.try_get::<Option<&str>, _>(0)?.into_iter().flat_map(|list| list.split(','));
    owners.map(parse_owner).collect::<Option<_>>().ok_or_else(|| LockError::store("an owner cannot be read"))
}
