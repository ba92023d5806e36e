//! Reads back what the ledger may have lost: journal entries and order changes, a batch at a time.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;

use crate::{
    domain::{
        BucketNo, format,
        ids::{Epoch, SaleId},
        limits,
        sale::Sale,
        stock::{
            bucket::{Book, SaleBooks},
            change::{FORMAT_VERSION, Logged, OrderChange},
            entry::{Change, Entry, Message},
        },
    },
    native::{
        NativeStores,
        kafka::Scan,
        ledger::{Head, id_of},
    },
};

/// Selects the messages that are this deployment's journal entries and may still be booked.
pub struct EntryFilter {
    own: String,
    adopted: bool,
    set_aside: HashMap<String, bool>,
    pub sales: BTreeMap<SaleId, SaleBooks>,
    /// The sales that are not among `sales`.
    pub unknown_sales: BTreeMap<SaleId, UnknownSale>,
}

#[derive(Default)]
pub struct UnknownSale {
    pub entries: i64,
    /// Each bucket that has an entry, with whether its very first one was among them.
    buckets: BTreeMap<BucketNo, bool>,
}

impl UnknownSale {
    /// Returns the sale's number of buckets, which is known only if every bucket's first entry was found.
    pub fn bucket_count(&self) -> Option<BucketNo> {
        let count = self.buckets.last_key_value()?.0.checked_add(1).filter(|count| *count <= limits::BUCKETS)?;
        (self.buckets.values().filter(|has_first| **has_first).count() == usize::from(count)).then_some(count)
    }
}

impl EntryFilter {
    pub async fn new(stores: &NativeStores, head: &Head, sales: BTreeMap<SaleId, SaleBooks>) -> Result<Self> {
        let set_aside = stores.ledger.unbooked_messages().await?;
        Ok(Self {
            own: head.identity.id.clone(),
            adopted: head.adopted,
            set_aside,
            sales,
            unknown_sales: BTreeMap::new(),
        })
    }

    fn is_own(&self, message: &Message) -> bool {
        let is_discarded = (!self.set_aside.is_empty()).then(|| self.set_aside.get(&id_of(message))).flatten();
        match &message.sender {
            Some(sender) => *sender == self.own && is_discarded != Some(&true),
            None => self.adopted && is_discarded.is_none(),
        }
    }

    /// Whether the entry is valid for the sale. Entries of closed epochs are not, nor are those of an archived sale.
    pub fn fits(books: &SaleBooks, entry: &Entry) -> bool {
        let sale = &books.sale;
        let is_open = books.books.get(usize::from(entry.bucket)).is_some_and(|book| entry.epoch >= book.epoch);
        let is_at_home =
            entry.change.deductions().iter().all(|order| sale.home(order.1.as_str()).bucket == entry.bucket);
        is_open && is_at_home && !matches!(entry.change, Change::Transfer { to, .. } if to >= sale.buckets)
    }

    pub fn entries_in<'a>(&mut self, messages: impl IntoIterator<Item = &'a Message>) -> BTreeMap<SaleId, Vec<Entry>> {
        let own = messages.into_iter().filter(|message| self.is_own(message));
        let entries: Vec<Entry> = own.filter_map(|message| Entry::parse(&message.payload).ok()).collect();
        let mut by_sale: BTreeMap<SaleId, Vec<Entry>> = BTreeMap::new();
        for entry in entries {
            match self.sales.get(&entry.sale) {
                Some(books) if Self::fits(books, &entry) => by_sale.entry(entry.sale.clone()).or_default().push(entry),
                Some(_) => {}
                None => {
                    let unknown_sales = self.unknown_sales.entry(entry.sale).or_default();
                    unknown_sales.entries += 1;
                    *unknown_sales.buckets.entry(entry.bucket).or_default() |= (entry.epoch.0, entry.seq.0) == (1, 1);
                }
            }
        }
        by_sale
    }
}

/// Returns the empty counters that a recovery gives a sale that only Redis knows.
pub fn empty_books(sale: Sale) -> SaleBooks {
    let first = Book { epoch: Epoch(1), ..Default::default() };
    SaleBooks { books: vec![first; sale.buckets.into()], primaries: Vec::new(), sale }
}

/// Reads the changes after a given number, from Kafka and then Redis. It keeps one bit per change, to count the missing.
pub struct Changes<'a> {
    stores: &'a NativeStores,
    own: String,
    after: i64,
    scan: Option<Scan>,
    mirrored_to: i64,
    found: BTreeMap<i64, u64>,
    /// The number of the last change that Redis has.
    pub last_mirrored: Option<i64>,
    pub last: i64,
}

impl<'a> Changes<'a> {
    pub async fn after(stores: &'a NativeStores, head: &Head, after: i64) -> Result<Self> {
        let scan = match stores.queue.of_changes() {
            Some(queue) => Some(queue.scan(|_| None).await?),
            None => None,
        };
        let own = head.identity.id.clone();
        Ok(Self {
            stores,
            own,
            after,
            scan,
            mirrored_to: after - 1,
            found: BTreeMap::new(),
            last_mirrored: None,
            last: after,
        })
    }

    fn note(&mut self, seq: i64) {
        *self.found.entry(seq / 64).or_default() |= 1 << (seq % 64);
        self.last = self.last.max(seq);
    }

    pub fn count(&self) -> i64 {
        self.found.values().map(|bits| i64::from(bits.count_ones())).sum()
    }

    /// Returns the number of changes not found, given that the ledger had reached change `reached`.
    pub fn missing(&self, reached: i64) -> i64 {
        self.last.max(reached) - self.after - self.count()
    }

    /// Returns `None` when all changes have been read.
    pub async fn next_batch(&mut self) -> Result<Option<Vec<Logged>>> {
        if let Some(scan) = &mut self.scan
            && let Some(messages) = scan.next_batch().await?
        {
            let own = messages.iter().filter(|message| message.sender.as_ref() == Some(&self.own));
            own.clone().try_for_each(|message| {
                format::check_json("an order change in Kafka", &message.payload, FORMAT_VERSION)
            })?;
            let read = own.filter_map(|message| serde_json::from_slice::<OrderChange>(&message.payload).ok());
            let changes: Vec<OrderChange> = read.filter(|change| change.seq > self.after).collect();
            changes.iter().for_each(|change| self.note(change.seq));
            return Ok(Some(changes.into_iter().map(Into::into).collect()));
        }
        let transactions = self.stores.redis.mirrored(self.mirrored_to).await?;
        let Some(last) = transactions.last() else { return Ok(None) };
        (self.mirrored_to, self.last_mirrored) = (last.last, Some(last.last));
        let mut changes = Vec::new();
        for transaction in transactions {
            if transaction.last > self.after {
                (transaction.first.max(self.after + 1)..=transaction.last).for_each(|seq| self.note(seq));
                changes.extend(transaction.changes);
            }
        }
        Ok(Some(changes))
    }
}
