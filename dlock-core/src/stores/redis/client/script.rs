use std::sync::OnceLock;

use redis::Cmd;

pub(crate) struct Script {
    source: &'static str,
    hash: OnceLock<String>,
}

impl Script {
    pub(crate) const fn new(source: &'static str) -> Self {
        Self { source, hash: OnceLock::new() }
    }

    pub(super) fn start(&self, with_source: bool) -> Cmd {
        let mut command = Cmd::with_capacity(16, 512);
        if with_source {
            command.arg("EVAL").arg(self.source);
        } else {
            command
                .arg("EVALSHA")
                .arg(self.hash.get_or_init(|| redis::Script::new(self.source).get_hash().into()));
        }
        command
    }
}
