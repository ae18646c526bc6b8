//! Which owner each of a session's `watch` and `poll` nodes belongs to.
//!
//! A node's data cannot always tell, since a revocation meant for one holder may land on the next.

use std::collections::{HashMap, HashSet};

use crate::backend::Owner;

#[derive(Default)]
pub(super) struct Ownership {
    /// The transaction that made the newest node at each path, and its owner.
    by_path: HashMap<String, (i64, Owner)>,
    /// Never forgotten, since their makers may yet read the reply to the create.
    adopted: HashSet<i64>,
}

impl Ownership {
    /// Whether the node is `owner`'s. The first to ask gets it.
    pub(super) fn assign(&mut self, path: &str, created: i64, owner: Owner) -> bool {
        match self.by_path.get(path) {
            Some(&known) if known.0 >= created => known == (created, owner),
            _ if self.adopted.contains(&created) => false,
            _ => {
                self.by_path.insert(path.into(), (created, owner));
                true
            }
        }
    }

    /// Takes a node that another owner may have made.
    pub(super) fn adopt(&mut self, path: &str, created: i64, owner: Owner) -> bool {
        let is_ours = self.assign(path, created, owner);
        self.adopted.extend(is_ours.then_some(created));
        is_ours
    }

    pub(super) fn give_up(&mut self, path: &str, owner: Owner) {
        if self.by_path.get(path).is_some_and(|known| known.1 == owner) {
            self.by_path.remove(path);
        }
    }
}
