//! Instances of the service that share a store and a database.

use std::{collections::BTreeMap, process::Command};

use dlock_tests::{
    PATIENCE, eventually,
    service::{Reply, Service},
};
use futures_util::future::join_all;
use rusqlite::Connection;
use tempfile::TempDir;

pub(super) const ANN: (&str, &str) = ("x-user-id", "ann");
pub(super) const APPLE: &str = r#"{"sku":"apple","quantity":1}"#;

pub(super) fn program(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_order-service-under-test"));
    command.args(arguments.split_whitespace());
    command
}

/// One instance on its own.
pub(super) async fn instance(arguments: &str) -> Service {
    Service::start(|port| program(&format!("--listen 127.0.0.1:{port} {arguments}"))).await
}

pub(super) struct Shop {
    pub(super) one: Service,
    pub(super) other: Service,
    db: Connection,
    _folder: TempDir,
}

impl Shop {
    pub(super) async fn open(arguments: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let file = folder.path().join("shop.db");
        let arguments = format!("--db {} {arguments}", file.display());
        let (one, other) = tokio::join!(instance(&arguments), instance(&arguments));
        for service in [&one, &other] {
            until_status(200, || service.get("/healthz")).await;
        }
        let db = Connection::open(file).unwrap();
        db.busy_timeout(PATIENCE).unwrap();
        Self { one, other, db, _folder: folder }
    }

    /// Sends `count` requests at once, half to each instance, and counts the statuses.
    pub(super) async fn burst<F>(&self, count: usize, request: impl Fn(&Service) -> F) -> Vec<(u16, usize)>
    where
        F: Future<Output = Reply>,
    {
        let mut statuses = BTreeMap::new();
        for reply in join_all([&self.one, &self.other].into_iter().cycle().take(count).map(request)).await {
            *statuses.entry(reply.status).or_default() += 1;
        }
        statuses.into_iter().collect()
    }

    pub(super) async fn stock_up(&self, quantity: u32) {
        let reply = self.one.send("PUT /stock/apple", &[], &format!(r#"{{"quantity":{quantity}}}"#)).await;
        assert_eq!(reply.status, 200, "{reply:?}");
    }

    pub(super) fn stock(&self) -> i64 {
        self.number("SELECT quantity FROM stock")
    }

    pub(super) fn orders(&self) -> i64 {
        self.number("SELECT count(*) FROM orders")
    }

    pub(super) fn paid_orders(&self) -> i64 {
        self.number("SELECT count(*) FROM orders WHERE paid")
    }

    fn number(&self, sql: &str) -> i64 {
        self.db.query_row(sql, [], |row| row.get(0)).unwrap()
    }

    /// Sends `request`, and hands it back once its handler has reached the upstream call.
    pub(super) async fn midway<F: Future<Output = Reply>>(
        &self,
        request: F,
    ) -> impl Future<Output = Reply> + use<F> {
        let progress = || (self.orders(), self.number("SELECT coalesce(max(token), 0) FROM stock"));
        let (before, mut request) = (progress(), Box::pin(request));
        tokio::select! {
            reply = &mut request => panic!("answered too soon: {reply:?}"),
            () = eventually("the handler is under way", || async { progress() != before }) => request,
        }
    }

    /// Freezes an instance outside any transaction, so that the other can still use the database.
    pub(super) fn freeze(&self, service: &Service) {
        self.db.execute_batch("BEGIN EXCLUSIVE").unwrap();
        service.process.freeze();
        self.db.execute_batch("COMMIT").unwrap();
    }
}

pub(super) fn checkout(service: &Service) -> impl Future<Output = Reply> + use<> {
    service.send("POST /checkout", &[ANN], APPLE)
}

pub(super) fn order(service: &Service) -> impl Future<Output = Reply> + use<> {
    service.send("POST /orders", &[ANN, ("idempotency-key", "first")], APPLE)
}

pub(super) fn reserve(service: &Service) -> impl Future<Output = Reply> + use<> {
    service.send("POST /stock/apple/reserve", &[], r#"{"quantity":1}"#)
}

pub(super) async fn until_status<F: Future<Output = Reply>>(status: u16, request: impl Fn() -> F) {
    eventually(&format!("the status is {status}"), || async { request().await.status == status }).await;
}
