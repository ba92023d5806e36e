//! `runbook`: the manual's entry for an alert, on a machine that has no copy of the manual.

use anyhow::{Context, Result};

use super::{
    exit::{Exit, usage},
    print,
};
use crate::domain::alerts::rules::known_rule;

const RUNBOOK: &str = include_str!("../../docs/runbook.md");

/// The lines from a rule's heading up to the next heading of that rank or above.
fn entry(rule: &str) -> Option<Vec<&'static str>> {
    let mut lines =
        RUNBOOK.lines().skip_while(|line| line.strip_prefix("### ").map(|name| name.trim_matches('`')) != Some(rule));
    let heading = lines.next()?;
    let is_heading = |line: &&str| line.starts_with("## ") || line.starts_with("### ");
    Some([heading].into_iter().chain(lines.take_while(|line| !is_heading(line))).collect())
}

pub fn show(rule: Option<&str>) -> Result<Exit> {
    let lines = match rule {
        Some(typed) => entry(known_rule(typed).map_err(usage)?.name).context("the runbook has no entry for it")?,
        None => RUNBOOK.lines().collect(),
    };
    lines.into_iter().for_each(print::line);
    Ok(Exit::Done)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::alerts::rules::RULES;

    #[test]
    fn every_alert_has_a_short_entry() {
        for rule in RULES {
            let words = entry(rule.name).unwrap_or_default().join(" ").split_whitespace().count();
            assert!((12..=220).contains(&words), "the entry for {} has {words} words", rule.name);
        }
    }
}
