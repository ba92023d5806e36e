//! A frame from the real renderer, as text or as the SVG pictures in the manual.

use std::fmt::Write;

use ratatui::{
    Terminal,
    backend::TestBackend,
    buffer::{Buffer, Cell},
    style::{Color, Modifier},
};
use unicode_width::UnicodeWidthStr;

use crate::console::{state::State, view};

pub fn render(state: &mut State, width: u16, height: u16) -> Buffer {
    let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
    let mut targets = Vec::new();
    let buffer = terminal.draw(|frame| targets = view::draw(frame, state)).unwrap().buffer.clone();
    state.targets = targets;
    buffer
}

/// Returns a row's cells with their columns, except those that a wide character covers.
fn visible(row: &[Cell]) -> Vec<(usize, &Cell)> {
    row.iter().enumerate().filter(|(x, _)| *x == 0 || row[x - 1].symbol().width() < 2).collect()
}

pub fn text(buffer: &Buffer) -> String {
    let line = |row| visible(row).iter().map(|cell| cell.1.symbol()).collect::<String>().trim_end().to_owned() + "\n";
    buffer.content.chunks(buffer.area.width.max(1).into()).map(line).collect()
}

/// Converts a colour of xterm's palette, from index 16 up, to hex.
fn hex(colour: Color) -> String {
    let level = |step: u8| if step == 0 { 0 } else { 55 + 40 * step };
    let [r, g, b] = match colour {
        Color::Indexed(grey @ 232..) => [8 + 10 * (grey - 232); 3],
        Color::Indexed(index @ 16..) => [(index - 16) / 36, (index - 16) / 6 % 6, (index - 16) % 6].map(level),
        other => panic!("{other} has no fixed value"),
    };
    format!("#{r:02x}{g:02x}{b:02x}")
}

pub fn svg(buffer: &Buffer) -> String {
    let width = usize::from(buffer.area.width);
    let height = usize::from(buffer.area.height);
    let page = buffer.content.last().unwrap().bg;
    let font = r#"font-family="DejaVu Sans Mono,Menlo,Consolas,monospace" font-size="15" xml:space="preserve""#;
    let mut svg =
        format!("<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 {} {}\" {font}>\n", width * 9, height * 18);
    writeln!(svg, r#"<rect width="100%" height="100%" fill="{}"/>"#, hex(page)).unwrap();
    // Characters that a monospace font may lack stand alone, so that they cannot shift the rest of a line.
    let is_regular =
        |cell: &Cell| cell.symbol().chars().all(|c| c.is_ascii() || ('\u{2500}'..='\u{259f}').contains(&c));
    for (y, row) in buffer.content.chunks(width).enumerate() {
        for run in visible(row).chunk_by(|a, b| a.1.style() == b.1.style() && is_regular(a.1) && is_regular(b.1)) {
            let text = run.iter().map(|cell| cell.1.symbol()).collect::<String>();
            let (x, cell) = run[0];
            let reversed = cell.modifier.contains(Modifier::REVERSED);
            if reversed {
                write!(
                    svg,
                    r#"<rect x="{}" y="{}" width="{}" height="18" fill="{}"/>"#,
                    x * 9,
                    y * 18,
                    text.width() * 9,
                    hex(cell.fg)
                )
                .unwrap();
            }
            if !text.trim().is_empty() {
                let fill = hex(if reversed { page } else { cell.fg });
                let bold = cell.modifier.contains(Modifier::BOLD);
                let weight = if bold { r#" font-weight="bold""# } else { "" };
                let escaped = text.replace('&', "&amp;").replace('<', "&lt;");
                write!(svg, r#"<text x="{}" y="{}" fill="{fill}"{weight}>{escaped}</text>"#, x * 9, y * 18 + 14)
                    .unwrap();
            }
        }
        svg.push('\n');
    }
    svg + "</svg>\n"
}
