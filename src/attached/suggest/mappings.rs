//! Writes the lines of the draft for a shop whose stock was found.

use std::collections::{BTreeSet, HashSet};

use anyhow::Result;

use super::{
    counters::{BUCKET, Sighting, filled},
    draft::{ATTACH, Draft, LEDGER, OUTBOX, REDIS, quoted},
    keys::{self, Keys},
    ledger::{Kind, Ledger, Row, Table, whole},
    marks::{self, Families, Marks},
    orders::Orders,
    queues::{self, Found},
    stock::Story,
    words::{self, has},
};
use crate::{
    attached::redis::{Held, Location, Redis},
    config::template::Placeholder,
    domain::{
        limits,
        sorting::CollectOrdered,
        text::{count, sentence::sentence},
    },
};

pub struct Shop<'a> {
    pub story: &'a Story,
    pub ledger: &'a Ledger,
    pub keys: &'a Keys,
    pub redis: &'a Redis,
}

impl Shop<'_> {
    fn sales(&self) -> &Table {
        &self.ledger.tables[self.story.counter.table]
    }

    fn sale_id(&self) -> usize {
        self.story.sale_id(self.ledger)
    }

    /// The placeholder of a column of the sales' table. A name that has another meaning gets a prefix.
    fn named(&self, column: usize) -> String {
        let name = self.sales().columns[column].name.to_lowercase();
        let is_free = matches!(Placeholder::named(&name), Placeholder::Column(_)) && name != "id";
        match () {
            () if column == self.sale_id() => "sale".into(),
            () if !name.is_ascii() => format!("column_{column}"),
            () => {
                if is_free {
                    name
                } else {
                    format!("its_{name}")
                }
            }
        }
    }

    /// The settings `key` and `field` for a template.
    fn place(&self, template: &str) -> String {
        let names: Row =
            (0..self.sales().columns.len()).map(|column| Some(format!("<{}>", self.named(column)))).collect();
        let Location { key, field, .. } = keys::unnamed(&filled(template, &names), self.story.counter.form);
        format!(
            "key = {}{}",
            quoted(key),
            field.map(|field| format!(", field = {}", quoted(field))).unwrap_or_default()
        )
    }

    fn example_id(&self) -> String {
        self.story.counter.sales[self.story.example()].row[self.sale_id()].clone().unwrap_or_default()
    }

    fn left_in(&self, row: &Row) -> Option<i64> {
        whole(row, self.story.left?)
    }

    /// The sampled sales that have no key.
    async fn without_key(&self) -> Result<Vec<&Row>> {
        let counter = &self.story.counter;
        let spot = |row: &Row| keys::unnamed(&filled(&counter.template, row).replace(BUCKET, "0"), counter.form);
        let held = self.redis.inspect(&self.sales().rows.iter().map(spot).collect::<Vec<Location>>()).await?;
        Ok(self.sales().rows.iter().zip(held).filter(|(_, held)| *held == Held::Missing).map(|(row, _)| row).collect())
    }

    async fn add_sales(&self, columns: &BTreeSet<usize>, without_key: &[&Row], draft: &mut Draft) -> Result<()> {
        let table = self.sales();
        let id = &table.columns[self.sale_id()];
        let shown = |column: usize, name: String| match &table.columns[column].sql {
            sql if *sql == name => name,
            sql => format!("{sql} AS {name}"),
        };
        let mut shown_columns = vec![shown(self.sale_id(), "id".into())];
        shown_columns.extend(
            columns
                .iter()
                .filter(|column| **column != self.sale_id())
                .map(|column| shown(*column, self.named(*column))),
        );
        let label =
            table.column(|column| ["name", "title"].contains(&column.name.as_str()) && column.kind != Kind::Whole);
        shown_columns.extend(label.filter(|label| !columns.contains(label)).map(|label| shown(label, "name".into())));
        let distinct = if id.is_unique { "" } else { "DISTINCT " };
        let mut sql = format!("SELECT {distinct}{} FROM {}", shown_columns.join(", "), table.sql);
        let most = limits::ATTACHED_SALES;
        let limited = format!("{sql} LIMIT {}", most + 1);
        let rows =
            self.ledger.ask(&[(&table.suffixes, limited)], &[]).await.map_or(usize::MAX, |answers| answers[0].len());
        let (n, sampled, name) = (table.rows.len() - without_key.len(), table.rows.len(), &table.name);
        let mut why =
            sentence!("Sampled rows of {name} that have a stock key in Redis: {n} of {sampled}.", sampled, name, n);
        if rows > most {
            let with_key = table
                .rows
                .iter()
                .filter(|row| !without_key.contains(row))
                .filter_map(|row| row[self.sale_id()].as_ref());
            let safe = with_key.filter(|id| id.chars().all(|c| c.is_alphanumeric() || "_-.:".contains(c))).take(most);
            let ids: Vec<String> =
                safe.map(|value| if id.kind == Kind::Whole { value.clone() } else { format!("'{value}'") }).collect();
            sql += &format!(" WHERE {} IN ({})", id.sql, ids.join(", "));
            why = why.then(sentence!(" The table has too many rows to watch, so only those are listed. Write a condition that finds your sales."));
        }
        draft.add(ATTACH, format!("sales = {}", quoted(sql)), self.story.is_confirmed, why);
        Ok(())
    }

    async fn buckets(&self, families: &Families<'_>) -> Result<String> {
        let sales = &self.story.counter.sales;
        for template in
            families.keys().filter(|template| has(template, &["bucket", "shard", "segment", "slot"])).take(40)
        {
            let spots: Vec<Location> =
                sales.iter().map(|sale| keys::unnamed(&filled(template, &sale.row), self.story.counter.form)).collect();
            let is_count = |(sale, held): (&Sighting, Held)| held == Held::Number(sale.spots.len() as i64);
            if sales.iter().zip(self.redis.inspect(&spots).await?).all(is_count) {
                return Ok(format!("{{ {} }}", self.place(template)));
            }
        }
        Ok(sales.iter().map(|sale| sale.spots.len()).max().unwrap_or(1).to_string())
    }

    async fn add_counter(&self, without_key: &[&Row], families: &Families<'_>, draft: &mut Draft) -> Result<()> {
        let Story { counter, figures, is_confirmed, .. } = self.story;
        let example = &counter.sales[self.story.example()];
        let (key, units, left, sale) =
            (&example.spots[0], count(example.units), count(figures[self.story.example()].0), self.example_id());
        let mut why = match example.spots.len() {
            1 => {
                sentence!("{key} holds {units}, and the ledger has {left} left of sale {sale}.", key, units, left, sale)
            }
            n => sentence!(
                "{key} and its other buckets, {n} in all, hold {units}, and the ledger has {left} left of sale {sale}.",
                key,
                n,
                units,
                left,
                sale
            ),
        };
        why = why.then_if(
            !is_confirmed,
            sentence!(" That is the closest that was found, and it does not show that this is the stock."),
        );
        let is_twin = |other: &usize| {
            let is_alike = |sale: &Sighting| sale.row[*other] == sale.row[counter.columns[0]];
            !counter.columns.contains(other)
                && words::is_id(&self.sales().columns[*other].name)
                && counter.sales.iter().all(is_alike)
        };
        if let Some(twin) = (0..self.sales().columns.len()).find(is_twin) {
            let [chosen, twin] = [counter.columns[0], twin].map(|column| &self.sales().columns[column].name);
            why = why.then(sentence!(
                " The key is taken to hold {chosen}, but {twin} has the same values so far.",
                chosen,
                twin
            ));
        }
        let mut settings = self.place(&counter.template);
        let unloaded = without_key.iter().filter(|row| self.left_in(row).is_none_or(|left| left > 0)).count();
        if counter.is_list {
            settings += ", list = true";
        } else if unloaded > 0 {
            let expires = self.redis.link.query::<i64>(&key.on_key("TTL")).await.is_ok_and(|seconds| seconds > 0);
            settings += if expires { ", missing = \"reloaded\"" } else { ", missing = \"not-loaded\"" };
            why = why.then(sentence!(" Sales that have stock and no key: {unloaded}.", unloaded)).then(match expires {
                true => sentence!(
                    " The key expires, so the shop is taken to load it again, and a missing one raises no alert."
                ),
                false => {
                    sentence!(" They are taken to be not loaded yet, so only a key that disappears raises an alert.")
                }
            });
        } else if !without_key.is_empty() && counter.sales.iter().all(|sale| sale.units > 0) {
            settings += ", missing = \"sold-out\"";
            why = why.then(sentence!(" Only the sales that are sold out have no key."));
        }
        let mut text = format!("stock = {{ {settings} }}");
        if counter.template.contains(BUCKET) {
            text += &format!("\nbuckets = {}", self.buckets(families).await?);
        }
        if counter.form.key.is_some() {
            text += "\nserializer = \"java\"";
        }
        draft.add(REDIS, text, *is_confirmed, why);
        if let Some((sale, _)) =
            counter.sales.iter().zip(figures).find(|(sale, figures)| sale.units < 0 && figures.0 >= 0)
        {
            let why = sentence!("{key} is below zero, and the ledger is not.", key = sale.spots[0]);
            draft.add(REDIS, "negative = \"sold-out\"".into(), *is_confirmed, why);
        }
        Ok(())
    }

    fn add_flags(&self, families: &Families<'_>, draft: &mut Draft) {
        let is_flag = |template: &str, words| has(template, words) && *template != self.story.counter.template;
        if let Some((template, family)) = families.iter().find(|(template, _)| is_flag(template, words::SOLD_OUT)) {
            let is_confirmed = family.iter().all(|(_, sale)| self.left_in(sale).is_some_and(|left| left <= 0));
            let why = match is_confirmed {
                true => sentence!("Only the sales that are sold out have this key."),
                false => sentence!("By its name it is a sold-out flag, but a sale that has stock has this key."),
            };
            draft.add(
                REDIS,
                format!("sold_out = {{ {} }}", self.place(template)),
                is_confirmed && self.story.is_confirmed,
                why,
            );
        }
        if let Some(template) = families.keys().find(|template| is_flag(template, words::PAUSE)) {
            let why = sentence!(
                "By its name it is the shop's own switch. Only the shop's code says which value stops a sale."
            );
            draft.add(REDIS, format!("pause = {{ {}, value = \"1\" }}", self.place(template)), false, why);
        }
    }

    fn add_stock_queries(&self, draft: &mut Draft) {
        let Story { left, total, orders, counting, figures, is_confirmed, .. } = self.story;
        let table = self.sales();
        let id = &table.columns[self.sale_id()].sql;
        let query = |column: usize| {
            quoted(format!("SELECT {} FROM {} WHERE {id} = <sale>", table.columns[column].sql, table.sql))
        };
        let (units, sold) = figures[self.story.example()];
        let sale = self.example_id();
        let suffixes =
            [Some(table), orders.as_ref().map(|orders| &self.ledger.tables[orders.table])].into_iter().flatten();
        if let Some(sharded) = suffixes.into_iter().find(|table| !table.suffixes.is_empty()) {
            let is_counted = sharded.suffixes.iter().enumerate().all(|(at, suffix)| at.to_string() == *suffix);
            let (n, name) = (sharded.suffixes.len(), &sharded.name);
            let list = || format!("[{}]", sharded.suffixes.iter().map(quoted).collect::<Vec<String>>().join(", "));
            let why = sentence!("There are {n} tables {name}, with the same columns.", n, name);
            draft.add(
                LEDGER,
                format!("tables = {}", if is_counted { n.to_string() } else { list() }),
                *is_confirmed,
                why,
            );
        }
        if let Some(left) = left {
            let why = sentence!("It gives {units} for sale {sale}, which fits Redis best.", units = count(units), sale);
            draft.add(LEDGER, format!("stock = {}", query(*left)), *is_confirmed, why);
            let raise = |column: &usize| format!("{0} = {0} + <units>", table.columns[*column].sql);
            let changes: Vec<String> = [left].into_iter().chain(total).map(raise).collect();
            let sql = format!("UPDATE {} SET {} WHERE {id} = <sale>", table.sql, changes.join(", "));
            draft.add(
                LEDGER,
                format!("restock = {}", quoted(sql)),
                false,
                sentence!("It writes, so it was not tried. Restock and withdraw need it."),
            );
        }
        if let Some(total) = total {
            // With a total, an unknown status that gives units back would look like an excess in Redis.
            let is_safe = left.is_none()
                || !counting.cancelled.is_empty()
                || orders.as_ref().is_some_and(|orders| orders.status.is_none());
            let has_orders = orders.as_ref().is_some_and(|orders| orders.rows > 0);
            let why = sentence!("Less the {sold} sold, it is what sale {sale} has left.", sold = count(sold.unwrap_or(0)), sale)
                .then_if(!is_safe, sentence!(" But nothing shows which status is a cancelled order's. Leave those out of sold, and then use this."))
                .then_if(!has_orders, sentence!(" It needs sold."));
            draft.add(LEDGER, format!("total = {}", query(*total)), *is_confirmed && is_safe && has_orders, why);
        }
    }

    /// Returns the column of the orders' ids, if `placed` uses that.
    fn add_order_queries(
        &self,
        orders: &Orders,
        queues: &[&Found],
        has_buyers: bool,
        draft: &mut Draft,
    ) -> Option<usize> {
        let table = &self.ledger.tables[orders.table];
        let sql = |column: usize| &table.columns[column].sql;
        let of_sale = format!("FROM {} WHERE {} = <sale>", table.sql, sql(orders.sale));
        let live = orders.live(table, &self.story.counting, self.ledger.dialect);
        let has_rows = self.story.is_confirmed && orders.rows > 0;
        let (name, sale) = (&table.name, self.example_id());
        let no_rows = || sentence!("{name} has no order yet, so only the names suggest this.", name);
        let sold = self.story.figures[self.story.example()].1;
        let counted = orders
            .units
            .filter(|_| self.story.counting.by_units)
            .map_or("COUNT(*)".into(), |units| format!("SUM({})", sql(units)));
        let why = match sold {
            _ if orders.rows == 0 => no_rows(),
            None => sentence!("It took too long, or the user may not run it."),
            Some(sold) => sentence!("It gives {sold} for sale {sale}.", sold = count(sold), sale).then_if(
                orders.status.is_some() && self.story.total.is_none(),
                sentence!(" No total confirms which statuses are cancelled: check that it leaves those out."),
            ),
        };
        draft.add(
            LEDGER,
            format!("sold = {}", quoted(format!("SELECT {counted} {of_sale}{live}"))),
            has_rows && sold.is_some(),
            why,
        );

        let read = || queues.iter().filter_map(|queue| queue.fields.as_ref());
        let is_all_read = queues.iter().all(|queue| queue.fields.is_some() || queue.queue.is_dead_letters);
        let joined: usize = read().map(|fields| fields.joined).sum();
        let id = read().next().and_then(|fields| fields.id.as_ref()).map(|id| id.1);
        let id = id.filter(|id| {
            is_all_read && joined > 0 && read().all(|fields| fields.id.as_ref().is_some_and(|other| other.1 == *id))
        });
        let buyer = orders.buyer.filter(|_| read().all(|fields| fields.buyer.is_some()));
        let id = id.filter(|id| table.columns[*id].is_indexed || buyer.is_none() || table.is_whole);
        if let Some(buyer) = orders.buyer.filter(|_| has_buyers) {
            // A cancelled buyer whom the shop removes from Redis would otherwise seem to have been forgotten.
            let is_safe = orders.status.is_none() || !live.is_empty();
            let why = sentence!("These are the buyers who were found in Redis.").then_if(
                !is_safe,
                sentence!(
                    " But nothing shows which status is a cancelled order's. Leave those out, and then use this."
                ),
            );
            draft.add(
                LEDGER,
                format!("buyers = {}", quoted(format!("SELECT {} {of_sale}{live}", sql(buyer)))),
                has_rows && is_safe,
                why,
            );
        }
        let (query, why) = match (id, buyer) {
            (Some(id), _) => (
                format!("SELECT {0} FROM {1} WHERE {0} IN (<orders>)", sql(id), table.sql),
                sentence!("It finds the rows of {joined} sampled messages by their ids.", joined),
            ),
            (None, Some(buyer)) => (
                format!("SELECT {0} {of_sale} AND {0} IN (<buyers>)", sql(buyer)),
                match () {
                    () if orders.rows == 0 => no_rows(),
                    () if joined > 0 => {
                        sentence!("It finds the rows of {joined} sampled messages by their buyers.", joined)
                    }
                    () if has_buyers => sentence!("It finds the rows of the buyers in Redis."),
                    () => sentence!("Neither a message nor a key in Redis was found to name these buyers."),
                },
            ),
            (None, None) => return None,
        };
        draft.add(LEDGER, format!("placed = {}", quoted(query)), has_rows && (joined > 0 || has_buyers), why);
        id
    }

    fn add_guard(&self, orders: &Orders, id: usize, queues: &[&Found], draft: &mut Draft) {
        let table = &self.ledger.tables[orders.table];
        let in_messages =
            queues.iter().filter_map(|queue| Some(queue.sample.values(&queue.fields.as_ref()?.id.as_ref()?.0)));
        let ids: HashSet<&str> = table.values(id).chain(in_messages.flatten()).collect();
        let Some(Marks { template, found, of }) = marks::guard(self.keys, &ids) else { return };
        let is_unique = table.columns[id].is_unique;
        let why = sentence!(
            "Of {of} sampled orders, {found} have this key, whose name says that it guards against repeats.",
            of,
            found
        )
        .then_if(!is_unique, sentence!(" But no unique key would stop a second row once it is cleared."));
        draft.add(
            REDIS,
            format!("clear_before_replay = [{{ key = {} }}]", quoted(template)),
            is_unique && self.story.is_confirmed,
            why,
        );
    }

    fn add_outbox(&self, draft: &mut Draft) {
        for table in self
            .ledger
            .tables
            .iter()
            .filter(|table| has(&table.name, words::OUTBOX) && table.suffixes.is_empty())
            .take(1)
        {
            let status = table.columns.iter().find(|column| has(&column.name, words::STATUS));
            let condition = status.map(|column| format!(" WHERE {} = 0", column.sql)).unwrap_or_default();
            let why = sentence!(
                "By its name it is an outbox. Only the shop's code says which of its rows are still to be sent."
            );
            draft.add(
                OUTBOX,
                format!("pending = {}", quoted(format!("SELECT COUNT(*) FROM {}{condition}", table.sql))),
                false,
                why,
            );
        }
    }

    /// An `order` whose fields are the orders' columns in camel case.
    fn guessed_order(&self) -> Option<String> {
        let orders = self.story.orders.as_ref()?;
        let field = |column: usize| quoted(words::camel_case(&self.ledger.tables[orders.table].columns[column].name));
        Some(format!("order = {{ sale = {}, buyer = {} }}", field(orders.sale), field(orders.buyer?)))
    }

    pub async fn write(&self, all_queues: &[Found], draft: &mut Draft) -> Result<()> {
        let mut columns: Vec<usize> = self.story.counter.columns.clone();
        columns.extend((!columns.contains(&self.sale_id())).then(|| self.sale_id()));
        let families = marks::families(self.keys, self.sales(), &columns);
        let without_key = self.without_key().await?;
        let queues = queues::draft(all_queues, |column| self.named(column), self.guessed_order().as_deref(), draft);
        self.add_counter(&without_key, &families, draft).await?;
        self.add_stock_queries(draft);
        if let Some(orders) = &self.story.orders {
            let buyers =
                marks::buyers(&families, orders, &self.ledger.tables[orders.table], self.sales(), self.redis).await?;
            if let Some(Marks { template, found, of }) = &buyers {
                let why = sentence!("It holds the buyers of {found} of {of} sampled orders.", found, of);
                draft.add(REDIS, format!("buyers = {{ {} }}", self.place(template)), self.story.is_confirmed, why);
            }
            if let Some(id) = self.add_order_queries(orders, &queues, buyers.is_some(), draft) {
                self.add_guard(orders, id, &queues, draft);
            }
        }
        self.add_flags(&families, draft);
        self.add_outbox(draft);
        let matched =
            queues.iter().flat_map(|queue| &queue.fields).flat_map(|fields| &fields.matches).map(|found| found.0);
        self.add_sales(&columns.iter().copied().chain(matched).collect_ordered(), &without_key, draft).await
    }
}
