//! Checks the commands that rules say they must and must not match.

use super::matching::{Candidate, Context, Fit, Prepared, is_cmdlet};
use super::rule::{Commands, Rule};
use super::{Ceiling, Policy, Verdict};
use crate::shell::{self, Dialect, Grammars, Subject};

/// The home folder to judge with where there is no host.
pub fn placeholder_home(dialect: Dialect) -> &'static str {
    if super::place::is_windows(dialect) { "C:/Users/user" } else { "/home/user" }
}

impl Policy {
    pub fn check_examples(&self, grammars: &Grammars) -> Result<(), String> {
        check(&self.commands, grammars)
    }
}

impl Ceiling {
    pub fn check_examples(&self) -> Result<(), String> {
        check(&self.commands, &Grammars::builtin())
    }
}

/// A policy does not know its hosts' dialects, so an example is PowerShell if it or its rule names a cmdlet.
fn check(commands: &Commands, grammars: &Grammars) -> Result<(), String> {
    for placed in commands.each_rule() {
        let rule = placed.rule;
        let is_powershell = |text: &str| text.split_whitespace().any(is_cmdlet);
        let dialect = |example: &str| {
            let in_pattern =
                rule.pattern.iter().flat_map(|pattern| pattern.words().first()).any(|word| is_cmdlet(word.as_str()));
            if in_pattern || is_powershell(example) { Dialect::Powershell } else { Dialect::Bash }
        };
        let matches = |example: &&String| matches(rule, example, dialect(example), grammars);
        if let Some(example) = rule.must_match.iter().find(|example| !matches(example)) {
            return Err(format!("{placed} must match `{example}`, but does not"));
        }
        if let Some(example) = rule.must_not_match.iter().find(matches) {
            return Err(format!("{placed} must not match `{example}`, but does"));
        }
    }
    Ok(())
}

/// Whether the rule has a say on some invocation. A rule to allow has one only on an exact match.
fn matches(rule: &Rule, example: &str, dialect: Dialect, grammars: &Grammars) -> bool {
    let subject =
        Subject { text: example.to_owned(), dialect, home: placeholder_home(dialect).to_owned(), stdin: None };
    let (reading, prepared) = (shell::read(&subject, grammars), Prepared::new(rule, &subject.home));
    let context = Context { grammars, subject: &subject, altered: false };
    let mut invocations = reading.invocations.iter().filter(|each| !(each.wraps && rule.names_no_program()));
    invocations.any(|invocation| match prepared.fit(&Candidate::new(&reading, invocation, &context), &context) {
        Fit::Exact => true,
        Fit::Loose => rule.action > Verdict::Allow,
        Fit::Possible(_) | Fit::None => false,
    })
}
