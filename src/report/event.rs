//! Gathers what is known of many sales, and gives one verdict.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use anyhow::Result;
use chrono::{DateTime, Utc};
use serde::Serialize;

use super::{
    account::{Account, Checks, last_change},
    incidents::{self, Fired, Incident},
    sources::Sources,
    timeline::Timeline,
    wording::is_routine,
};
use crate::{
    actions::{
        Action,
        kinds::{Archive, Close},
    },
    capabilities::Archived,
    domain::{
        Units,
        accountability::lifecycle::Outcome,
        alerts::{
            episodes::{Episode, merge},
            groups::GROUP_FROM,
            rules::known_rule,
        },
        drift::{
            case::Case,
            finding::{Finding, Kind, Report, Statement, Verdict},
        },
        ids::SaleId,
        money::Money,
        sale::{labels::Labels, selection::Selection},
        sorting::CollectOrdered,
        text::{self, language::tr},
    },
    records::{audit::Operation, recorder::Recording},
    system::Stores,
};

/// A figure is `None` if it is not known, and for money if there is no price.
#[derive(Debug, Default, Serialize)]
pub struct Figures {
    pub total: Option<Units>,
    pub sold: Option<Units>,
    pub paid: Option<Units>,
    pub refunded: Option<Units>,
    pub written_off: Option<Units>,
    pub unsold: Option<Units>,
    /// The units that no buyer got and none can get, according to the current counts.
    pub lost: Option<Units>,
    /// Units that were or can be sold beyond the stock.
    pub oversell: Option<Units>,
    pub refused_orders: Option<i64>,
    pub money_sold: Option<Money>,
    pub money_paid: Option<Money>,
    pub money_refunded: Option<Money>,
    pub money_unsold: Option<Money>,
    /// The value of the `lost` and `oversell` units.
    pub money_at_risk: Option<Money>,
}

#[derive(Debug, Serialize)]
pub struct SaleLine {
    pub sale: SaleId,
    #[serde(flatten)]
    pub labels: Labels,
    pub verdict: Verdict,
    #[serde(flatten)]
    pub figures: Figures,
    /// The findings of the sale's last reconciliation.
    pub differences: Vec<Finding>,
    /// Every finding that was ever recorded, and who signed it off.
    pub findings: Vec<Case>,
    /// The alert rules of the incidents that affected the sale, except a backlog that many sales shared.
    pub alerts: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Event {
    #[serde(flatten)]
    pub selection: Selection,
    pub totals: Figures,
    pub incidents: Vec<Incident>,
    pub sales: Vec<SaleLine>,
}

/// Its actions leave out the keeper's routine reconciliations.
pub type EventAccount = Account<Event>;

impl Figures {
    fn of(report: Option<&Report>, labels: &Labels) -> Self {
        let stock = |pick: fn(&Statement) -> Option<i64>| report?.statement.as_ref().and_then(pick);
        let judged = report.filter(|report| report.verdict != Verdict::Incomplete);
        let [lost, oversell] = [Kind::Undersell, Kind::Oversell].map(|kind| judged.map(|report| report.units(kind)));
        let (sold, paid, unsold) =
            (stock(|stock| Some(stock.sold)), stock(|stock| stock.paid), stock(|stock| Some(stock.unsold)));
        Self {
            total: stock(|stock| Some(stock.total)),
            sold,
            paid,
            unsold,
            lost,
            oversell,
            refunded: stock(|stock| stock.refunded),
            written_off: stock(|stock| stock.written_off),
            money_refunded: labels.worth(stock(|stock| stock.refunded)),
            refused_orders: stock(|stock| stock.refused_orders),
            money_sold: labels.worth(sold),
            money_paid: labels.worth(paid),
            money_unsold: labels.worth(unsold),
            money_at_risk: labels.worth(lost.zip(oversell).map(|(lost, over)| lost + over)),
        }
    }

    fn sum(lines: &[SaleLine]) -> Self {
        let units = |pick: fn(&Self) -> Option<i64>| lines.iter().map(|line| pick(&line.figures)).sum();
        let money = |pick: fn(&Self) -> Option<Money>| {
            let priced = lines.iter().filter(|line| line.labels.price.is_some());
            Money::sum(priced.map(|line| pick(&line.figures).map(Some)).collect::<Option<Vec<_>>>()?)
        };
        Self {
            total: units(|of| of.total),
            sold: units(|of| of.sold),
            paid: units(|of| of.paid),
            unsold: units(|of| of.unsold),
            lost: units(|of| of.lost),
            oversell: units(|of| of.oversell),
            refunded: units(|of| of.refunded),
            written_off: units(|of| of.written_off),
            money_refunded: money(|of| of.money_refunded),
            refused_orders: units(|of| of.refused_orders),
            money_sold: money(|of| of.money_sold),
            money_paid: money(|of| of.money_paid),
            money_unsold: money(|of| of.money_unsold),
            money_at_risk: money(|of| of.money_at_risk),
        }
    }
}

impl SaleLine {
    pub fn had_trouble(&self) -> bool {
        self.verdict != Verdict::Balanced
            || !self.findings.is_empty()
            || !self.alerts.is_empty()
            || self.figures.refused_orders > Some(0)
    }
}

/// Returns the period from the first action on one of the sales until all of them were closed or archived.
fn life(own: &[&Operation], sales: &HashSet<&str>) -> std::ops::RangeInclusive<DateTime<Utc>> {
    let mut open = sales.clone();
    let mut endings = own
        .iter()
        .filter(|op| [Close::NAME, Archive::NAME].contains(&op.heading.action.as_str()) && op.outcome == Outcome::Done);
    let last = endings.find(|op| {
        op.sales().for_each(|sale| _ = open.remove(sale));
        open.is_empty()
    });
    own.first().map_or(DateTime::<Utc>::MIN_UTC, |first| first.at)
        ..=last.map_or(DateTime::<Utc>::MAX_UTC, |last| last.acted_at())
}

impl EventAccount {
    pub async fn gather(
        selection: Selection,
        stores: &Stores,
        recording: Option<&Recording>,
        kept: bool,
    ) -> Result<Self> {
        let selected = stores.select(&selection, Archived::Too).await?;
        let ids: Vec<SaleId> = selected.iter().map(|(id, _)| id.clone()).collect();
        let timeline = recording.map(|recording| Timeline::read(recording, &ids.iter().collect())).transpose()?;
        let mut sources = Sources::in_stores(stores, &ids, recording, kept).await?;
        sources.add_timeline(recording, timeline);
        let mut episodes = std::mem::take(&mut sources.episodes);
        let Sources { audit_view, notes, .. } = &mut sources;

        let names: HashSet<&str> = ids.iter().map(SaleId::as_str).collect();
        let is_own = |op: &Operation| op.sales().any(|sale| names.contains(sale));
        let all = || audit_view.operations.iter().map(AsRef::as_ref);
        let life = life(&Vec::from_iter(all().filter(|op| is_own(op))), &names);
        let counts =
            |op: &&Operation| !is_routine(op) && (is_own(op) || op.is_system_wide() && life.contains(&op.acted_at()));
        let actions: Vec<Operation> = all().filter(counts).map(|op| op.clone().in_brief()).collect();
        let overlaps = |episode: &Episode| episode.fired_at <= *life.end() && episode.last_seen_at >= *life.start();
        episodes.retain(|episode| {
            episode.sale.as_ref().map_or_else(|| overlaps(episode), |sale| names.contains(sale.as_str()))
        });
        let incidents = incidents::group(&merge(episodes), &audit_view.cases, &actions);

        let mut reports: HashMap<&SaleId, &Report> = HashMap::new();
        audit_view.reports.iter().for_each(|report| _ = reports.insert(&report.sale, report));
        let mut cases: BTreeMap<&str, Vec<Case>> = BTreeMap::new();
        audit_view.cases.iter().for_each(|case| cases.entry(&case.sale).or_default().push(case.clone()));
        let mut line = |(sale, labels): (SaleId, Labels)| {
            let report = reports.get(&sale).copied();
            let is_grave = |fired: &&Fired| {
                fired.sales.len() < GROUP_FROM
                    || known_rule(&fired.episode.rule).is_ok_and(|rule| rule.warning.is_none())
            };
            let own = (incidents.iter().flat_map(|incident| &incident.alerts))
                .filter(is_grave)
                .filter(|fired| fired.sales.binary_search_by(|other| other.natural(&sale)).is_ok());
            SaleLine {
                verdict: report.map_or(Verdict::Incomplete, |report| report.verdict),
                figures: Figures::of(report, &labels),
                differences: report.map(|report| report.findings.clone()).unwrap_or_default(),
                findings: cases.remove(sale.as_str()).unwrap_or_default(),
                alerts: Vec::from_iter(
                    own.map(|fired| fired.episode.rule.clone()).collect_ordered::<BTreeSet<String>>(),
                ),
                sale,
                labels,
            }
        };
        let sales: Vec<SaleLine> = selected.into_iter().map(&mut line).collect();

        let is_after_check = |action: &Operation| {
            let mut checks = action.sales().filter_map(|sale| reports.get(&sale.parse::<SaleId>().ok()?));
            checks.any(|report| action.acted_at() > report.at)
        };

        let unpriced = sales.iter().filter(|line| line.labels.price.is_none()).count();
        notes.extend(
            (1..sales.len())
                .contains(&unpriced)
                .then(|| tr!("The money leaves out {sales} with no price.", sales = text::sales(unpriced))),
        );
        let checks = Checks {
            verdict: Verdict::worst(sales.iter().map(|line| line.verdict)),
            is_estimate: reports.values().any(|report| report.estimate),
            open: sales.iter().flat_map(|line| &line.findings).filter(|case| case.is_open()).count(),
            outdated_by: last_change(&actions, is_after_check),
        };
        Ok(Self::new(Event { selection, totals: Figures::sum(&sales), incidents, sales }, &checks, actions, sources))
    }
}
