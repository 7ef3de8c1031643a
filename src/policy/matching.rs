//! How well a rule fits an invocation.

use std::cell::OnceCell;
use std::collections::HashMap;

use super::place::{is_windows, letter_case};
use super::rule::{Pattern, Rule};
use super::wildcard::{Glob, LetterCase, Wildcard};
use crate::shell::{self, Canonical, Effect, Grammars, Invocation, Reading, Span, Subject, Value, Word};

const ELEVATORS: [&str; 6] = ["sudo", "doas", "su", "runuser", "pkexec", "run0"];
/// Options of sudo that change neither who runs the command nor its environment.
const IDLE_OPTIONS: [&str; 8] = ["-n", "--non-interactive", "-H", "--set-home", "-S", "--stdin", "-k", "--"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fit {
    None,
    /// Only if this word, known only at run time, turns out so.
    Possible(Span),
    /// Enough to raise the verdict.
    Loose,
    /// Enough to decide it.
    Exact,
}

/// What matching needs to know about the host.
pub struct Context<'a> {
    pub grammars: &'a Grammars,
    /// Only its dialect and home folder are used.
    pub subject: &'a Subject,
    /// The caller sent a variable that can change what any program does.
    pub altered: bool,
}

/// A rule's pattern, with what is worked out once for a request.
pub struct Prepared<'a> {
    pub rule: &'a Rule,
    words: std::borrow::Cow<'a, [Wildcard]>,
    /// The pattern as its grammar reads it, whole and without a leading `sudo`.
    shapes: [OnceCell<Shape>; 2],
}

/// An invocation, as patterns see it.
pub struct Candidate<'a> {
    invocation: &'a Invocation,
    /// Its words, after those of the programs that elevate it: as written, and without sudo's idle options.
    lines: [Vec<Term<'a>>; 2],
    /// Where its own words start in the first line.
    own: usize,
    pub effect: Effect,
    /// Each operand that is a path, and that path made absolute.
    absolute: OnceCell<HashMap<&'a str, &'a str>>,
}

#[derive(Clone, Copy)]
struct Term<'a> {
    value: &'a Value,
    /// Other names that it goes by.
    aliases: [Option<&'a str>; 2],
    /// A program that is not on the system's path, which only a pattern with its path names exactly.
    pinned: bool,
}

struct Shape {
    program: String,
    options: Vec<(Wildcard, Option<Wildcard>)>,
    operands: Vec<Wildcard>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Strictness {
    Exact,
    Loose,
    Possible,
}

impl<'a> Prepared<'a> {
    pub fn new(rule: &'a Rule, home: &str) -> Self {
        let mut words = std::borrow::Cow::Borrowed(rule.pattern.as_ref().map_or([].as_slice(), Pattern::words));
        if words.iter().any(|word| word.as_str().starts_with("~/")) {
            for word in words.to_mut() {
                if let Some(rest) = word.as_str().strip_prefix("~/") {
                    *word = Wildcard::new(&format!("{home}/{rest}"));
                }
            }
        }
        Self { rule, words, shapes: Default::default() }
    }

    /// Whether it spells out one whole command.
    pub fn is_literal(&self) -> bool {
        !self.words.is_empty() && self.words.iter().all(Wildcard::is_literal)
    }

    pub fn fits_exactly(&self, candidate: &Candidate, context: &Context) -> bool {
        let Candidate { invocation, lines, own, .. } = candidate;
        if context.altered
            || invocation.altered_environment
            || self.rule.effect.is_some_and(|effect| effect != invocation.effect)
        {
            return false;
        }
        let names_program = self.words.first().is_some_and(|first| !first.is_star());
        if invocation.elevated && !(names_program && (*own > 0 || is_elevator(invocation))) {
            return false;
        }
        if self.words.is_empty() {
            return invocation.on_system_path;
        }
        let case = letter_case(context.subject.dialect);
        lines.iter().any(|line| fits(&self.words, line, case, Strictness::Exact))
    }

    pub fn fit(&self, candidate: &Candidate, context: &Context) -> Fit {
        if self.fits_exactly(candidate, context) {
            return Fit::Exact;
        }
        let effect_fits = match self.rule.effect {
            Some(Effect::Read) => candidate.invocation.effect == Effect::Read,
            other => other.is_none_or(|effect| candidate.effect >= effect),
        };
        if !effect_fits {
            return Fit::None;
        }
        if self.words.is_empty() || self.fits_loosely(candidate, context, Strictness::Loose) {
            return Fit::Loose;
        }
        match candidate.invocation.words.iter().find(|word| word.value.literal().is_none()) {
            Some(word) if self.fits_loosely(candidate, context, Strictness::Possible) => Fit::Possible(word.span),
            _ => Fit::None,
        }
    }

    fn fits_loosely(&self, candidate: &Candidate, context: &Context, strictness: Strictness) -> bool {
        let invocation = candidate.invocation;
        let case = letter_case(context.subject.dialect);
        let own = candidate.lines.first().and_then(|line| line.get(candidate.own..)).unwrap_or_default();
        let [whole, inner] = &self.shapes;
        let fits_own = |words: &[Wildcard], shape: &OnceCell<Shape>| {
            let (Some((first, _)), Some(program)) = (words.split_first(), own.first()) else { return false };
            if first.is_star() {
                return fits(words, own, case, strictness);
            }
            let shape = || shape.get_or_init(|| Shape::new(words, context));
            let is_alias = || {
                invocation.program.as_deref().is_some_and(|program| is_cmdlet(program) && shape().program == program)
            };
            (program.is_named(first) || is_alias())
                && (fits(words.get(1..).unwrap_or_default(), own.get(1..).unwrap_or_default(), case, strictness)
                    || shape().fits(candidate, context, strictness))
        };
        let under_sudo = match &*self.words {
            [first, rest @ ..] if ELEVATORS.contains(&first.as_str()) => rest,
            _ => &[],
        };
        // `sudo *` is about elevation alone, and a rule on `sudo cat` says nothing of a plain `cat`.
        let reaches = under_sudo
            .first()
            .is_some_and(|first| invocation.elevated || (!first.is_star() && candidate.effect > Effect::Read));
        fits_own(&self.words, whole)
            || (reaches && fits_own(under_sudo, inner))
            || (candidate.own > 0 && candidate.lines.iter().any(|line| fits(&self.words, line, case, strictness)))
    }
}

impl<'a> Candidate<'a> {
    pub fn new(reading: &'a Reading, invocation: &'a Invocation, context: &Context) -> Self {
        let mut stages = vec![(invocation, invocation.words.as_slice())];
        let mut child = invocation;
        while let Some(parent) =
            child.parent.and_then(|index| reading.invocations.get(index)).filter(|_| child.elevated)
        {
            if is_elevator(parent) || !parent.elevated {
                let start =
                    child.words.first().and_then(|first| parent.words.iter().position(|word| word.span == first.span));
                stages.push((parent, start.and_then(|start| parent.words.get(..start)).unwrap_or(&parent.words)));
            }
            child = parent;
        }
        let (mut written, mut reduced) = (Vec::new(), Vec::new());
        for (stage, words) in stages.into_iter().rev() {
            let idle = if stage.program.as_deref() == Some("sudo") { idle_options(words) } else { 0 };
            for (position, word) in words.iter().enumerate() {
                let term = if position == 0 { Term::program(word, stage, context) } else { Term::plain(&word.value) };
                written.push(term);
                if position == 0 || position > idle {
                    reduced.push(term);
                }
            }
        }
        if reduced.len() == written.len() {
            reduced.clear();
        }
        let unproved = context.altered || !invocation.on_system_path || (invocation.elevated && !invocation.wraps);
        Self {
            invocation,
            own: written.len().saturating_sub(invocation.words.len()),
            lines: [written, reduced],
            effect: invocation.effect.max(if unproved { Effect::Write } else { Effect::Read }),
            absolute: OnceCell::new(),
        }
    }

    fn absolute(&self, operand: &Value) -> Option<&'a str> {
        let paths = self.absolute.get_or_init(|| {
            let Invocation { words, paths, .. } = self.invocation;
            let words: HashMap<usize, &Value> = words.iter().map(|word| (word.span.start, &word.value)).collect();
            paths
                .iter()
                .filter_map(|path| Some((words.get(&path.span.start)?.literal()?, path.path.literal()?)))
                .collect()
        });
        paths.get(operand.literal()?).copied()
    }
}

impl<'a> Term<'a> {
    fn plain(value: &'a Value) -> Self {
        Self { value, aliases: [None; 2], pinned: false }
    }

    fn program(word: &'a Word, invocation: &'a Invocation, context: &Context) -> Self {
        let typed = word.value.literal().map(base_name);
        let is_extension =
            |extension: &str| is_windows(context.subject.dialect) && extension.eq_ignore_ascii_case("exe");
        let stem = typed.and_then(|name| name.rsplit_once('.')).filter(|(_, extension)| is_extension(extension));
        // Grammars also give one name to programs that only behave alike. A cmdlet's aliases are the cmdlet itself.
        let other = invocation.program.as_deref().filter(|name| is_cmdlet(name)).or(stem.map(|(stem, _)| stem));
        Self { value: &word.value, aliases: [typed, other], pinned: !invocation.on_system_path }
    }

    /// Whether it is this program, from whatever folder.
    fn is_named(&self, pattern: &Wildcard) -> bool {
        let name = base_name(pattern.as_str());
        let mut aliases = self.aliases.into_iter().flatten();
        if name.len() == pattern.as_str().len() {
            return aliases.any(|alias| pattern.matches(alias, LetterCase::Folded));
        }
        self.value.literal().is_some_and(|text| pattern.matches(text, LetterCase::Folded))
            || aliases.any(|alias| alias.eq_ignore_ascii_case(name))
    }

    fn fits(&self, pattern: &Wildcard, case: LetterCase, strictness: Strictness) -> bool {
        let by_alias = || self.aliases.into_iter().flatten().any(|alias| pattern.matches(alias, case));
        match (self.value, strictness) {
            (Value::Literal(text), Strictness::Exact) => {
                // `/var/log/*` must not stand for /var/log/../../etc.
                let climbs = !pattern.is_literal() && text.split(['/', '\\']).any(|name| name == "..");
                let is_placed = !self.pinned || pattern.as_str().contains(['/', '\\']);
                (is_placed && !climbs && pattern.matches(text, case)) || (!self.pinned && by_alias())
            }
            (Value::Literal(text), _) => pattern.matches(text, case) || by_alias(),
            (Value::Glob(text), Strictness::Loose) => pattern.matches(text, case),
            (Value::Glob(text), Strictness::Possible) => pattern.overlaps(&Glob::new(text)),
            (Value::Unknown { prefix, .. }, Strictness::Possible) => pattern.overlaps(&Glob::starting_with(prefix)),
            _ => false,
        }
    }
}

impl Shape {
    fn new(words: &[Wildcard], context: &Context) -> Self {
        let argv: Vec<String> = words.iter().map(ToString::to_string).collect();
        let (program, Canonical { options, operands }) = shell::canonical(&argv, context.grammars).unwrap_or_default();
        let wildcard = |value: &Value| Wildcard::new(value.literal().unwrap_or("*"));
        let mut operands: Vec<Wildcard> = operands.iter().map(wildcard).collect();
        // The last `*` may have been taken for an option's value.
        operands.extend(words.last().filter(|last| last.is_star()).cloned());
        let options = options.iter().map(|(name, value)| (Wildcard::new(name), value.as_ref().map(wildcard))).collect();
        Self { program, options, operands }
    }

    /// Whether the invocation has the pattern's options among its own, and the same operands.
    fn fits(&self, candidate: &Candidate, context: &Context, strictness: Strictness) -> bool {
        let Invocation { canonical, words, program, effect, .. } = candidate.invocation;
        let case = letter_case(context.subject.dialect);
        let dash = Wildcard::new("-*");
        let may_be_any = strictness == Strictness::Possible
            && words
                .iter()
                .any(|word| word.value.literal().is_none() && Term::plain(&word.value).fits(&dash, case, strictness));
        let has = |(name, value): &(Wildcard, Option<Wildcard>)| {
            canonical.options.iter().filter(|(given, _)| name.matches(given, case)).any(|(_, given)| {
                match (value, given) {
                    (Some(value), Some(given)) => value.is_star() || Term::plain(given).fits(value, case, strictness),
                    _ => true,
                }
            })
        };
        if !may_be_any && !self.options.iter().all(has) {
            return false;
        }
        let term = |value| Term { aliases: [candidate.absolute(value), None], ..Term::plain(value) };
        let operands: Vec<Term> = canonical.operands.iter().map(term).collect();
        if fits(&self.operands, &operands, case, strictness) {
            return true;
        }
        // `systemctl stop cron nginx` does all that `systemctl stop nginx` does.
        let Some(first) = self.operands.first() else { return false };
        let is_change =
            *effect > Effect::Read && program.as_deref().is_some_and(|program| context.grammars.knows(program));
        let star = Wildcard::new("*");
        let leading = first.as_str().contains(['/', '.']).then(|| star.clone());
        let spaced = self.operands.iter().flat_map(|operand| [operand.clone(), star.clone()]);
        is_change && fits(&leading.into_iter().chain(spaced).collect::<Vec<_>>(), &operands, case, strictness)
    }
}

/// Follows every way through the pattern at once, so the time is the product of the two lengths.
fn fits(pattern: &[Wildcard], terms: &[Term], case: LetterCase, strictness: Strictness) -> bool {
    match (pattern.first(), terms.first()) {
        (Some(first), Some(term))
            if !first.is_star() && strictness != Strictness::Possible && !term.fits(first, case, strictness) =>
        {
            return false;
        }
        (Some(_), None) if strictness == Strictness::Exact => return false,
        _ => {}
    }
    // Whether the terms so far can fill the first `n` words of the pattern.
    let mut reached = vec![false; pattern.len() + 1];
    let mut open = true;
    for (cell, next) in reached.iter_mut().zip(pattern.iter().map(Some).chain([None])) {
        *cell = open;
        open &= next.is_some_and(Wildcard::is_star);
    }
    for term in terms {
        let (spreads, any_words, vanishes) = match term.value {
            Value::Glob(_) if strictness == Strictness::Possible => (true, false, false),
            Value::Unknown { prefix, splits } if strictness == Strictness::Possible => {
                (*splits, *splits, prefix.is_empty())
            }
            _ => (false, false, false),
        };
        let mut carried = false;
        for (cell, next) in reached.iter_mut().zip(pattern.iter().map(Some).chain([None])) {
            let (before, is_star) = (*cell, next.is_some_and(Wildcard::is_star));
            let absorbed = before && is_star && !(term.pinned && strictness == Strictness::Exact);
            let taken = carried || absorbed;
            *cell = taken || (before && vanishes);
            carried = match next {
                Some(_) if is_star => *cell,
                Some(word) => {
                    (taken && any_words) || ((before || (taken && spreads)) && term.fits(word, case, strictness))
                }
                None => false,
            };
        }
    }
    reached.last() == Some(&true)
}

pub fn is_elevator(invocation: &Invocation) -> bool {
    invocation.program.as_deref().is_some_and(|program| ELEVATORS.contains(&program))
}

/// How many of the words after `sudo` make no difference.
fn idle_options(words: &[Word]) -> usize {
    let mut texts = words.iter().skip(1).map(|word| word.value.literal());
    let mut count = 0;
    loop {
        count += match texts.next().flatten() {
            Some(option) if IDLE_OPTIONS.contains(&option) => 1,
            Some("-u") if texts.next().flatten() == Some("root") => 2,
            Some("-p") if texts.next().flatten().is_some() => 2,
            _ => return count,
        };
    }
}

/// Whether the word is shaped like `Get-Item`.
pub fn is_cmdlet(word: &str) -> bool {
    word.split_once('-').is_some_and(|(verb, noun)| {
        verb.starts_with(char::is_uppercase)
            && verb.chars().all(char::is_alphabetic)
            && noun.starts_with(|first: char| !first.is_lowercase())
    })
}

pub fn base_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or(path)
}
