//! Tair for tests. No package ships it, so by default a stand-in plays its part: a proxy before a
//! real Redis that turns the TairString commands, in scripts too, into tair.lua.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::{Redis, rewriter};

const COMMANDS: [&str; 5] = ["EXSET", "EXGET", "EXCAS", "EXCAD", "EXINCRBY"];

/// A server of our own that answers the TairString commands on `port`.
pub struct Tair {
    pub port: u16,
    pub redis: Redis,
    pub(super) stand_in: Option<AbortOnDropHandle<()>>,
}

impl Tair {
    /// The real thing if `DLOCK_TEST_TAIR_MODULE` is the path of the TairString module.
    pub async fn start() -> Self {
        Self::with("").await
    }

    /// A replica of the Redis on `port`. Its primary can tell when it is in step.
    pub async fn replica_of(port: u16) -> Self {
        Self::with(&format!("replicaof 127.0.0.1 {port}")).await
    }

    async fn with(config: &str) -> Self {
        if let Ok(module) = std::env::var("DLOCK_TEST_TAIR_MODULE") {
            let redis = Redis::with(&format!("loadmodule {module}\n{config}")).await;
            return Self { port: redis.port, redis, stand_in: None };
        }
        println!("Tair is played by a stand-in");
        let (redis, hashes) = (Redis::with(config).await, Hashes::default());
        let (port, stand_in) = rewriter(redis.port, move |words| translate(words, &hashes)).await;
        Self { port, redis, stand_in: Some(stand_in) }
    }

    /// `DLOCK_TEST_TAIR_URL` if that is set, and else the URL of a server that is started for the caller.
    pub async fn any() -> (String, Option<Self>) {
        if let Ok(url) = std::env::var("DLOCK_TEST_TAIR_URL") {
            return (url, None);
        }
        let tair = Self::start().await;
        (format!("tair://127.0.0.1:{}", tair.port), Some(tair))
    }
}

/// The hash of each script that a client has sent, and of what the server got in its place.
type Hashes = Arc<Mutex<HashMap<Vec<u8>, Vec<u8>>>>;

fn translate(words: &mut Vec<Vec<u8>>, hashes: &Hashes) {
    let hash = |script: &str| redis::Script::new(script).get_hash().as_bytes().to_vec();
    let define = format!("local tair = (function() {} end)()\n", include_str!("tair.lua"));
    match str::from_utf8(&words[0].to_ascii_uppercase()).unwrap() {
        "EVAL" => {
            let theirs = str::from_utf8(&words[1]).unwrap();
            let ours = define
                + "local function tair_call(name, key, ...) return tair(key, {name, ...}) end\n"
                + &theirs
                    .replace("redis.call('EXGET'", "tair_call('EXGET'")
                    .replace("redis.call('EXSET'", "tair_call('EXSET'");
            hashes.lock().insert(hash(theirs), hash(&ours));
            words[1] = ours.into();
        }
        "EVALSHA" => words[1] = hashes.lock().get(&words[1]).unwrap_or(&words[1]).clone(),
        command if COMMANDS.contains(&command) => {
            words.swap(0, 1);
            words.splice(..0, ["EVAL", &(define + "return tair(KEYS[1], ARGV)"), "1"].map(Vec::from));
        }
        _ => {}
    }
}
