//! A sale's rules and limits, and the `KEY=VALUE` form in which operators change them.

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::domain::{Millis, Units, limits, text};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rules {
    pub opens_at: Option<Millis>,
    pub closes_at: Option<Millis>,
    pub closed: bool,
    pub pay_within: Millis,
    pub max_quantity: Units,
    /// Units that Redis may deduct ahead of the ledger.
    pub max_unpersisted: Units,
    pub rates: Rates,
}

/// Requests a second, per gateway process. 0 is off.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Rates {
    pub buyer: u32,
    pub device: u32,
    pub ip: u32,
    pub sale: u32,
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            opens_at: None,
            closes_at: None,
            closed: false,
            pay_within: 15 * 60 * 1000,
            max_quantity: 10,
            max_unpersisted: 200_000,
            rates: Rates { buyer: 10, device: 10, ip: 0, sale: 0 },
        }
    }
}

struct Setting {
    key: &'static str,
    get: fn(&Rules) -> String,
    set: fn(&mut Rules, &str) -> Result<()>,
}

macro_rules! setting {
    ($key:literal, $($field:ident).+, $show:expr, $read:expr) => {
        Setting {
            key: $key,
            get: |rules| $show(rules.$($field).+),
            set: |rules, value| $read(value).map(|value| rules.$($field).+ = value),
        }
    };
}

const SETTINGS: &[Setting] = &[
    setting!("opens_at", opens_at, show_time, read_time),
    setting!("closes_at", closes_at, show_time, read_time),
    setting!("pay_within", pay_within, text::exact_span, |value| text::parse_span(value, 1)),
    setting!("max_quantity", max_quantity, show_number, |value| text::parse_count(value, 1, limits::QUANTITY)),
    setting!("max_unpersisted", max_unpersisted, show_number, |value| text::parse_count(value, 1, limits::UNITS)),
    setting!("rate.buyer", rates.buyer, show_rate, read_rate),
    setting!("rate.device", rates.device, show_rate, read_rate),
    setting!("rate.ip", rates.ip, show_rate, read_rate),
    setting!("rate.sale", rates.sale, show_rate, read_rate),
];

fn is_off(value: &str) -> bool {
    ["off", "none"].iter().any(|word| value.eq_ignore_ascii_case(word))
}

fn show_number(number: Units) -> String {
    number.to_string()
}

fn show_time(at: Option<Millis>) -> String {
    at.map_or("none".into(), |at| text::time(at).to_rfc3339_opts(chrono::SecondsFormat::AutoSi, true))
}

fn read_time(value: &str) -> Result<Option<Millis>> {
    if is_off(value) { Ok(None) } else { text::parse_time(value).map(Some) }
}

fn show_rate(rate: u32) -> String {
    if rate == 0 { "off".into() } else { rate.to_string() }
}

fn read_rate(value: &str) -> Result<u32> {
    if is_off(value) { Ok(0) } else { Ok(text::parse_count(value, 0, 10_000_000)? as u32) }
}

fn setting(key: &str) -> Result<&'static Setting> {
    let wanted = key.trim().to_lowercase().replace('-', "_");
    match SETTINGS.iter().find(|setting| setting.key == wanted) {
        Some(setting) => Ok(setting),
        None => {
            let keys: Vec<&str> = SETTINGS.iter().map(|setting| setting.key).collect();
            bail!("there is no setting {key:?}; the settings are {}", keys.join(", "))
        }
    }
}

/// One setting and its value, both in their one spelling.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    pub key: String,
    pub value: String,
}

impl std::str::FromStr for Assignment {
    type Err = anyhow::Error;

    fn from_str(pair: &str) -> Result<Self> {
        let (key, value) = pair.split_once('=').context("write KEY=VALUE, such as max_quantity=2")?;
        let setting = setting(key)?;
        let mut rules = Rules::default();
        (setting.set)(&mut rules, value.trim())?;
        Ok(Self { key: setting.key.into(), value: (setting.get)(&rules) })
    }
}

impl Assignment {
    /// Whether it lets more through than the limit did when it was `before`.
    pub fn loosens(&self, before: &Self) -> bool {
        let ceiling = |value: &str| value.parse().unwrap_or(i64::MAX);
        (self.key.starts_with("rate.") || self.key.starts_with("max_")) && ceiling(&self.value) > ceiling(&before.value)
    }
}

impl Rules {
    pub fn get(&self, key: &str) -> Result<String> {
        Ok((setting(key)?.get)(self))
    }

    pub fn with(mut self, changes: &[Assignment]) -> Result<Self> {
        for change in changes {
            (setting(&change.key)?.set)(&mut self, &change.value)?;
        }
        self.check()?;
        Ok(self)
    }

    pub fn check(&self) -> Result<()> {
        if let (Some(opens), Some(closes)) = (self.opens_at, self.closes_at) {
            ensure!(opens < closes, "the sale would close before it opens");
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_setting_reads_back_what_it_shows() {
        let rules = Rules { opens_at: Some(1_800_000_000_250), ..Rules::default() };
        for setting in SETTINGS {
            let pair = format!("{}={}", setting.key, (setting.get)(&rules));
            assert_eq!(rules.clone().with(&[pair.parse().unwrap()]).unwrap(), rules, "{pair}");
        }
    }

    #[test]
    fn a_key_may_be_typed_in_any_case_and_with_hyphens() {
        let typed: Assignment = "Pay-Within = 90s".parse().unwrap();
        assert_eq!(typed, Assignment { key: "pay_within".into(), value: "1m 30s".into() });
    }
}
