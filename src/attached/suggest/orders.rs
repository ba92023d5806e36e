//! Finds the table of orders, and which of its statuses give the units back.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use regex::Regex;

use super::{
    counters::{Counter, is_a_count},
    ledger::{Column, Kind, Ledger, Table},
    words::{self, has, likeness},
};
use crate::{
    clients::sql::Dialect,
    domain::{
        Units,
        sorting::{CollectOrdered, MergeSort},
    },
};

/// Statuses in words are left out even before any order has them.
const USUAL_CANCELLED: [&str; 7] = ["CANCELED", "CANCELLED", "CLOSED", "EXPIRED", "FAILED", "REFUNDED", "TIMEOUT"];
const MOST_STATUSES: usize = 8;

#[derive(Clone)]
pub struct Orders {
    pub table: usize,
    /// The column that names an order's sale, and the column of the sales' table that it holds.
    pub sale: usize,
    pub sale_id: usize,
    pub buyer: Option<usize>,
    pub units: Option<usize>,
    pub status: Option<usize>,
    /// How many of the sampled rows name a sale. With none, only the names say that this is the table.
    pub rows: usize,
    pub score: i64,
}

/// One sale's orders and units, by status.
pub type Tally = BTreeMap<Option<String>, (Units, Units)>;

/// How the units sold are counted.
#[derive(Clone, Default)]
pub struct Counting {
    pub by_units: bool,
    pub cancelled: BTreeSet<String>,
}

impl Counting {
    pub fn sold(&self, tally: &Tally) -> Units {
        let is_live = |status: &Option<String>| {
            status.as_ref().is_none_or(|status| !self.cancelled.contains(&status.to_uppercase()))
        };
        let live = tally.iter().filter(|(status, _)| is_live(status));
        live.map(|(_, (orders, units))| if self.by_units { *units } else { *orders }).sum()
    }
}

fn score(orders: &Table, column: usize, sales: &Table, sale_id: usize, fields: &[String]) -> Option<(i64, usize)> {
    let name = &orders.columns[column].name;
    let alike = likeness(name, &sales.name, &sales.columns[sale_id].name);
    let is_candidate =
        name != "id" && !has(name, words::BUYER) && (alike > 0 || (words::is_id(name) && has(name, words::ITEM)));
    // If the sales' table has a column of this very name, that is the one which it holds.
    let is_candidate = is_candidate && sales.column(|own| own.name == *name).is_none_or(|own| own == sale_id);
    let ids: HashSet<&str> = sales.values(sale_id).collect();
    let rows = orders.values(column).filter(|id| ids.contains(id)).count();
    // A table of all the shop's orders also has those of goods that are in no sale.
    let is_confirmed = rows * 2 > orders.rows.len() || (rows > 0 && alike > 0) || orders.rows.is_empty();
    let is_in_messages = fields.iter().any(|path| likeness(path, "", name) > 0);
    let has_buyer = orders.column(|column| has(&column.name, words::BUYER)).is_some();
    let is_of_orders = has(&orders.name, words::ORDER);
    let score = 2 * alike
        + 3 * i64::from(is_in_messages)
        + 4 * i64::from(is_of_orders)
        + 3 * i64::from(has_buyer)
        + 3 * i64::from(rows > 0)
        - 4 * i64::from(has(&orders.name, words::BYSTANDER));
    (is_candidate && is_confirmed && (is_of_orders || has_buyer)).then_some((score, rows))
}

impl Orders {
    /// `fields` are the paths in the queues' messages.
    pub fn find(counter: &Counter, ledger: &Ledger, fields: &[String]) -> Option<Self> {
        let sales = &ledger.tables[counter.table];
        let is_its_key = |column: usize| counter.columns == [column];
        let ids: Vec<usize> =
            (0..sales.columns.len()).filter(|id| is_its_key(*id) || sales.columns[*id].is_unique).collect();
        let mut found = Vec::new();
        for (at, table) in ledger.tables.iter().enumerate().filter(|(at, _)| *at != counter.table) {
            // The config has one list of suffixes.
            if !(table.suffixes.is_empty() || sales.suffixes.is_empty() || table.suffixes == sales.suffixes) {
                continue;
            }
            for (sale, sale_id) in (0..table.columns.len()).flat_map(|column| ids.iter().map(move |id| (column, *id))) {
                let Some((score, rows)) = score(table, sale, sales, sale_id, fields) else { continue };
                let is_buyer = |column: &Column| has(&column.name, words::BUYER);
                found.push(Self {
                    table: at,
                    sale,
                    sale_id,
                    buyer: table
                        .column(|column| is_buyer(column) && words::is_id(&column.name))
                        .or(table.column(is_buyer)),
                    units: table.column(|column| is_a_count(column) && has(&column.name, words::UNITS)),
                    status:
                        (table.column(|column| words::STATUS.contains(&column.name.to_lowercase().as_str())))
                            .or(table
                                .column(|column| has(&column.name, words::STATUS) && !has(&column.name, words::LATER))),
                    rows,
                    score: score + 4 * i64::from(is_its_key(sale_id)),
                });
            }
        }
        found.into_iter().rev().max_by_key(|orders| orders.score)
    }

    /// The query for the rows of a sale, a status, and its orders and units.
    pub fn tally_query(&self, table: &Table) -> String {
        let sql = |column: Option<usize>| column.map(|column| table.columns[column].sql.as_str());
        let sale = &table.columns[self.sale].sql;
        format!(
            "SELECT {sale}, {}, COUNT(*), SUM({}) FROM {} WHERE {sale} IN (<orders>) GROUP BY {sale}{}",
            sql(self.status).unwrap_or("NULL"),
            sql(self.units).unwrap_or("1"),
            table.sql,
            sql(self.status).map(|status| format!(", {status}")).unwrap_or_default()
        )
    }

    /// The statuses that are cancelled according to their words, or to the column's comment.
    fn named_cancelled(&self, table: &Table, seen: &BTreeSet<String>) -> BTreeSet<String> {
        let Some(column) = self.status.map(|status| &table.columns[status]) else { return BTreeSet::new() };
        let is_cancelled = |label: &str| words::CANCELLED.iter().any(|word| label.to_lowercase().contains(word));
        if column.kind != Kind::Whole && seen.iter().all(|status| status.parse::<i64>().is_err()) {
            return seen
                .iter()
                .filter(|status| is_cancelled(status))
                .cloned()
                .chain(USUAL_CANCELLED.map(Into::into))
                .collect_ordered();
        }
        let Ok(labelled) = Regex::new(r"(-?\d+)((?:[^\d-]|-[^\d])*)") else { return BTreeSet::new() };
        let commented = labelled.captures_iter(&column.comment).filter(|found| is_cancelled(&found[2]));
        commented
            .map(|found| found[1].into())
            .chain(seen.iter().filter(|status| status.starts_with('-')).cloned())
            .collect_ordered()
    }

    /// Every way to count the units sold, with the one that the names suggest first.
    pub fn countings(&self, table: &Table, tallies: &[Tally]) -> Vec<Counting> {
        let seen: BTreeSet<String> =
            tallies.iter().flat_map(Tally::keys).flatten().map(|status| status.to_uppercase()).collect_ordered();
        let named = self.named_cancelled(table, &seen);
        let doubtful: Vec<&String> = seen.iter().take(MOST_STATUSES).collect();
        let mut flips: Vec<u32> = (0..1 << doubtful.len()).collect();
        flips.merge_sort_by_key(|flips| flips.count_ones());
        let cancelled = |flips: u32| {
            let flipped =
                doubtful.iter().enumerate().filter(|(at, _)| flips >> at & 1 == 1).map(|(_, status)| (*status).clone());
            &named ^ &flipped.collect_ordered::<BTreeSet<String>>()
        };
        let by_units = [true, false].into_iter().filter(|by_units| !by_units || self.units.is_some());
        flips
            .into_iter()
            .flat_map(|flips| by_units.clone().map(move |by_units| Counting { by_units, cancelled: cancelled(flips) }))
            .collect()
    }

    /// The condition that leaves cancelled orders out, with its leading AND.
    pub fn live(&self, table: &Table, counting: &Counting, dialect: Dialect) -> String {
        let Some(status) = self.status.filter(|_| !counting.cancelled.is_empty()) else { return String::new() };
        let Column { sql, kind, .. } = &table.columns[status];
        let is_safe = |status: &&String| status.chars().all(|c| c.is_alphanumeric() || " _-".contains(c));
        let literal = |status: &String| if *kind == Kind::Whole { status.clone() } else { format!("'{status}'") };
        let list = counting.cancelled.iter().filter(is_safe).map(literal).collect::<Vec<String>>().join(", ");
        let is_live_below_zero = |status: &str| status.starts_with('-') && !counting.cancelled.contains(status);
        let condition = match kind {
            // A status below zero means cancelled in most shops that have one, even if no comment lists it.
            Kind::Whole if !table.values(status).any(is_live_below_zero) => {
                format!("{sql} >= 0 AND {sql} NOT IN ({list})")
            }
            Kind::Whole => format!("{sql} NOT IN ({list})"),
            _ => format!("UPPER({sql}{}) NOT IN ({list})", if dialect == Dialect::Postgres { "::text" } else { "" }),
        };
        match table.rows.iter().any(|row| row[status].is_none()) {
            true => format!(" AND ({sql} IS NULL OR {condition})"),
            false => format!(" AND {condition}"),
        }
    }
}
