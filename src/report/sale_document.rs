//! A sale's report in words and tables.

use super::{
    document::{self, Document, Row, Section, row, section, when},
    sale::SaleAccount,
    wording,
};
use crate::{
    domain::{
        drift::finding::{Finding, Report, Statement},
        money::Money,
        snapshot::Tone,
        text::{
            count, harmless,
            language::{phrase, tr},
            local_time,
        },
    },
    records::audit::Operation,
};

fn statement(account: &SaleAccount) -> Section {
    let stock = account.reconciliation.as_ref().and_then(|report| report.statement.as_ref());
    let figure = |pick: fn(&Statement) -> Option<i64>| stock.and_then(pick).map(count);
    let figures = vec![
        (phrase!("Total units"), figure(|stock| Some(stock.total))),
        (phrase!("Sold"), figure(|stock| Some(stock.sold))),
        (phrase!("Sold and paid"), figure(|stock| stock.paid)),
        (phrase!("Sold, not yet paid"), figure(|stock| stock.unpaid)),
        (phrase!("Refunded"), figure(|stock| stock.refunded)),
        (phrase!("Refunded and written off"), figure(|stock| stock.written_off)),
        (phrase!("Unsold"), figure(|stock| Some(stock.unsold))),
        (phrase!("Orders refused"), figure(|stock| stock.refused_orders)),
        (phrase!("Worth of what was sold"), account.labels.worth(stock.map(|stock| stock.sold)).map(Money::shown)),
    ];
    let mut statement = document::key_figures("statement", phrase!("Stock statement"), figures);
    statement.paragraphs.extend(stock.is_none().then(|| tr!("No reconciliation has given one.")));
    statement.paragraphs.extend(account.notes.iter().map(|note| harmless(note)));
    statement
}

fn actions(account: &SaleAccount) -> Section {
    let (routine, actions): (Vec<&Operation>, Vec<&Operation>) =
        account.actions.iter().partition(|action| wording::is_routine(action));
    let about = (!routine.is_empty()).then(|| tr!("Scheduled reconciliations are left out: {n}.", n = routine.len()));
    let headings = [phrase!("When"), phrase!("What"), phrase!("Who"), phrase!("Outcome")];
    let rows = actions.into_iter().map(wording::action_row).collect();
    section("timeline", phrase!("Who did what"), Vec::from_iter(about), &headings, rows)
}

fn findings(account: &SaleAccount) -> Section {
    let told = |finding: &Finding| {
        let [what, cause] = wording::finding(finding);
        let worth = account.labels.worth(Some(finding.units).filter(|units| *units > 0));
        [what + &worth.map(|money| tr!(", worth {money}", money = money.shown())).unwrap_or_default(), cause]
    };
    let recorded = account.findings.iter().map(|case| {
        let [what, cause] = told(&case.finding);
        let what = vec![tr!("Finding {id}: {what}", id = case.id, what), cause];
        row(case.is_open().then_some(Tone::Critical), [when(case.found_at), what, wording::signing(case)])
    });
    let unrecorded = account.unrecorded_findings(&account.actions).map(|finding| {
        let signing = vec![tr!("Not signed off"), tr!("Run reconcile to record it.")];
        row(Some(Tone::Critical), [when(account.made_at), told(finding).into(), signing])
    });
    let rows: Vec<Row> = recorded.chain(unrecorded).collect();
    let about = Vec::from_iter(rows.is_empty().then(|| tr!("No reconciliation found a difference.")));
    section(
        "findings",
        phrase!("Findings and sign-offs"),
        about,
        &[phrase!("Found"), phrase!("Finding"), phrase!("Signed off by")],
        rows,
    )
}

pub fn of(account: &SaleAccount) -> Document {
    let basis =
        |report: &Report| tr!("{summary} Checked at {at}.", summary = report.summary(), at = local_time(report.at));
    let name = account.labels.name.as_ref().map(|name| format!(" · {name}")).unwrap_or_default();
    let title = tr!("Sale report: {sale}", sale = account.sale) + &name;
    let basis = account.reconciliation.as_ref().map_or(tr!("No reconciliation has been kept."), basis);
    let incidents = wording::incidents(&account.incidents, &account.actions);
    let sections = vec![statement(account), incidents, actions(account), findings(account)];
    Document::new(account, &title, &basis, sections, "statement")
}
