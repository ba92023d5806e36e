//! Caches each sale's remaining stock, for the product page. A sale is polled again when it changes, so this stays valid.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use super::catalog::Catalog;
use crate::domain::{
    Millis, Units,
    ids::SaleId,
    sale::Pauses,
    stock::{
        bucket::{SaleBooks, Slot},
        outlook,
    },
};

#[derive(Clone, Copy)]
pub struct Stock {
    /// `None` while a bucket is unread, fenced or drifted.
    pub left: Option<Units>,
    pub pauses: Pauses,
}

#[derive(Default)]
pub struct StockCache {
    pub sales: HashMap<SaleId, Stock>,
    /// When the last poll that succeeded began.
    pub polled_at: Option<Instant>,
    /// The time on Redis's clock, and when it was read.
    clock: Option<(Millis, Instant)>,
}

impl Stock {
    pub fn of(ledger: &SaleBooks, slots: &[Slot]) -> Self {
        Self {
            left: outlook::left(&ledger.books, slots).filter(|_| !ledger.books.is_empty()),
            pauses: slots.iter().filter_map(Slot::state).map(|state| state.pauses).fold(ledger.sale.pauses, Ord::max),
        }
    }
}

impl StockCache {
    pub fn update(
        &mut self,
        began: Instant,
        now: Millis,
        read: impl Iterator<Item = (SaleId, Stock)>,
        catalog: &Catalog,
    ) {
        self.sales.extend(read);
        if self.sales.len() > catalog.sales.len() {
            self.sales.retain(|id, _| catalog.sales.contains_key(id));
        }
        self.polled_at = Some(began);
        self.clock = Some((now, Instant::now()));
    }

    pub fn is_younger_than(&self, age: Duration) -> bool {
        self.polled_at.is_some_and(|at| at.elapsed() < age)
    }

    /// Estimates the time on Redis's clock, which opens and closes the sales.
    pub fn now(&self) -> Millis {
        self.clock.map_or(0, |(then, at)| then + at.elapsed().as_millis() as Millis)
    }
}
