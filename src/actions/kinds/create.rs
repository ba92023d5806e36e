//! Creates a sale and warms its buckets, once.

use super::{Set, prelude::*, warm_up};
use crate::domain::{
    alerts::policy::AlertSetting,
    limits,
    sale::{
        Sale,
        rules::{Assignment, Rules},
    },
    stock::{bucket::Slot, order::CreditKind},
    text::parse_count,
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Create {
    pub sale: SaleId,
    pub stock: Units,
    pub buckets: BucketNo,
    pub rules: Vec<Assignment>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub alerts: Vec<AlertSetting>,
}

#[derive(Serialize, Deserialize)]
pub struct Plan {
    #[serde(flatten)]
    sale: Sale,
    /// Whether the new sale would alert later than other sales do.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    loosens: bool,
}

/// Create a sale, and load its stock into Redis
#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
pub struct Typed {
    /// The new sale's id
    #[arg(value_parser = SaleId::for_new_sale)]
    id: SaleId,
    /// How many units it has
    #[arg(long, value_name = "N", value_parser = read_units)]
    stock: Units,
    /// How many Redis keys its stock is split over
    #[arg(long, value_name = "N", default_value = "8", value_parser = read_buckets)]
    buckets: BucketNo,
    /// How long a buyer has to pay [default: 15m]
    #[arg(long, value_name = "SPAN", value_parser = |typed: &str| Assignment::read("pay_within", typed))]
    pay_within: Option<Assignment>,
    /// When it starts to sell [default: at once]
    #[arg(long, value_name = "TIME", value_parser = |typed: &str| Assignment::read("opens_at", typed))]
    opens_at: Option<Assignment>,
    /// When it stops selling
    #[arg(long, value_name = "TIME", value_parser = |typed: &str| Assignment::read("closes_at", typed))]
    closes_at: Option<Assignment>,
    /// Any setting that `set` takes
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

impl TryFrom<Typed> for Create {
    type Error = anyhow::Error;

    fn try_from(Typed { id, stock, buckets, pay_within, opens_at, closes_at, set }: Typed) -> Result<Self> {
        let set = (!set.is_empty()).then(|| Set::for_each_sale(&set)).transpose()?;
        let (rules, alerts) = set.map(|set| (set.rules, set.alerts)).unwrap_or_default();
        let rules = [pay_within, opens_at, closes_at].into_iter().flatten().chain(rules).collect();
        Ok(Self { sale: id, stock, buckets, rules, alerts })
    }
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
            rules: optional(values[3])
                .map(|time| Assignment::read("opens_at", time))
                .into_iter()
                .collect::<Result<_>>()?,
            alerts: Vec::new(),
        })
    }))
}

impl Create {
    fn alert_settings(&self) -> Set {
        Set { sale: Some(self.sale.clone()), rules: Vec::new(), alerts: self.alerts.clone(), evidence: None }
    }

    fn exists(&self) -> Sentence {
        sentence!("sale {id} exists already; restock adds to it", id = self.sale)
    }
}

impl Action for Create {
    const NAME: &str = "sale create";
    const CHANGES: Changes = Changes::Setup;
    const SHORTCUTS: &[Shortcut] =
        &[Shortcut::new("create", &["n"], phrase!("create a sale"), form).needing(Offer::Journal)];
    type Arguments = Typed;
    type Plan = Plan;

    fn sales(&self) -> &[SaleId] {
        std::slice::from_ref(&self.sale)
    }

    fn triggers(&self, plan: &Self::Plan) -> Vec<Trigger> {
        [Trigger::Stocking(self.sale.clone(), self.stock)]
            .into_iter()
            .chain(plan.loosens.then_some(Trigger::Loosening))
            .collect()
    }

    fn credits(&self, _: &Plan) -> Vec<Allowance> {
        vec![Allowance::WarmUp(self.sale.clone(), self.stock)]
    }

    async fn plan(&self, job: &Job<'_>) -> Result<(Plan, Preview)> {
        let stores = job.native()?;
        let rules = Rules::default().with(&self.rules)?;
        let sale = warm_up::new_sale(self.sale.clone(), self.buckets, rules);
        let (slots, now) = stores.redis.read_sale(&sale).await?;
        ensure!(sale.rules.closes_at.is_none_or(|at| at > now), sentence!("the closing time has passed already"));
        match stores.ledger.find_sale(&sale.id).await? {
            Some(books) => ensure!(
                warm_up::is_warming(&books, &slots) && warm_up::is_as_asked(&books, &sale, self.stock),
                self.exists()
            ),
            None => {
                let is_free = slots.iter().all(|slot| *slot == Slot::Missing);
                ensure!(
                    is_free || stores.ledger.find_sale(&sale.id).await?.is_some(),
                    warm_up::is_only_in_redis(&sale.id)
                );
                warm_up::check_room(stores.ledger.live_count().await?, 1)?;
            }
        }
        let mut preview = Preview::new(sentence!("Create the sale {id}", id = sale.id))
            .count(sentence!("total"), Some(0), self.stock)
            .count(sentence!("buckets"), Some(0), self.buckets.into());
        let usual = ["opens_at", "closes_at", "pay_within"];
        for key in
            usual.into_iter().chain(self.rules.iter().map(|rule| rule.key.as_str()).filter(|key| !usual.contains(key)))
        {
            preview = preview.change(key, "-", sale.rules.get(key)?);
        }
        let alerts = self.alert_settings();
        let loosens = !alerts.loosens(&alerts, job).await?.is_empty();
        let preview = self
            .alerts
            .iter()
            .fold(preview, |preview, setting| preview.change(setting.key(), "-", setting.value.as_str()));
        Ok((Plan { sale, loosens }, preview))
    }

    async fn apply(&self, Plan { sale, .. }: &Plan, run: &Run<'_>) -> Result<Done> {
        let stores = run.native()?;
        let ledger = &stores.ledger;
        ledger.create_sales(&[(sale.clone(), self.stock)], run.op).await?;
        let books = ledger.sale(&sale.id).await?;
        let is_ours = warm_up::is_as_asked(&books, sale, self.stock)
            || ledger.was_credited_by(&sale.id, run.op, CreditKind::Load).await?;
        ensure!(is_ours, self.exists());
        run.work.reached(sentence!("The ledger has {id}, and it does not sell yet.", id = sale.id));
        self.alert_settings().keep_notes(run).await?;
        run.work.say(tr!("loading Redis"));
        warm_up::warm(stores, &[books]).await?;
        Ok(sentence!("Created {id} with {units}.", id = sale.id, units = text::units(self.stock)).into())
    }
}
