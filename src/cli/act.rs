//! Takes an action from the command line along the action path.

use std::io::{IsTerminal, stdin};

use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;
use serde_json::json;

use super::{args::Confirmation, exit::Exit, print, progress::Progress};
use crate::{
    actions::{
        Actor, Consent, Instruction, Planned, Request,
        kinds::{Many, Reconcile},
    },
    domain::{
        accountability::{lifecycle::Outcome, preview::Preview},
        drift::finding::{Occasion, Report, Verdict},
        ids::{OpId, Reason},
        no_answer::NoAnswer,
        sale::selection::Chosen,
        sorting::MergeSort,
        text,
    },
    records::audit::{Results, SaleResult},
};

fn show(preview: &Preview, say: fn(String)) {
    say(preview.title().to_string());
    let rows: Vec<[String; 3]> = preview.changes().map(|change| change.cells()).collect();
    let is_figures = rows.iter().all(|row| row[2].len() <= 25);
    if !rows.is_empty() {
        print::format_table(["", ">before", if is_figures { ">after" } else { "after" }], rows)
            .lines()
            .for_each(|line| say(format!("  {line}")));
    }
    preview.notes().for_each(|note| say(note.to_string()));
}

fn show_results(Results { mut results }: Results) {
    results.merge_sort_by(|a, b| a.sale.natural(&b.sale));
    if !results.is_empty() {
        let row = |one: SaleResult| [one.sale.to_string(), <&str>::from(one.outcome).into(), one.summary];
        print::table(["sale", "outcome", ""], results.into_iter().map(row));
    }
}

fn confirm(actor: &Actor, planned: &Planned) -> Result<()> {
    ensure!(stdin().is_terminal(), "there is no terminal to confirm on: add --yes");
    let environment = &actor.stores.config.environment;
    let word = environment.confirmation_word();
    print::aside(match word {
        Some(word) => format!("This is PRODUCTION. To {}, type {word}:", planned.instruction.name()),
        None => "Go ahead? [y/N]".into(),
    });
    let mut answer = String::new();
    stdin().read_line(&mut answer)?;
    let answer = answer.trim().to_lowercase();
    ensure!(word.map_or(answer == "y" || answer == "yes", |word| answer == word.to_lowercase()), "not confirmed");
    Ok(())
}

pub async fn act(actor: &Actor, instruction: Instruction, how: Confirmation, json: bool) -> Result<Exit> {
    let op = match how.op_id {
        Some(op) => op,
        None => actor.unfinished(&instruction).await.unwrap_or_else(OpId::random),
    };
    let reason = how.reason.as_str();
    let consent = Consent { reason: reason.into(), emergency: how.emergency.map(|why| why.as_str().into()) };
    if how.dry_run {
        let planned = actor.plan(instruction, op).await?;
        if json {
            print::json(
                &json!({ "action": planned.instruction.name(), "dry_run": true, "preview": planned.preview, "needs_approval": planned.needs_approval.map(|why| why.english()) }),
            )?;
        } else {
            show(&planned.preview, print::line);
            planned.approval_note(&consent).into_iter().for_each(print::line);
            print::line("This was a dry run, and nothing changed.");
        }
        return Ok(Exit::Done);
    }
    let confirmed = async {
        actor.may_write(&instruction)?;
        let planned = actor.plan(instruction.clone(), op.clone()).await?;
        actor.authorize(&planned, &consent).await?;
        if !planned.repeat {
            show(&planned.preview, print::aside);
            planned.approval_note(&consent).into_iter().for_each(print::aside);
            if !how.yes {
                confirm(actor, &planned)?;
            }
        }
        anyhow::Ok(if how.yes { planned.unattended() } else { planned })
    };
    let planned = match confirmed.await {
        Ok(planned) => planned,
        Err(cause) => return Err(actor.refuse(&instruction, &op, reason, cause).await),
    };
    let progress = Progress::default();
    let receipt = actor.run(&planned, &consent, &|step| progress.show(step)).await?;
    drop(progress);
    if !json {
        show_results(Results::of(&receipt.done.result));
    }
    if json {
        print::json(&receipt)?;
    } else if receipt.outcome != Outcome::Partial {
        let record = receipt.seq.map_or("The audit record is spooled".into(), |seq| format!("Audit record {seq}"));
        let repeat = if receipt.repeated { "Done before, so nothing changed: " } else { "" };
        print::line(format!("{repeat}{} {record}.", receipt.done.summary));
    }
    // Only a finished action exits with success, so that a script does not carry on as if it were done.
    match receipt.outcome {
        Outcome::Done => Ok(Exit::Done),
        Outcome::Partial => Err(receipt.done.summary.into()),
        _ => Ok(Exit::Failed),
    }
}

pub async fn reconcile(
    actor: &Actor,
    chosen: Chosen,
    reason: Option<Reason>,
    dry_run: bool,
    op: Option<OpId>,
    json: bool,
) -> Result<Exit> {
    let request = actor.resolve(Many::asked(chosen, |sale| Reconcile { sale, occasion: Occasion::Manual })).await?;
    let op = op.unwrap_or_else(OpId::random);
    let reason = reason.as_ref().map_or("", Reason::as_str);
    let progress = Progress::default();
    let recorded = if dry_run {
        None
    } else {
        Some(actor.run_unconfirmed_with(request.clone(), op, reason, &|step| progress.count(step)).await)
    };
    drop(progress);
    let (record, done) = match recorded {
        Some(Ok(receipt)) => (receipt.seq, receipt.done),
        Some(Err(error)) if !error.is::<NoAnswer>() => return Err(error),
        _ => (None, request.unrecorded(&actor.stores).await.context("it is no reconciliation")??),
    };
    if record.is_none() && !dry_run && !actor.read_only {
        print::aside("This report is not kept, which needs the ledger and, once operators are enrolled, your key.");
    }
    let read = |result| Report::deserialize(&result).map_err(|error| anyhow!("the kept report is unreadable: {error}"));
    let verdict = match request {
        Request::Reconcile(_) => {
            let report = read(done.result)?;
            if json {
                print::json(&report)?
            } else {
                show_report(&report)
            }
            report.verdict
        }
        _ => show_reports(
            Results::of(&done.result).results.into_iter().map(|one| read(one.result)).collect::<Result<_>>()?,
            json,
        )?,
    };
    Ok(match verdict {
        Verdict::Balanced => Exit::Done,
        Verdict::Drift => Exit::Found,
        Verdict::Incomplete => Exit::Failed,
    })
}

/// Returns the worst verdict.
fn show_reports(mut sales: Vec<Report>, json: bool) -> Result<Verdict> {
    sales.merge_sort_by(|a, b| a.sale.natural(&b.sale));
    let verdict = Verdict::worst(sales.iter().map(|report| report.verdict));
    if json {
        return print::json(&json!({ "verdict": verdict, "sales": sales })).map(|()| verdict);
    }
    let (balanced, others): (Vec<&Report>, Vec<&Report>) =
        sales.iter().partition(|report| report.verdict == Verdict::Balanced);
    balanced.iter().for_each(|report| show_report(report));
    for report in &others {
        print::line("");
        show_report(report);
    }
    print::line(format!("Verdict: {}. {} of {} balance.", verdict.name(), balanced.len(), text::sales(sales.len())));
    Ok(verdict)
}

fn show_report(report: &Report) {
    print::line(format!("{}: {}", report.sale, report.summary()));
    for finding in &report.findings {
        let place = finding.bucket.map_or("the sale".into(), |bucket| format!("bucket {bucket}"));
        print::line("");
        print::line(format!("{}, {place}, {}", finding.kind.name(), text::units(finding.units)));
        print::line(format!("  cause:  {}", finding.cause()));
        for (what, names) in [("orders", &finding.orders), ("buyers", &finding.buyers)]
            .into_iter()
            .filter(|(_, names)| !names.is_empty())
        {
            let more = if names.len() > 20 { " and more (see --json)" } else { "" };
            print::line(format!("  {what}: {}{more}", names[..names.len().min(20)].join(", ")));
        }
        print::line(format!("  remedy: {}", finding.remedy()));
    }
    report.evidence().for_each(|round| print::line(format!("Evidence: {round}")));
    let skip = usize::from(report.verdict == Verdict::Incomplete);
    report.unread().skip(skip).take(5).for_each(|why| print::line(format!("Not checked: {why}")));
}
