//! Rebuilds a ledger that was rolled back.

use super::prelude::*;
use crate::{
    domain::{
        accountability::{
            lifecycle::Outcome,
            team::{self, RECOVER},
        },
        snapshot::Doubt,
    },
    native::recovery::{Recovered, Survey, recover, survey},
};

/// Bring a restored ledger up to date from Kafka and Redis
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, clap::Args)]
pub struct Recover {}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub enum Plan {
    /// Whether the ledger is missing anything.
    Plain(bool),
    /// Audit records are missing too, and operators were enrolled. The team is in doubt from this record on.
    WithoutRecords { doubts_team: bool },
}

impl Plan {
    fn is_needed(&self) -> bool {
        !matches!(self, Self::Plain(false))
    }

    fn warning(&self) -> Option<Sentence> {
        matches!(self, Self::WithoutRecords { .. }).then(team::in_doubt)
    }
}

fn nothing_missing() -> Sentence {
    sentence!("The ledger lacks nothing, so nothing changes.")
}

fn records_lost(n: i64) -> Sentence {
    sentence!(
        "Audit records that are gone for good: at least {n}. Check the operators and the settings.",
        n = text::count(n)
    )
}

fn changes_not_found(n: i64) -> Sentence {
    sentence!(
        "Order changes that are in neither Kafka nor Redis: {n}. No unpaid order expires until somebody decides.",
        n = text::count(n)
    )
}

fn preview(found: &Survey) -> Preview {
    let preview = Preview::new(sentence!("Recover the ledger from Kafka and Redis"));
    if !found.is_needed {
        return preview.note(nothing_missing());
    }
    preview
        .count(sentence!("entries that the ledger lacks"), Some(found.entries), -found.entries)
        .count(sentence!("orders among them"), Some(found.orders), -found.orders)
        .count(sentence!("order changes that it lacks"), Some(found.changes_found + found.changes_missing), -found.changes_found)
        .note_if(!found.sales.is_empty(), sentence!("Sales that come back: {sales}.", sales = text::some_of(&found.sales)))
        .note_if(found.changes_missing > 0, changes_not_found(found.changes_missing))
        .note_if(found.loss.records > 0, records_lost(found.loss.records))
        .note(sentence!("Alert settings and reconciliation reports from after the backup do not come back."))
        .note(sentence!("Redis's journals are read too. Nothing sells meanwhile, and units that cannot be accounted for stay off sale."))
}

fn summary(done: &Recovered) -> Sentence {
    let [orders, changes, given_up] = [done.orders as i64, done.changes, done.orders_given_up as i64].map(text::count);
    let buyers = text::some_of(&done.buyers_not_found);
    let parts = [
        Some(sentence!(
            "Recovered {sales}. Orders: {orders}. Order changes: {changes}.",
            sales = text::sales(done.sales.len()),
            orders,
            changes
        )),
        (done.changes_not_found > 0).then(|| changes_not_found(done.changes_not_found)),
        (!done.buyers_not_found.is_empty()).then(|| sentence!("Buyers whose orders were not found: {buyers}.", buyers)),
        (done.orders_given_up > 0)
            .then(|| sentence!("Unpaid orders that the stock does not cover, now given up: {n}.", n = given_up)),
        (!done.doubts.is_empty()).then(|| Doubt::sentence(&done.doubts)),
        (!done.paused.is_empty()).then(|| {
            sentence!(
                "Paused, as their rules may be old or they are oversold: {sales}.",
                sales = text::some_of(&done.paused)
            )
        }),
        (!done.without_rules.is_empty()).then(|| {
            sentence!("Closed, as their rules were not found: {sales}.", sales = text::some_of(&done.without_rules))
        }),
        (done.audit_records_lost > 0).then(|| records_lost(done.audit_records_lost)),
    ];
    Sentence::list(parts.into_iter().flatten(), " ")
}

impl Action for Recover {
    const NAME: &str = RECOVER;
    const CHANGES: Changes = Changes::Stock;
    const SHORTCUTS: &[Shortcut] =
        &[Shortcut::new("recover", &[], phrase!("recover the ledger"), |_| Ok(Form::of("", Self {})))
            .needing(Offer::Journal)];
    const RESUMES: &[Outcome] = &[Outcome::InDoubt, Outcome::Partial];
    type Arguments = Self;
    type Plan = Plan;

    fn triggers(&self, plan: &Plan) -> Vec<Trigger> {
        Vec::from_iter(plan.is_needed().then_some(Trigger::Repair))
    }

    fn credits(&self, _: &Plan) -> Vec<Allowance> {
        vec![Allowance::Recovery]
    }

    async fn plan(&self, job: &Job<'_>) -> Result<(Plan, Preview)> {
        let stores = job.native()?;
        let found = survey(stores).await?;
        let doubts_team =
            found.loss.records > 0 && (job.stores.team().await?.is_enrolled() || stores.redis.has_enrolment().await?);
        let plan = if doubts_team { Plan::WithoutRecords { doubts_team } } else { Plan::Plain(found.is_needed) };
        let preview = plan.warning().into_iter().fold(preview(&found), Preview::note);
        Ok((plan, preview))
    }

    async fn apply(&self, plan: &Plan, run: &Run<'_>) -> Result<Done> {
        let stores = run.native()?;
        if !plan.is_needed() {
            run.work.accounts_for_earlier_runs();
            ensure!(
                stores.check().await?.is_none(),
                sentence!("the ledger went back after the preview: ask again with a new operation id")
            );
            return Ok(nothing_missing().into());
        }
        let begun = || run.work.reached(sentence!("The recovery has begun, and nothing sells until it is finished."));
        let recovered = recover(stores, run.op, begun, |step| run.work.say(step)).await?;
        Ok(Done::with(Sentence::list([summary(&recovered)].into_iter().chain(plan.warning()), " "), recovered))
    }
}
