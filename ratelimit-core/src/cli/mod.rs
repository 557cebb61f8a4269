//! The `ratelimit` command line. Its flags, exit codes and JSON are in `docs/cli.md`.

mod arguments;
mod check;
mod counters;
mod output;
mod replay;
mod row;
mod selection;
mod survey;

use std::process::ExitCode;

use clap::Parser;

use self::arguments::{Arguments, Command};
use self::output::{Abort, Exit, Output};

/// The whole of the `ratelimit` program, which lives here to share the library's private code.
#[doc(hidden)]
#[must_use]
pub fn main() -> ExitCode {
    let Arguments { command, json } = Arguments::parse();
    let exit = run(command).and_then(|output| output.print(json));
    ExitCode::from(exit.unwrap_or_else(|Abort(exit, message)| {
        output::print_error(&message);
        exit
    }) as u8)
}

fn run(command: Command) -> Result<Output, Abort> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|error| Abort(Exit::Failed, format!("cannot start: {error}")))?;
    let output = runtime.block_on(async {
        match command {
            Command::Status { caller, scope } => counters::status(&caller, scope).await,
            Command::Top { scope } => counters::top(scope).await,
            Command::Reset { caller, scope, dry_run } => {
                counters::reset(&caller, scope, dry_run).await
            }
            Command::Replay(arguments) => replay::run(arguments).await,
            Command::Check => Ok(check::run().await),
        }
    });
    // Dropping the runtime would wait for a name lookup that has been given up on.
    runtime.shutdown_background();
    output
}
