//! Opening connections.

use redis::{
    AsyncConnectionConfig, ConnectionAddr, ErrorKind, IntoConnectionInfo, RedisConnectionInfo, RedisError,
    RedisResult, aio::PubSub, io::tcp::TcpSettings,
};

use super::{Config, link::Link, reply::broken};
use crate::{
    LockError,
    backend::{Address, Credentials, Tls},
};

/// [`Link`] watches for silence itself.
#[cfg(feature = "deadpool-redis")]
const NO_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(365 * 24 * 3600);

/// Commands that wait for room can overtake each other. The limits on callers bound them instead.
const NO_LIMIT: usize = 1 << 24;

pub(crate) enum Dialer {
    Direct {
        credentials: Credentials,
        database: u32,
        tls: Option<Tls>,
    },
    #[cfg_attr(not(feature = "deadpool-redis"), expect(dead_code))]
    Pool(Pool),
}

#[cfg(feature = "deadpool-redis")]
type Pool = deadpool_redis::Pool;
#[cfg(not(feature = "deadpool-redis"))]
type Pool = std::convert::Infallible;

impl Dialer {
    /// A pool needs no address, and all others do.
    pub(crate) async fn link(&self, config: &Config, address: Option<&Address>) -> Result<Link, LockError> {
        self.patient_link(config, address, config.patience()).await
    }

    /// A link that may be silent for as long as `patience`.
    pub(super) async fn patient_link(
        &self,
        config: &Config,
        address: Option<&Address>,
        patience: std::time::Duration,
    ) -> Result<Link, LockError> {
        let name = address.map_or("the pool's server".into(), Address::to_string);
        let open = async {
            #[cfg(feature = "deadpool-redis")]
            if let Self::Pool(pool) = self {
                // Made as the pool makes its own. One that it has in stock would depend on another runtime.
                let mut connection = deadpool::managed::Manager::create(pool.manager()).await?;
                connection.set_response_timeout(NO_TIMEOUT);
                return Ok(connection);
            }
            let settings = AsyncConnectionConfig::new()
                .set_connection_timeout(None)
                .set_response_timeout(None)
                .set_pipeline_buffer_size(NO_LIMIT);
            self.client(address)?.get_multiplexed_async_connection_with_config(&settings).await
        };
        let connection = self.within(config, &name, open).await?;
        Ok(Link::new(connection, name, config, patience))
    }

    pub(crate) async fn subscribe(
        &self,
        config: &Config,
        address: Option<&Address>,
        channel: &[u8],
    ) -> Result<PubSub, LockError> {
        let open = async {
            let mut subscriber = self.client(address)?.get_async_pubsub().await?;
            subscriber.subscribe(channel).await.map(|()| subscriber)
        };
        self.within(config, "the subscription", open).await
    }

    async fn within<T>(
        &self,
        config: &Config,
        name: &str,
        open: impl Future<Output = RedisResult<T>>,
    ) -> Result<T, LockError> {
        let opened = tokio::time::timeout(config.timeout / 2, open).await;
        opened
            .map_err(|_| LockError::unavailable(format!("{name} did not answer")))?
            .map_err(|e| broken(self.explain(name, &e), e))
    }

    fn explain(&self, name: &str, error: &RedisError) -> LockError {
        if error.kind() == ErrorKind::AuthenticationFailed {
            return LockError::config(format!("{name} refused the user name or password"));
        }
        let mut reason = format!("{name}: {error}");
        // A server that does not know a command repeats its arguments.
        if let Self::Direct { credentials: Credentials { password: Some(password), .. }, .. } = self
            && !error.is_io_error()
        {
            reason = reason.replace(password, "***");
        }
        let is_lasting = error.kind() == ErrorKind::InvalidClientConfig
            || ["DB index", "NOPERM", "NOAUTH", "certificate"].iter().any(|sign| reason.contains(sign));
        if is_lasting { LockError::config(reason) } else { LockError::unavailable(reason) }
    }

    fn client(&self, address: Option<&Address>) -> RedisResult<redis::Client> {
        let (Self::Direct { credentials, database, tls }, Some(Address { host, port })) =
            (self, address.cloned())
        else {
            return Err((ErrorKind::InvalidClientConfig, "a pool has no address").into());
        };
        let mut login = RedisConnectionInfo::default().set_db((*database).into()).set_skip_set_lib_name();
        if let Some(username) = &credentials.username {
            // Without a password nothing is sent, and the connection would be the default user's.
            login = login.set_username(username).set_password("");
        }
        if let Some(password) = &credentials.password {
            login = login.set_password(password);
        }
        let address = match tls {
            Some(_) => ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None },
            None => ConnectionAddr::Tcp(host, port),
        };
        let no_delay = TcpSettings::default().set_nodelay(true);
        let info = address.into_connection_info()?.set_redis_settings(login).set_tcp_settings(no_delay);
        #[cfg(feature = "tls")]
        if let Some(Tls { ca, identity }) = tls.clone() {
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
