//! Operations on records as the arguments of batch.lua.

use redis::Cmd;

use super::{
    super::client::{Client, Framing, Reply, Script, Session, millis},
    envelope,
};
use crate::{
    LockError,
    backend::{
        BARRED_FOR, ClaimRequest, Digest, Ending,
        batch::{Batches, Queued},
    },
};

static SCRIPT: Script = Script::new(include_str!("batch.lua"));

/// A reply takes a place in its batch for each of these, so that no script stalls the server.
const BYTES_PER_PLACE: usize = 2048;

#[derive(Clone)]
pub(super) enum Operation {
    Claim(ClaimRequest),
    Renew(ClaimRequest),
    Reclaim(ClaimRequest),
    End(ClaimRequest, Ending, Ender),
    Withdraw(ClaimRequest),
    Get(Digest),
    /// Enough of a record to list it.
    Peek(Digest),
}

#[derive(Clone, Copy)]
pub(super) enum Ender {
    Runner,
    Operator,
    WriteBack,
}

impl Operation {
    pub(super) fn places(&self) -> usize {
        1 + self.reply_bytes() / BYTES_PER_PLACE
    }

    pub(super) fn reply_bytes(&self) -> usize {
        if let Self::End(_, ending, _) = self { ending.reply_bytes() } else { 0 }
    }

    pub(super) fn key(&self) -> &Digest {
        match self {
            Self::Claim(claim)
            | Self::Renew(claim)
            | Self::Reclaim(claim)
            | Self::End(claim, ..)
            | Self::Withdraw(claim) => &claim.key,
            Self::Get(key) | Self::Peek(key) => key,
        }
    }

    /// While grants pause after a loss of data, records are being written back and no new claim is made.
    fn letter(&self, is_paused: bool) -> u8 {
        match self {
            Self::Claim(_) if is_paused => b'l',
            Self::Claim(claim) if claim.take_over => b'C',
            Self::Claim(_) => b'c',
            Self::Renew(_) => b'n',
            Self::Reclaim(_) => b'N',
            Self::End(_, Ending::Done(_), Ender::Runner) => b'd',
            Self::End(_, Ending::Done(_), Ender::Operator) => b's',
            Self::End(_, Ending::Done(_), Ender::WriteBack) => b'D',
            Self::End(_, Ending::Free, Ender::Operator) => b'S',
            Self::End(_, Ending::Free, _) => b'f',
            Self::End(_, Ending::Unknown, Ender::WriteBack) => b'U',
            Self::End(_, Ending::Unknown, _) => b'u',
            Self::Withdraw(_) => b'w',
            Self::Get(_) => b'g',
            Self::Peek(_) => b'h',
        }
    }

    fn write_arguments(&self, text: &mut Vec<u8>, command: &mut Cmd) {
        text.clear();
        let time_to_live = match self {
            Self::Claim(claim) | Self::Renew(claim) | Self::Reclaim(claim) => {
                envelope::write_running(text, claim);
                claim.retention + claim.lease
            }
            Self::End(claim, Ending::Unknown, _) => {
                envelope::write_running(text, claim);
                claim.retention
            }
            Self::End(claim, Ending::Done(reply), _) => {
                envelope::write_owner(text, claim);
                envelope::write_done(text, claim, reply);
                claim.retention
            }
            Self::End(claim, Ending::Free, _) | Self::Withdraw(claim) => {
                envelope::write_owner(text, claim);
                BARRED_FOR
            }
            Self::Get(_) | Self::Peek(_) => {
                command.arg("nobody").arg(0);
                return;
            }
        };
        command.arg(text.as_slice()).arg(millis(time_to_live));
    }
}

pub(super) struct RecordBatches(pub(super) Client);

impl Batches for RecordBatches {
    type Operation = Operation;
    type Reply = Reply;

    async fn send(&self, batch: &mut Vec<Queued<Self>>) -> Result<Vec<Reply>, LockError> {
        // A full server refuses claims only until the script has written.
        batch.sort_by_key(|queued| !matches!(queued.operation, Operation::Claim(_)));
        let keys = self.0.keys();
        let route = keys.record(batch[0].operation.key());
        let arguments = |session: &Session, command: &mut Cmd| {
            // A claim whose caller has left must not be sent, since its end may have gone ahead. Nor must a
            // reply, since core sends another copy.
            batch.retain(|queued| match queued.operation {
                Operation::End(_, Ending::Free | Ending::Unknown, _) | Operation::Withdraw(_) => true,
                _ => queued.has_caller(),
            });
            let operations = || batch.iter().map(|queued| &queued.operation);
            command.arg(batch.len());
            for operation in operations() {
                if let Operation::End(claim, ..) = operation {
                    self.0.config().stay_awake(claim.retention);
                }
                command.arg(keys.record(operation.key()));
            }
            let is_paused = session.may_grant().is_err();
            let mut text: Vec<_> = operations().map(|operation| operation.letter(is_paused)).collect();
            command.arg(&text);
            for operation in operations() {
                operation.write_arguments(&mut text, command);
            }
        };
        Ok(self.0.eval(Framing::default(), &SCRIPT, &route, arguments).await?.split(batch.len()))
    }
}
