//! Settles a restock that is in doubt: finishes it in Redis if the ledger has it, and otherwise closes it.

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{from_value, json};

use super::restock::{COMMITTED, COMMITTING, Plan, ROLLED_BACK};
use crate::{
    actions::{
        action::{Action, Done, Job, Preview},
        restock::Restock,
    },
    audit::{Event, Operation, Outcome},
    domain::{
        Units,
        ids::SaleId,
        text::{
            figure,
            language::tr,
            {self},
        },
    },
    foreign::Figures,
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Settle {
    pub seq: i64,
    pub sale: Option<SaleId>,
    /// The operator's finding, needed only where the log cannot tell.
    pub ledger_has_it: Option<bool>,
    /// The units reached Redis another way, as when the application reloaded it from the ledger.
    pub redis_has_it: bool,
}

impl Settle {
    async fn restock(&self, job: &Job<'_>) -> Result<(Operation, Restock, Plan)> {
        let found = job
            .stores
            .audit
            .operation(self.seq)
            .await?
            .filter(|found| found.heading.action == Restock::NAME && found.outcome != Outcome::Refused);
        let operation =
            found.with_context(|| tr!("audit record {seq} is not a restock that is in doubt", seq = self.seq))?;
        let restock = from_value(operation.detail["request"].clone())?;
        let plan = from_value(operation.detail["plan"].clone())?;
        Ok((operation, restock, plan))
    }

    /// Stock plus orders changes only by a restock, whatever has sold since.
    async fn evidence(&self, restock: &Restock, plan: &Plan, job: &Job<'_>) -> Result<String> {
        let foreign = job.foreign()?;
        let sale = foreign.sale(&restock.sale).await?;
        let redis = foreign.in_redis(std::slice::from_ref(&sale)).await;
        let sql = foreign.in_sql(&sale).await?;
        let figures = Figures { redis: redis.iter().flatten().next(), sql: Some(&sql), queues: &[] };
        let now = figures.sample();
        let in_redis = figures.redis_stocks().map(|stocks| stocks.iter().sum());
        let stores =
            tr!("Redis has {a} left, and the ledger {b}.", a = figure(in_redis), b = figure(now.ledger_left()));
        let stock: Option<Units> = now.ledger_stock.map(|stocks| stocks.iter().sum());
        let [before, after] = [(plan.ledger_stock, plan.ledger_sold), (stock, now.sold)]
            .map(|(stock, sold)| figure(stock.map(|stock| stock + sold.unwrap_or(0))));
        let units = text::units(restock.units);
        let change = match now.sold {
            Some(_) => tr!(
                "The restock was of {units}. The ledger's stock plus its orders was {before}, and is {after}.",
                units,
                before,
                after
            ),
            None => tr!(
                "The restock was of {units}. The ledger's stock was {before}, and is {after}; sales since then lower it.",
                units,
                before,
                after
            ),
        };
        Ok(format!("{change} {stores}"))
    }
}

impl Action for Settle {
    const NAME: &str = "settle";
    const ATTACHED: bool = true;
    /// Whether the ledger has the units.
    type Plan = bool;

    fn sale(&self) -> Option<&SaleId> {
        self.sale.as_ref()
    }

    async fn plan(&self, job: &Job<'_>) -> Result<(bool, Preview)> {
        job.foreign().context(tr!("to settle this action, repeat it with its --op-id"))?;
        let (operation, restock, plan) = self.restock(job).await?;
        ensure!(
            operation.outcome == Outcome::InDoubt,
            tr!("audit record {seq} is not a restock that is in doubt", seq = self.seq)
        );
        let evidence = self.evidence(&restock, &plan, job).await?;
        let has_it = match (operation.step(), self.ledger_has_it) {
            (COMMITTING, Some(has_it)) => has_it,
            (COMMITTING, None) => bail!(tr!(
                "it was cut off while the ledger committed. {evidence} Say whether the ledger has the units (--ledger-has-it yes or no)",
                evidence
            )),
            (step, said) => {
                ensure!(
                    said.is_none_or(|said| said == (step == COMMITTED)),
                    tr!("the audit log shows the opposite, so leave the answer out")
                );
                step == COMMITTED
            }
        };
        let next = match has_it {
            true if self.redis_has_it => tr!("Both stores have the units. The restock is closed as done."),
            true => {
                tr!("The ledger has the units, and Redis gets them. If it was reloaded since, say that it has them.")
            }
            false => tr!("Neither store has the units. The restock is closed as failed."),
        };
        Ok((
            has_it,
            Preview::new(tr!("Settle restock {seq} of {sale}", seq = self.seq, sale = restock.sale))
                .note_if(true, evidence)
                .note_if(true, next),
        ))
    }

    async fn apply(&self, has_it: bool, job: &Job<'_>) -> Result<Done> {
        let (operation, restock, plan) = self.restock(job).await?;
        let audit = &job.stores.audit;
        let op = operation.heading.op_id.parse()?;
        let step = operation.step();
        let may_be_so = (step == COMMITTED) == has_it || (step == COMMITTING && self.ledger_has_it.is_some());
        let moved_on = || tr!("the restock has moved on since the preview");
        ensure!(
            may_be_so && audit.advance(job.author, &op, step, if has_it { COMMITTED } else { ROLLED_BACK }).await?,
            moved_on()
        );
        let (outcome, summary) = match has_it {
            true => {
                if !self.redis_has_it {
                    plan.credit_redis(job.stores, restock.units, &op).await?;
                }
                (Event::Done, tr!("Added {units} to {sale}.", units = text::units(restock.units), sale = restock.sale))
            }
            false => (Event::Failed, tr!("Neither store has the units. The restock is closed as failed.")),
        };
        audit.append(job.author, &operation.heading, outcome, &json!({ "summary": summary })).await?;
        Ok(summary.into())
    }
}
