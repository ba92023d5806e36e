//! Numbers, times and users' text as people read and type them.

pub mod language;
pub mod sentence;
pub mod zone;

use anyhow::{Context, Result, bail, ensure};
use chrono::{DateTime, FixedOffset, Local, NaiveDateTime, NaiveTime, Utc};

use self::sentence::{Sentence, sentence};
use crate::domain::Millis;

fn controls_a_terminal(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Like `harmless`, for a whole document. It keeps the line ends, and JSON keeps its meaning.
pub fn harmless_document(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for (at, c) in text.char_indices() {
        match controls_a_terminal(c) && c != '\n' && c != '\t' && !text[at..].starts_with("\r\n") {
            true => shown += &format!("\\u{:04x}", u32::from(c)),
            false => shown.push(c),
        }
    }
    shown
}

/// Escapes control characters and characters that would reorder a line, so that the text is safe in a terminal.
pub fn harmless(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if controls_a_terminal(c) {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

/// For CSV: a spreadsheet would run a cell that starts like a formula.
pub fn escape_formula(cell: &str) -> String {
    let cell = harmless(cell);
    if cell.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{cell}") } else { cell }
}

pub fn count(number: i64) -> String {
    use num_format::{Locale, ToFormattedString};
    number.to_formatted_string(&Locale::en)
}

/// A figure that could not be read is shown as a question mark, never as zero.
pub fn figure(number: Option<i64>) -> String {
    number.map_or("?".into(), count)
}

pub fn units(number: i64) -> Sentence {
    if number == 1 { sentence!("1 unit") } else { sentence!("{n} units", n = count(number)) }
}

pub fn sales(number: usize) -> Sentence {
    if number == 1 { sentence!("1 sale") } else { sentence!("{n} sales", n = count(number as i64)) }
}

/// The first few, and how many more there are.
pub fn some_of(names: impl IntoIterator<Item = impl ToString>) -> Sentence {
    const NAMED: usize = 10;
    let mut names = names.into_iter();
    let some = Vec::from_iter(names.by_ref().take(NAMED).map(|name| name.to_string()));
    and_more(&some, names.count())
}

fn and_more(names: &[String], more: usize) -> Sentence {
    let some = names.join(", ");
    match more {
        0 => some.into(),
        more => sentence!("{some} and {more} more", some, more = count(more as i64)),
    }
}

pub fn orders(number: usize) -> Sentence {
    if number == 1 { sentence!("1 order") } else { sentence!("{n} orders", n = count(number as i64)) }
}

pub fn messages(number: i64) -> Sentence {
    if number == 1 { sentence!("1 message") } else { sentence!("{n} messages", n = count(number)) }
}

pub fn entries(number: i64) -> Sentence {
    if number == 1 { sentence!("1 entry") } else { sentence!("{n} entries", n = count(number)) }
}

/// Formats a duration without rounding, so that it parses back to the same value.
pub fn exact_span(millis: Millis) -> String {
    humantime::format_duration(std::time::Duration::from_millis(millis.unsigned_abs())).to_string()
}

pub fn span(millis: Millis) -> String {
    match millis.max(0) {
        0 => "0 s".into(),
        ms @ ..9_950 => format!("{:.1} s", ms as f64 / 1000.0),
        ms @ ..120_000 => format!("{} s", (ms + 500) / 1000),
        ms @ ..7_200_000 => format!("{} min", ms / 60_000),
        ms @ ..172_800_000 => format!("{} h", ms / 3_600_000),
        ms => format!("{} d", ms / 86_400_000),
    }
}

pub fn time(at: Millis) -> DateTime<Utc> {
    DateTime::from_timestamp_millis(at).unwrap_or_default()
}

/// Converts to this machine's time zone. Tests use UTC, so that screen snapshots match everywhere.
pub fn local(at: DateTime<Utc>) -> DateTime<FixedOffset> {
    if cfg!(test) { at.fixed_offset() } else { at.with_timezone(&Local).fixed_offset() }
}

pub fn local_time(at: DateTime<Utc>) -> String {
    local(at).format("%Y-%m-%d %H:%M:%S %:z").to_string()
}

/// Formats a time, with the date only if it is not today.
pub fn recent(at: DateTime<Utc>, now: DateTime<Utc>) -> String {
    let is_today = local(at).date_naive() == local(now).date_naive();
    if is_today { clock(at) } else { format!("{} {}", local(at).format("%m-%d"), clock(at)) }
}

pub fn clock(at: DateTime<Utc>) -> String {
    local(at).format("%H:%M:%S %:z").to_string().trim_end_matches(":00").into()
}

/// A whole number in a range, with or without separators between its thousands.
pub fn parse_count(typed: &str, min: i64, max: i64) -> Result<i64> {
    let mut groups = typed.trim().split([',', '_']);
    let mut digits = groups.next().unwrap_or_default().to_owned();
    for group in groups {
        ensure!(group.len() == 3, "{typed:?} is not a whole number");
        digits.push_str(group);
    }
    let number: i128 = digits.parse().ok().with_context(|| format!("{typed:?} is not a whole number"))?;
    let range = i128::from(min)..=i128::from(max);
    ensure!(range.contains(&number), "it must be from {} to {}", count(min), count(max));
    Ok(number as i64)
}

pub fn switch(on: bool) -> String {
    if on { "on" } else { "off" }.into()
}

pub fn parse_switch(typed: &str) -> Result<bool> {
    match typed.to_lowercase().as_str() {
        "on" | "yes" | "true" | "1" | "是" => Ok(true),
        "off" | "no" | "false" | "0" | "否" => Ok(false),
        _ => anyhow::bail!("write on or off"),
    }
}

pub fn parse_span(typed: &str, min: Millis) -> Result<Millis> {
    let span = humantime::parse_duration(typed).context("write a duration such as 90s or 15m")?.as_millis();
    ensure!((min as u128..=30 * 86_400_000).contains(&span), "the duration must be from {min}ms to 30 days");
    Ok(span as Millis)
}

/// Without the spaces and quotes that serializers put around a value.
pub fn unquoted(stored: &str) -> &str {
    stored.trim_matches(|c: char| c.is_whitespace() || c == '"' || c == '\'')
}

/// Parses a count that another system stored, such as `"120"` or `120.00`. The 15-digit limit keeps sums safe.
pub fn whole_number(stored: &str) -> Option<i64> {
    let (whole, fraction) = unquoted(stored).split_once('.').unwrap_or((unquoted(stored), ""));
    whole
        .parse()
        .ok()
        .filter(|number: &i64| number.unsigned_abs() < 10_u64.pow(15) && fraction.bytes().all(|digit| digit == b'0'))
}

/// A year-first date and time. Without an offset it is in this machine's zone.
pub fn parse_time(typed: &str) -> Result<Millis> {
    parse_time_in(typed, zone::Zone::OfThisMachine)
}

pub fn parse_time_in(typed: &str, zone: zone::Zone) -> Result<Millis> {
    let plain = typed.trim().to_uppercase().replace('/', "-");
    let year_first = plain.get(..4).is_some_and(|year| year.bytes().all(|b| b.is_ascii_digit()));
    let layouts = ["%Y-%m-%dT%H:%M:%S%.f", "%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%dT%H:%M", "%Y-%m-%d %H:%M"];
    for layout in layouts.into_iter().filter(|_| year_first) {
        if let Ok(at) = DateTime::parse_from_str(&plain, &format!("{layout} %#z")) {
            return Ok(at.timestamp_millis());
        }
        if let Ok(naive) = NaiveDateTime::parse_from_str(&plain, layout) {
            return zone.instant(naive);
        }
    }
    bail!("{typed:?} is not a time: put the year first, as in 2027-01-31T10:00:00+08:00 or \"2027-01-31 10:00\"")
}

/// Parses a duration (meaning that long ago), a time of day today, or a date and time.
pub fn parse_moment(typed: &str, now: DateTime<Utc>) -> Option<DateTime<Utc>> {
    let today = || Some(local(now).with_time(typed.parse::<NaiveTime>().ok()?).single()?.to_utc());
    let ago = || now.checked_sub_signed(chrono::Duration::from_std(humantime::parse_duration(typed).ok()?).ok()?);
    ago().or_else(today).or_else(|| parse_time(typed).ok().map(time))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_shown_and_not_sent() {
        assert_eq!(harmless("a\x1b[2J\n\u{9b}\u{202e}限"), "a\\u{1b}[2J\\n\\u{9b}\\u{202e}限");
    }

    #[test]
    fn a_cell_is_never_a_formula() {
        assert_eq!(["=1+1", " @x", "u1", "\t=1"].map(escape_formula), ["'=1+1", "' @x", "u1", "\\t=1"]);
    }

    #[test]
    fn spellings_of_one_time_agree() {
        let spellings =
            ["2027-01-31T02:00:00Z", "2027-01-31t02:00z", "2027/1/31 10:00 +08:00", " 2027-01-31 10:00:00.000+0800"];
        for typed in spellings {
            assert_eq!(parse_time(typed).unwrap(), 1_801_360_800_000, "{typed}");
        }
        assert!(parse_time("01/02/27 10:00").unwrap_err().to_string().contains("year first"));
    }

    #[test]
    fn a_decimal_comma_is_not_read_as_thousands() {
        assert_eq!(parse_count(" 2,000 ", 1, 9_999).unwrap(), 2_000);
        for bad in ["2,5", "1.000", "0", "-3", "", "99999999999999999999"] {
            assert!(parse_count(bad, 1, 9_999).is_err(), "{bad}");
        }
    }
}
