//! Operations on locks as the arguments of batch.lua.

use std::{io::Write, sync::Arc, time::Duration};

use redis::{Cmd, Value};
use tokio::time::Instant;

use super::super::{
    client::{Client, Framing, Reply, Script, Session, millis},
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
    /// An acquire of a key that this process already waits for.
    Join,
    /// An acquire by a waiter that has been told that the lock is its own.
    Confirm,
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
            _ => 2,
        }
    }

    fn letter(&self) -> u8 {
        match (self.0, self.1.shape, self.1.waits()) {
            (Action::Renew(_), ..) => b'n',
            (Action::Release | Action::PassOn, ..) => b'r',
            (Action::Check, ..) => b'c',
            (Action::Restore(_), ..) => b'k',
            (_, Shape::Exclusive, false) => b't',
            (_, Shape::Exclusive, true) => b'w',
            (_, _, false) => b'T',
            (_, _, true) => b'W',
        }
    }
}

pub(super) enum Outcome {
    /// A token or a 1 that needs no confirming, and when it was asked for.
    Yes(u64, Instant),
    Other(Reply),
}

impl Outcome {
    /// Reads a yes or no. A yes counts once the replicas have it.
    pub(super) async fn is_yes(&self) -> Result<bool, LockError> {
        match self {
            Self::Yes(..) => Ok(true),
            Self::Other(reply) => reply.replicated_yes().await,
        }
    }
}

pub(super) struct LockBatches {
    pub(super) client: Client,
    pub(super) inbox: String,
}

impl Batches for LockBatches {
    type Operation = Operation;
    type Reply = Outcome;

    async fn send(&self, batch: &mut Vec<Queued<Self>>) -> Result<Vec<Outcome>, LockError> {
        batch.sort_by_key(|queued| queued.operation.rank());
        let name = &batch[0].operation.1.key;
        let (route, slot) = (self.client.keys().lock(name), self.client.keys().cluster_slot(name));
        let has = |action| batch.iter().any(|queued| queued.operation.0 == action);
        // Redis writes last to the client that first had a reply, so this puts a successor's message first.
        let framing =
            Framing { preface: has(Action::PassOn).then_some("PING"), is_acknowledged: has(Action::Confirm) };
        let is_single = matches!(&batch[..], [Queued { operation: Operation(Action::Acquire | Action::Join | Action::Release | Action::PassOn, request), .. }] if request.shape == Shape::Exclusive);
        let script = if is_single { &SINGLE } else { &BATCH };
        let arguments = |_: &Session, command: &mut Cmd| {
            // An acquire whose caller has left must not be sent: its release may have gone ahead.
            batch.retain(|queued| queued.operation.letter() == b'r' || queued.has_caller());
            self.encode(batch, slot, command);
        };
        let reply = self.client.eval(framing, script, &route, arguments).await?;
        let outcomes = self.decode(batch, reply);
        Ok(if batch.len() > 1 { confirm_together(batch, outcomes) } else { outcomes })
    }
}

/// Takes out the grants that must wait for the replicas, and answers them after one wait for all. Each caller
/// would otherwise be woken twice, and once from another thread.
fn confirm_together(batch: &mut Vec<Queued<LockBatches>>, outcomes: Vec<Outcome>) -> Vec<Outcome> {
    let Some(Outcome::Other(last)) = outcomes.last() else { return outcomes };
    let (session, sent) = (last.session.clone(), last.sent);
    let (mut grants, mut rest) = (Vec::new(), Vec::new());
    for (queued, outcome) in std::mem::take(batch).into_iter().zip(outcomes) {
        match (queued.operation.0, outcome) {
            (Action::Acquire, Outcome::Other(Reply { value: Value::Int(token @ 1..), .. })) => {
                grants.push((queued, token))
            }
            (_, outcome) => {
                batch.push(queued);
                rest.push(outcome);
            }
        }
    }
    if !grants.is_empty() {
        tokio::spawn(async move {
            let confirmed = session.confirm_grants().await;
            for (queued, token) in grants {
                queued.answer(confirmed.clone().map(|()| Outcome::Yes(token as u64, sent)));
            }
        });
    }
    rest
}

impl LockBatches {
    fn decode(&self, batch: &[Queued<Self>], mut reply: Reply) -> Vec<Outcome> {
        let (values, has_replicas) = (reply.take_values(batch.len()), reply.session.has_replicas());
        let (is_tallied, mut highest) = (reply.session.is_tallied(), 0);
        let outcome = |(value, queued): (Value, &Queued<Self>)| {
            // A wait for the replicas vouches only for what its own script wrote, as each grant does.
            let counts = reply.counts && (!has_replicas || queued.operation.0 == Action::Confirm);
            // Nobody waits for a release, but under Sentinel it may have to be repeated.
            let counts = counts || queued.operation.letter() == b'r' && !is_tallied;
            match value {
                Value::Int(yes @ 1..) if counts => {
                    highest = highest.max(yes as u64);
                    Outcome::Yes(yes as u64, reply.sent)
                }
                value => Outcome::Other(Reply { value, counts, session: reply.session.clone(), ..reply }),
            }
        };
        let outcomes = values.zip(batch).map(outcome).collect();
        self.client.saw_token(highest);
        outcomes
    }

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
