//! The line of the config file on which each setting stands, so that a message about a mapping can point at it.

use std::{collections::BTreeMap, sync::Arc};

use toml::de::{DeTable, DeValue};

use crate::domain::sorting::CollectOrdered;

#[derive(Debug, Clone, Default)]
pub struct Lines {
    origin: String,
    /// By dotted path, as in `attach.queues.0.order`.
    numbers: Arc<BTreeMap<String, usize>>,
}

fn offsets(value: &DeValue<'_>, path: &str, found: &mut Vec<(String, usize)>) {
    let children: Vec<(String, usize, &DeValue<'_>)> = match value {
        DeValue::Table(table) => {
            table.iter().map(|(key, value)| (key.get_ref().to_string(), key.span().start, value.get_ref())).collect()
        }
        DeValue::Array(items) => {
            items.iter().enumerate().map(|(at, item)| (at.to_string(), item.span().start, item.get_ref())).collect()
        }
        _ => Vec::new(),
    };
    for (name, offset, child) in children {
        let path = if path.is_empty() { name } else { format!("{path}.{name}") };
        offsets(child, &path, found);
        found.push((path, offset));
    }
}

impl Lines {
    pub fn new(text: &str, origin: &str) -> Self {
        let mut found = Vec::new();
        if let Ok(table) = DeTable::parse(text) {
            offsets(&DeValue::Table(table.into_inner()), "", &mut found);
        }
        let breaks: Vec<usize> = text.match_indices('\n').map(|(at, _)| at).collect();
        let numbered = |(path, offset): (String, usize)| (path, breaks.partition_point(|at| *at < offset) + 1);
        Self { origin: origin.into(), numbers: Arc::new(found.into_iter().map(numbered).collect_ordered()) }
    }

    /// Puts the file and the line of the setting at `path` before a message.
    pub fn at(&self, path: &str, message: &str) -> String {
        match self.numbers.get(path) {
            Some(number) => format!("{}, line {number}: {message}", self.origin),
            None => message.into(),
        }
    }

    /// The same for a message that starts with its setting, as in "[attach.ledger] stock …".
    pub fn of_message(&self, message: &str) -> String {
        let path = message
            .strip_prefix('[')
            .and_then(|rest| rest.split_once("] "))
            .map(|(table, rest)| format!("{table}.{}", rest.split([' ', ':', ',']).next().unwrap_or_default()));
        self.at(&path.unwrap_or_default(), message)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_setting_is_found_in_a_table_and_in_a_list_of_tables() {
        let lines = Lines::new("[a.b]\r\n\r\nc = 1\r\n[[a.q]]\n[[a.q]]\nd = { e = 2 }", "s.toml");
        assert_eq!(lines.of_message("[a.b] c: it is wrong"), "s.toml, line 3: [a.b] c: it is wrong");
        assert_eq!([lines.at("a.q.1.d", "no"), lines.at("a.x", "no")], ["s.toml, line 6: no", "no"]);
    }
}
