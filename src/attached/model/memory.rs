//! What a machine keeps of the model between runs, so that only its first run reads a queue from the start.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{
    Model,
    notes::Named,
    observation::Offset,
    order::{Evidence, Fate, Order},
    selling::Activity,
    shop::Habits,
};
use crate::{
    config::attach::Missing,
    domain::{Millis, ids::SaleId},
};

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Memory {
    pub habits: Habits,
    pub queues: Vec<QueueMemory>,
    /// The unplaced orders whose messages are before the cursors. The notes say which of them are lost.
    pub orders: Vec<(SaleId, Named)>,
    pub activity: BTreeMap<SaleId, Activity>,
    /// The sales whose counters have been seen, in a shop that loads each only once.
    #[serde(default)]
    pub loaded: BTreeSet<SaleId>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct QueueMemory {
    pub partitions: BTreeMap<String, Bookmark>,
    pub readable: i64,
    pub unreadable: i64,
    pub brokers: BTreeSet<String>,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Bookmark {
    /// The next message to read.
    pub cursor: Offset,
    /// The offset and time of a consumed message. If the message there changes, the queue was recreated.
    pub landmark: Option<(Offset, Option<Millis>)>,
    pub furthest_placed: Option<Offset>,
}

impl Memory {
    /// Forgets a queue that was recreated. Its orders are kept, and their messages are marked as gone.
    pub fn forget_queue(&mut self, queue: usize, name: &str) {
        self.queues[queue] = QueueMemory::default();
        let places = self.orders.iter_mut().flat_map(|(_, order)| &mut order.messages);
        places.filter(|place| place.queue == name).for_each(|place| place.is_gone = true);
    }
}

impl Model {
    pub fn memory(&self, now: Millis) -> Memory {
        let context = self.context(now);
        let of_queue = |queue: &super::queues::Queue| QueueMemory {
            partitions: BTreeMap::new(),
            readable: queue.readable,
            unreadable: queue.unreadable,
            brokers: queue.brokers.clone(),
        };
        let mut memory = Memory {
            habits: self.habits.clone(),
            queues: self.queues.all.iter().map(of_queue).collect(),
            ..Memory::default()
        };
        // Messages that the group has not consumed yet are not saved, because the next run can read them.
        let cursors: Vec<Offset> = self.queues.partitions.iter().map(|partition| partition.resume_at()).collect();
        let partitions = self.queues.partitions.iter().zip(&cursors);
        for (partition, cursor) in partitions.filter(|(partition, _)| self.queues.needs_bookmark(partition)) {
            let bookmark =
                Bookmark { cursor: *cursor, landmark: partition.landmark, furthest_placed: partition.furthest_placed };
            memory.queues[partition.queue].partitions.insert(partition.extent.partition.clone(), bookmark);
        }
        for (id, sale) in &self.sales {
            memory.loaded.extend(sale.has_had_key.then(|| id.clone()));
            memory
                .activity
                .extend((sale.selling.activity != Activity::default()).then(|| (id.clone(), sale.selling.activity)));
            for (slot, order) in
                sale.orders.iter().filter(|(_, order)| !order.is_from_history || order.loss().is_some())
            {
                let is_behind = |copy: &super::order::Copy| copy.is_gone || copy.offset < cursors[copy.partition];
                if order.copies.iter().any(is_behind) {
                    let behind = Order {
                        copies: order.copies.iter().filter(|copy| is_behind(copy)).cloned().collect(),
                        ..order.clone()
                    };
                    memory
                        .orders
                        .push((id.clone(), Named::of(slot, &behind, Evidence::Unclear, order.units, &context)));
                }
            }
        }
        memory
    }

    /// Restores the model from a checkpoint. Call this before any observation.
    pub fn remember(&mut self, memory: Memory, now: Millis) {
        self.habits = memory.habits;
        for (index, queue) in memory.queues.into_iter().enumerate().take(self.shop.queues.len()) {
            for (name, bookmark) in queue.partitions {
                let partition = self.queues.index(index, &name);
                let partition = &mut self.queues.partitions[partition];
                (partition.cursor, partition.landmark) = (bookmark.cursor, bookmark.landmark);
                partition.furthest_placed = bookmark.furthest_placed;
                partition.extent.passed = bookmark.cursor;
            }
            let known = &mut self.queues.all[index];
            (known.readable, known.unreadable, known.brokers) = (queue.readable, queue.unreadable, queue.brokers);
            known.progress_at = now;
        }
        for (id, named) in memory.orders {
            let mut order = Order { fate: Fate::Open, passed: None, was_without_row: false, ..self.order_from(&named) };
            order.copies.iter_mut().for_each(|copy| copy.overtaken_at = None);
            let sale = self.sales.entry(id).or_default();
            sale.highest_slot = sale.highest_slot.max(named.slot.1);
            sale.orders.insert(named.slot, order);
        }
        for id in memory.loaded.into_iter().filter(|_| self.shop.missing == Some(Missing::NotLoaded)) {
            self.sales.entry(id).or_default().has_had_key = true;
        }
        for (id, activity) in memory.activity {
            self.sales.entry(id).or_default().selling.activity = activity;
        }
    }
}
