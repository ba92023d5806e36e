//! The thresholds above which an action waits for a second person.

use std::collections::HashMap;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use super::terms::Trigger;
use crate::domain::{
    Millis, Units,
    ids::SaleId,
    limits, text,
    text::sentence::{Sentence, sentence},
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Thresholds {
    pub restock: Option<Units>,
    pub withdraw: Option<Units>,
    pub repair: bool,
    pub loosen: bool,
    /// How long a request can be approved, and how long its approval then holds.
    pub expires_ms: Millis,
    /// How long an operator's unapproved units count towards a threshold.
    pub window_ms: Millis,
}

impl Default for Thresholds {
    fn default() -> Self {
        Self { restock: None, withdraw: None, repair: false, loosen: false, expires_ms: 600_000, window_ms: 3_600_000 }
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
                "repair" => text::parse_switch(value).map(|on| changed.repair = on),
                "loosen" => text::parse_switch(value).map(|on| changed.loosen = on),
                "expires" => text::parse_span(value, 1).map(|span| changed.expires_ms = span),
                "window" => text::parse_span(value, 0).map(|span| changed.window_ms = span),
                _ => {
                    let keys = self.pairs().map(|(key, _)| key).join(", ");
                    bail!("there is no setting {key:?}; the settings are {keys}")
                }
            }
            .with_context(|| key.to_owned())?;
        }
        Ok(changed)
    }

    pub fn pairs(&self) -> [(&'static str, String); 6] {
        let units = |limit: Option<Units>| limit.map_or("off".into(), text::count);

        [
            ("restock", units(self.restock)),
            ("withdraw", units(self.withdraw)),
            ("repair", text::switch(self.repair)),
            ("loosen", text::switch(self.loosen)),
            ("expires", text::exact_span(self.expires_ms)),
            ("window", text::exact_span(self.window_ms)),
        ]
    }

    pub fn any(&self) -> bool {
        self.restock.is_some() || self.withdraw.is_some() || self.repair || self.loosen
    }

    /// How many units earlier work may have moved without mattering to these triggers. `None` if no number would matter.
    pub fn room_after(&self, triggers: &[Trigger]) -> Option<Units> {
        let limits = triggers.iter().filter_map(|trigger| match trigger {
            Trigger::Restock(..) | Trigger::Stocking(..) => self.restock,
            Trigger::Withdrawal(..) => self.withdraw,
            _ => None,
        });
        Some(limits.min()? - Trigger::units_in(triggers))
    }

    /// Why these triggers need approval, if they do. `unapproved` is what the operator did alone within the window.
    pub fn crossed(&self, triggers: &[Trigger], unapproved: &[Trigger]) -> Option<Sentence> {
        let restocks = self.above(self.restock, triggers, unapproved, |trigger| match trigger {
            Trigger::Restock(sale, units) | Trigger::Stocking(sale, units) => Some((sale, *units)),
            _ => None,
        });
        let withdrawals = self.above(self.withdraw, triggers, unapproved, |trigger| match trigger {
            Trigger::Withdrawal(sale, units) => Some((sale, *units)),
            _ => None,
        });
        let repairs = (self.repair && triggers.contains(&Trigger::Repair)).then(|| sentence!("it is a repair"));
        let loosens = (self.loosen && triggers.contains(&Trigger::Loosening)).then(|| sentence!("it loosens a limit"));
        restocks.or_else(|| self.above_in_new_sales(triggers, unapproved)).or(withdrawals).or(repairs).or(loosens)
    }

    /// New sales add up with each other, or an operator could put any stock on sale by making many small ones.
    fn above_in_new_sales(&self, triggers: &[Trigger], unapproved: &[Trigger]) -> Option<Sentence> {
        let stock = |triggers: &[Trigger]| {
            let units =
                triggers.iter().map(|trigger| if let Trigger::Stocking(_, units) = trigger { *units } else { 0 });
            units.fold(0, Units::saturating_add)
        };
        let (limit, sum) = (self.restock?, stock(triggers).saturating_add(stock(unapproved)));
        (stock(triggers) > 0 && sum > limit).then(|| {
            sentence!(
                "it takes this operator's unapproved units in new sales to {sum} within {window}, above {limit}",
                sum = text::count(sum),
                window = text::exact_span(self.window_ms),
                limit = text::count(limit),
            )
        })
    }

    fn above(
        &self,
        limit: Option<Units>,
        triggers: &[Trigger],
        unapproved: &[Trigger],
        counted: fn(&Trigger) -> Option<(&SaleId, Units)>,
    ) -> Option<Sentence> {
        let limit = limit?;
        // One operation is one decision, however many sales it spreads its units over.
        if triggers.iter().filter_map(counted).map(|(_, units)| units).fold(0, Units::saturating_add) > limit {
            return Some(sentence!("it is above {units}", units = text::units(limit)));
        }
        let mut sums: HashMap<&SaleId, Units> = HashMap::new();
        let mut add =
            |sale, units| *sums.entry(sale).and_modify(|sum| *sum = sum.saturating_add(units)).or_insert(units);
        unapproved.iter().filter_map(counted).for_each(|(sale, units)| _ = add(sale, units));
        let mut running = triggers.iter().filter_map(counted).map(|(sale, units)| (sale, add(sale, units)));
        let (sale, sum) = running.find(|(.., sum)| *sum > limit)?;
        Some(sentence!(
            "it takes this operator's unapproved units of {sale} to {sum} within {window}, above {limit}",
            sale,
            sum = text::count(sum),
            window = text::exact_span(self.window_ms),
            limit = text::count(limit),
        ))
    }
}

/// All the units that one operator has ever moved, approved or not.
#[derive(Default)]
pub struct Totals {
    restocked: HashMap<SaleId, Units>,
    withdrawn: HashMap<SaleId, Units>,
    in_new_sales: Units,
}

impl Totals {
    /// Adds the triggers' units. Returns false if no window of this operator's work can take them above a threshold.
    pub fn add(&mut self, triggers: &[Trigger], thresholds: &Thresholds) -> bool {
        let exceeds = |sum: &mut Units, units: Units, limit: Option<Units>| {
            *sum = sum.saturating_add(units);
            limit.is_some_and(|limit| *sum > limit)
        };
        let mut may_cross = false;
        for trigger in triggers {
            if let Trigger::Restock(sale, units) | Trigger::Stocking(sale, units) = trigger {
                may_cross |= exceeds(self.restocked.entry(sale.clone()).or_default(), *units, thresholds.restock);
            }
            may_cross |= match trigger {
                Trigger::Stocking(_, units) => exceeds(&mut self.in_new_sales, *units, thresholds.restock),
                Trigger::Withdrawal(sale, units) => {
                    exceeds(self.withdrawn.entry(sale.clone()).or_default(), *units, thresholds.withdraw)
                }
                _ => false,
            };
        }
        may_cross
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn restock(sale: &str, units: Units) -> Trigger {
        Trigger::Restock(sale.parse().unwrap(), units)
    }

    fn waits(triggers: &[Trigger], unapproved: &[Trigger]) -> bool {
        let thresholds = Thresholds::default().with(&["Restock = 1,000".into(), "repair=ON".into()]).unwrap();
        thresholds.crossed(triggers, unapproved).is_some()
    }

    #[test]
    fn only_what_is_above_a_threshold_waits() {
        assert!(!waits(&[restock("a", 1_000), Trigger::Loosening], &[]));
        assert!(waits(&[restock("a", 1_001)], &[]));
        assert!(waits(&[Trigger::Repair], &[]));
        assert!(!waits(&[Trigger::Withdrawal("a".parse().unwrap(), 9_000)], &[]));
    }

    #[test]
    fn new_sales_add_up_with_each_other_and_with_their_restocks() {
        let new = |sale: &str, units| Trigger::Stocking(sale.parse().unwrap(), units);
        assert!(waits(&[new("a", 1_001)], &[]));
        assert!(waits(&[new("b", 600)], &[new("a", 600)]));
        assert!(waits(&[restock("a", 600)], &[new("a", 600)]));
        assert!(!waits(&[restock("b", 600)], &[new("a", 600)]));
    }

    #[test]
    fn units_add_up_by_sale_and_by_direction() {
        assert!(waits(&[restock("a", 1)], &[restock("a", 600), restock("a", 400)]));
        assert!(waits(&[restock("a", 600), restock("a", 600)], &[]));
        assert!(waits(&[restock("a", 600), restock("b", 600)], &[]));
        assert!(!waits(&[restock("a", 600), restock("b", 400)], &[restock("c", 5_000)]));
        assert!(!waits(&[restock("a", 600)], &[Trigger::Withdrawal("a".parse().unwrap(), 600)]));
    }
}
