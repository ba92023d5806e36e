//! Cancels unpaid orders or refunds paid ones, by their ids or by their buyers.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    path::{Path, PathBuf},
};

use super::{Request, prelude::*};
use crate::{
    clients::sql::CHUNK,
    domain::{
        ids::{Buyer, OrderId},
        limits,
        money::Money,
        sale::{no_such_sale, rules::Rules},
        sorting::CollectOrdered,
        stock::{bucket::Book, order::Order, settlement::Settlement},
    },
    sheet,
};

/// Selects the orders named in `orders`, and all orders that `buyers` have in the sales.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Which {
    #[serde(flatten)]
    sales: Sales,
    #[serde(default)]
    orders: BTreeSet<OrderId>,
    #[serde(default)]
    buyers: BTreeSet<Buyer>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CancelOrders(Which);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RefundOrders {
    #[serde(flatten)]
    which: Which,
    #[serde(default)]
    write_off: bool,
}

#[derive(clap::Args)]
struct TypedWhich {
    #[command(flatten)]
    chosen: Chosen,
    /// The orders' ids
    #[arg(value_name = "ORDER", required_unless_present = "buyers", conflicts_with = "buyers")]
    orders: Vec<OrderId>,
    /// The orders of these buyers: a CSV or XLSX file with the column buyer, or one id on each line
    #[arg(long, value_name = "FILE")]
    buyers: Option<PathBuf>,
    #[command(flatten)]
    reading: sheet::Reading,
}

#[derive(clap::Args)]
#[command(about = "Cancel unpaid orders, and put their units back on sale")]
pub struct TypedCancel {
    #[command(flatten)]
    which: TypedWhich,
}

#[derive(clap::Args)]
#[command(about = "Refund paid orders")]
pub struct TypedRefund {
    #[command(flatten)]
    which: TypedWhich,
    /// Do not put the units back on sale
    #[arg(long)]
    write_off: bool,
}

impl TypedWhich {
    fn asked(self, request: impl FnOnce(Which) -> Request + Send + 'static) -> Result<Asked> {
        let buyers = self.buyers.map(|path| sheet::buyers(&path, &self.reading)).transpose()?.unwrap_or_default();
        let of =
            move |sales: Sales| request(Which { sales, orders: self.orders.into_iter().collect_ordered(), buyers });
        Ok(match self.chosen.sale {
            Some(sale) => Asked::Whole(of(Sales::from_iter([sale]))),
            None => Asked::Of(self.chosen.selection, Box::new(of)),
        })
    }
}

impl Reads<CancelOrders> for TypedCancel {
    fn asked(self) -> Result<Asked> {
        self.which.asked(|which| CancelOrders(which).into())
    }
}

impl Reads<RefundOrders> for TypedRefund {
    fn asked(self) -> Result<Asked> {
        self.which.asked(move |which| RefundOrders { which, write_off: self.write_off }.into())
    }
}

fn form<R: Into<Request> + 'static>(focus: &Focus<'_>, request: fn(Which) -> R) -> Result<Form> {
    let sales = focus.sales()?;
    let fields = [blank(tr!("Order ids")), blank(tr!("Or a file of buyers")), blank(tr!("Encoding, or blank"))];
    Ok(Form::new(focus.target()?, fields, move |values| {
        let orders: BTreeSet<OrderId> =
            values[0].split([' ', ',']).filter_map(optional).map(str::parse).collect::<Result<_, _>>()?;
        ensure!(orders.is_empty() != values[1].is_empty(), tr!("Give either order ids or a file."));
        let reading = sheet::Reading::in_encoding(optional(values[2]))?;
        let buyers =
            optional(values[1]).map(|path| sheet::buyers(Path::new(path), &reading)).transpose()?.unwrap_or_default();
        Ok(request(Which { sales: sales.clone(), orders, buyers }).into())
    }))
}

/// The orders of one sale that could be cancelled or refunded at planning time.
#[derive(Serialize, Deserialize)]
pub struct Picked {
    sale: SaleId,
    units: Units,
    orders: Vec<String>,
}

#[derive(Default, Clone, Copy, Serialize)]
struct Outcome {
    orders: i64,
    units: Units,
    /// The number of orders whose status changed some other way after the preview.
    missed: i64,
}

impl Outcome {
    fn done(self, how: Settlement) -> Done {
        let (n, units) = (text::count(self.orders), text::units(self.units));
        let summary = match how {
            Settlement::Refund => sentence!("Orders refunded: {n}. Back on sale: {units}.", n, units),
            Settlement::WriteOff => sentence!("Orders refunded: {n}. Written off: {units}.", n, units),
            _ => sentence!("Orders cancelled: {n}. Back on sale: {units}.", n, units),
        };
        Done::with(
            summary.then_if(
                self.missed > 0,
                sentence!(" Orders whose status had changed meanwhile: {n}.", n = text::count(self.missed)),
            ),
            self,
        )
    }
}

impl Which {
    /// Loads the named orders. Each must exist, and either be ready for this status change or have had it already.
    async fn named(&self, stores: &NativeStores, how: Settlement) -> Result<Vec<Order>> {
        let mut orders = stores.ledger.orders(self.orders.iter().map(OrderId::as_str).collect()).await?;
        orders.retain(|order| order.sale.parse().is_ok_and(|sale| self.sales.covers(&sale)));
        let found: HashSet<&str> = orders.iter().map(|order| order.order_id.as_str()).collect();
        let unknown: Vec<&OrderId> = self.orders.iter().filter(|id| !found.contains(id.as_str())).collect();
        ensure!(
            unknown.is_empty(),
            sentence!("the ledger has no such order in this sale: {ids}", ids = text::some_of(unknown))
        );
        let unfit = orders.iter().filter(|order| ![how.before(), how.after()].contains(&order.status));
        let unfit: Vec<String> =
            unfit.map(|order| format!("{} ({})", order.order_id, <&str>::from(order.status))).collect();
        let ids = text::some_of(&unfit);
        let why = match how.restocks() {
            Some(_) => sentence!("only a paid order can be refunded, and not {ids}", ids),
            None => sentence!("only an unpaid order can be cancelled, and not {ids}", ids),
        };
        ensure!(unfit.is_empty(), why);
        Ok(orders)
    }

    async fn plan(
        &self,
        job: &Job<'_>,
        how: Settlement,
        title: fn(Sentence) -> Sentence,
    ) -> Result<(Vec<Picked>, Preview)> {
        let stores = job.native()?;
        let sales = self.sales.as_slice();
        let rules: BTreeMap<SaleId, Rules> =
            stores.ledger.rules_of(sales).await?.into_iter().map(|sale| (sale.id, sale.rules)).collect_ordered();
        let mut orders = self.named(stores, how).await?;
        let buyers: Vec<&str> = self.buyers.iter().map(Buyer::as_str).collect();
        let mut plan = Vec::new();
        let mut worth = Vec::new();
        let mut room = limits::ORDERS_PER_OPERATION;
        let mut without_order: BTreeSet<&str> = buyers.iter().copied().collect_ordered();
        let mut other_live = 0;
        for sale in sales {
            let labels = &rules.get(sale).with_context(|| no_such_sale(sale))?.labels;
            let mut found: Vec<Order> = orders.extract_if(.., |order| order.sale == sale.as_str()).collect();
            found.extend(stores.ledger.orders_of(sale, &buyers).await?);
            found.iter().for_each(|order| _ = without_order.remove(order.buyer.as_str()));
            other_live += found.iter().filter(|order| order.status.is_live() && order.status != how.before()).count();
            found.retain(|order| order.status == how.before());
            let most = text::count(limits::ORDERS_PER_OPERATION as i64);
            room = room
                .checked_sub(found.len())
                .with_context(|| sentence!("it is more than {most} orders, which is the limit", most))?;
            let units = found.iter().map(|order| order.quantity).sum();
            if !found.is_empty() {
                worth.push(labels.worth(Some(units)));
                plan.push(Picked {
                    sale: sale.clone(),
                    units,
                    orders: found.into_iter().map(|order| order.order_id).collect(),
                });
            }
        }
        let books =
            stores.ledger.books_of(Some(&Vec::from_iter(plan.iter().map(|picked| picked.sale.clone())))).await?;
        let sum = |figure: fn(&Book) -> Units| Some(books.values().map(|sale| sale.sum(figure)).sum());
        let units: Units = plan.iter().map(|picked| picked.units).sum();
        let n = (limits::ORDERS_PER_OPERATION - room) as i64;
        let mut preview =
            Preview::new(title(if sales.len() == 1 { sales[0].to_string().into() } else { text::sales(sales.len()) }));
        if n > 0 {
            preview = preview.count(sentence!("these orders, live"), Some(n), -n).count(
                sentence!("sold"),
                sum(|book| book.sold),
                -units,
            );
            preview = match how {
                Settlement::WriteOff => preview.count(sentence!("total"), sum(|book| book.allotted), -units),
                _ => preview.count(sentence!("unsold"), sum(Book::stock), units),
            };
        }
        let others = text::count(other_live as i64);
        let others = match how.restocks() {
            Some(_) => sentence!("Unpaid orders of these buyers, which stay: {n}.", n = others),
            None => sentence!("Paid orders of these buyers, which stay: {n}.", n = others),
        };
        let strangers = sentence!(
            "Buyers who have no order in the ledger: {n} ({some}).",
            n = text::count(without_order.len() as i64),
            some = text::some_of(&without_order)
        );
        let worth = Money::sum(worth).map(|worth| sentence!("They are worth {worth}.", worth = worth.shown()));
        let preview = worth
            .into_iter()
            .fold(preview, Preview::note)
            .note_if(n == 0, sentence!("No order is left to change."))
            .note_if(other_live > 0, others)
            .note_if(!without_order.is_empty(), strangers)
            .note_if(
                n > 0 && how.restocks().is_some(),
                sentence!("No money moves: the shop learns of each refund from the feed of changes."),
            )
            .note_if(n > 0, sentence!("This cannot be undone, and the buyers may order again."));
        Ok((plan, preview))
    }
}

async fn apply(plan: &[Picked], how: Settlement, run: &Run<'_>) -> Result<Done> {
    let stores = run.native()?;
    let requests: Vec<(&str, Settlement)> =
        plan.iter().flat_map(|picked| &picked.orders).map(|id| (id.as_str(), how)).collect();
    let mut outcome = Outcome::default();
    for some in requests.chunks(CHUNK) {
        let settled = stores.guarded_commit(stores.ledger.settle(some)).await?;
        // If Redis does not take these credits now, the keeper delivers them later.
        stores.redis.credit(&settled.credits).await.ok();
        for order in settled.orders {
            match order.filter(|order| order.status == how.after() && order.note == how.note()) {
                Some(order) => (outcome.orders, outcome.units) = (outcome.orders + 1, outcome.units + order.quantity),
                None => outcome.missed += 1,
            }
        }
        if outcome.orders > 0 {
            run.work.reached(outcome.done(how));
        }
    }
    Ok(outcome.done(how))
}

/// Units that go back on sale count as a restock, and those written off as a withdrawal.
fn triggers(plan: &[Picked], how: Settlement) -> Vec<Trigger> {
    let trigger = if how == Settlement::WriteOff { Trigger::Withdrawal } else { Trigger::Restock };
    plan.iter().map(|picked| trigger(picked.sale.clone(), picked.units)).collect()
}

impl Action for CancelOrders {
    const NAME: &str = "orders cancel";
    const CHANGES: Changes = Changes::Stock;
    const SHORTCUTS: &[Shortcut] =
        &[Shortcut::new("cancel-orders", &[], phrase!("cancel unpaid orders"), |focus| form(focus, Self))
            .needing(Offer::Journal)];

    type Arguments = TypedCancel;
    type Plan = Vec<Picked>;

    fn sales(&self) -> &[SaleId] {
        self.0.sales.as_slice()
    }

    fn triggers(&self, plan: &Self::Plan) -> Vec<Trigger> {
        triggers(plan, Settlement::Revoke)
    }

    async fn plan(&self, job: &Job<'_>) -> Result<(Self::Plan, Preview)> {
        self.0.plan(job, Settlement::Revoke, |sale| sentence!("Cancel orders of {sale}", sale)).await
    }

    async fn apply(&self, plan: &Self::Plan, run: &Run<'_>) -> Result<Done> {
        apply(plan, Settlement::Revoke, run).await
    }
}

impl Action for RefundOrders {
    const NAME: &str = "orders refund";
    const CHANGES: Changes = Changes::Stock;
    const SHORTCUTS: &[Shortcut] = &[
        Shortcut::new("refund", &[], phrase!("refund paid orders"), |focus| {
            form(focus, |which| Self { which, write_off: false })
        })
        .needing(Offer::Journal),
        Shortcut::new("write-off", &[], phrase!("refund and write off"), |focus| {
            form(focus, |which| Self { which, write_off: true })
        })
        .needing(Offer::Journal),
    ];

    type Arguments = TypedRefund;
    type Plan = Vec<Picked>;

    fn sales(&self) -> &[SaleId] {
        self.which.sales.as_slice()
    }

    fn triggers(&self, plan: &Self::Plan) -> Vec<Trigger> {
        triggers(plan, Settlement::refund(!self.write_off))
    }

    async fn plan(&self, job: &Job<'_>) -> Result<(Self::Plan, Preview)> {
        let title: fn(Sentence) -> Sentence = match self.write_off {
            true => |sale| sentence!("Refund and write off orders of {sale}", sale),
            false => |sale| sentence!("Refund orders of {sale}", sale),
        };
        self.which.plan(job, Settlement::refund(!self.write_off), title).await
    }

    async fn apply(&self, plan: &Self::Plan, run: &Run<'_>) -> Result<Done> {
        apply(plan, Settlement::refund(!self.write_off), run).await
    }
}
