//! Tokens for the holders of a turn.

use redis::Cmd;

use super::client::{Client, Framing, Script, Session};
use crate::LockError;

static SCRIPT: Script = Script::new(include_str!("draw.lua"));

impl Client {
    /// Draws `count` tokens for a lock, from `lowest` on. `slot` is its counter's tag. Gives the last.
    pub(super) async fn draw(
        &self,
        name: &str,
        slot: Option<u16>,
        lowest: u64,
        count: u64,
    ) -> Result<u64, LockError> {
        let (lock, counter) = (self.keys().lock(name), self.keys().helper(slot, "token", ""));
        let arguments =
            |_: &Session, command: &mut Cmd| _ = command.arg((3, &lock, &lock, &counter, lowest, count));
        let reply = self.eval(Framing::ACKNOWLEDGED, &SCRIPT, &lock, arguments).await?;
        reply.confirm_grant().await?;
        reply.read()
    }

    /// The `count` tokens that end with `last`, once they are known to count.
    pub(super) fn drawn(&self, last: u64, count: u64) -> Vec<u64> {
        self.saw_token(last);
        (last + 1 - count..=last).collect()
    }
}
