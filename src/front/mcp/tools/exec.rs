//! `exec`.

use schemars::JsonSchema;
use serde::Deserialize;

use super::command::CommandArguments;
use super::{Arguments, Nature};
use crate::front::mcp::context::Context;
use crate::front::mcp::reply::Answer;
use crate::gate::Destination;
use crate::policy::Tool;

/// Runs a command in a host's shell, with no terminal, and gives its `exit_status`, `stdout` and `stderr`. Commands
/// that only read usually run at once; others may need a person's approval. Of long output you get the start and the
/// end, and a `job` from which job_output reads the rest. For work of more than a minute, use job_start.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Exec {
    /// A name from list_hosts.
    host: String,
    #[serde(flatten)]
    run: CommandArguments,
    /// Seconds after which it is killed: 40 by default, at most 3600.
    timeout: Option<f64>,
}

impl Arguments for Exec {
    const TOOL: Tool = Tool::Exec;
    const NATURE: Nature = Nature::RunsCommand;

    async fn call(self, context: &Context) -> Answer {
        let command = self.run.checked()?;
        command.run(Destination::from_user(&self.host), self.timeout, context).await?.answer(context)
    }
}
