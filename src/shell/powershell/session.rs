//! Cmdlets that change the session's variables, aliases and functions, by name or as items on a drive.

use super::binding::Bound;
use super::knowledge::Fact;
use super::walk::Walker;
use crate::shell::arg::{Arg, has_holes};
use crate::shell::{DoubtKind, Span, Touch, Value};

impl Walker<'_, '_> {
    /// Such as `-OutVariable`, which sets one.
    pub fn note_variables(&mut self, bound: &Bound) {
        for (_, value, span) in bound.values.iter().filter(|(name, ..)| name.ends_with("Variable")) {
            self.lose_named(&Arg::new(value.text().trim_start_matches('+'), *span));
        }
        if bound.call.hidden.is_some() {
            self.knowledge.revoke(Fact::Variables);
        }
    }

    pub fn lose_named(&mut self, name: &Arg) {
        if has_holes(&name.text) || name.text.contains(['*', '?', '[', '`']) {
            self.unreadable(name.span, "sets a variable whose name is known only at run time");
        } else {
            self.lose_variable(&name.text.to_lowercase(), name.span);
        }
    }

    /// The name no longer runs what it did.
    pub fn redefine(&mut self, name: &str, span: Span) {
        let name = name.rsplit(':').next().unwrap_or(name).to_lowercase();
        if matches!(name.as_str(), "out-default" | "prompt") {
            self.unreadable(span, "replaces a command that PowerShell runs by itself");
        }
        // `x` also finds `Get-x`.
        self.knowledge.revoke(Fact::Command(name.trim_start_matches("get-").to_owned()));
        self.knowledge.revoke(Fact::Command(name));
    }

    /// Follows what an invocation does to the session's drives. `yields` if it passes on what it finds there.
    pub fn note_drives(&mut self, index: usize, yields: bool) {
        let paths = self.reader.reading.invocations.get(index).map(|invocation| invocation.paths.clone());
        for path in paths.unwrap_or_default() {
            let (Value::Literal(text) | Value::Glob(text) | Value::Unknown { prefix: text, .. }) = &path.path;
            let (drive, name) = text.split_once(':').unwrap_or_default();
            let name =
                Some(name.trim_start_matches('/')).filter(|name| !name.is_empty() && path.path.literal().is_some());
            let is_session = matches!(drive, "/FUNCTION" | "/ALIAS" | "/VARIABLE");
            if !matches!(path.touch, Touch::Write | Touch::Delete) {
                if yields && (is_session || matches!(path.path, Value::Unknown { .. })) {
                    self.knowledge.revoke(Fact::NoOutsideCode);
                }
                continue;
            }
            match (drive, name) {
                ("/ENV", _) => self.knowledge.revoke(Fact::Environment),
                ("/VARIABLE", Some(name)) => self.lose_named(&Arg::new(name, path.span)),
                ("/ALIAS" | "/FUNCTION", Some(name)) => {
                    self.reader.doubt(DoubtKind::Foreign, path.span, "changes what a name runs", Some(index));
                    self.redefine(name, path.span);
                }
                _ if is_session => self.unreadable(path.span, "changes what a name runs or holds"),
                _ => {}
            }
        }
    }
}
