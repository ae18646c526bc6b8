//! The commands that ask how many replicas have a connection's writes.

use std::time::Duration;

use redis::{Cmd, Pipeline, Value};

use super::{Config, Framing, Script, Session, link::Link, millis, read, server::field, succession};
use crate::LockError;

static MARK: Script = Script::new(include_str!("mark.lua"));

/// `WAIT` covers only what its own connection has written, so this adds a write.
pub(super) fn mark(config: &Config, slot: Option<u16>, commands: &mut Pipeline) {
    commands.add_command(MARK.start(true)).arg(1).arg(config.keys.helper(slot, "replicated", ""));
}

#[derive(Clone, Copy)]
pub(super) struct Question {
    pub(super) wanted: usize,
    pub(super) is_tallied: bool,
}

impl Question {
    /// `write` adds a write of its own, for a connection that has made none.
    pub(super) fn ask(
        self,
        config: &Config,
        commands: &mut Pipeline,
        longest: Duration,
        write: impl FnOnce(&mut Pipeline),
    ) {
        if self.is_tallied {
            commands.cmd("INFO").arg("replication");
        }
        if self.wanted > 0 {
            write(commands);
            commands.cmd("WAIT").arg(self.wanted).arg(millis(longest).max(1));
        }
        if self.is_tallied {
            commands.add_command(succession::tally(config, self.wanted));
        }
    }

    /// How many replicas have the writes, by the replies to all that [`ask`](Self::ask) added.
    pub(super) fn read(self, replies: &[Value]) -> Result<usize, LockError> {
        match replies {
            [info, .., acknowledged, tallied] if self.is_tallied => {
                let (info, acknowledged) = (read::<String>(info)?, read::<usize>(acknowledged)?);
                let written = field(&info, "master_repl_offset").and_then(|offset| offset.parse().ok());
                // A replica may leave between the wait and the tally.
                let is_in_tally = read::<u64>(tallied)? >= written.unwrap_or(u64::MAX);
                Ok(if is_in_tally { acknowledged } else { acknowledged.min(self.wanted - 1) })
            }
            [.., acknowledged] if !self.is_tallied => read(acknowledged),
            _ => Ok(0),
        }
    }
}

impl Session {
    /// Sends `commands` and, while the replicas are well, a short wait for them. Gives the commands' replies,
    /// and whether all that the server had written before it answered them is known to survive a failover.
    ///
    /// A blocking pop is no write of this connection's from Redis 7.2 on. Not for a cluster.
    pub(crate) async fn pop_acknowledged(
        &self,
        config: &Config,
        link: &Link,
        commands: Pipeline,
    ) -> Result<(Vec<Value>, bool), LockError> {
        self.send_acknowledged(config, link, commands, |commands| mark(config, None, commands)).await
    }

    async fn send_acknowledged(
        &self,
        config: &Config,
        link: &Link,
        mut commands: Pipeline,
        write: impl FnOnce(&mut Pipeline),
    ) -> Result<(Vec<Value>, bool), LockError> {
        // The server runs a connection's waits one after another, so a slow replica would make them add up.
        let (count, stall) = (commands.len(), link.stall.try_lock());
        let question = self.trust.replicas.lock().quick_question().filter(|_| stall.is_ok());
        if let Some(question) = question {
            question.ask(config, &mut commands, config.longest_wait() / 10, write);
        }
        let mut replies = link.send_all(&commands).await?;
        let answers = replies.split_off(count.min(replies.len()));
        let has_failed = answers.iter().any(|answer| matches!(answer, Value::ServerError(_)));
        let acknowledged = question.filter(|_| !has_failed).and_then(|question| question.read(&answers).ok());
        Ok((replies, acknowledged.is_some_and(|count| self.trust.replicas.lock().are_all(count))))
    }

    pub(super) async fn send_framed(
        &self,
        config: &Config,
        link: &Link,
        framing: Framing,
        command: Cmd,
    ) -> Result<(Value, bool), LockError> {
        let mut commands = Pipeline::with_capacity(5);
        framing.preface.map(|preface| commands.cmd(preface));
        commands.add_command(command);
        let (mut replies, is_acknowledged) = if framing.is_acknowledged {
            self.send_acknowledged(config, link, commands, |_| {}).await?
        } else {
            (link.send_all(&commands).await?, false)
        };
        Ok((replies.pop().unwrap_or_default(), is_acknowledged))
    }
}

impl Config {
    /// The time that one `WAIT` may take.
    pub(super) fn longest_wait(&self) -> Duration {
        (self.patience() / 2).min(self.lease / 8)
    }
}
