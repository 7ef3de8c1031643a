//! PowerShell text as tokens. Brackets, strings and whole commands are one token each, and hold their own.

use crate::shell::Span;

pub type Script = Vec<Statement>;

#[derive(Debug, Default)]
pub struct Statement {
    /// The tokens, each in the one spelling that tree-sitter is known to read rightly.
    pub outline: String,
    pub tokens: Vec<Token>,
}

#[derive(Debug)]
pub struct Token {
    pub kind: Kind,
    pub span: Span,
    /// Where it starts in the outline.
    pub at: usize,
}

/// Names of variables, types, members, operators and keywords are in lower case.
#[derive(Debug)]
pub enum Kind {
    Command(Command),
    Variable(String),
    Number(String),
    Text(Vec<Part>),
    Type(String),
    /// An operator or a keyword.
    Symbol(String),
    /// Of a member or a function.
    Name(String),
    /// `(…)`, `$(…)`, an index, or the head of a loop.
    Group(Script),
    Array(Script),
    Block(Script),
    Table(Vec<(Statement, Statement)>),
    Arguments(Vec<Statement>),
    Parameters(Vec<Parameter>),
    /// `($name in …)`.
    Each(String, Script),
    /// To this file, or else to another stream.
    Redirection(Option<Box<Word>>),
}

#[derive(Debug)]
pub enum Part {
    Plain(String),
    Variable(String),
    Code(Script),
}

#[derive(Debug)]
pub enum Parameter {
    Type(String, Span),
    Name(String),
    Value(Statement),
}

#[derive(Debug)]
pub struct Command {
    /// What follows `&` or `.`, if there is one.
    pub name: Word,
    pub words: Vec<Word>,
    pub redirections: Vec<Word>,
}

#[derive(Debug)]
pub struct Word {
    pub form: Form,
    pub span: Span,
}

#[derive(Debug)]
pub enum Form {
    /// It starts with no quote. `quoted` if a part of it is, which keeps wildcards from being expanded.
    Bare {
        parts: Vec<Part>,
        quoted: bool,
    },
    Expression(Statement),
    List(Vec<Word>),
    /// `-Name` as typed, or `-Name:value`.
    Parameter(String, Option<Box<Word>>),
    Splat(String),
    /// What follows `--%`.
    Verbatim(String),
}

impl Statement {
    pub fn push(&mut self, spelling: &str, kind: Kind, span: Span) {
        let at = self.outline.len() + spelling.len() - spelling.trim_start().len();
        self.outline.push_str(spelling);
        self.tokens.reserve_exact(usize::from(self.tokens.is_empty()));
        self.tokens.push(Token { kind, span, at });
    }

    pub fn span(&self) -> Span {
        let first = self.tokens.first().map(|token| token.span).unwrap_or_default();
        Span { end: self.tokens.last().map_or(first.end, |token| token.span.end), ..first }
    }

    pub fn only(&self) -> Option<&Token> {
        self.tokens.first().filter(|_| self.tokens.len() == 1)
    }
}

impl Word {
    pub fn block(&self) -> Option<&Script> {
        match &self.form {
            Form::Expression(statement) => match &statement.only()?.kind {
                Kind::Block(script) => Some(script),
                _ => None,
            },
            Form::Parameter(_, value) => value.as_ref()?.block(),
            _ => None,
        }
    }
}
