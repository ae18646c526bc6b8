//! Operations on records as the arguments of batch.lua.

use std::{io::Write, time::Duration};

use redis::Cmd;

use super::{
    super::client::{Client, Reply, Script, Session, millis},
    DONE, RUNNING, VERSION,
};
use crate::{
    LockError,
    backend::{
        ClaimRequest, Digest, Ending,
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
    End(ClaimRequest, Ending),
    Get(Digest),
}

impl Operation {
    pub(super) fn places(&self) -> usize {
        1 + if let Self::End(_, Ending::Done(reply)) = self { reply.len() / BYTES_PER_PLACE } else { 0 }
    }

    fn key(&self) -> &Digest {
        match self {
            Self::Claim(claim) | Self::Renew(claim) | Self::End(claim, _) => &claim.key,
            Self::Get(key) => key,
        }
    }

    /// While grants pause after a loss of data, running claims write themselves back and no new one is made.
    fn letter(&self, is_paused: bool) -> u8 {
        match self {
            Self::Claim(_) if is_paused => b'l',
            Self::Claim(claim) if claim.take_over => b'C',
            Self::Claim(_) => b'c',
            Self::Renew(_) if is_paused => b'N',
            Self::Renew(_) => b'n',
            Self::End(_, Ending::Done(_)) => b'd',
            Self::End(_, Ending::Free) => b'f',
            Self::End(_, Ending::Unknown) => b'u',
            Self::Get(_) => b'g',
        }
    }

    fn write_arguments(&self, text: &mut Vec<u8>, command: &mut Cmd) {
        let (claim, alive_for) = match self {
            Self::Claim(claim) | Self::Renew(claim) => (claim, claim.lease),
            Self::End(claim, _) => (claim, Duration::ZERO),
            Self::Get(_) => {
                command.arg("nobody").arg(0);
                return;
            }
        };
        text.clear();
        text.extend([VERSION, RUNNING].iter().chain(&claim.fingerprint).chain(&claim.owner.digits()));
        if let Self::End(_, Ending::Done(reply)) = self {
            text.extend([VERSION, DONE].iter().chain(&claim.fingerprint).chain(reply));
        } else {
            _ = write!(text, "{}", millis(claim.retention));
        }
        command.arg(text.as_slice()).arg(millis(claim.retention + alive_for));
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
            // A claim whose caller has left must not be sent: its end may have gone ahead.
            batch.retain(|queued| matches!(queued.operation, Operation::End(..)) || queued.has_caller());
            let operations = || batch.iter().map(|queued| &queued.operation);
            command.arg(batch.len());
            for operation in operations() {
                command.arg(keys.record(operation.key()));
            }
            let is_paused = session.may_grant().is_err();
            let mut text: Vec<_> = operations().map(|operation| operation.letter(is_paused)).collect();
            command.arg(&text);
            for operation in operations() {
                operation.write_arguments(&mut text, command);
            }
        };
        Ok(self.0.eval(None, &SCRIPT, &route, arguments).await?.split(batch.len()))
    }
}
