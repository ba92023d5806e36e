//! What a cell means, however a spreadsheet or a person spelled it. What could mean two things is refused.

use std::sync::LazyLock;

use anyhow::{Context, Result, bail, ensure};
use chrono::{Datelike, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta};
use regex::Regex;
use unicode_normalization::UnicodeNormalization;

use super::{
    columns::Column,
    grid::{Cell, Shown},
};
use crate::domain::{
    Millis,
    ids::{Buyer, SaleId},
    limits, text,
    text::{sentence::sentence, zone::Zone},
};

/// A spreadsheet keeps 15 digits of a number.
const EXACT_BELOW: f64 = 1e15;
/// Days since 1900, from 1982 to 2119.
const SERIAL_DATES: std::ops::Range<f64> = 30_000.0..80_000.0;

macro_rules! pattern {
    ($name:ident = $text:literal) => {
        static $name: LazyLock<Regex> = LazyLock::new(|| Regex::new($text).unwrap());
    };
}

pattern!(GROUPED = r"^-?[0-9]{1,3}(?:([,.' \u{a0}\u{202f}’_，])[0-9]{3})+(?:([.,])[0-9]+)?$");
pattern!(ROUNDED_ID = r"^[0-9](\.[0-9]+)?[eE]\+[0-9]+$");
pattern!(QUOTED_DIGITS = r"^'+[0-9]+$");
pattern!(TWO_PARTS = r"^[0-9]{1,3}:[0-9]{2}$");
pattern!(CURRENCY = r"(?i)^(?:[a-z]{0,3}[¥$€£₹₩]|[a-z]{3})\s*|\s*(?:[¥$€£₹₩元円]|[a-z]{3})$");
pattern!(WHOLE_FLOAT = r"^([0-9]+)\.0+$");
pattern!(
    DAMAGED_BY_SHEETS = r"^'*(\s*[=+\-@＝＋－＠]|[\t\r\n]|(0[0-9]+|[0-9]{12,}|[0-9]+\.[0-9]*0|[0-9.]+[eE][+\-]?[0-9]+|[0-9]{1,4}[-/][0-9]{1,2}([-/][0-9]{1,4})?)$)"
);
pattern!(
    DATE_AND_REST =
        r"(?i)^(.*?)(?:[T\s,]*((?:[上下]午\s*)?[0-9]{1,2}:[0-9]{2}(?::[0-9]{2}(?:\.[0-9]+)?)?(?:\s*[AP]M)?)\s*(.*))?$"
);
pattern!(NUMERIC_DATE = r"^([0-9]{1,4})\s*[-/.年]\s*([0-9]{1,2})\s*[-/.月]\s*([0-9]{1,4})日?$");

/// Adds an apostrophe before text that a spreadsheet would run as a formula, or turn into a number or a date.
pub fn guarded(text: &str) -> String {
    if DAMAGED_BY_SHEETS.is_match(text) || QUOTED_DIGITS.is_match(text) { format!("'{text}") } else { text.into() }
}

/// Shops' exports put the apostrophe before any id that is all digits.
fn unguarded(text: &str) -> &str {
    text.strip_prefix('\'')
        .filter(|rest| DAMAGED_BY_SHEETS.is_match(rest) || QUOTED_DIGITS.is_match(text))
        .unwrap_or(text)
}

pub fn is_digits(cell: &Cell) -> bool {
    matches!(cell, Cell::Text(text) if text.bytes().all(|byte| byte.is_ascii_digit()))
}

fn wrong_kind(cell: &Cell) -> anyhow::Error {
    match cell {
        Cell::Error(error) => sentence!("its formula gives {error}", error),
        Cell::Uncalculated => {
            sentence!("its formula was never calculated: open the file in a spreadsheet, and save it")
        }
        Cell::Number(..) => {
            sentence!("its number format changes what is shown: format the column as text, and type it again")
        }
        _ => sentence!("the spreadsheet took it for a date or a time: format the column as text, and type it again"),
    }
    .into()
}

fn words(cell: &Cell) -> Result<String> {
    match cell {
        Cell::Text(text) if ["#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!"].contains(&text.as_str()) => {
            Err(wrong_kind(&Cell::Error(text.clone())))
        }
        Cell::Text(text) => Ok(unguarded(text).into()),
        Cell::Number(number, Shown::Padded(digits)) if number.fract() == 0.0 => Ok(format!("{number:0digits$}")),
        Cell::Number(number, shown) if *shown != Shown::Scaled => Ok(number.to_string()),
        _ => Err(wrong_kind(cell)),
    }
}

fn id(cell: &Cell) -> Result<String> {
    let rounded =
        sentence!("the spreadsheet has rounded this id as a number: format the column as text, and type it again");
    match cell {
        Cell::Number(number, _) if number.abs() >= EXACT_BELOW => bail!(rounded),
        Cell::Number(_, Shown::WithText) => Err(wrong_kind(cell)),
        Cell::Text(text) if ROUNDED_ID.is_match(text) => bail!(rounded),
        Cell::Text(text) if WHOLE_FLOAT.is_match(text) => Ok(WHOLE_FLOAT.replace(text, "$1").into_owned()),
        _ => words(cell),
    }
}

pub fn sale(cell: &Cell) -> Result<SaleId> {
    Ok(SaleId::for_new_sale(&id(cell)?)?)
}

pub fn buyer(cell: &Cell) -> Result<Buyer> {
    Ok(id(cell)?.try_into()?)
}

/// The cell's text, with the full-width digits and signs of a Chinese keyboard converted to ASCII.
fn figures(cell: &Cell) -> Result<String> {
    Ok(words(cell)?.nfkc().collect())
}

/// Normalizes a number to digits with at most one decimal point.
fn plain_number(typed: &str) -> Result<String> {
    let Some(found) = GROUPED.captures(typed).filter(|_| !typed.starts_with('0')) else {
        return Ok(typed.replace(',', "."));
    };
    let (separator, point) = (&found[1], found.get(2).map(|point| point.as_str()));
    let without = typed.replace(separator, "");
    let is_ambiguous = separator == "." && point.is_none() && typed.matches('.').count() == 1;
    ensure!(
        !is_ambiguous,
        sentence!(
            "in {typed}, the point could stand before decimals or thousands: write {without}, or add a 0",
            typed,
            without
        )
    );
    Ok(if point == Some(separator) { typed.into() } else { without.replace(',', ".") })
}

pub fn count(cell: &Cell, min: i64, max: i64) -> Result<i64> {
    let typed = figures(cell)?;
    let plain = match cell {
        // A formula can leave 119.99999999999999 where 120 shows.
        Cell::Number(number, _) if (number - number.round()).abs() < 1e-9 => number.round().to_string(),
        Cell::Number(..) => typed.clone(),
        _ => plain_number(&typed)?,
    };
    let whole = WHOLE_FLOAT.replace(&plain, "$1");
    ensure!(whole.parse::<i128>().is_ok(), sentence!("{typed} is not a whole number", typed));
    text::parse_count(&whole, min, max)
}

fn price(cell: &Cell) -> Result<String> {
    let Cell::Text(_) = cell else { return words(cell) };
    let typed = figures(cell)?;
    // A word such as TBD looks like a currency's code, and must not read as an empty cell.
    let has_amount = typed.contains(|sign: char| sign.is_ascii_digit());
    plain_number(&if has_amount { CURRENCY.replace_all(&typed, "") } else { typed.as_str().into() })
}

fn date(typed: &str) -> Result<NaiveDate> {
    let not_a_date = || sentence!("{typed} is not a date: write one such as 2027-11-11 00:00", typed);
    let Some(parts) = NUMERIC_DATE.captures(typed) else {
        let named = ["%d-%b-%Y", "%d %B %Y", "%B %d, %Y", "%B %d %Y", "%A, %B %d, %Y", "%Y%m%d"].iter();
        return named
            .filter_map(|layout| NaiveDate::parse_from_str(typed, layout).ok())
            .find(|date| date.year() >= 1_900)
            .with_context(not_a_date);
    };
    let [first, second, third] = [1, 2, 3].map(|part| parts[part].parse::<u32>().unwrap_or_default());
    let on = |year: u32, month, day| NaiveDate::from_ymd_opt(year as i32, month, day).filter(|_| year >= 1_900);
    match (on(first, second, third), on(third, first, second), on(third, second, first)) {
        (None, Some(one), Some(other)) if one != other => {
            bail!(sentence!(
                "{typed} could be {one} or {other}: put the year first",
                typed,
                one = one.to_string(),
                other = other.to_string()
            ))
        }
        (year_first, month_first, day_first) => year_first.or(month_first).or(day_first).with_context(not_a_date),
    }
}

fn time_of_day(typed: &str) -> Option<NaiveTime> {
    let plain = typed.to_uppercase().replace(' ', "");
    let plain = plain
        .strip_prefix("上午")
        .map(|rest| format!("{rest}AM"))
        .or(plain.strip_prefix("下午").map(|rest| format!("{rest}PM")))
        .unwrap_or(plain);
    ["%H:%M", "%H:%M:%S%.f", "%I:%M%p", "%I:%M:%S%p"]
        .iter()
        .find_map(|layout| NaiveTime::parse_from_str(&plain, layout).ok())
}

fn of_serial(days: f64) -> Option<NaiveDateTime> {
    let start = NaiveDate::from_ymd_opt(1899, 12, 30)?.and_time(NaiveTime::MIN);
    SERIAL_DATES.contains(&days).then(|| start + TimeDelta::seconds((days * 86_400.0).round() as i64))
}

/// A day alone opens a sale at its start. As an end, it could mean the start of that day or its end.
fn instant(cell: &Cell, zone: Zone, is_end: bool) -> Result<Millis> {
    let whole_day = |day: NaiveDate| {
        ensure!(
            !is_end,
            sentence!(
                "{day} could mean the start or the end of that day: add a time, such as 24:00",
                day = day.to_string()
            )
        );
        zone.instant(day.and_time(NaiveTime::MIN))
    };
    let typed = match *cell {
        Cell::Time { at, shows_time: true } => return zone.instant(at),
        Cell::Time { at, .. } if at.time() == NaiveTime::MIN => return whole_day(at.date()),
        Cell::Time { .. } => bail!(sentence!("its format hides its time of day: choose a format that shows it")),
        Cell::Span { .. } => bail!(sentence!("it has a time of day and no date")),
        _ => figures(cell)?,
    };
    if let Some(clock) = typed.parse().ok().and_then(of_serial) {
        return if clock.time() == NaiveTime::MIN { whole_day(clock.date()) } else { zone.instant(clock) };
    }
    let parts = DATE_AND_REST
        .captures(&typed)
        .with_context(|| sentence!("{typed} is not a date: write one such as 2027-11-11 00:00", typed))?;
    ensure!(!parts[1].is_empty(), sentence!("it has a time of day and no date"));
    let day = date(parts[1].trim())?;
    let clock = match parts.get(2).map(|time| time.as_str()) {
        None => return whole_day(day),
        Some("24:00" | "24:00:00") => day.and_time(NaiveTime::MIN) + TimeDelta::days(1),
        Some(time) => day.and_time(time_of_day(time).with_context(|| sentence!("{time} is not a time of day", time))?),
    };
    match parts.get(3).map(|offset| offset.as_str().trim_start_matches("UTC").trim_start_matches("GMT")) {
        None => zone.instant(clock),
        Some("") if parts[3].is_empty() => zone.instant(clock),
        Some(offset) => text::parse_time(&format!("{clock} {}", if offset.is_empty() { "Z" } else { offset })),
    }
}

fn span(cell: &Cell) -> Result<String> {
    let two_ways = sentence!("it could be hours and minutes, or minutes and seconds: write one such as 15m or 0:15:00");
    if let Cell::Span { millis, shows_seconds } = *cell {
        ensure!(shows_seconds, two_ways);
        return Ok(format!("{millis}ms"));
    }
    let typed = figures(cell)?.to_lowercase();
    ensure!(!TWO_PARTS.is_match(&typed), two_ways);
    ensure!(typed.parse::<f64>().is_err(), sentence!("{typed} has no unit: write one such as 15m or 90s", typed));
    let units = [("分钟", "m"), ("分", "m"), ("小时", "h"), ("秒", "s"), ("天", "d")];
    Ok(match time_of_day(&typed) {
        Some(time) => format!("{}s", (time - NaiveTime::MIN).num_seconds()),
        None => units.iter().fold(typed, |typed, (chinese, unit)| typed.replace(chinese, unit)),
    })
}

/// The cell's value in the form that `set` accepts.
pub fn setting(column: Column, cell: &Cell, zone: Zone) -> Result<String> {
    match column {
        Column::OpensAt | Column::ClosesAt if matches!(cell, Cell::Text(text) if text.eq_ignore_ascii_case("none")) => {
            words(cell)
        }
        Column::OpensAt | Column::ClosesAt => {
            Ok(text::time(instant(cell, zone, column == Column::ClosesAt)?).to_rfc3339())
        }
        Column::PayWithin => span(cell),
        Column::MaxQuantity => Ok(count(cell, 1, limits::QUANTITY)?.to_string()),
        Column::MaxPerBuyer if !words(cell)?.eq_ignore_ascii_case("off") => {
            Ok(count(cell, 1, limits::UNITS_PER_BUYER)?.to_string())
        }
        Column::Price => price(cell),
        _ => words(cell),
    }
}
