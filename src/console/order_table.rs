//! The Orders screen's rows. A list can hold 100,000 orders, so what is shown is worked out only when it changes.

use std::{collections::HashSet, sync::Arc};

use strum::VariantArray;

use crate::{
    actions::Picked,
    domain::{
        ids::SaleId,
        stock::open_order::{OpenOrder, OpenOrders, State},
    },
};

/// A sale's list, ready to be searched.
pub struct Listing {
    pub found: Arc<OpenOrders>,
    /// Each order's id and buyer in lower case, one on each line.
    ids: Vec<String>,
}

impl Listing {
    pub fn new(found: Arc<OpenOrders>) -> Self {
        let ids = |order: &OpenOrder| {
            [&order.order, &order.buyer].map(|id| id.as_deref().unwrap_or_default()).join("\n").to_lowercase()
        };
        Self { ids: found.orders.iter().map(ids).collect(), found }
    }

    /// The places of the orders that match every word, by their state or by a part of an id.
    fn matching(&self, filter: &str) -> Vec<usize> {
        let mut places: Vec<usize> = (0..self.ids.len()).collect();
        for word in filter.split_whitespace() {
            let state = State::VARIANTS.iter().find(|state| [<&str>::from(**state), state.name()].contains(&word));
            let is_in_state = |place: usize| state.is_some_and(|state| self.found.orders[place].state == *state);
            places.retain(|place| is_in_state(*place) || self.ids[*place].contains(word));
        }
        places
    }
}

#[derive(Default)]
pub struct OrderTable {
    pub sale: Option<SaleId>,
    /// It is `None` until the first list arrives. An error says why there is none.
    pub listing: Option<Result<Arc<Listing>, String>>,
    filter: String,
    /// The places in the list of the orders that the filter shows.
    pub shown: Vec<usize>,
    /// An index into `shown`.
    pub index: usize,
    /// One for each order in the list.
    is_marked: Vec<bool>,
    pub marks: usize,
}

impl OrderTable {
    pub fn of(sale: SaleId) -> Self {
        Self { sale: Some(sale), ..Self::default() }
    }

    fn list(&self) -> Option<&Listing> {
        self.listing.as_ref()?.as_deref().ok()
    }

    pub fn found(&self) -> Option<&OpenOrders> {
        Some(&self.list()?.found)
    }

    pub fn chosen(&self) -> Option<&OpenOrder> {
        self.found()?.orders.get(*self.shown.get(self.index)?)
    }

    pub fn is_marked(&self, place: usize) -> bool {
        self.is_marked.get(place) == Some(&true)
    }

    fn marked(&self) -> impl Iterator<Item = &OpenOrder> {
        let orders = self.found().into_iter().flat_map(|found| &found.orders);
        orders.zip(&self.is_marked).filter(|(_, is_marked)| **is_marked).map(|(order, _)| order)
    }

    /// The marks and the selection stay with their orders. The first row stays selected, as it is the worst.
    pub fn take(&mut self, listing: Result<Arc<Listing>, String>) {
        let orders = listing.as_ref().map_or(&[][..], |listing| &listing.found.orders);
        let marked: HashSet<&str> = self.marked().map(OpenOrder::name).collect();
        let is_marked: Vec<bool> = orders.iter().map(|order| marked.contains(order.name())).collect();
        let shown = listing.as_ref().map(|listing| listing.matching(&self.filter)).unwrap_or_default();
        let chosen = self.chosen().filter(|_| self.index > 0).map(OpenOrder::name);
        let index = chosen.and_then(|name| shown.iter().position(|place| orders[*place].name() == name));
        self.index = index.unwrap_or(self.index.min(shown.len().saturating_sub(1)));
        self.marks = is_marked.iter().filter(|is_marked| **is_marked).count();
        self.is_marked = is_marked;
        self.shown = shown;
        self.listing = Some(listing);
    }

    /// Selects the order whose id or buyer is exactly the filter, if there is one.
    pub fn filter_by(&mut self, typed: &str) {
        let filter = typed.trim().to_lowercase();
        if filter == self.filter {
            return;
        }
        self.shown = self.list().map(|list| list.matching(&filter)).unwrap_or_default();
        let is_exact = |ids: &str| {
            let rest = ids.strip_prefix(&filter).is_some_and(|rest| rest.starts_with('\n'));
            rest || ids.strip_suffix(&filter).is_some_and(|rest| rest.ends_with('\n'))
        };
        let list = self.list().filter(|_| !filter.is_empty());
        self.index = list.and_then(|list| self.shown.iter().position(|place| is_exact(&list.ids[*place]))).unwrap_or(0);
        self.filter = filter;
    }

    pub fn move_by(&mut self, rows: isize) {
        self.index = self.index.saturating_add_signed(rows).min(self.shown.len().saturating_sub(1));
    }

    pub fn toggle_mark(&mut self) {
        let Some(&place) = self.shown.get(self.index) else { return };
        self.is_marked[place] ^= true;
        self.marks = if self.is_marked[place] { self.marks + 1 } else { self.marks - 1 };
        self.move_by(1);
    }

    pub fn mark_shown(&mut self) {
        for place in &self.shown {
            self.marks += usize::from(!std::mem::replace(&mut self.is_marked[*place], true));
        }
    }

    /// Returns whether there were any.
    pub fn clear_marks(&mut self) -> bool {
        self.is_marked.fill(false);
        std::mem::take(&mut self.marks) > 0
    }

    pub fn picked(&self) -> Picked<'_> {
        static NONE: std::sync::LazyLock<OpenOrders> = std::sync::LazyLock::new(OpenOrders::default);
        let list = self.found().unwrap_or(&NONE);
        if self.marks > 0 {
            let marked: Vec<&OpenOrder> = self.marked().collect();
            return Picked { list: Some(list), for_cure: marked.clone(), for_file: marked };
        }
        let for_file = self.shown.iter().map(|place| &list.orders[*place]).collect();
        Picked { list: Some(list), for_cure: Vec::from_iter(self.chosen()), for_file }
    }
}
