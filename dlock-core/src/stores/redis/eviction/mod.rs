//! Removes the keys that spared.lua left without a time to live, once their deadlines have passed.
//!
//! A script never sees such a key, so this only gives back memory, and frees locks for other libraries.

use std::time::Duration;

use futures_util::future::join_all;
use redis::{Cmd, cmd};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::{
    client::{Client, Script, millis},
    keys::SLOTS,
};
use crate::{LockError, backend::count_failure};

static TURN: Script = Script::new(include_str!("turn.lua"));
static SWEEP: Script = Script::new(include_str!("sweep.lua"));

const BETWEEN_TURNS: Duration = Duration::from_secs(1);
const SLOTS_PER_TURN: u16 = 64;
const KEYS_PER_SCRIPT: usize = 100;

/// A turn that removes this many keys is followed by the next at once, so sweeping keeps up with any load.
const BACKLOG: usize = 32;

pub(super) fn start_sweeping(client: &Client) -> AbortOnDropHandle<()> {
    AbortOnDropHandle::new(tokio::spawn(keep_sweeping(client.for_chores())))
}

async fn keep_sweeping(client: Client) {
    let mut pause = Duration::ZERO;
    loop {
        let is_wanted = client.config().spares_keys() && !client.config().is_idle();
        let removed = if is_wanted { take_turn(&client, pause).await } else { Ok(0) };
        let removed = removed.inspect_err(|error| count_failure("sweep", error)).unwrap_or(0);
        pause = if removed >= BACKLOG { Duration::ZERO } else { BETWEEN_TURNS };
        sleep(pause).await;
    }
}

async fn take_turn(client: &Client, pause: Duration) -> Result<usize, LockError> {
    let key = client.keys().helper(None, "sweep", "");
    let reply = client.eval_with(&TURN, &key, Cmd::new().arg(1).arg(&key).arg(millis(pause)).take()).await?;
    let Some((turn, now)) = reply.read::<Option<(u64, u64)>>()? else { return Ok(0) };
    let first = (turn % u64::from(SLOTS / SLOTS_PER_TURN)) as u16 * SLOTS_PER_TURN;
    join_all((first..first + SLOTS_PER_TURN).map(|slot| sweep(client, slot, now))).await.into_iter().sum()
}

async fn sweep(client: &Client, slot: u16, now: u64) -> Result<usize, LockError> {
    let (deadlines, mut removed) = (client.keys().deadlines(slot), 0);
    let list = cmd("ZRANGEBYSCORE").arg(&deadlines).arg((0, now, "LIMIT", 0, KEYS_PER_SCRIPT)).take();
    // Bounded, since by a shard's own clock the keys may not be due yet.
    for _ in 0..100 {
        let due: Vec<Vec<u8>> = client.ask(&deadlines, &list).await?.read()?;
        if !due.is_empty() {
            let keys = Cmd::new().arg(1 + due.len()).arg(&deadlines).arg(&due).take();
            client.eval_with(&SWEEP, &deadlines, keys).await?;
        }
        removed += due.len();
        if due.len() < KEYS_PER_SCRIPT {
            break;
        }
    }
    Ok(removed)
}
