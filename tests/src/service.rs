//! Order service processes, and a client for them.

use std::{
    io::{BufRead, BufReader},
    process::{Command, Stdio},
};

use bytes::Bytes;
use http::{HeaderMap, Request};
use http_body_util::{BodyExt, Full};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use serde_json::Value;
use tokio::net::TcpStream;

use crate::{
    eventually,
    process::{Process, free_port},
    soon,
};

/// A process that serves HTTP on loopback.
pub struct Service {
    pub port: u16,
    pub process: Process,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Reply {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap_or_else(|_| panic!("not JSON: {self:?}"))
    }
}

impl Service {
    /// `command` starts the program on the port that it is given.
    pub async fn start(command: impl FnOnce(u16) -> Command) -> Self {
        let port = free_port();
        Self::start_on(port, command(port)).await
    }

    pub async fn start_on(port: u16, mut command: Command) -> Self {
        let mut process = Process::spawn(command.stdout(Stdio::null()).stderr(Stdio::piped()));
        // Printed from here, the log shows only when its test fails.
        let log = BufReader::new(process.0.stderr.take().unwrap()).lines().map_while(Result::ok);
        std::thread::spawn(move || log.for_each(|line| eprintln!("{port}: {line}")));
        eventually("the service listens", || {
            assert_eq!(process.0.try_wait().unwrap(), None, "the service ended");
            async { TcpStream::connect(("127.0.0.1", port)).await.is_ok() }
        })
        .await;
        Self { port, process }
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    /// Sends `"METHOD /path"` on a connection of its own, so that dropping the future hangs up.
    pub fn send(
        &self,
        line: &str,
        headers: &[(&str, &str)],
        body: &str,
    ) -> impl Future<Output = Reply> + use<> {
        let reply = send(self.port, line, headers, body);
        soon("the service answers", async { reply.await.unwrap() })
    }

    pub async fn get(&self, path: &str) -> Reply {
        self.send(&format!("GET {path}"), &[], "").await
    }
}

/// As [`Service::send`], to a service that may be down or die meanwhile.
pub fn send(
    port: u16,
    line: &str,
    headers: &[(&str, &str)],
    body: &str,
) -> impl Future<Output = anyhow::Result<Reply>> + use<> {
    let (method, path) = line.split_once(' ').unwrap();
    let mut request = Request::builder().method(method).uri(format!("http://127.0.0.1:{port}{path}"));
    for (name, value) in [("content-type", "application/json")].iter().chain(headers) {
        request = request.header(*name, value.as_bytes());
    }
    let request = request.body(Full::<Bytes>::from(body.to_owned())).unwrap();
    async {
        let client = Client::builder(TokioExecutor::new()).build_http();
        let (head, body) = client.request(request).await?.into_parts();
        let text = String::from_utf8(body.collect().await?.to_bytes().into()).unwrap();
        Ok(Reply { status: head.status.as_u16(), headers: head.headers, text })
    }
}
