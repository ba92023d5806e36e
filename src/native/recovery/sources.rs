//! Reads back what the ledger may have lost: the journal entries of this deployment.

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
            entry::{Change, Entry, Message},
        },
    },
    native::{
        NativeStores,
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
