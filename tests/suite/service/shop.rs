//! Instances of the service that share a store and a database.

use std::{collections::BTreeMap, process::Command};

use dlock_tests::{
    database::{Database, Engine},
    eventually,
    service::{Reply, Service},
};
use futures_util::future::join_all;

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
    pub(super) db: Database,
}

impl Shop {
    pub(super) async fn open(arguments: &str) -> Self {
        Self::on(Database::start(Engine::Sqlite).await, arguments).await
    }

    pub(super) async fn on(db: Database, arguments: &str) -> Self {
        let arguments = format!("--db {} {arguments}", db.location());
        let (one, other) = tokio::join!(instance(&arguments), instance(&arguments));
        for service in [&one, &other] {
            until_status(200, || service.get("/healthz")).await;
        }
        Self { one, other, db }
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

    pub(super) async fn stock(&self) -> i64 {
        self.db.number("SELECT quantity FROM stock").await
    }

    pub(super) async fn orders(&self) -> i64 {
        self.db.count("orders").await
    }

    pub(super) async fn paid_orders(&self) -> i64 {
        self.db.count("orders WHERE paid").await
    }

    /// Sends `request`, and hands it back once its handler has reached the upstream call.
    pub(super) async fn midway<F: Future<Output = Reply>>(
        &self,
        request: F,
    ) -> impl Future<Output = Reply> + use<F> {
        let progress =
            || self.db.rows("SELECT count(*) FROM orders UNION ALL SELECT token FROM dlock_fences");
        let (before, mut request) = (progress().await, Box::pin(request));
        tokio::select! {
            reply = &mut request => panic!("answered too soon: {reply:?}"),
            () = eventually("the handler is under way", || async { progress().await != before }) => request,
        }
    }

    /// Freezes an instance outside any transaction, so that the other can still use the database.
    pub(super) async fn freeze(&self, service: &Service) {
        let Database::Sqlite(_, pool) = &self.db else { return service.process.freeze() };
        let alone = pool.begin_with("BEGIN EXCLUSIVE").await.unwrap();
        service.process.freeze();
        alone.commit().await.unwrap();
    }
}

pub(super) fn checkout(service: &Service) -> impl Future<Output = Reply> + use<> {
    service.send("POST /checkout", &[ANN], APPLE)
}

pub(super) fn order(service: &Service) -> impl Future<Output = Reply> + use<> {
    service.send("POST /orders", &[ANN, ("idempotency-key", "first")], APPLE)
}

pub(super) fn purchase(service: &Service, key: &str) -> impl Future<Output = Reply> + use<> {
    service.send("POST /purchases", &[ANN, ("idempotency-key", key)], APPLE)
}

pub(super) fn reserve(service: &Service) -> impl Future<Output = Reply> + use<> {
    service.send("POST /stock/apple/reserve", &[], r#"{"quantity":1}"#)
}

pub(super) async fn until_status<F: Future<Output = Reply>>(status: u16, request: impl Fn() -> F) {
    eventually(&format!("the status is {status}"), || async { request().await.status == status }).await;
}
