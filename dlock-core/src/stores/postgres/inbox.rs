//! Where hand-overs reach this process's waiters: in a reply of its own, or by `LISTEN`.
//!
//! A message is `<owner> <token> <generation of the link> <time of the grant in microseconds>`.
//! None has to arrive, since waiters are checked on.

use std::{
    convert::Infallible,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use sqlx::{
    Executor, PgPool,
    postgres::{PgListener, PgPoolOptions},
};
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, timeout},
};

use super::{
    call::{Call, parse_owner},
    link::{Link, Reply},
    server::Server,
};
use crate::{
    LockError,
    backend::{Grant, Owner, Pauses, Request},
};

/// How long to poll, once a test message has not come, before trying again.
const DEAF_PAUSE: Duration = Duration::from_secs(60);

/// One request that may be waiting.
pub(super) struct Seat {
    pub(super) request: Arc<Request>,
    grant: Mutex<Option<Grant>>,
    call: Notify,
}

impl Seat {
    /// Without a grant, the waiter is to ask the server again.
    pub(super) fn call(&self, grant: Option<Grant>) {
        if grant.is_some() {
            *self.grant.lock() = grant;
        }
        self.call.notify_one();
    }

    pub(super) async fn called(&self) -> Option<Grant> {
        self.call.notified().await;
        self.grant.lock().take()
    }
}

/// The server's clock showed `micros` at some moment after `sent`.
#[derive(Clone, Copy)]
struct Clock {
    sent: Instant,
    micros: i64,
    generation: i64,
}

#[derive(Default)]
pub(super) struct Inbox {
    seats: Mutex<FxHashMap<Owner, Arc<Seat>>>,
    clock: Mutex<Option<Clock>>,
    pub(super) listening: watch::Sender<bool>,
    /// No connection is spent on listening until someone has had to wait.
    pub(super) wanted: Notify,
}

impl Inbox {
    pub(super) fn seat(&self, request: &Arc<Request>) -> Arc<Seat> {
        let seat = Arc::new(Seat { request: request.clone(), grant: Mutex::default(), call: Notify::new() });
        self.seats.lock().insert(request.owner, seat.clone());
        seat
    }

    pub(super) fn unseat(&self, owner: Owner) {
        self.seats.lock().remove(&owner);
    }

    pub(super) fn is_listening(&self) -> bool {
        *self.listening.borrow()
    }

    pub(super) fn set_clock(&self, reply: &Reply, micros: i64) {
        *self.clock.lock() = Some(Clock { sent: reply.sent, micros, generation: reply.generation });
    }

    /// `since` is no later than the start of the lease, if such a moment is known.
    pub(super) fn hand_over(&self, owner: Owner, token: u64, since: Option<Instant>) {
        if let Some(seat) = self.seats.lock().get(&owner) {
            seat.call(since.map(|since| Grant::new(token, since, seat.request.lease)));
        }
    }

    /// A hand-over has no request of its own to count the lease from. It is counted from the latest
    /// call to the same server, less the time by which the server's clock puts the grant before that.
    fn deliver(&self, server: &Server, message: &str) -> Option<()> {
        let mut words = message.split(' ');
        let (owner, token) = (parse_owner(words.next()?)?, words.next()?.parse().ok()?);
        let (generation, granted): (i64, i64) = (words.next()?.parse().ok()?, words.next()?.parse().ok()?);
        let since = self.clock.lock().filter(|clock| clock.generation == generation).and_then(|clock| {
            let earlier = clock.micros.saturating_sub(granted).max(0).unsigned_abs();
            clock.sent.checked_sub(Duration::from_micros(earlier))
        });
        server.last_token.fetch_max(token, Relaxed);
        self.hand_over(owner, token, since);
        Some(())
    }

    /// `link` is the one on which the waiters stand in line.
    pub(super) async fn listen(self: Arc<Self>, server: Arc<Server>, link: Link) {
        self.wanted.notified().await;
        // The driver listens only through a pool, and keeps a silent connection open after it is dropped.
        // With room for one, such connections cannot pile up.
        let pool = PgPoolOptions::new().max_connections(1).max_lifetime(None).idle_timeout(None);
        let pool = pool.acquire_timeout(server.timeout).after_release(|_, _| Box::pin(async { Ok(false) }));
        let Some(pool) = server.primary().map(|options| pool.connect_lazy_with(options)) else { return };
        let mut pauses = Pauses::default();
        loop {
            let mut data_losses = server.data_losses.subscribe();
            let pause = tokio::select! {
                Err(error) = self.listen_once(&server, &link, &pool) => {
                    tracing::debug!(%error, "not listening for hand-overs, so waiters poll");
                    if matches!(error, LockError::Unavailable { .. }) { pauses.draw() } else { DEAF_PAUSE }
                }
                _ = data_losses.changed() => Duration::ZERO,
            };
            self.listening.send_if_modified(std::mem::take);
            sleep(pause).await;
        }
    }

    async fn listen_once(
        &self,
        server: &Server,
        link: &Link,
        pool: &PgPool,
    ) -> Result<Infallible, LockError> {
        let silent = |_| LockError::no_answer();
        pool.set_connect_options(server.primary().ok_or_else(LockError::no_answer)?);
        let mut listener = PgListener::connect_with(pool).await?;
        listener.eager_reconnect(false);
        timeout(server.timeout, listener.listen(&format!("dlock_{}", link.client)))
            .await
            .map_err(silent)??;

        // A pooler takes `LISTEN` without complaint, and then passes nothing on.
        link.call(Call::unfenced("dlock_tell").value(link.client).value("test")).await?;
        let deaf = |_| LockError::Unsupported("no message arrives, as behind transaction pooling".into());
        let mut heard = timeout(server.timeout, listener.try_recv()).await.map_err(deaf)?;
        self.listening.send_replace(true);
        loop {
            let message = heard?.ok_or_else(|| LockError::unavailable("the connection has closed"))?;
            self.deliver(server, message.payload());
            heard = loop {
                match timeout(server.lease / 2, listener.try_recv()).await {
                    Ok(heard) => break heard,
                    Err(_) => {
                        _ = timeout(server.patience(), listener.execute("")).await.map_err(silent)??
                    }
                }
            };
        }
    }
}
