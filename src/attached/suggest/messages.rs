//! Finds where a queue's messages hold their order, by joining them with the rows of the orders' table.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::{
    draft::quoted,
    ledger::{Kind, Row, Table},
    orders::Orders,
    words::{self, has, likeness},
};
use crate::{
    attached::queues::{body, message::Message},
    domain::sorting::{CollectOrdered, MergeSort},
};

const TAGS: &str = "@header.TAGS";

/// A sampled message, as the first value at each of its paths.
pub struct Sampled {
    pub values: BTreeMap<String, String>,
    pub is_finished: bool,
}

#[derive(Default)]
pub struct Sample {
    /// Oldest first.
    pub messages: Vec<Sampled>,
    /// For plain text, the pattern whose groups the paths are.
    pattern: Option<String>,
}

/// Where the messages hold their order.
#[derive(Default)]
pub struct Fields {
    /// The path of the order's id, and its column in the orders' table.
    pub id: Option<(String, usize)>,
    pub buyer: Option<String>,
    pub sale: Option<String>,
    /// In place of `sale`: columns of the sales' table, with their paths.
    pub matches: Vec<(usize, String)>,
    units: Option<String>,
    condition: Option<(String, String)>,
    pattern: Option<String>,
    /// How many messages have their row.
    pub joined: usize,
    /// How many are finished without a row, or wait though they have one. The group that writes the rows has fewest.
    pub at_odds: usize,
}

/// The pattern for texts that all have the same number of parts between one separator.
fn pattern_for(texts: &[String]) -> Option<(char, String)> {
    let parts = |separator: char| texts.first().map_or(0, |text| text.matches(separator).count());
    let fits = |separator: &char| {
        parts(*separator) > 0 && texts.iter().all(|text| text.matches(*separator).count() == parts(*separator))
    };
    let separator = [',', '|', ':', ';', ' ', '#', '_', '-'].into_iter().find(fits)?;
    let escaped = regex::escape(&separator.to_string());
    Some((separator, format!("^{}$", vec![format!("([^{escaped}]*)"); parts(separator) + 1].join(&escaped))))
}

impl Sample {
    pub fn new(mut messages: Vec<(Message, bool)>) -> Self {
        messages.merge_sort_by_key(|(message, _)| message.at);
        let text = |message: &Message| {
            let is_plain =
                |text: &String| !text.starts_with(['{', '[', '"']) && !text.trim_end().contains(char::is_control);
            <[String; 1]>::try_from(message.texts()).ok().map(|[text]| text).filter(is_plain)
        };
        let texts: Option<Vec<String>> = messages.iter().map(|(message, _)| text(message)).collect();
        let pattern = texts.as_deref().and_then(pattern_for);
        let sampled = |(message, is_finished): &(Message, bool)| {
            let mut values = BTreeMap::new();
            // RocketMQ's own properties are in capitals.
            let is_the_shops = |path: &String| {
                path == TAGS || path.strip_prefix("@header.").is_none_or(|name| name != name.to_uppercase())
            };
            for part in [message.envelope()].into_iter().chain(pattern.is_none().then(|| message.body())) {
                let value = |path: String| Some((path.clone(), body::id(part.find(&path).first()?.as_ref()?)?));
                values.extend(part.paths().into_iter().filter(is_the_shops).filter_map(value));
            }
            if let Some(((separator, _), text)) = pattern.as_ref().zip(text(message)) {
                values.extend(
                    (1..)
                        .zip(text.trim_end().split(*separator))
                        .map(|(at, part): (u32, _)| (at.to_string(), part.into())),
                );
            }
            Sampled { values, is_finished: *is_finished }
        };
        Self { messages: messages.iter().map(sampled).collect(), pattern: pattern.map(|found| found.1) }
    }

    pub fn paths(&self) -> BTreeSet<&String> {
        self.messages.iter().flat_map(|message| message.values.keys()).collect_ordered()
    }

    pub fn values<'a>(&'a self, path: &'a str) -> impl Iterator<Item = &'a str> {
        self.messages.iter().filter_map(move |message| Some(message.values.get(path)?.as_str()))
    }

    /// Whether the path could tell the orders or their buyers apart.
    pub fn varies(&self, path: &str) -> bool {
        self.values(path).collect::<HashSet<&str>>().len() * 3 > self.values(path).count() && !has(path, words::TIME)
    }
}

/// The sampled messages beside the sampled rows.
struct Join<'a> {
    sample: &'a Sample,
    orders: &'a Orders,
    table: &'a Table,
    sales: &'a Table,
}

type Pairs<'a> = Vec<(&'a Sampled, Vec<&'a Row>)>;

/// Whether nearly all of the messages that have a row pass a test with one of their rows.
fn agree(pairs: &Pairs<'_>, test: impl Fn(&Sampled, &Row) -> bool) -> bool {
    pairs.iter().filter(|(message, rows)| rows.iter().any(|row| test(message, row))).count() * 10 >= pairs.len() * 9
}

impl<'a> Join<'a> {
    /// The messages whose value at `path` some rows have in `column`.
    fn pairs(&self, path: &str, column: usize) -> Pairs<'a> {
        let mut rows: HashMap<String, Vec<&Row>> = HashMap::new();
        for row in &self.table.rows {
            row[column]
                .iter()
                .for_each(|value| rows.entry(crate::attached::model::canonical(value)).or_default().push(row));
        }
        let pair = |message: &'a Sampled| {
            Some((message, rows.get(&crate::attached::model::canonical(message.values.get(path)?))?.clone()))
        };
        self.sample.messages.iter().filter_map(pair).collect()
    }

    /// Whether enough messages have rows. Those that nobody has finished cannot have any, so there the names decide.
    fn is_borne_out(&self, pairs: &Pairs<'_>, is_named: bool) -> bool {
        let finished = self.sample.messages.iter().filter(|message| message.is_finished).count();
        pairs.len() >= finished.div_ceil(2).clamp(usize::from(!is_named), 3)
    }

    fn buyer(&self) -> Option<(String, Pairs<'a>)> {
        let column = self.orders.buyer?;
        let judged = |path: &String| {
            let named = likeness(path, "", &self.table.columns[column].name) + i64::from(has(path, words::BUYER));
            let pairs = self.pairs(path, column);
            let is_candidate =
                named > 0 || (self.sample.varies(path) && !words::is_id(path) && !has(path, words::UNITS));
            (is_candidate && self.is_borne_out(&pairs, named > 0))
                .then(|| ((named, pairs.len(), !path.starts_with('@')), path.clone(), pairs))
        };
        self.sample.paths().into_iter().filter_map(judged).max_by_key(|found| found.0).map(|found| (found.1, found.2))
    }

    fn id(&self, buyer: Option<&String>) -> Option<(String, usize, Pairs<'a>)> {
        let Orders { sale, units, status, .. } = *self.orders;
        let is_free = |column: &usize| ![Some(sale), self.orders.buyer, units, status].contains(&Some(*column));
        let mut found = Vec::new();
        for path in self.sample.paths().into_iter().filter(|path| Some(*path) != buyer && self.sample.varies(path)) {
            for at in (0..self.table.columns.len()).filter(is_free) {
                let column = &self.table.columns[at];
                let named = likeness(path, &self.table.name, &column.name);
                let pairs = self.pairs(path, at);
                let has_same_buyer = |message: &Sampled, row: &Row| {
                    buyer
                        .zip(self.orders.buyer)
                        .is_none_or(|(path, column)| message.values.get(path) == row[column].as_ref())
                };
                // Small numbers meet by chance.
                let is_telling = named > 0
                    || self.sample.values(path).all(|id| id.len() >= 6)
                    || (buyer.is_some() && pairs.len() >= 3);
                let values: HashSet<&str> = self.table.values(at).collect();
                let is_distinct =
                    column.is_unique || (values.len() * 3 > self.table.rows.len() && !has(&column.name, words::ITEM));
                let is_id = words::is_id(&column.name) || column.is_unique;
                if is_id
                    && is_telling
                    && is_distinct
                    && self.is_borne_out(&pairs, named > 1)
                    && agree(&pairs, has_same_buyer)
                {
                    let rank = (
                        column.is_unique,
                        column.is_indexed,
                        named,
                        column.kind == Kind::Whole,
                        !path.starts_with('@'),
                    );
                    found.push((rank, path.clone(), at, pairs));
                }
            }
        }
        found.into_iter().max_by_key(|found| found.0).map(|(_, path, column, pairs)| (path, column, pairs))
    }

    /// The path that holds a column of the sale that each message's row names.
    fn path_of(&self, column: usize, pairs: &Pairs<'_>, taken: &[&String]) -> Option<String> {
        let by_id: HashMap<&Option<String>, &Row> =
            self.sales.rows.iter().map(|row| (&row[self.orders.sale_id], row)).collect();
        let known: HashSet<&str> = self.sales.values(column).collect();
        let judged = |path: &&String| {
            let of_order = if column == self.orders.sale_id {
                likeness(path, "", &self.table.columns[self.orders.sale].name)
            } else {
                0
            };
            let named = of_order + likeness(path, &self.sales.name, &self.sales.columns[column].name);
            let holds = |message: &Sampled, row: &Row| {
                by_id.get(&row[self.orders.sale]).is_some_and(|sale| sale[column].as_ref() == message.values.get(*path))
            };
            let mut pairs = pairs.clone();
            pairs.retain(|(message, rows)| {
                message.values.contains_key(*path) && rows.iter().any(|row| by_id.contains_key(&row[self.orders.sale]))
            });
            let is_confirmed = self.sample.values(path).any(|value| known.contains(value)) && agree(&pairs, holds);
            let is_other =
                named == 0 && [words::UNITS, words::TIME, words::STATUS].iter().any(|words| has(path, words));
            (is_confirmed && !is_other && (named > 0 || !pairs.is_empty()))
                .then(|| ((named, has(path, words::ITEM), !path.starts_with('@')), (*path).clone()))
        };
        let paths = self.sample.paths();
        paths
            .iter()
            .rev()
            .filter(|path| !taken.contains(path))
            .filter_map(judged)
            .max_by_key(|found| found.0)
            .map(|found| found.1)
    }

    /// The fewest columns of the sales' table that the messages hold, and that tell its rows apart.
    fn matches(&self, pairs: &Pairs<'_>, taken: &[&String]) -> Vec<(usize, String)> {
        let columns =
            (0..self.sales.columns.len()).filter(|column| !super::counters::is_a_count(&self.sales.columns[*column]));
        let mut found: Vec<(usize, String)> =
            columns.filter_map(|column| Some((column, self.path_of(column, pairs, taken)?))).collect();
        let tell_apart = |columns: &[(usize, String)]| {
            let values = |row: &'a Row| columns.iter().map(|(column, _)| &row[*column]).collect::<Vec<_>>();
            let ids: HashSet<&str> = self.sales.values(self.orders.sale_id).collect();
            !columns.is_empty() && self.sales.rows.iter().map(values).collect::<HashSet<_>>().len() == ids.len()
        };
        match found.iter().position(|one| self.sales.columns[one.0].is_unique) {
            Some(at) => found = vec![found.swap_remove(at)],
            None if !tell_apart(&found) => found.clear(),
            None => {}
        }
        found
    }

    /// The value of a path such as `type` that orders have, if its other values come after an order or without one.
    fn condition(&self, identity: &String, sale: &String) -> Option<(String, String)> {
        let judged = |path: &String| {
            let mut seen = HashSet::new();
            let mut firsts: BTreeMap<&String, (usize, usize)> = BTreeMap::new();
            for message in &self.sample.messages {
                let is_first =
                    message.values.get(identity).zip(message.values.get(sale)).is_some_and(|order| seen.insert(order));
                let Some(value) = message.values.get(path) else { continue };
                let counts = firsts.entry(value).or_default();
                *counts = (counts.0 + usize::from(is_first), counts.1 + 1);
            }
            let of_orders = firsts.iter().filter(|(value, (first, all))| first * 2 > *all && !has(value, words::LATER));
            let [(value, _)] = <[_; 1]>::try_from(of_orders.collect::<Vec<_>>()).ok().filter(|_| firsts.len() > 1)?;
            Some((path.clone(), (*value).clone()))
        };
        self.sample
            .paths()
            .into_iter()
            .filter(|path| *path != sale && has(path, words::KIND) && !words::is_id(path))
            .find_map(judged)
    }
}

impl Fields {
    pub fn find(sample: &Sample, orders: &Orders, table: &Table, sales: &Table) -> Option<Self> {
        let join = Join { sample, orders, table, sales };
        let (buyer, by_buyer) = join.buyer().unzip();
        let (id, by_id) = join.id(buyer.as_ref()).map(|(path, column, pairs)| ((path, column), pairs)).unzip();
        let pairs = by_id.or(by_buyer)?;
        let taken: Vec<&String> = id.iter().map(|id| &id.0).chain(&buyer).collect();
        let sale = join.path_of(orders.sale_id, &pairs, &taken);
        let matches = if sale.is_none() { join.matches(&pairs, &taken) } else { Vec::new() };
        let of_sale = sale.as_ref().or(matches.first().map(|found| &found.1))?;
        let is_units = |path: &&String| {
            let is_count = sample.values(path).all(|units| units.parse::<u16>().is_ok_and(|units| units > 0));
            let fits = |column: usize| agree(&pairs, |message, row| message.values.get(*path) == row[column].as_ref());
            let varies = sample.values(path).any(|units| units != "1");
            let is_borne_out = orders.units.map_or(!varies, fits);
            is_count
                && *path != of_sale
                && !taken.contains(path)
                && is_borne_out
                && (has(path, words::UNITS) || (varies && !pairs.is_empty()))
        };
        let finished = sample.messages.iter().filter(|message| message.is_finished).count();
        let joined_finished = pairs.iter().filter(|(message, _)| message.is_finished).count();
        Some(Self {
            units: sample.paths().into_iter().find(is_units).cloned(),
            condition: join.condition(taken[0], of_sale),
            pattern: sample.pattern.clone(),
            joined: pairs.len(),
            at_odds: finished + pairs.len() - 2 * joined_finished,
            id,
            buyer,
            sale,
            matches,
        })
    }

    /// The settings of the queue's table. `named` gives the name of a column of `sales`.
    pub fn settings(&self, named: impl Fn(usize) -> String) -> String {
        let paths = [
            ("pattern", self.pattern.as_ref()),
            ("id", self.id.as_ref().map(|id| &id.0)),
            ("sale", self.sale.as_ref()),
            ("buyer", self.buyer.as_ref()),
            ("units", self.units.as_ref()),
        ];
        let mut settings: Vec<String> =
            paths.iter().filter_map(|(name, path)| Some(format!("{name} = {}", quoted((*path)?)))).collect();
        let matches: Vec<String> =
            self.matches.iter().map(|(column, path)| format!("{} = {}", named(*column), quoted(path))).collect();
        settings.extend((!matches.is_empty()).then(|| format!("match = {{ {} }}", matches.join(", "))));
        let mut tags = String::new();
        match &self.condition {
            Some((path, tag)) if path == TAGS => tags = format!("\ntags = [{}]", quoted(tag)),
            Some((path, value)) => settings.push(format!("where = {{ {} = {} }}", quoted(path), quoted(value))),
            None => {}
        }
        format!("order = {{ {} }}{tags}", settings.join(", "))
    }
}
