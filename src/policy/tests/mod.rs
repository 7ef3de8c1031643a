//! Requests and the verdicts that they must get.

mod ceilings;
mod commands;
mod files;
mod properties;
mod settings;
mod transfers;
mod tunnels;

use std::sync::Arc;

use super::Verdict::{Allow, Approve, Confirm, Deny};
use super::*;
use crate::shell::{Dialect, Grammars, MAX_COMMAND_BYTES, MAX_SCRIPT_BYTES};
use crate::toml_file;

const HOME: &str = "/home/user";

/// A case on a plain sshd, under a built-in policy or one written in TOML.
fn under(policy: &str) -> Case {
    let policy = Policy::builtin(policy).unwrap_or_else(|| toml_file::parse("policy", policy).unwrap());
    Case {
        policy: Arc::new(policy),
        grammars: Arc::new(Grammars::builtin()),
        caller: CallerLimits::default(),
        ceiling: None,
        request: Request { account: "user".to_owned(), action: Action::Terminal, env: Default::default(), tool: None },
        facts: HostFacts { home: HOME.to_owned(), ..HostFacts::default() },
    }
}

fn with_rules(level: &str, rules: &str) -> Case {
    under(&format!("level = '{level}'\ncommands.rules = [{rules}]"))
}

fn exec(command: &str) -> Action {
    Action::Exec { command: command.to_owned(), stdin: Stdin::Unseen }
}

impl Case {
    fn confining(mut self) -> Self {
        self.facts.confines = true;
        self
    }

    fn windows(mut self) -> Self {
        (self.facts.dialect, self.facts.home) = (Dialect::Powershell, "C:/Users/user".to_owned());
        self
    }

    /// On an agent that confines, as the first account of this ceiling, or else as `user`.
    fn capped(mut self, text: &str) -> Self {
        let mut ceiling: Ceiling = toml_file::parse("ceiling", text).unwrap();
        ceiling.accounts.push("user".to_owned());
        self.request.account = ceiling.accounts[0].clone();
        self.ceiling = Some(Arc::new(ceiling));
        self.confining()
    }

    fn sending(mut self, env: &[(&str, &str)]) -> Self {
        self.request.env = env.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        self
    }

    fn doing(&self, action: Action) -> Case {
        Case { request: Request { action, ..self.request.clone() }, ..self.clone() }
    }

    fn ask(&self, action: Action) -> Decision {
        decide(&self.doing(action))
    }

    fn run(&self, command: &str) -> Decision {
        self.ask(exec(command))
    }

    #[track_caller]
    fn gives(&self, verdict: Verdict, commands: &[&str]) -> &Self {
        let decisions = commands.iter().map(|command| (command, self.run(command)));
        let wrong = decisions.filter(|(_, decision)| decision.verdict != verdict);
        let wrong: String = wrong.map(|(command, decision)| format!("\n{command}\n{}", explain(&decision))).collect();
        assert!(wrong.is_empty(), "expected {verdict}:{wrong}");
        self
    }
}
