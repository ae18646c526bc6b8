//! The client's end of a streamed reply, and what happens when the client leaves or stops reading.

use std::{
    pin::Pin,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    task::{Context, Poll, Waker},
    time::Duration,
};

use axum::Error;
use bytes::Bytes;
use dlock_core::Locker;
use http::Extensions;
use http_body::{Body, SizeHint};
use tokio::{
    task::AbortHandle,
    time::{Instant, sleep},
};

use super::{Cover, Next, Stream, size};
use crate::options::Options;

/// A body that, dropped early or left unread, goes on in the background for a bounded time.
pub(super) struct Relay<C: Cover> {
    reading: Arc<Mutex<Reading<C>>>,
    length: Option<u64>,
    watchdog: Watchdog,
}

#[derive(Clone)]
struct Watchdog(AbortHandle);

struct Reading<C> {
    /// Taken during a poll, so that a body which panicked is not drained.
    stream: Option<Stream<C>>,
    idle_since: Instant,
    /// Set while the reader waits for the stream.
    waiting: Option<Waker>,
    locker: Locker,
    drain_timeout: Duration,
}

impl<C: Cover> Relay<C> {
    pub(super) fn new(
        stream: Stream<C>,
        length: Option<u64>,
        locker: &Locker,
        options: &Options,
        extensions: &mut Extensions,
    ) -> Self {
        let reading = Arc::new(Mutex::new(Reading {
            stream: Some(stream),
            idle_since: Instant::now(),
            waiting: None,
            locker: locker.clone(),
            drain_timeout: options.drain_timeout,
        }));
        let watchdog = Watchdog(tokio::spawn(watch(reading.clone(), options.body_timeout)).abort_handle());
        // Only the outermost layer watches, or an inner one would break the body that it is to drain.
        if let Some(Watchdog(inner)) = extensions.insert(watchdog.clone()) {
            inner.abort();
        }
        Self { reading, length, watchdog }
    }
}

async fn watch<C: Cover>(reading: Arc<Mutex<Reading<C>>>, patience: Duration) {
    loop {
        let left = patience.saturating_sub(lock(&reading).idle_since.elapsed());
        sleep(left).await;
        let mut reading = lock(&reading);
        if reading.idle_since.elapsed() < patience {
            continue;
        }
        let Some(reader) = reading.waiting.take() else { return reading.abandon() };
        // The stream may be the slow one. A reader that is still there shows it by polling again.
        reading.idle_since = Instant::now();
        drop(reading);
        reader.wake();
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<C: Cover> Reading<C> {
    fn abandon(&mut self) {
        if let Some(stream) = self.stream.take_if(|stream| stream.cover.is_some() || stream.ending.is_some())
        {
            drop(self.locker.detach(stream.drain(self.drain_timeout)));
        }
    }
}

impl<C: Cover> Body for Relay<C> {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Next> {
        let Self { reading, length, .. } = self.get_mut();
        let mut reading = lock(reading);
        let Some(mut stream) = reading.stream.take() else {
            return Poll::Ready(Some(Err(Error::new("the reply was left unread past `body_timeout`"))));
        };
        let poll = stream.poll_next(context);
        reading.stream = Some(stream);
        reading.idle_since = Instant::now();
        reading.waiting = poll.is_pending().then(|| context.waker().clone());
        if let Poll::Ready(Some(Ok(frame))) = &poll {
            *length = length.map(|length| length.saturating_sub(size(frame)));
        }
        poll
    }

    fn size_hint(&self) -> SizeHint {
        self.length.map(SizeHint::with_exact).unwrap_or_default()
    }
}

impl<C: Cover> Drop for Relay<C> {
    fn drop(&mut self) {
        self.watchdog.0.abort();
        lock(&self.reading).abandon();
    }
}
