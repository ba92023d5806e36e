//! The parsers that the fuzzer feeds. Each may refuse its input, and none may panic, hang or eat the memory.

use anyhow::Result;

use crate::{
    actions::kinds::Set,
    config::{self, Config, statement::Statement, template::Template},
    domain::{accountability::approval::Thresholds, sale::rules::Rules, stock::entry::Entry, text},
    records::{
        audit::{Checkpoint, verify_export},
        recorder::{Parts, Recording},
    },
};

fn recording(bytes: &[u8]) -> Result<()> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, bytes)?;
    let recording = Recording::open(file.path())?;
    recording.whole_audit_view();
    recording.each((recording.start(), recording.end()), |_| true, drop)
}

fn sheet(bytes: &[u8]) -> Result<()> {
    let file = tempfile::NamedTempFile::with_suffix(if bytes.starts_with(b"PK") { ".xlsx" } else { ".csv" })?;
    std::fs::write(&file, bytes)?;
    crate::sheet::event(file.path(), &Default::default(), Default::default()).map(drop)
}

fn settings(typed: &str) -> Result<()> {
    let pairs: Vec<String> = typed.lines().map(Into::into).collect();
    Thresholds::default().with(&pairs).map(|thresholds| thresholds.pairs()).ok();
    Rules::default().with(&Set::read("drop".parse().ok(), &pairs)?.rules).map(drop)
}

/// The first byte chooses the parser.
pub fn parse_anything(input: &[u8]) {
    let Some((parser, bytes)) = input.split_first() else { return };
    let typed = &*String::from_utf8_lossy(bytes);
    match parser {
        b'e' => drop(Entry::parse(bytes).map(|entry| entry.change.debit())),
        b'r' => drop(recording(bytes)),
        // Past the checksums and zstd, which the fuzzer could not get through.
        b'p' => drop(Parts::from_plain(bytes, &Parts::default()).and_then(|parts| parts.parse::<serde_json::Value>())),
        b'a' => drop((verify_export(typed, &[], crate::actions::RULEBOOK), Checkpoint::last_in(typed))),
        b'c' => drop(config::file::parse::<Config>(typed, "fuzz")),
        b'k' => drop(Template::from(typed.to_owned()).fill(|_| typed.len().to_string())),
        b'q' => drop(Statement::from(typed.to_owned()).counting(config::dialect::Dialect::MySql)),
        b's' => drop(settings(typed)),
        b'x' => drop(sheet(bytes)),
        _ => drop((text::parse_time(typed).map(text::time), text::parse_count(typed, 0, 9), text::whole_number(typed))),
    }
}
