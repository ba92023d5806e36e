//! The thresholds above which an action waits for a second person.

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::domain::{Millis, Units, limits, text, text::language::tr};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Thresholds {
    pub restock: Option<Units>,
    pub withdraw: Option<Units>,
    pub repair: bool,
    pub loosen: bool,
    /// How long a request can be approved.
    pub expires_ms: Millis,
}

impl Default for Thresholds {
    fn default() -> Self {
        Self { restock: None, withdraw: None, repair: false, loosen: false, expires_ms: 600_000 }
    }
}

fn read_switch(typed: &str) -> Result<bool> {
    match typed {
        "on" | "yes" | "true" => Ok(true),
        "off" | "no" | "false" => Ok(false),
        _ => bail!("write on or off"),
    }
}

fn read_units(typed: &str) -> Result<Option<Units>> {
    if typed == "off" { Ok(None) } else { text::parse_count(typed, 0, limits::UNITS).map(Some) }
}

impl Thresholds {
    pub fn with(&self, pairs: &[String]) -> Result<Self> {
        let mut changed = self.clone();
        for pair in pairs.iter().map(|pair| pair.to_lowercase()) {
            let (key, value) = pair.split_once('=').context("write KEY=VALUE, such as restock=500")?;
            let key = key.trim();
            let value = value.trim();
            match key {
                "restock" => read_units(value).map(|units| changed.restock = units),
                "withdraw" => read_units(value).map(|units| changed.withdraw = units),
                "repair" => read_switch(value).map(|on| changed.repair = on),
                "loosen" => read_switch(value).map(|on| changed.loosen = on),
                "expires" => text::parse_span(value, 1).map(|span| changed.expires_ms = span),
                _ => {
                    bail!("there is no setting {key:?}; the settings are restock, withdraw, repair, loosen and expires")
                }
            }
            .with_context(|| key.to_owned())?;
        }
        Ok(changed)
    }

    pub fn pairs(&self) -> [(&'static str, String); 5] {
        let units = |limit: Option<Units>| limit.map_or("off".into(), text::count);
        let switch = |on: bool| if on { "on" } else { "off" }.to_owned();
        [
            ("restock", units(self.restock)),
            ("withdraw", units(self.withdraw)),
            ("repair", switch(self.repair)),
            ("loosen", switch(self.loosen)),
            ("expires", text::exact_span(self.expires_ms)),
        ]
    }

    pub fn any(&self) -> bool {
        self.restock.is_some() || self.withdraw.is_some() || self.repair || self.loosen
    }

    /// It reads the request and the plan as the audit log holds them, so that an export is judged the same way.
    pub fn crossed(&self, action: &str, request: &Value, plan: &Value) -> Option<String> {
        let above = |limit: Option<Units>| {
            let limit = limit.filter(|limit| request["units"].as_i64().is_none_or(|units| units > *limit))?;
            Some(tr!("it is above {units}", units = text::units(limit)))
        };
        match action {
            "restock" => above(self.restock),
            "withdraw" => above(self.withdraw),
            "repair" => self.repair.then(|| tr!("it is a repair")),
            "set" => (self.loosen && plan["loosens"][0].is_string()).then(|| tr!("it loosens a limit")),
            "undo" => {
                let (compensation, parts) = plan.as_object()?.iter().next()?;
                self.crossed(compensation, &parts[0], &parts[1])
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_is_above_a_threshold_waits_and_an_undo_is_no_way_round() {
        let thresholds = Thresholds::default().with(&["Restock = 1,000".into(), "repair=ON".into()]).unwrap();
        let waits = |action, request, plan| thresholds.crossed(action, &request, &plan).is_some();
        assert!(!waits("restock", json!({ "units": 1_000 }), json!([])));
        assert!(waits("restock", json!({ "units": 1_001 }), json!([])));
        assert!(waits("undo", json!({ "seq": 3 }), json!({ "restock": [{ "units": 1_001 }, []] })));
        assert!(!waits("withdraw", json!({ "units": 9_000 }), json!([])));
        assert!(!waits("pause", json!({}), json!([])));
    }
}
