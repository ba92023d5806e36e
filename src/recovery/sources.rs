//! Reads back what the ledger may have lost: journal entries and order changes, a batch at a time.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;

use crate::{
    domain::{
        BucketNo,
        ids::{Epoch, SaleId},
        limits,
        sale::Sale,
        stock::{
            bucket::{Book, SaleBooks},
            change::{Logged, OrderChange},
            entry::{Change, Entry, Message},
        },
    },
    ledger::{Head, id_of},
    queue::Scan,
    stores::NativeStores,
};

/// Tells which messages are this deployment's entries, and may still count.
pub struct Sieve {
    own: String,
    adopted: bool,
    set_aside: HashMap<String, bool>,
    pub sales: BTreeMap<SaleId, SaleBooks>,
    /// The sales that are not among `sales`.
    pub homeless: BTreeMap<SaleId, Homeless>,
}

#[derive(Default)]
pub struct Homeless {
    pub entries: i64,
    /// Each bucket that has an entry, with whether its very first one was among them.
    buckets: BTreeMap<BucketNo, bool>,
}

impl Homeless {
    /// Known only if every bucket's journal is there from its start.
    pub fn bucket_count(&self) -> Option<BucketNo> {
        let count = self.buckets.last_key_value()?.0.checked_add(1).filter(|count| *count <= limits::BUCKETS)?;
        (self.buckets.values().filter(|has_first| **has_first).count() == usize::from(count)).then_some(count)
    }
}

impl Sieve {
    pub async fn new(stores: &NativeStores, head: &Head, sales: BTreeMap<SaleId, SaleBooks>) -> Result<Self> {
        let set_aside = stores.ledger.unbooked_messages().await?;
        Ok(Self { own: head.identity.id.clone(), adopted: head.adopted, set_aside, sales, homeless: BTreeMap::new() })
    }

    fn is_own(&self, message: &Message) -> bool {
        let is_discarded = (!self.set_aside.is_empty()).then(|| self.set_aside.get(&id_of(message))).flatten();
        match &message.sender {
            Some(sender) => *sender == self.own && is_discarded != Some(&true),
            None => self.adopted && is_discarded.is_none(),
        }
    }

    /// An epoch that a repair has closed is settled, and so is an archived sale, which has no books.
    pub fn fits(books: &SaleBooks, entry: &Entry) -> bool {
        let sale = &books.sale;
        let is_open = books.books.get(usize::from(entry.bucket)).is_some_and(|book| entry.epoch >= book.epoch);
        let is_at_home =
            entry.change.deductions().iter().all(|order| sale.home(order.1.as_str()).bucket == entry.bucket);
        is_open && is_at_home && !matches!(entry.change, Change::Transfer { to, .. } if to >= sale.buckets)
    }

    pub fn sift<'a>(&mut self, messages: impl IntoIterator<Item = &'a Message>) -> BTreeMap<SaleId, Vec<Entry>> {
        let own = messages.into_iter().filter(|message| self.is_own(message));
        let entries: Vec<Entry> = own.filter_map(|message| Entry::parse(&message.payload).ok()).collect();
        let mut by_sale: BTreeMap<SaleId, Vec<Entry>> = BTreeMap::new();
        for entry in entries {
            match self.sales.get(&entry.sale) {
                Some(books) if Self::fits(books, &entry) => by_sale.entry(entry.sale.clone()).or_default().push(entry),
                Some(_) => {}
                None => {
                    let homeless = self.homeless.entry(entry.sale).or_default();
                    homeless.entries += 1;
                    *homeless.buckets.entry(entry.bucket).or_default() |= (entry.epoch.0, entry.seq.0) == (1, 1);
                }
            }
        }
        by_sale
    }
}

/// A sale that only Redis knows, as a recovery brings it back.
pub fn empty_books(sale: Sale) -> SaleBooks {
    let first = Book { epoch: Epoch(1), ..Default::default() };
    SaleBooks { books: vec![first; sale.buckets.into()], primaries: Vec::new(), sale }
}

/// The changes after a number, from their topic and then from Redis. It keeps a bit for each, to tell which never came.
pub struct Changes<'a> {
    stores: &'a NativeStores,
    own: String,
    after: i64,
    scan: Option<Scan>,
    mirrored_to: i64,
    found: BTreeMap<i64, u64>,
    /// Of those that Redis has.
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

    /// How many never came, if the ledger had reached `reached`.
    pub fn missing(&self, reached: i64) -> i64 {
        self.last.max(reached) - self.after - self.count()
    }

    /// `None` after the last.
    pub async fn next_batch(&mut self) -> Result<Option<Vec<Logged>>> {
        if let Some(scan) = &mut self.scan
            && let Some(messages) = scan.next_batch().await?
        {
            let own = messages.iter().filter(|message| message.sender.as_ref() == Some(&self.own));
            let read = own.filter_map(|message| serde_json::from_slice::<OrderChange>(&message.payload).ok());
            let changes: Vec<OrderChange> = read.filter(|change| change.seq > self.after).collect();
            changes.iter().for_each(|change| self.note(change.seq));
            return Ok(Some(changes.into_iter().map(Into::into).collect()));
        }
        let transactions = self.stores.arbiter.mirrored(self.mirrored_to).await?;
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
