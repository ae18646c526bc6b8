//! How a layer is a tower `Service`.

/// Makes a `Service` of a struct with `inner` and `settings`, and an `async fn(settings, inner, request)`.
macro_rules! tower_service {
    ($service:ident $(<$extra:ident: $bound:path>)?, $serve:ident) => {
        impl<S, In, Out $(, $extra: $bound)?> tower::Service<http::Request<In>> for $service<S $(, $extra)?>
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
