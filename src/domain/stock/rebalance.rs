//! Decides which units move between buckets, so that none is stranded.

use serde::{Deserialize, Serialize};

use crate::domain::{
    BucketNo, Millis, Units,
    ids::Epoch,
    sorting::MergeSort,
    stock::{
        bucket::{Book, Slot, State},
        spread,
    },
};

/// A refusal counts as demand for this long.
pub const DEMAND_LASTS: Millis = 3_000;
/// A bucket whose buyers have stopped asking is still shown as waiting for this long.
pub const DEMAND_REMEMBERED: Millis = 60_000;
/// Moved units stay put for this long, which must exceed the `Retry-After` that buyers get.
pub const HOLD: Millis = 3_000;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Move {
    pub from: BucketNo,
    pub epoch: Epoch,
    pub to: BucketNo,
    pub units: Units,
}

/// A healthy bucket, as the planner sees it.
#[derive(Debug, Clone)]
pub struct Holding {
    pub bucket: BucketNo,
    pub state: State,
    /// Credits on their way to it.
    pub incoming: Units,
    /// What it is about to sell by itself, at its present rate.
    pub selling: Units,
}

/// The healthy buckets. `None` while a transfer has yet to reach the ledger, as only the ledger knows its receiver.
pub fn holdings(books: &[Book], slots: &[Slot]) -> Option<Vec<Holding>> {
    let mut holdings = Vec::new();
    for ((bucket, book), slot) in (0..).zip(books).zip(slots) {
        let sound = |state: &&State| state.is_sound() && book.refused + book.conflicts == 0;
        let Some(state) = slot.matching(book).filter(sound) else { continue };
        if state.moved > book.moved {
            return None;
        }
        holdings.push(Holding {
            bucket,
            state: state.clone(),
            incoming: (book.issued - state.credited).max(0),
            selling: 0,
        });
    }
    Some(holdings)
}

/// The units that a bucket needs to serve the buyers it refused, or to cover a negative balance after a recount.
pub fn shortfall(state: &State, now: Millis) -> Units {
    let wanted = if now - state.wanted_at < DEMAND_LASTS { state.wanted } else { 0 };
    (wanted - state.stock).max(0)
}

impl Holding {
    fn spare(&self, now: Millis) -> Units {
        let held = if now < self.state.held_until { self.state.wanted } else { 0 };
        (self.state.stock - held.max(self.selling)).max(0)
    }
}

/// Moves for the buckets that buyers are waiting on. Each gets a share of what the others can
/// spare and not only its shortfall, so a steady stream of buyers needs few rounds.
pub fn on_demand(holdings: &[Holding], now: Millis) -> Vec<Move> {
    let mut spare: Vec<Units> = holdings.iter().map(|holding| holding.spare(now)).collect();
    let mut needs: Vec<(usize, Units)> = Vec::new();
    for (index, holding) in holdings.iter().enumerate() {
        let need = shortfall(&holding.state, now);
        if need > 0 {
            // With stock on its way, a waiting bucket neither asks again nor gives.
            if holding.incoming < need { needs.push((index, need - holding.incoming)) } else { spare[index] = 0 }
        }
    }
    // Buckets with negative stock go first, then those that have waited longest since they last got stock.
    needs.merge_sort_by_key(|(index, _)| (holdings[*index].state.stock >= 0, holdings[*index].state.held_until));
    let share = spare.iter().sum::<Units>() / (needs.len() as Units + 1);
    let mut changes: Vec<Units> = vec![0; holdings.len()];
    for (index, need) in needs {
        let own = std::mem::take(&mut spare[index]);
        let available: Units = spare.iter().sum();
        let in_debt: bool = holdings[index].state.stock < 0;
        if changes[index] < 0 || (available < need && !in_debt) {
            spare[index] = own;
            continue;
        }
        let amount = if in_debt { need } else { need.max(share) }.min(available);
        changes[index] = amount;
        for (donor, given) in spread::drain(&spare, amount).into_iter().enumerate() {
            spare[donor] -= given;
            changes[donor] -= given;
        }
    }
    pair_up(holdings, changes)
}

/// Levels the buckets. If stock is too scarce for that to help, it moves units to the buckets with recent demand.
pub fn by_hand(holdings: &[Holding], now: Millis) -> Vec<Move> {
    let mut remembered = holdings.to_vec();
    for holding in remembered.iter_mut().filter(|holding| now - holding.state.wanted_at < DEMAND_REMEMBERED) {
        holding.state.wanted_at = now;
    }
    let average = holdings.iter().map(|holding| holding.state.stock).sum::<Units>() / holdings.len().max(1) as Units;
    let scarce = remembered.iter().any(|holding| shortfall(&holding.state, now) > 0 && holding.state.wanted > average);
    if scarce { on_demand(&remembered, now) } else { level(holdings, now) }
}

/// Moves that leave every bucket within one unit of the others.
fn level(holdings: &[Holding], now: Millis) -> Vec<Move> {
    let spare: Vec<Units> = holdings.iter().map(|holding| holding.spare(now)).collect();
    let kept: Vec<Units> = holdings.iter().zip(&spare).map(|(h, spare)| h.state.stock + h.incoming - spare).collect();
    // The fullest buckets go first and keep the remainder, so a sale that is already level needs no move.
    let mut order: Vec<usize> = (0..holdings.len()).collect();
    order.merge_sort_by_key(|index| -(kept[*index] + spare[*index]));
    let shares = spread::fill(&order.iter().map(|index| kept[*index]).collect::<Vec<Units>>(), spare.iter().sum());
    let mut changes: Vec<Units> = vec![0; holdings.len()];
    for (index, share) in order.into_iter().zip(shares) {
        changes[index] = share - spare[index];
    }
    pair_up(holdings, changes)
}

fn pair_up(holdings: &[Holding], mut changes: Vec<Units>) -> Vec<Move> {
    let mut moves = Vec::new();
    let mut donor = 0;
    for taker in 0..changes.len() {
        while changes[taker] > 0 && donor < changes.len() {
            let units = changes[taker].min(-changes[donor]);
            if units <= 0 {
                donor += 1;
                continue;
            }
            changes[taker] -= units;
            changes[donor] += units;
            let from = &holdings[donor];
            moves.push(Move { from: from.bucket, epoch: from.state.epoch, to: holdings[taker].bucket, units });
        }
    }
    moves
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Millis = 1_000_000;

    fn holdings(stocks_and_wants: &[(Units, Units)]) -> Vec<Holding> {
        let holding = |(bucket, (stock, wanted)): (usize, &(Units, Units))| {
            let state = State { stock: *stock, wanted: *wanted, wanted_at: NOW, ..State::default() };
            Holding { bucket: bucket as BucketNo, state, incoming: 0, selling: 0 }
        };
        stocks_and_wants.iter().enumerate().map(holding).collect()
    }

    fn routes(moves: Vec<Move>) -> Vec<(BucketNo, BucketNo, Units)> {
        moves.into_iter().map(|m| (m.from, m.to, m.units)).collect()
    }

    #[test]
    fn the_last_unit_goes_to_the_bucket_that_wants_it() {
        assert_eq!(routes(on_demand(&holdings(&[(1, 0), (0, 0), (0, 1)]), NOW)), [(0, 2, 1)]);
    }

    #[test]
    fn two_buckets_that_each_hold_half_an_order_do_not_wait_for_each_other() {
        assert_eq!(routes(on_demand(&holdings(&[(1, 2), (1, 2)]), NOW)), [(1, 0, 1)]);
    }

    #[test]
    fn moved_stock_stays_put_until_its_hold_ends() {
        let mut holdings = holdings(&[(1, 1), (0, 1)]);
        holdings[0].state.held_until = NOW + 1;
        assert_eq!(on_demand(&holdings, NOW), []);
        assert_eq!(routes(on_demand(&holdings, NOW + 1)), [(0, 1, 1)]);
    }

    #[test]
    fn nothing_moves_for_an_order_that_the_sale_cannot_fill() {
        assert_eq!(on_demand(&holdings(&[(2, 0), (0, 3)]), NOW), []);
    }

    #[test]
    fn a_debt_is_covered_without_a_buyer_asking() {
        assert_eq!(routes(on_demand(&holdings(&[(50, 0), (-2, 0)]), NOW)), [(0, 1, 2)]);
    }

    #[test]
    fn levelling_moves_only_what_it_must() {
        assert_eq!(routes(level(&holdings(&[(0, 0), (9, 0), (3, 0)]), NOW)), [(1, 0, 4), (1, 2, 1)]);
        assert_eq!(level(&holdings(&[(3, 0), (3, 0), (4, 0)]), NOW), []);
    }
}
