//! PostgreSQL for the checker: a primary with an asynchronous standby, perhaps behind PgBouncer.

use crate::{
    postgres::{PgBouncer, Postgres},
    proxy::Proxy,
};

pub(super) struct Databases {
    pub(super) primary: Postgres,
    standby: Postgres,
    /// The standby follows the primary through this.
    replication: Proxy,
    /// With the address that it takes for the primary's.
    pooler: Option<(PgBouncer, Proxy)>,
}

impl Databases {
    pub(super) async fn start(is_pooled: bool) -> Self {
        let primary = Postgres::start().await;
        let (replication, mut pooler) = (Proxy::start(primary.port).await, None);
        if is_pooled {
            let address = Proxy::start(primary.port).await;
            pooler = Some((PgBouncer::start(address.port).await, address));
        }
        Self { standby: primary.standby_through(replication.port).await, primary, replication, pooler }
    }

    /// Where clients connect.
    pub(super) fn port(&self) -> u16 {
        self.pooler.as_ref().map_or(self.primary.port, |(pooler, _)| pooler.port)
    }

    pub(super) async fn kick_clients(&self) {
        let others =
            "FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()";
        self.primary.run(&format!("SELECT pg_terminate_backend(pid) {others}")).await;
    }

    pub(super) fn cut_replication(&self) {
        self.replication.cut();
    }

    pub(super) async fn fail_over(&mut self) {
        self.primary.kill();
        self.standby.promote().await;
        std::mem::swap(&mut self.primary, &mut self.standby);
        self.pooler.iter().for_each(|(_, address)| address.retarget(self.primary.port));
    }

    pub(super) async fn replace_standby(&mut self) {
        self.replication = Proxy::start(self.primary.port).await;
        self.standby = self.primary.standby_through(self.replication.port).await;
    }
}
