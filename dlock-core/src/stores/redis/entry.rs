//! The text that stands for a request in the store: `owner|shape|inbox|lease|process|host|label`.
//!
//! A lock's value is its holder's entry, `|`, the time of the grant in epoch milliseconds, and `!`
//! once it is revoked. The shape is `x`, `s`, or `p` and a count. Redlock adds `.attempt` to the owner.

use std::{fmt::Display, io::Write, time::Duration};

use super::client::millis;
use crate::backend::{Holder, Identity, LockInfo, Owner, Request, Shape};

pub(super) fn write(text: &mut Vec<u8>, owner: impl Display, request: &Request, inbox: &str) {
    let (lease, identity) = (millis(request.lease), &request.identity);
    _ = match request.shape {
        Shape::Exclusive => write!(text, "{owner}|x|{inbox}|{lease}|{identity}"),
        Shape::Shared => write!(text, "{owner}|s|{inbox}|{lease}|{identity}"),
        Shape::Permits(count) => write!(text, "{owner}|p{count}|{inbox}|{lease}|{identity}"),
    };
}

/// The entry of a strategy that has no inbox.
pub(super) fn plain(owner: impl Display, request: &Request) -> Vec<u8> {
    let mut text = Vec::with_capacity(96);
    write(&mut text, owner, request, "");
    text
}

pub(super) fn parse(entry: &str) -> Option<(Owner, Shape, Identity)> {
    let mut fields = entry.splitn(5, '|');
    let owner = Owner::parse(fields.next()?.get(..32)?)?;
    let shape = match fields.next()? {
        "x" => Shape::Exclusive,
        "s" => Shape::Shared,
        permits => Shape::Permits(permits.strip_prefix('p')?.parse().ok()?),
    };
    Some((owner, shape, Identity::parse(fields.nth(2)?)?))
}

/// `None` for another client's value.
pub(super) fn owner(value: &[u8]) -> Option<Owner> {
    holder(value, 0, 0).1.owner
}

/// `ttl` is in milliseconds, and negative for none. Another client's value gives a nameless holder.
fn holder(value: &[u8], ttl: i64, now_millis: u64) -> (Shape, Holder) {
    let lease_left = u64::try_from(ttl).ok().map(Duration::from_millis);
    let ours = || {
        let (entry, since) = str::from_utf8(value).ok()?.trim_end_matches('!').rsplit_once('|')?;
        let (owner, shape, identity) = parse(entry)?;
        let held_for = Some(Duration::from_millis(now_millis.saturating_sub(since.parse().ok()?)));
        Some((shape, Holder { owner: Some(owner), identity: Some(identity), held_for, lease_left }))
    };
    ours().unwrap_or((Shape::Exclusive, Holder { lease_left, ..Holder::default() }))
}

/// What a script's `inspect` answers: the time, the count of waiters if there is a line, and
/// each holder's value and time to live.
pub(super) type Inspection = (u64, Option<usize>, Vec<(Vec<u8>, i64)>);

pub(super) fn describe(key: &str, (now, waiters, values): Inspection) -> Option<LockInfo> {
    let (shapes, holders): (Vec<_>, Vec<_>) =
        values.iter().map(|(value, ttl)| holder(value, *ttl, now)).unzip();
    let shape = shapes.first().copied().unwrap_or(Shape::Exclusive);
    (!holders.is_empty() || waiters > Some(0)).then(|| LockInfo {
        key: key.to_owned(),
        shape,
        holders,
        waiters,
    })
}

/// Owners as one script argument: their ids, with `foreign` for another client's holder.
pub(super) fn owners(owners: &[Option<Owner>]) -> String {
    let ids = owners.iter().map(|owner| owner.map_or("foreign".into(), |owner| owner.to_string()));
    ids.collect::<Vec<_>>().join(" ")
}
