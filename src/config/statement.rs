//! SQL from the config, whose placeholders become values. Comments and quotes differ between dialects, so the text is
//! parsed once for each dialect.

use std::borrow::Cow;

use serde::Deserialize;
use sqlparser::{
    ast::{self, TableFactor},
    dialect::{MySqlDialect, PostgreSqlDialect, SQLiteDialect},
    keywords::Keyword,
    parser::Parser,
    tokenizer::{Token, Tokenizer, Whitespace, Word},
};

use super::{
    dialect::Dialect,
    file::is_unusual_space,
    search::{self, Search},
    template::{Placeholder, Template},
};

/// Stands in for a placeholder while the SQL is tokenized, which `<` and `>` would not survive.
const STAND_IN: &str = "stockroom_placeholder_";
/// `<table>` is part of a name and not a value, so its stand-in stays in the text until a table is chosen.
const TABLE: &str = "stockroom_table_suffix";
/// Ends the stand-in of a column, whose name could otherwise run into the text after it.
const COLUMN_END: &str = "_stockroom_end";
const MISPLACED: &str = "a placeholder in SQL is a value, and cannot be part of a name or of quoted text: use CONCAT";

#[derive(Debug, Clone, PartialEq)]
pub struct Slot {
    pub placeholder: Placeholder,
    /// It was written in quotes, so it is text even if it looks like a number.
    pub is_quoted: bool,
}

/// A statement as parsed for one dialect.
#[derive(Debug, Clone, PartialEq)]
pub struct Parsed {
    /// Each slot, with the SQL before it.
    parts: Vec<(String, Slot)>,
    tail: String,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(from = "String")]
pub struct Statement([Result<Parsed, String>; 3]);

fn grammar(dialect: Dialect) -> &'static dyn sqlparser::dialect::Dialect {
    match dialect {
        Dialect::MySql => &MySqlDialect {},
        Dialect::Postgres => &PostgreSqlDialect {},
        Dialect::Sqlite => &SQLiteDialect {},
    }
}

fn stand_in(placeholder: &Placeholder) -> String {
    match placeholder {
        Placeholder::Table => TABLE.into(),
        Placeholder::Column(name) => format!("{STAND_IN}{name}{COLUMN_END}"),
        other => format!("{STAND_IN}{other}"),
    }
}

fn spelled(slot: &Slot) -> String {
    if slot.is_quoted { format!("'{}'", stand_in(&slot.placeholder)) } else { stand_in(&slot.placeholder) }
}

fn stands_for(text: &str) -> Option<Placeholder> {
    let word = text.strip_prefix(STAND_IN).filter(|word| !word.contains(STAND_IN))?;
    Some(Placeholder::named(word.strip_suffix(COLUMN_END).unwrap_or(word))).filter(|found| stand_in(found) == text)
}

/// Inside longer quoted text, a word in angle brackets is just text, as in `'<b>new</b>'`.
fn with_columns_as_text(written: &str) -> String {
    let restored = |part: &str| match part.strip_suffix(COLUMN_END).and_then(|part| part.rsplit_once(STAND_IN)) {
        Some((before, name)) => format!("{before}<{name}>"),
        None => part.into(),
    };
    written.split_inclusive(COLUMN_END).map(restored).collect()
}

/// Each token, with its text as it was written.
fn tokens_of(sql: &str, dialect: Dialect) -> Result<Vec<(Token, &str)>, String> {
    let tokens = Tokenizer::new(grammar(dialect), sql).with_unescape(false).tokenize_with_location();
    let tokens = tokens.map_err(|error| format!("it is not SQL: {}", error.message))?;
    let lines: Vec<Vec<usize>> = line_starts(sql);
    let byte_at = |at: sqlparser::tokenizer::Location| {
        let line = lines.get((at.line as usize).saturating_sub(1));
        line.and_then(|line| line.get((at.column as usize).saturating_sub(1))).copied().unwrap_or(sql.len())
    };
    let ends = tokens.iter().skip(1).map(|next| byte_at(next.span.start)).chain([sql.len()]);
    let mut start = 0;
    let written = tokens.iter().zip(ends).map(|(token, end)| {
        let written = sql.get(start..end).unwrap_or_default();
        start = start.max(end);
        (token.token.clone(), written)
    });
    Ok(written.collect())
}

/// SQL that was copied from a web page has no-break spaces, which a database takes for part of a name.
fn with_plain_spaces(sql: &str, dialect: Dialect) -> Result<String, String> {
    let plain = |(token, written): (Token, &str)| match token {
        Token::Word(Word { quote_style: None, .. }) | Token::Whitespace(_) => written.replace(is_unusual_space, " "),
        _ => written.into(),
    };
    Ok(tokens_of(sql, dialect)?.into_iter().map(plain).collect())
}

impl Parsed {
    /// Parses `sql`, whose placeholders are already stand-ins. It drops comments and keeps everything else as written.
    fn of(sql: &str, dialect: Dialect) -> Result<Self, String> {
        let mut parsed = Self { parts: Vec::new(), tail: String::new() };
        let mut has_ended = false;
        for (token, written) in tokens_of(&with_plain_spaces(sql, dialect)?, dialect)? {
            let slot = |text: &str, is_quoted| stands_for(text).map(|placeholder| Slot { placeholder, is_quoted });
            let slot = match &token {
                Token::Whitespace(Whitespace::MultiLineComment(hint)) if hint.starts_with(['+', '!']) => None,
                Token::Whitespace(Whitespace::SingleLineComment { .. } | Whitespace::MultiLineComment(_)) => {
                    parsed.tail.push(' ');
                    continue;
                }
                Token::Whitespace(_) => None,
                Token::SemiColon => {
                    has_ended = true;
                    continue;
                }
                _ if has_ended => return Err("it must be one statement".into()),
                Token::Word(word) if word.quote_style.is_none() => slot(&word.value, false),
                Token::SingleQuotedString(text) | Token::DoubleQuotedString(text) => slot(text, true),
                _ => None,
            };
            match slot {
                Some(slot) => parsed.parts.push((std::mem::take(&mut parsed.tail), slot)),
                None => {
                    let is_text = matches!(token, Token::SingleQuotedString(_) | Token::DollarQuotedString(_));
                    let written = if is_text { with_columns_as_text(written) } else { written.into() };
                    if written.contains(STAND_IN) {
                        return Err(MISPLACED.into());
                    }
                    parsed.tail.push_str(&written);
                }
            }
        }
        Ok(parsed)
    }

    pub fn slots(&self) -> impl Iterator<Item = &Slot> {
        self.parts.iter().map(|part| &part.1)
    }

    /// Fills the slots in one pass, so a value that looks like a placeholder stays text.
    pub fn fill(&self, mut value: impl FnMut(&Slot) -> String) -> String {
        let filled = self.parts.iter().map(|(before, slot)| format!("{before}{}", value(slot)));
        filled.chain([self.tail.clone()]).collect::<String>().trim().into()
    }
}

/// For each line, the byte at which each of its characters starts.
fn line_starts(text: &str) -> Vec<Vec<usize>> {
    let mut lines = vec![Vec::new()];
    for (at, character) in text.char_indices() {
        lines.last_mut().into_iter().for_each(|line| line.push(at));
        if character == '\n' {
            lines.push(Vec::new());
        }
    }
    lines
}

impl From<String> for Statement {
    fn from(text: String) -> Self {
        Self::with_stand_ins(&Template::from(text).fill(stand_in))
    }
}

impl Statement {
    fn with_stand_ins(sql: &str) -> Self {
        Self([Dialect::MySql, Dialect::Postgres, Dialect::Sqlite].map(|dialect| Parsed::of(sql, dialect)))
    }

    pub fn parsed(&self, dialect: Dialect) -> anyhow::Result<&Parsed> {
        self.0[dialect as usize].as_ref().map_err(|why| anyhow::anyhow!("{why}"))
    }

    pub fn has(&self, wanted: Placeholder, dialect: Dialect) -> bool {
        self.parsed(dialect).is_ok_and(|parsed| parsed.slots().any(|slot| slot.placeholder == wanted))
    }

    /// Whether it depends on the sale, by its id or by one of its columns.
    pub fn is_by_sale(&self, dialect: Dialect) -> bool {
        let is_of_sale = |slot: &Slot| matches!(slot.placeholder, Placeholder::Sale | Placeholder::Column(_));
        self.parsed(dialect).is_ok_and(|parsed| parsed.slots().any(is_of_sale))
    }

    /// Whether it has `<table>`, and so runs once for each table.
    pub fn is_sharded(&self, dialect: Dialect) -> bool {
        self.parsed(dialect).is_ok_and(|parsed| {
            parsed.tail.contains(TABLE) || parsed.parts.iter().any(|(before, _)| before.contains(TABLE))
        })
    }

    /// The statement for each of the tables, or just itself if it has no `<table>`.
    pub fn for_tables(&self, suffixes: &[String], dialect: Dialect) -> Vec<Cow<'_, Self>> {
        if !self.is_sharded(dialect) {
            return vec![Cow::Borrowed(self)];
        }
        let for_one = |suffix: &String| {
            let mut one = self.clone();
            for parsed in one.0.iter_mut().flatten() {
                let texts = parsed.parts.iter_mut().map(|(before, _)| before).chain([&mut parsed.tail]);
                texts.for_each(|text| *text = text.replace(TABLE, suffix));
            }
            Cow::Owned(one)
        };
        suffixes.iter().map(for_one).collect()
    }

    /// The syntax tree, with stand-ins for the placeholders. `parse` is for one kind of statement, which keeps the rest of
    /// SQL's grammar out of the binary.
    fn tree<T>(&self, dialect: Dialect, parse: fn(&mut Parser<'_>) -> Option<T>) -> Option<T> {
        let sql = self.parsed(dialect).ok()?.fill(spelled);
        let options = sqlparser::parser::ParserOptions::new().with_unescape(false);
        let mut parser = Parser::new(grammar(dialect)).with_options(options).try_with_sql(&sql).ok()?;
        parse(&mut parser).filter(|_| parser.peek_token() == Token::EOF)
    }

    /// The tables in which this query looks up ids or a sale, or `None` if the query is too complex to analyse.
    pub fn searches(&self, by: search::By, dialect: Dialect) -> Option<Vec<Search>> {
        let query = self.tree(dialect, |parser| parser.parse_query().ok())?;
        search::of(&query.body, by, &|expression| expression.to_string().contains(STAND_IN))
    }

    /// The same query for every buyer, and not only for those of `IN (<buyers>)`.
    pub fn for_all_buyers(&self, dialect: Dialect) -> Option<Self> {
        let list =
            regex::Regex::new(&format!(r#"(?i)\bIN\s*\(\s*'?{}'?\s*\)"#, stand_in(&Placeholder::Buyers))).ok()?;
        let sql = self.parsed(dialect).ok()?.fill(spelled);
        Some(Self::with_stand_ins(&list.replace_all(&sql, "IS NOT NULL")))
            .filter(|all| self.has(Placeholder::Buyers, dialect) && !all.has(Placeholder::Buyers, dialect))
    }

    /// The query that counts the rows which a plain UPDATE of one table matches.
    pub fn counting(&self, dialect: Dialect) -> Option<Self> {
        let update = self.tree(dialect, |parser| {
            let keyword = parser.expect_keyword(Keyword::UPDATE).ok()?;
            parser.parse_update(keyword).ok()
        });
        let ast::Statement::Update(update) = update? else { return None };
        let is_plain = update.table.joins.is_empty()
            && matches!(update.table.relation, TableFactor::Table { .. })
            && update.from.is_none()
            && update.limit.is_none();
        let condition = update.selection.map(|condition| format!(" WHERE {condition}")).unwrap_or_default();
        is_plain.then(|| Self::with_stand_ins(&format!("SELECT COUNT(*) FROM {}{condition}", update.table)))
    }
}

#[cfg(test)]
mod tests {
    use Dialect::{MySql, Postgres, Sqlite};
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn read(text: &str, dialect: Dialect) -> Option<String> {
        Some(
            Statement::from(text.to_owned())
                .parsed(dialect)
                .ok()?
                .fill(|slot| if slot.is_quoted { "?t" } else { "?" }.into()),
        )
    }

    #[test]
    fn no_break_spaces_are_spaces_except_in_quotes() {
        for dialect in [MySql, Postgres, Sqlite] {
            let copied = "SELECT\u{a0}a\u{3000}FROM t WHERE b\u{a0}=\u{a0}'x\u{a0}y' AND id\u{a0}=\u{a0}<sale>\u{a0}";
            assert_eq!(read(copied, dialect).unwrap(), "SELECT a FROM t WHERE b = 'x\u{a0}y' AND id = ?");
        }
    }

    #[test]
    fn only_real_sql_holds_placeholders_and_quotes_in_each_dialect() {
        for (dialect, text, wanted) in [
            (
                Sqlite,
                "-- tops up <sale>, it's safe\r\nUPDATE t SET n=n+<units> WHERE id=<SALE>; -- <units>",
                "UPDATE t SET n=n+? WHERE id=?",
            ),
            (
                MySql,
                "SELECT `it's`, 'a\\'b' /* <sale> */FROM 表 WHERE a=\"<sale>\" # <sale>",
                "SELECT `it's`, 'a\\'b'  FROM 表 WHERE a=?t",
            ),
            (
                MySql,
                "SELECT /*+ NO_ICP(t) */ 1 FROM t WHERE a IN (<buyers>)",
                "SELECT /*+ NO_ICP(t) */ 1 FROM t WHERE a IN (?)",
            ),
            (
                Postgres,
                "SELECT $$it's$$, 'a\\', 5 # <units>, j ? 'k' WHERE a>=<sale>::int",
                "SELECT $$it's$$, 'a\\', 5 # ?, j ? 'k' WHERE a>=?::int",
            ),
            (Postgres, "SELECT a FROM t WHERE id = '<sale>';", "SELECT a FROM t WHERE id = ?t"),
        ] {
            assert_eq!(read(text, dialect).as_deref(), Some(wanted));
        }
        for bad in [
            "SELECT a FROM t_<sale>",
            "SELECT 'sku <sale> '",
            "SELECT \"t<sale>\"",
            "SELECT 1; DELETE FROM t",
            "SELECT 'open",
        ] {
            assert_eq!([MySql, Postgres, Sqlite].map(|dialect| read(bad, dialect)), [None, None, None], "{bad}");
        }
    }

    #[test]
    fn a_column_is_a_value_and_a_table_is_part_of_a_name() {
        let text = "SELECT '<b>x</b>' FROM `o_<table>` WHERE c = <code> AND d = '<Tier>' AND e<f AND g>h";
        let sharded = Statement::from(text.to_owned());
        let filled = |one: &Cow<'_, Statement>| one.parsed(MySql).unwrap().fill(|slot| slot.placeholder.to_string());
        assert_eq!(
            sharded.for_tables(&["0".into(), "07".into()], MySql).iter().map(filled).collect::<Vec<_>>(),
            ["0", "07"].map(|n| format!("SELECT '<b>x</b>' FROM `o_{n}` WHERE c = code AND d = Tier AND e<f AND g>h"))
        );
        assert_eq!(read("SELECT a FROM t_<code>", MySql), None);
    }

    #[test]
    fn only_a_plain_update_is_previewed_by_a_count() {
        let count = |text: &str| {
            let counting = Statement::from(text.to_owned()).counting(MySql)?;
            Some(counting.parsed(MySql).unwrap().fill(|_| "?".into()))
        };
        assert_eq!(
            count("-- again\nupdate Task\nSET s = ' where ' WHERE s = 'it''s' AND id = <sale>").unwrap(),
            "SELECT COUNT(*) FROM Task WHERE s = 'it''s' AND id = ?"
        );
        assert_eq!(count("UPDATE t SET s = 1").unwrap(), "SELECT COUNT(*) FROM t");
        for other in ["UPDATE t SET s = 1 WHERE s = 2 LIMIT 5", "UPDATE a JOIN b SET s = 1", "CALL again()"] {
            assert_eq!(count(other), None, "{other}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 256, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_statement_binds_no_value_inside_quotes_or_a_name(typed in "(<sale>|<units>|'|''|[a-c_限]| |\n|=){0,12}") {
            if let Ok(parsed) = Statement::from(typed).parsed(Sqlite) {
                let sql = parsed.fill(|_| "?".into());
                for (at, _) in sql.match_indices('?') {
                    prop_assert!(sql[..at].matches('\'').count() % 2 == 0, "{}", sql);
                }
                prop_assert!(!sql.contains(STAND_IN), "{}", sql);
            }
        }
    }
}
