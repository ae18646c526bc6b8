//! Which lease needs a visit when.

use std::{collections::BTreeSet, sync::Arc};

use rustc_hash::FxHashMap;
use tokio::time::Instant;

use super::renewal::Renewable;
use crate::backend::Owner;

#[derive(Default)]
pub(super) struct Schedule {
    /// Most leases end before anyone looks at the schedule, and so are never sorted into it.
    unsorted: FxHashMap<Owner, (Arc<dyn Renewable>, Instant)>,
    leases: FxHashMap<Owner, Entry>,
    by_time: BTreeSet<(Instant, Owner)>,
}

struct Entry {
    lease: Arc<dyn Renewable>,
    visit: Visit,
}

#[derive(Clone, Copy)]
enum Visit {
    At(Instant),
    UnderWay { again: bool },
}

impl Schedule {
    pub(super) fn is_empty(&self) -> bool {
        self.leases.is_empty() && self.unsorted.is_empty()
    }

    pub(super) fn next_visit(&mut self) -> Option<Instant> {
        self.sort();
        self.by_time.first().map(|&(at, _)| at)
    }

    pub(super) fn add(&mut self, owner: Owner, lease: Arc<dyn Renewable>, at: Instant) {
        self.unsorted.insert(owner, (lease, at));
    }

    fn sort(&mut self) {
        for (owner, (lease, at)) in std::mem::take(&mut self.unsorted) {
            self.leases.insert(owner, Entry { lease, visit: Visit::At(at) });
            self.by_time.insert((at, owner));
        }
    }

    pub(super) fn remove(&mut self, owner: Owner) -> Option<Arc<dyn Renewable>> {
        if let Some((lease, _)) = self.unsorted.remove(&owner) {
            return Some(lease);
        }
        let Entry { lease, visit } = self.leases.remove(&owner)?;
        if let Visit::At(at) = visit {
            self.by_time.remove(&(at, owner));
        }
        Some(lease)
    }

    pub(super) fn hasten(&mut self, owner: Owner, latest: Instant) {
        if let Some((_, at)) = self.unsorted.get_mut(&owner) {
            *at = latest.min(*at);
        }
        let Some(entry) = self.leases.get_mut(&owner) else { return };
        match &mut entry.visit {
            Visit::UnderWay { again } => *again = true,
            Visit::At(at) => {
                self.by_time.remove(&(*at, owner));
                *at = latest.min(*at);
                self.by_time.insert((*at, owner));
            }
        }
    }

    pub(super) fn hasten_all(&mut self) {
        self.sort();
        let now = Instant::now();
        for owner in self.leases.keys().copied().collect::<Vec<_>>() {
            self.hasten(owner, now);
        }
    }

    /// Makes the visits that were under way due again, for when their driver is gone.
    pub(super) fn abandon_visits(&mut self) {
        let cut_short = self.leases.iter().filter(|(_, entry)| matches!(entry.visit, Visit::UnderWay { .. }));
        for owner in cut_short.map(|(owner, _)| *owner).collect::<Vec<_>>() {
            self.visited(owner, Instant::now());
        }
    }

    pub(super) fn take_due(&mut self, now: Instant) -> Option<(Owner, Arc<dyn Renewable>)> {
        self.sort();
        let &(_, owner) = self.by_time.first().filter(|(at, _)| *at <= now)?;
        self.by_time.pop_first();
        let entry = self.leases.get_mut(&owner)?;
        entry.visit = Visit::UnderWay { again: false };
        Some((owner, entry.lease.clone()))
    }

    pub(super) fn visited(&mut self, owner: Owner, next: Instant) {
        let Some(entry) = self.leases.get_mut(&owner) else { return };
        let Visit::UnderWay { again } = entry.visit else { return };
        let at = if again { Instant::now() } else { next };
        entry.visit = Visit::At(at);
        self.by_time.insert((at, owner));
    }
}
