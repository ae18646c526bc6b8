//! The tower side of a layer: what it asks of the service inside, and how it is a service itself.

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

/// Makes a `Service` of a struct with `inner` and `settings`, and an `async fn(settings, inner, request)`.
macro_rules! tower_service {
    ($service:ident, $serve:ident) => {
        impl<S, In, Out> tower::Service<http::Request<In>> for $service<S>
        where
            S: tower::Service<http::Request<crate::Body>, Response = http::Response<Out>>,
            S: Clone + Send + 'static,
            S::Future: Send,
            S::Error: Send + 'static,
            In: http_body::Body<Data = bytes::Bytes, Error: Into<axum::BoxError>> + Send + 'static,
            Out: http_body::Body<Data = bytes::Bytes, Error: Into<axum::BoxError>> + Send + 'static,
        {
            type Response = http::Response<crate::Body>;
            type Error = S::Error;
            type Future = futures_util::future::BoxFuture<'static, Result<Self::Response, S::Error>>;

            fn poll_ready(
                &mut self,
                context: &mut std::task::Context<'_>,
            ) -> std::task::Poll<Result<(), S::Error>> {
                self.inner.poll_ready(context)
            }

            fn call(&mut self, request: http::Request<In>) -> Self::Future {
                // The service that was polled is the one that is ready, so its clone stays behind.
                let clone = self.inner.clone();
                let ready = std::mem::replace(&mut self.inner, clone);
                Box::pin($serve(self.settings.clone(), ready, crate::incoming::Incoming::new(request)))
            }
        }
    };
}

pub(crate) use tower_service;
