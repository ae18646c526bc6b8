//! Operations on locks as the arguments of batch.lua.

use std::{io::Write, sync::Arc, time::Duration};

use redis::Cmd;

use super::super::{
    client::{Client, Reply, Script, Session, millis},
    entry,
};
use crate::{
    LockError,
    backend::{
        Request, Shape,
        batch::{Batches, Queued},
    },
};

static BATCH: Script = Script::new(include_str!("batch.lua"));
static SINGLE: Script = Script::new(include_str!("single.lua"));

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Action {
    Renew(Duration),
    Release,
    /// The release of a request that has stood in line, and so is likely to have a successor.
    PassOn,
    Acquire,
    Check,
    Restore(Duration),
}

pub(super) struct Operation(pub(super) Action, pub(super) Arc<Request>);

impl Operation {
    /// The script reads all values first, so nothing may be granted before a renewal or release is judged.
    fn rank(&self) -> u8 {
        match self.0 {
            Action::Renew(_) => 0,
            Action::Release | Action::PassOn => 1,
            Action::Acquire | Action::Check | Action::Restore(_) => 2,
        }
    }

    fn letter(&self) -> u8 {
        match (self.0, self.1.shape, self.1.waits()) {
            (Action::Renew(_), ..) => b'n',
            (Action::Release | Action::PassOn, ..) => b'r',
            (Action::Check, ..) => b'c',
            (Action::Restore(_), ..) => b'k',
            (Action::Acquire, Shape::Exclusive, false) => b't',
            (Action::Acquire, Shape::Exclusive, true) => b'w',
            (Action::Acquire, _, false) => b'T',
            (Action::Acquire, _, true) => b'W',
        }
    }
}

pub(super) struct LockBatches {
    pub(super) client: Client,
    pub(super) inbox: String,
}

impl Batches for LockBatches {
    type Operation = Operation;
    type Reply = Reply;

    async fn send(&self, batch: &mut Vec<Queued<Self>>) -> Result<Vec<Reply>, LockError> {
        batch.sort_by_key(|queued| queued.operation.rank());
        let name = &batch[0].operation.1.key;
        let (route, slot) = (self.client.keys().lock(name), self.client.keys().cluster_slot(name));
        // Redis writes last to the client that first had a reply, so this puts a successor's message first.
        let preface = batch.iter().any(|queued| queued.operation.0 == Action::PassOn).then_some("PING");
        let is_single =
            batch.len() == 1 && preface.is_none() && b"twr".contains(&batch[0].operation.letter());
        let script = if is_single { &SINGLE } else { &BATCH };
        let arguments = |_: &Session, command: &mut Cmd| {
            // An acquire whose caller has left must not be sent: its release may have gone ahead.
            batch.retain(|queued| queued.operation.letter() == b'r' || queued.has_caller());
            self.encode(batch, slot, command);
        };
        Ok(self.client.eval(preface, script, &route, arguments).await?.split(batch.len()))
    }
}

impl LockBatches {
    fn encode(&self, batch: &[Queued<Self>], slot: Option<u16>, command: &mut Cmd) {
        let keys = self.client.keys();
        let operations = || batch.iter().map(|queued| &queued.operation);
        let Some(Operation(_, first)) = operations().next() else {
            command.arg(0).arg("");
            return;
        };
        let text = &mut Vec::with_capacity(120);
        let mut argument = |command: &mut Cmd, write: &dyn Fn(&mut Vec<u8>)| {
            text.clear();
            write(text);
            command.arg(text.as_slice());
        };
        let mut more_keys = Vec::new();
        if slot.is_some() {
            more_keys.extend(super::line_keys(keys, &first.key));
        } else if self.client.config().spares_keys() {
            // Only keys that a script is given are spared. A line that is evicted forms again.
            for Operation(_, request) in operations() {
                let [_, _, holders, since] = super::line_keys(keys, &request.key);
                more_keys.extend([holders, since]);
            }
        }
        command.arg(3 + batch.len() + more_keys.len());
        argument(command, &|text| keys.write_helper(text, slot, "lines", ""));
        argument(command, &|text| self.client.epoch().write_key(text, keys, slot));
        argument(command, &|text| keys.write_helper(text, slot, "token", ""));
        for Operation(_, request) in operations() {
            argument(command, &|text| keys.write_lock(text, &request.key));
        }
        command.arg(more_keys);
        argument(command, &|text| text.extend(operations().map(Operation::letter)));
        command.arg(millis(self.client.config().lease)).arg(self.client.token_floor());
        let epoch = self.client.epoch().current();
        let is_overtaking =
            |Operation(_, request): &Operation| self.client.epoch().may_be_overtaking(request.started, epoch);
        command.arg(epoch).arg(epoch > 0 && operations().any(is_overtaking));
        for (index, Operation(action, request)) in operations().enumerate() {
            argument(command, &|text| {
                if let Action::Renew(lease) | Action::Restore(lease) = action {
                    _ = write!(text, "{} ", millis(*lease));
                }
                // Most entries differ from the first one only in their owner.
                if index > 0
                    && first.shape == request.shape
                    && Arc::ptr_eq(&first.identity, &request.identity)
                {
                    text.extend(request.owner.digits());
                } else {
                    entry::write(text, request.owner, request, &self.inbox);
                }
            });
        }
    }
}
