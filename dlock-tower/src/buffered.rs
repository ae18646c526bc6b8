use std::convert::Infallible;

use axum::body::Body;
use bytes::Bytes;
use futures_util::stream;
use http::HeaderMap;
use http_body::Frame;
use http_body_util::StreamBody;

/// A whole body, with its trailers.
#[derive(Default)]
pub(crate) struct Buffered {
    pub(crate) data: Bytes,
    pub(crate) trailers: Option<HeaderMap>,
}

impl From<Buffered> for Body {
    fn from(Buffered { data, trailers }: Buffered) -> Self {
        let Some(trailers) = trailers else { return data.into() };
        // Of unknown length, since HTTP/1 carries trailers only after a chunked body.
        let data = (!data.is_empty()).then(|| Frame::data(data));
        let frames = data.into_iter().chain([Frame::trailers(trailers)]);
        Self::new(StreamBody::new(stream::iter(frames.map(Ok::<_, Infallible>))))
    }
}
