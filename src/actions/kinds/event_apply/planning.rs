//! Compares an event file with the stores.

use futures::{StreamExt, stream};

use super::{ApplyEvent, steps::Step, totals};
use crate::{
    actions::{
        Request,
        each::AT_ONCE,
        kinds::{Restock, Set, Withdraw, prelude::*, warm_up},
    },
    domain::{
        Millis, limits,
        no_answer::NoAnswer,
        sale::{
            Phase, Sale, is_archived,
            rules::{Assignment, RETIRED, Retired, Rules},
        },
        sorting::MergeSort,
        stock::bucket::{SaleBooks, Slot},
    },
    sheet::{BadRows, Row},
};

const DEFAULT_BUCKETS: BucketNo = 8;
const TIMES: [&str; 2] = ["opens_at", "closes_at"];

/// What the stores hold for a row's sale.
struct Found<'a> {
    books: Option<&'a SaleBooks>,
    slots: &'a [Slot],
    now: Millis,
}

/// The column that makes a row invalid, and the error.
struct RowError(&'static str, anyhow::Error);

fn object(column: &'static str, why: Sentence) -> RowError {
    RowError(column, why.into())
}

impl ApplyEvent {
    /// Returns the row's settings, plus those that add its sale to the event.
    fn settings(&self, row: &Row) -> Vec<Assignment> {
        let joining = [("event", self.event.as_str()), (RETIRED, "")].into_iter().filter(|_| !self.is_undo);
        let own = row.settings.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        own.chain(joining).map(|(key, value)| Assignment { key: key.into(), value: value.into() }).collect()
    }

    /// Formats a setting's value, with times in the file's time zone.
    fn show(&self, key: &str, value: &str) -> String {
        match text::parse_time(value).ok().filter(|_| TIMES.contains(&key)) {
            Some(at) => {
                self.zone.clock(text::time(at)).format("%Y-%m-%d %H:%M:%S %:z").to_string().replacen(":00 ", " ", 1)
            }
            None => value.into(),
        }
    }

    fn creation(&self, row: &Row, found: &Found<'_>) -> Result<(Step, Preview), RowError> {
        let rules = Rules::default().with(&self.settings(row)).map_err(|why| RowError("closes_at", why))?;
        if row.stock == 0 {
            return Err(object("stock", sentence!("a new sale needs stock")));
        } else if rules.closes_at.is_some_and(|at| at <= found.now) {
            return Err(object("closes_at", sentence!("the closing time has passed already")));
        } else if found.slots.iter().any(|slot| !matches!(slot, Slot::Missing | Slot::Unread(_))) {
            return Err(object("sale", warm_up::is_only_in_redis(&row.sale)));
        }
        let sale = warm_up::new_sale(row.sale.clone(), row.buckets.unwrap_or(DEFAULT_BUCKETS), rules);
        let usual = Rules::default();
        let unusual = row.settings.iter().filter(|(key, value)| usual.get(key).is_ok_and(|usual| usual != **value));
        let pairs = unusual.map(|(key, value)| format!(", {key} {}", self.show(key, value)));
        let made = format!("stock {}, buckets {}{}", text::count(row.stock), sale.buckets, pairs.collect::<String>());
        let step = Step { new: Some(sale), is_cold: true, ..Step::idle(&row.sale, row.stock) };
        Ok((step, Preview::default().change(sentence!("new"), "", made).assuming(sentence!("state"), sentence!("new"))))
    }

    async fn change(
        &self,
        row: &Row,
        books: &SaleBooks,
        slots: &[Slot],
        job: &Job<'_>,
    ) -> Result<(Step, Preview), RowError> {
        let Sale { id, rules, buckets, .. } = &books.sale;
        if rules.is_archived() {
            return Err(object("sale", is_archived(id)));
        } else if let Some(event) = rules.labels.event.as_ref().filter(|event| **event != self.event) {
            return Err(object("sale", sentence!("sale {id} belongs to the event {event}", id, event)));
        } else if row.buckets.is_some_and(|asked| asked != *buckets) {
            return Err(object(
                "buckets",
                sentence!("sale {id} has {buckets} buckets, and that cannot change", id, buckets),
            ));
        }
        let in_stock = |why| RowError("stock", why);
        let total = totals::total(job.native().map_err(in_stock)?, books, slots).await.map_err(in_stock)?;
        let mut step = Step { is_cold: warm_up::is_warming(books, slots), before: total, ..Step::idle(id, row.stock) };
        let mut preview =
            Preview::default().note_if(step.is_cold, sentence!("Its warm-up was cut off, and is finished."));

        let mut changes = self.settings(row);
        changes.retain(|change| rules.get(&change.key).is_ok_and(|present| present != change.value));
        for Assignment { key, value } in &changes {
            let present = rules.get(key).unwrap_or_default();
            preview = preview.assuming(key.as_str(), present.as_str());
            preview = preview.change(key.as_str(), self.show(key, &present), self.show(key, value));
        }
        if !changes.is_empty() {
            let set = Request::from(Set { sale: Some(id.clone()), rules: changes, alerts: Vec::new(), evidence: None });
            step.settings = Some(set.plan(job).await.map_err(|why| RowError("closes_at", why))?.0);
        }

        let (sale, units, bucket) = (id.clone(), (row.stock - total).abs(), None);
        if units > 0 {
            let sold = books.sum(|book| book.sold);
            if row.stock < sold.min(total) {
                return Err(object(
                    "stock",
                    sentence!("{units} are sold already, and stock is the total", units = text::units(sold)),
                ));
            }
            let (request, what): (Request, Sentence) = match row.stock > total {
                true => (Restock { sale, units, bucket }.into(), sentence!("stock (a restock)")),
                false => (Withdraw { sale, units, bucket }.into(), sentence!("stock (a withdrawal)")),
            };
            let (task, own) = request.plan(job).await.map_err(in_stock)?;
            step.stock = Some(task);
            preview = preview.count(what, Some(total), row.stock - total).assuming("stock", text::count(total));
            preview = own.notes().fold(preview, Preview::note);
        }
        Ok((step, preview))
    }

    async fn step(&self, row: &Row, found: Found<'_>, job: &Job<'_>) -> Result<(Step, Preview), RowError> {
        match found.books {
            Some(books) => self.change(row, books, found.slots, job).await,
            None => self.creation(row, &found),
        }
    }

    fn summed_up(&self, steps: &[Step], others: &[&Sale], now: Millis) -> Preview {
        let event = &self.event;
        let count = |is_it: fn(&Step) -> bool| text::count(steps.iter().filter(|step| is_it(step)).count() as i64);
        let units = |is_it: fn(&Step) -> bool| {
            text::units(steps.iter().filter(|step| is_it(step)).map(|step| (step.total - step.before).abs()).sum())
        };
        let tally = sentence!(
            "New: {new}, with {stock}. Changed: {changed}, restocking {added} and withdrawing {taken}. Unchanged: {same}.",
            new = count(|step| step.new.is_some()),
            stock = units(|step| step.new.is_some()),
            changed = count(|step| step.new.is_none()),
            added = units(|step| step.new.is_none() && step.total > step.before),
            taken = units(|step| step.total < step.before),
            same = text::count((self.rows.len() - steps.len()) as i64),
        );
        let times = self.rows.iter().flat_map(|row| TIMES.map(|key| text::parse_time(row.settings.get(key)?).ok()));
        let zone = times.flatten().next().map(|at| self.zone.name_at(text::time(at))).filter(|_| !self.is_undo);
        let new = steps.iter().filter_map(|step| step.new.as_ref());
        let at_once: Vec<&SaleId> = new.filter(|sale| sale.phase(now) == Phase::Open).map(|sale| &sale.id).collect();
        let mut missing: Vec<&SaleId> = others.iter().filter(|_| !self.is_undo).map(|sale| &sale.id).collect();
        missing.merge_sort_by(|a, b| a.natural(b));
        let names = missing.iter().map(|id| id.as_str()).collect::<Vec<&str>>().join(", ");
        let hidden: Vec<&SaleId> = self.rows.iter().filter(|row| row.is_hidden).map(|row| &row.sale).collect();
        let title = match self.is_undo {
            true => sentence!("Put {sales} of the event {event} back", sales = text::sales(steps.len()), event),
            false => sentence!(
                "Make the event {event} match the file, of {sales}",
                event,
                sales = text::sales(self.rows.len())
            ),
        };
        Preview::new(title)
            .note(if steps.is_empty() { sentence!("No sale changes.") } else { tally })
            .note_if(zone.is_some(), sentence!("Times without a zone are in {zone}.", zone = zone.unwrap_or_default()))
            .note_if(
                !hidden.is_empty(),
                sentence!(
                    "Rows that are hidden in the file, and count like the others: {sales}.",
                    sales = text::some_of(&hidden)
                ),
            )
            .note_if(!at_once.is_empty(), sentence!("These sell at once: {sales}.", sales = text::some_of(&at_once)))
            .note_if(
                !self.ignored.is_empty(),
                sentence!("Columns that are not read: {names}.", names = text::some_of(&self.ignored)),
            )
            .note_if(!missing.is_empty(), sentence!("Missing from the file, and left as they are: {names}.", names))
    }
}

pub async fn plan(request: &ApplyEvent, job: &Job<'_>) -> Result<(Vec<Step>, Preview)> {
    let stores = job.native()?;
    let every_sale = stores.ledger.every_sale().await?;
    let known = stores.ledger.books_of(Some(request.sales())).await?;
    let new = || request.rows.iter().filter(|row| !known.contains_key(&row.sale));
    let live = || every_sale.iter().filter(|sale| sale.rules.retired != Some(Retired::Archived));
    warm_up::check_room(live().count(), new().count())?;
    let buckets: usize = new().map(|row| usize::from(row.buckets.unwrap_or(DEFAULT_BUCKETS))).sum();
    let most = text::count(limits::EVENT_BUCKETS as i64);
    ensure!(buckets <= limits::EVENT_BUCKETS, sentence!("a file creates at most {most} buckets in all", most));

    // A new sale's first bucket shows whether Redis knows its id.
    let probes = new().map(|row| warm_up::new_sale(row.sale.clone(), 1, Rules::default()));
    let sales: Vec<Sale> = known.values().map(|books| books.sale.clone()).chain(probes).collect();
    let reading = stores.redis.read(&sales).await?;
    let found = |row: &Row| Found {
        books: known.get(&row.sale),
        slots: reading.sales.get(&row.sale).map_or(&[], Vec::as_slice),
        now: reading.now,
    };
    let plans: Vec<_> = request.rows.iter().map(|row| request.step(row, found(row), job)).collect();
    let mut plans = stream::iter(plans).buffered(AT_ONCE);
    let (mut steps, mut previews, mut bad) = (Vec::new(), Vec::new(), BadRows::default());
    for row in &request.rows {
        match plans.next().await {
            Some(Ok((step, preview))) if !step.is_idle() => {
                previews.push((row.sale.clone(), preview));
                steps.push(step);
            }
            Some(Err(RowError(_, why))) if why.is::<NoAnswer>() => return Err(why),
            Some(Err(RowError(_, why))) if request.is_undo => return Err(why.context(row.sale.to_string())),
            Some(Err(RowError(column, why))) => bad.add(row.line, column, &why),
            _ => {}
        }
    }
    bad.check()?;
    let is_missing =
        |sale: &&Sale| sale.rules.labels.event.as_ref() == Some(&request.event) && !request.sales.covers(&sale.id);
    let preview = request.summed_up(&steps, &live().filter(is_missing).collect::<Vec<&Sale>>(), reading.now);
    Ok((steps, preview.of_each(previews, usize::MAX)))
}
