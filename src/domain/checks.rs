//! A list of checks, each with what was found and how to fix it.

use anyhow::Result;
use chrono::Utc;
use serde::Serialize;

use crate::domain::Millis;

const TOLERATED_SKEW: Millis = 1_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Grade {
    Ok,
    /// Works, with a risk that a team may choose to take.
    Warning,
    Problem,
}

#[derive(Debug, Serialize)]
pub struct Check {
    pub store: &'static str,
    pub check: &'static str,
    pub state: Grade,
    pub found: String,
    pub fix: Option<&'static str>,
}

pub struct Checks(pub &'static str, pub Vec<Check>);

impl Checks {
    pub fn judge(&mut self, check: &'static str, found: String, fault: Option<(Grade, &'static str)>) {
        let (state, fix) = fault.map_or((Grade::Ok, None), |(grade, fix)| (grade, Some(fix)));
        self.1.push(Check { store: self.0, check, state, found, fix });
    }

    pub fn attempt<T>(
        &mut self,
        check: &'static str,
        result: Result<T>,
        found: impl FnOnce(&T) -> String,
        fix: &'static str,
    ) -> Option<T> {
        match &result {
            Ok(value) => self.judge(check, found(value), None),
            Err(error) => self.judge(check, format!("{error:#}"), Some((Grade::Problem, fix))),
        }
        result.ok()
    }

    /// The store's clock should lie between two readings of this machine's.
    pub async fn clock(&mut self, read: impl Future<Output = Result<Millis>>) {
        let before = Utc::now().timestamp_millis();
        let Ok(theirs) = read.await else { return };
        let skew = theirs - theirs.clamp(before, Utc::now().timestamp_millis().max(before));
        let fault = (skew.abs() > TOLERATED_SKEW).then_some((Grade::Problem, "Run NTP on both machines."));
        self.judge("clock skew", format!("{skew} ms from this machine"), fault);
    }
}
