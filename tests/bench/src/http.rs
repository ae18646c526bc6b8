//! An empty axum handler behind each guard, with 64 connections and a new key for every request.
//! It runs with no body, and with 1 KB of JSON.

use std::{
    net::SocketAddr,
    time::{Duration, Instant},
};

use axum::{Router, body::Bytes, http::HeaderMap, response::IntoResponse, routing::post, serve::ListenerExt};
use dlock_core::{Locker, distributed_lock};
use dlock_tests::redis::Redis;
use dlock_tower::{IdempotencyLayer, Key, LockLayer, Scope};
use futures_util::future::join_all;
use idempotent::valkey::ValkeyStore;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

use crate::{
    measure::{Rounds, counter, median, new_key},
    report::Report,
    throughput::clients,
};

const ROUTES: [&str; 7] =
    ["/bare", "/dlock", "/idempotent", "/idempotent-nodelay", "/layer", "/duplicates", "/macro"];

/// 1,024 bytes. Its members are not sorted, as most clients' are not, so it has to be rewritten to be compared.
fn order() -> String {
    let line = |number: u32| {
        format!(
            r#"{{"sku":"tea-{number:04}","name":"Green tea, 100 g","quantity":{number},"price":12.5,"gift":false}}"#
        )
    };
    let lines = Vec::from_iter((1..=10).map(line)).join(",");
    let address = r#"{"name":"Ann Lee","street":"1 High Street","city":"York","country":"GB"}"#;
    let start =
        format!(r#"{{"customer":48211,"currency":"EUR","lines":[{lines}],"address":{address},"note":""#);
    format!(r#"{start:x<1022}"}}"#)
}

async fn empty(_: Bytes) {}

async fn through_macro(headers: HeaderMap, _: Bytes) -> impl IntoResponse {
    locked(headers["idempotency-key"].to_str().unwrap().to_owned()).await
}

#[distributed_lock(key = "macro:{key}")]
async fn locked(key: String) -> impl IntoResponse {}

async fn serve(redis: &Redis) -> SocketAddr {
    let locker = Locker::connect(redis.url()).await.unwrap();
    Locker::set_default(locker.clone()).unwrap();
    let [plain, eager] = clients(&redis.url()).map(|client| ValkeyStore::with_client(client).try_build());
    let guarded = [
        post(empty),
        post(empty).layer(IdempotencyLayer::new(&locker, Scope::everyone()).unwrap()),
        post(empty).layer(idempotent::middleware::IdempotencyLayer::new(plain.await.unwrap())),
        post(empty).layer(idempotent::middleware::IdempotencyLayer::new(eager.await.unwrap())),
        post(empty).layer(LockLayer::new(&locker, Key::header("idempotency-key"))),
        post(empty).layer(LockLayer::duplicates(&locker, Scope::header("idempotency-key"))),
        post(through_macro),
    ];
    let app =
        ROUTES.into_iter().zip(guarded).fold(Router::new(), |app, (path, route)| app.route(path, route));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener.tap_io(|stream| stream.set_nodelay(true).unwrap()), app).into_future());
    address
}

/// Written by hand, so that the load takes little of the processors that it shares with the server.
pub async fn load(address: SocketAddr, path: &'static str, body: &str, length: Duration) -> f64 {
    let kind = if body.is_empty() { "" } else { "content-type: application/json\r\n" };
    let rest = format!("{kind}content-length: {}\r\n\r\n{body}", body.len());
    let started = Instant::now();
    let connection = |rest: String| async move {
        let mut stream = TcpStream::connect(address).await.unwrap();
        let (mut reply, mut requests) = (Vec::with_capacity(1024), 0);
        while started.elapsed() < length {
            let key = new_key().replace(':', "-");
            let request = format!("POST {path} HTTP/1.1\r\nhost: x\r\nidempotency-key: {key}\r\n{rest}");
            stream.write_all(request.as_bytes()).await.unwrap();
            reply.clear();
            while !reply.ends_with(b"\r\n\r\n") {
                assert!(stream.read_buf(&mut reply).await.unwrap() > 0);
                assert!(reply.starts_with(b"HTTP/1.1 200"), "{}", String::from_utf8_lossy(&reply));
            }
            requests += 1;
        }
        requests
    };
    let counts = join_all((0..64).map(|_| tokio::spawn(connection(rest.clone())))).await;
    f64::from(counts.into_iter().map(Result::unwrap).sum::<u32>()) / started.elapsed().as_secs_f64()
}

pub async fn run(report: &mut Report, rounds: Rounds, redis: &Redis) {
    let address = serve(redis).await;
    compare(report, rounds, redis, address, "HTTP", "").await;
    compare(report, rounds, redis, address, "HTTP with 1 KB of JSON", &order()).await;
}

async fn compare(
    report: &mut Report,
    rounds: Rounds,
    redis: &Redis,
    address: SocketAddr,
    name: &str,
    body: &str,
) {
    let measure = async |route: usize| {
        redis.run::<()>("FLUSHALL SYNC").await;
        let memory_before = counter(redis, "used_memory").await;
        let rate = load(address, ROUTES[route], body, rounds.length).await;
        let bytes =
            (counter(redis, "used_memory").await - memory_before) / redis.run::<f64>("DBSIZE").await.max(1.0);
        // The windows of the duplicates layer must not end during the next contestant's turn.
        let locker = Locker::get_default().unwrap();
        dlock_tests::eventually("the windows have ended", || async {
            locker.list("").await.unwrap().locks.is_empty()
        })
        .await;
        (rate, bytes)
    };
    let results: [_; ROUTES.len()] = rounds.alternate(measure).await;
    let [bare, ours, plain, eager, layer, duplicates, attribute] =
        results.each_ref().map(|runs| median(runs.iter().map(|run| run.0)));
    let [our_bytes, their_bytes] = [1, 2].map(|route| median(results[route].iter().map(|run| run.1)));
    let work = format!("{name}, `IdempotencyLayer`");
    report.add(&work, "requests/s", ours, Some(("idempotent", plain.max(eager))));
    report.add(&work, "Redis bytes per record", our_bytes, Some(("idempotent", their_bytes)));
    for (work, rate) in [
        ("`IdempotencyLayer`", ours),
        ("`LockLayer::new`", layer),
        ("`LockLayer::duplicates`", duplicates),
        ("the macro", attribute),
    ] {
        report.add(&format!("{name}, {work}"), "requests/s", rate, Some(("no layer", bare)));
    }
}
