//! Who we are to a server, and how we know that it is the right one.

use std::net::{IpAddr, SocketAddr};

use futures_util::future::ready;
use redis::{
    ConnectionAddr, IntoConnectionInfo, RedisConnectionInfo, RedisFuture, RedisResult,
    io::{AsyncDNSResolver, tcp::TcpSettings},
};

use crate::{
    LockError,
    backend::{Address, Credentials, PasswordSource, StoreUrl, Tls},
};

#[derive(Clone)]
pub(crate) struct Login {
    pub(super) credentials: Credentials,
    pub(super) password_source: Option<PasswordSource>,
    pub(super) database: u32,
    tls: Option<Tls>,
    /// `tls_insecure`
    accepts_any_certificate: bool,
    /// The name that a node's certificate may have in place of the address that it announces.
    tls_host: Option<String>,
}

impl Login {
    pub(crate) fn new(url: &mut StoreUrl, database: u32, scheme_has_tls: bool) -> Result<Self, LockError> {
        let tls = Tls::from_options(&mut url.options, scheme_has_tls)?;
        let accepts_any_certificate = url.options.parsed("tls_insecure", "true or false")? == Some(true);
        let tls_host = url.options.parsed::<String>("tls_host", "a host name")?;
        if tls.is_none() && (accepts_any_certificate || tls_host.is_some()) {
            return Err(LockError::config("an option is about certificates but TLS is off; add `tls=true`"));
        }
        Ok(Self {
            credentials: url.credentials.clone(),
            password_source: url.options.password_source(),
            database,
            tls,
            accepts_any_certificate,
            tls_host: tls_host.or_else(|| url.hosts().first().map(|(host, _)| host.clone())),
        })
    }

    /// Asked for each new connection, since it may be a token that expires.
    pub(super) async fn password(&self) -> Result<Option<String>, LockError> {
        match &self.password_source {
            Some(source) => source().await.map(Some),
            None => Ok(self.credentials.password.clone()),
        }
    }

    /// The name to try when the certificate at `address` is not for that address, and the way from one to the other.
    pub(super) fn certified_name(&self, address: &Address) -> Option<(Address, Pinned)> {
        let host = self.tls_host.clone().filter(|host| host.parse::<IpAddr>().is_err())?;
        Some((Address { host, port: address.port }, Pinned(address.host.parse().ok()?)))
    }

    pub(super) fn client(&self, address: &Address, password: Option<&str>) -> RedisResult<redis::Client> {
        let mut login = RedisConnectionInfo::default().set_db(self.database.into()).set_skip_set_lib_name();
        if let Some(username) = &self.credentials.username {
            // Without a password nothing is sent, and the connection would be the default user's.
            login = login.set_username(username).set_password("");
        }
        if let Some(password) = password {
            login = login.set_password(password);
        }
        let (Address { host, port }, insecure) = (address.clone(), self.accepts_any_certificate);
        let address = match self.tls {
            _ if address.is_socket() => ConnectionAddr::Unix(host.into()),
            Some(_) => ConnectionAddr::TcpTls { host, port, insecure, tls_params: None },
            None => ConnectionAddr::Tcp(host, port),
        };
        let no_delay = TcpSettings::default().set_nodelay(true);
        let info = address.into_connection_info()?.set_redis_settings(login).set_tcp_settings(no_delay);
        #[cfg(feature = "tls")]
        if let Some(Tls { ca, identity }) = self.tls.clone() {
            let client_tls = identity.map(|(cert, key)| redis::ClientTlsConfig {
                client_cert: cert.into(),
                client_key: key.into(),
            });
            let certificates = redis::TlsCertificates { client_tls, root_cert: ca.map(Into::into) };
            return redis::Client::build_with_tls(info, certificates);
        }
        redis::Client::open(info)
    }
}

/// Resolves every name to one address.
pub(super) struct Pinned(IpAddr);

impl AsyncDNSResolver for Pinned {
    fn resolve<'a, 'b: 'a>(
        &'a self,
        _: &'b str,
        port: u16,
    ) -> RedisFuture<'a, Box<dyn Iterator<Item = SocketAddr> + Send + 'a>> {
        Box::pin(ready(Ok(Box::new([SocketAddr::new(self.0, port)].into_iter()) as _)))
    }
}
