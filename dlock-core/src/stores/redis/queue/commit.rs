//! Group commit: whatever operations are queued go to the server as one script, with no timer.
//!
//! A script's start and each command in it cost far more than an argument does, so a batch takes
//! its tokens in a block and does its releases with one `DEL`. A lone operation goes out at once.

use std::{io::Write, sync::Arc, time::Duration};

use futures_util::{StreamExt, stream::FuturesUnordered};
use redis::{Cmd, Value};
use tokio::sync::{mpsc, oneshot};

use super::super::{
    client::{Client, Reply, Script, Session, millis},
    entry,
};
use crate::{
    LockError,
    backend::{Request, Shape},
};

static SCRIPT: Script = Script::new(concat!(
    include_str!("../common.lua"),
    include_str!("lock.lua"),
    include_str!("operations.lua"),
    include_str!("batch.lua"),
));

/// Keeps one script well under a millisecond or two.
const MAX_BATCH: usize = 256;
/// The server works on one batch while the next is being read or written.
const MAX_IN_FLIGHT: usize = 2;

#[derive(Clone, Copy)]
pub(super) enum Operation {
    Renew(Duration),
    Release,
    Acquire,
    Check,
}

struct Queued {
    operation: Operation,
    request: Arc<Request>,
    reply: oneshot::Sender<Result<Reply, LockError>>,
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

pub(super) struct Committer {
    queue: mpsc::UnboundedSender<Queued>,
}

impl Committer {
    /// Its task ends once this is dropped and the queue is empty.
    pub(super) fn start(client: Client, inbox: String) -> Self {
        let (queue, queued) = mpsc::unbounded_channel();
        tokio::spawn(Batches { client, inbox }.run(queued));
        Self { queue }
    }

    /// The operation takes its place before this returns.
    pub(super) fn submit(
        &self,
        operation: Operation,
        request: &Arc<Request>,
    ) -> impl Future<Output = Result<Reply, LockError>> + use<> {
        let (reply, answer) = oneshot::channel();
        _ = self.queue.send(Queued { operation, request: request.clone(), reply });
        async { answer.await.unwrap_or_else(|_| Err(LockError::unavailable("the runtime has stopped"))) }
    }
}

struct Batches {
    client: Client,
    inbox: String,
}

impl Batches {
    async fn run(self, mut queued: mpsc::UnboundedReceiver<Queued>) {
        // A script on a cluster is bound to one slot, so there each operation is pipelined alone.
        let (max_batch, max_in_flight) =
            if self.client.keys().is_clustered() { (1, usize::MAX) } else { (MAX_BATCH, MAX_IN_FLIGHT) };
        let mut in_flight = FuturesUnordered::new();
        let mut batch = Vec::new();
        loop {
            tokio::select! {
                biased;
                Some(()) = in_flight.next() => {}
                1.. = queued.recv_many(&mut batch, max_batch), if in_flight.len() < max_in_flight => {
                    in_flight.push(self.commit(std::mem::take(&mut batch)));
                }
                else => return,
            }
        }
    }

    async fn commit(&self, mut batch: Vec<Queued>) {
        batch.sort_by_key(Queued::rank);
        let route = self.client.keys().lock(&batch[0].request.key);
        let slot = self.client.keys().cluster_slot(&batch[0].request.key);
        let arguments = |_: &Session, command: &mut Cmd| {
            batch.retain(Queued::is_wanted);
            self.encode(&batch, slot, command);
        };
        match self.client.eval(&SCRIPT, &route, arguments).await {
            Ok(Reply { value, sent, session }) => {
                let values = if let Value::Array(values) = value { values } else { Vec::new() };
                for (queued, value) in batch.into_iter().zip(values) {
                    _ = queued.reply.send(Ok(Reply { value, sent, session: session.clone() }));
                }
            }
            Err(error) => batch.into_iter().for_each(|queued| _ = queued.reply.send(Err(error.clone()))),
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
        let more_keys =
            batch.first().map(|first| super::declared_keys(keys, &first.request.key)).unwrap_or_default();
        command.arg(1 + 2 * batch.len() + more_keys.len());
        argument(command, &|text| keys.write_helper(text, slot, "token", ""));
        for Queued { request, .. } in batch {
            argument(command, &|text| keys.write_lock(text, &request.key));
        }
        for Queued { request, .. } in batch {
            argument(command, &|text| keys.write_helper(text, slot, "line:", &request.key));
        }
        command.arg(more_keys);
        argument(command, &|text| text.extend(batch.iter().map(Queued::letter)));
        command.arg(millis(self.client.config().lease)).arg(self.client.token_floor());
        argument(command, &|text| keys.write_helper(text, None, "inbox:", ""));
        for Queued { operation, request, .. } in batch {
            argument(command, &|text| {
                if let Operation::Renew(lease) = operation {
                    _ = write!(text, "{} ", millis(*lease));
                }
                entry::write(text, request.owner, request, &self.inbox);
            });
        }
    }
}
