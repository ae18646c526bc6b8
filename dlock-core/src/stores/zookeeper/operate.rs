//! Inspecting, listing, revoking and health. Each reads the locks of any strategy.

use std::{
    collections::HashSet,
    time::{Duration, UNIX_EPOCH},
};

use futures_util::future::{join_all, try_join_all};
use zookeeper_client::{CreateMode, Stat};

use super::{
    ZooKeeper,
    errors::{applied, failure, found, not_a_lock},
    kept::{self, Notes},
    line::{Line, Place},
    node_data::NodeData,
    session::Session,
};
use crate::{
    LockError,
    backend::{Holder, LockInfo, Owner, Page, Shape},
};

/// So that reading a crowd of holders does not hold up renewals.
const HOLDERS_AT_ONCE: usize = 64;

struct Lock {
    shape: Shape,
    holders: Vec<HeldNode>,
    waiters: Option<usize>,
}

struct HeldNode {
    path: String,
    record: Option<NodeData>,
    stat: Stat,
}

impl Lock {
    async fn read(session: &Session, lock: String) -> Result<Option<Self>, LockError> {
        let (found_lock, notes) = (session.client.get_children(&lock), Notes::read(session, &lock));
        let (mut shape, mut paths, mut waiters, mut line) =
            (Shape::Exclusive, Vec::new(), None, Line(Vec::new()));
        match found(found_lock.await)? {
            Some((_, stat)) if stat.ephemeral_owner != 0 => paths.push(lock),
            Some((children, _)) => {
                line = Line::of(&session.client, &lock, children).await?;
                shape = line.0.first().map_or(shape, |first| first.shape);
                paths.extend(line.holders().iter().map(|place| format!("{lock}/{}", place.name)));
                waiters = Some(line.0.len() - paths.len());
            }
            None => {}
        }
        let notes = notes.await.map_err(failure)?;
        let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64;
        let kept: Vec<_> = notes.absent_holders(now, line.holders()).map(|(note, _)| note).collect();
        if let Some(first) = kept.first() {
            // Those at the front for whom the notes leave no room still wait.
            let room = if first.shape == shape { Place::room(shape).saturating_sub(kept.len()) } else { 0 };
            waiters = waiters.map(|count| count + paths.len().saturating_sub(room));
            paths.truncate(room);
            paths.extend(kept.iter().map(|note| format!("{}/{}", notes.folder, note.name)));
            shape = first.shape;
        }
        let read = async |path: String| {
            let node = found(session.client.get_data(&path).await)?;
            Ok::<_, LockError>(node.map(|(data, stat)| HeldNode {
                path,
                record: NodeData::parse(&data),
                stat,
            }))
        };
        let mut holders = Vec::new();
        for paths in paths.chunks(HOLDERS_AT_ONCE) {
            holders.extend(try_join_all(paths.iter().cloned().map(read)).await?.into_iter().flatten());
        }
        Ok((!holders.is_empty() || waiters > Some(0)).then_some(Self { shape, holders, waiters }))
    }

    fn describe(self, key: &str) -> LockInfo {
        let holder = |HeldNode { record, stat, .. }| {
            let granted = UNIX_EPOCH + Duration::from_millis(stat.mtime.max(0).cast_unsigned());
            let (owner, identity) = record.map(|record| (record.owner, record.identity)).unzip();
            Holder {
                owner,
                identity,
                held_for: Some(granted.elapsed().unwrap_or_default()),
                lease_left: None,
            }
        };
        let holders = self.holders.into_iter().map(holder).collect();
        LockInfo { key: key.into(), shape: self.shape, holders, waiters: self.waiters }
    }
}

pub(super) async fn inspect(store: &ZooKeeper, key: &str) -> Result<Option<LockInfo>, LockError> {
    let session = store.sessions.connected().await?;
    let lock = session.caught_up(|| Lock::read(&session, store.paths.lock(key))).await??;
    Ok(lock.map(|lock| lock.describe(key)))
}

/// The cursor is the last key of the page before.
pub(super) async fn list(
    store: &ZooKeeper,
    prefix: &str,
    cursor: Option<&str>,
    limit: usize,
) -> Result<Page, LockError> {
    let session = store.sessions.connected().await?;
    let children = session.caught_up(|| session.client.list_children(store.paths.root())).await?;
    let kept = session.client.list_children(&kept::folder_under(store.paths.root())).await;
    let children = [found(children)?.unwrap_or_default(), found(kept)?.unwrap_or_default()].concat();
    let mut keys: Vec<_> = children.iter().filter_map(|child| store.paths.key_of(child)).collect();
    keys.retain(|key| key.starts_with(prefix) && Some(key.as_str()) > cursor);
    keys.sort_unstable();
    keys.dedup();
    let mut page = Page { locks: Vec::new(), next: (keys.len() > limit).then(|| keys[limit - 1].clone()) };
    keys.truncate(limit);
    let reads: Vec<_> = keys.iter().map(|key| Lock::read(&session, store.paths.lock(key))).collect();
    for (key, lock) in keys.iter().zip(join_all(reads).await) {
        match lock {
            Ok(lock) => page.locks.extend(lock.map(|lock| lock.describe(key))),
            Err(error) if error.is_outage() => return Err(error),
            // Someone else's znode under the same root.
            Err(_) => {}
        }
    }
    Ok(page)
}

pub(super) async fn revoke(store: &ZooKeeper, key: &str, owners: &[Option<Owner>]) -> Result<(), LockError> {
    let session = store.sessions.connected().await?;
    // The notes go first. A holder that is still there then shows, and is told like any other.
    let notes = Notes::read(&session, &store.paths.lock(key)).await.map_err(failure)?;
    owners.iter().flatten().for_each(|owner| notes.remove_of(&session, *owner));
    let Some(lock) = Lock::read(&session, store.paths.lock(key)).await? else { return Ok(()) };
    let owners: HashSet<_> = owners.iter().copied().collect();
    for HeldNode { path, record, stat } in lock.holders {
        let version = Some(stat.version);
        match record {
            _ if !owners.contains(&record.as_ref().map(|record| record.owner)) => false,
            Some(record) if record.revoked => false,
            Some(record) => applied(session.client.set_data(&path, &record.as_revoked(), version).await)?,
            None if stat.ephemeral_owner == 0 => return Err(not_a_lock(&path)),
            None => applied(session.client.delete(&path, version).await)?,
        };
    }
    Ok(())
}

/// Makes and deletes a node in one transaction, which needs a quorum and the rights that a lock needs.
pub(super) async fn health(store: &ZooKeeper) -> Result<(), LockError> {
    let session = store.sessions.connected().await?;
    let (_in_flight, probe) = (session.room(store.sessions.dialer.timeout).await?, store.paths.probe());
    loop {
        let mut writer = session.client.new_multi_writer();
        writer.add_create(&probe, &[], &session.options(CreateMode::Ephemeral)).map_err(failure)?;
        writer.add_delete(&probe, None).map_err(failure)?;
        if found(writer.commit().await)?.is_some() {
            return Ok(());
        }
        session.make_root(store.paths.root()).await?;
    }
}
