//! Follows statements in the order in which they run.

use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

use super::knowledge::{Fact, Knowledge, Region};
use super::scan::{Fault, Scanner};
use super::shape::{self, Shape};
use super::token::{Kind, Parameter, Script, Statement, Token};
use super::value::Value;
use crate::shell::arg::{Arg, HOLES};
use crate::shell::context::{Context, Stream};
use crate::shell::limit::{Limit, MAX_STAGES};
use crate::shell::path::Folders;
use crate::shell::reader::Reader;
use crate::shell::{DoubtKind, Effect, Origin, Span};

/// The work of parsing one token with tree-sitter.
const PARSE_WORK: usize = 600;
/// A loop over a longer list is walked once, with its variable unknown.
const MAX_UNROLLED: usize = 16;

pub struct Walker<'r, 'a> {
    pub reader: &'r mut Reader<'a>,
    pub context: Context,
    pub knowledge: Knowledge,
    /// Whether the session is known to be on Windows. If not, it may be on either system.
    pub on_windows: bool,
    /// What `$_` is.
    pub item: Value,
    /// What the script has made aliases of.
    pub aliases: HashMap<String, String>,
    shapes: HashMap<String, Option<Rc<Shape>>>,
}

impl<'r, 'a> Walker<'r, 'a> {
    pub fn new(reader: &'r mut Reader<'a>, context: &Context, knowledge: Knowledge) -> Self {
        let (on_windows, context) = (context.folders.are_on_windows(), context.clone());
        let (aliases, shapes) = Default::default();
        Self { reader, context, knowledge, on_windows, item: Value::Unknown, aliases, shapes }
    }

    pub fn source(&mut self, text: &str, source: usize) {
        let origin = self.reader.reading.sources.get(source).map(|source| source.origin);
        let is_odd = |character: char| {
            character.is_control() && !matches!(character, '\t' | '\n' | '\r')
                || character == '\u{feff}'
                || origin != Some(Origin::Nested) && HOLES.contains(&character)
        };
        if let Some((start, odd)) = text.char_indices().find(|(_, character)| is_odd(*character)) {
            self.unreadable(Span { source, start, end: start + odd.len_utf8() }, "is a control character");
        }
        let mut scanner = Scanner::new(text, source, self.reader.depth(), self.reader.work_left());
        let mut spent = 0;
        while let Some(statement) = scanner.next_statement() {
            match statement {
                Ok(statement) => drop(self.statement(&statement)),
                Err(Fault::Syntax(span, why)) => self.unreadable(span, why),
                Err(Fault::Limit(span, limit)) => return self.reader.pass(limit, span),
            }
            if !self.reader.spend(scanner.work - std::mem::replace(&mut spent, scanner.work), Span::default()) {
                return;
            }
        }
        if matches!(&self.context.input, Stream::Feed(feed) if feed.running.get()) {
            self.note_lines(&scanner);
        }
    }

    /// pwsh takes its input a line at a time. After a line that it rejects, it runs the next as a command, even if
    /// that was meant as the rest of a string.
    fn note_lines(&mut self, scanner: &Scanner) {
        let could_run =
            |span: &Span| super::command::could_name_command(self.reader.grammars, self.reader.reading.text(*span));
        let found = scanner.long_text.or_else(|| scanner.line_starts.iter().copied().find(could_run));
        if let Some((span, shell)) = found.zip(self.context.parent) {
            self.reader.raise(
                shell,
                Effect::Write,
                span,
                "has a line that would run as a command after a syntax error",
            );
        }
    }

    pub fn unreadable(&mut self, span: Span, why: &str) {
        self.reader.doubt(DoubtKind::Unreadable, span, why, self.context.parent);
    }

    /// Walks the statements between brackets. Yields the value of the only one, if so.
    pub fn script(&mut self, script: &Script, region: Region) -> Value {
        self.within(region, |walker| match script.as_slice() {
            [] => Value::Null,
            [only] => walker.statement(only),
            several => {
                several.iter().for_each(|statement| drop(walker.statement(statement)));
                Value::Unknown
            }
        })
    }

    pub fn within(&mut self, region: Region, walk: impl FnOnce(&mut Self) -> Value) -> Value {
        let (outside, folders) = (self.knowledge.enter(region), self.context.folders.clone());
        let value = walk(self);
        self.knowledge.leave(&outside);
        self.context.folders = self.context.folders.union(&folders);
        value
    }

    /// Walks a script block in which `$_` is `item`.
    pub fn block(&mut self, script: &Script, region: Region, item: Value) -> Value {
        let outer = std::mem::replace(&mut self.item, item);
        let value = self.script(script, region);
        self.item = outer;
        value
    }

    pub fn statement(&mut self, statement: &Statement) -> Value {
        let span = statement.span();
        if !self.reader.descend(span) {
            return Value::Unknown;
        }
        let value = match self.shape(statement) {
            Some(shape) => self.evaluate(&shape, &statement.tokens),
            None => self.within(Region::Loop, |walker| {
                walker.unreadable(span, "is not PowerShell that can be read");
                // What can be read in it still counts.
                statement.tokens.iter().for_each(|token| drop(walker.token(token)));
                Value::Unknown
            }),
        };
        self.reader.ascend();
        value
    }

    fn shape(&mut self, statement: &Statement) -> Option<Rc<Shape>> {
        if matches!(statement.outline.as_str(), "c" | "$v") {
            return Some(Rc::new(Shape::Token(0)));
        } else if let Some(known) = self.shapes.get(&statement.outline) {
            return known.clone();
        } else if !self.reader.spend(PARSE_WORK * (1 + statement.tokens.len()), statement.span()) {
            return None;
        }
        let shape = shape::parse(statement).map(Rc::new);
        self.shapes.insert(statement.outline.clone(), shape.clone());
        shape
    }

    pub fn evaluate(&mut self, shape: &Shape, tokens: &[Token]) -> Value {
        let span = tokens.first().map(|token| token.span).unwrap_or_default();
        let nests = !matches!(shape, Shape::Token(_) | Shape::Clauses(_) | Shape::Chain(_) | Shape::Pipeline(_));
        if !self.reader.spend(30, span) || nests && !self.reader.descend(span) {
            return Value::Unknown;
        }
        let value = match shape {
            Shape::Clauses(range) => self.clauses(range, tokens),
            Shape::Chain(pipelines) => self.chain(pipelines, tokens),
            Shape::Pipeline(stages) => self.pipeline(stages, tokens),
            _ => self.expression(shape, tokens).unwrap_or_default(),
        };
        if nests {
            self.reader.ascend();
        }
        value
    }

    fn chain(&mut self, pipelines: &[Shape], tokens: &[Token]) -> Value {
        for pipeline in pipelines {
            self.within(Region::Branch, |walker| walker.evaluate(pipeline, tokens));
        }
        Value::Unknown
    }

    fn pipeline(&mut self, stages: &[Shape], tokens: &[Token]) -> Value {
        let mut flow = None;
        for (position, stage) in stages.iter().enumerate() {
            let token = if let Shape::Token(at) = stage { tokens.get(*at) } else { None };
            flow = match token.map(|token| (&token.kind, token.span)) {
                Some((Kind::Symbol(_), _)) => flow,
                Some((_, span)) if position > 2 * MAX_STAGES => {
                    self.reader.pass(Limit::Stages, span);
                    break;
                }
                Some((Kind::Command(command), _)) => Some(self.command(command, flow.as_ref())),
                _ if position == 0 => Some(self.evaluate(stage, tokens)),
                _ => Some(self.evaluate(stage, tokens)).map(|_| Value::Unknown),
            };
        }
        flow.unwrap_or_default()
    }

    fn clauses(&mut self, range: &Range<usize>, tokens: &[Token]) -> Value {
        let tokens = tokens.get(range.clone()).unwrap_or_default();
        let kinds: Vec<_> = tokens.iter().map(|token| &token.kind).collect();
        let keyword = if let Some(Kind::Symbol(keyword)) = kinds.first() { keyword.as_str() } else { "" };
        let region = match (keyword, kinds.as_slice()) {
            (_, [_, Kind::Each(name, list), Kind::Block(body)]) => return self.each(name, list, body),
            ("if" | "try" | "begin" | "end", _) => Region::Branch,
            ("function" | "filter" | "trap", _) => Region::Block,
            _ => Region::Loop,
        };
        if let Some(Kind::Name(name)) = kinds.get(1) {
            self.knowledge.set(&format!("function:{name}"), Value::Block);
        }
        let keeps_item = matches!(keyword, "if" | "for" | "while" | "do");
        self.within(region, |walker| {
            for token in tokens {
                match &token.kind {
                    Kind::Block(body) => {
                        let item = if keeps_item { walker.item.clone() } else { Value::Unknown };
                        walker.block(body, Region::Branch, item)
                    }
                    _ => walker.token(token),
                };
            }
            Value::Unknown
        })
    }

    fn each(&mut self, name: &str, list: &Script, body: &Script) -> Value {
        let list = self.script(list, Region::Branch);
        let span = body.first().map(Statement::span).unwrap_or_default();
        let unrolls = (1..=MAX_UNROLLED).contains(&list.items().len()) && self.knowledge.is_straight();
        for item in if unrolls { list.items() } else { &[Value::Unknown] } {
            let item = match item {
                Value::Output(_) => Value::any_text(),
                Value::Local => Value::Unknown,
                item => item.clone(),
            };
            self.within(Region::Loop, |walker| {
                walker.set_variable(name, item, span);
                walker.script(body, Region::Branch)
            });
        }
        Value::Unknown
    }

    pub fn parameters(&mut self, parameters: &[Parameter], span: Span) {
        for parameter in parameters {
            match parameter {
                Parameter::Type(name, span) => drop(self.convert(name, Value::Unknown, *span)),
                Parameter::Name(name) => self.lose_variable(name, span),
                Parameter::Value(value) => drop(self.statement(value)),
            }
        }
    }

    /// The context of what starts here, at whatever time this code runs.
    pub fn present(&mut self) -> Context {
        let mut context = self.context.clone();
        if !self.knowledge.holds(Fact::Folder) {
            context.folders = context.folders.union(&Folders::unknown());
        }
        if !self.knowledge.holds(Fact::Environment) {
            context.environment.loader = true;
        }
        context
    }

    pub fn change_folder(&mut self, target: &Arg) {
        let folders = &self.context.folders;
        self.context.folders = folders.enter(target).union(&folders.as_fallback());
        if self.knowledge.is_straight() {
            self.knowledge.change(Fact::Folder)
        } else {
            self.knowledge.revoke(Fact::Folder)
        }
    }
}
