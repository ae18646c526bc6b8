//! From a URL to a connected client.

use std::time::Duration;

use futures_util::{Stream, StreamExt, stream::FuturesUnordered};
use tokio::time::sleep;
use zookeeper_client::{Acls, Client, Connector, Error};

use super::errors::failure;
use crate::{
    LockError,
    backend::{Credentials, Settings, StoreUrl, Tls},
};

const DEFAULT_PORT: u16 = 2181;
/// The least time that a server is given to answer.
const LEAST_PATIENCE: Duration = Duration::from_millis(500);
/// How many connections may be under way at once.
const MAX_DIALS: u32 = 8;

pub(super) struct Dialer {
    connector: Connector,
    hosts: Vec<String>,
    secure: bool,
    pub(super) timeout: Duration,
    /// Who may touch the nodes that we make.
    pub(super) acls: Acls<'static>,
}

impl Dialer {
    pub(super) fn new(url: &mut StoreUrl, settings: &Settings) -> Result<Self, LockError> {
        let hosts = url.addresses(DEFAULT_PORT)?.iter().map(ToString::to_string).collect();
        let mut connector = Client::connector()
            .with_session_timeout(settings.lease.max(LEAST_PATIENCE))
            // Soon enough to replace a silent connection while its locks are still trusted.
            .with_connection_timeout((settings.lease / 4).max(LEAST_PATIENCE))
            .with_fail_eagerly();
        let acls = match &url.credentials {
            Credentials { username: None, password: None } => Acls::anyone_all(),
            Credentials { username: Some(user), password: Some(password) } if !user.contains(':') => {
                connector = connector.with_auth("digest", format!("{user}:{password}").as_bytes());
                Acls::creator_all()
            }
            _ => {
                let reason = "ZooKeeper takes both a user, without `:`, and a password, or neither";
                return Err(LockError::config(reason));
            }
        };
        let tls = Tls::from_options(&mut url.options, false)?;
        #[cfg(feature = "tls")]
        if let Some(tls) = &tls {
            connector = connector.with_tls(tls_options(tls)?);
        }
        Ok(Self { connector, hosts, secure: tls.is_some(), timeout: settings.timeout, acls })
    }

    /// The client tries the hosts in random order, and would spend the whole operation timeout on a
    /// silent one. So more attempts join the first until one is through.
    pub(super) async fn dial(&self) -> Result<Client, LockError> {
        let cluster = self.hosts.iter().map(|host| self.endpoint(host)).collect::<Vec<_>>().join(",");
        let dials = if self.has_several_hosts() { MAX_DIALS } else { 1 };
        let dial = async |turn: u32| {
            if turn > 0 {
                sleep(self.timeout / MAX_DIALS * turn).await;
            }
            self.connector.clone().connect(&cluster).await
        };
        let first = (0..dials).map(dial).collect::<FuturesUnordered<_>>().next().await;
        match first.unwrap_or(Err(Error::NoHosts)) {
            Ok(client) => Ok(client),
            Err(Error::NoHosts | Error::Timeout) => Err(self.unreachable()),
            Err(error) => Err(failure(error)),
        }
    }

    pub(super) fn has_several_hosts(&self) -> bool {
        self.hosts.len() > 1
    }

    /// The timeout that each host gives a new session, or `None` for a host that does not answer.
    pub(super) fn session_timeouts(&self) -> impl Stream<Item = Option<Duration>> + Unpin {
        let ask = |endpoint: String| {
            let connector = self.connector.clone();
            async move { connector.connect(&endpoint).await.ok().map(|client| client.session_timeout()) }
        };
        self.hosts.iter().map(|host| ask(self.endpoint(host))).collect::<FuturesUnordered<_>>()
    }

    fn endpoint(&self, host: &str) -> String {
        if self.secure { format!("tcp+tls://{host}") } else { host.into() }
    }

    /// The client keeps the exact cause to its own log.
    pub(super) fn unreachable(&self) -> LockError {
        let mismatch = match self.secure {
            true => "the TLS handshake failed (check `tls_ca`, `tls_cert` and the host's name)",
            false => "the port needs `tls=true`",
        };
        LockError::unavailable(format!(
            "cannot connect to ZooKeeper at {}: it is down, unreachable or without a quorum, or {mismatch}",
            self.hosts.join(",")
        ))
    }
}

#[cfg(feature = "tls")]
fn tls_options(tls: &Tls) -> Result<zookeeper_client::TlsOptions, LockError> {
    let config = |reason: &str| LockError::config(reason);
    let ca = tls.ca.as_ref().ok_or_else(|| config("TLS to ZooKeeper needs `tls_ca`, a PEM file"))?;
    let options = zookeeper_client::TlsOptions::new().with_pem_ca(ca).ok();
    let options = options
        .filter(|_| ca.contains("BEGIN CERTIFICATE"))
        .ok_or_else(|| config("`tls_ca` holds no PEM certificate"))?;
    let Some((cert, key)) = &tls.identity else { return Ok(options) };
    options
        .with_pem_identity(cert, key)
        .map_err(|_| config("`tls_cert` and `tls_key` must be a PEM certificate and its key"))
}
