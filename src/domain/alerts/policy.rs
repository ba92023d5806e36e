//! The alert settings that operators make: thresholds, owners, acknowledgements and silences.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::rules::{MS, Rule, known_rule};
use crate::domain::{
    Millis,
    ids::SaleId,
    sorting::{CollectOrdered, MergeSort},
    text,
};

/// Setting this value removes an override.
pub const DEFAULT: &str = "default";
const OFF: &str = "off";

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::EnumString, strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum Field {
    Warning,
    Critical,
    Hold,
    Owner,
    Ack,
    Silence,
}

/// A field of a rule, for one sale or for all.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Subject {
    pub sale: Option<SaleId>,
    pub rule: String,
    pub field: Field,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Note {
    #[serde(flatten)]
    pub subject: Subject,
    /// For an acknowledgement or a silence, the time at which it ends.
    pub value: String,
    pub by: String,
    pub at: Millis,
}

/// A threshold, hold time or owner that someone typed, in canonical form.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AlertSetting {
    pub rule: String,
    pub field: Field,
    pub value: String,
}

impl AlertSetting {
    /// `key` is `RULE` for its first threshold, or `RULE.FIELD`.
    pub fn read(key: &str, typed: &str) -> Result<Self> {
        let (name, field) = key.trim().split_once('.').map_or((key, None), |(name, field)| (name, Some(field)));
        let rule = known_rule(name)?;
        let typed = typed.trim();
        let field = match field {
            None if rule.warning.is_some() => Field::Warning,
            None => Field::Critical,
            Some(field) => (field.parse().ok().filter(|field| *field < Field::Ack))
                .with_context(|| format!("a rule has no {field:?}: it has warning, critical, hold and owner"))?,
        };
        let value = match field {
            _ if typed.eq_ignore_ascii_case(DEFAULT) => DEFAULT.into(),
            Field::Owner => {
                ensure!(
                    typed.chars().count() <= 64 && !typed.contains('\0'),
                    "an owner is up to 64 characters of text"
                );
                typed.into()
            }
            Field::Warning | Field::Critical if typed.eq_ignore_ascii_case(OFF) => OFF.into(),
            _ if field == Field::Hold || rule.unit == MS => text::exact_span(text::parse_span(typed, 0)?),
            _ => text::parse_count(typed, 0, 1 << 53)?.to_string(),
        };
        Ok(Self { rule: rule.name.into(), field, value })
    }

    pub fn key(&self) -> String {
        format!("alert.{}.{}", self.rule, <&str>::from(self.field))
    }

    pub fn subject(&self, sale: Option<&SaleId>) -> Subject {
        Subject { sale: sale.cloned(), rule: self.rule.clone(), field: self.field }
    }
}

/// The notes in force: the latest on each subject, over the config file's settings.
#[derive(Debug, Clone, Default)]
pub struct Notes {
    configured: Vec<AlertSetting>,
    latest: BTreeMap<Subject, Note>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Policy {
    pub warning: Option<i64>,
    pub critical: Option<i64>,
    pub hold: Millis,
    pub owner: Option<String>,
}

impl Policy {
    /// Whether some reading would fire later or lower than it did `before`.
    pub fn is_looser_than(&self, before: &Self) -> bool {
        let ceiling = |threshold: Option<i64>| threshold.unwrap_or(i64::MAX);
        let first = |policy: &Self| ceiling(policy.warning).min(ceiling(policy.critical));
        first(self) > first(before) || ceiling(self.critical) > ceiling(before.critical) || self.hold > before.hold
    }
}

impl Notes {
    pub fn new<'a>(configured: &[AlertSetting], notes: impl IntoIterator<Item = &'a Note>) -> Self {
        let mut notes: Vec<&Note> = notes.into_iter().collect();
        notes.merge_sort_by_key(|note| note.at);
        let latest = notes.into_iter().map(|note| (note.subject.clone(), note.clone())).collect_ordered();
        Self { configured: configured.to_vec(), latest }
    }

    pub fn exactly(&self, subject: &Subject) -> Option<&Note> {
        self.latest.get(subject).filter(|note| note.value != DEFAULT)
    }

    /// The sale's own note, and then the one for all sales.
    fn about(&self, rule: &Rule, sale: Option<&SaleId>, field: Field) -> impl Iterator<Item = &Note> {
        let subject = |sale: Option<&SaleId>| Subject { sale: sale.cloned(), rule: rule.name.into(), field };
        let subjects = if self.latest.is_empty() { Vec::new() } else { vec![subject(sale), subject(None)] };
        subjects.into_iter().filter_map(|subject| self.exactly(&subject))
    }

    /// Whether this rule has an owner for this sale. That overrides the sale's owner, which overrides the rule's.
    pub fn names_own_owner(&self, rule: &Rule, sale: Option<&SaleId>) -> bool {
        self.about(rule, sale, Field::Owner).any(|note| note.subject.sale.is_some())
    }

    /// An acknowledgement or a silence that has not run out, and its end.
    pub fn running(&self, rule: &Rule, sale: Option<&SaleId>, field: Field, now: Millis) -> Option<(&Note, Millis)> {
        self.about(rule, sale, field)
            .filter_map(|note| Some((note, note.value.parse().ok()?)))
            .find(|found| found.1 > now)
    }

    pub fn policy(&self, rule: &Rule, sale: Option<&SaleId>) -> Policy {
        let value = |field: Field| {
            let configured =
                || self.configured.iter().find(|s| s.rule == rule.name && s.field == field && s.value != DEFAULT);
            self.about(rule, sale, field).next().map(|note| &note.value).or_else(|| configured().map(|s| &s.value))
        };
        let number = |field: Field, default: Option<i64>| {
            value(field).map_or(default, |value| value.parse().ok().or_else(|| text::parse_span(value, 0).ok()))
        };
        let warning = number(Field::Warning, rule.warning);
        Policy {
            warning,
            // Raising only the warning must not leave a critical threshold below it.
            critical: number(Field::Critical, rule.critical.map(|critical| critical.max(warning.unwrap_or(0)))),
            hold: number(Field::Hold, Some(rule.hold)).unwrap_or(0),
            owner: value(Field::Owner).filter(|owner| !owner.is_empty()).cloned(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sale_overrides_all_sales_which_override_the_config() {
        let sale: SaleId = "drop".parse().unwrap();
        let note = |sale, typed, at| {
            let setting = AlertSetting::read("Unpersisted-Age", typed).unwrap();
            Note { subject: setting.subject(sale), value: setting.value, by: "op".into(), at }
        };
        let configured = [AlertSetting::read("unpersisted_age.warning", "2s").unwrap()];
        let warning = |notes: &[Note]| {
            Notes::new(&configured, notes).policy(known_rule("unpersisted_age").unwrap(), Some(&sale)).warning
        };
        assert_eq!(warning(&[]), Some(2_000));
        assert_eq!(warning(&[note(None, "3s", 1)]), Some(3_000));
        assert_eq!(warning(&[note(Some(&sale), "OFF", 0), note(None, "3s", 1)]), None);
        assert_eq!(warning(&[note(Some(&sale), "default", 2), note(Some(&sale), "9s", 1)]), Some(2_000));
    }
}
