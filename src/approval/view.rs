//! What an approver is shown, as data for any front end. Nothing is cut off, and every piece is safe to show.

use std::ops::Range;
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

use crate::policy::{Decision, Verdict};
use crate::shell::Origin;
use crate::store::approvals::{Evidence, Input, Item, Passage, State};
use crate::store::audit::{Entry, word};
use crate::text::visible;

/// A summary shortens a longer request, and says so.
const SUMMARY_CHARACTERS: usize = 100;

#[derive(Debug, Serialize)]
pub struct Field {
    pub label: &'static str,
    pub kind: Kind,
    pub lines: Vec<Vec<Piece>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// Gatehouse's own words.
    Fact,
    Warning,
    /// The caller's text, which must be set apart so that it cannot pass for a fact.
    Quoted,
}

#[derive(Debug, PartialEq, Eq, Serialize)]
pub struct Piece {
    pub text: String,
    /// This is what needs the approval.
    pub marked: bool,
}

/// What to keep of a decision, to show it later.
pub fn evidence(decision: &Decision, input: Input) -> Evidence {
    let reading = &decision.reading;
    let passage =
        |source: &crate::shell::Source| Passage { origin: source.origin, text: source.text.clone(), marks: Vec::new() };
    let mut passages: Vec<Passage> = reading.sources.iter().map(passage).collect();
    let (mut reasons, mut seen) = (Vec::new(), std::collections::HashSet::new());
    for reason in decision.reasons.iter().filter(|reason| reason.verdict > Verdict::Allow) {
        let invocation = reason.invocation.and_then(|index| reading.invocations.get(index));
        if let Some(span) = invocation.map(|invocation| invocation.span).or(reason.span)
            && let Some(passage) = passages.get_mut(span.source)
        {
            passage.marks.push(span.start..span.end);
        }
        if seen.insert(&reason.text) {
            reasons.push(reason.to_string());
        }
    }
    // Nested code can be read where it stands, so it is repeated only to be marked.
    passages.retain(|passage| passage.origin != Origin::Nested || !passage.marks.is_empty());
    Evidence { reasons, passages, input }
}

/// Everything that an approval would bind. The caller's reason comes after what runs, so it cannot push that away.
pub fn view(item: &Item, evidence: Option<&Evidence>) -> Vec<Field> {
    let entry = &item.request.entry;
    let text = |field: &Option<String>| field.clone().unwrap_or_default();
    let state = match item.state_at(Timestamp::now()) {
        State::Pending => format!("pending, {} left", time_left(item.expires)),
        state => word(&state),
    };
    let passages = evidence.map_or(&[][..], |evidence| &evidence.passages);
    let mut fields = Fields::default();
    fields.add("Request", Kind::Fact, &format!("{} ({state})", item.id));
    fields.add(
        "Caller",
        Kind::Fact,
        &format!("{} (owner {}), from {}", text(&entry.caller), text(&entry.owner), text(&entry.from)),
    );
    fields.add("Where", Kind::Fact, &format!("{}, by {}", place(entry), text(&entry.tool)));
    fields.add_code("Command", &text(&entry.command), passages);
    fields.add_line("Target", &text(&entry.target));
    for (name, value) in &entry.env {
        fields.add_line("Variable", &format!("{name}={value}"));
    }
    match evidence.map(|evidence| &evidence.input) {
        None => fields.add_code("Input", &text(&entry.script), passages),
        Some(Input::None) => {}
        Some(Input::Text(input)) => fields.add_code("Input", input, passages),
        Some(Input::Binary { bytes, sha256 }) => {
            fields.add("Input", Kind::Warning, &format!("{bytes} bytes that are not text, SHA-256 {sha256}"));
        }
        Some(Input::Unseen) if entry.terminal => {
            fields.add("Input", Kind::Warning, "UNSEEN: a terminal, at which anything can be typed");
        }
        Some(Input::Unseen) => {
            fields.add("Input", Kind::Warning, "UNSEEN: it has not ended, so the command may be sent anything");
        }
    }
    for Passage { origin, text, marks } in passages {
        match origin {
            Origin::Decoded => fields.push("Decoded", Kind::Quoted, marked_lines(text, marks)),
            Origin::Nested => fields.push("Nested", Kind::Quoted, marked_lines(text, marks)),
            Origin::Command | Origin::Stdin => {}
        }
    }
    fields.add_line("Reason", &text(&entry.reason));
    for reason in evidence.map_or(&entry.reasons, |evidence| &evidence.reasons) {
        fields.add("Held for", Kind::Fact, reason);
    }
    fields.add("Decided by", Kind::Fact, &text(&item.decided_by));
    fields.add("Grant", Kind::Fact, &text(&item.grant));
    fields.add_line("Note", &text(&item.note));
    fields.0
}

#[derive(Default)]
struct Fields(Vec<Field>);

impl Fields {
    fn add(&mut self, label: &'static str, kind: Kind, text: &str) {
        let line = (!text.is_empty()).then(|| vec![Piece { text: visible(text).into_owned(), marked: false }]);
        self.push(label, kind, line.into_iter().collect());
    }

    fn add_line(&mut self, label: &'static str, text: &str) {
        self.add(label, Kind::Quoted, text);
    }

    /// The text is the one that will run. A passage lends it marks only if it is that very text.
    fn add_code(&mut self, label: &'static str, text: &str, passages: &[Passage]) {
        let marks = passages.iter().find(|passage| passage.text == text).map(|passage| passage.marks.as_slice());
        self.push(label, Kind::Quoted, marked_lines(text, marks.unwrap_or_default()));
    }

    fn push(&mut self, label: &'static str, kind: Kind, lines: Vec<Vec<Piece>>) {
        self.0.extend((!lines.is_empty()).then_some(Field { label, kind, lines }));
    }
}

fn marked_lines(text: &str, marks: &[Range<usize>]) -> Vec<Vec<Piece>> {
    let mut marks = marks.to_vec();
    marks.sort_by_key(|mark| mark.start);
    let (mut marks, mut marked_until) = (marks.into_iter().peekable(), 0);
    let (mut lines, mut line) = (Vec::new(), Vec::<Piece>::new());
    for (at, character) in text.char_indices() {
        while let Some(mark) = marks.next_if(|mark| mark.start <= at) {
            marked_until = marked_until.max(mark.end);
        }
        let marked = at < marked_until;
        match line.last_mut() {
            _ if character == '\n' => lines.push(std::mem::take(&mut line)),
            Some(piece) if piece.marked == marked => piece.text.push(character),
            _ => line.push(Piece { text: character.into(), marked }),
        }
    }
    lines.extend((!line.is_empty()).then_some(line));
    lines.iter_mut().flatten().for_each(|piece| piece.text = visible(&piece.text).into_owned());
    lines
}

pub fn place(entry: &Entry) -> String {
    format!("{}@{}", entry.account.as_deref().unwrap_or_default(), entry.host.as_deref().unwrap_or_default())
}

/// One short line that says what it leaves out. It is the caller's text, unescaped.
pub fn summary(entry: &Entry) -> String {
    let mut subject = entry.subject().chars();
    let mut summary: String = subject.by_ref().take(SUMMARY_CHARACTERS).collect();
    if let more @ 1.. = subject.count() {
        summary += &format!(" [and {more} more characters]");
    }
    if entry.script.is_some() {
        summary += " [with a script]";
    }
    summary
}

/// To the nearest second, as in `9m 55s`.
pub fn time_left(until: Timestamp) -> String {
    let seconds = until.duration_since(Timestamp::now()).as_secs_f64().max(0.0).round();
    humantime::format_duration(Duration::from_secs_f64(seconds)).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marks_never_change_the_text_wherever_they_fall() {
        let mut random = fastrand::Rng::with_seed(1);
        let alphabet = ['a', ' ', '\n', 'é', '日', '\u{202E}', '\x1b', '⟨'];
        for _ in 0..500 {
            let text: String = (0..random.usize(..30)).map(|_| random.choice(alphabet).unwrap()).collect();
            let marks: Vec<_> = (0..random.usize(..4)).map(|_| random.usize(..60)..random.usize(..60)).collect();
            let joined = |line: &Vec<Piece>| line.iter().map(|piece| piece.text.as_str()).collect::<String>();
            let shown: Vec<String> = marked_lines(&text, &marks).iter().map(joined).collect();
            assert_eq!(shown, text.split_terminator('\n').map(visible).collect::<Vec<_>>());
        }
        let line = marked_lines("ls; rm x", &[4..8, 4..6]).remove(0);
        assert_eq!(line, [Piece { text: "ls; ".into(), marked: false }, Piece { text: "rm x".into(), marked: true }]);
    }
}
