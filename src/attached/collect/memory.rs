//! Saves the model's state in a checkpoint, and restores it if the queues have not been recreated.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Deserialize;

use super::now;
use crate::{
    attached::{
        AttachedStores,
        checkpoint::File,
        model::{
            Bookmark, Evidence, Key, Memory, QueueMemory,
            notes::{Named, Place},
            observation::{Offset, Range},
        },
        queues::MessageLog,
    },
    domain::{Millis, Units, ids::SaleId},
};

const CHECKPOINT: File = ("journal.json", 2);
const FIRST_FORMAT: File = (CHECKPOINT.0, 1);

/// Version 1 kept each open order under its message, by sale and buyer alone.
#[derive(Deserialize)]
struct Journal {
    queues: Vec<JournalQueue>,
}

#[derive(Deserialize)]
struct JournalQueue {
    partitions: BTreeMap<String, JournalPartition>,
    readable: i64,
    unreadable: i64,
}

#[derive(Deserialize)]
struct JournalPartition {
    #[serde(flatten)]
    bookmark: Bookmark,
    open: Vec<(Offset, JournalEntry)>,
}

#[derive(Deserialize)]
struct JournalEntry {
    order: JournalOrder,
    sent_at: Millis,
    is_gone: bool,
}

#[derive(Deserialize)]
struct JournalOrder {
    sale: SaleId,
    buyer: String,
    units: Units,
}

/// Whether the queue still is the one that a checkpoint was made of.
async fn is_the_same(log: &dyn MessageLog, memory: &QueueMemory) -> Result<bool> {
    if memory.partitions.is_empty() {
        return Ok(true);
    }
    let extents = log.extents().await?;
    let landmarks = extents.iter().filter_map(|extent| {
        let (offset, at) = memory.partitions.get(&extent.partition)?.landmark?;
        let range = Range { partition: extent.partition.clone(), from: offset, to: offset.next() };
        (extent.start..extent.end).contains(&offset).then_some((range, at))
    });
    let (ranges, times): (Vec<Range>, Vec<Option<Millis>>) = landmarks.unzip();
    let pages = log.fetch(&ranges, ranges.len()).await?;
    Ok(pages.iter().zip(times).all(|(page, at)| page.messages.iter().all(|message| message.at == at)))
}

impl AttachedStores {
    /// Converts a version 1 checkpoint. Its orders are judged again, and its messages reread, as it has no digests.
    fn upgraded(&self, journal: Journal) -> Memory {
        let mut memory = Memory::default();
        for (queue, config) in journal.queues.into_iter().zip(&self.config.queues) {
            let mut partitions = BTreeMap::new();
            for (partition, JournalPartition { bookmark, open }) in queue.partitions {
                let first_kept = open.iter().find(|(_, entry)| !entry.is_gone).map(|(offset, _)| *offset);
                partitions
                    .insert(partition.clone(), Bookmark { cursor: first_kept.unwrap_or(bookmark.cursor), ..bookmark });
                for (offset, JournalEntry { order, sent_at, is_gone }) in open {
                    let named = Named {
                        slot: (Key::Buyer(order.buyer.clone()), 0),
                        id: None,
                        buyer: Some(order.buyer),
                        units: order.units,
                        other_sales: Vec::new(),
                        messages: vec![Place {
                            queue: config.name.clone(),
                            partition: partition.clone(),
                            offset,
                            digest: 0,
                            is_gone,
                            sent_at: None,
                        }],
                        accepted_at: sent_at,
                        since: now(),
                        evidence: Evidence::Unclear,
                        reserved: order.units,
                    };
                    memory.orders.push((order.sale, named));
                }
            }
            memory.queues.push(QueueMemory {
                partitions,
                readable: queue.readable,
                unreadable: queue.unreadable,
                ..QueueMemory::default()
            });
        }
        memory
    }

    pub(super) async fn resume(&self) -> Result<()> {
        self.checkpoints.check_format(CHECKPOINT)?;
        let kept =
            self.checkpoints.load(CHECKPOINT).or_else(|| Some(self.upgraded(self.checkpoints.load(FIRST_FORMAT)?)));
        let mut memory: Memory = kept.unwrap_or_default();
        memory.queues.resize_with(self.queues.len(), QueueMemory::default);
        for (index, _, log) in self.logs() {
            if !is_the_same(log, &memory.queues[index]).await? {
                memory.forget_queue(index, &self.config.queues[index].name);
            }
        }
        self.model.lock().remember(memory, now());
        Ok(())
    }

    pub(super) fn keep_memory(&self) {
        let memory = self.model.lock().memory(now());
        self.checkpoints.keep(CHECKPOINT, &memory);
    }
}
