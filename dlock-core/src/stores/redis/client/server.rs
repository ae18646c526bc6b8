//! What `INFO` says of a server, and whether locks can be kept there.

use std::time::Duration;

use super::{Config, link::Link, read};
use crate::LockError;

#[derive(Clone)]
pub(super) struct Server {
    /// Changes when the process does, unless a proxy makes it up.
    pub(super) run_id: String,
    /// The replication stream that it writes.
    pub(super) stream: Option<String>,
    /// The replication stream that it followed before its last promotion, if it ever was a replica.
    pub(super) promoted_from: Option<String>,
    /// The first offset of that stream which it lacks.
    pub(super) promoted_at: Option<u64>,
    pub(super) evicts_volatile_keys: bool,
    /// No more than the true time.
    pub(super) uptime: Duration,
    pub(super) replicas_online: usize,
    /// Of those online, the ones heard from in the last two seconds.
    pub(super) replicas_lively: usize,
}

pub(super) fn field<'a>(info: &'a str, name: &str) -> Option<&'a str> {
    info.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
}

impl Server {
    pub(super) fn is_anonymous(&self) -> bool {
        self.run_id.chars().all(|c| c == '0')
    }

    /// Whether it was promoted while it was a replica of `old`.
    pub(super) fn succeeds(&self, old: &Self) -> bool {
        self.promoted_from.is_some() && self.promoted_from == old.stream
    }

    pub(super) async fn examine(config: &Config, link: &Link) -> Result<Self, LockError> {
        let info = link.ask(&redis::cmd("INFO")).await.map_err(|error| match error {
            LockError::Config(reason) | LockError::Store(reason)
                if reason.to_lowercase().contains("info") =>
            {
                LockError::config(format!(
                    "INFO is needed to check for eviction, replicas and restarts; allow it, or accept the \
                     risk with `info=off` ({reason})"
                ))
            }
            // Some proxies hang up on a command that they lack.
            LockError::Unavailable { reason, .. } if link.hung_up_at_once() => {
                LockError::unavailable(format!("{reason}; if it is a proxy that has no INFO, use `info=off`"))
            }
            error => error,
        })?;
        Self::from_info(config, &link.name, &read::<String>(&info)?)
    }

    fn from_info(config: &Config, name: &str, info: &str) -> Result<Self, LockError> {
        let field = |name: &str| field(info, name);
        let misconfigured = |reason: &str| Err(LockError::config(format!("{name} {reason}")));
        if field("redis_mode").or(field("server_mode")) == Some("sentinel") {
            return misconfigured("is a sentinel; use `redis+sentinel://`");
        }
        if field("cluster_enabled") == Some("1") && !config.keys.is_clustered() {
            return misconfigured("is part of a cluster; use `redis+cluster://`");
        }
        if field("role") == Some("slave") {
            return Err(LockError::unavailable(format!("{name} is a replica, not a primary")));
        }
        // A server that does not tell its policy may have the one that is usual where Redis is rented.
        let policy = field("maxmemory_policy").unwrap_or("volatile-lru");
        let evicts = policy != "noeviction" && field("maxmemory") != Some("0") && !config.accepts_eviction;
        if evicts && !policy.starts_with("volatile") {
            return misconfigured(&format!(
                "may evict locks and idempotency records: set its `maxmemory-policy` to `noeviction` or \
                 `volatile-lru` (it is `{policy}`), or accept the risk with `eviction=accept`"
            ));
        }
        let online =
            || info.lines().filter(|line| line.starts_with("slave") && line.contains("state=online"));
        let is_lively = |line: &&str| line.split(',').any(|part| matches!(part, "lag=0" | "lag=1"));
        let seconds: u64 = field("uptime_in_seconds").and_then(|text| text.parse().ok()).unwrap_or(0);
        let id = |name| field(name).filter(|id| id.contains(|c| c != '0')).map(String::from);
        Ok(Self {
            run_id: field("run_id").unwrap_or_default().into(),
            stream: id("master_replid"),
            promoted_at: field("second_repl_offset").and_then(|text| text.parse().ok()),
            promoted_from: id("master_replid2"),
            evicts_volatile_keys: evicts,
            uptime: Duration::from_secs(seconds.saturating_sub(1)),
            replicas_online: online().count(),
            replicas_lively: online().filter(is_lively).count(),
        })
    }
}
