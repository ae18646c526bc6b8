//! Notes that keep a lock taken for `hold_at_least`, after the session that held it has ended.
//!
//! A note is a persistent node, `<chroot>/%kept/<lock>/<the holder's stem><end>`, whose end is in
//! milliseconds on the server's clock. It is not in the line, where it would stop for good a client
//! that knows nothing of its end.

use std::time::Duration;

use futures_util::future::join_all;
use rand::seq::IteratorRandom;
use tokio::time::Instant;
use zookeeper_client::{CreateMode, Error};

use super::{
    errors::{failure, found},
    line::{Place, owner_mark, stem},
    node_data::NodeData,
    session::{Node, Session},
};
use crate::{
    LockError,
    backend::{Owner, Request, Shape},
};

/// No lock has this name, since `%k` is no escape.
const FOLDER: &str = "%kept";
const END_DIGITS: usize = 15;
/// How soon a waiter notices that a note was removed before its time.
const LOOK_EVERY: Duration = Duration::from_millis(500);
const SWEEP_EVERY: Duration = Duration::from_secs(10);
const NAMES_PER_SWEEP: usize = 256;

/// Where the notes of all locks under `root` are.
pub(super) fn folder_under(root: &str) -> String {
    format!("{}/{FOLDER}", root.trim_end_matches('/'))
}

fn folder_of(lock: &str) -> (String, &str) {
    let (root, name) = lock.rsplit_once('/').unwrap_or_default();
    (folder_under(root), name)
}

/// The notes on one lock.
pub(super) struct Notes {
    pub(super) folder: String,
    /// Each with its end.
    notes: Vec<(Place, i64)>,
}

impl Notes {
    /// The request is sent before this returns, so the answer is as new as a write that was sent just before.
    pub(super) fn read<'a>(
        session: &'a Session,
        lock: &str,
    ) -> impl Future<Output = Result<Self, Error>> + use<'a> {
        let (all, name) = folder_of(lock);
        Self::read_folder(session, format!("{all}/{name}"))
    }

    fn read_folder(session: &Session, folder: String) -> impl Future<Output = Result<Self, Error>> {
        let names = session.client.list_children(&folder);
        async move {
            let names = names.await.or_else(|error| (error == Error::NoNode).then(Vec::new).ok_or(error))?;
            let parse = |name: String| {
                let end = name.get(name.len().checked_sub(END_DIGITS)?..)?.parse().ok()?;
                Some((Place::parse(name)?, end))
            };
            Ok(Self { folder, notes: names.into_iter().filter_map(parse).collect() })
        }
    }

    /// Those that have not ended at `now`, and whose holders are not among `present`.
    pub(super) fn absent_holders(&self, now: i64, present: &[Place]) -> impl Iterator<Item = &(Place, i64)> {
        let is_absent = |note: &Place| !present.iter().any(|place| place.has_owner_of(note));
        self.notes.iter().filter(move |(note, end)| *end > now && is_absent(note))
    }

    /// How long to pause, if the notes leave no room for a request beside the holders `ahead` of it.
    pub(super) fn delay(
        &self,
        session: &Session,
        now: i64,
        shape: Shape,
        ahead: &[Place],
    ) -> Option<Duration> {
        self.remove_ended(session, now);
        let notes: Vec<_> = self.absent_holders(now, ahead).collect();
        let first_end = notes.iter().map(|(_, end)| end).min()?;
        let has_room = notes.iter().all(|(note, _)| note.shape == shape)
            && notes.len() + ahead.len() < Place::room(shape);
        (!has_room).then(|| Duration::from_millis((first_end - now).cast_unsigned()).min(LOOK_EVERY))
    }

    pub(super) fn remove_of(&self, session: &Session, owner: Owner) {
        for (note, _) in self.notes.iter().filter(|(note, _)| note.name.starts_with(&owner_mark(owner))) {
            remove(session, &format!("{}/{}", self.folder, note.name));
        }
    }

    fn remove_ended(&self, session: &Session, now: i64) {
        for (note, _) in self.notes.iter().filter(|(_, end)| *end <= now) {
            remove(session, &format!("{}/{}", self.folder, note.name));
        }
    }
}

/// Sends the requests and does not wait for them, since a note that stays is swept up later.
pub(super) fn remove(session: &Session, note: &str) {
    drop(session.client.delete(note, None));
    drop(session.client.delete(note.rsplit_once('/').unwrap_or_default().0, None));
}

/// A note that a node's holder has written, or tried to.
#[derive(Clone)]
pub(super) struct OwnNote {
    pub(super) path: String,
    pub(super) ends: Instant,
    is_written: bool,
}

/// Writes the note for a held node, once.
pub(super) async fn write(
    session: &Session,
    request: &Request,
    node: Node,
    lock: &str,
    ends: Instant,
) -> Result<(), LockError> {
    let ((all, name), now) = (folder_of(lock), node.server_time());
    let folder = format!("{all}/{name}");
    let mut note = node.note.unwrap_or_else(|| {
        let end = now + (ends - Instant::now()).as_millis() as i64 + 1;
        let path = format!("{folder}/{}{end:0END_DIGITS$}", stem(request.owner, request.shape));
        OwnNote { path, ends, is_written: false }
    });
    if note.is_written {
        return Ok(());
    }
    session.attach(request.owner, &note);
    let mut writer = session.client.new_multi_writer();
    writer.add_check_version(&node.path, -1).map_err(failure)?;
    let persistent = session.options(CreateMode::Persistent);
    writer.add_create(&note.path, &NodeData::live(request), &persistent).map_err(failure)?;
    for parent in [&all, &folder] {
        drop(session.client.create(parent, &[], &session.options(CreateMode::Container)));
    }
    match writer.commit().await.map_err(Error::from) {
        Ok(_) | Err(Error::NodeExists) => note.is_written = true,
        // The node has gone, which the next renewal finds, or the empty folder was removed just now.
        Err(Error::NoNode) => return Err(LockError::unavailable("a note's folder was removed")),
        Err(error) => return Err(failure(error)),
    }
    session.attach(request.owner, &note);
    sweep(session, &all, now).await;
    Ok(())
}

/// Removes ended notes of names that nobody asks for again, such as a job's with its date.
async fn sweep(session: &Session, all: &str, now: i64) {
    {
        let mut swept = session.swept.lock();
        if swept.is_some_and(|at| at.elapsed() < SWEEP_EVERY) {
            return;
        }
        *swept = Some(Instant::now());
    }
    let Ok(Some(names)) = found(session.client.list_children(all).await) else { return };
    let names = names.into_iter().sample(&mut rand::rng(), NAMES_PER_SWEEP);
    let reads: Vec<_> =
        names.iter().map(|name| Notes::read_folder(session, format!("{all}/{name}"))).collect();
    for notes in join_all(reads).await.iter().flatten() {
        notes.remove_ended(session, now);
        // The server does not reap a container that never had a child.
        if notes.notes.is_empty() {
            drop(session.client.delete(&notes.folder, None));
        }
    }
    // So that a process which now exits has sent the deletes.
    _ = session.client.sync("/").await;
}
