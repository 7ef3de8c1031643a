//! `shell_open`, `shell_run` and `shell_close`. No shell stays running: each call is a fresh command, preceded by the
//! folder and the variables that the last one left, as literal text that is judged with it.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::Mutex;

use super::command::CommandCall;
use super::shell_state::{ShellState, take_reports};
use super::{Arguments, Nature};
use crate::front::mcp::context::{Context, done};
use crate::front::mcp::handles::{Kept, Slot};
use crate::front::mcp::reply::{Answer, Reply};
use crate::gate::{Destination, Opened};
use crate::policy::Tool;
use crate::shell::Dialect;

pub struct Shell {
    home: String,
    /// Locked while a command runs.
    state: Mutex<ShellState>,
    _slot: Slot,
}

impl Kept for Shell {
    const KIND: &str = "shell";
}

/// Opens a shell on a bash or sh host, in which the folder and the variables last from one shell_run to the next.
/// Functions, aliases, arrays, options and traps do not last.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ShellOpen {
    host: String,
    /// The folder to start in, if not the account's home.
    cwd: Option<String>,
}

impl Arguments for ShellOpen {
    const TOOL: Tool = Tool::ShellOpen;
    const NATURE: Nature = Nature::Acts;

    async fn call(self, context: &Context) -> Answer {
        let (state, _slot) = (Mutex::new(ShellState::starting_in(self.cwd)?), context.shelf.shells.slot()?);
        let permit = context.admit_use(Destination::from_user(&self.host), String::new()).await?;
        let (opened, facts) = (Opened::from(permit.order()), permit.order().case.facts.clone());
        done(permit).await;
        if !matches!(facts.dialect, Dialect::Bash | Dialect::Sh) {
            return Err(Reply::invalid("only a bash or sh host has shells: use exec with `cwd` and `env`"));
        }
        let shell = context.shelf.shells.add(opened, Shell { home: facts.home, state, _slot })?;
        Ok(Reply::new("ok").with("shell", &shell.id))
    }
}

/// Runs a command in an open shell, as exec does, and gives the `cwd` that it ended in. It is judged together with the
/// variables that earlier calls set: after a change of PATH, say, even `ls` may need approval.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ShellRun {
    shell: String,
    command: String,
    stdin: Option<String>,
    /// Seconds after which it is killed: 40 by default, at most 3600.
    timeout: Option<f64>,
}

impl Arguments for ShellRun {
    const TOOL: Tool = Tool::ShellRun;
    const NATURE: Nature = Nature::RunsCommand;

    async fn call(self, context: &Context) -> Answer {
        let shell = context.shelf.shells.get(&self.shell)?;
        context.gateway().gate.recheck(&context.line.origin, &shell.opened, Self::TOOL).await?;
        let busy = |_| Reply::invalid("this shell is still running a command: wait for it, or open another");
        let mut state = shell.thing.state.try_lock().map_err(busy)?;
        let folder = state.folder.clone().filter(|folder| *folder != shell.thing.home);
        let command = CommandCall::new(state.before(&self.command), folder, BTreeMap::new(), self.stdin)?;
        let launched = command.run(shell.opened.destination.clone(), self.timeout, context).await?;
        let mut reports = Vec::new();
        launched.process.state.send_modify(|process| reports = take_reports(&mut process.stderr));
        let not_kept = state.update(&reports).err();
        let folder = state.folder.as_deref().unwrap_or(&shell.thing.home);
        let with_state = |reply: Reply| reply.with_host_text("cwd", folder).with("state_not_kept", &not_kept);
        launched.answer(context).map(with_state).map_err(with_state)
    }
}

/// Closes a shell.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ShellClose {
    shell: String,
}

impl Arguments for ShellClose {
    const TOOL: Tool = Tool::ShellClose;
    const NATURE: Nature = Nature::Acts;

    async fn call(self, context: &Context) -> Answer {
        context.close(&context.shelf.shells, &self.shell).await
    }
}
