//! A home-made strategy with a flaw, to show that the checker can fail.

use std::{sync::Arc, time::Duration};

use dlock_core::{
    LockError, LockInfo,
    backend::{Answer, Backend, Grant, Request, poll},
};
use redis::{AsyncConnectionConfig, aio::MultiplexedConnection};
use serde::{Deserialize, Serialize};
use tokio::{sync::OnceCell, time::Instant};

const ACQUIRE: &str =
    "return redis.call('SET', KEYS[1], ARGV[1], 'NX', 'PX', ARGV[2]) and redis.call('INCR', 'token') or 0";
const RENEW: &str =
    "return redis.call('GET', KEYS[1]) == ARGV[1] and redis.call('PEXPIRE', KEYS[1], ARGV[2]) or 0";
const RELEASE: &str = "return redis.call('GET', KEYS[1]) == ARGV[1] and redis.call('DEL', KEYS[1]) or 0";
const ADMIT_ANYONE: &str = "return 1";
const RELEASE_UNTIDILY: &str = "redis.call('SET', 'released', '') return redis.call('DEL', KEYS[1])";
const RELEASE_ANYONE: &str = "return redis.call('DEL', KEYS[1])";

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Flaw {
    /// The control: the same strategy must pass.
    None,
    ReleaseWithoutOwnerCheck,
    LeaseCountedFromReply,
    /// Every caller is granted the lock, with the same token.
    NoLock,
    ReleaseLeavesAKey,
    /// The real store, where undoing a claim does not bar it from landing later.
    FreeWithoutBar,
    /// The real store, and processes that remember no records.
    NoWriteBack,
    /// The real store, where a promoted replica that lags is shown to lack nothing.
    PauseWronglySkipped,
}

#[derive(Clone)]
pub(super) struct Homemade {
    client: redis::Client,
    connection: Arc<OnceCell<MultiplexedConnection>>,
    flaw: Flaw,
}

impl Homemade {
    pub(super) fn connect(url: &str, flaw: Flaw) -> Self {
        Self { client: redis::Client::open(url).unwrap(), connection: Arc::default(), flaw }
    }

    /// The script's reply, and when the lease is taken to have begun.
    async fn eval(
        &self,
        script: &str,
        request: &Request,
        lease: Duration,
    ) -> Result<(u64, Instant), LockError> {
        let config = AsyncConnectionConfig::new().set_response_timeout(None);
        let open = || self.client.get_multiplexed_async_connection_with_config(&config);
        let mut connection =
            self.connection.get_or_try_init(open).await.map_err(LockError::unavailable)?.clone();
        let mut command = redis::cmd("EVAL");
        command
            .arg(script)
            .arg(1)
            .arg(&request.key)
            .arg(request.owner.to_string())
            .arg(lease.as_millis() as u64 + 1);
        let sent = Instant::now();
        let reply = command.query_async(&mut connection).await.map_err(LockError::unavailable)?;
        Ok((reply, if self.flaw == Flaw::LeaseCountedFromReply { Instant::now() } else { sent }))
    }
}

impl Backend for Homemade {
    fn acquire<'a>(&'a self, request: &'a Arc<Request>) -> Answer<'a, Grant> {
        let script = if self.flaw == Flaw::NoLock { ADMIT_ANYONE } else { ACQUIRE };
        let attempt = move || async move {
            let (token, sent) = self.eval(script, request, request.lease).await?;
            Ok((token > 0).then_some(Grant::new(token, sent, request.lease)))
        };
        Box::pin(async move {
            poll(request, &(Duration::from_millis(5)..=Duration::from_millis(10)), attempt).await
        })
    }

    fn renew<'a>(&'a self, request: &'a Arc<Request>, lease: Duration) -> Answer<'a, Option<Duration>> {
        Box::pin(async move {
            let called = Instant::now();
            let (renewed, began) = self.eval(RENEW, request, lease).await?;
            Ok((renewed > 0).then(|| lease + (began - called)))
        })
    }

    fn release(&self, request: &Arc<Request>) -> Answer<'static, ()> {
        let script = match self.flaw {
            Flaw::ReleaseWithoutOwnerCheck => RELEASE_ANYONE,
            Flaw::ReleaseLeavesAKey => RELEASE_UNTIDILY,
            _ => RELEASE,
        };
        let (store, request) = (self.clone(), request.clone());
        Box::pin(async move { store.eval(script, &request, Duration::ZERO).await.map(drop) })
    }

    fn inspect<'a>(&'a self, _: &'a str) -> Answer<'a, Option<LockInfo>> {
        Box::pin(async { Err(LockError::Unsupported("the checker does not inspect".into())) })
    }

    fn health(&self) -> Answer<'_, ()> {
        Box::pin(async { Err(LockError::Unsupported("the checker does not probe".into())) })
    }
}
