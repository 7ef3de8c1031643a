//! Command text to the invocations that it would start, and their effects. No I/O.

mod reading;

pub use reading::*;

/// No program has a grammar.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct Grammars;

impl Grammars {
    pub fn builtin() -> Self {
        Self
    }

    pub fn with(files: Vec<(String, String)>) -> Result<Self, String> {
        files.first().map_or(Ok(Self), |(name, _)| Err(format!("{name}: grammars cannot be read")))
    }

    pub fn is_builtin(&self) -> bool {
        true
    }

    pub fn knows(&self, _: &str) -> bool {
        false
    }
}

/// Every command is unreadable.
pub fn read(subject: &Subject, _: &Grammars) -> Reading {
    let cause =
        Cause { span: Span { source: 0, start: 0, end: subject.text.len() }, text: "cannot be read".to_owned() };
    Reading {
        sources: vec![Source { text: subject.text.clone(), origin: Origin::Command }],
        doubts: vec![Doubt { kind: DoubtKind::Unreadable, cause, invocation: None }],
        ..Reading::default()
    }
}

pub fn read_argv(_: &[String], subject: &Subject, grammars: &Grammars) -> Reading {
    read(subject, grammars)
}

pub const MAX_COMMAND_BYTES: usize = 128 << 10;
pub const MAX_SCRIPT_BYTES: usize = 1 << 20;

pub fn canonical(_: &[String], _: &Grammars) -> Option<(String, Canonical)> {
    Default::default()
}
