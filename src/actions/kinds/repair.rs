//! Rebuilds buckets from the ledger's rows in a new epoch, or corrects an attached system's Redis by a proved difference.
//! An interrupted repair can be run again.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use chrono::{DateTime, Utc};

use super::{
    many::{Many, PerSale},
    prelude::*,
    turns::{check_stock_is_settled, take_turn},
};
use crate::{
    actions::form::read_bucket,
    attached::cures::repair as attached,
    audit::Found,
    domain::{
        drift::finding::{Cure, Finding, Occasion},
        ids::{BucketKey, Epoch, Seq},
        no_answer::InDoubt,
        sale::Sale,
        stock::{bucket::Slot, order::Credit},
    },
    reconcile::{reconcile, unplaced_buyers},
};

const WRITER_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Repair {
    pub sale: SaleId,
    pub bucket: Option<BucketNo>,
}

/// Correct Redis from the ledger
#[derive(clap::Args)]
pub struct Typed {
    #[command(flatten)]
    chosen: Chosen,
    /// Only this bucket
    #[arg(long, value_name = "N", conflicts_with_all = SELECTORS)]
    bucket: Option<BucketNo>,
}

impl Reads<Repair> for Typed {
    fn asked(self) -> Result<Asked> {
        Ok(Many::asked(self.chosen, move |sale| Repair { sale, bucket: self.bucket }))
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
}

fn form(focus: &Focus<'_>) -> Result<Form> {
    if focus.marked().is_some() {
        return Many::form(focus, |sale| Repair { sale, bucket: None });
    }
    let sale = focus.sale()?;
    Ok(Form::new(sale.clone(), focus.bucket_field(), move |values| {
        Ok(Repair { sale: sale.clone(), bucket: read_bucket(values.first())? })
    }))
}

impl Action for Repair {
    const NAME: &str = "repair";
    const CHANGES: Changes = Changes::Stock;
    const URGENCY: Urgency = Urgency::NeedsLedger;
    const SYSTEMS: Systems = Systems::NativeAndAttached;
    const SHORTCUTS: &[Shortcut] = &[Shortcut::new("repair", &["R"], phrase!("repair"), form).needing(Offer::Repair)];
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
            let (plan, findings, preview) = stores.plan_repair(&self.sale, self.bucket).await?;
            return Ok((Plan { buckets: BTreeSet::new(), attached: Some(plan), findings, at }, preview));
        }
        let stores = job.native()?;
        let report = reconcile(job.stores, &self.sale, Occasion::Manual).await?;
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
        for (bucket, tally) in recount.tallies.iter().filter(|(bucket, _)| buckets.contains(bucket)) {
            let slot = &slots[usize::from(*bucket)];
            let book = &ledger.books[usize::from(*bucket)];
            let on_their_way = slot.matching(book).map_or(0, |state| (state.debited - book.arrived()).max(0));
            let balance = tally.allotted - tally.sold;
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
                any && all_checked && unplaced.is_empty(),
                sentence!("No order that Redis still knows would be lost."),
            )
            .note_if(!unplaced.is_empty(), sentence!("Accepted orders that would be lost: {n} ({some}).", n, some))
            .note_if(
                any && waiting != Some(0),
                sentence!("Orders in Kafka that the writer does not book within 10 s will be refused."),
            );
        // One that somebody else has repaired since would be fenced for nothing.
        let repairs: i64 = ledger.books.iter().map(|book| book.epoch.0 - 1).sum();
        let preview = preview
            .assuming(sentence!("the number of bucket repairs"), text::count(repairs))
            .assuming(sentence!("the number of orders that would be lost"), n);
        let mut findings = report.findings;
        findings.retain(|finding| finding.bucket.is_some_and(|bucket| buckets.contains(&bucket)));
        Ok((Plan { buckets, attached: None, findings, at: report.at }, preview))
    }

    async fn apply(&self, Plan { buckets, attached, findings, at }: &Plan, run: &Run<'_>) -> Result<Done> {
        let found = Found { at: *at, findings: findings.clone() };
        if let Some(plan) = attached {
            let deadline = take_turn(run, &self.sale).await?;
            let check = async {
                ensure!(std::time::Instant::now() < deadline, sentence!("its time ran out"));
                check_stock_is_settled(run.stores, &self.sale).await
            };
            let repaired = run
                .attached()?
                .repair(&self.sale, self.bucket, plan, check, |so_far| run.reached(so_far.summary()))
                .await?;
            return Ok(Done::with(repaired.summary(), found));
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
        let caught_up = stores.queue.wait_for_writer(WRITER_PATIENCE).await.unwrap_or(false);

        run.say(tr!("recounting and loading"));
        let loads = stores.ledger.open_epochs(&self.sale, &steps, run.op).await?;
        load(stores, &self.sale, &loads).await?;
        if let (Ok(primaries), true) = (primaries, buckets.len() == ledger.books.len()) {
            stores.ledger.set_primaries(self.sales(), &primaries).await?;
        }
        let n = buckets.len();
        let units = text::units(loads.iter().map(|load| load.units).sum::<Units>());
        let summary = sentence!("Buckets rebuilt: {n}. They hold {units}.", n, units).then_if(
            !caught_up,
            sentence!(" The writer had not caught up: orders that arrive late are refused, and `stockroom refused` lists them."),
        );
        Ok(Done::with(summary, found))
    }
}

/// A pause made while the ledger was down is only in Redis, and a load starts its buckets afresh.
async fn keep_pauses(stores: &NativeStores, id: &SaleId) -> Result<Sale> {
    let sale = stores.ledger.sale(id).await?.sale;
    let slots = stores.arbiter.read_sale(&sale).await?.0;
    let registered = stores.arbiter.registered_sale(id).await?;
    let copies =
        slots.iter().filter_map(Slot::state).map(|state| state.pauses).chain(registered.map(|copy| copy.pauses));
    let pauses = copies.fold(sale.pauses, Ord::max);
    if pauses > sale.pauses {
        stores.ledger.raise_pauses(std::slice::from_ref(id), pauses).await?;
    }
    Ok(Sale { pauses, ..sale })
}

async fn book_journal(stores: &NativeStores, key: &BucketKey, epoch: Epoch) -> Result<()> {
    let mut after = Seq(0);
    loop {
        let page = match stores.arbiter.journal_page(key, epoch, after).await {
            // Something else has taken the journal's place, and the load replaces it.
            Err(error) if error.to_string().contains("WRONGTYPE") => Vec::new(),
            other => other?,
        };
        let Some(last) = page.last() else { return Ok(()) };
        stores.ledger.book(&page.iter().map(|entry| entry.payload.as_slice()).collect::<Vec<&[u8]>>()).await?;
        after = last.seq;
    }
}

async fn load(stores: &NativeStores, id: &SaleId, loads: &[Credit]) -> Result<()> {
    stores.arbiter.load(loads).await?;
    let sale = keep_pauses(stores, id).await?;
    let epochs: BTreeMap<BucketNo, Epoch> = loads.iter().map(|load| (load.key.bucket, load.epoch)).collect();
    let mut after = String::new();
    loop {
        let page = stores.ledger.live_buyers(id, &after).await?;
        let Some(last) = page.last() else { break };
        after = last.0.clone();
        for (bucket, buyers) in sale.by_home(&page) {
            if let Some(epoch) = epochs.get(&bucket) {
                stores.arbiter.load_buyers(&id.bucket(bucket), *epoch, &buyers).await?;
            }
        }
    }
    stores.arbiter.publish_rules(&sale).await?;

    let loaded: Vec<(BucketKey, Epoch)> = loads.iter().map(|load| (load.key.clone(), load.epoch)).collect();
    stores.ledger.mark_loaded(&loaded).await?;
    ensure!(stores.arbiter.unfence(&loaded).await? == loaded.len(), sentence!("a bucket changed during the repair"));
    Ok(())
}

pub type ManyRepairs = Many<Repair>;

impl PerSale for Repair {
    fn title(sale: Sentence) -> Sentence {
        sentence!("Repair {sale} from the ledger", sale)
    }
}
