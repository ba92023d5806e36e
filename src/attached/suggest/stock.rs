//! Chooses the counter in Redis and the column in the ledger that tell the same story.

use std::cmp::Reverse;

use anyhow::Result;

use super::{
    counters::{Counter, is_a_count},
    ledger::{Ledger, Row, Table, whole},
    orders::{Counting, Orders, Tally},
    words::{self, has},
};
use crate::{
    attached::redis::Redis,
    domain::{Units, no_answer::NoAnswer, sorting::MergeSort},
};

const STORIES_CHECKED: usize = 16;

/// A counter, and how the ledger says what it should hold.
pub struct Story {
    pub counter: Counter,
    /// The column of what is left, if there is one.
    pub left: Option<usize>,
    /// The column of the opening stock, if it adds up with the orders.
    pub total: Option<usize>,
    pub orders: Option<Orders>,
    pub counting: Counting,
    /// For each of the counter's sales: what the ledger has left, and what it has sold if that could be counted.
    pub figures: Vec<(Units, Option<Units>)>,
    /// Whether the numbers are close, and either their names or the orders say that they are stock.
    pub is_confirmed: bool,
    score: (i64, Reverse<Units>),
}

/// How well Redis's stock fits the ledger's, from -20 to 40. Redis is lower while orders are on their way.
fn closeness(counter: &Counter, ledger: impl Iterator<Item = Option<Units>>) -> i64 {
    let points = |(redis, ledger): (Units, Option<Units>)| match ledger.map(|ledger| ledger.max(0) - redis.max(0)) {
        Some(0) if redis > 1 => 40,
        Some(0) => 20,
        Some(gap) if gap > 0 && gap <= redis.max(20) => 25,
        Some(gap) if gap > 0 || -gap <= (redis / 10).max(3) => 10,
        _ => -20,
    };
    counter.sales.iter().map(|sale| sale.units).zip(ledger).map(points).sum::<i64>() / counter.sales.len().max(1) as i64
}

fn named(counter: &Counter, table: &Table, column: usize) -> i64 {
    let column = &table.columns[column].name;
    let says = |name: &str, words: words::Words, points: i64| if has(name, words) { points } else { 0 };
    says(&counter.template, words::STOCK, 15).max(says(&counter.template, words::SALE, 5))
        + says(column, words::STOCK, 15).max(says(column, words::AMOUNT, 5)).max(says(column, words::TOTAL, 5))
        + says(&table.name, words::SALE, 6)
        - says(&counter.template, words::BUYER, 20)
        - says(&counter.template, words::TOTAL, 5)
        - says(&table.name, words::ORDER, 15)
        + counter.sales.len().min(5) as i64
}

/// The sales' rows and their orders in one snapshot. There are no tallies if the orders cannot be counted in time.
async fn snapshot(
    counter: &Counter,
    orders: Option<&Orders>,
    ledger: &Ledger,
) -> Result<(Vec<Row>, Option<Vec<Tally>>)> {
    let table = &ledger.tables[counter.table];
    let Some(orders) = orders else { return Ok((table.rows.clone(), None)) };
    let ids: Vec<&str> = counter.sales.iter().filter_map(|sale| sale.row[orders.sale_id].as_deref()).collect();
    let of_orders = &ledger.tables[orders.table];
    let queries = [
        (&table.suffixes[..], format!("{} WHERE {} IN (<orders>)", table.select(), table.columns[orders.sale_id].sql)),
        (&of_orders.suffixes[..], orders.tally_query(of_orders)),
    ];
    let mut answers = match ledger.ask(&queries, &ids).await {
        Err(error) if error.is::<NoAnswer>() => return Err(error),
        Err(_) => return Ok((table.rows.clone(), None)),
        Ok(answers) => answers,
    };
    let tally = |id: &Option<String>| {
        let mut tally = Tally::new();
        for row in answers[1].iter().filter(|row| row[0] == *id) {
            let sums = tally.entry(row[1].clone()).or_default();
            *sums = (sums.0 + whole(row, 2).unwrap_or(0), sums.1 + whole(row, 3).unwrap_or(0));
        }
        tally
    };
    let tallies = counter.sales.iter().map(|sale| tally(&sale.row[orders.sale_id])).collect();
    Ok((answers.swap_remove(0), Some(tallies)))
}

/// Returns the story in which `column` is what is left, and perhaps the one in which it is the total.
async fn check(
    mut counter: Counter,
    column: usize,
    ledger: &Ledger,
    redis: &Redis,
    fields: &[String],
) -> Result<Vec<Story>> {
    let table = &ledger.tables[counter.table];
    let orders = Orders::find(&counter, ledger, fields);
    let (rows, tallies) = snapshot(&counter, orders.as_ref(), ledger).await?;
    let sales = counter.sales.len();
    counter.read(redis).await?;
    if counter.sales.len() != sales {
        return Ok(Vec::new());
    }
    let sums = |column: usize| -> Vec<Option<Units>> {
        counter.sales.iter().map(|sale| counter.sum(sale, &rows, column)).collect()
    };
    let countings = orders
        .iter()
        .zip(&tallies)
        .flat_map(|(orders, tallies)| orders.countings(&ledger.tables[orders.table], tallies));
    let countings: Vec<Counting> = countings.collect();
    let sold = |counting: &Counting| -> Vec<Option<Units>> {
        (0..sales).map(|at| Some(counting.sold(&tallies.as_ref()?[at]))).collect()
    };
    let unsold = |total: usize, counting: &Counting| -> Vec<Option<Units>> {
        sums(total).into_iter().zip(sold(counting)).map(|(total, sold)| Some(total? - sold?)).collect()
    };
    let has_sold = |counting: &Counting| sold(counting).iter().any(|sold| *sold > Some(0));
    let in_redis: Vec<Option<Units>> = counter.sales.iter().map(|sale| Some(sale.units.max(0))).collect();
    let story =
        |left: Option<usize>, total: Option<usize>, counting: Option<&Counting>, expected: Vec<Option<Units>>| {
            let counting = counting.or(countings.first()).cloned().unwrap_or_default();
            let close = closeness(&counter, expected.iter().copied());
            let adds_up = total.is_some() && has_sold(&counting) && (left.is_some() || expected == in_redis);
            let is_named = has(&counter.template, words::STOCK) || has(&table.columns[column].name, words::STOCK);
            let is_misnamed = has(&table.columns[column].name, words::TOTAL) == left.is_some();
            let score = close + named(&counter, table, column) + 20 * i64::from(adds_up) - 8 * i64::from(is_misnamed)
                + orders.as_ref().map_or(0, |orders| orders.score)
                + i64::from(counter.columns.iter().any(|column| table.columns[*column].is_unique))
                + i64::from(left.is_some());
            let distance = expected.iter().zip(&in_redis).map(|(a, b)| (a.unwrap_or(0) - b.unwrap_or(0)).abs()).sum();
            Story {
                figures: expected.iter().map(|units| units.unwrap_or(0)).zip(sold(&counting)).collect(),
                is_confirmed: close > 0 && (adds_up || (is_named && !has(&counter.template, words::BUYER))),
                counter: counter.clone(),
                orders: orders.clone(),
                score: (score, Reverse(distance)),
                left,
                total,
                counting,
            }
        };

    // Where the consumer lowers the column after the row is written, the total less the orders is Redis's figure.
    let totals = (0..table.columns.len()).filter(|total| *total != column && is_a_count(&table.columns[*total]));
    let adds_up = |(counting, total): &(&Counting, usize)| {
        let is_named = has(&table.columns[*total].name, words::TOTAL);
        let unsold = unsold(*total, counting);
        (unsold == sums(column) && (is_named || has_sold(counting)))
            || (is_named && has_sold(counting) && unsold == in_redis)
    };
    let found = countings.iter().flat_map(|counting| totals.clone().map(move |total| (counting, total))).find(adds_up);
    let mut stories = vec![story(Some(column), found.map(|found| found.1), found.map(|found| found.0), sums(column))];
    let as_total = countings.iter().find(|counting| has_sold(counting) && unsold(column, counting) == in_redis);
    let as_total = as_total.or(countings.first().filter(|_| has(&table.columns[column].name, words::TOTAL)));
    stories.extend(as_total.map(|counting| story(None, Some(column), Some(counting), unsold(column, counting))));
    Ok(stories)
}

/// `fields` are the paths in the queues' messages.
pub async fn find(counters: &[Counter], ledger: &Ledger, redis: &Redis, fields: &[String]) -> Result<Option<Story>> {
    let mut candidates = Vec::new();
    for counter in counters {
        let table = &ledger.tables[counter.table];
        for column in (0..table.columns.len()).filter(|column| is_a_count(&table.columns[*column])) {
            let close = closeness(counter, counter.sales.iter().map(|sale| counter.sum(sale, &table.rows, column)));
            candidates.push((close + named(counter, table, column), counter, column));
        }
    }
    candidates.merge_sort_by_key(|candidate| Reverse(candidate.0));
    let mut stories = Vec::new();
    for (_, counter, column) in candidates.into_iter().take(STORIES_CHECKED) {
        stories.extend(check(counter.clone(), column, ledger, redis, fields).await?);
    }
    Ok(stories.into_iter().rev().max_by_key(|story| (story.is_confirmed, story.score)))
}

impl Story {
    /// The column of the sales' table that holds a sale's id.
    pub fn sale_id(&self, ledger: &Ledger) -> usize {
        let unique = ledger.tables[self.counter.table].column(|column| column.is_unique);
        let own = unique.filter(|_| self.counter.columns.len() > 1).unwrap_or(self.counter.columns[0]);
        self.orders.as_ref().map_or(own, |orders| orders.sale_id)
    }

    /// The index of the sale whose figures are shown: the one that has sold most.
    pub fn example(&self) -> usize {
        (0..self.figures.len()).rev().max_by_key(|at| self.figures[*at].1).unwrap_or(0)
    }
}
