//! Prices, and sums of them. They have no currency: a team's prices are all in one.

use std::{fmt, str::FromStr};

use anyhow::{Context, Result, ensure};
use rust_decimal::Decimal;
use serde_with::{DeserializeFromStr, SerializeDisplay};

use crate::domain::{Units, limits, text, text::sentence::sentence};

/// An amount of money. It is a string in JSON, so that no reader rounds it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, SerializeDisplay, DeserializeFromStr)]
pub struct Money(Decimal);

impl Money {
    pub fn price(typed: &str) -> Result<Self> {
        let Self(price) = typed.parse()?;
        let is_price = (Decimal::ZERO..=limits::PRICE.into()).contains(&price);
        ensure!(is_price, sentence!("a price is from 0 to {most}", most = text::count(limits::PRICE)));
        Ok(Self(price.round_dp(4).normalize()))
    }

    pub fn times(self, units: Units) -> Self {
        Self(self.0.saturating_mul(units.into()))
    }

    /// `None` if no part has a price.
    pub fn sum(parts: impl IntoIterator<Item = Option<Self>>) -> Option<Self> {
        parts.into_iter().flatten().reduce(|a, b| Self(a.0.saturating_add(b.0)))
    }

    /// Formats the amount for display, as in `1,299.50`.
    pub fn shown(self) -> String {
        let rounded = format!("{:.2}", self.0.round_dp(2));
        let (whole, cents) = rounded.split_once('.').unwrap_or_default();
        whole.parse().map_or(rounded.clone(), |whole| format!("{}.{cents}", text::count(whole)))
    }
}

impl FromStr for Money {
    type Err = anyhow::Error;

    fn from_str(typed: &str) -> Result<Self> {
        let amount = typed.trim().parse().ok().filter(|_| !typed.contains('_'));
        amount.map(Self).with_context(|| sentence!("{typed} is not a price: write one such as 1299.50", typed))
    }
}

/// Never prints three decimals, which could be read as a group of thousands.
impl fmt::Display for Money {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.*}", if self.0.normalize().scale() > 2 { 4 } else { 2 }, self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sums_are_exact() {
        let dime = Money::price("0.1").unwrap();
        assert_eq!(Money::sum([Some(dime.times(3)), None, Some(dime.times(12_340))]).unwrap().shown(), "1,234.30");
        assert_eq!(Money::sum([None]), None);
        assert_eq!(Money::price("1.125").unwrap().to_string(), "1.1250");
    }
}
