//! Listing keys with `SCAN`. A cursor is `<server's index>:<that server's cursor>`.

use std::sync::Arc;

use futures_util::future::join_all;
use redis::cmd;

use super::client::{Client, Node, read};
use crate::{
    LockError,
    backend::{Backend, LockInfo, Page},
};

/// Bounds the work of one page in a store that has many keys and few locks.
const MAX_SCANS: usize = 50;

pub(crate) async fn list(
    backend: &impl Backend,
    client: &Client,
    prefix: &str,
    cursor: Option<&str>,
    limit: usize,
) -> Result<Page, LockError> {
    let scan = Scan {
        servers: client.primaries(),
        store_prefix: client.keys().prefix().as_bytes(),
        skip_the_dead: false,
    };
    let (names, next) = scan.names(prefix, cursor, limit).await?;
    page(join_all(names.iter().map(|(_, name)| backend.inspect(name))).await, next)
}

/// A key of another type under the prefix is not a lock, and does not spoil the page.
pub(super) fn page(
    found: Vec<Result<Option<LockInfo>, LockError>>,
    next: Option<String>,
) -> Result<Page, LockError> {
    let found = found.into_iter().filter(|lock| !matches!(lock, Err(LockError::Store(_))));
    Ok(Page { locks: found.filter_map(Result::transpose).collect::<Result<_, _>>()?, next })
}

pub(super) struct Scan<'a> {
    pub(super) servers: Vec<Arc<Node>>,
    pub(super) store_prefix: &'a [u8],
    pub(super) skip_the_dead: bool,
}

impl Scan<'_> {
    /// Names, each with the index of its server, and the next cursor.
    pub(super) async fn names(
        &self,
        prefix: &str,
        cursor: Option<&str>,
        limit: usize,
    ) -> Result<(Vec<(usize, String)>, Option<String>), LockError> {
        let parse = |cursor: &str| {
            let (server, position) = cursor.split_once(':')?;
            Some((server.parse::<usize>().ok()?, position.parse::<u64>().ok()?))
        };
        let (mut server, mut position) = cursor
            .map_or(Some((0, 0)), parse)
            .ok_or_else(|| LockError::config("the cursor is not from an earlier page"))?;
        let literal = self.store_prefix.iter().copied().chain(prefix.bytes());
        let escaped = literal.flat_map(|c| b"*?[]\\".contains(&c).then_some(b'\\').into_iter().chain([c]));
        let pattern: Vec<u8> = escaped.chain([b'*']).collect();
        let mut names = Vec::new();
        for _ in 0..MAX_SCANS {
            let Some(node) = self.servers.get(server).filter(|_| names.len() < limit) else { break };
            let mut scan = cmd("SCAN");
            scan.arg(position).arg("MATCH").arg(&pattern).arg("COUNT").arg(limit);
            let keys: Vec<Vec<u8>>;
            (position, keys) = match async { read(&node.session()?.link.ask(&scan).await?) }.await {
                Err(error) if self.skip_the_dead && error.is_outage() => (0, Vec::new()),
                answer => answer?,
            };
            // Helper keys are not UTF-8.
            let name =
                |key: &Vec<u8>| Some(str::from_utf8(key.strip_prefix(self.store_prefix)?).ok()?.to_owned());
            names.extend(keys.iter().filter_map(name).map(|name| (server, name)));
            server += usize::from(position == 0);
        }
        Ok((names, (server < self.servers.len()).then(|| format!("{server}:{position}"))))
    }
}
