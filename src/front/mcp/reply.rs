//! What a tool answers. Bytes from a host are kept apart from Gatehouse's own words until they pass the outlet.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::outlet::Outlet;
use crate::ssh::refusal::{Refusal, Status};

/// How many of a host's bytes one result carries. Clients cut results off at about 25,000 tokens.
pub(super) const MAX_RESULT_BYTES: usize = 48 << 10;

/// An error is a call that did not do what it was asked to.
pub(super) type Answer = Result<Reply, Reply>;

#[derive(Clone, Default)]
pub(super) struct Reply(Vec<(&'static str, Part)>);

#[derive(Clone)]
enum Part {
    Own(Value),
    Host(Vec<u8>, Encoding),
    List(Vec<Reply>),
    Png(Vec<u8>),
}

/// A reply that has passed the outlet.
pub(super) struct Shown {
    pub fields: Map<String, Value>,
    pub png: Option<Vec<u8>>,
}

/// `base64` gives the exact bytes, but for masked secrets.
#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum Encoding {
    #[default]
    Text,
    Base64,
}

impl Reply {
    pub fn new(outcome: &str) -> Reply {
        Reply::default().with("outcome", outcome)
    }

    /// The arguments make no sense, or pass a limit.
    pub fn invalid(message: impl Into<String>) -> Reply {
        Reply::new("invalid").with("message", message.into())
    }

    /// The call was allowed, and then went wrong.
    pub fn failed(message: impl Into<String>) -> Reply {
        Reply::new("failed").with("message", message.into())
    }

    /// Adds a value of Gatehouse's own. A `None` is left out.
    pub fn with(mut self, name: &'static str, value: impl Serialize) -> Reply {
        let value = serde_json::to_value(value).ok().filter(|value| !value.is_null());
        self.0.extend(value.map(|value| (name, Part::Own(value))));
        self
    }

    /// Adds text that a host chose.
    pub fn with_host_text(self, name: &'static str, bytes: impl Into<Vec<u8>>) -> Reply {
        self.with_host_bytes(name, bytes, Encoding::Text)
    }

    pub fn with_host_bytes(mut self, name: &'static str, bytes: impl Into<Vec<u8>>, encoding: Encoding) -> Reply {
        self.0.push((name, Part::Host(bytes.into(), encoding)));
        self
    }

    pub fn with_list(mut self, name: &'static str, replies: Vec<Reply>) -> Reply {
        self.0.push((name, Part::List(replies)));
        self
    }

    /// Adds a picture, beside the fields.
    pub fn with_png(mut self, png: Vec<u8>) -> Reply {
        self.0.push(("screenshot", Part::Png(png)));
        self
    }

    pub fn show(self, outlet: &mut Outlet) -> Shown {
        let (mut fields, mut png) = (Map::new(), None);
        for (name, part) in self.0 {
            let mut add = |suffix: &str, value: Value| drop(fields.insert(format!("{name}{suffix}"), value));
            if let Part::Host(bytes, _) | Part::Png(bytes) = &part {
                outlet.witness(bytes);
            }
            match part {
                Part::Own(value) => add("", value),
                Part::Png(bytes) => png = Some(bytes),
                Part::List(replies) => add("", replies.into_iter().map(|reply| reply.show(outlet).fields).collect()),
                Part::Host(bytes, Encoding::Base64) => add("_base64", outlet.show(&bytes, Encoding::Base64).into()),
                Part::Host(bytes, Encoding::Text) => match (not_text(&bytes), bytes.len()) {
                    (0, _) => add("", outlet.show(&bytes, Encoding::Text).into()),
                    (_, all) if is_binary(&bytes) => {
                        add("_binary", format!("{all} bytes that are not text, and are not shown").into());
                    }
                    (some, _) => {
                        add("", outlet.show(&bytes, Encoding::Text).into());
                        add("_inexact", format!("{some} bytes are not UTF-8, and are shown as U+FFFD").into());
                    }
                },
            }
        }
        Shown { fields, png }
    }
}

impl From<Refusal> for Reply {
    fn from(refusal: Refusal) -> Reply {
        let outcome = match refusal.status {
            Status::Unavailable => "unavailable",
            Status::NotApproved => "not_approved",
            Status::NeedsConfirm => "needs_confirm",
            Status::Denied => "denied",
        };
        Reply::new(outcome).with("message", refusal.lines.join("\n"))
    }
}

/// How many of the bytes are not UTF-8.
pub(super) fn not_text(bytes: &[u8]) -> usize {
    bytes.utf8_chunks().map(|chunk| chunk.invalid().len()).sum()
}

/// Text in an older encoding has neither NULs nor so many bytes beyond ASCII.
fn is_binary(bytes: &[u8]) -> bool {
    bytes.contains(&0) || not_text(bytes) * 3 > bytes.len()
}

/// The bytes without a last character whose rest is still to come.
pub(super) fn whole_characters(bytes: &[u8]) -> &[u8] {
    let tail = bytes.utf8_chunks().last().map(|chunk| chunk.invalid()).unwrap_or_default();
    let is_unfinished = str::from_utf8(tail).is_err_and(|error| error.error_len().is_none());
    bytes.strip_suffix(tail).filter(|rest| is_unfinished && !rest.is_empty()).unwrap_or(bytes)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn bytes_that_are_not_text_are_never_passed_off_as_text() {
        let shown = |bytes: &[u8], encoding| {
            Value::from(
                Reply::default().with_host_bytes("out", bytes, encoding).show(&mut Outlet::new(vec![]).unwrap()).fields,
            )
        };
        assert_eq!(shown("日本\0".as_bytes(), Encoding::Text), json!({ "out": "日本\0" }));
        let inexact =
            json!({ "out": "caf\u{FFFD} noir", "out_inexact": "1 bytes are not UTF-8, and are shown as U+FFFD" });
        assert_eq!(shown(b"caf\xe9 noir", Encoding::Text), inexact);
        let binary = json!({ "out_binary": "7 bytes that are not text, and are not shown" });
        assert_eq!(shown(b"\x7fELF\0\0\xff", Encoding::Text), binary);
        assert_eq!(shown(b"\0\xff", Encoding::Base64), json!({ "out_base64": "AP8=" }));
    }

    #[test]
    fn a_page_ends_between_characters_but_is_never_left_empty() {
        let text = "a日".as_bytes();
        assert_eq!([&text[..3], text, &text[1..3]].map(whole_characters), [b"a", text, &text[1..3]]);
    }
}
