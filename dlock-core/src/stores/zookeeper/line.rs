//! The children of a lock as a line, and the rule for who in it holds.

use std::collections::HashSet;

use futures_util::future::try_join_all;
use zookeeper_client::Client;

use super::errors::{failure, not_a_lock};
use crate::{
    LockError,
    backend::{Owner, Shape},
};

/// Near 2^31 the server starts to repeat and negate sequence numbers.
const LAST_TRUSTED_SEQUENCE: u64 = (1 << 31) - (1 << 24);

const OWNER_MARK_BYTES: usize = "_c_".len() + 36;

/// The start of every node name of this owner, as Curator writes it.
pub(super) fn owner_mark(owner: Owner) -> String {
    let id = owner.to_string();
    format!("_c_{}-{}-{}-{}-{}-", &id[..8], &id[8..12], &id[12..16], &id[16..20], &id[20..])
}

/// A node's name without its sequence number. Curator sorts by what follows `lock-`.
pub(super) fn stem(owner: Owner, shape: Shape) -> String {
    let mark = owner_mark(owner);
    match shape {
        Shape::Exclusive => format!("{mark}lock-"),
        Shape::Shared => format!("{mark}shared-lock-"),
        Shape::Permits(count) => format!("{mark}permits{count}-lock-"),
    }
}

pub(super) struct Place {
    pub(super) name: String,
    pub(super) shape: Shape,
    /// The sequence number, if it can be trusted, or else the transaction that made the node.
    rank: Option<u64>,
}

impl Place {
    /// How many of this shape can hold a lock together.
    pub(super) fn room(shape: Shape) -> usize {
        match shape {
            Shape::Exclusive => 1,
            Shape::Shared => usize::MAX,
            Shape::Permits(count) => count as usize,
        }
    }

    pub(super) fn has_owner_of(&self, other: &Self) -> bool {
        self.name.get(..OWNER_MARK_BYTES) == other.name.get(..OWNER_MARK_BYTES)
    }

    /// Any sequential node is a contender, and one of another library is taken for a writer.
    pub(super) fn parse(name: String) -> Option<Self> {
        let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
        let digits = &name[stem.len()..];
        if digits.len() < 9 {
            return None;
        }
        let is_plain = digits.len() >= 10 && !stem.ends_with("--");
        let sequence = digits[digits.len().saturating_sub(10)..].parse().ok();
        let rank = sequence.filter(|number| is_plain && *number <= LAST_TRUSTED_SEQUENCE);
        let kind = stem.trim_end_matches('-').strip_suffix("-lock").and_then(|rest| rest.rsplit('-').next());
        let shape = match kind {
            Some("shared") => Shape::Shared,
            kind => kind
                .and_then(|kind| kind.strip_prefix("permits")?.parse().ok())
                .map_or(Shape::Exclusive, Shape::Permits),
        };
        Some(Self { name, shape, rank })
    }
}

/// What a contender must do.
pub(super) enum Turn<'a> {
    Hold,
    /// Wait until this node goes.
    After(&'a Place),
    /// Wait for any of the permits to come back.
    NextPermit,
    /// Wait until this node has its permit or goes.
    PermitAfter(&'a Place),
    /// Give up: those ahead have this count of permits.
    Mismatch(u32),
}

pub(super) struct Line(pub(super) Vec<Place>);

impl Line {
    /// Puts the `children` of `lock` in order of arrival.
    pub(super) async fn of(client: &Client, lock: &str, children: Vec<String>) -> Result<Self, LockError> {
        let places: Option<Vec<_>> = children.into_iter().map(Place::parse).collect();
        let mut places = places.ok_or_else(|| not_a_lock(lock))?;
        if places.iter().any(|place| place.rank.is_none()) {
            let paths: Vec<_> = places.iter().map(|place| format!("{lock}/{}", place.name)).collect();
            let stats = paths.iter().map(|path| client.check_stat(path)).collect::<Vec<_>>();
            for (place, stat) in places.iter_mut().zip(try_join_all(stats).await.map_err(failure)?) {
                place.rank = stat.map(|stat| stat.czxid.cast_unsigned());
            }
            places.retain(|place| place.rank.is_some());
        }
        places.sort_unstable_by_key(|place| place.rank);
        Ok(Self(places))
    }

    /// The places at the front that hold the lock.
    pub(super) fn holders(&self) -> &[Place] {
        let Some(first) = self.0.first() else { return &[] };
        let room = Place::room(first.shape);
        &self.0[..self.0.iter().take(room).take_while(|place| place.shape == first.shape).count()]
    }

    /// For a contender at `index`, which for a newcomer is the length of the line.
    pub(super) fn turn(&self, index: usize, shape: Shape) -> Turn<'_> {
        let ahead = &self.0[..index];
        let count = |shape: Shape| if let Shape::Permits(count) = shape { Some(count) } else { None };
        if let (Some(ours), Some(theirs)) = (count(shape), ahead.iter().find_map(|place| count(place.shape)))
            && ours != theirs
        {
            return Turn::Mismatch(theirs);
        }
        match ahead.iter().rfind(|place| shape == Shape::Exclusive || place.shape != shape) {
            Some(blocker) => Turn::After(blocker),
            None if index < Place::room(shape) => Turn::Hold,
            None if index == Place::room(shape) => Turn::NextPermit,
            None => Turn::PermitAfter(&ahead[index - 1]),
        }
    }

    /// Whether all who were ahead of `index` are still among `children`.
    pub(super) fn has_stood_still(&self, index: usize, children: &[String]) -> bool {
        let present: HashSet<_> = children.iter().collect();
        self.0[..index].iter().all(|place| present.contains(&place.name))
    }
}
