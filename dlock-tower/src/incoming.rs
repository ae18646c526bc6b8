//! A request on its way in, whose body is read once and only when it is needed.

use std::mem;

use axum::{
    BoxError,
    body::Body,
    extract::{FromRequestParts, RawPathParams},
};
use bytes::{Bytes, BytesMut};
use dlock_core::Problem;
use http::{HeaderValue, Request, header::CONTENT_TYPE, request::Parts};
use http_body::Body as HttpBody;
use http_body_util::BodyExt;
use mime::Mime;
use tokio::time::timeout;

use crate::{Key, buffered::Buffered, grpc, media_type::media_type, options::Options, reject};

pub(crate) struct Incoming {
    pub(crate) head: Parts,
    pub(crate) media_type: Option<Mime>,
    /// Present once a key has asked for them, unless the layer is where it cannot see them.
    pub(crate) path_parameters: Option<RawPathParams>,
    unread: Option<Body>,
    read: Buffered,
}

impl Incoming {
    pub(crate) fn new<B>(request: Request<B>) -> Self
    where
        B: HttpBody<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let (head, body) = request.into_parts();
        Self {
            media_type: media_type(&head.headers),
            head,
            path_parameters: None,
            unread: Some(Body::new(body)),
            read: Buffered::default(),
        }
    }

    pub(crate) fn grpc_content_type(&self) -> Option<HeaderValue> {
        self.media_type
            .as_ref()
            .filter(|kind| grpc::is_grpc(kind))
            .and(self.head.headers.get(CONTENT_TYPE))
            .cloned()
    }

    /// Empty until it has been read.
    pub(crate) fn body(&self) -> &[u8] {
        &self.read.data
    }

    /// Fetches what `key` is made from.
    pub(crate) async fn prepare(&mut self, key: &Key, options: &Options) -> Result<(), Problem> {
        if key.needs_path_parameters() {
            self.path_parameters = match RawPathParams::from_request_parts(&mut self.head, &()).await {
                Err(rejection) if rejection.status().is_client_error() => {
                    return Err(reject::invalid_key("A path parameter is not UTF-8.".into()));
                }
                parameters => parameters.ok(),
            };
        }
        if key.needs_body() { self.read_body(options).await } else { Ok(()) }
    }

    pub(crate) async fn read_body(&mut self, options: &Options) -> Result<(), Problem> {
        if let Some(body) = self.unread.take().filter(|body| !body.is_end_stream()) {
            let read = timeout(options.body_timeout, read(body, options.body_limit)).await;
            self.read = read.map_err(|_| reject::body_timeout(options.body_timeout))??;
        }
        Ok(())
    }

    pub(crate) fn into_request(self) -> Request<Body> {
        Request::from_parts(self.head, self.unread.unwrap_or_else(|| self.read.into()))
    }
}

async fn read(mut body: Body, limit: usize) -> Result<Buffered, Problem> {
    // A body of one chunk, as most are, is not copied.
    let (mut first, mut joined, mut trailers) = (Bytes::new(), BytesMut::new(), None);
    let mut room = limit as u64;
    loop {
        if body.size_hint().lower() > room {
            return Err(reject::body_too_large(limit));
        }
        let Some(frame) = body.frame().await else { break };
        match frame.map_err(|_| reject::body_unreadable())?.into_data() {
            Ok(data) => {
                room = room.checked_sub(data.len() as u64).ok_or_else(|| reject::body_too_large(limit))?;
                if first.is_empty() && joined.is_empty() {
                    first = data;
                } else {
                    joined.extend_from_slice(&mem::take(&mut first));
                    joined.extend_from_slice(&data);
                }
            }
            Err(frame) => trailers = frame.into_trailers().ok(),
        }
    }
    Ok(Buffered { data: if joined.is_empty() { first } else { joined.freeze() }, trailers })
}
