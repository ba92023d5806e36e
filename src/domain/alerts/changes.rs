//! Which alerts have begun to fire, changed level or cleared since the last snapshot.

use std::collections::HashMap;

use crate::domain::{
    ids::SaleId,
    snapshot::{Alert, AlertState, Level, Snapshot},
};

#[derive(Default)]
pub struct Changes(HashMap<(String, Option<SaleId>), Level>);

impl Changes {
    /// The level at which it was last seen firing, unless it has cleared since.
    pub fn level(&self, alert: &Alert) -> Option<Level> {
        self.0.get(&(alert.rule.clone(), alert.sale.clone())).copied()
    }

    pub fn follow(&mut self, snapshot: &Snapshot) -> Vec<Alert> {
        let has_changed = |alert: &&Alert| {
            let key = || (alert.rule.clone(), alert.sale.clone());
            match alert.state {
                AlertState::Firing => self.0.insert(key(), alert.level) != Some(alert.level),
                AlertState::Ok => !self.0.is_empty() && self.0.remove(&key()).is_some(),
                _ => false,
            }
        };
        snapshot.alerts.iter().filter(has_changed).cloned().collect()
    }
}
