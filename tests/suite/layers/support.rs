//! Requests, replies and a handler that counts its runs. With the clock paused, a sleep is exact.

use std::{
    fmt::Debug,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use axum::{
    BoxError,
    body::Body,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use dlock_core::Locker;
use dlock_tower::{IdempotencyLayer, Scope};
use http::{HeaderMap, HeaderValue, Request};
use http_body_util::BodyExt;
use tokio::time::{sleep, timeout};
use tower::{Layer, Service, ServiceExt, service_fn, util::BoxCloneSyncService};

pub(super) const SECOND: Duration = Duration::from_secs(1);
pub(super) const MOMENT: Duration = Duration::from_millis(10);

pub(super) type Handler = BoxCloneSyncService<Request<Body>, Response, BoxError>;

/// A request by alice with the idempotency key `k`.
#[derive(Clone)]
pub(super) struct Call(pub(super) Request<Bytes>);

pub(super) fn post(uri: &str) -> Call {
    Call(Request::post(uri).body(Bytes::new()).unwrap()).set("x-user", "alice").key("k")
}

impl Call {
    pub(super) fn method(mut self, method: &str) -> Self {
        *self.0.method_mut() = method.parse().unwrap();
        self
    }

    pub(super) fn without(mut self, name: &str) -> Self {
        self.0.headers_mut().remove(name);
        self
    }

    pub(super) fn also(mut self, name: &'static str, value: impl AsRef<[u8]>) -> Self {
        self.0.headers_mut().append(name, HeaderValue::from_bytes(value.as_ref()).unwrap());
        self
    }

    pub(super) fn set(self, name: &'static str, value: impl AsRef<[u8]>) -> Self {
        self.without(name).also(name, value)
    }

    pub(super) fn key(self, key: impl AsRef<[u8]>) -> Self {
        self.set("idempotency-key", key)
    }

    pub(super) fn body(self, body: impl AsRef<[u8]>) -> Self {
        Self(self.0.map(|_| Bytes::copy_from_slice(body.as_ref())))
    }

    pub(super) fn streaming(self, body: Body) -> Request<Body> {
        self.0.map(|_| body)
    }
}

impl From<Call> for Request<Body> {
    fn from(call: Call) -> Self {
        call.0.map(Body::from)
    }
}

#[derive(Debug)]
pub(super) struct Reply {
    pub(super) status: u16,
    pub(super) headers: HeaderMap,
    pub(super) body: Bytes,
    pub(super) trailers: Option<HeaderMap>,
}

impl Reply {
    pub(super) async fn read(response: Response) -> Self {
        let (head, body) = response.into_parts();
        let body = dlock_tests::soon("the reply ends", body.collect()).await.unwrap();
        let trailers = body.trailers().cloned();
        Self { status: head.status.as_u16(), headers: head.headers, body: body.to_bytes(), trailers }
    }

    /// The status, then a problem's code or `replayed`.
    pub(super) fn verdict(&self) -> String {
        if self.headers.get("content-type").is_some_and(|kind| kind == "application/problem+json") {
            format!("{} {}", self.status, self.member("type").strip_prefix("urn:dlock:problem:").unwrap())
        } else if self.headers.get("idempotent-replayed").is_some_and(|value| value == "true") {
            format!("{} replayed", self.status)
        } else {
            self.status.to_string()
        }
    }

    /// The verdict, and what the headers say of retrying.
    pub(super) fn advice(&self) -> String {
        let wait =
            self.headers.get("retry-after").map(|wait| format!("retry after {}", wait.to_str().unwrap()));
        let is_final = self.headers.get("x-should-retry").is_some_and(|should| should == "false");
        let parts = [Some(self.verdict()), wait, is_final.then(|| "final".into())];
        Vec::from_iter(parts.into_iter().flatten()).join(", ")
    }

    pub(super) fn member(&self, name: &str) -> String {
        serde_json::from_slice::<serde_json::Value>(&self.body).unwrap()[name].as_str().unwrap().into()
    }
}

#[derive(Clone)]
pub(super) struct App {
    service: Handler,
    runs: Arc<AtomicUsize>,
}

impl App {
    pub(super) fn new<L, F>(
        layer: L,
        handler: impl Fn(Request<Body>) -> F + Clone + Send + Sync + 'static,
    ) -> Self
    where
        L: Layer<Handler, Service: Service<Request<Body>, Response = Response, Error = BoxError>>,
        L::Service: Service<Request<Body>, Future: Send> + Clone + Send + Sync + 'static,
        F: Future<Output: IntoResponse> + Send + 'static,
    {
        let runs = Arc::new(AtomicUsize::new(0));
        let counted = runs.clone();
        let inner = service_fn(move |request: Request<Body>| {
            counted.fetch_add(1, SeqCst);
            let fail = request.headers().get("x-script").is_some_and(|script| script == "error");
            let reply = handler(request);
            async move { if fail { Err("as scripted".into()) } else { Ok(reply.await.into_response()) } }
        });
        Self { service: Handler::new(layer.layer(Handler::new(inner))), runs }
    }

    pub(super) fn runs(&self) -> usize {
        self.runs.load(SeqCst)
    }

    pub(super) async fn call(&self, request: impl Into<Request<Body>>) -> Result<Response, BoxError> {
        self.service.clone().oneshot(request.into()).await
    }

    pub(super) async fn send(&self, request: impl Into<Request<Body>>) -> Reply {
        Reply::read(self.call(request).await.unwrap()).await
    }

    pub(super) async fn verdict(&self, request: impl Into<Request<Body>>) -> String {
        self.send(request).await.verdict()
    }

    /// Sends the request, and hangs up before it is answered.
    pub(super) async fn hang_up(&self, request: Call) {
        timeout(MOMENT, self.call(request)).await.expect_err("the request is still running");
    }

    pub(super) async fn panics(&self, request: Call) {
        let app = self.clone();
        let call = tokio::spawn(async move { app.send(request.set("x-script", "panic")).await });
        assert!(call.await.unwrap_err().is_panic());
    }
}

/// Takes `X-Seconds`, then does as `X-Script` says: a status, `nothing` or `panic`. It echoes the body.
pub(super) async fn scripted(request: Request<Body>) -> Response {
    let (head, body) = request.into_parts();
    let header = |name| head.headers.get(name).map(|value: &HeaderValue| value.to_str().unwrap());
    if let Some(seconds) = header("x-seconds") {
        sleep(SECOND * seconds.parse().unwrap()).await;
    }
    match header("x-script").unwrap_or("201") {
        "panic" => std::panic::resume_unwind(Box::new("as scripted")),
        "nothing" => {
            (http::StatusCode::SERVICE_UNAVAILABLE, dlock_tower::NothingHappened, ()).into_response()
        }
        status => (status.parse::<http::StatusCode>().unwrap(), body).into_response(),
    }
}

pub(super) fn user() -> Scope {
    Scope::header("X-User")
}

pub(super) fn idempotent(locker: &Locker) -> IdempotencyLayer {
    IdempotencyLayer::new(locker, user()).unwrap()
}

pub(super) async fn is_held(locker: &Locker, key: &str) -> bool {
    locker.inspect(key).await.unwrap().is_some()
}

pub(super) async fn ask<E: Debug>(
    service: impl Service<Request<Body>, Response = Response, Error = E>,
    call: Call,
) -> Reply {
    Reply::read(service.oneshot(call.into()).await.unwrap()).await
}
