//! Actions on the orders that are not placed: signing lost ones off, and saving a list of them.

use std::{collections::HashSet, path::PathBuf};

use super::prelude::*;
use crate::{
    actions::picked::check_number,
    clients::file::Draft,
    domain::stock::open_order::{OpenOrder, OpenOrders, State},
    sheet,
};

/// Stop counting lost orders that you have settled outside the shop
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, clap::Args)]
pub struct SignOffOrders {
    pub sale: SaleId,
    /// A lost or unsent order, by its id or else its buyer. It can be repeated
    #[arg(long = "order", value_name = "ID", required = true)]
    pub orders: Vec<String>,
}

fn sign_off_form(focus: &Focus<'_>) -> Result<Form> {
    let sale = focus.sale()?;
    let orders = focus.orders.names()?;
    Ok(Form::of(focus.orders_target()?, SignOffOrders { sale, orders }))
}

impl Action for SignOffOrders {
    const NAME: &str = "orders sign-off";
    const CHANGES: Changes = Changes::Running;
    const SHORTCUTS: &[Shortcut] =
        &[Shortcut::new("sign-off-orders", &["Z"], phrase!("sign off lost orders"), sign_off_form)
            .hinted(phrase!("sign off"))
            .needing(Offer::SignOffOrders)];
    type Arguments = Self;
    type Plan = ();

    fn sales(&self) -> &[SaleId] {
        std::slice::from_ref(&self.sale)
    }

    fn role(&self) -> Entitled {
        Entitled::OrSigner(Rank::Approver)
    }

    async fn plan(&self, job: &Job<'_>) -> Result<((), Preview)> {
        check_number(&self.orders)?;
        ensure!(
            job.stores.system.losses().is_some(),
            sentence!("In a sale that Stockroom runs, a lost order is not signed off. Run replay, which places it.")
        );
        let found = job.stores.system.latest_orders(&self.sale).await?;
        let lost: HashSet<&str> =
            found.orders.iter().filter(|order| order.state.is_loss()).map(OpenOrder::name).collect();
        let (named, others): (HashSet<&String>, HashSet<&String>) =
            self.orders.iter().partition(|name| lost.contains(name.as_str()));
        ensure!(
            others.is_empty(),
            sentence!(
                "Only a lost or unsent order can be signed off, and these are neither: {names}.",
                names = text::some_of(self.orders.iter().filter(|name| others.contains(name)))
            )
        );
        let title = sentence!("Sign off {orders} of {sale}", orders = text::orders(named.len()), sale = self.sale);
        let preview = Preview::new(title)
            .count(sentence!("lost orders"), Some(lost.len() as i64), -(named.len() as i64))
            .note(sentence!("These orders stop counting as lost: {names}.", names = text::some_of(&self.orders)))
            .note(sentence!("They can no longer be replayed. No order is placed, and no stock changes."));
        Ok(((), preview))
    }

    async fn apply(&self, (): &(), run: &Run<'_>) -> Result<Done> {
        run.work.accounts_for_earlier_runs();
        let losses = run.stores.system.losses().context("it was planned for another kind of system")?;
        let ended = losses.sign_off(&self.sale, &self.orders, &self.orders, true).await?;
        let summary = sentence!("Signed off {orders}.", orders = text::orders(ended));
        Ok(Done::with(summary, serde_json::json!({ "orders": ended })))
    }
}

/// Save orders that are not placed as CSV, and record that in the audit log
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, clap::Args)]
pub struct SaveOrders {
    pub sale: SaleId,
    /// The file to write
    #[arg(long, short, value_name = "FILE", value_parser = read_path)]
    pub output: PathBuf,
    /// Only this order, by its id or else its buyer. It can be repeated
    #[arg(long = "order", value_name = "ID")]
    pub orders: Vec<String>,
    /// Only those in this state. Several can be given, with commas
    #[arg(long = "state", value_name = "STATE", value_delimiter = ',', ignore_case = true)]
    pub states: Vec<State>,
}

fn read_path(typed: &str) -> Result<PathBuf> {
    ensure!(!typed.is_empty(), tr!("Give the file a name."));
    Ok(std::path::absolute(typed)?)
}

fn save_form(focus: &Focus<'_>) -> Result<Form> {
    let sale = focus.sale()?;
    let (states, orders) = focus.orders.for_saving()?;
    let safe_id: String = sale.as_str().chars().map(|c| if c.is_alphanumeric() { c } else { '-' }).collect();
    Ok(Form::new(sale.clone(), [(tr!("File"), format!("orders-{safe_id}.csv"))], move |values| {
        Ok(SaveOrders {
            sale: sale.clone(),
            output: read_path(values[0])?,
            orders: orders.clone(),
            states: states.clone(),
        })
    }))
}

impl SaveOrders {
    async fn chosen(&self, stores: &Stores) -> Result<OpenOrders> {
        check_number(&self.orders)?;
        let mut found = stores.system.latest_orders(&self.sale).await?;
        let names: HashSet<&str> = self.orders.iter().map(String::as_str).collect();
        found.orders.retain(|order| {
            (names.is_empty() || names.contains(order.name()))
                && (self.states.is_empty() || self.states.contains(&order.state))
        });
        Ok(found)
    }

    fn incomplete(found: &OpenOrders) -> Option<Sentence> {
        found.unread.first().map(|why| sentence!("The list may be incomplete, because {why}.", why))
    }

    /// Writes the file. It changes no store, so read-only mode allows it without an audit record.
    pub async fn save(&self, stores: &Stores) -> Result<Done> {
        let found = self.chosen(stores).await?;
        let path = self.output.display().to_string();
        let write = || {
            let mut draft = Draft::of_csv(&self.output)?;
            sheet::write_open_orders(draft.file(), &found)?;
            draft.finish()
        };
        write().with_context(|| sentence!("{path} was not written", path))?;
        let saved = sentence!("Saved {orders} to {path}.", orders = text::orders(found.orders.len()), path);
        let summary = Sentence::list([saved].into_iter().chain(Self::incomplete(&found)), " ");
        Ok(Done::with(summary, serde_json::json!({ "orders": found.orders.len(), "unread": found.unread })))
    }
}

impl Action for SaveOrders {
    const NAME: &str = "orders save";
    const CHANGES: Changes = Changes::Nothing;
    const SHORTCUTS: &[Shortcut] = &[Shortcut::new("save-orders", &["V"], phrase!("save orders as CSV"), save_form)
        .hinted(phrase!("save"))
        .needing(Offer::Lost)];
    type Arguments = Self;
    type Plan = ();

    fn sales(&self) -> &[SaleId] {
        std::slice::from_ref(&self.sale)
    }

    fn role(&self) -> Entitled {
        Entitled::AtLeast(Rank::Viewer)
    }

    async fn plan(&self, job: &Job<'_>) -> Result<((), Preview)> {
        let found = self.chosen(job.stores).await?;
        let orders = text::orders(found.orders.len());
        let path = self.output.display().to_string();
        let preview = Preview::new(sentence!("Save {orders} of {sale} as CSV", orders, sale = self.sale))
            .note(sentence!("The file is {path}. It holds buyers' ids, and only you can read it.", path))
            .note_if(self.output.exists(), sentence!("A file of that name exists, and is replaced."));
        Ok(((), Self::incomplete(&found).into_iter().fold(preview, Preview::note)))
    }

    async fn apply(&self, (): &(), run: &Run<'_>) -> Result<Done> {
        run.work.accounts_for_earlier_runs();
        self.save(run.stores).await
    }
}
