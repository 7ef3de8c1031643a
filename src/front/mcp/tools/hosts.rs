//! `list_hosts`, `host_facts` and `check_command`: what a client may do, without doing it.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use wildmatch::WildMatch;

use super::command::CommandCall;
use super::{Arguments, Nature};
use crate::directory::Host;
use crate::front::mcp::context::{Context, done};
use crate::front::mcp::reply::{Answer, Reply};
use crate::gate::{Call, Destination};
use crate::policy::{Case, Report, Tool};

const HOSTS_PER_PAGE: usize = 200;
/// `check_command` lists no more of the programs, or of the reasons.
const MAX_LISTED: usize = 50;

/// Lists the hosts that you may reach. Wherever a tool takes a `host`, give its name, or ACCOUNT+NAME for another of
/// its `accounts` than the first.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ListHosts {
    /// Only names that match, as in `web*`.
    name: Option<String>,
    /// Only hosts with this tag.
    tag: Option<String>,
    /// The `next_offset` of the page before.
    #[serde(default)]
    offset: usize,
}

impl Arguments for ListHosts {
    const TOOL: Tool = Tool::ListHosts;
    const NATURE: Nature = Nature::Reads;

    async fn call(self, context: &Context) -> Answer {
        context.admit_hostless(None).await?;
        let (directory, name) =
            (context.gateway().gate.directory(), name_pattern(self.name.as_deref().unwrap_or("*"))?);
        let is_wanted = |host: &Host| name.matches(&host.name) && self.tag.iter().all(|tag| host.tags.contains(tag));
        let hosts: Vec<_> =
            directory.hosts().filter(|host| context.caller.may_reach(host) && is_wanted(host)).collect();
        let page = hosts.iter().skip(self.offset).take(HOSTS_PER_PAGE).map(|host| summary(host, context));
        Ok(Reply::new("ok")
            .with("hosts", page.collect::<Vec<_>>())
            .with("total", hosts.len())
            .with("next_offset", Some(self.offset.saturating_add(HOSTS_PER_PAGE)).filter(|next| *next < hosts.len())))
    }
}

/// Tells what a host is (its shell's dialect, the account and its home) and the limits on what you may do there. For
/// its system or hardware, run `uname -a` and the like with exec.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct HostFacts {
    host: String,
}

impl Arguments for HostFacts {
    const TOOL: Tool = Tool::HostFacts;
    const NATURE: Nature = Nature::Reads;

    async fn call(self, context: &Context) -> Answer {
        let permit = context.admit_use(Destination::from_user(&self.host), String::new()).await?;
        let (place, Case { facts, policy, .. }) = (&permit.order().place, &permit.order().case);
        let limits = json!({
            "level": policy.level,
            "shell": policy.shell,
            "mode": policy.commands.mode,
            "files": policy.files,
            "tunnel_targets": policy.tunnel_targets,
            "env": policy.env,
            "always_needs_approval": policy.approval.tools,
        });
        let reply = Reply::new("ok")
            .with("host", summary(&place.host, context))
            .with("account", &place.account)
            .with("dialect", facts.dialect)
            .with_host_text("home", facts.home.as_str())
            .with("can_sandbox", facts.confines)
            .with("policy", limits);
        done(permit).await;
        Ok(reply)
    }
}

/// Tells what exec would do with a command, without running it or asking anyone: `allow`, `confirm`, `approve` or
/// `deny`, and why.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct CheckCommand {
    host: String,
    command: String,
    cwd: Option<String>,
    #[serde(default)]
    env: BTreeMap<String, String>,
}

impl Arguments for CheckCommand {
    const TOOL: Tool = Tool::CheckCommand;
    const NATURE: Nature = Nature::Reads;

    async fn call(self, context: &Context) -> Answer {
        let (gateway, destination) = (context.gateway(), Destination::from_user(&self.host));
        let call = CommandCall::new(self.command, self.cwd, self.env, None)?.to(destination.clone(), context)?;
        done(context.admit_use(destination, String::new()).await?).await;
        let decision = gateway.gate.preview(&Call { tool: None, ..call }, &gateway.targets).await?;
        let Report { verdict, effect, opaque, commands, reasons } = Report::from(&decision);
        let programs: Vec<_> = commands.iter().take(MAX_LISTED).map(|argv| argv.first()).collect();
        Ok(Reply::new("ok")
            .with("verdict", verdict)
            .with("effect", effect)
            .with("opaque", opaque)
            .with("programs", programs)
            .with("more_programs", commands.len().checked_sub(MAX_LISTED))
            .with("reasons", reasons.iter().take(MAX_LISTED).collect::<Vec<_>>())
            .with("more_reasons", reasons.len().checked_sub(MAX_LISTED)))
    }
}

pub(super) fn name_pattern(pattern: &str) -> Result<WildMatch, Reply> {
    const MAX_BYTES: usize = 256;
    let too_long = || Reply::invalid(format!("a pattern for names may be at most {MAX_BYTES} bytes long"));
    (pattern.len() <= MAX_BYTES).then(|| WildMatch::new(pattern)).ok_or_else(too_long)
}

fn summary(host: &Host, context: &Context) -> Value {
    let is_agent = host.sshd().is_none();
    json!({
        "name": host.name,
        "kind": if is_agent { "agent" } else { "sshd" },
        "accounts": context.caller.accounts_on(host).collect::<Vec<_>>(),
        "dialect": host.dialect,
        "tags": host.tags,
        "connected": is_agent.then(|| context.gateway().targets.is_agent_connected(&host.name)),
    })
}
