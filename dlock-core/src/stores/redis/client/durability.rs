//! What each primary's settings say of losing data.

use futures_util::future::join_all;
use redis::{Cmd, FromRedisValue, cmd};

use super::{Client, Node, read};
use crate::backend::ServerInfo;

impl Client {
    pub(crate) async fn servers(&self) -> Vec<ServerInfo> {
        join_all(self.primaries().iter().map(|node| describe(node))).await
    }
}

async fn describe(node: &Node) -> ServerInfo {
    let name = node.session().map_or("a server that is down".into(), |session| session.link.name.clone());
    let info: String = ask(node, &cmd("INFO")).await.unwrap_or_default();
    let is_zero =
        |field: &str| info.lines().find_map(|line| line.strip_prefix(field)).map(|value| value == "0");
    let is_durable = match is_zero("aof_enabled:") {
        Some(true) => Some(false),
        Some(false) => {
            let policy: Option<Vec<String>> = ask(node, cmd("CONFIG").arg("GET").arg("appendfsync")).await;
            policy.and_then(|reply| reply.last().map(|policy| policy == "always"))
        }
        None => None,
    };
    ServerInfo::new(name, is_durable, is_zero("connected_slaves:").map(|has_none| !has_none))
}

/// `None` if the server is down or refuses, as hosted ones refuse `CONFIG`.
async fn ask<T: FromRedisValue>(node: &Node, command: &Cmd) -> Option<T> {
    read(&node.session().ok()?.link.ask(command).await.ok()?).ok()
}
