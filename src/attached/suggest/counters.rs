//! Finds the numbers in Redis whose keys are named after the rows of a table.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    ops::Range,
};

use anyhow::Result;

use super::{
    keys::{self, Keys, pieces, replaced},
    ledger::{Column, Kind, Ledger, Row, Table},
    words::{self, has},
};
use crate::{
    attached::{
        model::observation::Collection,
        redis::{Form, Held, Location, Redis},
    },
    domain::{BucketNo, Units, limits, sorting::MergeSort, text},
};

const HASHES_OPENED: usize = 200;
const CANDIDATES_READ: usize = 300;
const SALES_READ: usize = 20;
const ROWS_PER_VALUE: usize = 64;
pub const BUCKET: &str = "<bucket>";

/// A family of keys that hold numbers, one for each of some rows of a table.
#[derive(Clone)]
pub struct Counter {
    pub table: usize,
    /// The key and its field, with `slot(column)` for each of `columns`.
    pub template: String,
    pub form: Form,
    pub columns: Vec<usize>,
    pub is_list: bool,
    pub sales: Vec<Sighting>,
}

#[derive(Clone)]
pub struct Sighting {
    pub row: Row,
    /// A key for each bucket.
    pub spots: Vec<Location>,
    pub units: Units,
}

/// Stands for a column in a template, until the draft knows what to call it.
pub fn slot(column: usize) -> String {
    format!("<{column}>")
}

pub fn filled(template: &str, row: &Row) -> String {
    let fill = |part: &str| match part
        .split_once('>')
        .and_then(|(column, rest)| Some((column.parse::<usize>().ok()?, rest)))
    {
        Some((column, rest)) => format!("{}{rest}", row[column].as_deref().unwrap_or_default()),
        None => format!("<{part}"),
    };
    let mut parts = template.split('<');
    parts.next().map(String::from).into_iter().chain(parts.map(fill)).collect()
}

pub fn is_a_count(column: &Column) -> bool {
    let is_other = words::is_id(&column.name) || has(&column.name, words::TIME) || has(&column.name, words::STATUS);
    column.kind == Kind::Whole && !is_other
}

fn is_a_name(column: &Column) -> bool {
    !is_a_count(column) && ![words::STATUS, words::TIME, words::BUYER].iter().any(|words| has(&column.name, words))
}

/// Where each value stands in the tables that could hold stock, as a table, a column and its rows.
type Index<'a> = HashMap<&'a str, BTreeMap<(usize, usize), Vec<usize>>>;

fn naming_columns(ledger: &Ledger) -> Vec<(usize, usize)> {
    let tables = ledger.tables.iter().enumerate().filter(|(_, table)| table.columns.iter().any(is_a_count));
    let of = |(at, table): (usize, &Table)| {
        (0..table.columns.len())
            .filter(|column| is_a_name(&table.columns[*column]))
            .map(|column| (at, column))
            .collect::<Vec<_>>()
    };
    tables.flat_map(of).collect()
}

fn index(ledger: &Ledger) -> Index<'_> {
    let mut index = Index::new();
    for (table, column) in naming_columns(ledger) {
        for (at, row) in ledger.tables[table].rows.iter().enumerate() {
            let Some(value) = row[column].as_deref() else { continue };
            let rows = index.entry(value).or_default().entry((table, column)).or_default();
            rows.extend((rows.len() < ROWS_PER_VALUE).then_some(at));
        }
    }
    index
}

fn is_telling(key: &str) -> bool {
    has(key, words::STOCK) || has(key, words::SALE)
}

/// Adds to the samples of large tables the rows that the keys may be named after.
pub async fn seek_rows(keys: &Keys, ledger: &mut Ledger) -> Result<()> {
    let telling = keys::thinned(keys.all.iter().filter(|spot| is_telling(&spot.key)), SALES_READ);
    let mut values: Vec<&str> =
        telling.flat_map(|spot| pieces(&spot.key).into_iter().map(|piece| &spot.key[piece])).collect();
    values.merge_sort_by_key(|value| (value.contains(':'), *value));
    values.dedup();
    for (table, column) in naming_columns(ledger) {
        ledger.add_rows(table, column, &values).await?;
    }
    Ok(())
}

/// The fields of hashes that hold numbers.
async fn numbers_in_hashes(keys: &Keys, index: &Index<'_>, redis: &Redis) -> Result<Vec<Location>> {
    let has_id = |key: &str| pieces(key).into_iter().any(|piece| index.contains_key(&key[piece]));
    let mut spots: Vec<&Location> =
        keys.all.iter().filter(|spot| has(&spot.key, words::STOCK) || has_id(&spot.key)).collect();
    spots.sort_by_cached_key(|spot| !is_telling(&spot.key));
    let spots: Vec<Location> = keys::thinned(spots.into_iter(), SALES_READ).take(10 * HASHES_OPENED).cloned().collect();
    let types = redis.types(&spots).await?;
    let mut found = Vec::new();
    for (spot, _) in spots.iter().zip(types).filter(|(_, kind)| kind.as_deref() == Ok("hash")).take(HASHES_OPENED) {
        let fields = redis.members_page(spot, Collection::Hash, 0).await?.1.into_iter().take(2 * SALES_READ);
        let numbers = fields.filter(|pair| text::whole_number(&String::from_utf8_lossy(&pair[1])).is_some());
        found.extend(numbers.filter_map(|pair| keys::decode(&pair[0])).map(|(field, class)| Location {
            field: Some(field),
            form: Form { field: class, ..spot.form },
            ..spot.clone()
        }));
    }
    Ok(found)
}

type Parts = Vec<(Range<usize>, usize)>;

/// The ways in which a name could be made of one row's values: the piece alone, or with one more column of text.
fn readings(
    name: &str,
    all: &[Range<usize>],
    first: (Range<usize>, usize),
    table: &Table,
    rows: &[usize],
) -> Vec<(usize, Parts)> {
    let mut found = vec![(rows[0], vec![first.clone()])];
    for (row, piece) in rows.iter().flat_map(|row| all.iter().map(move |piece| (*row, piece))) {
        let holds = |column: &usize| table.rows[row][*column].as_deref() == Some(&name[piece.clone()]);
        let texts =
            (0..table.columns.len()).filter(|column| table.columns[*column].kind != Kind::Whole && *column != first.1);
        found.extend(texts.filter(holds).map(|column| (row, vec![first.clone(), (piece.clone(), column)])));
    }
    found
}

#[derive(Default)]
struct Candidate {
    form: Form,
    columns: Vec<usize>,
    /// By row, and then by bucket.
    spots: BTreeMap<usize, BTreeMap<BucketNo, Location>>,
}

fn candidates(spots: &[Location], index: &Index<'_>, ledger: &Ledger) -> BTreeMap<(usize, String), Candidate> {
    let mut found: BTreeMap<(usize, String), Candidate> = BTreeMap::new();
    for spot in spots {
        let name = keys::name(spot);
        let all = pieces(&name);
        let bucket = |piece: &Range<usize>| {
            let number = name[piece.clone()].parse::<BucketNo>().ok().filter(|number| *number < limits::BUCKETS)?;
            Some(Some((piece.clone(), number)))
        };
        let hits = all
            .iter()
            .flat_map(|piece| index.get(&name[piece.clone()]).into_iter().flatten().map(move |hit| (piece, hit)));
        for (piece, ((table, column), rows)) in hits {
            for (row, parts) in readings(&name, &all, (piece.clone(), *column), &ledger.tables[*table], rows) {
                for bucket in [None].into_iter().chain(all.iter().filter_map(bucket)) {
                    let slots = parts.iter().map(|(piece, column)| (piece.clone(), slot(*column)));
                    let slots = slots.chain(bucket.clone().map(|(piece, _)| (piece, BUCKET.into())));
                    let Some(template) = replaced(&name, slots.collect()) else { continue };
                    let candidate = found.entry((*table, template)).or_default();
                    (candidate.form, candidate.columns) = (spot.form, parts.iter().map(|part| part.1).collect());
                    candidate.spots.entry(row).or_default().insert(bucket.map_or(0, |bucket| bucket.1), spot.clone());
                }
            }
        }
    }
    // Buckets are numbered from 0 without a gap, which a buyer's id in the same place is not.
    found.retain(|(_, template), candidate| {
        let is_numbered = |spots: &BTreeMap<BucketNo, _>| spots.keys().copied().eq(0..spots.len() as BucketNo);
        let has_several = candidate.spots.values().any(|spots| spots.len() > 1);
        candidate.spots.values().all(is_numbered) && has_several == template.contains(BUCKET)
    });
    // A template that spells out part of a row's values fits only some of the keys that the general one fits.
    let size = |candidate: &Candidate| candidate.spots.values().map(BTreeMap::len).sum::<usize>();
    let names =
        |candidate: &Candidate| candidate.spots.values().flat_map(BTreeMap::values).map(keys::name).collect::<Vec<_>>();
    let mut widest: HashMap<(usize, String), usize> = HashMap::new();
    for ((table, _), candidate) in &found {
        let size = size(candidate);
        for name in names(candidate) {
            widest.entry((*table, name)).and_modify(|most| *most = size.max(*most)).or_insert(size);
        }
    }
    found.retain(|(table, _), candidate| {
        names(candidate).into_iter().map(|name| widest[&(*table, name)]).min() == Some(size(candidate))
    });
    found
}

impl Counter {
    /// Reads each sale's keys, and forgets the sales whose keys hold no number.
    pub async fn read(&mut self, redis: &Redis) -> Result<()> {
        let spots: Vec<Location> = self.sales.iter().flat_map(|sale| sale.spots.clone()).collect();
        let held = redis.inspect(&spots).await?;
        self.is_list = held.iter().any(|held| matches!(held, Held::ListOf(_)));
        let mut held = held.into_iter();
        self.sales.retain_mut(|sale| {
            let number = |held| if let Held::Number(units) | Held::ListOf(units) = held { Some(units) } else { None };
            let numbers: Vec<Option<Units>> = held.by_ref().take(sale.spots.len()).map(number).collect();
            sale.units = numbers.iter().flatten().sum();
            !numbers.contains(&None)
        });
        Ok(())
    }

    /// The sum of a column over the rows that a sale's key stands for.
    pub fn sum(&self, sale: &Sighting, rows: &[Row], column: usize) -> Option<Units> {
        let theirs = rows.iter().filter(|row| self.columns.iter().all(|column| row[*column] == sale.row[*column]));
        theirs.filter_map(|row| super::ledger::whole(row, column)).reduce(Units::saturating_add)
    }
}

pub async fn find(keys: &Keys, ledger: &Ledger, redis: &Redis) -> Result<Vec<Counter>> {
    let index = index(ledger);
    let spots = [keys.all.clone(), numbers_in_hashes(keys, &index, redis).await?].concat();
    let mut candidates: Vec<_> = candidates(&spots, &index, ledger).into_iter().collect();
    candidates.sort_by_cached_key(|((table, template), candidate)| {
        let has_digits =
            filled(template, &vec![None; ledger.tables[*table].columns.len()]).contains(|c: char| c.is_ascii_digit());
        (has_digits, !has(template, words::STOCK), Reverse(candidate.spots.len()), *table)
    });
    let mut counters = Vec::new();
    for ((table, template), Candidate { form, columns, spots }) in candidates.into_iter().take(CANDIDATES_READ) {
        let sighting = |(row, spots): (usize, BTreeMap<BucketNo, Location>)| Sighting {
            row: ledger.tables[table].rows[row].clone(),
            spots: spots.into_values().collect(),
            units: 0,
        };
        let sales = spots.into_iter().take(SALES_READ).map(sighting).collect();
        let mut counter = Counter { table, template, form, columns, is_list: false, sales };
        counter.read(redis).await?;
        counters.extend((!counter.sales.is_empty()).then_some(counter));
    }
    Ok(counters)
}
