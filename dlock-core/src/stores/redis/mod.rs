//! Redis, alone, under Sentinel or as a cluster, and Redlock over several servers.

pub(super) mod client;
mod entry;
mod eviction;
pub(super) mod keys;
pub(super) mod poll;
mod queue;
mod records;
mod redlock;
mod scan;
mod vote;

use std::{sync::Arc, time::Duration};

use self::{
    client::{Client, Config, Dialer},
    poll::{Polling, ScriptTokens},
};
use super::tair;
use crate::{
    LockError,
    backend::{Address, Backend, Backoff, Options, Settings, StoreUrl, Tls},
};

const PORT: u16 = 6379;
const BACKOFF: Duration = Duration::from_millis(100);

enum Strategy {
    Queue,
    Poll(Backoff),
    Timestamp(Backoff),
}

impl Strategy {
    fn from_options(options: &mut Options) -> Result<Self, LockError> {
        Ok(match options.choice("strategy", &["queue", "poll", "timestamp"])? {
            "poll" => Self::Poll(options.backoff(BACKOFF)?),
            "timestamp" => Self::Timestamp(options.backoff(BACKOFF)?),
            _ => Self::Queue,
        })
    }

    fn on(self, client: Client) -> Box<dyn Backend> {
        match self {
            Self::Queue => Box::new(queue::Queue::new(client)),
            Self::Poll(backoff) => Box::new(Polling::new(client, &poll::PLAIN, ScriptTokens, backoff)),
            Self::Timestamp(backoff) => {
                Box::new(Polling::new(client, &poll::TIMESTAMP, ScriptTokens, backoff))
            }
        }
    }
}

pub(crate) async fn connect(mut url: StoreUrl, settings: &Settings) -> Result<Box<dyn Backend>, LockError> {
    let scheme = url.scheme.clone();
    let tls = Tls::from_options(&mut url.options, scheme.starts_with("rediss"))?;
    let (family, topology) = scheme.split_once('+').unwrap_or((&scheme, ""));
    let service = (topology == "sentinel" && !url.path.is_empty()).then(|| url.path.remove(0));
    let database = database(&url.path)?;
    let dialer = Dialer::Direct { credentials: url.credentials.clone(), database, tls };
    let mut config = Config::new(dialer, &mut url.options, settings, topology == "cluster")?;
    if family == "redlock" {
        url.options.choice("strategy", &["majority"])?;
        let (addresses, backoff) = (url.addresses(PORT)?, url.options.backoff(BACKOFF)?);
        url.options.finish()?;
        // A member's slow reply is dropped, so it could never ask for a script that it lacks.
        config.send_script_source = true;
        return Ok(Box::new(redlock::Redlock::connect(config, addresses, backoff).await?));
    }
    if family == "tair" {
        url.options.choice("strategy", &["version"])?;
        let (address, backoff) = (only_address(&url)?, url.options.backoff(BACKOFF)?);
        url.options.finish()?;
        let client = Client::single(Arc::new(config), Some(address)).await?;
        return tair::connect(client, backoff).await;
    }
    let strategy = Strategy::from_options(&mut url.options)?;
    let client = match topology {
        "cluster" => connect_cluster(config, url, database).await?,
        "sentinel" => connect_sentinel(config, url, service).await?,
        _ => {
            let address = only_address(&url)?;
            url.options.finish()?;
            Client::single(Arc::new(config), Some(address)).await?
        }
    };
    Ok(strategy.on(client))
}

#[cfg(feature = "deadpool-redis")]
pub(crate) async fn connect_pool(
    pool: deadpool_redis::Pool,
    mut options: Options,
    settings: &Settings,
) -> Result<Box<dyn Backend>, LockError> {
    let config = Config::new(Dialer::Pool(pool), &mut options, settings, false)?;
    let strategy = Strategy::from_options(&mut options)?;
    options.finish()?;
    Ok(strategy.on(Client::single(Arc::new(config), None).await?))
}

#[cfg(feature = "cluster")]
async fn connect_cluster(config: Config, url: StoreUrl, database: u32) -> Result<Client, LockError> {
    if database != 0 {
        return Err(LockError::config("a cluster has only database 0"));
    }
    let seeds = url.addresses(PORT)?;
    url.options.finish()?;
    Client::cluster(Arc::new(config), seeds).await
}

#[cfg(not(feature = "cluster"))]
async fn connect_cluster(_: Config, _: StoreUrl, _: u32) -> Result<Client, LockError> {
    Err(LockError::needs_feature("cluster"))
}

#[cfg(feature = "sentinel")]
async fn connect_sentinel(
    config: Config,
    mut url: StoreUrl,
    service: Option<String>,
) -> Result<Client, LockError> {
    let service = service
        .ok_or_else(|| LockError::config("name the service, as in `redis+sentinel://a,b,c/mymaster`"))?;
    let [username, password] = ["sentinel_username", "sentinel_password"].map(|name| url.options.text(name));
    let sentinels = url.addresses(26379)?;
    url.options.finish()?;
    Client::sentinel(Arc::new(config), sentinels, crate::backend::Credentials { username, password }, service)
        .await
}

#[cfg(not(feature = "sentinel"))]
async fn connect_sentinel(_: Config, _: StoreUrl, _: Option<String>) -> Result<Client, LockError> {
    Err(LockError::needs_feature("sentinel"))
}

fn database(path: &[String]) -> Result<u32, LockError> {
    match path {
        [] => Some(0),
        [number] => number.trim().parse().ok(),
        _ => None,
    }
    .ok_or_else(|| LockError::config("the URL's path must end in a database number, or be empty"))
}

fn only_address(url: &StoreUrl) -> Result<Address, LockError> {
    let [address] = url.addresses(PORT)?.try_into().map_err(|_| {
        LockError::config("this scheme takes one host; see redis+cluster, redis+sentinel and redlock")
    })?;
    Ok(address)
}
