//! Where the ledger's rows disagree with its own counters and movements.

use std::collections::HashMap;

use crate::{
    domain::{
        BucketNo, Units,
        drift::finding::{Cure, Finding, Origin},
        stock::bucket::Book,
        text::{
            self,
            sentence::{Sentence, sentence},
        },
    },
    native::ledger::{Recount, Tally},
};

pub fn findings(recount: &Recount) -> Vec<Finding> {
    let buckets = recount.tallies.iter().zip(&recount.books.books);
    let mut found: Vec<Finding> = buckets.flat_map(|((bucket, tally), book)| of_bucket(*bucket, book, tally)).collect();
    let oversold = recount.books.sum(|book| book.sold - book.allotted);
    if oversold > 0 {
        let cause = sentence!("Live orders hold {units} more than the sale has.", units = text::units(oversold));
        let finding = Finding::new(Origin::Oversold, 0, oversold, cause).in_bucket(None);
        found.push(finding.cured_by(Cure::Restock, sentence!("Restock that many units, or cancel orders.")));
    }
    found
}

fn of_bucket(bucket: BucketNo, book: &Book, tally: &Tally) -> Vec<Finding> {
    let finding = |excess: Units, cause: Sentence| Finding::new(Origin::LedgerEdited, bucket, excess, cause);
    let recorded: HashMap<&str, Units> = tally.missing.iter().map(|line| (line.0.as_str(), line.2)).collect();
    let added = || tally.unrecorded.iter().filter(|row| row.1).map(|row| &row.0);
    // A row whose quantity was changed is both missing and unrecorded, and only the difference counts.
    let unchanged: Units = added().filter_map(|line| Some(line.2.min(*recorded.get(line.0.as_str())?))).sum();
    let surplus = added().map(|line| line.2).sum::<Units>() - unchanged;
    let gone = book.sold - (tally.sold - surplus);

    let mut found = Vec::new();
    if surplus != 0 {
        let cause = sentence!(
            "The ledger was edited: order rows hold {units} that no deduction records.",
            units = text::units(surplus)
        );
        found.push(finding(surplus, cause).naming(added().map(|line| &line.1)));
    }
    if gone != 0 {
        let counted = text::count(book.sold);
        let rows = text::count(book.sold - gone);
        let cause = sentence!(
            "The ledger was edited: it sold {counted}, and the order rows for those hold {rows}.",
            counted,
            rows
        );
        found.push(finding(-gone, cause).naming(tally.missing.iter().map(|line| &line.1)));
    }
    let odd_rows: Vec<&String> =
        tally.missing.iter().chain(tally.unrecorded.iter().map(|row| &row.0)).map(|line| &line.1).collect();
    if found.is_empty()
        && (!odd_rows.is_empty()
            || (book.paid, book.refunded, book.written_off) != (tally.paid, tally.refunded, tally.written_off))
    {
        found.push(
            finding(0, sentence!("The ledger was edited: order rows were changed in a way that moves no stock."))
                .naming(odd_rows),
        );
    }
    if (book.allotted, book.issued, book.booked) != (tally.allotted, tally.issued, tally.booked) {
        let excess = Some(book.stock() - (tally.issued - tally.booked)).filter(|excess| *excess != 0);
        let cause = sentence!("The ledger was edited: the bucket's counters differ from its credits and movements.");
        found.push(finding(excess.unwrap_or(book.allotted - tally.allotted), cause));
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::drift::finding::Kind::{self, *};

    /// Five units were sold. `missing` and `added` are rows by order id and quantity.
    fn found(live_in_rows: Units, missing: &[(&str, Units)], added: &[(&str, Units)]) -> Vec<(Kind, Units)> {
        let line = |row: &(&str, Units)| (row.0.to_owned(), "buyer".to_owned(), row.1);
        let missing = missing.iter().map(line).collect();
        let unrecorded = added.iter().map(|row| (line(row), true)).collect();
        let tally = Tally { sold: live_in_rows, missing, unrecorded, ..Tally::default() };
        of_bucket(0, &Book { sold: 5, ..Book::default() }, &tally)
            .iter()
            .map(|found| (found.kind, found.units))
            .collect()
    }

    #[test]
    fn a_deleted_and_an_inserted_row_do_not_cancel_out() {
        assert_eq!(found(5, &[("a", 2)], &[("b", 2)]), [(Oversell, 2), (Undersell, 2)]);
    }

    #[test]
    fn a_changed_quantity_counts_by_its_difference() {
        assert_eq!(found(7, &[("a", 1)], &[("a", 3)]), [(Oversell, 2)]);
        assert_eq!(found(3, &[("a", 3)], &[("a", 1)]), [(Undersell, 2)]);
    }

    #[test]
    fn a_changed_status_is_found_and_a_deleted_dead_row_moves_no_stock() {
        assert_eq!(found(4, &[], &[]), [(Undersell, 1)]);
        assert_eq!(found(6, &[], &[]), [(Oversell, 1)]);
        assert_eq!(found(5, &[("released", 1)], &[]), [(Other, 0)]);
    }
}
