//! Lays the live queue out. Whatever does not fit is wrapped, or is announced as left out.

use ratatui_core::buffer::Buffer;
use ratatui_core::layout::Rect;
use ratatui_core::style::{Style, Stylize};
use ratatui_core::text::{Line, Span};
use ratatui_core::widgets::Widget;

use super::state::{Detail, Form, Mode, Reach, State};
use crate::approval::view::{Field, Kind, Piece, place, summary, time_left};
use crate::store::approvals::Item;
use crate::text::visible;

const SMALLEST: (u16, u16) = (30, 10);
/// A narrower terminal has each label above its value.
const WIDTH_FOR_LABELS: u16 = 60;
const LABEL_COLUMNS: usize = 10;
/// So many ids are named in a form. More are counted.
const MAX_NAMED: usize = 4;
const MARKED: Style = Style::new().yellow().bold().underlined();

pub(super) fn draw(state: &mut State, person: &str, buffer: &mut Buffer) {
    let Rect { width, height, .. } = buffer.area;
    let rows = if width < SMALLEST.0 || height < SMALLEST.1 {
        wrap(&[format!("The queue needs {}x{}.", SMALLEST.0, SMALLEST.1).into()], width.into())
    } else {
        let read = state.read.len();
        let first = rows(state, person, width, height.into());
        // The foot says what is unread, which drawing may just have changed.
        if state.read.len() == read { first } else { rows(state, person, width, height.into()) }
    };
    for (row, area) in rows.iter().zip(buffer.area.rows()) {
        row.render(area, buffer);
    }
}

fn rows(state: &mut State, person: &str, width: u16, height: usize) -> Vec<Line<'static>> {
    let mut rows = vec![heading(state, person, width.into())];
    let mut foot = foot(state, width.into());
    // The end of a form is where one types.
    foot.drain(..foot.len().saturating_sub(height - 5));
    let listed = state.items.len().min(((height - foot.len() - 3) / 4).max(1));
    let first = state.position().unwrap_or_default().saturating_sub(listed / 2).min(state.items.len() - listed);
    rows.extend(state.items.iter().skip(first).take(listed).map(|item| list_row(item, state, width.into())));
    match (state.position().and_then(|at| Some((at, state.items.get(at)?))), &mut state.detail) {
        (Some((at, item)), Some(detail)) => {
            let title = format!("{}, {} left ({}/{})", item.id, time_left(item.expires), at + 1, state.items.len());
            rows.push(rule(&title, width.into()).bold());
            let (page, below) = page(detail, width, height - rows.len() - foot.len() - 1);
            if below == 0 {
                state.read.insert(item.id.clone());
            }
            rows.extend(page);
            rows.push(match (below, detail.top) {
                (0, 0) => rule("", width.into()).dim(),
                (0, above) => rule(&format!("{above} lines above: PgUp"), width.into()).yellow(),
                _ => rule(&format!("{below} MORE LINES: PgDn"), width.into()).yellow().bold(),
            });
        }
        _ => rows.extend(wrap(&["Nothing is waiting for approval.".into()], width.into())),
    }
    rows.resize(height - foot.len(), Line::default());
    rows.extend(foot);
    rows
}

fn heading(state: &State, person: &str, width: usize) -> Line<'static> {
    let counted = |count: usize, what| if count == 0 { String::new() } else { format!(", {count} {what}") };
    let counts = counted(state.selected.len(), "selected") + &counted(state.pauses, "PAUSED");
    shortened(format!(" {} waiting{counts} | Gatehouse: {person}", state.items.len()), width).reversed()
}

fn list_row(item: &Item, state: &State, width: usize) -> Line<'static> {
    let (entry, is_current) = (&item.request.entry, state.current.as_ref() == Some(&item.id));
    let (cursor, tick) =
        (if is_current { '>' } else { ' ' }, if state.selected.contains(&item.id) { '*' } else { ' ' });
    let (caller, place) = (entry.caller.as_deref().unwrap_or_default(), place(entry));
    let text = format!("{cursor}{tick} {}  {caller}  {place}  {}", item.id, summary(entry));
    let row = shortened(visible(&text).into_owned(), width);
    if is_current { row.cyan().bold() } else { row }
}

/// The rows of the item that are in sight, and how many are below them.
fn page(detail: &mut Detail, width: u16, height: usize) -> (Vec<Line<'static>>, usize) {
    if detail.rows.0 != width {
        detail.rows = (width, detail.fields.iter().flat_map(|field| field_rows(field, width)).collect());
    }
    let all = &detail.rows.1;
    (detail.page, detail.top) = (height, detail.top.min(all.len().saturating_sub(height)));
    let mut page: Vec<_> = all.iter().skip(detail.top).take(height).cloned().collect();
    page.resize(height, Line::default());
    (page, all.len().saturating_sub(detail.top + height))
}

/// A caller's text has a bar before each of its lines, and a dotted one where a line goes on.
fn field_rows(Field { label, kind, lines }: &Field, width: u16) -> Vec<Line<'static>> {
    let indent = if width < WIDTH_FOR_LABELS { 0 } else { LABEL_COLUMNS };
    let mut rows = Vec::from_iter((indent == 0).then(|| Line::from(*label).dim()));
    let style = if *kind == Kind::Warning { Style::new().red().bold() } else { Style::new() };
    for line in lines {
        let span = |Piece { text, marked }: &Piece| Span::styled(text.clone(), if *marked { MARKED } else { style });
        let (spans, room): (Vec<_>, _) = (line.iter().map(span).collect(), usize::from(width) - indent - 2);
        let wrapped = if *kind == Kind::Quoted { wrap_exactly(&spans, room) } else { wrap(&spans, room) };
        for (part, row) in wrapped.into_iter().enumerate() {
            let gutter = match (kind, part) {
                (Kind::Quoted, 0) => "│ ",
                (Kind::Quoted, _) => "┊ ",
                _ => "  ",
            };
            let margin = format!("{:indent$}{gutter}", if rows.is_empty() { label } else { "" });
            rows.push(std::iter::once(margin.dim()).chain(row.spans).collect());
        }
    }
    rows
}

fn foot(state: &State, width: usize) -> Vec<Line<'static>> {
    let mut lines: Vec<Vec<Span<'static>>> = Vec::new();
    let notice = state.notice.as_ref().map(|notice| match notice {
        Ok(done) => vec![visible(done).into_owned().green().bold()],
        Err(cause) => vec![visible(cause).into_owned().red().bold()],
    });
    match &state.mode {
        Mode::Browsing => {
            let keys = match width {
                _ if state.items.is_empty() => "q quit   (`ssh gateway help` lists the commands)",
                80.. => "a approve  t timed  s save  r reject  R with reason  space select  ↑↓  q quit",
                _ => "a approve t timed s save r/R reject space select q quit",
            };
            lines.extend(notice.into_iter().chain([vec![keys.dim()]]));
        }
        Mode::Rejecting { ids, reason } => {
            lines.push(vec![format!("Reject {} (Enter sends, Esc cancels)", named(ids)).bold()]);
            lines.extend(notice.into_iter().chain([input("Reason", reason, true)]));
        }
        Mode::Approving(Form { ids, reach, fields, focus }) => {
            let what = match reach {
                Reach::Once => " once. Esc cancels.",
                Reach::Saved => ", and the same command there from now on. Tab moves, Esc cancels.",
                Reach::Timed => ", and this caller's writes and opaque code there. Tab moves, Esc cancels.",
            };
            lines.push(vec![format!("Approve {}{what}", named(ids)).bold()]);
            let unread: Vec<String> = ids.iter().filter(|id| !state.read.contains(*id)).cloned().collect();
            lines.extend(
                (!unread.is_empty()).then(|| vec![format!("Not read to the end: {}", named(&unread)).red().bold()]),
            );
            lines.extend(notice);
            let fields = fields.iter().enumerate().flat_map(|(at, (label, value))| input(label, value, at == *focus));
            lines.push(fields.collect());
        }
    }
    lines.iter().flat_map(|line| wrap(line, width)).collect()
}

fn input(label: &str, value: &str, has_focus: bool) -> Vec<Span<'static>> {
    let cursor = if has_focus { "_".reversed() } else { "".into() };
    vec![format!("{label}: ").into(), visible(value).into_owned().cyan(), cursor, "  ".into()]
}

fn named(ids: &[String]) -> String {
    if ids.len() <= MAX_NAMED { ids.join(", ") } else { format!("{} requests", ids.len()) }
}

fn rule(title: &str, width: usize) -> Line<'static> {
    let title = if title.is_empty() { String::new() } else { format!("─ {title} ") };
    shortened(format!("{title:─<width$}"), width)
}

/// Exactly one row, ending in `…` if the text goes on.
fn shortened(text: String, width: usize) -> Line<'static> {
    let text = [Span::from(text)];
    let first = |width| {
        let mut rows = wrap_exactly(&text, width).into_iter();
        (rows.next().unwrap_or_default(), rows.next().is_some())
    };
    let (mut row, goes_on) = first(width);
    if goes_on {
        row = first(width - 1).0 + Span::from("…");
    }
    let padding = " ".repeat(width.saturating_sub(row.width()));
    row + Span::from(padding)
}

/// Breaks after a space where it can.
fn wrap(spans: &[Span<'_>], width: usize) -> Vec<Line<'static>> {
    let mut rows = Rows::new(width);
    for span in spans {
        for word in span.content.split_inclusive(' ') {
            let needed = Span::raw(word.trim_end()).width();
            if rows.used + needed > width && needed <= width {
                rows.begin_row();
            }
            rows.add(word.trim_end_matches(' '), span.style);
            if word.ends_with(' ') && rows.used < width {
                rows.add(" ", span.style);
            }
        }
    }
    rows.rows
}

/// Fills each row, so that no space is lost or made up.
fn wrap_exactly(spans: &[Span<'_>], width: usize) -> Vec<Line<'static>> {
    let mut rows = Rows::new(width);
    spans.iter().for_each(|span| rows.add(&span.content, span.style));
    rows.rows
}

struct Rows {
    rows: Vec<Line<'static>>,
    width: usize,
    used: usize,
}

impl Rows {
    fn new(width: usize) -> Rows {
        Rows { rows: vec![Line::default()], width, used: 0 }
    }

    fn begin_row(&mut self) {
        self.rows.push(Line::default());
        self.used = 0;
    }

    fn add(&mut self, text: &str, style: Style) {
        for grapheme in Span::raw(text).styled_graphemes(style) {
            let (symbol, width) = (grapheme.symbol, Span::raw(grapheme.symbol).width());
            // One with no width would not be drawn, and a pile of accents would cover its neighbours.
            if !(1..=2).contains(&width) || symbol.chars().count() > 8 {
                for character in symbol.chars() {
                    self.add(&format!("⟨U+{:04X}⟩", u32::from(character)), style);
                }
                continue;
            }
            if self.used + width > self.width {
                self.begin_row();
            }
            self.used += width;
            let Some(row) = self.rows.last_mut() else { return };
            match row.spans.last_mut().filter(|span| span.style == style) {
                Some(span) => span.content.to_mut().push_str(symbol),
                None => row.push_span(Span::styled(symbol.to_owned(), style)),
            }
        }
    }
}
