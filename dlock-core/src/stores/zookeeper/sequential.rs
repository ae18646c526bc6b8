//! `sequential`: a line of ephemeral children under a container, each waiter watching one ahead of it.

use std::sync::Arc;

use tokio::time::Instant;
use zookeeper_client::{CreateMode, Error, MultiWriteResult, OneshotWatcher, Stat};

use super::{
    ZooKeeper,
    errors::{applied, failure, found},
    kept::Notes,
    line::{Line, Turn, owner_mark, stem},
    listings,
    node_data::NodeData,
    session::{Node, Session, Write, final_stat},
    waiter::{Step, wait},
};
use crate::{
    LockError,
    backend::{Grant, Owner, Request},
};

/// The version that [`found_line`] leaves on a parent.
const PARENT_VERSION: i32 = 1;

pub(super) async fn acquire(store: &ZooKeeper, request: &Request) -> Result<Grant, LockError> {
    let lock = &store.paths.lock(&request.key);
    wait(store, request, |session| async move {
        loop {
            if let Some(step) = advance(store, &session, request, lock).await? {
                return Ok(step);
            }
        }
    })
    .await
}

/// `None` when things changed under it, and another look is due at once.
async fn advance(
    store: &ZooKeeper,
    session: &Arc<Session>,
    request: &Request,
    lock: &str,
) -> Result<Option<Step>, LockError> {
    let client = &session.client;
    let known = session.nodes.lock().get(&request.owner).cloned();
    let node = match known {
        Some(Some(node)) => node,
        Some(None) => {
            match recover(session, request.owner, lock).await? {
                Some(node) => session.remember(request.owner, Some(node)),
                None => session.forget(request.owner),
            }
            return Ok(None);
        }
        None => {
            session.remember(request.owner, None);
            let stem = format!("{lock}/{}", stem(request.owner, request.shape));
            match found_line(session, request, lock, &stem).await {
                Ok(step) => return Ok(Some(step)),
                Err(Error::NodeExists) => {}
                Err(Error::NoNode) => return session.make_root(store.paths.root()).await.map(|()| None),
                Err(error) => return Err(failure(error)),
            }
            // The node of a call that is refused would stand in the way of the next one.
            if !request.waits() && !has_room(session, request, lock).await? {
                session.forget(request.owner);
                return Ok(Some(Step::Blocked(None)));
            }
            let options = session.options(CreateMode::EphemeralSequential);
            let node = match client.create(&stem, &NodeData::live(request), &options).await {
                Ok((stat, sequence)) => Node::new(format!("{stem}{sequence}"), &stat),
                Err(error @ (Error::NoNode | Error::NoChildrenForEphemerals)) => {
                    session.forget(request.owner);
                    return if error == Error::NoNode {
                        Ok(None)
                    } else {
                        behind_single(session, lock).await
                    };
                }
                Err(error) => return Err(failure(error)),
            };
            session.remember(request.owner, Some(node.clone()));
            node
        }
    };
    let line = listings::read(session, lock).await?;
    let Some(index) = line.0.iter().position(|place| place.name == node.path[lock.len() + 1..]) else {
        session.forget(request.owner);
        return Ok(None);
    };
    match line.turn(index, request.shape) {
        Turn::Hold => session.confirm(request, lock, node, &line.0[..index]).await,
        Turn::Mismatch(theirs) => Err(request.permit_mismatch(theirs)),
        _ if !request.waits() => Ok(Some(Step::Blocked(None))),
        _ => Ok(watch_ahead(session, lock, &line, index).await?.map(|watcher| Step::Blocked(Some(watcher)))),
    }
}

/// Makes the parent and its first child in one transaction, whose success proves that we are alone.
async fn found_line(session: &Session, request: &Request, lock: &str, stem: &str) -> Result<Step, Error> {
    let mut writer = session.client.new_multi_writer();
    writer.add_create(lock, &[], &session.options(CreateMode::Container))?;
    writer.add_create(stem, &NodeData::live(request), &session.options(CreateMode::EphemeralSequential))?;
    writer.add_set_data(lock, &[], None)?;
    let sent = Instant::now();
    let (results, notes) = (writer.commit(), Notes::read(session, lock));
    let results = results.await?;
    let stat = final_stat(&results)?;
    let Some(MultiWriteResult::Create { path, .. }) = results.into_iter().nth(1) else {
        return Err(Error::UnexpectedError("a transaction's reply lacks its path".into()));
    };
    let mut node = Node::new(path, &stat);
    node.founder = true;
    Ok(session.grant(request, node, Write { sent, stat, notes: notes.await? }, &[]))
}

async fn has_room(session: &Arc<Session>, request: &Request, lock: &str) -> Result<bool, LockError> {
    let line = listings::read(session, lock).await?;
    match line.turn(line.0.len(), request.shape) {
        Turn::Mismatch(theirs) => Err(request.permit_mismatch(theirs)),
        turn => Ok(matches!(turn, Turn::Hold)),
    }
}

/// `None` if the line has moved since it was read.
async fn watch_ahead(
    session: &Session,
    lock: &str,
    line: &Line,
    index: usize,
) -> Result<Option<OneshotWatcher>, LockError> {
    let client = &session.client;
    match line.turn(index, line.0[index].shape) {
        Turn::After(place) => {
            // Unlike a data watch, this sleeps through the node's grant and revocation.
            let watched = client.list_and_watch_children(&format!("{lock}/{}", place.name)).await;
            return Ok(found(watched)?.map(|(_, watcher)| watcher));
        }
        Turn::PermitAfter(place) => {
            match found(client.get_and_watch_data(&format!("{lock}/{}", place.name)).await)? {
                Some((_, stat, watcher)) if stat.version == 0 => return Ok(Some(watcher)),
                // It has its permit already, so we are next.
                Some(_) => {}
                None => return Ok(None),
            }
        }
        _ => {}
    }
    let watched = found(client.list_and_watch_children(lock).await)?;
    Ok(watched.filter(|(children, _)| line.has_stood_still(index, children)).map(|(_, watcher)| watcher))
}

/// The path is held by `watch` or `poll`, so there is no line to join until that node goes.
async fn behind_single(session: &Session, lock: &str) -> Result<Option<Step>, LockError> {
    let watched = found(session.client.get_and_watch_children(lock).await)?;
    let watched = watched.filter(|(_, stat, _)| stat.ephemeral_owner != 0);
    Ok(watched.map(|(_, _, watcher)| Step::Blocked(Some(watcher))))
}

/// Finds the node of a create whose reply was lost. One left by an earlier session is not ours.
async fn recover(session: &Session, owner: Owner, lock: &str) -> Result<Option<Node>, LockError> {
    let mark = owner_mark(owner);
    let children =
        found(session.caught_up(|| session.client.list_children(lock)).await?)?.unwrap_or_default();
    for child in children.iter().filter(|child| child.starts_with(&mark)) {
        let path = format!("{lock}/{child}");
        let stat = session.client.check_stat(&path).await.map_err(failure)?;
        if let Some(stat) = stat.filter(|stat| session.owns(stat)) {
            return Ok(Some(Node::new(path, &stat)));
        }
    }
    Ok(None)
}

pub(super) async fn remove(
    session: &Session,
    owner: Owner,
    node: Option<&Node>,
    lock: &str,
) -> Result<(), LockError> {
    let client = &session.client;
    let node = match node {
        Some(node) => node.clone(),
        None => match recover(session, owner, lock).await? {
            Some(node) => node,
            None => return Ok(()),
        },
    };
    if node.founder {
        let mut both = client.new_multi_writer();
        both.add_delete(&node.path, None)
            .and(both.add_delete(lock, Some(PARENT_VERSION)))
            .map_err(failure)?;
        if applied(both.commit().await)? {
            return Ok(());
        }
    }
    let (deleted, parent) = (client.delete(&node.path, None), client.check_stat(lock));
    found(deleted.await)?;
    if parent.await.map_err(failure)?.is_some_and(|stat| is_spent_parent(&stat)) {
        prune(session, lock).await?;
    }
    Ok(())
}

/// Whether this is an empty parent from [`found_line`]. Nodes that others have made are left alone.
pub(super) fn is_spent_parent(stat: &Stat) -> bool {
    let is_ours = stat.version == PARENT_VERSION && stat.mzxid == stat.czxid && stat.data_length == 0;
    is_ours && stat.ephemeral_owner == 0 && stat.num_children == 0
}

/// Deletes an empty parent. The passing child makes that fail if the path has meanwhile become the
/// ephemeral node of a single-node strategy.
pub(super) async fn prune(session: &Session, lock: &str) -> Result<(), LockError> {
    let (mut writer, child) = (session.client.new_multi_writer(), format!("{lock}/prune"));
    writer.add_create(&child, &[], &session.options(CreateMode::Ephemeral)).map_err(failure)?;
    writer.add_delete(&child, None).and(writer.add_delete(lock, Some(PARENT_VERSION))).map_err(failure)?;
    applied(writer.commit().await).map(drop)
}
