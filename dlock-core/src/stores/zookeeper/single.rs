//! One ephemeral node as the lock, for `watch` and `poll`.
//!
//! Every holder has the same path, so nothing here acts on a node before it knows whose it is.

use tokio::time::Instant;
use zookeeper_client::{CreateMode, Error, Stat};

use super::{
    ZooKeeper,
    errors::{applied, failure, found, not_a_lock},
    kept::Notes,
    node_data::NodeData,
    sequential::{is_spent_parent, prune},
    session::{Node, Session, Write, final_stat},
    waiter::Step,
};
use crate::{
    LockError,
    backend::{Owner, Request},
};

/// A blocked attempt comes without a watcher.
pub(super) async fn attempt(
    store: &ZooKeeper,
    session: &Session,
    request: &Request,
    lock: &str,
) -> Result<Step, LockError> {
    loop {
        session.remember(request.owner, None);
        match create(session, request, lock).await {
            Ok(step) => return Ok(step),
            Err(Error::NodeExists) => {}
            Err(Error::NoNode) => session.make_root(store.paths.root()).await?,
            Err(error) => return Err(failure(error)),
        }
        let Some((data, stat)) = found(session.client.get_data(lock).await)? else { continue };
        if is_of(session, request.owner, lock, &data, &stat).await? {
            match session.confirm(request, lock, Node::new(lock.into(), &stat), &[]).await? {
                Some(step) => return Ok(step),
                None => continue,
            }
        }
        session.forget(request.owner);
        if is_spent_parent(&stat) {
            prune(session, lock).await?;
        } else if stat.ephemeral_owner == 0 && stat.num_children == 0 {
            return Err(not_a_lock(lock));
        } else {
            return Ok(Step::Blocked(None));
        }
    }
}

/// The node starts at version 1, so a delete meant for another library's, at 0, cannot hit it.
async fn create(session: &Session, request: &Request, lock: &str) -> Result<Step, Error> {
    let mut writer = session.client.new_multi_writer();
    writer.add_create(lock, &[], &session.options(CreateMode::Ephemeral))?;
    writer.add_set_data(lock, &NodeData::live(request), None)?;
    let sent = Instant::now();
    let (results, notes) = (writer.commit(), Notes::read(session, lock));
    let stat = final_stat(&results.await?)?;
    if !session.ownership.lock().assign(lock, stat.czxid, request.owner) {
        return Err(Error::NodeExists);
    }
    Ok(session.grant(request, Node::new(lock.into(), &stat), Write { sent, stat, notes: notes.await? }, &[]))
}

/// A revocation may have overwritten the owner's name, so a revoked node of this session that nobody
/// has claimed goes to whoever finds it.
async fn is_of(
    session: &Session,
    owner: Owner,
    lock: &str,
    data: &[u8],
    stat: &Stat,
) -> Result<bool, LockError> {
    let Some(record) = NodeData::parse(data).filter(|_| session.owns(stat)) else { return Ok(false) };
    if record.owner == owner {
        return Ok(session.ownership.lock().assign(lock, stat.czxid, owner));
    }
    if !record.revoked || !session.ownership.lock().adopt(lock, stat.czxid, owner) {
        return Ok(false);
    }
    // Its owner may have deleted it and given up its known since the read.
    let now = session.client.check_stat(lock).await.map_err(failure)?;
    Ok(now.is_some_and(|now| now.czxid == stat.czxid))
}

/// While the session lives only this deletes our node, and once it has ended the delete fails. So the
/// node cannot become a successor's between the read and the delete.
pub(super) async fn remove(
    session: &Session,
    owner: Owner,
    node: Option<&Node>,
    lock: &str,
) -> Result<(), LockError> {
    loop {
        let read = session.caught_up(|| session.client.get_data(lock)).await?;
        let Some((data, stat)) = found(read)? else { break };
        let is_ours = match node {
            Some(node) => node.created == stat.czxid,
            None => is_of(session, owner, lock, &data, &stat).await?,
        };
        if !is_ours || applied(session.client.delete(lock, Some(stat.version)).await)? {
            break;
        }
    }
    session.ownership.lock().give_up(lock, owner);
    Ok(())
}
