//! Keys and statements with `<sale>`, `<bucket>` and `<units>` in them.

use serde::Deserialize;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Placeholder {
    Sale,
    Bucket,
    Units,
}

const NAMES: [(&str, Placeholder); 3] =
    [("<sale>", Placeholder::Sale), ("<bucket>", Placeholder::Bucket), ("<units>", Placeholder::Units)];

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(from = "String")]
pub struct Template {
    /// Each placeholder, with the text before it.
    parts: Vec<(String, Placeholder)>,
    tail: String,
}

impl From<String> for Template {
    fn from(text: String) -> Self {
        let mut parts = Vec::new();
        let mut rest = text.as_str();
        let first = |rest: &str| {
            let lower = rest.to_ascii_lowercase();
            NAMES
                .iter()
                .filter_map(|(name, placeholder)| Some((lower.find(name)?, name.len(), *placeholder)))
                .min_by_key(|found| found.0)
        };
        while let Some((at, length, placeholder)) = first(rest) {
            parts.push((rest[..at].to_owned(), placeholder));
            rest = &rest[at + length..];
        }
        Self { parts, tail: rest.to_owned() }
    }
}

impl Template {
    pub fn placeholders(&self) -> impl Iterator<Item = Placeholder> {
        self.parts.iter().map(|part| part.1)
    }

    pub fn has(&self, wanted: Placeholder) -> bool {
        self.placeholders().any(|placeholder| placeholder == wanted)
    }

    /// In one pass, so a value that looks like a placeholder stays text.
    pub fn fill(&self, mut value: impl FnMut(Placeholder) -> String) -> String {
        self.parts
            .iter()
            .map(|(before, placeholder)| format!("{before}{}", value(*placeholder)))
            .chain([self.tail.clone()])
            .collect()
    }
}

/// SQL whose placeholders become bound parameters.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Statement {
    pub template: Template,
    /// It was written `'<sale>'`, so it is text even if it looks like a number.
    pub sale_is_quoted: bool,
}

impl Statement {
    /// The query that counts the rows which a plain UPDATE of one table matches.
    pub fn counting(&self) -> Option<Self> {
        let name = |wanted| NAMES.iter().find(|name| name.1 == wanted).map_or("", |name| name.0).to_owned();
        let text = self.template.fill(name);
        let folded = text.to_ascii_lowercase().replace(['\t', '\r', '\n'], " ");
        let (table, rest) = folded.strip_prefix("update ")?.split_once(" set ")?;
        let (assignments, condition) = rest.split_once(" where ").unwrap_or((rest, ""));
        let is_plain = table.split_whitespace().count() == 1
            && !table.contains(',')
            && assignments.matches('\'').count() % 2 == 0
            && !["select", " from ", " limit ", " order ", " returning ", "--", "#", "/*"]
                .iter()
                .any(|word| rest.contains(word));
        let table = &text["update ".len()..][..table.len()];
        let condition = if condition.is_empty() { "1 = 1" } else { &text[text.len() - condition.len()..] };
        is_plain.then(|| Self { template: format!("SELECT COUNT(*) FROM {table} WHERE {condition}").into(), ..*self })
    }
}

impl TryFrom<String> for Statement {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let sale_is_quoted = text.contains("'<sale>'");
        let unquoted = NAMES.iter().fold(text, |text, (name, _)| text.replace(&format!("'{name}'"), name));
        let template = Template::from(unquoted.trim().trim_end_matches(';').to_owned());
        let is_word = |c: char| c.is_alphanumeric() || c == '_';
        let mut quotes = 0;
        for (index, (before, _)) in template.parts.iter().enumerate() {
            quotes += before.matches('\'').count();
            let after = template.parts.get(index + 1).map_or(&template.tail, |next| &next.0);
            if quotes % 2 == 1 || before.ends_with(is_word) || after.starts_with(is_word) {
                return Err(
                    "a placeholder in SQL is a bound value, and cannot be part of a name or of quoted text: use CONCAT",
                );
            }
        }
        Ok(Self { template, sale_is_quoted })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn braces_stay_literal_and_values_stay_text() {
        let key = Template::from("s:{<SALE>}:<bucket>".to_owned());
        assert_eq!(
            key.fill(|which| if which == Placeholder::Sale { "<bucket>".into() } else { "3".into() }),
            "s:{<bucket>}:3"
        );
    }

    #[test]
    fn only_a_plain_update_is_previewed_by_a_count() {
        let count =
            |text: &str| Some(Statement::try_from(text.to_owned()).unwrap().counting()?.template.fill(|_| "?".into()));
        assert_eq!(
            count("update Task\nSET s = 'A' WHERE s = 'B' AND id = <sale>").unwrap(),
            "SELECT COUNT(*) FROM Task WHERE s = 'B' AND id = ?"
        );
        assert_eq!(count("UPDATE t SET s = 1").unwrap(), "SELECT COUNT(*) FROM t WHERE 1 = 1");
        for other in [
            "UPDATE t SET s = 1 WHERE s = 2 LIMIT 5",
            "UPDATE a JOIN b SET s = 1",
            "UPDATE t SET s = ' where '",
            "CALL again()",
        ] {
            assert_eq!(count(other), None, "{other}");
        }
    }

    #[test]
    fn a_quoted_placeholder_is_bound_and_one_inside_a_name_is_refused() {
        let read =
            |text: &str| Statement::try_from(text.to_owned()).map(|statement| statement.template.fill(|_| "?".into()));
        assert_eq!(
            read("SELECT a FROM t WHERE s = 'x' AND id = '<sale>';"),
            Ok("SELECT a FROM t WHERE s = 'x' AND id = ?".into())
        );
        assert!(read("SELECT a FROM t_<sale>").is_err() && read("SELECT a FROM t WHERE k = 'sku <sale> '").is_err());
    }
}

#[cfg(test)]
mod properties {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    const PLACEHOLDERS: [(&str, Placeholder); 4] = [
        ("<sale>", Placeholder::Sale),
        ("<SALE>", Placeholder::Sale),
        ("<bucket>", Placeholder::Bucket),
        ("<Units>", Placeholder::Units),
    ];

    proptest! {
        #![proptest_config(ProptestConfig { cases: 128, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_template_keeps_its_text_and_never_reads_into_a_value(
            parts in prop::collection::vec(("[^<]{0,6}|[{}<>:İ]{0,4}", prop::sample::select(&PLACEHOLDERS[..])), 0..5),
            value in "<sale>|<units>|.{0,8}",
        ) {
            let typed: String = parts.iter().map(|(text, (name, _))| format!("{text}{name}")).collect();
            let wanted: String = parts.iter().map(|(text, (_, which))| format!("{text}{value}{which:?}")).collect();
            prop_assert_eq!(Template::from(typed + "}").fill(|which| format!("{value}{which:?}")), wanted + "}");
        }

        #[test]
        fn a_statement_binds_no_value_inside_quotes_or_a_name(typed in "(<sale>|<units>|'|''|[a-c_]| |=){0,12}") {
            if let Ok(statement) = Statement::try_from(typed) {
                let sql = statement.template.fill(|_| "?".into());
                for (at, _) in sql.match_indices('?') {
                    let is_name = |c: char| c.is_alphanumeric() || c == '_';
                    prop_assert!(sql[..at].matches('\'').count() % 2 == 0, "{}", sql);
                    prop_assert!(!sql[..at].ends_with(is_name) && !sql[at + 1..].starts_with(is_name), "{}", sql);
                }
            }
        }
    }
}
