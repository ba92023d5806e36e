//! One sale's figures, from the latest reading of each store.

use std::collections::HashMap;

use chrono::Utc;

use super::readings::{InRedis, LedgerReading, RedisReading};
use crate::{
    domain::{
        BucketNo, Millis, Units,
        drift::{
            finding::{Finding, Verdict},
            proof,
        },
        ids::{BucketKey, Epoch, SaleId, Seq},
        sale::{Phase, Sale},
        snapshot::{Backlog, BucketView, Condition, SaleView, Sources},
        stock::{
            balance::Terms,
            bucket::{Book, SaleBooks, Slot, State},
            rebalance,
        },
        text,
    },
    native::observe::readings::InLedger,
};

/// For each bucket, when it began refusing buyers that other buckets have the stock to serve.
pub type Waits = HashMap<BucketKey, Millis>;

fn slot_in(reading: Option<&InRedis>, bucket: BucketNo) -> Option<&Slot> {
    reading?.slots.get(usize::from(bucket))
}

fn book_in(books: Option<&SaleBooks>, bucket: BucketNo) -> Option<&Book> {
    books?.books.get(usize::from(bucket))
}

struct Bucket<'a> {
    view: BucketView,
    state: Option<&'a State>,
    terms: Option<Terms>,
    drift: Vec<Finding>,
    /// Whether drift was checked both ways: ledger then Redis, and Redis then ledger.
    proved: bool,
    unpublished_age: Option<Millis>,
    unpersisted_age: Option<Millis>,
}

/// `now` is Redis's clock.
fn bucket<'a>(number: BucketNo, redis: Option<&'a InRedis>, ledger: Option<&InLedger>, now: Millis) -> Bucket<'a> {
    let book = book_in(ledger.map(|ledger| &*ledger.books), number);
    let book_before = book_in(redis.and_then(|redis| redis.ledger_before.as_deref()), number);
    let slot_before = slot_in(ledger.and_then(|ledger| ledger.redis_before.as_deref()), number);
    // Archiving deletes a closed sale's keys. Only a later ledger reading can tell that apart from data loss.
    let may_be_archived = |slot: &&Slot| {
        **slot == Slot::Missing && slot_before != Some(slot) && ledger.is_some_and(|ledger| ledger.books.is_closed())
    };
    let slot = slot_in(redis, number).filter(|slot| !may_be_archived(slot));
    let mut drift = slot.map(|slot| proof::ledger_then_redis(number, book_before, slot)).unwrap_or_default();
    drift.extend(book.iter().flat_map(|book| proof::redis_then_ledger(number, slot_before, book)));

    let state = slot.and_then(Slot::state);
    let same_epoch = book.filter(|book| state.is_none_or(|state| state.epoch == book.epoch));
    let condition = match (state, same_epoch) {
        (Some(state), _) if state.fenced && !state.repairing && state.epoch == Epoch(1) => Condition::Warming,
        (Some(state), _) if state.fenced => Condition::Repairing,
        _ if !drift.is_empty() => Condition::Drifted,
        _ if book.is_some_and(|book| !book.loaded && book.epoch == Epoch(1)) && state.is_none() => Condition::Warming,
        (Some(_), Some(_)) => Condition::Ok,
        _ if book.is_some_and(|book| !book.loaded) => Condition::Repairing,
        _ => Condition::Unknown,
    };
    if matches!(condition, Condition::Warming | Condition::Repairing) {
        drift.clear();
    }
    let terms = book.zip(slot).and_then(|(book, slot)| Terms::of(book, slot, !drift.is_empty()));
    let persisted = same_epoch.map(|book| book.seen.persisted());
    // The ledger may have been read after Redis. Without drift, no watermark is shown below persisted.
    let floor = persisted.filter(|_| drift.is_empty()).unwrap_or_default();
    let deducted = state.map(|state| state.seq.max(floor));
    let published = state.map(|state| state.published.max(floor));

    let age_after = |mark: Seq| Some((now - redis?.written_at.get(&(number, mark))?).max(0));
    let age = |caught_up: Option<bool>, mark: Option<Seq>| {
        Some(if caught_up? { 0 } else { mark.and_then(age_after).unwrap_or(0) })
    };
    let delivered = slot_in(ledger.and_then(|ledger| ledger.delivered.as_deref()), number);
    let lost = book.and_then(|book| match delivered {
        Some(slot) => Some(slot.matching(book).map_or(0, |state| book.seen.missing_up_to(state.published))),
        None => (published? <= persisted?).then_some(0),
    });
    Bucket {
        state,
        terms,
        proved: book_before.is_some() && slot_before.is_some(),
        unpublished_age: age(state.map(|_| published >= deducted), state.map(|state| state.published)),
        unpersisted_age: age(
            state.and(persisted).map(|_| persisted >= deducted),
            book_before.map(|book| book.seen.persisted()),
        ),
        drift,
        view: BucketView {
            bucket: number,
            state: condition,
            epoch: state.map(|state| state.epoch).or(book.map(|book| book.epoch)),
            redis_stock: state.map(|state| state.stock),
            ledger_stock: book.map(Book::stock),
            in_flight: terms.map(|terms| terms.in_flight),
            deducted,
            published,
            persisted: persisted.or(book.map(|book| book.seen.persisted())),
            lost,
            holes: book.map(|book| book.seen.holes.iter().take(20).copied().collect()).unwrap_or_default(),
            waiting_ms: None,
        },
    }
}

/// Marks buckets below a tenth of the average stock, if a quarter of the sale is left and the average is 20 or more.
fn mark_low(buckets: &mut [Bucket<'_>], stock: Units, total: Units) {
    let average = stock / buckets.len().max(1) as Units;
    for bucket in buckets.iter_mut().filter(|bucket| bucket.view.state == Condition::Ok) {
        let coming = bucket.view.redis_stock.unwrap_or(0) + bucket.terms.map_or(0, |terms| terms.returning);
        if average >= 20 && stock * 4 >= total && coming * 10 < average {
            bucket.view.state = Condition::Low;
        }
    }
}

/// Returns the units that waiting buyers cannot reach.
fn mark_waiting(
    (sale, phase): (&SaleId, Phase),
    buckets: &mut [Bucket<'_>],
    stock: Units,
    now: Millis,
    waits: &mut Waits,
) -> Units {
    let mut held_by_waiting: Vec<Units> = Vec::new();
    for bucket in buckets.iter_mut() {
        let Some(state) = bucket.state.filter(|state| state.wanted > 0 || !waits.is_empty()) else { continue };
        let key = sale.bucket(bucket.view.bucket);
        let memory = if waits.contains_key(&key) { rebalance::DEMAND_REMEMBERED } else { rebalance::DEMAND_LASTS };
        let coming = state.stock + bucket.terms.map_or(0, |terms| terms.returning);
        let unserved = now - state.wanted_at < memory && state.wanted > coming && now >= state.held_until;
        if unserved && stock >= state.wanted && phase == Phase::Open {
            bucket.view.waiting_ms = Some(now - *waits.entry(key).or_insert(now));
            held_by_waiting.push(state.stock);
        } else {
            waits.remove(&key);
        }
    }
    held_by_waiting.iter().min().map_or(0, |own| stock - own)
}

pub fn view(
    sale: &Sale,
    redis: Option<&RedisReading>,
    ledger: Option<&LedgerReading>,
    sources: &Sources,
    waits: &mut Waits,
) -> SaleView {
    let in_redis = redis.and_then(|redis| redis.sales.get(&sale.id)).map(AsRef::as_ref);
    let in_ledger = ledger.and_then(|ledger| ledger.sales.get(&sale.id));
    let read_at = redis.map_or(0, |redis| redis.now);
    let mut buckets: Vec<Bucket<'_>> =
        (0..sale.buckets).map(|number| bucket(number, in_redis, in_ledger, read_at)).collect();
    let books = in_ledger.map(|ledger| &ledger.books);
    let booked = |figure: fn(&Book) -> i64| books.map(|books| books.sum(figure));
    let total = booked(|book| book.allotted);
    let sold = booked(|book| book.sold);
    let now = redis.filter(|_| sources.redis.is_up()).map_or_else(|| Utc::now().timestamp_millis(), |redis| redis.now);
    let pauses = buckets.iter().filter_map(|bucket| bucket.state).map(|state| state.pauses).fold(sale.pauses, Ord::max);
    let phase = Phase::of(&sale.rules, pauses, now);

    let redis_stock: Option<Units> = buckets.iter().map(|bucket| bucket.view.redis_stock).sum();
    if let (Some(stock), Some(total), false) = (redis_stock, total, phase == Phase::Closed) {
        mark_low(&mut buckets, stock, total);
    }
    let stranded = redis_stock.map(|stock| mark_waiting((&sale.id, phase), &mut buckets, stock, now, waits));
    let term = |pick: fn(Terms) -> Units| buckets.iter().map(|bucket| bucket.terms.map(pick)).sum::<Option<Units>>();
    let oldest = |age: fn(&Bucket<'_>) -> Option<Millis>| {
        buckets.iter().try_fold(0, |oldest, bucket| Some(oldest.max(age(bucket)?)))
    };
    let drift: Vec<Finding> = buckets.iter().flat_map(|bucket| bucket.drift.clone()).collect();
    let sound =
        buckets.iter().all(|bucket| bucket.proved && matches!(bucket.view.state, Condition::Ok | Condition::Low));
    let oversold = sold.zip(total).map(|(sold, total)| (sold - total).max(0));
    let pending = books.and(ledger).map(|ledger| ledger.waiting.outbox.get(&sale.id).copied().unwrap_or_default());
    let primaries = redis.and_then(|redis| redis.primaries.as_ref());
    let mut view = SaleView {
        labels: sale.rules.labels.clone(),
        deducted: sold.zip(term(|terms| terms.in_flight)).map(|(sold, in_flight)| sold + in_flight),
        persisted: sold,
        phase,
        opens_at: sale.rules.opens_at.map(text::time),
        closes_at: sale.rules.closes_at.map(text::time),
        total,
        sold,
        in_flight: term(|terms| terms.in_flight),
        returning: term(|terms| terms.returning),
        in_redis: term(|terms| terms.in_redis),
        drifted: term(|terms| terms.drifted),
        paid: booked(|book| book.paid),
        refunded: booked(|book| book.refunded),
        written_off: booked(|book| book.written_off),
        redis_stock,
        ledger_stock: booked(Book::stock),
        oversold,
        refused_orders: booked(|book| book.refused_orders),
        stranded,
        lost: buckets.iter().map(|bucket| bucket.view.lost).sum(),
        unpersisted_age_ms: oldest(|bucket| bucket.unpersisted_age),
        outbox: Backlog { pending: pending.map(|p| p.count), oldest_ms: pending.map(|p| p.oldest) },
        deduction_outbox: Backlog { pending: None, oldest_ms: oldest(|bucket| bucket.unpublished_age) },
        primary_changed: books.zip(primaries).map(|(books, now)| phase != Phase::Closed && books.lost_a_primary(now)),
        verdict: match () {
            () if !drift.is_empty() || oversold > Some(0) => Verdict::Drift,
            () if sound && sources.show_stock() => Verdict::Balanced,
            () => Verdict::Incomplete,
        },
        drift,
        funnel: in_redis.and_then(|redis| redis.funnel),
        buckets: buckets.into_iter().map(|bucket| bucket.view).collect(),
        ..SaleView::unknown(sale.id.clone())
    };
    view.deduction_outbox.pending = view.gap(|bucket| (bucket.deducted, bucket.published));
    view
}
