//! The processes of one run.

use std::{process::Command, time::Duration};

use super::{Plan, clients::Clients};
use crate::{
    database::Database, eventually, postgres::url_at, process::free_port, proxy::Proxy, redis::Redis,
    service::Service,
};

/// How long the upstream call of a purchase takes.
pub(super) const WORK: Duration = Duration::from_millis(10);

pub(super) struct Stage<'a> {
    pub(super) plan: &'a Plan,
    pub(super) clients: Clients,
    pub(super) instances: Vec<Service>,
    /// Before PostgreSQL.
    pub(super) proxy: Option<Proxy>,
    pub(super) database: Database,
    pub(super) redis: Option<Redis>,
    pub(super) slowest_takeover: Duration,
    pub(super) violations: Vec<String>,
}

impl<'a> Stage<'a> {
    pub(super) async fn start(plan: &'a Plan) -> Self {
        let database = Database::start(plan.scenario.engine).await;
        let proxy = match &database {
            Database::Postgres(server, _) => Some(Proxy::start(server.port).await),
            Database::Sqlite(..) => None,
        };
        let redis = if plan.scenario.has_redis { Some(Redis::start().await) } else { None };
        let ports = [free_port(), free_port()];
        let mut stage = Self {
            plan,
            clients: Clients::new(ports),
            instances: Vec::new(),
            proxy,
            database,
            redis,
            slowest_takeover: Duration::ZERO,
            violations: Vec::new(),
        };
        for port in ports {
            let instance = stage.launch(port).await;
            stage.instances.push(instance);
        }
        stage.clients.stock_up(&stage.database).await;
        stage
    }

    pub(super) async fn launch(&self, port: u16) -> Service {
        let db = match &self.proxy {
            Some(proxy) => format!("{}?application_name={port}", url_at(proxy.port)),
            None => self.database.location(),
        };
        let mut command = Command::new(&self.plan.program);
        command.args(&self.plan.arguments).env("RUST_LOG", std::env::var("RUST_LOG").unwrap_or("off".into()));
        command.args(["--listen", &format!("127.0.0.1:{port}"), "--db", &db]);
        command.args(["--backend", &self.redis.as_ref().map_or("memory://".into(), Redis::url)]);
        command.args(["--lease", &format!("{}ms", self.plan.lease.as_millis())]);
        command.args(["--work-ms", &WORK.as_millis().to_string()]);
        let instance = Service::start_on(port, command).await;
        // It listens before it has reached its stores, which the next fault must not keep it from.
        eventually("the instance serves", || async { instance.get("/no-such-route").await.status == 404 })
            .await;
        instance
    }
}
