//! A ratatui buffer on the caller's terminal. Only the rows that have changed are sent.

use ratatui_core::buffer::{Buffer, Cell};
use ratatui_core::layout::Rect;
use ratatui_core::style::{Color, Modifier};
use ratatui_core::text::Span;

/// The alternate screen, no cursor, and pastes in brackets.
pub(super) const ENTER: &str = "\x1b[?1049h\x1b[?25l\x1b[?2004h";
pub(super) const LEAVE: &str = "\x1b[0m\x1b[?2004l\x1b[?25h\x1b[?1049l";
/// A larger terminal is used only this far.
const MAX_SIZE: (u16, u16) = (500, 200);
/// For a terminal that does not know its size.
const USUAL_SIZE: (u16, u16) = (80, 24);

pub(super) struct Screen {
    area: Rect,
    sent: Vec<String>,
}

impl Screen {
    pub fn new(columns: u32, rows: u32) -> Screen {
        let side =
            |given, usual, most: u16| if given == 0 { usual } else { u16::try_from(given).unwrap_or(most).min(most) };
        let area = Rect::new(0, 0, side(columns, USUAL_SIZE.0, MAX_SIZE.0), side(rows, USUAL_SIZE.1, MAX_SIZE.1));
        Screen { area, sent: Vec::new() }
    }

    /// Gives the bytes that bring the terminal up to date.
    pub fn draw(&mut self, paint: impl FnOnce(&mut Buffer)) -> String {
        let mut buffer = Buffer::empty(self.area);
        paint(&mut buffer);
        let rows: Vec<String> = buffer.content.chunks(self.area.width.into()).map(row).collect();
        let changed = rows.iter().enumerate().filter(|(number, row)| self.sent.get(*number) != Some(row));
        let update = changed.map(|(number, row)| format!("\x1b[{};1H\x1b[0m\x1b[2K{row}", number + 1)).collect();
        self.sent = rows;
        update
    }
}

fn row(cells: &[Cell]) -> String {
    let (mut row, mut style, mut covered) = (String::new(), String::new(), 0);
    let used = cells.iter().rposition(|cell| *cell != Cell::EMPTY).map_or(0, |last| last + 1);
    for cell in cells.iter().take(used) {
        // A wide character takes the next cell too.
        if covered > 0 {
            covered -= 1;
            continue;
        }
        covered = Span::raw(cell.symbol()).width().saturating_sub(1);
        let wanted = codes(cell);
        if wanted != style {
            row += &format!("\x1b[0{wanted}m");
            style = wanted;
        }
        row += cell.symbol();
    }
    row
}

fn codes(cell: &Cell) -> String {
    let modifiers =
        [(Modifier::BOLD, ";1"), (Modifier::DIM, ";2"), (Modifier::UNDERLINED, ";4"), (Modifier::REVERSED, ";7")];
    let colours = [(Color::Red, ";31"), (Color::Green, ";32"), (Color::Yellow, ";33"), (Color::Cyan, ";36")];
    let modifiers = modifiers.iter().filter(|(modifier, _)| cell.modifier.contains(*modifier)).map(|(_, code)| *code);
    modifiers.chain(colours.iter().filter(|(colour, _)| cell.fg == *colour).map(|(_, code)| *code)).collect()
}
