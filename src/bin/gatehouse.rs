//! The gateway and the operator's command line.

use std::process::ExitCode;
use std::sync::Arc;

use clap::Parser;
use gatehouse::cli::check;
use gatehouse::policy::Policy;
use gatehouse::shell::Grammars;

#[derive(Parser)]
#[command(version, about)]
enum Command {
    /// Explain what a policy says to a command, without running it
    Check(check::Args),
}

fn main() -> ExitCode {
    gatehouse::judge::run_if_worker();
    let Command::Check(args) = Command::parse();
    let Some(policy) = Policy::builtin(&args.policy) else {
        eprintln!("gatehouse: there is no policy `{}`; the built-in ones are {}", args.policy, Policy::BUILTIN_NAMES.join(", "));
        return ExitCode::FAILURE;
    };
    check::run(&args, Arc::new(policy), Arc::new(Grammars::builtin())).unwrap_or_else(|error| {
        eprintln!("gatehouse: {error}");
        ExitCode::FAILURE
    })
}
