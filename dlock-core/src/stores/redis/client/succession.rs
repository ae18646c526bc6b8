//! A planned failover needs no pause, if the old primary can show that its successor lacks nothing.
//!
//! A promoted replica has its primary's replication stream up to an offset that it reports. If the old
//! primary is now a replica, as on a cluster, it knows where that stream ended. If it still takes writes, as
//! under Sentinel, its tally says how far they have counted, and it is sealed so that no more do.

use redis::{Cmd, cmd};
use tokio::time::{sleep, timeout};

use super::{
    Config, Script, millis,
    node::Primary,
    read,
    restart::Known,
    server::{Server, field},
};
use crate::backend::Pauses;

static TALLY: Script = Script::new(include_str!("tally.lua"));

/// Whether this client tallies each write that it counts. Only under Sentinel is that of use.
pub(super) fn is_tallied(config: &Config, place: &Primary, server: &Server) -> bool {
    let has_replicas = place.replicas.is_some_and(|listed| listed.max(server.replicas_online) > 0);
    has_replicas && config.replicas != Some(0) && !config.keys.is_clustered()
}

/// The command that must have run before a write counts with `needed` replicas.
pub(super) fn tally(config: &Config, needed: usize) -> Cmd {
    TALLY.start(true).arg(1).arg(config.keys.helper(None, "server", "")).arg(("count", needed)).take()
}

/// `new` must have been promoted from the stream of `old`.
pub(super) async fn lacks_nothing(config: &Config, old: &Known, new: &Server, place: &Primary) -> bool {
    let is_elsewhere = old.place.address != place.address && !old.server.is_anonymous();
    is_elsewhere && timeout(config.timeout / 2, ask(config, old, new)).await == Ok(Some(true))
}

async fn ask(config: &Config, old: &Known, new: &Server) -> Option<bool> {
    let (stream, first_lacking) = (old.server.stream.as_deref()?, new.promoted_at?);
    let link = config.dialer.link(config, old.place.address.as_ref()).await.ok()?;
    let mut pauses = Pauses::default();
    let info = loop {
        let info: String = read(&link.ask(&cmd("INFO")).await.ok()?).ok()?;
        // The other nodes of a cluster may hear of the promotion before the old primary does.
        if !config.keys.is_clustered() || field(&info, "role") != Some("master") {
            break info;
        }
        sleep(pauses.draw()).await;
    };
    let offset = |name| field(&info, name)?.parse::<u64>().ok();
    let is_in = |name| field(&info, name) == Some(stream);
    // After a restart, or a full synchronisation, it has forgotten.
    match field(&info, "role").filter(|_| field(&info, "run_id") == Some(old.server.run_id.as_str()))? {
        "slave" if is_in("master_replid") => Some(offset("master_repl_offset")? < first_lacking),
        // If it follows any other server, that one may have come between.
        "slave" if is_in("master_replid2") && field(&info, "master_replid") == new.stream.as_deref() => {
            Some(offset("second_repl_offset")? <= first_lacking)
        }
        // So may one whose seal has run out since.
        "master" if is_in("master_replid") && old.heard.elapsed() < old.longest_lease => {
            let mut seal = TALLY.start(true);
            seal.arg(1).arg(config.keys.helper(None, "server", ""));
            seal.arg(("seal", stream, first_lacking, millis(old.longest_lease), &new.run_id));
            read(&link.ask(&seal).await.ok()?).ok()
        }
        _ => None,
    }
}
