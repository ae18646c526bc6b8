//! Operations as the arguments of batch.lua, and its replies back to their callers.

use std::{io::Write, sync::Arc, time::Duration};

use redis::Cmd;
use tokio::sync::oneshot;

use super::super::{
    client::{Client, Reply, Script, Session, millis},
    entry,
};
use crate::{
    LockError,
    backend::{Request, Shape},
};

/// Lua makes a script's functions anew on each run, so those of the slow path wait until they are needed.
static SCRIPT: Script = Script::new(concat!(
    include_str!("lone.lua"),
    include_str!("../common.lua"),
    include_str!("tokens.lua"),
    "local function slow_path()\n",
    include_str!("lock.lua"),
    include_str!("operations.lua"),
    "end\n",
    include_str!("batch.lua"),
));

#[derive(Clone, Copy)]
pub(super) enum Operation {
    Renew(Duration),
    Release,
    Acquire,
    Check,
}

pub(super) struct Queued {
    pub(super) operation: Operation,
    pub(super) request: Arc<Request>,
    pub(super) reply: oneshot::Sender<Share>,
}

/// One operation's part of its batch's reply. It is small, since every operation allocates room for one.
pub(super) struct Share {
    whole: Arc<Result<Reply, LockError>>,
    index: usize,
}

impl Share {
    pub(super) fn into_reply(self) -> Result<Reply, LockError> {
        let Reply { value, sent, session } = (*self.whole).as_ref().map_err(Clone::clone)?;
        let value =
            value.as_sequence().and_then(|values| values.get(self.index)).cloned().unwrap_or_default();
        Ok(Reply { value, sent: *sent, session: session.clone() })
    }
}

impl Queued {
    /// The script reads all values first, so nothing may be granted before a renewal or release is judged.
    fn rank(&self) -> u8 {
        match self.operation {
            Operation::Renew(_) => 0,
            Operation::Release => 1,
            Operation::Acquire | Operation::Check => 2,
        }
    }

    /// An acquire whose caller has left must not be sent: its release may have gone ahead.
    fn is_wanted(&self) -> bool {
        matches!(self.operation, Operation::Release) || !self.reply.is_closed()
    }

    fn letter(&self) -> u8 {
        match (self.operation, self.request.shape, self.request.waits()) {
            (Operation::Renew(_), ..) => b'n',
            (Operation::Release, ..) => b'r',
            (Operation::Check, ..) => b'c',
            (Operation::Acquire, Shape::Exclusive, false) => b't',
            (Operation::Acquire, Shape::Exclusive, true) => b'w',
            (Operation::Acquire, _, false) => b'T',
            (Operation::Acquire, _, true) => b'W',
        }
    }
}

pub(super) struct Batches {
    pub(super) client: Client,
    pub(super) inbox: String,
}

impl Batches {
    pub(super) async fn commit(&self, mut batch: Vec<Queued>) {
        batch.sort_by_key(Queued::rank);
        let route = self.client.keys().lock(&batch[0].request.key);
        let slot = self.client.keys().cluster_slot(&batch[0].request.key);
        let arguments = |_: &Session, command: &mut Cmd| {
            batch.retain(Queued::is_wanted);
            self.encode(&batch, slot, command);
        };
        let whole = Arc::new(self.client.eval(&SCRIPT, &route, arguments).await);
        for (index, queued) in batch.into_iter().enumerate() {
            _ = queued.reply.send(Share { whole: whole.clone(), index });
        }
    }

    fn encode(&self, batch: &[Queued], slot: Option<u16>, command: &mut Cmd) {
        let keys = self.client.keys();
        let text = &mut Vec::with_capacity(160);
        let mut argument = |command: &mut Cmd, write: &dyn Fn(&mut Vec<u8>)| {
            text.clear();
            write(text);
            command.arg(text.as_slice());
        };
        let first = batch.first().map(|queued| &*queued.request);
        let more_keys = first.map(|first| super::declared_keys(keys, &first.key)).unwrap_or_default();
        command.arg(2 + batch.len() + more_keys.len());
        argument(command, &|text| keys.write_helper(text, slot, "token", ""));
        argument(command, &|text| keys.write_helper(text, slot, "lines", ""));
        for Queued { request, .. } in batch {
            argument(command, &|text| keys.write_lock(text, &request.key));
        }
        command.arg(more_keys);
        argument(command, &|text| text.extend(batch.iter().map(Queued::letter)));
        command.arg(millis(self.client.config().lease)).arg(self.client.token_floor());
        argument(command, &|text| keys.write_helper(text, slot, "", ""));
        // Most entries differ from the first one only in their owner.
        argument(command, &|text| first.iter().for_each(|first| entry::write(text, "", first, &self.inbox)));
        let is_usual = |request: &Request| {
            first.is_some_and(|first| {
                first.shape == request.shape && Arc::ptr_eq(&first.identity, &request.identity)
            })
        };
        for Queued { operation, request, .. } in batch {
            argument(command, &|text| {
                if let Operation::Renew(lease) = operation {
                    _ = write!(text, "{} ", millis(*lease));
                }
                if is_usual(request) {
                    text.extend(request.owner.digits());
                } else {
                    entry::write(text, request.owner, request, &self.inbox);
                }
            });
        }
    }
}
