//! Creates a sale and warms its buckets, once.

use super::prelude::*;
use crate::domain::{
    ids::{BucketKey, Epoch},
    limits,
    sale::{
        Pauses, Sale,
        rules::{Assignment, Rules},
    },
    stock::{
        bucket::{SaleBooks, Slot, State},
        spread,
    },
    text::parse_count,
};

const FIRST: Epoch = Epoch(1);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Create {
    pub sale: SaleId,
    pub stock: Units,
    pub buckets: BucketNo,
    pub rules: Vec<Assignment>,
}

/// Create and warm a sale
#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
pub struct Typed {
    #[arg(value_parser = SaleId::for_new_sale)]
    id: SaleId,
    #[arg(long, value_name = "N", value_parser = read_units)]
    stock: Units,
    #[arg(long, value_name = "N", default_value = "8", value_parser = read_buckets)]
    buckets: BucketNo,
    /// [default: 15m]
    #[arg(long, value_name = "SPAN", value_parser = |typed: &str| rule("pay_within", typed))]
    pay_within: Option<Assignment>,
    /// [default: at once]
    #[arg(long, value_name = "TIME", value_parser = |typed: &str| rule("opens_at", typed))]
    opens_at: Option<Assignment>,
    #[arg(long, value_name = "TIME", value_parser = |typed: &str| rule("closes_at", typed))]
    closes_at: Option<Assignment>,
    /// Any rule or limit that `set` takes
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<Assignment>,
}

impl From<Typed> for Create {
    fn from(Typed { id, stock, buckets, pay_within, opens_at, closes_at, set }: Typed) -> Self {
        let rules = [pay_within, opens_at, closes_at].into_iter().flatten().chain(set).collect();
        Self { sale: id, stock, buckets, rules }
    }
}

fn rule(key: &str, typed: &str) -> Result<Assignment> {
    format!("{key}={typed}").parse()
}

fn read_buckets(typed: &str) -> Result<BucketNo> {
    Ok(parse_count(typed, 1, limits::BUCKETS.into())? as BucketNo)
}

fn form(_: &Focus<'_>) -> Result<Form> {
    let fields = [blank(tr!("Sale")), blank(tr!("Units")), (tr!("Buckets"), "8".into()), blank(tr!("Opens, or blank"))];
    Ok(Form::new("", fields, |values| {
        Ok(Create {
            sale: SaleId::for_new_sale(values[0])?,
            stock: read_units(values[1]).context(tr!("Units"))?,
            buckets: read_buckets(values[2]).context(tr!("Buckets"))?,
            rules: optional(values[3]).map(|time| rule("opens_at", time)).into_iter().collect::<Result<_>>()?,
        })
    }))
}

impl Create {
    fn matches(&self, sale: &Sale, books: &SaleBooks) -> bool {
        books.sale.rules == sale.rules
            && books.sale.buckets == self.buckets
            && books.sum(|book| book.allotted) == self.stock
    }

    fn exists(&self) -> Sentence {
        sentence!("sale {id} exists already; restock adds to it", id = self.sale)
    }
}

impl Action for Create {
    const NAME: &str = "sale create";
    const CHANGES: Changes = Changes::Setup;
    const URGENCY: Urgency = Urgency::NeedsLedger;
    const SYSTEMS: Systems = Systems::Native;
    const SHORTCUTS: &[Shortcut] = &[Shortcut::new("create", &["n"], phrase!("create a sale"), form)];
    const UNDO: Option<WayBack<Self>> = None;
    type Arguments = Typed;
    type Plan = Sale;

    fn sales(&self) -> &[SaleId] {
        std::slice::from_ref(&self.sale)
    }

    fn role(&self) -> Entitled {
        Entitled::AtLeast(Rank::Operator)
    }

    fn triggers(&self, _: &Self::Plan) -> Vec<Trigger> {
        Vec::new()
    }

    fn credits(&self, _: &Sale) -> Vec<Allowance> {
        vec![Allowance::WarmUp(self.sale.clone(), self.stock)]
    }

    async fn plan(&self, job: &Job<'_>) -> Result<(Sale, Preview)> {
        let stores = job.native()?;
        let rules = Rules::default().with(&self.rules)?;
        let sale = Sale { id: self.sale.clone(), buckets: self.buckets, rules, rules_version: 1, pauses: Pauses(0) };
        let (slots, now) = stores.arbiter.read_sale(&sale).await?;
        ensure!(sale.rules.closes_at.is_none_or(|at| at > now), sentence!("the closing time has passed already"));
        match stores.ledger.find_sale(&sale.id).await? {
            Some(books) => {
                let loading = |state: &State| state.fenced && !state.repairing && state.epoch == FIRST;
                let warming = slots.iter().filter_map(Slot::state).any(loading)
                    || books.books.iter().any(|book| !book.loaded && book.epoch == FIRST);
                ensure!(warming && self.matches(&sale, &books), self.exists());
            }
            None => ensure!(
                slots.iter().all(|slot| *slot == Slot::Missing) || stores.ledger.find_sale(&sale.id).await?.is_some(),
                sentence!("Redis holds a sale {id} that this ledger does not: choose another id", id = sale.id)
            ),
        }
        let mut preview = Preview::new(sentence!("Create the sale {id}", id = sale.id))
            .count(sentence!("total"), Some(0), self.stock)
            .count(sentence!("buckets"), Some(0), self.buckets.into());
        for key in ["opens_at", "closes_at", "pay_within"] {
            preview = preview.change(key, "-", sale.rules.get(key)?);
        }
        Ok((sale, preview))
    }

    async fn apply(&self, sale: &Sale, run: &Run<'_>) -> Result<Done> {
        let stores = run.native()?;
        let ledger = &stores.ledger;
        let arbiter = &stores.arbiter;
        ledger.create_sale(sale, &spread::fill(&vec![0; sale.buckets.into()], self.stock), run.op).await?;
        let books = ledger.sale(&sale.id).await?;
        let cold: Vec<(BucketNo, Epoch)> = (0..)
            .zip(&books.books)
            .filter(|(_, book)| !book.loaded && book.epoch == FIRST)
            .map(|(n, _)| (n, FIRST))
            .collect();
        ensure!(self.matches(sale, &books) || ledger.was_created_by(&sale.id, run.op).await?, self.exists());

        run.reached(sentence!("The ledger has {id}, and it does not sell yet.", id = sale.id));

        // A bucket sells only once the ledger knows that it is loaded, and from then on it is never loaded again.
        run.say(tr!("loading Redis"));
        let mut loads = ledger.pending_loads(&sale.id).await?;
        loads.retain(|load| cold.binary_search(&(load.key.bucket, load.epoch)).is_ok());
        if books.primaries.is_empty() {
            ledger.set_primaries(&sale.id, &arbiter.primaries().await.unwrap_or_default()).await?;
        }
        arbiter.load(&loads).await?;
        arbiter.publish_rules(&books.sale).await?;
        ledger.mark_loaded(&sale.id, &cold).await?;
        let first: Vec<(BucketKey, Epoch)> = books
            .sale
            .keys()
            .zip(&books.books)
            .filter(|(_, book)| book.epoch == FIRST)
            .map(|(key, _)| (key, FIRST))
            .collect();
        ensure!(
            arbiter.unfence(&first).await? == first.len(),
            sentence!("Redis lost a bucket during the warm-up: run repair")
        );
        Ok(sentence!("Created {id} with {units}.", id = sale.id, units = text::units(self.stock)).into())
    }
}
