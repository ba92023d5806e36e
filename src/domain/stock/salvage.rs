//! What a recovery may put on sale, given what it found.

use crate::domain::{
    Units,
    ids::{Epoch, Seq},
    stock::{bucket::State, spread},
};

/// The entries that the ledger has of one epoch of a bucket.
#[derive(Debug, Clone, Copy)]
pub struct Stretch {
    pub epoch: Epoch,
    pub highest: Seq,
    pub entries: i64,
    /// The count of distinct sequence numbers. It is less than `entries` if Redis used a number twice.
    pub numbers: i64,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Evidence {
    /// Entries that are known to have existed, and were not found.
    pub missing: i64,
    /// Redis's stock, if Redis has seen every entry that there is. A recovery takes off the units of live orders that Redis has freed.
    pub in_redis: Option<Units>,
    /// No debit can be missing from the rows.
    pub is_whole: bool,
    pub latest: Epoch,
}

impl Evidence {
    /// `found` is sorted, and starts at the ledger's `epoch`. `has_the_end` means that no later entry can be missing.
    pub fn of(epoch: Epoch, found: &[Stretch], state: Option<&State>, has_the_end: bool) -> Self {
        let last = found.last().map_or((epoch, Seq(0)), |last| (last.epoch, last.highest));
        let has_forked = |state: &State| found.iter().any(|one| one.epoch == state.epoch && one.numbers < one.entries);
        let covering = state.filter(|state| (state.epoch, state.seq) >= last && !has_forked(state));
        let holes: i64 = found.iter().map(|one| one.highest.0 - one.numbers).sum();
        let tail = covering.map_or(0, |state| state.seq.0 - if state.epoch == last.0 { last.1.0 } else { 0 });
        let latest = state.map_or(last.0, |state| state.epoch.max(last.0));
        Self {
            missing: holes + tail,
            in_redis: covering.map(|state| (state.credited - state.debited).min(state.stock)),
            // If the ledger lost a repair, the last entry of the epoch that the repair closed is unknown.
            is_whole: holes + tail == 0 && if covering.is_some() { latest == epoch } else { has_the_end },
            latest,
        }
    }
}

/// Returns each bucket's new balance. If a debit may be missing, the sale gets at most what Redis had left, and a
/// bucket with no usable Redis state gets nothing. No bucket sells while another has a negative balance.
pub fn balances(by_rows: &[Units], evidence: &[Evidence]) -> Vec<Units> {
    let at_most = |(by_rows, one): (&Units, &Evidence)| {
        one.in_redis.unwrap_or(if one.is_whole { *by_rows } else { 0.min(*by_rows) })
    };
    let mut total: Units = by_rows.iter().sum();
    if evidence.iter().any(|one| !one.is_whole) {
        total = total.min(by_rows.iter().zip(evidence).map(at_most).sum());
    }
    let held: Vec<Units> = by_rows.iter().map(|units| *units.max(&0)).collect();
    if total >= 0 {
        let given_up = spread::drain(&held, held.iter().sum::<Units>() - total);
        return held.iter().zip(given_up).map(|(held, given_up)| held - given_up).collect();
    }
    // The deficit stays in the buckets that will receive the releases that cover it.
    let short: Vec<Units> = by_rows.iter().zip(evidence).map(|pair| -at_most(pair).min(*pair.0).min(0)).collect();
    spread::drain(&short, -total).into_iter().map(|units| -units).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn evidence(numbers: i64, highest: i64, redis: Option<(i64, Units)>) -> Evidence {
        let state = redis.map(|(seq, stock)| State {
            epoch: Epoch(1),
            seq: Seq(seq),
            stock,
            credited: stock,
            ..State::default()
        });
        let found = [Stretch { epoch: Epoch(1), highest: Seq(highest), entries: numbers, numbers }];
        Evidence::of(Epoch(1), &found, state.as_ref(), true)
    }

    #[test]
    fn with_every_entry_found_the_rows_decide() {
        assert_eq!(balances(&[7, 3], &[evidence(5, 5, Some((5, 2))), evidence(5, 5, None)]), [7, 3]);
    }

    #[test]
    fn missing_entries_keep_off_sale_what_redis_does_not_have() {
        let short = evidence(3, 4, Some((6, 2)));
        assert_eq!(short.missing, 3);
        assert_eq!(balances(&[9, 3], &[short, evidence(5, 5, Some((5, 3)))]).iter().sum::<Units>(), 5);
        assert_eq!(balances(&[9], &[evidence(3, 4, Some((2, 50)))]), [0]);
    }

    #[test]
    fn a_bucket_that_is_short_is_covered_by_the_others() {
        let whole = [evidence(5, 5, None); 2];
        assert_eq!(balances(&[-4, 9], &whole), [0, 5]);
        assert_eq!(balances(&[3, -5], &whole), [0, -2]);
    }
}
