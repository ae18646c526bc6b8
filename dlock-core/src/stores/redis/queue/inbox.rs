//! The connection on which this process hears of hand-overs and revocations.
//!
//! A message is `revoked`, or `<token> <length of entry> <entry><key>`. None has to arrive.
//! The token 0 tells the head of a long line to ask again, which lets the next of them in.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::time::{Instant, sleep, timeout};

use super::{
    super::{
        client::{Client, Dialer, Session, read},
        entry,
    },
    batch::Action,
    line::{Lines, Offer},
};
use crate::{
    LockError,
    backend::{Pauses, Request},
};

/// How long a user that may not subscribe waits before it asks again.
const DENIED_PAUSE: Duration = Duration::from_secs(10);

/// How the name of an inbox starts if it is a list, and not a channel.
pub(super) const LIST: &str = "list";

/// How many more messages are taken from a list together with the one that was waited for.
const MORE_MESSAGES: usize = 512;

/// A pooled connection cannot subscribe. And the wait for the replicas can stand ready behind the wait for a
/// list, which spares each hand-over a round trip. On a cluster a list would be in the wrong slot.
pub(super) fn is_best_a_list(client: &Client) -> bool {
    let has_replicas = || client.session(|| "").is_ok_and(|session| session.has_replicas());
    matches!(client.config().dialer, Dialer::Pool(_)) || !client.keys().is_clustered() && has_replicas()
}

pub(super) async fn listen(lines: Arc<Lines>, inbox: String) {
    let name = lines.client.keys().helper(None, "inbox:", &inbox);
    let mut pauses = Pauses::default();
    loop {
        let Err(error) = listen_once(&lines, &name, inbox.starts_with(LIST)).await;
        lines.set_listening(false);
        tracing::debug!(%error, "not listening for hand-overs");
        sleep(if error.is_outage() { pauses.draw() } else { DENIED_PAUSE }).await;
    }
}

/// A cluster passes each message on to all its nodes, but some 40 ms late. So each primary is listened to.
async fn listen_once(lines: &Lines, name: &[u8], is_list: bool) -> Result<Infallible, LockError> {
    let sessions = lines.client.sessions();
    let ended = || LockError::unavailable("the session has ended");
    let listen = |session| {
        Box::pin(async move {
            let inbox = Inbox { lines, session, name };
            tokio::select! {
                failure = async { if is_list { inbox.pop().await } else { inbox.subscribe().await } } => failure,
                () = session.link.closed() => Err(ended()),
            }
        })
    };
    let mut listeners: FuturesUnordered<_> = sessions.iter().map(Arc::as_ref).map(listen).collect();
    let primaries_change = async {
        while lines.client.sessions().iter().map(|now| now.id).eq(sessions.iter().map(|then| then.id)) {
            lines.client.config().rest().await;
        }
    };
    tokio::select! {
        failure = listeners.next() => failure.unwrap_or_else(|| Err(LockError::no_answer())),
        () = primaries_change => Err(ended()),
    }
}

struct Inbox<'a> {
    lines: &'a Lines,
    session: &'a Session,
    name: &'a [u8],
}

impl Inbox<'_> {
    async fn subscribe(&self) -> Result<Infallible, LockError> {
        let config = self.lines.client.config();
        let subscriber = config.dialer.subscribe(config, self.session.address.as_ref(), self.name).await?;
        let (mut commands, messages) = subscriber.split();
        self.lines.set_listening(true);
        let stays_alive = async {
            while let Ok(Ok(())) = timeout(config.patience(), commands.ping()).await {
                config.rest().await;
            }
        };
        tokio::select! {
            () = messages.map(|message| self.deliver(message.get_payload_bytes(), false)).collect::<()>() => {}
            () = stays_alive => {}
        }
        // The server may have gone, and holders should learn that now and not at their next renewal.
        _ = self.session.link.ask(&redis::cmd("PING")).await;
        Err(LockError::unavailable("the subscription has ended"))
    }

    async fn pop(&self) -> Result<Infallible, LockError> {
        let config = self.lines.client.config();
        let link = self.session.open_another(config, config.patience() * 3 / 2).await?;
        let mut pop = redis::pipe();
        // Short enough that an empty answer, which the server times in tenths of a second, is not taken for silence.
        pop.cmd("BLPOP").arg(self.name).arg(config.patience().as_secs_f64() / 2.0);
        pop.cmd("LPOP").arg(self.name).arg(MORE_MESSAGES);
        loop {
            let (replies, is_acknowledged) =
                self.session.pop_acknowledged(config, &link, pop.clone()).await?;
            let [first, more] = &replies[..] else { return Err(LockError::no_answer()) };
            let first = read::<Option<(Vec<u8>, Vec<u8>)>>(first)?.map(|(_, message)| message);
            for message in first.into_iter().chain(read::<Option<Vec<_>>>(more)?.unwrap_or_default()) {
                self.deliver(&message, is_acknowledged);
            }
            self.lines.set_listening(true);
            config.doze(Duration::from_secs(30)).await;
        }
    }

    fn deliver(&self, message: &[u8], is_acknowledged: bool) {
        let config = self.lines.client.config();
        let hand_over = || {
            let (token, rest) = str::from_utf8(message).ok()?.split_once(' ')?;
            let (length, rest) = rest.split_once(' ')?;
            let (entry, key) = rest.split_at_checked(length.parse().ok()?)?;
            Some((token.parse().ok()?, entry::parse(entry)?, key.strip_prefix(config.keys.prefix())?))
        };
        let Some((token, (owner, shape, identity), key)) = hand_over() else {
            return config.doubts.send_replace(());
        };
        let client = &self.lines.client;
        if client.session(|| client.keys().lock(key)).is_ok_and(|home| home.id != self.session.id) {
            // A copy of the message that the key's own node gave.
            return;
        }
        if !self.lines.offer(owner, Offer { token, session: self.session.id, is_acknowledged }) {
            // Its release has not reached the server, or was given up.
            let (key, identity, started) = (key.to_owned(), Arc::new(identity), Instant::now());
            let (lease, timeout) = (config.lease, config.timeout);
            let orphan = Request {
                key,
                owner,
                shape,
                lease,
                identity,
                started,
                deadline: None,
                timeout,
                marks: Default::default(),
            };
            // Dropping the answer does not recall a release.
            drop(self.lines.submit(Action::Release, &Arc::new(orphan)));
        }
    }
}
