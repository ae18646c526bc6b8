//! Opening connections.

use redis::{AsyncConnectionConfig, ErrorKind, RedisError, RedisResult, aio::PubSub};
use tokio::time::timeout;

use super::{Config, Login, link::Link, login::Pinned, reply::broken};
use crate::{LockError, backend::Address};

/// [`Link`] watches for silence itself.
#[cfg(feature = "deadpool-redis")]
const NO_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(365 * 24 * 3600);

/// Commands that wait for room can overtake each other. The limits on callers bound them instead.
const NO_LIMIT: usize = 1 << 24;

pub(crate) enum Dialer {
    Direct(Box<Login>),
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
        #[cfg(feature = "deadpool-redis")]
        if let Self::Pool(pool) = self {
            // Made as the pool makes its own. One that it has in stock would depend on another runtime.
            let open = async {
                let made = deadpool::managed::Manager::create(pool.manager()).await;
                made.map_err(|error| explain(&name, None, error))
            };
            let mut connection = within(config, &name, open).await?;
            connection.set_response_timeout(NO_TIMEOUT);
            return Ok(Link::new(connection, name, config, patience));
        }
        let connect = |client: redis::Client, pinned: Option<Pinned>| async move {
            let mut settings = AsyncConnectionConfig::new()
                .set_connection_timeout(None)
                .set_response_timeout(None)
                .set_pipeline_buffer_size(NO_LIMIT);
            if let Some(pinned) = pinned {
                settings = settings.set_dns_resolver(pinned);
            }
            client.get_multiplexed_async_connection_with_config(&settings).await
        };
        let connection = within(config, &name, self.open(&name, address, connect)).await?;
        Ok(Link::new(connection, name, config, patience))
    }

    pub(crate) async fn subscribe(
        &self,
        config: &Config,
        address: Option<&Address>,
        channel: &[u8],
    ) -> Result<PubSub, LockError> {
        // Whichever node of a cluster a name leads to will do.
        let connect = |client: redis::Client, _| async move {
            let mut subscriber = client.get_async_pubsub().await?;
            subscriber.subscribe(channel).await.map(|()| subscriber)
        };
        let name = "the subscription";
        within(config, name, self.open(name, address, connect)).await
    }

    async fn open<T, F: Future<Output = RedisResult<T>>>(
        &self,
        name: &str,
        address: Option<&Address>,
        connect: impl Fn(redis::Client, Option<Pinned>) -> F,
    ) -> Result<T, LockError> {
        let (Self::Direct(login), Some(address)) = (self, address) else {
            return Err(LockError::config("a pool has no address"));
        };
        let password = login.password().await?;
        let password = password.as_deref();
        let open = async {
            let error = match connect(login.client(address, password)?, None).await {
                Err(error) if error.to_string().contains("not valid for name") => error,
                outcome => return outcome,
            };
            let (certified, pinned) = login.certified_name(address).ok_or(error)?;
            connect(login.client(&certified, password)?, Some(pinned)).await
        };
        open.await.map_err(|error| explain(name, password, error))
    }
}

async fn within<T>(
    config: &Config,
    name: &str,
    open: impl Future<Output = Result<T, LockError>>,
) -> Result<T, LockError> {
    timeout(config.timeout / 2, open)
        .await
        .map_err(|_| LockError::unavailable(format!("{name} did not answer")))?
}

fn explain(name: &str, password: Option<&str>, error: RedisError) -> LockError {
    let mut reason = format!("{name}: {error}");
    // The library takes any answer to `AUTH` for a verdict on the password.
    if reason.contains("max number of clients") {
        return LockError::unavailable(format!("{name} has reached its max number of clients"));
    }
    if error.kind() == ErrorKind::AuthenticationFailed {
        return LockError::config(format!("{name} refused the user name or password"));
    }
    // A server that does not know a command repeats its arguments.
    if let Some(password) = password.filter(|password| !password.is_empty() && !error.is_io_error()) {
        reason = reason.replace(password, "***");
    }
    if reason.contains("invalid peer certificate") {
        reason += "; see `tls_ca`, `tls_host` and, for one that is self-signed, `tls_insecure`";
    }
    let is_lasting = error.kind() == ErrorKind::InvalidClientConfig
        || ["DB index", "NOPERM", "NOAUTH", "certificate"].iter().any(|sign| reason.contains(sign));
    broken(if is_lasting { LockError::config(reason) } else { LockError::unavailable(reason) }, error)
}
