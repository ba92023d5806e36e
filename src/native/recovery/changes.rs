//! Reads back the order changes that the ledger may have lost, from Kafka and then Redis.

use anyhow::Result;

use crate::{
    domain::{
        format,
        stock::{
            change::{FORMAT_VERSION, Logged, Mirrored, OrderChange},
            told::Numbers,
        },
    },
    native::{
        NativeStores,
        kafka::Scan,
        ledger::{Head, Recovery},
    },
};

pub struct Changes<'a> {
    stores: &'a NativeStores,
    own: String,
    /// The changes after this number are counted, as found or missing.
    lacks_after: i64,
    /// The changes after this number are returned.
    reads_after: i64,
    scan: Option<Scan>,
    transactions_read: usize,
    found: Numbers,
    pub in_kafka: Numbers,
    /// The number of the last change that Redis has.
    pub last_mirrored: Option<i64>,
    pub last: i64,
}

impl<'a> Changes<'a> {
    pub async fn of(stores: &'a NativeStores, head: &Head, recovery: &Recovery) -> Result<Self> {
        let scan = match stores.queue.of_changes() {
            Some(queue) => Some(queue.scan(|_| None).await?),
            None => None,
        };
        let lacks_after = recovery.lacks_after();
        Ok(Self {
            stores,
            own: head.identity.id.clone(),
            lacks_after,
            reads_after: if stores.ledger.predates_a_recovery(recovery).await? { 0 } else { lacks_after },
            scan,
            transactions_read: 0,
            found: Numbers::default(),
            in_kafka: Numbers::default(),
            last_mirrored: None,
            last: lacks_after,
        })
    }

    fn note(&mut self, seq: i64) {
        if seq > self.lacks_after {
            self.found.insert(seq);
            self.last = self.last.max(seq);
        }
    }

    pub fn count(&self) -> i64 {
        self.found.count()
    }

    /// Returns the number of changes not found, given that the ledger had reached change `reached`.
    pub fn missing(&self, reached: i64) -> i64 {
        self.last.max(reached) - self.lacks_after - self.count()
    }

    /// Returns each change with its number, or `None` once Kafka has been read to its end.
    pub async fn next_from_kafka(&mut self) -> Result<Option<Vec<(i64, Logged)>>> {
        let Some(scan) = &mut self.scan else { return Ok(None) };
        let Some(mut messages) = scan.next_batch().await? else { return Ok(None) };
        messages.retain(|message| message.sender.as_ref() == Some(&self.own));
        let mut changes = Vec::new();
        for message in messages {
            format::check_json("an order change in Kafka", &message.payload, FORMAT_VERSION)?;
            let Ok(change) = serde_json::from_slice::<OrderChange>(&message.payload) else { continue };
            self.in_kafka.insert(change.seq);
            self.note(change.seq);
            changes.extend((change.seq > self.reads_after).then(|| (change.seq, change.into())));
        }
        Ok(Some(changes))
    }

    /// Returns `None` once Redis has been read to its end.
    pub async fn next_from_redis(&mut self) -> Result<Option<Vec<Mirrored>>> {
        let page = self.stores.redis.mirrored(self.reads_after, self.transactions_read).await?;
        if page.is_empty() {
            return Ok(None);
        }
        self.transactions_read += page.len();
        let mut transactions: Vec<Mirrored> = page.into_iter().flatten().collect();
        self.last_mirrored = transactions.last().map(|last| last.last).or(self.last_mirrored);
        transactions.retain(|transaction| transaction.last > self.reads_after);
        transactions.iter().flat_map(Mirrored::numbers).for_each(|seq| self.note(seq));
        Ok(Some(transactions))
    }
}
