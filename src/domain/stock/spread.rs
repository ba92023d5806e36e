//! Divides a change of stock among buckets so that they end as level as they can.

use crate::domain::Units;

/// How many of `units` each bucket gets, emptiest first.
pub fn fill(stocks: &[Units], units: Units) -> Vec<Units> {
    let needed = |level: Units| -> Units { stocks.iter().map(|stock| (level - stock).max(0)).sum() };
    let mut level = stocks.iter().copied().min().unwrap_or(0);
    let mut too_high = level + units + 1;
    while too_high - level > 1 {
        let middle = level + (too_high - level) / 2;
        if needed(middle) <= units { level = middle } else { too_high = middle }
    }
    let mut remainder = units - needed(level);
    let share = |stock: &Units| {
        let extra = Units::from(*stock <= level && remainder > 0);
        remainder -= extra;
        (level - stock).max(0) + extra
    };
    stocks.iter().map(share).collect()
}

/// How many of `units` each bucket gives, fullest first. The buckets must hold that many.
pub fn drain(stocks: &[Units], units: Units) -> Vec<Units> {
    fill(&stocks.iter().map(|stock| -stock.max(&0)).collect::<Vec<Units>>(), units)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn filling_levels_the_buckets_and_loses_no_unit() {
        assert_eq!(fill(&[0, 0, 0], 10), [4, 3, 3]);
        assert_eq!(fill(&[9, 0, 4], 7), [0, 6, 1]);
        assert_eq!(fill(&[0; 4], 2), [1, 1, 0, 0]);
        assert_eq!(fill(&[-2, 0], 2), [2, 0]);
    }

    #[test]
    fn draining_takes_no_more_than_a_bucket_holds() {
        assert_eq!(drain(&[9, 0, 4], 7), [6, 0, 1]);
        assert_eq!(drain(&[9, -3, 4], 13), [9, 0, 4]);
    }
}
