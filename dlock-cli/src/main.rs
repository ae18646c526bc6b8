//! `dlockctl`: inspect and settle dlock's locks and records, and run commands under a lock.

mod arguments;
mod check;
mod locks;
mod output;
mod records;
#[cfg(target_os = "linux")]
mod run;
mod store;
mod text;

use std::{io, process::ExitCode};

use arguments::{Arguments, Command};
use output::{Output, note};

#[tokio::main(worker_threads = 1)]
async fn main() -> ExitCode {
    let Arguments { store, json, command } = Arguments::read();
    let output = Output::new(json);
    let outcome = match command {
        Command::Check(database) => check::check(&store, &database, output).await,
        Command::Locks(command) => locks::perform(command, &store, output).await,
        Command::Records { command, database } => records::perform(command, &store, &database, output).await,
        #[cfg(target_os = "linux")]
        Command::Run(job) => return run::run(job, &store).await.into(),
        #[cfg(target_os = "linux")]
        Command::Watchdog(watchdog) => return watchdog.watch().await.into(),
    };
    match outcome {
        // A reader such as `head` has seen enough.
        Err(error) if error.downcast_ref().map(io::Error::kind) != Some(io::ErrorKind::BrokenPipe) => {
            note(error);
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}
