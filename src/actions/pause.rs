//! Stops and restarts selling. Either store is enough, and the keeper tells the other later.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::action::{Action, Done, Job, Preview};
use crate::domain::{
    ids::SaleId,
    sale::{Phase, Sale, no_such_sale},
    stock::bucket::Slot,
    text::language::tr,
};

/// Without a sale, all of them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Pause {
    pub sale: Option<SaleId>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Resume {
    pub sale: Option<SaleId>,
}

/// The sales, each with the later of the two stores' pause counters.
async fn current(job: &Job<'_>, wanted: impl Fn(&SaleId) -> bool + Send) -> Result<Vec<Sale>> {
    let mut sales = match job.ledger_is_down {
        true => job.stores.arbiter.registered_sales().await?,
        false => job.stores.ledger.sales().await?.into_values().map(|books| books.sale).collect(),
    };
    sales.retain(|sale| wanted(&sale.id));
    let reading = job.stores.arbiter.read(&sales).await.unwrap_or_default();
    for sale in &mut sales {
        let states = reading.sales.get(&sale.id).into_iter().flatten().filter_map(Slot::state);
        sale.pauses = states.map(|state| state.pauses).fold(sale.pauses, Ord::max);
    }
    Ok(sales)
}

/// The plan is the sales that change.
pub async fn plan(job: &Job<'_>, among: Option<&[SaleId]>, paused: bool) -> Result<(Vec<SaleId>, Preview)> {
    let sales = current(job, |id| among.is_none_or(|among| among.contains(id))).await?;
    if let Some([id]) = among {
        ensure!(!sales.is_empty(), no_such_sale(id));
    }
    let now = chrono::Utc::now().timestamp_millis();
    let mut changing = Vec::new();
    let mut preview = Preview::new(if paused { tr!("Pause selling") } else { tr!("Resume selling") });
    for sale in sales.iter().filter(|sale| sale.pauses.paused() != paused && sale.phase(now) != Phase::Closed) {
        let after = Sale { pauses: sale.pauses.switched_to(paused), ..sale.clone() };
        preview = preview.change(sale.id.to_string(), sale.phase(now).name().into(), after.phase(now).name().into());
        changing.push(sale.id.clone());
    }
    let unchanged = changing.is_empty();
    Ok((changing, preview.note_if(unchanged, tr!("No sale changes."))))
}

pub async fn apply(job: &Job<'_>, ids: &[SaleId], paused: bool) -> Result<Done> {
    for mut sale in current(job, |id| ids.contains(id)).await? {
        sale.pauses = sale.pauses.switched_to(paused);
        let in_redis = job.stores.arbiter.publish_rules(&sale).await;
        if job.ledger_is_down { in_redis? } else { job.stores.ledger.raise_pauses(&sale.id, sale.pauses).await? }
    }
    let sales = ids.iter().map(SaleId::as_str).collect::<Vec<&str>>().join(", ");
    Ok(Done::from(match (ids.is_empty(), paused) {
        (true, _) => tr!("No sale changes."),
        (_, true) => tr!("Paused {sales}.", sales),
        (_, false) => tr!("Resumed {sales}.", sales),
    }))
}

macro_rules! switch {
    ($action:ident, $name:literal, $paused:literal) => {
        impl Action for $action {
            const NAME: &str = $name;
            const URGENT: bool = true;
            type Plan = Vec<SaleId>;

            fn sale(&self) -> Option<&SaleId> {
                self.sale.as_ref()
            }

            async fn plan(&self, job: &Job<'_>) -> Result<(Vec<SaleId>, Preview)> {
                plan(job, self.sale.as_ref().map(std::slice::from_ref), $paused).await
            }

            async fn apply(&self, sales: Vec<SaleId>, job: &Job<'_>) -> Result<Done> {
                apply(job, &sales, $paused).await
            }
        }
    };
}

switch!(Pause, "pause", true);
switch!(Resume, "resume", false);
