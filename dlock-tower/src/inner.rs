//! What a layer asks of the service inside it.

use axum::{BoxError, body::Body, response::Response};
use bytes::Bytes;
use http::Request;
use tower::Service;

use crate::incoming::Incoming;

/// An inner service that is ready for one request.
pub(crate) trait Inner: Send + 'static {
    type Error: Send + 'static;

    fn run(self, request: Incoming) -> impl Future<Output = Result<Response, Self::Error>> + Send;
}

impl<S, B> Inner for S
where
    S: Service<Request<Body>, Response = Response<B>, Future: Send, Error: Send + 'static> + Send + 'static,
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Error = S::Error;

    async fn run(mut self, request: Incoming) -> Result<Response, S::Error> {
        Ok(self.call(request.into_request()).await?.map(Body::new))
    }
}
