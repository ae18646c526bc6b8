//! Asking several servers at once, without waiting for a minority.

use std::time::Duration;

use futures_util::{FutureExt, StreamExt, stream::FuturesUnordered};
use tokio::time::Instant;

use crate::{LockError, backend::until};

/// What the members said, each with its index.
pub(super) struct Votes<T> {
    pub(super) yes: Vec<(usize, T)>,
    no: usize,
    error: Option<LockError>,
    pauses: Vec<Duration>,
    members: usize,
}

impl<T> Votes<T> {
    fn majority(&self) -> usize {
        self.members / 2 + 1
    }

    pub(super) fn is_carried(&self) -> bool {
        self.yes.len() >= self.majority()
    }

    pub(super) fn is_defeated(&self) -> bool {
        self.no > self.members - self.majority()
    }

    pub(super) fn is_quorate(&self) -> bool {
        self.yes.len() + self.no >= self.majority()
    }

    /// It is a pause only if the paused members alone rule out a majority.
    pub(super) fn failure(self) -> LockError {
        let soonest = self.pauses.iter().min().filter(|_| self.pauses.len() > self.members - self.majority());
        match self.error.unwrap_or_else(LockError::no_answer) {
            LockError::Unavailable { reason, .. } => LockError::Unavailable {
                reason: format!("no majority of the servers agrees: {reason}").into(),
                retry_after: soonest.copied(),
            },
            error => error,
        }
    }

    pub(super) fn carried(self) -> Result<(), LockError> {
        if self.is_carried() { Ok(()) } else { Err(self.failure()) }
    }
}

/// Asks all members at once, and stops as soon as the outcome is plain, or `grace` after a majority
/// has answered without agreeing.
pub(super) async fn vote<T, F>(asks: impl ExactSizeIterator<Item = F>, grace: Option<Duration>) -> Votes<T>
where
    F: Future<Output = Result<Option<T>, LockError>>,
{
    let mut votes = Votes { yes: Vec::new(), no: 0, error: None, pauses: Vec::new(), members: asks.len() };
    let mut pending: FuturesUnordered<_> =
        asks.enumerate().map(|(index, ask)| ask.map(move |vote| (index, vote))).collect();
    let mut give_up = None;
    while !votes.is_carried()
        && !votes.is_defeated()
        && let Some(Some((index, vote))) = until(give_up, pending.next()).await
    {
        match vote {
            Ok(Some(value)) => votes.yes.push((index, value)),
            Ok(None) => votes.no += 1,
            Err(error) => {
                if let LockError::Unavailable { retry_after, .. } = error {
                    votes.pauses.extend(retry_after);
                }
                votes.error = Some(error);
            }
        }
        give_up = give_up.or(grace.filter(|_| votes.is_quorate()).map(|grace| Instant::now() + grace));
    }
    votes
}
