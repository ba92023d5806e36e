//! The report as Markdown.

use super::document::Document;
use crate::domain::text::language::tr;

/// Puts a backslash before any character that could start markup, a link or a mention.
fn literal(text: &str) -> String {
    let mut escaped = String::new();
    let mut before = None;
    for c in text.chars() {
        let starts_block = before.is_none() && "-+=".contains(c);
        let starts_link = c == '/' && before == Some(':') || c == '.' && before == Some('w');
        if starts_block || starts_link || r"\`*_[]<>|#!~&@$".contains(c) {
            escaped.push('\\');
        }
        escaped.push(c);
        before = Some(c);
    }
    escaped
}

pub fn write(page: &Document) -> String {
    let mut blocks = vec![format!("# {}", literal(&page.title)), literal(&page.subtitle)];
    blocks.push(format!("**{}** {}", literal(&page.headline), literal(&page.basis)));
    blocks.extend(page.concerns.iter().map(|concern| format!("- **{}**", literal(concern.trim()))));
    for section in &page.sections {
        blocks.push(format!("## {}", section.title));
        blocks.extend(section.paragraphs.iter().filter(|text| !text.is_empty()).map(|text| literal(text)));
        if !section.rows.is_empty() {
            let cell =
                |lines: &Vec<String>| lines.iter().map(|line| literal(line)).collect::<Vec<String>>().join("<br>");
            let rows = section.rows.iter().map(|row| row.cells.iter().map(cell).collect::<Vec<String>>().join(" | "));
            let head = [section.headings.join(" | "), vec!["---"; section.headings.len()].join(" | ")];
            blocks.push(
                head.into_iter().chain(rows).map(|line| format!("| {line} |")).collect::<Vec<String>>().join("\n"),
            );
        }
    }
    blocks.push(
        page.checkpoint.as_ref().map_or(tr!("There is no checkpoint."), |at| format!("{} `{at}`", tr!("Checkpoint:"))),
    );
    blocks.join("\n\n") + "\n"
}
