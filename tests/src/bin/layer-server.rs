//! A server with a scripted handler behind each layer, for tests that need real processes.
//!
//! Every run appends a line to the file `runs` in the folder, and then does as `X-Script` says.

use std::{
    convert::Infallible, error::Error, fs::OpenOptions, io::Write, path::PathBuf, process, time::Duration,
};

use axum::{
    Router,
    body::Body,
    extract::State,
    response::{IntoResponse, Response},
    routing::{get, post},
};
use bytes::Bytes;
use clap::Parser;
use dlock_core::Locker;
use dlock_tests::eventually;
use dlock_tower::{HeldLock, IdempotencyLayer, Key, LockLayer, NothingHappened, Scope};
use futures_util::{StreamExt, stream};
use http::{HeaderMap, HeaderValue, StatusCode};
use http_body::Frame;
use http_body_util::StreamBody;
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};

#[derive(Parser)]
struct Arguments {
    port: u16,
    store: String,
    folder: PathBuf,
    #[arg(value_parser = humantime::parse_duration)]
    lease: Duration,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let Arguments { port, store, folder, lease } = Arguments::parse();
    let locker = Locker::builder(store).write_back_bytes(1 << 20).lease(lease).connect().await?;
    let user = Scope::header("x-user");
    let layer = IdempotencyLayer::new(&locker, user.clone())?.drain_timeout(Duration::from_secs(2));
    let duplicates = LockLayer::duplicates(&locker, user).window(Duration::from_secs(600));
    let app = Router::new()
        .route("/orders", post(run).put(run).route_layer(layer.clone()))
        .route("/optional", post(run).route_layer(layer.clone().optional()))
        .route("/waiting", post(run).route_layer(layer.clone().wait(dlock_tests::PATIENCE)))
        .route("/by-body", post(run).route_layer(layer.clone().key(Key::body())))
        .route("/lock-body", post(run).route_layer(LockLayer::new(&locker, Key::body()).wait(Duration::ZERO)))
        .route("/webhook", post(run).route_layer(layer.webhook(Key::json("id"))))
        .route("/checkout", post(run).route_layer(duplicates))
        .route("/lock", post(name).route_layer(LockLayer::new(&locker, Key::json("/order/id"))))
        .route("/healthz", get(async || ()))
        .with_state(folder);
    let mut terminate = signal(SignalKind::terminate())?;
    let listener = TcpListener::bind(("127.0.0.1", port)).await?;
    axum::serve(listener, app).with_graceful_shutdown(async move { _ = terminate.recv().await }).await?;
    locker.shutdown().await;
    Ok(())
}

async fn name(lock: HeldLock) -> String {
    lock.key().into()
}

async fn run(State(folder): State<PathBuf>, headers: HeaderMap, body: Bytes) -> Response {
    let mut runs = OpenOptions::new().create(true).append(true).open(folder.join("runs")).unwrap();
    runs.write_all(b"run\n").unwrap();
    // No two runs give the same reply, so a reply that is the same was replayed.
    let receipt = format!("{} {} {}", process::id(), rand::random::<u64>(), body.escape_ascii());
    match headers.get("x-script").map_or("", |script| script.to_str().unwrap()) {
        "" => (StatusCode::CREATED, receipt).into_response(),
        "wait" => {
            eventually("the gate opens", || async { folder.join("open").exists() }).await;
            (StatusCode::CREATED, receipt).into_response()
        }
        "panic" => std::panic::resume_unwind(Box::new("as scripted")),
        "nothing" => (StatusCode::SERVICE_UNAVAILABLE, NothingHappened, receipt).into_response(),
        "headers" => (odd_headers(), receipt).into_response(),
        "trailers" => {
            let frames = [Frame::data(Bytes::from(receipt)), Frame::trailers(odd_headers())];
            let body = StreamBody::new(stream::iter(frames).map(Ok::<_, Infallible>));
            ([("trailer", "x-note")], Body::new(body)).into_response()
        }
        "100 MB" => {
            let chunks = stream::iter(0..2000).map(|index| Ok::<_, Infallible>(vec![index as u8; 50_000]));
            Body::from_stream(chunks).into_response()
        }
        "endless" => Body::from_stream(stream::iter([Ok::<_, Infallible>(receipt)]).chain(stream::pending()))
            .into_response(),
        status => (status.parse::<StatusCode>().unwrap(), receipt).into_response(),
    }
}

fn odd_headers() -> HeaderMap {
    let mut headers = HeaderMap::new();
    for value in [&b"a, b"[..], b"a, b", b"caf\xe9", b""] {
        headers.append("x-note", HeaderValue::from_bytes(value).unwrap());
    }
    headers.insert("set-cookie", HeaderValue::from_static("session=secret"));
    headers
}
