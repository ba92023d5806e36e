//! The orders that an action on the Orders screen is about.

use anyhow::{Result, ensure};

use crate::domain::{
    limits,
    sorting::MergeSort,
    stock::open_order::{OpenOrder, OpenOrders, State},
    text::{language::tr, sentence::sentence},
};

/// It is empty on any other screen.
#[derive(Default)]
pub struct Picked<'a> {
    pub list: Option<&'a OpenOrders>,
    /// The marked orders, or else the selected one. A cure takes these.
    pub for_cure: Vec<&'a OpenOrder>,
    /// The marked orders, or else all that the filter shows.
    pub for_file: Vec<&'a OpenOrder>,
}

/// Refuses more orders than one action may name.
pub fn check_number<T>(orders: &[T]) -> Result<()> {
    ensure!(orders.len() <= limits::ORDERS_PER_OPERATION, sentence!("Name at most 10,000 orders at a time."));
    Ok(())
}

fn names(orders: &[&OpenOrder]) -> Result<Vec<String>> {
    ensure!(!orders.is_empty(), tr!("Choose an order on the Orders screen first."));
    check_number(orders)?;
    let mut names: Vec<String> = orders.iter().map(|order| order.name().into()).collect();
    names.merge_sort();
    names.dedup();
    Ok(names)
}

impl Picked<'_> {
    /// Fails if there are none, because a request with no names means all orders.
    pub fn names(&self) -> Result<Vec<String>> {
        names(&self.for_cure)
    }

    /// Returns the states and the names to save. Whole states need no names, and so have no limit on their size.
    pub fn for_saving(&self) -> Result<(Vec<State>, Vec<String>)> {
        let Some(list) = self.list else { return Ok(Default::default()) };
        let mut states: Vec<State> = self.for_file.iter().map(|order| order.state).collect();
        states.dedup();
        let in_states: usize = states.iter().map(|state| list.count(*state)).sum();
        let is_whole = in_states > 0 && in_states == self.for_file.len();
        Ok((states, if is_whole { Vec::new() } else { names(&self.for_file)? }))
    }
}
