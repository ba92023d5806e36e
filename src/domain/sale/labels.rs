//! A sale's name, event, tags, owner and price. None of them affects who gets a unit.

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::domain::{Units, limits, money::Money, text::sentence::sentence};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Labels {
    pub name: Option<String>,
    pub event: Option<String>,
    pub tags: Vec<String>,
    /// The owner of the sale's alerts.
    pub owner: Option<String>,
    pub price: Option<Money>,
}

impl Labels {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn has_tag(&self, tag: &str) -> bool {
        self.tags.iter().any(|own| own.eq_ignore_ascii_case(tag))
    }

    pub fn worth(&self, units: Option<Units>) -> Option<Money> {
        Some(self.price?.times(units?))
    }
}

/// Collapses all whitespace to single spaces. Returns `None` if the label is empty.
pub fn read_label(typed: &str, most_chars: usize) -> Result<Option<String>> {
    let label = typed.split_whitespace().collect::<Vec<&str>>().join(" ");
    ensure!(label.chars().count() <= most_chars, sentence!("it has more than {n} characters", n = most_chars));
    ensure!(!label.contains(char::is_control), sentence!("it holds a control character"));
    Ok(Some(label).filter(|label| !label.is_empty()))
}

pub fn read_event(typed: &str) -> Result<String> {
    read_label(typed, limits::NAME_CHARS)?.context(sentence!("the event has no name"))
}

pub fn read_tags(typed: &str) -> Result<Vec<String>> {
    let mut labels = Labels::default();
    for tag in typed.split([',', ';', '|', '\n', '，', '；', '、']) {
        let tag = read_label(tag, limits::NAME_CHARS)?.filter(|tag| !labels.has_tag(tag));
        labels.tags.extend(tag);
        ensure!(labels.tags.len() <= limits::TAGS, sentence!("a sale has at most {n} tags", n = limits::TAGS));
    }
    Ok(labels.tags)
}
