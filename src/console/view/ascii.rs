//! ASCII mode, for terminals that draw lines and blocks two cells wide, or not at all.

use ratatui::buffer::Buffer;

fn plain(symbol: char) -> Option<char> {
    Some(match symbol {
        '─' | '━' | '═' | '⠒' => '-',
        '│' | '┃' | '║' | '┤' => '|',
        '\u{2500}'..='\u{257f}' => '+',
        '░' | '▂' | '▃' | '·' | '…' => '.',
        '▒' | '▄' | '▅' => ':',
        '▓' | '▆' | '▇' => '=',
        '▁' => '_',
        '\u{2580}'..='\u{259f}' => '#',
        '\u{2801}'..='\u{28ff}' | '•' | '●' => '*',
        '\u{2800}' => ' ',
        '▸' | '▶' | '→' => '>',
        '▲' | '↑' => '^',
        '✖' => 'X',
        '×' => 'x',
        _ => return None,
    })
}

/// Replaces the console's drawing characters with ASCII. Text that users entered stays as it is.
pub fn simplify(buffer: &mut Buffer) {
    for cell in &mut buffer.content {
        if let Some(symbol) = cell.symbol().chars().next().and_then(plain) {
            cell.set_char(symbol);
        }
    }
}
