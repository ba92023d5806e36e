//! The ledger's part of a repair: recounts the rows and opens a new epoch with the result.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Context, Result, ensure};

use super::{
    Ledger, books, doubts,
    entries::MOVEMENTS,
    orders,
    recount::{Line, Tally, tally},
    sales,
};
use crate::{
    clients::sql::{CHUNK, Session, args, sql},
    domain::{
        BucketNo, Millis, Units,
        ids::{EntryId, Epoch, OpId, SaleId},
        snapshot::Doubt,
        sorting::CollectOrdered,
        stock::{
            booking::Booking,
            bucket::Book,
            change::Logged,
            order::{Credit, CreditKind, Order, OrderStatus},
        },
        text,
    },
};

/// Returns change feed records for the order rows that were deleted, added or changed by hand.
async fn corrections(
    session: &mut Session,
    sale: &SaleId,
    missing: &[Line],
    unrecorded: &[Line],
    now: Millis,
) -> Result<Vec<Logged>> {
    let present: Vec<&str> = unrecorded.iter().map(|line| line.0.as_str()).collect();
    let rows = orders::by_id(session, &present).await?;
    let present: HashSet<&str> = present.into_iter().collect();
    let gone = |(id, buyer, units): Line| {
        Logged(id, sale.to_string(), buyer, units, OrderStatus::Released, "its row was deleted".into(), None, now)
    };
    let gone = missing.iter().filter(|line| !present.contains(line.0.as_str())).cloned().map(gone);
    Ok(gone
        .chain(rows.into_iter().map(|order| Logged::of(Order { settled_at: Some(text::time(now)), ..order })))
        .collect())
}

/// Buckets that are locked and counted. Dropping it changes nothing.
pub struct Opening<'a> {
    ledger: &'a Ledger,
    session: Session,
    sale: &'a SaleId,
    steps: &'a BTreeMap<BucketNo, (Epoch, Epoch)>,
    pub booking: Booking,
    pub tallies: BTreeMap<BucketNo, Tally>,
}

impl Ledger {
    /// Locks the buckets, as the first step of moving each from its expected epoch to the next. Their counters stand.
    pub async fn carry_over_to_epochs<'a>(
        &'a self,
        sale: &'a SaleId,
        steps: &'a BTreeMap<BucketNo, (Epoch, Epoch)>,
    ) -> Result<Opening<'a>> {
        let mut session = self.database.transaction().await?;
        let booking = books::lock(&mut session, sale, steps.keys().copied().collect::<Vec<_>>()).await?;
        let epochs = booking.books.values().map(|book| book.epoch);
        ensure!(epochs.eq(steps.values().map(|step| step.0)), "another repair got there first");
        let as_counted = |(bucket, book): (&BucketNo, &Book)| {
            let Book { allotted, sold, paid, refunded, written_off, .. } = *book;
            (*bucket, Tally { allotted, sold, paid, refunded, written_off, ..Tally::default() })
        };
        let tallies = booking.books.iter().map(as_counted).collect_ordered();
        Ok(Opening { ledger: self, session, sale, steps, booking, tallies })
    }

    /// Like `carry_over_to_epochs`, but counts the buckets again from their rows.
    pub async fn count_for_epochs<'a>(
        &'a self,
        sale: &'a SaleId,
        steps: &'a BTreeMap<BucketNo, (Epoch, Epoch)>,
    ) -> Result<Opening<'a>> {
        let mut opening = self.carry_over_to_epochs(sale, steps).await?;
        let buckets = sales::sale(&mut opening.session, sale).await?.context("the sale is gone")?.buckets;
        let epochs: BTreeMap<BucketNo, Epoch> = steps.iter().map(|(bucket, step)| (*bucket, step.0)).collect_ordered();
        opening.tallies = tally(&mut opening.session, sale, buckets, &epochs).await?;
        Ok(opening)
    }
}

impl Opening<'_> {
    /// Sets each bucket's balance, and records the difference from its rows as a movement outside any journal.
    pub async fn adjust(&mut self, balances: &[Units], doubt: &Doubt) -> Result<()> {
        let now = self.session.now().await?;
        let mut rows = Vec::new();
        for ((bucket, tally), balance) in self.tallies.iter_mut().zip(balances) {
            let taken = tally.balance() - balance;
            tally.allotted -= taken;
            rows.extend((taken != 0).then(|| {
                args![EntryId::random().to_string(), self.sale.as_str(), *bucket, 0, 0, "recovery", taken, 0, now, "{}"]
            }));
        }
        self.session.insert(MOVEMENTS, rows).await?;
        doubts::add(&mut self.session, doubt).await
    }

    /// Opens the epochs on the counted balances, and returns the loads. Credits of the old epochs become void,
    /// as those balances include them.
    pub async fn commit(self, op: &OpId) -> Result<Vec<Credit>> {
        let Self { ledger, mut session, sale, steps, mut booking, tallies } = self;
        let now = session.now().await?;
        let mut adjustments = Vec::new();
        let mut changes = Vec::new();
        for ((bucket, tally), (_, epoch)) in tallies.into_iter().zip(steps.values()) {
            let unrecorded: Vec<Line> = tally.unrecorded.into_iter().map(|row| row.0).collect();
            for (kind, lines) in [("write_off", &tally.missing), ("adopt", &unrecorded)] {
                for chunk in lines.chunks(CHUNK) {
                    let id = EntryId::random().to_string();
                    let body = serde_json::to_string(chunk)?;
                    adjustments.push(args![id, sale.as_str(), bucket, epoch.0, 0, kind, 0, 0, now, body]);
                }
            }
            changes.extend(corrections(&mut session, sale, &tally.missing, &unrecorded, now).await?);
            let Tally { allotted, sold, paid, refunded, written_off, .. } = tally;
            let refused_orders = booking.books.get(&bucket).map_or(0, |book| book.refused_orders);
            booking.books.insert(
                bucket,
                Book { epoch: *epoch, allotted, sold, paid, refunded, written_off, refused_orders, ..Book::default() },
            );
            booking.issue(sale, bucket, CreditKind::Load, allotted - sold, op.as_str());
        }
        session.insert(MOVEMENTS, adjustments).await?;
        let void = sql(
            "UPDATE stockroom_credits SET state = 'void' WHERE state = 'pending' AND sale_id = ? AND bucket IN (..)",
        );
        session.execute(void.bind(sale.as_str()).among(steps.keys().copied())).await?;
        books::save(&mut session, sale, &booking, now).await?;
        ledger.commit(session, changes).await?;
        Ok(booking.credits)
    }
}
