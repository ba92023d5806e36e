//! Sends again what was accepted and has not arrived.

use std::sync::LazyLock;

use futures::{StreamExt, stream};

use super::{
    many::{Many, PerSale},
    narrowing::Narrowing,
    prelude::*,
};
use crate::{
    attached::cures::replay::Resent,
    domain::{
        ids::{BucketKey, Seq},
        stock::bucket::{Book, State},
    },
    queue::Publisher,
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Replay {
    pub sale: SaleId,
    #[serde(flatten)]
    pub narrowing: Narrowing,
}

/// Send again what was accepted and has not arrived
#[derive(clap::Args)]
pub struct Typed {
    #[command(flatten)]
    chosen: Chosen,
    #[command(flatten)]
    narrowing: Narrowing,
}

impl Reads<Replay> for Typed {
    fn asked(self) -> Result<Asked> {
        Ok(Many::asked(self.chosen, move |sale| Replay { sale, narrowing: self.narrowing.clone() }))
    }
}

/// Applies the sale's pending credits, and returns how many there were.
pub async fn deliver_credits(stores: &NativeStores, sale: &SaleId) -> Result<i64> {
    let mut after = String::new();
    let mut delivered = 0;
    loop {
        let credits = stores.ledger.pending_credits(sale, &after).await?;
        let Some(last) = credits.last() else { return Ok(delivered) };
        stores.arbiter.credit(&credits).await?;
        (after, delivered) = (last.id.to_string(), delivered + credits.len() as i64);
    }
}

async fn resend(
    stores: &NativeStores,
    publisher: &Publisher,
    key: BucketKey,
    state: &State,
    book: &Book,
) -> Result<i64> {
    // Where two entries share a number, the watermark no longer says what the ledger has.
    let mut after = if book.conflicts > 0 { Seq(0) } else { book.seen.persisted() };
    let mut sent = 0;
    while after < state.seq {
        let page = stores.arbiter.journal_run(&key, state.epoch, after, state.seq).await?;
        let Some(last) = page.last() else { break };
        let may_be_known = page.iter().filter(|entry| book.seen.contains(entry.seq));
        let known = stores.ledger.known_entries(may_be_known.map(|entry| entry.id.as_str()).collect()).await?;
        let lacking: Vec<&[u8]> =
            page.iter().filter(|entry| !known.contains(&entry.id)).map(|e| e.payload.as_slice()).collect();
        sent += lacking.len() as i64;
        publisher.publish(&key, lacking).await?;
        stores.arbiter.mark_published(&key, state.epoch, after, last).await?;
        after = last.seq;
    }
    Ok(sent)
}

#[derive(Serialize)]
struct Sent {
    entries: i64,
    credits: i64,
}

fn resent(resent: &Resent) -> Done {
    Done::with(resent.summary(), resent)
}

fn narrowed_form(focus: &Focus<'_>) -> Result<Form> {
    let sale = focus.sale()?;
    Ok(Form::new(sale.clone(), Narrowing::fields(), move |values| {
        Ok(Replay { sale: sale.clone(), narrowing: Narrowing::read(values)? })
    }))
}

impl Replay {
    pub fn of(sale: SaleId) -> Self {
        Self { sale, narrowing: Narrowing::default() }
    }

    async fn preview_native(&self, stores: &NativeStores, preview: Preview) -> Result<Preview> {
        let sale = stores.ledger.sale(&self.sale).await?.sale;
        let slots = stores.arbiter.read_sale(&sale).await?.0;
        let books = stores.ledger.sale(&self.sale).await?.books;
        let mut entries = 0;
        let mut units = 0;
        for (state, book) in slots.iter().zip(&books).filter_map(|(slot, book)| Some((slot.matching(book)?, book))) {
            entries += book.seen.missing_up_to(state.seq);
            units += (state.debited - book.arrived()).max(0);
        }
        let credits = stores.ledger.waiting().await?.outbox.get(&self.sale).map_or(0, |pending| pending.count);
        Ok(preview
            .count(sentence!("entries that the ledger lacks"), Some(entries), -entries)
            .count(sentence!("units in flight"), Some(units), -units)
            .count(sentence!("pending credits"), Some(credits), -credits)
            .note(sentence!("Whatever arrives twice counts once.")))
    }

    async fn apply_native(&self, stores: &NativeStores, run: &Run<'_>) -> Result<Done> {
        run.say(tr!("crediting Redis"));
        let credits = deliver_credits(stores, &self.sale).await?;
        let ledger = stores.ledger.sale(&self.sale).await?;
        let slots = stores.arbiter.read_sale(&ledger.sale).await?.0;
        run.say(tr!("publishing to Kafka"));
        // Most sales of an event lack nothing, and need no Kafka client.
        let publisher = LazyLock::new(|| stores.queue.publisher());
        let buckets = ledger.sale.keys().zip(&slots).zip(&ledger.books);
        let sends: Vec<_> = buckets
            .filter_map(|((key, slot), book)| {
                let state =
                    slot.matching(book).filter(|state| book.conflicts > 0 || book.seen.persisted() < state.seq)?;
                Some(resend(stores, &publisher, key, state, book))
            })
            .collect();
        let results: Vec<Result<i64>> = stream::iter(sends).buffer_unordered(8).collect().await;
        let entries: i64 = results.iter().flatten().sum();
        let result = Sent { entries, credits };
        let sent = sentence!(
            "Sent {entries} again. Credits sent again: {credits}.",
            entries = text::entries(entries),
            credits
        );
        if entries + credits > 0 {
            run.reached(Done::with(sent.clone(), &result));
        }
        results.into_iter().sum::<Result<i64>>()?;
        if entries + credits == 0 {
            return Ok(Done::with(sentence!("Nothing was missing, so nothing was sent."), result));
        }
        let is_booked = run.persisted(stores, &ledger.sale).await;
        Ok(Done::with(sent.then_if(!is_booked, sentence!(" The writer has not booked them all yet.")), result))
    }
}

impl Action for Replay {
    const NAME: &str = "replay";
    const CHANGES: Changes = Changes::Running;
    const URGENCY: Urgency = Urgency::NeedsLedger;
    const SYSTEMS: Systems = Systems::NativeAndAttached;
    const SHORTCUTS: &[Shortcut] = &[
        Shortcut::new("replay", &["o"], phrase!("replay the outboxes"), |focus| Many::form(focus, Self::of))
            .hinted(phrase!("replay"))
            .needing(Offer::Replay),
        Shortcut::new("replay-orders", &[], phrase!("replay chosen orders"), narrowed_form).needing(Offer::Selling),
    ];
    const UNDO: Option<WayBack<Self>> = None;
    type Arguments = Typed;
    /// In an attached system, the orders whose messages are sent again.
    type Plan = Option<Vec<String>>;

    fn sales(&self) -> &[SaleId] {
        std::slice::from_ref(&self.sale)
    }

    fn role(&self) -> Entitled {
        Entitled::OrKeeper(Rank::Operator)
    }

    fn triggers(&self, _: &Self::Plan) -> Vec<Trigger> {
        Vec::new()
    }

    async fn plan(&self, job: &Job<'_>) -> Result<(Self::Plan, Preview)> {
        match &job.stores.system {
            System::Native(stores) => {
                self.narrowing.refuse_for_native(false)?;
                let preview = Preview::new(sentence!("Replay the outboxes of {sale}", sale = self.sale));
                Ok((None, self.preview_native(stores, preview).await?))
            }
            System::Attached(stores) => {
                let preview = Preview::new(sentence!("Replay what {sale} has lost", sale = self.sale));
                let (orders, preview) =
                    stores.plan_replay(&self.sale, &self.narrowing.scope(false)?, job.read_only, preview).await?;
                Ok((Some(orders), self.narrowing.noted_in(preview)))
            }
        }
    }

    async fn apply(&self, orders: &Self::Plan, run: &Run<'_>) -> Result<Done> {
        match &run.stores.system {
            System::Native(stores) => self.apply_native(stores, run).await,
            System::Attached(stores) => {
                let orders = orders.as_deref().unwrap_or_default();
                let so_far = |so_far: &Resent| run.reached(resent(so_far));
                Ok(resent(&stores.replay(&self.sale, orders, &self.narrowing.scope(false)?, so_far).await?))
            }
        }
    }
}

pub type ManyReplays = Many<Replay>;

impl PerSale for Replay {
    fn title(sale: Sentence) -> Sentence {
        sentence!("Replay for {sale}", sale)
    }
}
