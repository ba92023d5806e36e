//! Which alerts have begun to fire, changed level or cleared since the last snapshot.

use std::collections::HashMap;

use crate::domain::snapshot::{Alert, AlertKey, AlertState, Level, Snapshot};

#[derive(Default, Clone)]
pub struct Changes(HashMap<AlertKey, Level>);

impl Changes {
    /// The level at which it was last seen firing, unless it has cleared since.
    pub fn level(&self, alert: &Alert) -> Option<Level> {
        self.0.get(&alert.key()).copied()
    }

    pub fn follow(&mut self, snapshot: &Snapshot) -> Vec<Alert> {
        let is_gone = snapshot.delisted();
        self.0.retain(|(_, sale), _| !sale.iter().any(&is_gone));
        let has_changed = |alert: &&Alert| match alert.state {
            AlertState::Firing => self.0.insert(alert.key(), alert.level) != Some(alert.level),
            AlertState::Ok => !self.0.is_empty() && self.0.remove(&alert.key()).is_some(),
            _ => false,
        };
        snapshot.alerts.iter().filter(has_changed).cloned().collect()
    }
}
