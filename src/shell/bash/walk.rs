//! Follows a script's branches, loops, pipelines and subshells, keeping only what holds on every path.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::rc::Rc;

use super::cursor::{Fault, Lexer};
use super::expand::PRESET;
use super::outline::Outline;
use super::state::{DEFAULT_IFS, Function, POSITIONAL, State, Variable, either};
use super::syntax::{Command, Head, Word};
use crate::shell::arg::{ANY, Arg};
use crate::shell::context::{Context, Stream};
use crate::shell::path::Folders;
use crate::shell::reader::Reader;
use crate::shell::{DoubtKind, Span};

/// A `for` over more words than this is followed once, with a value that covers them all.
const MAX_UNROLLED: usize = 64;

/// One shell process, with its subshells.
pub struct Shell<'a, 'r> {
    pub reader: &'a mut Reader<'r>,
    pub state: State,
    pub source: usize,
    pub posix: bool,
    pub uses_bash: bool,
    /// Every definition of each function, on whichever path.
    pub functions: HashMap<Rc<str>, Vec<Function>>,
    pub definitions: usize,
    pub aliases: HashMap<String, Arg>,
    /// Variables that an attribute keeps from holding what is assigned, and whether it is the integer one.
    pub attributed: HashMap<String, bool>,
    pub arrays: HashSet<String>,
    pub exported: HashSet<String>,
    /// The variables that the script has set on any path, and how often it has set one.
    pub assigned: HashSet<String>,
    pub assignments: usize,
    /// The functions that are running, each with the outer values of its local variables.
    pub frames: Vec<(Rc<str>, Locals)>,
    /// The states at each `break`, `continue` and `return` so far.
    pub jumped: Option<State>,
    /// The states at which an error could make bash skip to the next line.
    pub aborted: Option<State>,
    pub deferred: Vec<Deferred>,
    pub exports_all: bool,
    /// How many commands and pipelines the current one is a part of, and whether the shell's input may hold credentials.
    flowing: usize,
    exposed: bool,
}

type Locals = Vec<(String, Option<Variable>)>;

/// Code that runs at a time that cannot be told.
pub struct Deferred {
    pub code: Arg,
    pub context: Context,
    /// The script goes on after it.
    pub interrupts: bool,
}

/// What a command leaves besides `Shell::state`, which is the state if it succeeds.
#[derive(Default)]
pub struct Flow {
    /// The state if it fails, where that differs.
    pub failed: Option<State>,
    pub output: Stream,
}

impl<'a, 'r> Shell<'a, 'r> {
    pub fn new(reader: &'a mut Reader<'r>, posix: bool, arguments: &[Arg], context: &Context) -> Self {
        let mut state = State::new(context.clone());
        state.set("IFS", Variable::text(DEFAULT_IFS));
        state.set("HOME", Variable::text(reader.home).filter(|_| !context.environment.home));
        let mut shell = Self {
            flowing: 0,
            exposed: reader.hazards.exposed,
            reader,
            state,
            source: 0,
            posix,
            uses_bash: false,
            functions: HashMap::new(),
            definitions: 0,
            aliases: HashMap::new(),
            attributed: HashMap::new(),
            arrays: HashSet::new(),
            exported: HashSet::new(),
            assigned: HashSet::new(),
            assignments: 0,
            frames: Vec::new(),
            jumped: None,
            aborted: None,
            deferred: Vec::new(),
            exports_all: false,
        };
        if let Some((name, rest)) = arguments.split_first() {
            shell.state.set("0", Variable::scalar(name.clone()));
            // A list's first word is `$0`, and the others come before the rest.
            shell.set_positional(if name.splits { arguments } else { rest });
        }
        shell
    }

    /// Returns whether dash would read the script differently.
    pub fn run(mut self, text: &str, source: usize) -> bool {
        let own_feed = match &self.state.context.input {
            Stream::Feed(feed) if feed.text.as_ref().is_some_and(|code| std::ptr::eq(code.text.as_str(), text)) => {
                Some(feed.clone())
            }
            _ => None,
        };
        self.source = source;
        // The last line of a script that comes on standard input has nothing after it that a program could take.
        self.script(text, source, &|more| own_feed.iter().for_each(|feed| feed.running.set(more)));
        while let Some(deferred) = self.deferred.pop() {
            own_feed.iter().for_each(|feed| feed.running.set(deferred.interrupts));
            self.run_deferred(deferred);
        }
        self.uses_bash
    }

    /// Reads a text in this shell, line by line. `progress` learns whether more follows each line.
    pub fn script(&mut self, text: &str, source: usize, progress: &dyn Fn(bool)) -> Flow {
        let outer = std::mem::replace(&mut self.source, source);
        let mut lexer = Lexer::new(text, self.posix, self.reader.depth());
        let mut flow = Flow { failed: None, output: Stream::Empty };
        if let Some(offset) = text.find('\0') {
            self.unreadable(&(offset..offset + 1), "is a NUL byte, which shells treat in different ways");
        }
        let mut first = true;
        while !lexer.rest().is_empty() && self.reader.spend(100, self.span(&(lexer.at..lexer.at))) {
            let start = lexer.at;
            let mut outline = Outline::default();
            let command = lexer.top_level(&mut outline).unwrap_or_else(|fault| {
                self.recover(fault, start, &mut lexer);
                outline.salvage()
            });
            // Parsing takes time even for what never runs.
            self.reader.spend(300 * lexer.commands.saturating_sub(1), self.span(&(start..lexer.at)));
            progress(!lexer.rest().trim_start().is_empty());
            if !matches!(&command, Command::List(commands) if commands.is_empty()) {
                self.settle(flow);
                flow = self.walk(&command);
                if !std::mem::take(&mut first) {
                    flow.output = Stream::Unknown;
                }
            }
            if let Some(aborted) = self.aborted.clone() {
                self.merge(&aborted);
                flow.failed.iter_mut().for_each(|failed| failed.merge(&aborted));
                // The text of an `eval` is not the line that bash gives up.
                self.aborted.take_if(|_| outer == source);
            }
        }
        self.uses_bash |= lexer.uses_bash;
        self.source = outer;
        flow
    }

    /// Notes a fault and goes on at the next line, since whatever can be read still counts.
    fn recover(&mut self, fault: Fault, start: usize, lexer: &mut Lexer) {
        let line_end = |from: usize| {
            lexer.text.get(from..).and_then(|rest| rest.find('\n')).map_or(lexer.text.len(), |end| from + end + 1)
        };
        let line_start = lexer
            .text
            .get(start..lexer.at)
            .and_then(|read| read.trim_end().rfind('\n'))
            .map_or(start, |end| start + end + 1);
        let range = line_start..lexer.at;
        let at = if lexer.text.get(..lexer.at).is_some_and(|read| read.ends_with('\n')) && lexer.at > start {
            lexer.at
        } else {
            line_end(lexer.at)
        };
        // A search for a closing quote may have gone through all the rest.
        self.reader.spend(lexer.rest().len() / 4, self.span(&range));
        match fault {
            Fault::Syntax(why) => self.unreadable(&range, why),
            Fault::Over(limit) => self.reader.pass(limit, self.span(&range)),
        }
        *lexer = Lexer { at, uses_bash: lexer.uses_bash, ..Lexer::new(lexer.text, self.posix, self.reader.depth()) };
    }

    fn run_deferred(&mut self, Deferred { code, mut context, interrupts }: Deferred) {
        let last = self.state.clone();
        context.environment.merge(last.context.environment);
        context.folders = context.folders.union(&last.context.folders).union(&Folders::unknown());
        self.state = State::new(context);
        for name in ["HOME", "IFS"] {
            self.state.set(name, last.get(name).cloned());
        }
        let (before, assignments) = (self.state.context.clone(), self.declared());
        let touched = self.touches_variables(|shell| drop(shell.evaluate(&code)));
        let changed = touched || self.state.context != before || assignments != self.declared();
        if interrupts && changed {
            self.reader.doubt(
                DoubtKind::Unreadable,
                code.span,
                "changes the shell at a time that cannot be told",
                None,
            );
        }
        self.state = last;
    }

    pub fn walk(&mut self, command: &Command) -> Flow {
        let span = self.span(&(0..0));
        if let Command::Simple(simple) = command {
            return if self.reader.spend(40, span) { self.flow(|shell| shell.simple(simple)) } else { Flow::default() };
        }
        if !self.reader.spend(40, span) || !self.reader.descend(span) {
            return Flow::default();
        }
        let flow = self.compound(command);
        self.reader.ascend();
        flow
    }

    fn compound(&mut self, command: &Command) -> Flow {
        match command {
            Command::Simple(simple) => return self.simple(simple),
            Command::List(commands) => return self.list(commands),
            Command::Chain(first, links) => return self.chain(first, links),
            Command::Pipeline(stages) => return self.flow(|shell| shell.pipeline(stages)),
            Command::Subshell(inner) => {
                return Flow { failed: None, output: self.subshell(None, |shell| shell.walk(inner)) };
            }
            Command::Redirected(inner, redirects) => {
                return self.redirected(redirects, false, |shell| shell.walk(inner));
            }
            Command::Not(inner) => {
                let Flow { failed, output } = self.walk(inner);
                return Flow { failed: failed.map(|failed| std::mem::replace(&mut self.state, failed)), output };
            }
            Command::Test(words) => self.test(words),
            Command::Arithmetic(expression) => self.arithmetic(expression),
            Command::If(branches, otherwise) => self.branches(branches, otherwise),
            Command::Loop(condition, body) => self.repeat(&mut |shell| {
                shell.step(condition);
                shell.maybe(|shell| shell.step(body));
            }),
            Command::For(head, body) => self.each(head, body),
            Command::Case(subject, arms) => self.arms(subject, arms),
            Command::Function(name, body) => self.define(name, body),
        }
        Flow::default()
    }

    /// Runs a command or pipeline, within which what one part reads may reach the others.
    fn flow(&mut self, run: impl FnOnce(&mut Self) -> Flow) -> Flow {
        if self.flowing == 0 {
            self.reader.hazards.exposed = self.exposed;
        }
        self.flowing += 1;
        let flow = run(self);
        self.flowing -= 1;
        flow
    }

    /// Runs a command whose success does not matter.
    pub fn step(&mut self, command: &Command) {
        let flow = self.walk(command);
        self.settle(flow);
    }

    pub fn settle(&mut self, flow: Flow) {
        flow.failed.inspect(|failed| self.merge(failed));
    }

    pub fn merge(&mut self, other: &State) {
        if !self.state.shares_variables(other) {
            self.reader.spend(16 * self.state.size(), self.span(&(0..0)));
        }
        self.state.merge(other);
    }

    /// Follows code that may or may not run.
    pub fn maybe(&mut self, run: impl FnOnce(&mut Self)) {
        let before = self.state.clone();
        run(self);
        self.merge(&before);
    }

    /// Follows code that cannot change this shell. Returns what it prints.
    pub fn subshell(&mut self, input: Option<Stream>, run: impl FnOnce(&mut Self) -> Flow) -> Stream {
        let before = (self.state.clone(), self.jumped.take(), self.aborted.take());
        if let Some(input) = input {
            self.state.context.input = input;
        }
        let output = run(self).output;
        if !self.state.shares_variables(&before.0) {
            self.reader.spend(16 * self.state.size(), self.span(&(0..0)));
        }
        (self.state, self.jumped, self.aborted) = before;
        output
    }

    fn list(&mut self, commands: &[Command]) -> Flow {
        let Some((last, earlier)) = commands.split_last() else { return Flow::default() };
        earlier.iter().for_each(|command| self.step(command));
        Flow { output: Stream::Unknown, ..self.walk(last) }
    }

    fn chain(&mut self, first: &Command, links: &[(bool, Command)]) -> Flow {
        let mut failed = self.fork(first);
        for (on_success, command) in links {
            if *on_success {
                failed.merge(&self.fork(command));
                self.reader.spend(8 * failed.size(), self.span(&(0..0)));
            } else {
                let succeeded = std::mem::replace(&mut self.state, failed);
                failed = self.fork(command);
                self.merge(&succeeded);
            }
        }
        Flow { failed: Some(failed), output: Stream::Unknown }
    }

    /// Runs a command, and returns the state if it fails.
    fn fork(&mut self, command: &Command) -> State {
        self.walk(command).failed.unwrap_or_else(|| self.state.clone())
    }

    fn pipeline(&mut self, stages: &[Command]) -> Flow {
        let output = stages.iter().fold(None, |input, stage| Some(self.subshell(input, |shell| shell.walk(stage))));
        Flow { failed: None, output: output.unwrap_or_default() }
    }

    fn branches(&mut self, branches: &[(Command, Command)], otherwise: &Command) {
        let mut ends = Vec::new();
        for (condition, body) in branches {
            let failed = self.fork(condition);
            self.step(body);
            ends.push(std::mem::replace(&mut self.state, failed));
        }
        self.step(otherwise);
        ends.iter().for_each(|end| self.merge(end));
    }

    /// Any arm may run, also after another, as with `;&`.
    fn arms(&mut self, subject: &Word, arms: &[(Vec<Word>, Command)]) {
        self.text(subject);
        for (patterns, body) in arms {
            patterns.iter().for_each(|pattern| self.maybe(|shell| drop(shell.text(pattern))));
            self.maybe(|shell| shell.step(body));
        }
    }

    fn each(&mut self, head: &Head, body: &Command) {
        let (name, values, range) = match head {
            Head::Each { name, words: Some(words), range } => (name, self.fields(words), range),
            Head::Each { name, words: None, range } => (name, self.elements(POSITIONAL, self.span(range)), range),
            Head::Select { name, words, range } => {
                self.fields(words);
                let span = self.span(range);
                self.reader.consume(&self.state.context.input, span, None);
                self.state.set("REPLY", None);
                (name, vec![Arg { splits: true, ..Arg::new(ANY, span) }], range)
            }
            Head::Counting(expression) => return self.count(expression, body),
        };
        let span = self.span(range);
        let mut cost = 0;
        for (position, value) in values.iter().enumerate() {
            let work = self.reader.work_left();
            let rest = values.get(position..).unwrap_or_default();
            let in_one = rest.len() > MAX_UNROLLED || cost * rest.len() > work / 4;
            let value = Arg { span, ..if in_one { covering(rest) } else { value.clone() } };
            let mut round = |shell: &mut Self| {
                shell.assign(name, value.clone());
                shell.step(body);
            };
            if in_one || value.splits {
                self.repeat(&mut round)
            } else {
                self.round(&mut round)
            }
            if in_one {
                break;
            }
            cost = work - self.reader.work_left();
        }
    }

    /// Follows a loop until a further round could teach nothing new.
    pub fn repeat(&mut self, round: &mut dyn FnMut(&mut Self)) {
        for rounds in 0.. {
            let before = self.state.clone();
            let defined = self.declared();
            self.round(round);
            self.merge(&before);
            let same = defined == self.declared();
            if self.state == before && same || !self.reader.spend(100, self.span(&(0..0))) {
                break;
            }
            if rounds > 0 && self.state.context.folders != before.context.folders {
                self.state.context.folders = self.state.context.folders.saturated();
            }
        }
    }

    /// One round of a loop, which a `break` or `continue` may cut short.
    fn round(&mut self, round: &mut dyn FnMut(&mut Self)) {
        let outer = self.jumped.take();
        round(self);
        self.jumped.clone().inspect(|jumped| self.merge(jumped));
        outer.inspect(|outer| gather(&mut self.jumped, outer));
    }

    /// Grows with all that is remembered regardless of the path.
    fn declared(&self) -> usize {
        let names = self.aliases.len()
            + self.attributed.len()
            + self.arrays.len()
            + self.exported.len()
            + PRESET.iter().filter(|(name, _)| self.assigned.contains(*name)).count();
        names + self.definitions + usize::from(self.exports_all)
    }

    pub fn span(&self, range: &Range<usize>) -> Span {
        Span { source: self.source, start: range.start, end: range.end }
    }

    pub fn unreadable(&mut self, range: &Range<usize>, why: &str) {
        self.doubt(self.span(range), why);
    }

    pub fn doubt(&mut self, span: Span, why: &str) {
        self.reader.doubt(DoubtKind::Unreadable, span, why, self.state.context.parent);
    }

    /// Notes that an error here would make bash drop the rest of the line.
    pub fn may_abort(&mut self) {
        self.reader.spend(8 * self.state.size(), self.span(&(0..0)));
        gather(&mut self.aborted, &self.state);
    }
}

pub fn gather(states: &mut Option<State>, state: &State) {
    states.get_or_insert_with(|| state.clone()).merge(state);
}

/// One value that covers them all.
fn covering(values: &[Arg]) -> Arg {
    let scalars = values.iter().map(|value| Variable::scalar(value.clone()));
    match scalars.reduce(|one, other| either(&one?, &other?)).flatten() {
        Some(Variable::Scalar(value)) => Arg::clone(&value),
        _ => Arg::new(ANY, Span::default()),
    }
}
