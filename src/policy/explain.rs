//! A decision for people to read, and for scripts.

use std::fmt::Write;

use serde::Serialize;

use super::{Decision, Layer, Reason, Verdict};
use crate::shell::{Effect, Invocation, Origin, Reading, Span};
use crate::text::visible;

/// Deeper invocations are indented no further, and say how deep they are.
const MAX_INDENT: usize = 12;
/// A longer invocation is shortened in the tree. The texts below the tree are always whole.
const MAX_NODE_BYTES: usize = 400;

/// One line of `gatehouse check --batch`.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    pub verdict: Verdict,
    pub effect: Effect,
    pub opaque: bool,
    /// None for a word known only at run time.
    pub commands: Vec<Vec<Option<String>>>,
    pub reasons: Vec<ReportedReason>,
}

#[derive(Clone, Debug, Serialize)]
pub struct ReportedReason {
    pub verdict: Verdict,
    pub layer: Layer,
    pub rule: String,
    pub text: String,
}

impl From<&Decision> for Report {
    fn from(Decision { verdict, opaque, reasons, reading, .. }: &Decision) -> Self {
        let argv = |invocation: &Invocation| {
            invocation.words.iter().map(|word| word.value.literal().map(str::to_owned)).collect()
        };
        let report = |Reason { verdict, layer, rule, text, .. }: &Reason| ReportedReason {
            verdict: *verdict,
            layer: *layer,
            rule: rule.clone(),
            text: text.clone(),
        };
        Self {
            verdict: *verdict,
            effect: reading.effect(),
            opaque: *opaque,
            commands: reading.invocations.iter().map(argv).collect(),
            reasons: reasons.iter().map(report).collect(),
        }
    }
}

/// The verdict, the command as a tree with the reasons, and every text that would run. Safe for a terminal.
pub fn explain(decision: &Decision) -> String {
    let Decision { verdict, reading, reasons, opaque, .. } = decision;
    let mut out = format!("{verdict}{}\n", if *opaque { " (opaque: not all of it could be read)" } else { "" });
    let mut about: Vec<Vec<&Reason>> = vec![Vec::new(); reading.invocations.len()];
    let mut general = Vec::new();
    for reason in reasons {
        reason.invocation.and_then(|index| about.get_mut(index)).unwrap_or(&mut general).push(reason);
    }
    let mut shortened = false;
    for (index, depth) in in_tree_order(reading) {
        let (Some(invocation), Some(reasons)) = (reading.invocations.get(index), about.get(index)) else { continue };
        let indent = "   ".repeat(depth.min(MAX_INDENT));
        let mark = reasons.iter().filter(|reason| reason.verdict > Verdict::Allow).find_map(|reason| reason.span);
        let deep = if depth > MAX_INDENT { format!(", {depth} deep") } else { String::new() };
        let elevated = if invocation.elevated { ", elevated" } else { "" };
        shortened |= reading.text(invocation.span).len() > MAX_NODE_BYTES;
        let _ = writeln!(
            out,
            "{indent}└─ {}  [{}{elevated}{deep}]",
            marked(reading, invocation.span, mark),
            invocation.effect
        );
        let is_stopped = reasons.iter().any(|reason| reason.verdict > Verdict::Allow);
        for reason in reasons.iter().filter(|reason| !is_stopped || reason.verdict > Verdict::Allow) {
            let _ = writeln!(out, "{indent}   · {}", line(reason));
        }
    }
    for reason in general {
        let _ = writeln!(out, "· {}", line(reason));
    }
    for source in &reading.sources {
        let title = match source.origin {
            Origin::Command if shortened || *opaque => "The whole command",
            Origin::Decoded => "Decoded text",
            Origin::Stdin => "Script on standard input",
            Origin::Command | Origin::Nested => continue,
        };
        let _ = writeln!(out, "{title}:");
        for text in source.text.split_terminator('\n') {
            let _ = writeln!(out, "  │ {}", visible(text));
        }
    }
    out
}

/// Each invocation's index and depth, with children straight after their wrapper.
fn in_tree_order(reading: &Reading) -> Vec<(usize, usize)> {
    let mut children: Vec<Vec<usize>> = vec![Vec::new(); reading.invocations.len()];
    let mut pending = Vec::new();
    for (index, invocation) in reading.invocations.iter().enumerate().rev() {
        match invocation.parent.filter(|&parent| parent < index).and_then(|parent| children.get_mut(parent)) {
            Some(siblings) => siblings.push(index),
            None => pending.push((index, 0)),
        }
    }
    let mut order = Vec::new();
    while let Some((index, depth)) = pending.pop() {
        order.push((index, depth));
        pending.extend(children.get(index).into_iter().flatten().map(|&child| (child, depth + 1)));
    }
    order
}

/// The text of `whole`, with `mark` in brackets that `visible` keeps a caller from forging.
fn marked(reading: &Reading, whole: Span, mark: Option<Span>) -> String {
    let text = reading.text(whole);
    let (shown, rest) = text.split_at(text.floor_char_boundary(MAX_NODE_BYTES));
    let more = if rest.is_empty() { String::new() } else { format!(" ⟨{} more bytes, shown below⟩", rest.len()) };
    let parts = mark.filter(|mark| mark.source == whole.source).and_then(|mark| {
        let (before, rest) = shown.split_at_checked(mark.start.checked_sub(whole.start)?)?;
        Some((before, rest.split_at_checked(mark.end.checked_sub(mark.start)?)?))
    });
    match parts {
        Some((before, (word, after))) => format!("{}⟨⟨{}⟩⟩{}{more}", visible(before), visible(word), visible(after)),
        None => format!("{}{more}", visible(shown)),
    }
}

fn line(reason: &Reason) -> String {
    format!("{}: {}", reason.verdict, visible(&reason.to_string()))
}
