//! Judges what a command would start: rules, level, floor and opaque code.

use super::matching::{Candidate, Context, Fit, Prepared, base_name};
use super::rule::{Mode, Placed};
use super::ruling::{At, Ruling, quoted};
use super::{Layer, Tool, Verdict};
use crate::shell::{Doubt, DoubtKind, Effect, Invocation, Reading, Redirection, Span};

/// Which rules have a say.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Command,
    /// The first invocation stands for the account's own shell, which the caller did not name.
    Script,
    /// A file tool's server, which only a rule that names it or its effect can hold back.
    Transfer,
}

pub struct Judge<'a> {
    pub reading: &'a Reading,
    pub context: &'a Context<'a>,
    pub kind: Kind,
}

impl Judge<'_> {
    pub fn judge(&self, ruling: &mut Ruling) {
        let rules = ruling.limits.commands.each_rule();
        let rules: Vec<_> =
            rules.map(|placed| (placed, Prepared::new(placed.rule, &self.context.subject.home))).collect();
        // For each invocation, the rule that spells it out in full, if that rule decided.
        let mut spelled: Vec<Option<usize>> = Vec::with_capacity(self.reading.invocations.len());
        for (index, invocation) in self.reading.invocations.iter().enumerate() {
            let inherited = invocation
                .parent
                .and_then(|parent| (*spelled.get(parent)?).filter(|_| self.is_written_in(invocation, parent)));
            let is_implied = self.kind == Kind::Script && index == 0;
            spelled.push(if is_implied {
                None
            } else {
                self.judge_invocation(ruling, index, invocation, &rules, inherited)
            });
            let (span, what) = self.cause(invocation);
            if self.kind != Kind::Transfer || invocation.effect == Effect::Wipe {
                apply_floor(ruling, invocation.effect, what, At::new(span, Some(index)));
            }
        }
        if self.kind == Kind::Transfer {
            return;
        }
        for redirection in &self.reading.redirections {
            self.judge_redirection(ruling, redirection);
        }
        for doubt in &self.reading.doubts {
            let is_spelled = doubt.invocation.and_then(|index| spelled.get(index)).is_some_and(Option::is_some);
            self.judge_doubt(ruling, doubt, is_spelled);
        }
    }

    /// The first exact match decides, or else the level. Loose matches before it can only raise the verdict.
    fn judge_invocation(
        &self,
        ruling: &mut Ruling,
        index: usize,
        invocation: &Invocation,
        rules: &[(Placed, Prepared)],
        inherited: Option<usize>,
    ) -> Option<usize> {
        let candidate = Candidate::new(self.reading, invocation, self.context);
        let whole = At::new(invocation.span, Some(index));
        let (mut decided, mut raised, mut feared) = (None, None::<Placed>, None::<(Placed, Span)>);
        for (number, (placed, prepared)) in rules.iter().enumerate() {
            let action = placed.rule.action;
            let fit = match action {
                _ if self.kind == Kind::Transfer && placed.rule.takes_the_rest() => Fit::None,
                _ if inherited == Some(number) && !invocation.altered_environment => Fit::Exact,
                Verdict::Allow if prepared.fits_exactly(&candidate, self.context) => Fit::Exact,
                Verdict::Allow => Fit::None,
                _ => prepared.fit(&candidate, self.context),
            };
            match fit {
                Fit::Exact if inherited == Some(number) || self.is_placed(invocation) => {
                    decided = Some((number, *placed, prepared.is_literal()));
                    break;
                }
                Fit::Exact | Fit::Loose if raised.is_none_or(|other| other.rule.action < action) => {
                    raised = Some(*placed)
                }
                Fit::Possible(span) if feared.is_none_or(|(other, _)| other.rule.action < action) => {
                    feared = Some((*placed, span))
                }
                _ => {}
            }
        }
        let shown = || quoted(self.reading.text(invocation.span));
        let mut verdict = match decided {
            Some((_, placed, _)) => add_rule(ruling, placed, format!("{} matches", shown()), whole),
            None if self.kind == Kind::Transfer => Verdict::Allow,
            None if ruling.limits.commands.mode == Mode::Allowlist => {
                ruling.deny(
                    "commands.mode = \"allowlist\"",
                    format!("{} is not on the list of allowed commands", shown()),
                    whole,
                );
                Verdict::Deny
            }
            None => self.apply_level(ruling, index, invocation, candidate.effect),
        };
        if let Some(placed) = raised.filter(|placed| placed.rule.action > verdict) {
            verdict = add_rule(ruling, placed, format!("{} falls under", shown()), whole);
        }
        if let Some((placed, span)) = feared.filter(|(placed, _)| placed.rule.action > verdict) {
            let word = quoted(self.reading.text(span));
            ruling.add_opaque(
                format!("{word} is known only at run time and could meet {placed}: write it out"),
                At::new(span, Some(index)),
            );
        }
        decided.filter(|(_, _, is_literal)| *is_literal).map(|(number, ..)| number)
    }

    fn apply_level(&self, ruling: &mut Ruling, index: usize, invocation: &Invocation, effect: Effect) -> Verdict {
        let (verdict, setting) = ruling.limits.on_effect(effect, Tool::Exec);
        let (span, cause) = self.cause(invocation);
        let text = match effect {
            _ if effect == invocation.effect => cause(),
            _ if invocation.elevated => {
                format!("{} runs as another user, which counts as a write", quoted(self.reading.text(span)))
            }
            _ if self.context.altered => {
                format!("{} runs with a variable that can change what it does", quoted(self.reading.text(span)))
            }
            _ => format!("{} is not a program on the system's path", quoted(self.reading.text(span))),
        };
        ruling.add_plain(verdict, setting, text, At::new(span, Some(index)));
        verdict
    }

    fn judge_redirection(&self, ruling: &mut Ruling, redirection: &Redirection) {
        let at = At::new(redirection.target.span, None);
        let effect = redirection.effect.max(if redirection.elevated { Effect::Write } else { Effect::Read });
        let what = match redirection.effect {
            Effect::Read if redirection.elevated => "is read as another user, which counts as a write",
            Effect::Read => "is only read",
            Effect::Write => "is written by a redirection",
            Effect::Risky => "is a file that the system needs, and a redirection writes it",
            Effect::Wipe => "would be destroyed by a redirection",
        };
        let text = || format!("{} {what}", quoted(self.reading.text(redirection.target.span)));
        judge_effect(ruling, effect, Tool::Exec, text, at);
    }

    fn judge_doubt(&self, ruling: &mut Ruling, doubt: &Doubt, is_spelled: bool) {
        let at = At::new(doubt.cause.span, doubt.invocation);
        let text = format!("{} {}", quoted(self.reading.text(doubt.cause.span)), doubt.cause.text);
        ruling.opaque = true;
        match doubt.kind {
            DoubtKind::OverLimit => ruling.add_from(Layer::Floor, Verdict::Deny, "a limit on commands", text, at),
            // The operator wrote this very command into a rule.
            DoubtKind::Foreign if is_spelled && ruling.limits.commands.opaque.is_none() => {}
            DoubtKind::Foreign => ruling.add_opaque(text, at),
            DoubtKind::Unreadable => {
                ruling.add_opaque(text.clone(), at);
                ruling.add_from(Layer::Floor, Verdict::Confirm, "unreadable shell text needs confirm", text, at);
                ruling.count_as_plain();
            }
        }
    }

    /// The word that gives an invocation its effect, and a sentence about it.
    fn cause<'a>(&'a self, invocation: &'a Invocation) -> (Span, impl FnOnce() -> String + 'a) {
        let program = invocation.words.first().map_or(invocation.span, |word| word.span);
        let (span, what) = match (&invocation.cause, invocation.effect) {
            (Some(cause), _) => (cause.span, cause.text.as_str()),
            (None, Effect::Read) if invocation.wraps => (program, "only starts other commands"),
            (None, Effect::Read) => (program, "only reads"),
            (None, _) => (program, "can change the host"),
        };
        let sentence = move || match invocation.words.first().and_then(|word| word.value.literal()) {
            Some(name) if span.source != program.source || span.start > program.start => {
                format!("{} in {} {what}", quoted(self.reading.text(span)), quoted(base_name(name)))
            }
            _ => format!("{} {what}", quoted(self.reading.text(span))),
        };
        (span, sentence)
    }

    /// A relative path names a certain program only where nothing can have changed the folder.
    fn is_placed(&self, invocation: &Invocation) -> bool {
        let program = invocation.words.first().and_then(|word| word.value.literal()).unwrap_or_default();
        invocation.on_system_path
            || program.starts_with('/')
            || super::path::has_drive(program)
            || self.reading.invocations.len() == 1
    }

    /// Whether the parent's own words hold the invocation, as opposed to its input.
    fn is_written_in(&self, invocation: &Invocation, parent: usize) -> bool {
        let (Some(parent), Span { source, start, end }) = (self.reading.invocations.get(parent), invocation.span)
        else {
            return false;
        };
        if source == parent.span.source {
            return parent.span.start <= start && end <= parent.span.end;
        }
        let script = self.reading.sources.get(source).map(|source| source.text.as_str());
        parent.words.iter().any(|word| word.value.literal() == script)
    }
}

/// Judges an effect that no program has, as a redirection's. No rule covers it, but one about an effect alone can raise it.
pub fn judge_effect(ruling: &mut Ruling, effect: Effect, tool: Tool, text: impl Fn() -> String, at: At) {
    let (verdict, setting) = ruling.limits.on_effect(effect, tool);
    ruling.add_plain(verdict, setting, text(), at);
    for placed in ruling.limits.commands.each_rule() {
        let fits = placed.rule.effect.is_some_and(|least| least > Effect::Read && effect >= least);
        if fits && placed.rule.names_no_program() && placed.rule.action > verdict {
            add_rule(ruling, placed, format!("{}, which falls under", text()), at);
        }
    }
    apply_floor(ruling, effect, text, at);
}

fn apply_floor(ruling: &mut Ruling, effect: Effect, text: impl FnOnce() -> String, at: At) {
    match effect {
        Effect::Wipe => ruling.add_from(Layer::Floor, Verdict::Deny, "a wipe is always denied", text(), at),
        Effect::Risky => ruling.add_from(Layer::Floor, Verdict::Confirm, "a risky command needs confirm", text(), at),
        Effect::Read | Effect::Write => {}
    }
}

fn add_rule(ruling: &mut Ruling, placed: Placed, lead: String, at: At) -> Verdict {
    let action = placed.rule.action;
    let text = match &placed.rule.why {
        Some(why) => format!("{lead} a rule to {action}: {}", why.trim_end_matches('.')),
        None => format!("{lead} a rule to {action}"),
    };
    ruling.add(action, placed.to_string(), text, at);
    action
}
