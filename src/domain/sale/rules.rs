//! A sale's rules and limits, and the `KEY=VALUE` form in which operators change them.

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::domain::{
    Millis, Units, limits,
    money::Money,
    sale::labels::{Labels, read_label, read_tags},
    text,
    text::language::{phrase, say},
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rules {
    pub opens_at: Option<Millis>,
    pub closes_at: Option<Millis>,
    pub closed: bool,
    pub pay_within: Millis,
    pub max_quantity: Units,
    /// If set, a buyer may hold several orders, up to this many units in total.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_per_buyer: Option<Units>,
    /// Shops are not told how many units are left.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub hide_left: bool,
    /// Units that Redis may deduct ahead of the ledger.
    pub max_unpersisted: Units,
    pub rates: Rates,
    #[serde(skip_serializing_if = "Labels::is_empty")]
    pub labels: Labels,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retired: Option<Retired>,
}

/// Why a sale is off the screens.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::EnumString, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Retired {
    /// The `event apply` that created the sale was undone. Its empty buckets stay, for a later `event apply` to reuse.
    Undone,
    /// The sale was permanently removed from Redis.
    Archived,
}

/// Requests a second, over all gateways. 0 is off.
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
            max_per_buyer: None,
            hide_left: false,
            max_unpersisted: 200_000,
            rates: Rates { buyer: 10, device: 10, ip: 0, sale: 0 },
            labels: Labels::default(),
            retired: None,
        }
    }
}

struct Setting {
    key: &'static str,
    /// The setting's name in messages.
    name: &'static str,
    get: fn(&Rules) -> String,
    set: fn(&mut Rules, &str) -> Result<()>,
}

macro_rules! setting {
    ($key:literal, $name:expr, $($field:ident).+, $show:expr, $read:expr) => {
        Setting {
            key: $key,
            name: $name,
            get: |rules| $show(rules.$($field).+.clone()),
            set: |rules, value| $read(value).map(|value| rules.$($field).+ = value),
        }
    };
}

#[rustfmt::skip]
const SETTINGS: &[Setting] = &[
    setting!("opens_at", phrase!("the opening time"), opens_at, show_time, read_time),
    setting!("closes_at", phrase!("the closing time"), closes_at, show_time, read_time),
    setting!("pay_within", phrase!("the time to pay"), pay_within, text::exact_span, |value| text::parse_span(value, 1)),
    setting!("max_quantity", phrase!("the most units in an order"), max_quantity, show_number, |value| text::parse_count(value, 1, limits::QUANTITY)),
    setting!("max_per_buyer", phrase!("the most units for one buyer"), max_per_buyer, show_per_buyer, read_per_buyer),
    setting!("hide_left", phrase!("hiding what is left"), hide_left, text::switch, text::parse_switch),
    setting!("max_unpersisted", phrase!("the most units ahead of the ledger"), max_unpersisted, show_number, |value| text::parse_count(value, 1, limits::UNITS)),
    setting!("rate.buyer", phrase!("the rate limit per buyer"), rates.buyer, show_rate, read_rate),
    setting!("rate.device", phrase!("the rate limit per device"), rates.device, show_rate, read_rate),
    setting!("rate.ip", phrase!("the rate limit per address"), rates.ip, show_rate, read_rate),
    setting!("rate.sale", phrase!("the rate limit of the sale"), rates.sale, show_rate, read_rate),
    setting!("name", phrase!("the name"), labels.name, Option::unwrap_or_default, |value| read_label(value, limits::TITLE_CHARS)),
    setting!("event", phrase!("the event"), labels.event, Option::unwrap_or_default, |value| read_label(value, limits::NAME_CHARS)),
    setting!("tags", phrase!("the list of tags"), labels.tags, |tags: Vec<String>| tags.join(","), read_tags),
    setting!("owner", phrase!("the owner"), labels.owner, Option::unwrap_or_default, |value| read_label(value, limits::NAME_CHARS)),
    setting!("price", phrase!("the price"), labels.price, show_price, read_price),
];

/// The key of a setting that users cannot type. Undoing an `event apply` sets it.
pub const RETIRED: &str = "retired";
static RETIREMENT: Setting = Setting {
    key: RETIRED,
    name: phrase!("the retirement"),
    get: |rules| rules.retired.map_or("", Into::into).into(),
    set: |rules, value| {
        rules.retired = value.parse().ok();
        Ok(())
    },
};

fn show_price(price: Option<Money>) -> String {
    price.map(|price| price.to_string()).unwrap_or_default()
}

fn read_price(value: &str) -> Result<Option<Money>> {
    (!value.is_empty() && !is_off(value)).then(|| Money::price(value)).transpose()
}

fn is_off(value: &str) -> bool {
    ["off", "none"].iter().any(|word| value.eq_ignore_ascii_case(word))
}

fn show_number(number: Units) -> String {
    number.to_string()
}

fn show_per_buyer(most: Option<Units>) -> String {
    most.map_or("off".into(), show_number)
}

fn read_per_buyer(value: &str) -> Result<Option<Units>> {
    (!is_off(value)).then(|| text::parse_count(value, 1, limits::UNITS_PER_BUYER)).transpose()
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
    if key == RETIRED { Ok(&RETIREMENT) } else { typed_setting(key) }
}

/// The name of a setting in messages, or `None` if `key` is not a setting.
pub fn name_of(key: &str) -> Option<&'static str> {
    setting(key).ok().filter(|setting| setting.key == key).map(|setting| say(setting.name))
}

fn typed_setting(key: &str) -> Result<&'static Setting> {
    let wanted = key.trim().to_lowercase().replace('-', "_");
    match SETTINGS.iter().find(|setting| setting.key == wanted) {
        Some(setting) => Ok(setting),
        None => {
            let keys: Vec<&str> = SETTINGS.iter().map(|setting| setting.key).collect();
            bail!("there is no setting {key:?}; the settings are {}", keys.join(", "))
        }
    }
}

/// One setting and its value, both in canonical form.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    pub key: String,
    pub value: String,
}

impl std::str::FromStr for Assignment {
    type Err = anyhow::Error;

    fn from_str(pair: &str) -> Result<Self> {
        let (key, value) = pair.split_once('=').context("write KEY=VALUE, such as max_quantity=2")?;
        let setting = typed_setting(key)?;
        let mut rules = Rules::default();
        (setting.set)(&mut rules, value.trim())?;
        Ok(Self { key: setting.key.into(), value: (setting.get)(&rules) })
    }
}

impl Assignment {
    pub fn read(key: &str, typed: &str) -> Result<Self> {
        format!("{key}={typed}").parse()
    }

    /// Whether this opens the sale earlier, or closes it later, than `before`.
    pub fn sells_longer(&self, before: &Self) -> bool {
        let [new, old] = [self, before].map(|setting| read_time(&setting.value).ok().flatten());
        match self.key.as_str() {
            "opens_at" => new < old,
            "closes_at" => new.unwrap_or(Millis::MAX) > old.unwrap_or(Millis::MAX),
            _ => false,
        }
    }

    /// Whether this value is a looser limit than `before`.
    pub fn loosens(&self, before: &Self) -> bool {
        let ceiling = |value: &str| value.parse().unwrap_or(i64::MAX);
        // Setting `max_per_buyer` allows more orders, and removing it can allow more units.
        let allows_more_orders = self.key == "max_per_buyer" && is_off(&before.value) && !is_off(&self.value);
        allows_more_orders
            || self.sells_longer(before)
            || (self.key.starts_with("rate.") || self.key.starts_with("max_"))
                && ceiling(&self.value) > ceiling(&before.value)
    }
}

impl Rules {
    pub fn is_closed(&self) -> bool {
        self.closed || self.retired.is_some()
    }

    pub fn largest_order(&self) -> Units {
        self.max_per_buyer.map_or(self.max_quantity, |most| most.min(self.max_quantity))
    }

    pub fn is_archived(&self) -> bool {
        self.retired == Some(Retired::Archived)
    }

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

    #[test]
    fn only_lowering_a_limit_per_buyer_does_not_loosen_it() {
        let limit = |value| Assignment::read("max_per_buyer", value).unwrap();
        let changes = [("off", "5"), ("1", "off"), ("2", "3"), ("3", "2"), ("off", "off")];
        assert_eq!(changes.map(|(from, to)| limit(to).loosens(&limit(from))), [true, true, true, false, false]);
    }
}
