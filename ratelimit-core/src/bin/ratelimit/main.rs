//! The `ratelimit` command line. Its flags, exit codes and JSON are in `docs/cli.md`.

mod advice;
mod arguments;
mod catalogue;
mod changes;
mod check;
mod counters;
mod flags;
mod output;
mod policies;
mod question;
mod relapse;
mod replay;
mod row;
mod selection;
mod service;
mod set;
mod status;
mod survey;
mod time;

use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use clap::{CommandFactory, Parser};

use self::arguments::{Arguments, Command};
use self::output::{Abort, Exit};

fn main() -> ExitCode {
    let Arguments { command, json } = Arguments::parse();
    let exit = run(command, json);
    ExitCode::from(exit.unwrap_or_else(|Abort(exit, message)| {
        output::print_error(&message);
        exit
    }) as u8)
}

fn run(command: Command, as_json: bool) -> Result<Exit, Abort> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|error| Abort::failed(format!("cannot start: {error}")))?;
    let exit = runtime.block_on(answer(command, as_json));
    // Dropping the runtime would wait for a name lookup that has been given up on.
    runtime.shutdown_background();
    exit
}

async fn answer(command: Command, as_json: bool) -> Result<Exit, Abort> {
    let output = match command {
        Command::Status { cost, caller, scope } => status::status(&caller, &scope, cost).await?,
        Command::Top { watch: None, scope } => counters::top(&scope).await?,
        Command::Top { watch: Some(seconds), scope } => {
            return counters::watch(&scope, Duration::from_secs(seconds), as_json).await;
        }
        Command::Reset { caller, scope, dry_run, yes } => {
            counters::reset(&caller, &scope, dry_run, yes).await?
        }
        Command::Policies => policies::run().await?,
        Command::Set(set) => set.run().await?,
        Command::Unset { id, author } => changes::unset(&id, &author).await?,
        Command::Overrides => changes::overrides().await?,
        Command::Replay(arguments) => replay::run(arguments).await?,
        Command::Check => check::run().await,
        Command::Completions { shell } => {
            // clap would panic if it wrote to a pipe that is closed.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "ratelimit", &mut script);
            return std::io::stdout()
                .write_all(&script)
                .map(|()| Exit::Fine)
                .map_err(Abort::failed);
        }
    };
    output.print(as_json)
}
