//! The shop's tables, each with a sample of its latest rows.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use anyhow::Result;

use super::words::{self, has};
use crate::{
    attached::{
        cell::Cell,
        shard::{Access, Shard, Values},
    },
    clients::sql::Dialect,
    config::{Config, attach::MOST_TABLES, statement::Statement},
    domain::{no_answer::NoAnswer, sorting::MergeSort, text},
};

const STATEMENT_LIMIT: Duration = Duration::from_secs(2);
const MOST_COLUMNS: usize = 50_000;
const TABLES_SAMPLED: usize = 60;
const ROWS_SAMPLED: usize = 500;
const IDS_PER_QUERY: usize = 1_024;
const RESERVED: &str = "all check column condition default desc end from group index key left limit order range rank \
    select table to user values where";

/// For each dialect: every column's table, name, type and comment. Then for every index its table, its first column,
/// whether that column alone is unique, and whether it is the primary key.
fn catalogue(dialect: Dialect) -> [&'static str; 2] {
    match dialect {
        Dialect::MySql => [
            "SELECT table_name, column_name, data_type, column_comment FROM information_schema.columns \
             WHERE table_schema = DATABASE() ORDER BY 1, ordinal_position",
            "SELECT table_name, MAX(IF(seq_in_index = 1, column_name, NULL)), MAX(non_unique) = 0 AND COUNT(*) = 1, \
             index_name = 'PRIMARY' FROM information_schema.statistics WHERE table_schema = DATABASE() \
             GROUP BY table_name, index_name",
        ],
        Dialect::Postgres => [
            "SELECT c.relname::text, a.attname::text, CASE WHEN t.typtype = 'e' THEN 'enum' ELSE t.typname::text END, \
             col_description(c.oid, a.attnum) FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid \
             JOIN pg_type t ON t.oid = a.atttypid WHERE c.relnamespace = to_regnamespace(current_schema()) \
             AND c.relkind IN ('r', 'p') AND NOT c.relispartition AND a.attnum > 0 ORDER BY 1, a.attnum",
            "SELECT c.relname::text, a.attname::text, i.indisunique AND i.indnkeyatts = 1, i.indisprimary FROM pg_index i \
             JOIN pg_class c ON c.oid = i.indrelid JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = i.indkey[0] \
             WHERE c.relnamespace = to_regnamespace(current_schema()) AND i.indpred IS NULL",
        ],
        Dialect::Sqlite => [
            "SELECT t.name, c.name, c.type, '' FROM sqlite_schema t, pragma_table_info(t.name) c WHERE t.type = 'table'",
            "SELECT t.name, i.name, l.\"unique\" AND (SELECT COUNT(*) FROM pragma_index_info(l.name)) = 1, 0 \
             FROM sqlite_schema t, pragma_index_list(t.name) l, pragma_index_info(l.name) i WHERE i.seqno = 0 \
             UNION ALL SELECT t.name, c.name, (SELECT MAX(pk) FROM pragma_table_info(t.name)) = 1, 1 \
             FROM sqlite_schema t, pragma_table_info(t.name) c WHERE c.pk = 1",
        ],
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Whole,
    Text,
    /// Text without a limit, of which only the start is read.
    LongText,
    Uuid,
}

impl Kind {
    fn of(name: &str) -> Option<Self> {
        let name = name.to_lowercase();
        Some(match name.split('(').next()? {
            "interval" | "point" => return None,
            name if name.contains("int") && !name.starts_with('_') => Self::Whole,
            "uuid" => Self::Uuid,
            "text" => Self::LongText,
            "varchar" | "char" | "bpchar" | "enum" => Self::Text,
            _ => return None,
        })
    }

    fn can_hold(self, value: &str) -> bool {
        match self {
            Self::Whole => value.parse::<i128>().is_ok(),
            Self::Uuid => uuid::Uuid::try_parse(value).is_ok(),
            Self::Text | Self::LongText => true,
        }
    }
}

pub struct Column {
    pub name: String,
    /// The name as SQL needs it.
    pub sql: String,
    pub kind: Kind,
    pub comment: String,
    pub is_indexed: bool,
    pub is_unique: bool,
    is_primary: bool,
}

pub type Row = Vec<Option<String>>;

pub struct Table {
    /// It ends in `<table>` if `suffixes` has any.
    pub name: String,
    pub sql: String,
    pub suffixes: Vec<String>,
    /// The columns that can hold an id or a count.
    pub columns: Vec<Column>,
    pub rows: Vec<Row>,
    /// Whether `rows` are all that it has.
    pub is_whole: bool,
}

pub struct Ledger {
    shards: Vec<Shard>,
    pub dialect: Dialect,
    pub tables: Vec<Table>,
}

pub fn whole(row: &Row, column: usize) -> Option<i64> {
    text::whole_number(row[column].as_ref()?)
}

fn quoted(name: &str, dialect: Dialect) -> String {
    let is_folded = dialect == Dialect::Postgres && name.chars().any(char::is_uppercase);
    let is_reserved = RESERVED.split(' ').any(|word| word.eq_ignore_ascii_case(name));
    let quote = if dialect == Dialect::MySql { '`' } else { '"' };
    let needs_quotes = is_folded || is_reserved || name.starts_with(|c: char| c.is_ascii_digit());
    if needs_quotes { format!("{quote}{name}{quote}") } else { name.into() }
}

/// Names go into SQL as text, so a table or a column with any other character is passed over.
fn is_plain(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || c == '_')
}

impl Table {
    pub fn column(&self, wanted: impl Fn(&Column) -> bool) -> Option<usize> {
        self.columns.iter().position(wanted)
    }

    pub fn values(&self, column: usize) -> impl Iterator<Item = &str> {
        self.rows.iter().filter_map(move |row| row[column].as_deref())
    }

    pub fn select(&self) -> String {
        let shown = |column: &Column| match column.kind {
            Kind::LongText => format!("SUBSTR({}, 1, 200)", column.sql),
            _ => column.sql.clone(),
        };
        format!("SELECT {} FROM {}", self.columns.iter().map(shown).collect::<Vec<String>>().join(", "), self.sql)
    }
}

/// Makes one table of those that differ only in a number at the end of their names.
fn merge_shards(tables: BTreeMap<String, Vec<Column>>, dialect: Dialect) -> Vec<Table> {
    type Members = Vec<(String, Vec<Column>)>;
    let mut families: BTreeMap<(String, Vec<String>), Members> = BTreeMap::new();
    for (name, columns) in tables {
        let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
        let stem = if stem == name { name.clone() } else { format!("{stem}<table>") };
        let names = columns.iter().map(|column| column.name.clone()).collect();
        families.entry((stem, names)).or_default().push((name, columns));
    }
    let merged = |((stem, _), mut members): ((String, _), Members)| {
        let suffix = |(name, _): &(String, _)| name[stem.trim_end_matches("<table>").len()..].to_owned();
        let mut suffixes: Vec<String> = members.iter().filter(|_| members.len() > 1).map(suffix).collect();
        alphanumeric_sort::sort_str_slice(&mut suffixes);
        let (first, columns) = members.swap_remove(0);
        let name = if suffixes.is_empty() { first } else { stem };
        Table { sql: quoted(&name, dialect), name, suffixes, columns, rows: Vec::new(), is_whole: false }
    };
    families.into_iter().map(merged).filter(|table| table.suffixes.len() <= MOST_TABLES).collect()
}

impl Ledger {
    /// Runs queries in one snapshot of each shard, with `ids` for `<orders>`. Returns the rows of each query.
    pub async fn ask(&self, queries: &[(&[String], String)], ids: &[&str]) -> Result<Vec<Vec<Row>>> {
        let mut answers = vec![Vec::new(); queries.len()];
        for shard in &self.shards {
            let mut transaction = shard.begin(Access::Read, STATEMENT_LIMIT).await?;
            for ((suffixes, sql), rows) in queries.iter().zip(&mut answers) {
                for statement in Statement::from(sql.clone()).for_tables(suffixes, self.dialect) {
                    let found = transaction.rows(&statement, Values { ids, ..Values::default() }, MOST_COLUMNS).await?;
                    rows.extend(found.iter().map(|row| row.iter().map(Cell::text).collect::<Row>()));
                }
            }
            transaction.end(false).await?;
        }
        Ok(answers)
    }

    async fn read_tables(&self) -> Result<Vec<Table>> {
        let queries = catalogue(self.dialect).map(|sql| (&[][..], format!("{sql} LIMIT {MOST_COLUMNS}")));
        let mut answers = self.ask(&queries, &[]).await?.into_iter();
        let texts = |row: Row| [0, 1, 2, 3].map(|index| row[index].clone().unwrap_or_default());
        let mut tables: BTreeMap<String, Vec<Column>> = BTreeMap::new();
        for [table, name, kind, comment] in answers.next().into_iter().flatten().map(texts) {
            let is_wanted = is_plain(&table) && !table.starts_with("stockroom_") && is_plain(&name);
            let Some(kind) = Kind::of(&kind).filter(|_| is_wanted && !has(&name, words::PRIVATE)) else { continue };
            let columns = tables.entry(table).or_default();
            if columns.iter().all(|column| column.name != name) {
                let sql = quoted(&name, self.dialect);
                columns.push(Column {
                    name,
                    sql,
                    kind,
                    comment,
                    is_indexed: false,
                    is_unique: false,
                    is_primary: false,
                });
            }
        }
        for [table, name, is_unique, is_primary] in answers.next().into_iter().flatten().map(texts) {
            for column in tables.get_mut(&table).into_iter().flatten().filter(|column| column.name == name) {
                column.is_indexed = true;
                column.is_unique |= is_unique == "1";
                column.is_primary |= is_primary == "1";
            }
        }
        Ok(merge_shards(tables, self.dialect))
    }

    /// Reads the catalogue. `sample` reads the rows.
    pub async fn open(config: &Config) -> Result<Self> {
        let shards: Vec<Shard> =
            config.ledger.all().iter().map(|url| Shard::new(url, Vec::new())).collect::<Result<_>>()?;
        let dialect = shards.first().map_or(Dialect::Sqlite, |shard| shard.dialect);
        let mut ledger = Self { shards, dialect, tables: Vec::new() };
        ledger.tables = ledger.read_tables().await?;
        ledger.tables.merge_sort_by_key(|table| {
            let has_stock = table.columns.iter().any(|column| has(&column.name, words::STOCK));
            let named = [words::SALE, words::ORDER, words::ITEM].into_iter().filter(|words| has(&table.name, words));
            Reverse(2 * usize::from(has_stock) + named.count())
        });
        ledger.tables.truncate(TABLES_SAMPLED);
        Ok(ledger)
    }

    /// Returns `None` if the user may not read the table, or the query is too slow.
    async fn rows(&self, table: usize, rest: &str, ids: &[&str]) -> Result<Option<Vec<Row>>> {
        let table = &self.tables[table];
        match self.ask(&[(&table.suffixes, format!("{} {rest}", table.select()))], ids).await {
            Err(error) if error.is::<NoAnswer>() => Err(error),
            answer => Ok(answer.ok().map(|answers| answers.concat())),
        }
    }

    pub async fn sample(&mut self) -> Result<()> {
        for index in 0..self.tables.len() {
            let table = &self.tables[index];
            let primary = table.columns.iter().find(|column| column.is_primary);
            let order = primary.map(|column| format!("ORDER BY {} DESC", column.sql)).unwrap_or_default();
            let most = (ROWS_SAMPLED / table.suffixes.len().max(1)).max(20);
            let Some(rows) = self.rows(index, &format!("{order} LIMIT {most}"), &[]).await? else { continue };
            (self.tables[index].is_whole, self.tables[index].rows) = (rows.len() < most, rows);
        }
        Ok(())
    }

    /// Adds to a table's sample the rows that hold these values, if an index can find them.
    pub async fn add_rows(&mut self, table: usize, column: usize, values: &[&str]) -> Result<()> {
        let Column { sql, kind, is_indexed, .. } = &self.tables[table].columns[column];
        let values: Vec<&str> =
            values.iter().copied().filter(|value| kind.can_hold(value)).take(IDS_PER_QUERY).collect();
        if self.tables[table].is_whole || !is_indexed || values.is_empty() {
            return Ok(());
        }
        let found = self.rows(table, &format!("WHERE {sql} IN (<orders>) LIMIT {IDS_PER_QUERY}"), &values).await?;
        let rows = &mut self.tables[table].rows;
        let known: HashSet<Row> = rows.iter().cloned().collect();
        rows.extend(found.into_iter().flatten().filter(|row| !known.contains(row)));
        Ok(())
    }
}
