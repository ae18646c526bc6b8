//! One call's way through the line.

use std::sync::Arc;

use redis::Value;

use super::{
    batch::{Action, Outcome},
    line::{Lines, Position, Seat},
};
use crate::{
    LockError,
    backend::{Contender, Grant, Request},
};

pub(super) struct Waiter<'a> {
    lines: &'a Arc<Lines>,
    request: &'a Arc<Request>,
    /// Taken before the first attempt, since the message may overtake the reply.
    seat: Option<Arc<Seat>>,
    /// The last reply that found this request waiting.
    position: Option<Position>,
    /// Whether a message has said that the lock is its own.
    is_to_confirm: bool,
}

impl<'a> Waiter<'a> {
    pub(super) fn new(lines: &'a Arc<Lines>, request: &'a Arc<Request>) -> Self {
        Self {
            lines,
            request,
            seat: request.waits().then(|| lines.seat(request)),
            position: None,
            is_to_confirm: false,
        }
    }

    fn leave_line(&mut self) -> Option<Position> {
        self.lines.leave(&self.request.key, self.position.as_ref()?.place)
    }
}

impl Contender for Waiter<'_> {
    async fn attempt(&mut self) -> Result<Option<Grant>, LockError> {
        let client = &self.lines.client;
        client.may_grant(&self.request.key)?;
        let action = match std::mem::take(&mut self.is_to_confirm) {
            true => Action::Confirm,
            false if self.lines.has_line(&self.request.key) => Action::Join,
            false => Action::Acquire,
        };
        let reply = match self.lines.submit(action, self.request).await? {
            Outcome::Yes(token, sent) => return Ok(Some(client.grant(self.request, token, sent))),
            Outcome::Other(reply) => reply,
        };
        match reply.value {
            Value::Int(0) => reply.session.may_say_busy().map(|()| None),
            Value::Int(theirs @ ..0) => Err(self.request.permit_mismatch(theirs.unsigned_abs() as u32)),
            Value::Int(token) => {
                Box::pin(reply.confirm_grant()).await?;
                Ok(Some(client.grant(self.request, token as u64, reply.sent)))
            }
            _ => {
                let position = Position::from_reply(&reply)?;
                if let Some(seat) = &self.seat {
                    self.lines.join(seat, position.clone());
                }
                self.position = Some(position);
                Ok(None)
            }
        }
    }

    /// A hand-over has no request of its own to count the lease from. It is counted from an earlier
    /// one instead, whose mark shows that the server ran it first. Failing that, the waiter asks.
    async fn pause(&mut self) -> Option<Grant> {
        let offer = self.seat.as_ref()?.called().await;
        let latest = self.leave_line();
        let (own, offer) = (self.position.take()?, offer?);
        self.is_to_confirm = offer.token > 0;
        let client = &self.lines.client;
        let counts = |seen: &Position| {
            // On a cluster the message may come from any node, so it counts only if that of every node would.
            let is_from_there = if client.keys().is_clustered() {
                client.every_word_counts()
            } else {
                seen.session.id == offer.session
            };
            seen.mark < offer.token && is_from_there && seen.session.counts(offer.is_acknowledged)
        };
        let seen = latest.into_iter().chain([own]).find(counts)?;
        Some(client.grant(self.request, offer.token, seen.sent))
    }

    fn outage(&self) -> Option<LockError> {
        let (client, name) = (&self.lines.client, &self.request.key);
        let session = client.session(|| client.keys().lock(name));
        let is_fit = session.and_then(|session| session.may_grant().and(session.may_say_busy()));
        is_fit.err().or_else(|| self.lines.outage(name))
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.leave_line();
    }
}
