//! Redis, alone, under Sentinel or as a cluster, Redlock over several servers, and Tair.

mod client;
mod draw;
mod entry;
mod eviction;
mod keys;
mod poll;
mod queue;
mod records;
mod redlock;
mod scan;
mod tair;
mod vote;

use std::{sync::Arc, time::Duration};

use futures_util::future::try_join;
use tokio::time::timeout;

use self::{
    client::{Client, Config, Dialer, Login},
    poll::{Polling, ScriptTokens},
};
use crate::{
    LockError,
    backend::{Address, Backend, Backoff, Credentials, Options, Owner, Request, Settings, Shape, StoreUrl},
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

pub(crate) async fn connect(url: StoreUrl, settings: &Settings) -> Result<Box<dyn Backend>, LockError> {
    try_out(open(url, settings).await, settings).await
}

async fn open(mut url: StoreUrl, settings: &Settings) -> Result<Box<dyn Backend>, LockError> {
    let scheme = url.scheme.replace("valkey", "redis");
    let (family, topology) = scheme.split_once('+').unwrap_or((&scheme, ""));
    // It is in URLs that are shared with other clients. Every server speaks version 2.
    url.options.choice("protocol", &["resp2", "resp3", "2", "3"])?;
    let socket = (family == "unix" || topology == "unix").then(|| take_socket(&mut url)).transpose()?;
    let service = (topology == "sentinel" && !url.path.is_empty()).then(|| url.path.remove(0));
    let database = database(&url.path)?;
    let dialer = Dialer::Direct(Box::new(Login::new(&mut url, database, family == "rediss")?));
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
            let address = socket.map_or_else(|| only_address(&url), Ok)?;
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
    try_out(Client::single(Arc::new(config), None).await.map(|client| strategy.on(client)), settings).await
}

/// Runs the scripts on a name that nobody holds, so that a server which refuses them is refused now.
async fn try_out(
    opened: Result<Box<dyn Backend>, LockError>,
    settings: &Settings,
) -> Result<Box<dyn Backend>, LockError> {
    let backend = opened.map_err(with_way_out)?;
    let request = Arc::new(Request::new(Owner::random().to_string(), Shape::Exclusive));
    let scripts = try_join(backend.release(&request), backend.inspect(&request.key));
    let outcome = timeout(settings.timeout / 2, scripts).await;
    match outcome {
        // One shard that is down does not keep the others from serving.
        Ok(Err(error)) if !error.is_outage() => Err(with_way_out(error)),
        _ => Ok(backend),
    }
}

fn with_way_out(error: LockError) -> LockError {
    let LockError::Store(reason) = &error else { return error };
    let way_out = if reason.contains("CROSSSLOT") || reason.contains("same slot") {
        "it is sharded behind a proxy, so use `strategy=poll`"
    } else if reason.contains("bad lua script") {
        "set its `script_check_enable` to 0"
    } else {
        "it must run Lua scripts, and allow `TIME` in them"
    };
    LockError::config(format!("the server refuses what dlock needs; {way_out} ({reason})"))
}

/// Reads `unix:///path?db=&user=&pass=`, and leaves the URL as if it were for a host.
fn take_socket(url: &mut StoreUrl) -> Result<Address, LockError> {
    if !url.hosts().is_empty() || url.path.is_empty() {
        return Err(LockError::config(
            "name a socket by its whole path, as in `redis+unix:///run/redis.sock`",
        ));
    }
    if url.options.parsed("tls", "true or false")? == Some(true) {
        return Err(LockError::config("a Unix socket has no TLS"));
    }
    let path = std::mem::replace(&mut url.path, url.options.text("db").into_iter().collect());
    let Credentials { username, password } = url.credentials.clone();
    url.credentials = Credentials {
        username: url.options.text("user").or(username),
        password: url.options.text("pass").or(password),
    };
    Ok(Address { host: format!("/{}", path.join("/")), port: 0 })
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
    Client::sentinel(Arc::new(config), sentinels, Credentials { username, password }, service).await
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
