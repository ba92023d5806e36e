//! An event's report: a page for a manager, then the sales that had trouble, then all of them.

use super::{
    document::{self, Document, Row, Section, row, section},
    event::{EventAccount, SaleLine},
    wording,
};
use crate::domain::{
    alerts::rules::{self, ORDERS},
    drift::finding::{Finding, Verdict},
    money::Money,
    snapshot::Tone,
    sorting::MergeSort,
    text,
    text::{
        count, figure, harmless,
        language::{phrase, tr},
    },
};

fn totals(account: &EventAccount) -> [Section; 2] {
    let totals = &account.totals;
    let units = vec![
        (phrase!("Total units"), Some(figure(totals.total))),
        (phrase!("Sold"), Some(figure(totals.sold))),
        (phrase!("Sold and paid"), totals.paid.map(count)),
        (phrase!("Refunded"), totals.refunded.map(count)),
        (phrase!("Refunded and written off"), totals.written_off.map(count)),
        (phrase!("Unsold"), Some(figure(totals.unsold))),
        (phrase!("Lost"), Some(figure(totals.lost))),
        (phrase!("Oversold"), Some(figure(totals.oversell))),
        (phrase!("Orders refused"), totals.refused_orders.map(count)),
    ];
    let mut units = document::key_figures("statement", phrase!("Stock statement"), units);
    units.paragraphs.extend(account.notes.iter().map(|note| harmless(note)));
    let money = [
        (phrase!("Sold"), totals.money_sold),
        (phrase!("Sold and paid"), totals.money_paid),
        (phrase!("Refunded"), totals.money_refunded),
        (phrase!("Unsold"), totals.money_unsold),
        (phrase!("Lost or oversold"), totals.money_at_risk),
    ];
    [
        units,
        document::key_figures(
            "money",
            phrase!("Money"),
            money.map(|(name, money)| (name, money.map(Money::shown))).into(),
        ),
    ]
}

fn actions(account: &EventAccount) -> Section {
    let headings = [phrase!("When"), phrase!("What"), phrase!("Who"), phrase!("Outcome")];
    section(
        "actions",
        phrase!("Who did what"),
        Vec::new(),
        &headings,
        account.actions.iter().map(wording::action_row).collect(),
    )
}

fn named(line: &SaleLine) -> Vec<String> {
    [line.sale.to_string()].into_iter().chain(line.labels.name.clone()).collect()
}

fn tone(line: &SaleLine) -> Option<Tone> {
    match line.verdict {
        Verdict::Drift => Some(Tone::Critical),
        Verdict::Incomplete => Some(Tone::Warning),
        Verdict::Balanced => None,
    }
}

fn trouble_row(line: &SaleLine) -> Row {
    let labels: Vec<&str> = line.alerts.iter().map(|rule| rules::label(rule, ORDERS)).collect();
    let mut what = Vec::from_iter((!labels.is_empty()).then(|| tr!("Alert: {label}", label = labels.join(", "))));
    for case in &line.findings {
        let told = tr!("Finding {id}: {what}", id = case.id, what = wording::finding(&case.finding).join(". "));
        what.push(format!("{told} ({})", wording::signing(case).join(", ")));
    }
    let is_recorded =
        |found: &&Finding| line.findings.iter().any(|case| case.is_open() && case.is_about(line.sale.as_str(), found));
    what.extend(
        line.differences.iter().filter(|found| !is_recorded(found)).map(|found| wording::finding(found).join(". ")),
    );
    what.extend(
        line.figures
            .refused_orders
            .filter(|n| *n > 0)
            .map(|n| tr!("Orders that were accepted and then refused: {n}", n = count(n))),
    );
    let at_risk = line.figures.money_at_risk.filter(|money| *money != Money::default());
    let books = [line.verdict.name().into()]
        .into_iter()
        .chain(at_risk.map(|money| tr!(" At risk: {money}.", money = money.shown())));
    row(tone(line), [named(line), Vec::from_iter(line.labels.owner.clone()), what, books.collect()])
}

fn troubles(account: &EventAccount) -> Section {
    let mut troubled: Vec<&SaleLine> = account.sales.iter().filter(|line| line.had_trouble()).collect();
    troubled.merge_sort_by_key(|line| std::cmp::Reverse(tone(line)));
    let about = Vec::from_iter(troubled.is_empty().then(|| tr!("None had any.")));
    let headings = [phrase!("Sale"), phrase!("Owner"), phrase!("What"), phrase!("The books now")];
    section(
        "troubles",
        phrase!("Sales that had trouble"),
        about,
        &headings,
        troubled.into_iter().map(trouble_row).collect(),
    )
}

fn all(account: &EventAccount) -> Section {
    let sale_row = |line: &SaleLine| {
        let of = &line.figures;
        let [total, sold, unsold, lost] = [of.total, of.sold, of.unsold, of.lost].map(|units| vec![figure(units)]);
        let money = Vec::from_iter(of.money_sold.map(Money::shown));
        row(
            tone(line),
            [
                named(line),
                Vec::from_iter(line.labels.owner.clone()),
                total,
                sold,
                unsold,
                lost,
                money,
                vec![line.verdict.name().into()],
            ],
        )
    };
    let headings = [
        phrase!("Sale"),
        phrase!("Owner"),
        phrase!("Total units"),
        phrase!("Sold"),
        phrase!("Unsold"),
        phrase!("Lost"),
        phrase!("Money"),
        phrase!("The books now"),
    ];
    section("sales", phrase!("All sales"), Vec::new(), &headings, account.sales.iter().map(sale_row).collect())
}

pub fn of(account: &EventAccount) -> Document {
    let lines = &account.sales;
    let basis = tr!(
        "Balanced: {balanced} of {all}. With trouble on the way: {troubled}. Incidents: {incidents}.",
        balanced = count(lines.iter().filter(|line| line.verdict == Verdict::Balanced).count() as i64),
        all = text::sales(lines.len()),
        troubled = lines.iter().filter(|line| line.had_trouble()).count(),
        incidents = account.incidents.len(),
    );
    let [units, money] = totals(account);
    let mut sections = Vec::from_iter([units, money].into_iter().filter(|section| !section.rows.is_empty()));
    sections.extend([
        wording::incidents(&account.incidents, &account.actions),
        actions(account),
        troubles(account),
        all(account),
    ]);
    let title = tr!("Report: {selection}", selection = account.selection.name());
    Document::new(account, &title, &basis, sections, "actions")
}
