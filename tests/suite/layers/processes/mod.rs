//! Two server processes on one Redis, reached over HTTP.

mod cost;
mod failures;
mod format;
mod release;
mod table;

use std::{
    fs,
    process::{Command, Stdio},
};

use axum::{body::Body, response::Response};
use dlock_tests::{
    eventually,
    process::{Process, free_port},
    proxy::Proxy,
    redis::Redis,
    soon,
};
use http::Request;
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use tempfile::TempDir;
use tokio::{task::JoinHandle, time::sleep};

use super::support::*;

/// Long enough that no claim lapses on a busy machine.
const LONG_LEASE: &str = "60s";
/// For tests that wait for a claim to lapse.
const SHORT_LEASE: &str = "2s";

struct Fleet {
    /// It reaches Redis through the proxy.
    a: Server,
    b: Server,
    proxy: Proxy,
    redis: Redis,
    folder: TempDir,
}

impl Fleet {
    async fn start(lease: &str) -> Self {
        let (redis, folder) = (Redis::start().await, TempDir::new().unwrap());
        let proxy = Proxy::start(redis.port).await;
        let [a, b] = [proxy.port, redis.port].map(|store| Server::start(store, &folder, lease));
        let (a, b) = tokio::join!(a, b);
        Self { a, b, proxy, redis, folder }
    }

    fn runs(&self) -> usize {
        fs::read_to_string(self.folder.path().join("runs")).unwrap_or_default().lines().count()
    }

    /// Sends `call` to the first server, and returns once its handler has had its effect and is waiting.
    async fn begin(&self, call: Call) -> JoinHandle<Option<Response>> {
        let before = self.runs();
        let first = tokio::spawn(self.a.call(call.set("x-script", "wait")));
        eventually("the handler starts", || async { self.runs() > before }).await;
        first
    }

    fn let_handlers_finish(&self) {
        fs::write(self.folder.path().join("open"), "").unwrap();
    }
}

struct Server {
    port: u16,
    process: Process,
}

impl Server {
    async fn start(store: u16, folder: &TempDir, lease: &str) -> Self {
        Self::start_program(env!("CARGO_BIN_EXE_layer-server"), store, folder, lease).await
    }

    async fn start_program(program: &str, store: u16, folder: &TempDir, lease: &str) -> Self {
        let (port, mut command) = (free_port(), Command::new(program));
        command.arg(port.to_string()).arg(format!("redis://127.0.0.1:{store}")).arg(folder.path()).arg(lease);
        let server = Self { port, process: Process::spawn(command.stdout(Stdio::null())) };
        eventually("the server answers", || async {
            server.call(post("/healthz").method("GET")).await.is_some()
        })
        .await;
        server
    }

    /// On a connection of its own. `None` if that breaks.
    fn call(&self, call: Call) -> impl Future<Output = Option<Response>> + use<> {
        let mut request: Request<Body> = call.set("te", "trailers").into();
        *request.uri_mut() = format!("http://127.0.0.1:{}{}", self.port, request.uri()).parse().unwrap();
        let response = Client::builder(TokioExecutor::new()).build_http().request(request);
        async { Some(soon("the server replies", response).await.ok()?.map(Body::new)) }
    }

    async fn send(&self, call: Call) -> Reply {
        Reply::read(self.call(call).await.unwrap()).await
    }

    async fn verdict(&self, call: Call) -> String {
        self.send(call).await.verdict()
    }

    /// Retries, as a client would, for as long as the verdict is `passing`.
    async fn retry_past(&self, passing: &str, call: Call) -> Reply {
        let retry = async {
            loop {
                let reply = self.send(call.clone()).await;
                if reply.verdict() != passing {
                    return reply;
                }
                sleep(MOMENT).await;
            }
        };
        soon(&format!("the verdict is no longer {passing}"), retry).await
    }

    fn peak_memory_kb(&self) -> usize {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.0.id())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        line.trim_end_matches("kB").trim().parse().unwrap()
    }
}

fn order() -> Call {
    post("/orders").body(r#"{"amount":10}"#)
}

async fn finished(first: JoinHandle<Option<Response>>) -> Reply {
    Reply::read(first.await.unwrap().unwrap()).await
}

#[track_caller]
fn assert_replays(retry: &Reply, first: &Reply) {
    assert_eq!((retry.verdict(), &retry.body), (format!("{} replayed", first.status), &first.body));
}
