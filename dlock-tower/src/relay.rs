//! Carries a reply to its client, and keeps a lock or a claim until the reply's body has ended.

use std::{
    collections::VecDeque,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use axum::{Error, body::Body, response::Response};
use bytes::Bytes;
use dlock_core::{LockError, Locker};
use futures_util::future::{BoxFuture, poll_fn, poll_immediate};
use http::{header::CONTENT_LENGTH, response::Parts};
use http_body::{Body as HttpBody, Frame, SizeHint};
use http_body_util::BodyExt;
use tokio::{task::yield_now, time::timeout};

type Next = Option<Result<Frame<Bytes>, Error>>;

/// What is held while a reply is being made. A panic drops it.
pub(crate) trait Cover: Send + Unpin + 'static {
    /// Sees a frame. False ends the cover as [`End::Cut`], while the body goes on without it.
    fn see(&mut self, _frame: &Frame<Bytes>) -> bool {
        true
    }

    /// Ready when the body must stop.
    fn poll_lost(&mut self, _context: &mut Context<'_>) -> Poll<LockError> {
        Poll::Pending
    }

    /// Takes effect even if the future is dropped.
    fn end(self, end: End) -> impl Future<Output = ()> + Send + 'static;
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum End {
    Whole,
    /// The body gave an error.
    Failed,
    /// The body had more to give.
    Cut,
}

/// The cover has ended by the time that the client can tell that it has the whole reply.
pub(crate) async fn relay(
    head: Parts,
    mut body: Body,
    mut cover: impl Cover,
    locker: &Locker,
    drain_timeout: Duration,
) -> Response {
    if body.is_end_stream() {
        cover.end(End::Whole).await;
        return Response::from_parts(head, body);
    }
    let length = body.size_hint().exact();
    let peeked = if length.is_some() { poll_immediate(body.frame()).await } else { None };
    if let Some(Some(Ok(frame))) = &peeked
        && let Some(data) = frame.data_ref()
        && body.is_end_stream()
    {
        let end = if cover.see(frame) { End::Whole } else { End::Cut };
        cover.end(end).await;
        return Response::from_parts(head, data.clone().into());
    }
    let declared = head.headers.get(CONTENT_LENGTH).and_then(|value| value.to_str().ok()?.parse().ok());
    let stream = Stream {
        source: Some(body),
        peeked,
        unseen: declared.or(length),
        cover: Some(cover),
        ending: None,
        queue: VecDeque::new(),
    };
    let relay = Relay { stream: Some(stream), length, locker: locker.clone(), drain_timeout };
    Response::from_parts(head, Body::new(relay))
}

struct Stream<C> {
    source: Option<Body>,
    peeked: Option<Next>,
    /// What is left of a length that the client knows.
    unseen: Option<u64>,
    cover: Option<C>,
    ending: Option<BoxFuture<'static, ()>>,
    /// The last frames, kept back until the cover has ended.
    queue: VecDeque<Result<Frame<Bytes>, Error>>,
}

impl<C: Cover> Stream<C> {
    fn poll_next(&mut self, context: &mut Context<'_>) -> Poll<Next> {
        loop {
            if let Some(ending) = &mut self.ending {
                ready!(ending.as_mut().poll(context));
                self.ending = None;
            }
            let keep_back = self.cover.is_some() && self.unseen == Some(0) && self.queue.len() == 1;
            if !keep_back && let Some(frame) = self.queue.pop_front() {
                return Poll::Ready(Some(frame));
            }
            let Some(source) = &mut self.source else { return Poll::Ready(None) };
            let Some(cover) = &mut self.cover else { return Pin::new(source).poll_frame(context) };
            if let Poll::Ready(error) = cover.poll_lost(context) {
                self.queue = [Err(Error::new(error))].into();
                self.stop(End::Cut);
                continue;
            }
            let next = match self.peeked.take() {
                Some(next) => next,
                None => ready!(Pin::new(&mut *source).poll_frame(context)),
            };
            match &next {
                None => self.stop(End::Whole),
                Some(Err(_)) => self.stop(End::Failed),
                Some(Ok(frame)) => {
                    self.unseen = self.unseen.map(|unseen| unseen.saturating_sub(size(frame)));
                    if !cover.see(frame) {
                        self.uncover(End::Cut);
                    } else if frame.is_trailers() || source.is_end_stream() {
                        self.stop(End::Whole);
                    }
                }
            }
            self.queue.extend(next);
        }
    }

    fn stop(&mut self, end: End) {
        self.source = None;
        self.uncover(end);
    }

    fn uncover(&mut self, end: End) {
        if let Some(cover) = self.cover.take() {
            self.ending = Some(Box::pin(cover.end(end)));
        }
    }

    async fn drain(mut self, longest: Duration) {
        let drain = async {
            while self.cover.is_some() {
                poll_fn(|context| self.poll_next(context)).await;
                // A body that is always ready would never let the timer fire.
                yield_now().await;
            }
        };
        _ = timeout(longest, drain).await;
        self.stop(End::Cut);
        if let Some(ending) = self.ending {
            ending.await;
        }
    }
}

fn size(frame: &Frame<Bytes>) -> u64 {
    frame.data_ref().map_or(0, |data| data.len() as u64)
}

/// A body that, dropped early, goes on in the background for a bounded time.
struct Relay<C: Cover> {
    /// Taken during a poll, so that a body which panicked is not drained.
    stream: Option<Stream<C>>,
    length: Option<u64>,
    locker: Locker,
    drain_timeout: Duration,
}

impl<C: Cover> HttpBody for Relay<C> {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Next> {
        let Some(mut stream) = self.stream.take() else { return Poll::Ready(None) };
        let poll = stream.poll_next(context);
        self.stream = Some(stream);
        if let Poll::Ready(Some(Ok(frame))) = &poll {
            self.length = self.length.map(|length| length.saturating_sub(size(frame)));
        }
        poll
    }

    fn size_hint(&self) -> SizeHint {
        self.length.map(SizeHint::with_exact).unwrap_or_default()
    }
}

impl<C: Cover> Drop for Relay<C> {
    fn drop(&mut self) {
        if let Some(stream) = self.stream.take().filter(|stream| stream.cover.is_some()) {
            drop(self.locker.detach(stream.drain(self.drain_timeout)));
        }
    }
}
