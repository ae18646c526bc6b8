//! The command line.

use std::{cmp::Reverse, env, process};

use clap::{Parser, Subcommand};

use crate::{
    locks,
    records::{self, Database},
    store::Store,
    text::printable,
};

// Not `Debug`, since the URLs may hold passwords.
/// Inspect and settle dlock's locks and idempotency records, and run commands under a lock.
#[derive(Parser)]
#[command(name = "dlockctl", bin_name = "dlockctl", version)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    pub(crate) command: Command,

    /// Print one JSON object a line
    #[arg(long, global = true, display_order = 99)]
    pub(crate) json: bool,

    #[command(flatten)]
    pub(crate) store: Store,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Take a lock and a record, and say what this deployment guarantees
    Check(Database),
    /// See who holds a lock, or take it from them
    #[command(subcommand)]
    Locks(locks::Command),
    /// Find idempotency keys, and settle those whose outcome is unknown
    Records {
        #[command(subcommand)]
        command: records::Command,
        #[command(flatten)]
        database: Database,
    },
    /// Run a command under a lock, and kill it if the lock is lost
    #[cfg(target_os = "linux")]
    Run(crate::run::Job),
    #[cfg(target_os = "linux")]
    #[command(hide = true)]
    Watchdog(crate::run::Watchdog),
}

impl Arguments {
    /// Exits on a mistake. clap would repeat a misplaced URL, with its password.
    pub(crate) fn read() -> Self {
        let error = match Self::try_parse() {
            Ok(arguments) => return arguments,
            Err(error) if error.use_stderr() => error,
            Err(help) => help.exit(),
        };
        let mut message = error.to_string();
        let arguments = env::args_os().map(|argument| argument.to_string_lossy().into_owned());
        let mut urls = Vec::from_iter(arguments.filter_map(|it| Some(it[it.find("://")?..].to_owned())));
        // One may be the start of another.
        urls.sort_by_key(|url| Reverse(url.len()));
        for url in urls {
            message = message.replace(&url, "://…");
        }
        message.lines().for_each(|line| eprintln!("{}", printable(line)));
        process::exit(error.exit_code())
    }
}
