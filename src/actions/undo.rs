//! Compensates an earlier action with a new one. The log keeps both.

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::from_value;

use super::{
    action::{Action, Done, Job, Preview},
    alert_marks::Silence,
    pause::{
        Pause, Resume, {self},
    },
    restock::Restock,
    set::Set,
    withdraw::Withdraw,
};
use crate::{
    audit::{Operation, Outcome},
    domain::{alerts::policy::Subject, ids::SaleId, text::language::tr},
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Undo {
    pub seq: i64,
    /// The sale of that record, so that the undo is listed under it.
    pub sale: Option<SaleId>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Compensation {
    Withdraw(Withdraw, <Withdraw as Action>::Plan),
    Restock(Restock, <Restock as Action>::Plan),
    Switch(Vec<SaleId>, bool),
    Set(Set, <Set as Action>::Plan),
    Silence(Silence, Subject),
}

async fn planned<A: Action>(
    action: A,
    job: &Job<'_>,
    wrap: fn(A, A::Plan) -> Compensation,
) -> Result<(Compensation, Preview)> {
    let (plan, preview) = action.plan(job).await?;
    Ok((wrap(action, plan), preview))
}

async fn compensate(earlier: &Operation, later: &[Operation], job: &Job<'_>) -> Result<(Compensation, Preview)> {
    let request = earlier.detail["request"].clone();
    let plan = earlier.detail["plan"].clone();
    let no_later = |conflicts: &dyn Fn(&Operation) -> bool| match later.iter().find(|later| conflicts(later)) {
        Some(later) => bail!(tr!(
            "the later {action} (audit record {seq}) conflicts with it",
            action = later.heading.action,
            seq = later.seq
        )),
        None => Ok(()),
    };
    match earlier.heading.action.as_str() {
        Restock::NAME => {
            job.stores.require_native(Withdraw::NAME)?;
            planned(from_value::<Withdraw>(request)?, job, Compensation::Withdraw).await
        }
        Withdraw::NAME => {
            let units = from_value(earlier.detail["result"]["units"].clone())?;
            planned(Restock { units, ..from_value(request)? }, job, Compensation::Restock).await
        }
        name @ (Pause::NAME | Resume::NAME) => {
            no_later(&|later| [Pause::NAME, Resume::NAME].contains(&later.heading.action.as_str()))?;
            let paused = name == Resume::NAME;
            let (sales, preview) = pause::plan(job, Some(&from_value::<Vec<SaleId>>(plan)?), paused).await?;
            Ok((Compensation::Switch(sales, paused), preview))
        }
        Set::NAME => {
            let set: Set = from_value(request)?;
            ensure!(set.current(job).await? == set, tr!("a later change to the same setting conflicts with it"));
            planned(from_value::<Set>(plan)?, job, Compensation::Set).await
        }
        Silence::NAME => {
            ensure!(request["lasts_ms"] != 0, tr!("it ended a silence: silence the alert again"));
            no_later(&|later| later.heading.action == Silence::NAME && later.detail["plan"]["rule"] == plan["rule"])?;
            planned(Silence { lasts_ms: 0, ..from_value(request)? }, job, Compensation::Silence).await
        }
        action => bail!(tr!("a {action} has no way back", action)),
    }
}

impl Undo {
    async fn later(&self, job: &Job<'_>) -> Result<Vec<Operation>> {
        let later = job.stores.audit.changes_since(self.seq, self.sale.as_ref().map(SaleId::as_str)).await?;
        // Of two that race, the one that the log has first goes ahead.
        let undoes_it =
            |other: &&Operation| other.heading.action == Self::NAME && other.detail["request"]["seq"] == self.seq;
        match later.iter().find(undoes_it).filter(|first| first.heading.op_id != job.op.as_str()) {
            Some(first) if first.outcome == Outcome::Done => {
                bail!(tr!("audit record {seq} was undone already, by record {by}", seq = self.seq, by = first.seq))
            }
            // It may have been applied in part.
            Some(first) => {
                bail!(tr!("an undo of it was begun: repeat that with --op-id {op}", op = first.heading.op_id))
            }
            None => Ok(later),
        }
    }
}

impl Action for Undo {
    const NAME: &str = "undo";
    const ATTACHED: bool = true;
    type Plan = Compensation;

    fn sale(&self) -> Option<&SaleId> {
        self.sale.as_ref()
    }

    async fn plan(&self, job: &Job<'_>) -> Result<(Compensation, Preview)> {
        let seq = self.seq;
        let earlier = job.stores.audit.operation(seq).await?;
        let earlier =
            earlier.context(tr!("no action has the audit record {seq}; `stockroom audit list` shows them", seq))?;
        ensure!(
            earlier.outcome == Outcome::Done,
            tr!("audit record {seq} is not of an action that was completed", seq)
        );
        let compensated = compensate(&earlier, &self.later(job).await?, job).await;
        let (compensation, preview) = compensated.context(tr!("audit record {seq} cannot be undone", seq))?;
        Ok((compensation, Preview { title: tr!("Undo record {seq}: {title}", seq, title = preview.title), ..preview }))
    }

    async fn apply(&self, compensation: Compensation, job: &Job<'_>) -> Result<Done> {
        self.later(job).await?;
        match compensation {
            Compensation::Withdraw(action, plan) => action.apply(plan, job).await,
            Compensation::Restock(action, plan) => action.apply(plan, job).await,
            Compensation::Switch(sales, paused) => pause::apply(job, &sales, paused).await,
            Compensation::Set(action, plan) => action.apply(plan, job).await,
            Compensation::Silence(action, plan) => action.apply(plan, job).await,
        }
    }
}
