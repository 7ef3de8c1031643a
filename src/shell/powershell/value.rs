//! What an expression is known to yield.

use std::rc::Rc;

use crate::shell::Span;
use crate::shell::arg::{ANY, Arg, FOUND};
use crate::shell::context::Stream;

#[derive(Clone, Debug, Default)]
pub enum Value {
    Null,
    Bool(bool),
    /// One number, date or the like, as it would be shown.
    Number(String),
    /// One string, perhaps with holes.
    Text(String),
    /// Files that a search found, or their paths.
    Files(Rc<Arg>),
    /// The lines that a program printed.
    Output(Stream),
    /// It holds no lists.
    List(Rc<[Value]>),
    Table(Rc<[(String, Value)]>),
    /// A collection or record in memory, of unknown content.
    Local,
    /// A script block, which has been read.
    Block,
    #[default]
    Unknown,
}

impl Value {
    pub fn any_text() -> Self {
        Value::Text(ANY.into())
    }

    pub fn any_number() -> Self {
        Value::Number(ANY.into())
    }

    pub fn list(items: impl IntoIterator<Item = Value>) -> Self {
        let flat = |item| if matches!(item, Value::List(_)) { Value::Unknown } else { item };
        Value::List(items.into_iter().map(flat).collect())
    }

    pub fn items(&self) -> &[Value] {
        match self {
            Value::List(items) => items,
            single => std::slice::from_ref(single),
        }
    }

    /// Roughly the bytes that using it takes.
    pub fn weight(&self) -> usize {
        match self {
            Value::Text(text) | Value::Number(text) => 20 + text.len(),
            Value::List(items) => items.iter().map(|item| 100 + item.weight()).sum(),
            Value::Table(entries) => entries.iter().map(|(key, value)| 500 + key.len() + value.weight()).sum(),
            Value::Files(files) => {
                files.found.iter().flat_map(|found| &found.roots).map(|root| 200 + root.text.len()).sum()
            }
            _ => 0,
        }
    }

    /// As a string would show it.
    pub fn text(&self) -> String {
        match self {
            Value::Null => String::new(),
            Value::Bool(truth) => if *truth { "True" } else { "False" }.to_owned(),
            Value::Number(text) | Value::Text(text) => text.clone(),
            Value::Output(stream) => match stream.known().map(|known| known.text.trim_end_matches('\n')) {
                Some(line) if !line.contains(['\n', '\r', FOUND]) => line.to_owned(),
                _ => ANY.into(),
            },
            _ => ANY.into(),
        }
    }

    /// As one word, or as an unknown number of them.
    pub fn arg(&self, span: Span) -> Arg {
        match self {
            Value::Files(files) => Arg { span, splits: true, ..Arg::clone(files) },
            Value::Bool(_) | Value::Number(_) | Value::Text(_) => Arg::new(self.text(), span),
            _ => Arg { splits: true, ..Arg::new(self.text(), span) },
        }
    }

    /// As a program's input.
    pub fn stream(&self, span: Span) -> Stream {
        match self {
            Value::Output(stream) => stream.clone(),
            _ if self.items().iter().all(|item| matches!(item, Value::Text(_) | Value::Number(_))) => {
                Stream::text(Arg::new(self.items().iter().map(|line| line.text() + "\n").collect::<String>(), span))
            }
            _ => Stream::Unknown,
        }
    }

    pub fn is_text(&self) -> bool {
        self.items().iter().all(|item| matches!(item, Value::Text(_) | Value::Output(_)))
    }

    /// Changing it changes nothing outside the session.
    pub fn is_local(&self) -> bool {
        matches!(self, Value::List(_) | Value::Table(_) | Value::Local)
    }

    pub fn may_be_code(&self) -> bool {
        match self {
            Value::List(items) => items.iter().any(Value::may_be_code),
            Value::Table(entries) => entries.iter().any(|(_, value)| value.may_be_code()),
            other => matches!(other, Value::Unknown | Value::Local | Value::Output(_)),
        }
    }
}
