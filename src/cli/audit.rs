//! `audit list`, `audit export` and `audit verify`.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use super::{
    exit::{Exit, usage},
    print,
};
use crate::{
    actions::{Actor, RULEBOOK, merge_every_spool, verify_audit},
    capabilities::Archived,
    config::file::read_text,
    domain::{sale::selection::Scope, text::local_time},
    records::{
        audit::{Checkpoint, Operation, verify_export},
        recorder::Recording,
    },
    system::Stores,
};

pub async fn list(actor: &Actor, scope: Scope, limit: Option<usize>, json: bool) -> Result<Exit> {
    if !actor.read_only {
        merge_every_spool(&actor.stores).await?;
    }
    let mut operations = actor.stores.audit.list(None).await?;
    operations.retain(|op| scope.sale.as_ref().is_none_or(|sale| op.names(sale)));
    if !scope.selection.is_empty() {
        let selected = actor.stores.select(&scope.selection, Archived::Too).await?;
        let selected: HashSet<&str> = selected.iter().map(|(id, _)| id.as_str()).collect();
        operations.retain(|op| op.sales().any(|sale| selected.contains(sale)));
    }
    let latest = &operations[operations.len().saturating_sub(limit.unwrap_or(usize::MAX))..];
    let headings = [">seq", "at", "operator", "action", "sale", "outcome", "approved by", "reason", "result"];
    print::listing(latest, json, headings, |op: &Operation| {
        let heading = op.heading.clone();
        let outcome = <&str>::from(op.outcome).into();
        let emergency = op.emergency.as_ref().map(|why| format!("EMERGENCY: {why}"));
        [
            op.seq.to_string(),
            local_time(op.at),
            op.repeats.last().map_or(op.author(), |repeat| format!("{}, repeated by {}", op.author(), repeat.by)),
            heading.action,
            op.target(),
            outcome,
            emergency.or(op.approved_by.clone()).unwrap_or("-".into()),
            heading.reason,
            op.result().to_string(),
        ]
    })
}

pub async fn export(stores: &Stores, output: Option<PathBuf>) -> Result<Exit> {
    let mut records = Vec::new();
    let head = stores.audit.export(&mut records).await?;
    print::save(output.as_deref(), &records)?;
    print::aside(format!("Exported up to checkpoint {head}"));
    Ok(Exit::Done)
}

fn read_checkpoints(typed: &str) -> Result<Vec<Checkpoint>> {
    let path = Path::new(typed);
    if let Some(checkpoint) = Checkpoint::whole(typed) {
        return Ok(vec![checkpoint]);
    }
    let in_report = || Checkpoint::last_in(&read_text(path).ok()?).map(|checkpoint| vec![checkpoint]);
    let found = Recording::open(path).ok().map(|recording| recording.checkpoints()).or_else(in_report);
    let found = found.filter(|checkpoints| !checkpoints.is_empty());
    found.with_context(|| {
        format!("{typed} is not SEQ:HASH with all 64 digits, and not a recording or a report that holds a checkpoint")
    })
}

/// Checks the export if there is one, and otherwise the actor's log.
pub async fn verify(actor: Option<&Actor>, export: Option<&Path>, checkpoints: &[String], json: bool) -> Result<Exit> {
    let checkpoints: Result<Vec<Vec<Checkpoint>>> = checkpoints.iter().map(|typed| read_checkpoints(typed)).collect();
    let checkpoints = checkpoints.map_err(usage)?.concat();
    let verification = match export {
        Some(path) => read_text(path)
            .and_then(|text| verify_export(&text, &checkpoints, RULEBOOK).with_context(|| path.display().to_string()))
            .map_err(usage)?,
        None => verify_audit(&actor.context("there is no log to check")?.stores, &checkpoints).await?,
    };
    if json {
        print::json(&verification)?;
    } else {
        print::line(verification.summary());
        let unmatched = verification.credits.iter().flat_map(|credits| credits.unmatched.iter().skip(1));
        unmatched.for_each(|credit| print::line(format!("Also: {credit}.")));
        verification.emergencies.iter().for_each(|seq| print::line(format!("EMERGENCY override: record {seq}")));

        if verification.intact && verification.records > 0 {
            print::line(format!("Checkpoint: {}", verification.checkpoint()));
        }
    }
    Ok(Exit::of_check(verification.intact))
}
