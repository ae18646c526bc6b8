//! Carries a reply to its client, and keeps a lock or a claim until the reply's body has ended.

mod reader;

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
use http_body::{Body as HttpBody, Frame};
use http_body_util::BodyExt;
use tokio::{task::yield_now, time::timeout};

use self::reader::Relay;
use crate::options::Options;

type Next = Option<Result<Frame<Bytes>, Error>>;

/// What is held while a reply is being made. A panic drops it.
pub(crate) trait Cover: Send + Unpin + 'static {
    fn see(&mut self, _frame: &Frame<Bytes>) {}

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
    mut head: Parts,
    mut body: Body,
    mut cover: impl Cover,
    locker: &Locker,
    options: &Options,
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
        cover.see(frame);
        cover.end(End::Whole).await;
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
    let body = Relay::new(stream, length, locker, options, &mut head.extensions);
    Response::from_parts(head, Body::new(body))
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
            let (Some(source), Some(cover)) = (&mut self.source, &mut self.cover) else {
                return Poll::Ready(None);
            };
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
                    cover.see(frame);
                    if frame.is_trailers() || source.is_end_stream() {
                        self.stop(End::Whole);
                    }
                }
            }
            self.queue.extend(next);
        }
    }

    fn stop(&mut self, end: End) {
        self.source = None;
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
