//! Rebuilds buckets from the ledger's rows in a new epoch, or corrects an attached system's Redis as far as that is safe.
//! An interrupted repair can be run again.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use chrono::{DateTime, Utc};

use super::{
    many::{Many, PerSale},
    narrowing::Narrowing,
    prelude::*,
    turns::check_stock_is_settled,
};
use crate::{
    actions::form::read_bucket,
    attached::cures::repair as attached,
    audit::Found,
    domain::{
        drift::{
            finding::{Cure, Finding, Occasion},
            proof,
        },
        ids::Epoch,
        no_answer::InDoubt,
        sale::Sale,
        stock::bucket::{Book, Slot},
    },
    ledger::Tally,
    reconcile::{reconcile, unplaced_buyers},
    recovery::{
        book_from_kafka, book_journal,
        reload::{keep_pauses, load},
        unfound_units,
    },
};

/// After that, the repair reads from Kafka what the writer has not.
const WRITER_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Repair {
    pub sale: SaleId,
    pub bucket: Option<BucketNo>,
    #[serde(flatten)]
    pub narrowing: Narrowing,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub free: bool,
}

impl Repair {
    pub const FREEING: &Shortcut = &Self::SHORTCUTS[1];

    pub fn of(sale: SaleId, bucket: Option<BucketNo>) -> Self {
        Self { sale, bucket, narrowing: Narrowing::default(), free: false }
    }
}

/// Correct Redis from the ledger
#[derive(clap::Args)]
pub struct Typed {
    #[command(flatten)]
    chosen: Chosen,
    /// Only this bucket
    #[arg(long, value_name = "N", conflicts_with_all = SELECTORS)]
    bucket: Option<BucketNo>,
    #[command(flatten)]
    narrowing: Narrowing,
    /// Give up an attached system's lost orders that have a message, and put their units back
    #[arg(long)]
    free: bool,
}

impl Reads<Repair> for Typed {
    fn asked(self) -> Result<Asked> {
        Ok(Many::asked(self.chosen, move |sale| Repair {
            sale,
            bucket: self.bucket,
            narrowing: self.narrowing.clone(),
            free: self.free,
        }))
    }
}

#[derive(Serialize, Deserialize)]
pub struct Plan {
    buckets: BTreeSet<BucketNo>,
    #[serde(skip_serializing_if = "Option::is_none")]
    attached: Option<attached::Plan>,
    /// What it cures. The findings outlast the cure, until somebody signs them off.
    findings: Vec<Finding>,
    at: DateTime<Utc>,
    /// Units that the preview said would go back on sale, though a buyer may have been told that they had them.
    #[serde(default)]
    freed: Units,
}

fn freed_note(units: Units) -> Sentence {
    sentence!(
        "Units that go back on sale, though a buyer may have been told that they had them: {n}.",
        n = text::count(units)
    )
}

/// Units whose order rows a hand has deleted or cut.
fn freed_by_recount(book: &Book, tally: &Tally) -> Units {
    (book.sold - tally.sold).max(0)
}

/// Books what Kafka still has for these buckets. Without Kafka it goes on only if Redis has all of that too.
async fn book_the_rest(
    stores: &NativeStores,
    sale: &Sale,
    buckets: &BTreeSet<BucketNo>,
    is_suspect: bool,
) -> Result<()> {
    let passed = stores.queue.wait_for_writer(WRITER_PATIENCE).await;
    let books = stores.ledger.sale(&sale.id).await?.books;
    let slots = stores.arbiter.read_sale(sale).await?.0;
    let fenced = || buckets.iter().map(|bucket| (&slots[usize::from(*bucket)], &books[usize::from(*bucket)]));
    let has_holes = fenced().any(|(slot, book)| {
        book.seen.missing_up_to(slot.matching(book).map_or(book.seen.highest, |state| state.seq)) > 0
    });
    let has_lost_data = is_suspect
        || fenced()
            .any(|(slot, book)| book.loaded && slot.matching(book).is_none_or(|state| proof::sells_twice(book, state)));
    let passed = match passed {
        Err(_) if !has_lost_data && !has_holes => return Ok(()),
        other => other.context(sentence!("Kafka may hold accepted orders that Redis has lost, and cannot be read"))?,
    };
    let mut view = stores.queue.read().await?;
    stores.ledger.queue_marks().await?.annotate(&mut view, Utc::now().timestamp_millis());
    let from_start = has_holes || (has_lost_data && view.reset);
    if passed && !from_start { Ok(()) } else { book_from_kafka(stores, &sale.id, from_start).await }
}

fn form(focus: &Focus<'_>) -> Result<Form> {
    if focus.marked().is_some() {
        return Many::form(focus, |sale| Repair::of(sale, None));
    }
    let sale = focus.sale()?;
    Ok(Form::new(sale.clone(), focus.bucket_field(), move |values| {
        Ok(Repair::of(sale.clone(), read_bucket(values.first())?))
    }))
}

fn freeing_form(focus: &Focus<'_>) -> Result<Form> {
    Many::form(focus, |sale| Repair { free: true, ..Repair::of(sale, None) })
}

fn narrowed_form(focus: &Focus<'_>) -> Result<Form> {
    let sale = focus.sale()?;
    let fields = Narrowing::fields().into_iter().chain([(tr!("Give up lost orders"), text::switch(false))]);
    Ok(Form::new(sale.clone(), fields, move |values| {
        Ok(Repair {
            narrowing: Narrowing::read(values)?,
            free: text::parse_switch(values[2])?,
            ..Repair::of(sale.clone(), None)
        })
    }))
}

/// The result of a repair of an attached system.
#[derive(Serialize)]
struct Outcome<'a> {
    #[serde(flatten)]
    found: Found,
    #[serde(flatten)]
    repaired: &'a attached::Repaired,
}

impl Action for Repair {
    const NAME: &str = "repair";
    const CHANGES: Changes = Changes::Stock;
    const URGENCY: Urgency = Urgency::NeedsLedger;
    const SYSTEMS: Systems = Systems::NativeAndAttached;
    const SHORTCUTS: &[Shortcut] = &[
        Shortcut::new("repair", &["R"], phrase!("repair"), form).needing(Offer::Repair),
        Shortcut::new("repair-free", &[], phrase!("give up lost orders"), freeing_form).needing(Offer::MissingStock),
        Shortcut::new("repair-orders", &[], phrase!("repair chosen orders"), narrowed_form)
            .needing(Offer::MissingStock),
    ];
    const UNDO: Option<WayBack<Self>> = None;
    type Arguments = Typed;
    type Plan = Plan;

    fn sales(&self) -> &[SaleId] {
        std::slice::from_ref(&self.sale)
    }

    fn role(&self) -> Entitled {
        Entitled::AtLeast(Rank::Operator)
    }

    fn triggers(&self, _: &Self::Plan) -> Vec<Trigger> {
        vec![Trigger::Repair]
    }

    fn credits(&self, _: &Plan) -> Vec<Allowance> {
        vec![Allowance::Recount(self.sale.clone())]
    }

    async fn plan(&self, job: &Job<'_>) -> Result<(Self::Plan, Preview)> {
        if let System::Attached(stores) = &job.stores.system {
            check_stock_is_settled(job.stores, &self.sale).await?;
            let at = Utc::now();
            let (plan, findings, preview) =
                stores.plan_repair(&self.sale, self.bucket, &self.narrowing.scope(self.free)?).await?;
            let preview = self.narrowing.noted_in(preview);
            return Ok((Plan { buckets: BTreeSet::new(), attached: Some(plan), findings, at, freed: 0 }, preview));
        }
        self.narrowing.refuse_for_native(self.free)?;
        let stores = job.native()?;
        let report = reconcile(job.stores, &self.sale, Occasion::Manual).await?;
        if let Some(finding) = report.findings.iter().find(|finding| finding.action == Cure::Recover) {
            bail!(finding.cause().then(" ").then(finding.remedy()));
        }
        let recount = stores.ledger.recount(&self.sale).await?;
        let ledger = &recount.books;
        let slots = stores.arbiter.read_sale(&recount.books.sale).await?.0;
        check_bucket(&self.sale, ledger.sale.buckets, self.bucket)?;
        // A failover can lose entries that are still in Kafka, which proves nothing until they are booked.
        let all_suspect = stores.arbiter.primaries().await.is_ok_and(|present| ledger.lost_a_primary(&present));
        let needs_it = |bucket: &BucketNo| {
            let index = usize::from(*bucket);
            let unfinished = !ledger.books[index].loaded || slots[index].state().is_some_and(|state| state.fenced);
            all_suspect
                || unfinished
                || report.findings.iter().any(|f| f.bucket == Some(*bucket) && f.action == Cure::Repair)
        };
        let buckets: BTreeSet<BucketNo> =
            self.bucket.map_or_else(|| (0..ledger.sale.buckets).filter(needs_it).collect(), |only| [only].into());

        let mut changes = Vec::new();
        let mut unplaced = Vec::new();
        let mut all_checked = true;
        let mut freed = 0;
        for (bucket, tally) in recount.tallies.iter().filter(|(bucket, _)| buckets.contains(bucket)) {
            let slot = &slots[usize::from(*bucket)];
            let book = &ledger.books[usize::from(*bucket)];
            let mut on_their_way = 0;
            if let Some(state) = slot.matching(book).filter(|state| book.seen.missing_up_to(state.seq) > 0) {
                let unfound = unfound_units(stores, &self.sale.bucket(*bucket), state, book.clone()).await?;
                (on_their_way, freed) = ((state.debited - book.arrived() - unfound).max(0), freed + unfound);
            }
            freed += freed_by_recount(book, tally);
            let balance = tally.balance();
            let before = slot.state().map_or(0, |state| state.stock);
            changes.push((*bucket, Some(before), (balance - on_their_way).max(balance.min(0)) - before));
            match unplaced_buyers(stores, &self.sale.bucket(*bucket), slot, book).await {
                Ok(buyers) => unplaced.extend(buyers),
                Err(_) => all_checked = false,
            }
        }
        let n = text::count(unplaced.len() as i64);
        let some = unplaced.iter().take(10).cloned().collect::<Vec<String>>().join(", ");
        let waiting = stores
            .queue
            .read()
            .await
            .ok()
            .and_then(|queue| queue.partitions.iter().map(|p| p.backlog()).sum::<Option<i64>>());
        let any = !buckets.is_empty();
        let preview = Preview::new(sentence!("Repair {sale} from the ledger", sale = self.sale))
            .buckets(changes.into_iter())
            .note_if(!any, sentence!("No bucket needs repair."))
            .note_if(
                any && all_suspect,
                sentence!("A Redis primary changed. Orders that it accepted and never published cannot be recovered."),
            )
            .note_if(!all_checked, sentence!("Some buyers could not be read, so accepted orders may be lost unseen."))
            .note_if(
                any && all_checked && unplaced.is_empty() && freed == 0,
                sentence!("No order that Redis still knows would be lost."),
            )
            .note_if(!unplaced.is_empty(), sentence!("Accepted orders that would be lost: {n} ({some}).", n, some))
            .note_if(
                any && waiting != Some(0),
                sentence!("Orders that wait in Kafka are booked first, so the buckets may get less."),
            )
            .note_if(freed > 0, freed_note(freed));
        // One that somebody else has repaired since would be fenced for nothing.
        let repairs: i64 = ledger.books.iter().map(|book| book.epoch.0 - 1).sum();
        let preview = preview
            .assuming(sentence!("the number of bucket repairs"), text::count(repairs))
            .assuming(sentence!("the number of orders that would be lost"), n);
        let mut findings = report.findings;
        findings.retain(|finding| finding.bucket.is_some_and(|bucket| buckets.contains(&bucket)));
        Ok((Plan { buckets, attached: None, findings, at: report.at, freed }, preview))
    }

    async fn apply(&self, Plan { buckets, attached, findings, at, freed }: &Plan, run: &Run<'_>) -> Result<Done> {
        let found = Found { at: *at, findings: findings.clone() };
        if let Some(plan) = attached {
            let is_settled = check_stock_is_settled(run.stores, &self.sale);
            let so_far = |so_far: &attached::Repaired| run.reached(Done::with(so_far.summary(), so_far));
            let scope = self.narrowing.scope(self.free)?;
            let repaired = run.attached()?.repair(&self.sale, self.bucket, (plan, &scope), is_settled, so_far).await?;
            return Ok(Done::with(repaired.summary(), Outcome { found, repaired: &repaired }));
        }
        let stores = run.native()?;
        if buckets.is_empty() {
            return Ok(sentence!("No bucket needs repair.").into());
        }
        let primaries = stores.arbiter.primaries().await;
        let ledger = stores.ledger.sale(&self.sale).await?;
        let slots = stores.arbiter.read_sale(&ledger.sale).await?.0;
        let mut steps = BTreeMap::new();
        let mut fences = Vec::new();
        for bucket in buckets {
            let slot = &slots[usize::from(*bucket)];
            let booked = ledger.books[usize::from(*bucket)].epoch;
            ensure!(!matches!(slot, Slot::Unread(_)), sentence!("Redis does not answer for bucket {bucket}", bucket));
            let latest = slot.state().map_or(booked, |state| state.epoch.max(booked));
            steps.insert(*bucket, (booked, Epoch(latest.0 + 1)));
            fences.push((self.sale.bucket(*bucket), latest));
        }
        run.say(tr!("fencing, and booking what the journals hold"));
        keep_pauses(stores, &self.sale).await?;
        // Some buckets may be fenced although others refused.
        stores.arbiter.fence(&fences).await.map_err(|error| InDoubt(Sentence::of_error(&error)))?;
        run.reached(sentence!(
            "Buckets that are fenced, and sell nothing until it is finished: {n}.",
            n = buckets.len()
        ));
        for (key, epoch) in &fences {
            book_journal(stores, key, *epoch).await?;
        }
        run.say(tr!("waiting for the writer"));
        book_the_rest(
            stores,
            &ledger.sale,
            buckets,
            primaries.as_ref().is_ok_and(|present| ledger.lost_a_primary(present)),
        )
        .await?;
        run.say(tr!("recounting and loading"));
        let slots = stores.arbiter.read_sale(&ledger.sale).await?.0;
        let open = async {
            let opening = stores.ledger.count_for_epochs(&self.sale, &steps).await?;
            let frees = |((bucket, book), tally): ((&BucketNo, &Book), &Tally)| {
                let state =
                    slots[usize::from(*bucket)].matching(book).filter(|state| book.seen.missing_up_to(state.seq) > 0);
                state.map_or(0, |state| (state.debited - book.arrived()).max(0)) + freed_by_recount(book, tally)
            };
            let frees: Units = opening.booking.books.iter().zip(opening.tallies.values()).map(frees).sum();
            ensure!(
                frees <= *freed,
                freed_note(frees)
                    .then(sentence!(" The preview said {n}: run a new repair to see it.", n = text::count(*freed)))
            );
            opening.commit(run.op).await
        };
        let loads = stores.witnessed(open).await?;
        load(stores, &self.sale, &loads).await?;
        if let (Ok(primaries), true) = (primaries, buckets.len() == ledger.books.len()) {
            stores.ledger.set_primaries(self.sales(), &primaries).await?;
        }
        let n = buckets.len();
        let units = text::units(loads.iter().map(|load| load.units).sum::<Units>());
        Ok(Done::with(sentence!("Buckets rebuilt: {n}. They hold {units}.", n, units), found))
    }
}

pub type ManyRepairs = Many<Repair>;

impl PerSale for Repair {
    fn title(sale: Sentence) -> Sentence {
        sentence!("Repair {sale} from the ledger", sale)
    }
}
