//! Operations on records as a call of `dlock_records`.

use std::{sync::Arc, time::UNIX_EPOCH};

use super::{
    super::{
        call::{Call, Hex},
        link::Link,
        server::Server,
    },
    row::{self, Outcome},
};
use crate::{
    LockError,
    backend::{
        BARRED_FOR, ClaimRequest, Ending, LARGE_REPLY,
        batch::{Batches, Queued},
    },
};

/// A reply takes a place in its batch for each of these, so that no call keeps the link for long.
const BYTES_PER_PLACE: usize = 2048;
const BOUND_BYTES_PER_PLACE: usize = 16384;

pub(super) struct Operation {
    pub(super) action: Action,
    pub(super) claim: ClaimRequest,
}

pub(super) enum Action {
    Claim,
    Renew,
    Reclaim,
    End(Ending),
    Withdraw,
    Settle(Ending),
    Restore(Ending),
}

impl Action {
    pub(super) fn places(&self) -> usize {
        let bytes_per_place = if self.is_large() { BOUND_BYTES_PER_PLACE } else { BYTES_PER_PLACE };
        1 + self.reply().map_or(0, |reply| reply.len() / bytes_per_place)
    }

    /// A batch has only these, or none.
    pub(super) fn is_large(&self) -> bool {
        self.reply().is_some_and(|reply| reply.len() > LARGE_REPLY)
    }

    fn ending(&self) -> Option<&Ending> {
        match self {
            Self::Claim | Self::Renew | Self::Reclaim => None,
            Self::Withdraw => Some(&Ending::Free),
            Self::End(ending) | Self::Settle(ending) | Self::Restore(ending) => Some(ending),
        }
    }

    fn reply(&self) -> Option<&[u8]> {
        if let Some(Ending::Done(reply)) = self.ending() { Some(reply) } else { None }
    }
}

impl Operation {
    fn action_word(&self) -> &'static str {
        match self.action {
            Action::Claim if self.claim.take_over => "take_over",
            Action::Claim => "claim",
            Action::Renew => "renew",
            Action::Reclaim => "reclaim",
            Action::End(_) => "end",
            Action::Withdraw => "withdraw",
            Action::Settle(_) => "settle",
            Action::Restore(_) => "restore",
        }
    }

    fn ending_word(&self) -> Option<&'static str> {
        self.action.ending().map(|ending| match ending {
            Ending::Done(_) => "done",
            Ending::Free => "free",
            Ending::Unknown => "unknown",
        })
    }
}

pub(super) struct RecordBatches {
    pub(super) server: Arc<Server>,
    pub(super) link: Link,
}

impl RecordBatches {
    fn encode(&self, batch: &[Queued<Self>]) -> Call {
        let operations = || batch.iter().map(|queued| &queued.operation);
        let claims = || operations().map(|operation| &operation.claim);
        let origins = || claims().map(|claim| claim.origin.as_deref());
        let call = Call::fenced("dlock_records")
            .value(self.server.key(""))
            .value(BARRED_FOR)
            .array(operations().map(Operation::action_word))
            .array(operations().map(Operation::ending_word))
            .array(claims().map(|claim| Hex(claim.key)))
            .array(claims().map(|claim| Hex(claim.fingerprint)))
            .array(claims().map(|claim| claim.owner))
            .array(claims().map(|claim| claim.lease))
            .array(claims().map(|claim| claim.retention))
            .array(origins().map(|origin| Some(Hex(&origin?.key))))
            .array(origins().map(|origin| Some(Hex(&origin?.route))))
            .array(
                origins().map(|origin| Some(origin?.started.duration_since(UNIX_EPOCH).unwrap_or_default())),
            )
            .array(origins().map(|origin| Some(Hex(origin?.runner.to_string()))))
            .array(operations().map(|operation| operation.action.reply().map(<[u8]>::len)));
        let replies = Vec::from_iter(operations().filter_map(|operation| operation.action.reply())).concat();
        if batch[0].operation.action.is_large() { call.bound_bytes(replies) } else { call.bytes(&replies) }
    }
}

impl Batches for RecordBatches {
    type Operation = Operation;
    type Reply = Outcome;

    async fn send(&self, batch: &mut Vec<Queued<Self>>) -> Result<Vec<Outcome>, LockError> {
        // Core repeats whatever it has given up on, so such a copy would only add to a backlog.
        batch.retain(Queued::has_caller);
        if batch.is_empty() {
            return Ok(Vec::new());
        }
        batch.sort_by_key(|queued| queued.operation.claim.key);
        self.link.call(self.encode(batch)).await?.rows.iter().map(row::outcome).collect()
    }
}
