//! Finds the shop's other keys: its buyers, its flags, and the consumer's guard against repeats.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::Result;

use super::{
    counters::{filled, slot},
    keys::{self, Keys, pieces, replaced},
    ledger::{Row, Table},
    orders::Orders,
    words::{self, has},
};
use crate::{
    attached::redis::{Held, Location, Redis},
    domain::sorting::MergeSort,
};

const BUYERS_ASKED: usize = 50;
const FAMILIES_TRIED: usize = 40;

/// A template, and how many of some orders' keys it found.
pub struct Marks {
    pub template: String,
    pub found: usize,
    pub of: usize,
}

/// The keys that are named after a sale, by their template, each with the sale's row.
pub type Families<'a> = BTreeMap<String, Vec<(&'a Location, &'a Row)>>;

/// `columns` are those of the sales' table that a key may hold.
pub fn families<'a>(keys: &'a Keys, sales: &'a Table, columns: &[usize]) -> Families<'a> {
    let mut by_value: HashMap<&str, Vec<&Row>> = HashMap::new();
    for (row, column) in sales.rows.iter().flat_map(|row| columns.iter().map(move |column| (row, *column))) {
        row[column].iter().for_each(|value| by_value.entry(value).or_default().push(row));
    }
    let mut families = Families::new();
    for spot in &keys.all {
        let all = pieces(&spot.key);
        for (piece, row) in all.iter().flat_map(|piece| {
            by_value.get(&spot.key[piece.clone()]).into_iter().flatten().take(64).map(move |row| (piece, *row))
        }) {
            let part = |piece: &std::ops::Range<usize>| {
                let column =
                    columns.iter().find(|column| row[**column].as_deref() == Some(&spot.key[piece.clone()]))?;
                Some((piece.clone(), slot(*column)))
            };
            let others = all.iter().filter_map(part).filter(|other| part(piece).is_some_and(|own| own.1 != other.1));
            let Some(template) = replaced(&spot.key, part(piece).into_iter().chain(others).collect()) else { continue };
            let family = families.entry(template).or_default();
            family.extend(family.last().is_none_or(|last| last.0 != spot).then_some((spot, row)));
        }
    }
    families
}

/// The sampled orders, as the row of each one's sale and its buyer.
fn bought<'a>(orders: &Orders, table: &'a Table, sales: &'a Table) -> Vec<(&'a Row, &'a str)> {
    let by_id: HashMap<&Option<String>, &Row> = sales.rows.iter().map(|row| (&row[orders.sale_id], row)).collect();
    table.rows.iter().filter_map(|row| Some((*by_id.get(&row[orders.sale])?, row[orders.buyer?].as_deref()?))).collect()
}

fn best(found: Vec<Marks>) -> Option<Marks> {
    let is_likely =
        |marks: &Marks| marks.found > 0 && marks.found * 2 >= marks.of && !has(&marks.template, words::PASSING);
    found.into_iter().filter(is_likely).max_by_key(|marks| (has(&marks.template, words::BOUGHT), marks.found))
}

/// Finds the collection, or else the keys of their own, in which Redis holds the buyers of the sampled orders.
pub async fn buyers(
    families: &Families<'_>,
    orders: &Orders,
    table: &Table,
    sales: &Table,
    redis: &Redis,
) -> Result<Option<Marks>> {
    let bought = bought(orders, table, sales);
    let mut likely: Vec<_> = families.iter().collect();
    likely.merge_sort_by_key(|(template, _)| {
        (
            filled(template, &vec![None; sales.columns.len()]).contains(|c: char| c.is_ascii_digit()),
            !has(template, words::BOUGHT),
        )
    });
    let mut found = Vec::new();
    for (template, family) in likely.into_iter().take(FAMILIES_TRIED) {
        let buyers_of = |sale: &Row| {
            bought.iter().filter(|order| order.0 == sale).map(|order| order.1).take(BUYERS_ASKED).collect::<Vec<&str>>()
        };
        let Some((spot, buyers)) =
            family.iter().map(|(spot, sale)| (*spot, buyers_of(sale))).max_by_key(|found| found.1.len())
        else {
            continue;
        };
        if let [Held::Members(..)] = redis.inspect(std::slice::from_ref(spot)).await?.as_slice() {
            let held = redis.buyers_among(std::slice::from_ref(spot), &buyers).await?;
            let count = buyers.iter().filter(|buyer| held.contains(*buyer)).count();
            found.push(Marks { template: template.clone(), found: count, of: buyers.len() });
        }
    }
    if let Some(collection) = best(found) {
        return Ok(Some(collection));
    }

    let known: HashSet<(&Row, &str)> = bought.iter().copied().collect();
    let mut own_keys: BTreeMap<String, Location> = BTreeMap::new();
    for (template, (spot, sale)) in
        families.iter().flat_map(|(template, family)| family.iter().map(move |one| (template, one)))
    {
        let is_buyer = |piece: &std::ops::Range<usize>| {
            !template[..piece.start].ends_with('<') && known.contains(&(*sale, &template[piece.clone()]))
        };
        let templates = pieces(template)
            .into_iter()
            .filter(is_buyer)
            .filter_map(|piece| replaced(template, vec![(piece, "<buyer>".into())]));
        own_keys.extend(templates.map(|template| (template, (*spot).clone())));
    }
    let mut found = Vec::new();
    for (template, example) in own_keys.into_iter().take(FAMILIES_TRIED) {
        let spot = |(sale, buyer): &(&Row, &str)| {
            keys::unnamed(&filled(&template, sale).replace("<buyer>", buyer), example.form)
        };
        let spots: Vec<Location> = bought.iter().take(BUYERS_ASKED).map(spot).collect();
        let count = redis.exist(&spots).await?.into_iter().filter(|exists| *exists == Ok(true)).count();
        found.push(Marks { template, found: count, of: spots.len() });
    }
    Ok(best(found))
}

/// Finds the keys that are named after the orders' ids, and whose names say that they guard against repeats.
pub fn guard(keys: &Keys, ids: &HashSet<&str>) -> Option<Marks> {
    let mut counts: BTreeMap<String, usize> = BTreeMap::new();
    for Location { key, .. } in keys.all.iter().filter(|spot| has(&spot.key, words::GUARD)) {
        let id = pieces(key)
            .into_iter()
            .filter(|piece| ids.contains(&key[piece.clone()]))
            .max_by_key(ExactSizeIterator::len);
        id.and_then(|id| replaced(key, vec![(id, "<order>".into())]))
            .into_iter()
            .for_each(|template| *counts.entry(template).or_default() += 1);
    }
    counts.into_iter().max_by_key(|found| found.1).map(|(template, found)| Marks { template, found, of: ids.len() })
}
