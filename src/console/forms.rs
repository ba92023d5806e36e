//! The form of each action: its fields, and the request that they make.

use anyhow::{Context, Result};

use super::{
    commands::{Act, Screen},
    dialog::Dialog,
    state::State,
};
use crate::{
    actions::{
        Request, {self},
    },
    domain::{
        BucketNo, Units,
        accountability::team::{Duty, Posting},
        alerts::rules::MS,
        drift::{
            case::Case,
            finding::{Cure, Occasion},
        },
        ids::SaleId,
        limits,
        snapshot::Alert,
        text::{
            language::tr,
            parse_count, {self},
        },
    },
};

fn form<R: Into<Request>>(
    title: String,
    fields: Vec<(String, String)>,
    build: impl Fn(&[&str]) -> Result<R> + Send + 'static,
) -> Dialog {
    Dialog::new(title, fields, Box::new(move |values| build(values).map(Into::into)))
}

fn title(act: Act, target: impl std::fmt::Display) -> String {
    let about = super::commands::Command::Act(act).entry().about();
    format!("{about} · {target}").trim_end_matches([' ', '·']).into()
}

fn blank(label: String) -> (String, String) {
    (label, String::new())
}

fn units(typed: &str) -> Result<Units> {
    parse_count(typed, 1, limits::UNITS).context(tr!("Units"))
}

fn optional(typed: &str) -> Option<&str> {
    Some(typed).filter(|typed| !typed.is_empty())
}

fn yes_or_no(typed: &str) -> Result<Option<bool>> {
    match typed.to_lowercase().as_str() {
        "" => Ok(None),
        "y" | "yes" => Ok(Some(true)),
        "n" | "no" => Ok(Some(false)),
        _ => anyhow::bail!(tr!("answer y or n, or leave it blank")),
    }
}

/// `bucket` adds a field, which can be cleared to mean the whole sale.
fn on_sale(act: Act, sale: SaleId, bucket: Option<BucketNo>, amount: Option<Units>) -> Dialog {
    let has_units = matches!(act, Act::Restock | Act::Withdraw);
    let has_bucket = bucket.is_some();
    let amount = has_units.then(|| (tr!("Units"), amount.map(|units| units.to_string()).unwrap_or_default()));
    let setting = (act == Act::Set).then(|| blank("KEY=VALUE".into()));
    let fields =
        amount.into_iter().chain(setting).chain(bucket.map(|bucket| (tr!("Bucket, or blank"), bucket.to_string())));
    form(title(act, &sale), fields.collect(), move |values| {
        let typed = values.get(usize::from(has_units)).copied().filter(|_| has_bucket).and_then(optional);
        let bucket = typed
            .map(|typed| parse_count(typed, 0, limits::BUCKETS.into()).context(tr!("Bucket, or blank")))
            .transpose()?;
        let sale = sale.clone();
        let bucket = bucket.map(|bucket| bucket as BucketNo);
        Ok::<Request, _>(match act {
            Act::Restock => actions::Restock { sale, units: units(values[0])?, bucket }.into(),
            Act::Withdraw => actions::Withdraw { sale, units: units(values[0])?, bucket }.into(),
            Act::Repair => actions::Repair { sale, bucket }.into(),
            Act::Rebalance => actions::Rebalance { sale, bucket }.into(),
            Act::Replay => actions::Replay { sale }.into(),
            Act::Pause => actions::Pause { sale: Some(sale) }.into(),
            Act::Resume => actions::Resume { sale: Some(sale) }.into(),
            Act::Close => actions::Close { sale }.into(),
            Act::Set => actions::Set::read(Some(sale), &[values[0].into()])?.into(),
            _ => actions::Reconcile { sale, occasion: Occasion::Manual }.into(),
        })
    })
}

pub fn remedy(cure: Cure, sale: SaleId, bucket: Option<BucketNo>, units: Option<Units>) -> Option<Dialog> {
    Some(match cure {
        Cure::ByHand => return None,
        Cure::Repair => on_sale(Act::Repair, sale, bucket, None),
        Cure::Replay => on_sale(Act::Replay, sale, None, None),
        Cure::Restock => on_sale(Act::Restock, sale, None, units),
        Cure::Rebalance => on_sale(Act::Rebalance, sale, None, None),
    })
}

fn on_alert(act: Act, alert: &Alert) -> Dialog {
    let rule = alert.rule.clone();
    let sale = alert.sale.clone();
    let title = title(act, sale.as_ref().map_or(alert.label().into(), |sale| format!("{} · {sale}", alert.label())));
    match act {
        Act::Ack => form(title, vec![], move |_| Ok(actions::Ack { rule: rule.clone(), sale: sale.clone() })),
        Act::Silence => form(title, vec![(tr!("For, or 0s to end"), "30m".into())], move |values| {
            Ok(actions::Silence { rule: rule.clone(), sale: sale.clone(), lasts_ms: text::parse_span(values[0], 0)? })
        }),
        _ => {
            let spell = |limit: Option<i64>| {
                limit.map_or("off".into(), |n| if alert.unit == MS { text::exact_span(n) } else { n.to_string() })
            };
            let now = [
                spell(alert.warning),
                spell(alert.critical),
                text::exact_span(alert.hold_ms),
                alert.owner.clone().unwrap_or_default(),
            ];
            let labels = [tr!("Warning above"), tr!("Critical above"), tr!("Hold"), tr!("Owner")];
            form(title, labels.into_iter().zip(now.clone()).collect(), move |values| {
                let changed = ["warning", "critical", "hold", "owner"]
                    .iter()
                    .zip(values)
                    .zip(&now)
                    .filter(|((_, new), old)| *new != old);
                let pairs: Vec<String> =
                    changed.map(|((field, value), _)| format!("alert.{rule}.{field}={value}")).collect();
                anyhow::ensure!(!pairs.is_empty(), tr!("nothing was changed"));
                actions::Set::read(sale.clone(), &pairs)
            })
        }
    }
}

fn create() -> Dialog {
    let fields =
        vec![blank(tr!("Sale")), blank(tr!("Units")), (tr!("Buckets"), "8".into()), blank(tr!("Opens, or blank"))];
    form(title(Act::Create, ""), fields, |values| {
        let buckets = parse_count(values[2], 1, limits::BUCKETS.into()).context(tr!("Buckets"))? as BucketNo;
        let rules =
            optional(values[3]).map(|time| format!("opens_at={time}").parse()).into_iter().collect::<Result<_>>()?;
        Ok(actions::Create { sale: SaleId::for_new_sale(values[0])?, stock: units(values[1])?, buckets, rules })
    })
}

/// Fails with what must be chosen first.
pub fn open(act: Act, state: &State) -> Result<Dialog> {
    let message_id = || vec![blank(tr!("Id, or blank for all"))];
    Ok(match act {
        Act::Create => create(),
        Act::PauseAll => form(title(act, ""), vec![], |_| Ok(actions::Pause { sale: None })),
        Act::ResumeAll => form(title(act, ""), vec![], |_| Ok(actions::Resume { sale: None })),
        Act::Retry => {
            form(title(act, ""), message_id(), |values| Ok(actions::Retry { id: optional(values[0]).map(Into::into) }))
        }
        Act::Discard => form(title(act, ""), message_id(), |values| {
            Ok(actions::Discard { id: optional(values[0]).map(Into::into) })
        }),
        Act::AddPartitions => form(title(act, ""), vec![blank(tr!("How many"))], |values| {
            Ok(actions::AddPartitions { count: parse_count(values[0], 1, limits::PARTITIONS)? })
        }),
        Act::Approve | Act::Reject => {
            let request = state.request().context(tr!("No request is waiting."))?;
            let seq = request.seq;
            let sale = request.heading.sale.as_ref().and_then(|sale| sale.parse().ok());
            let decision = actions::Decision { seq, sale, approves: act == Act::Approve };
            form(title(act, format!("{seq} {}", request.title())), vec![], move |_| Ok(decision.clone()))
        }
        Act::SignOff => {
            let cases: Vec<Case> = state.open_cases().cloned().collect();
            let chosen = state.report().zip(state.findings().chosen()).filter(|_| state.screen == Screen::Reconcile);
            let is_chosen = |case: &&Case| chosen.is_some_and(|(run, row)| case.is_about(run.sale.as_str(), row.1));
            let first = cases.iter().find(is_chosen).or(cases.first()).context(tr!("No finding is open."))?;
            form(title(act, ""), vec![(tr!("Finding"), first.id.clone())], move |values| {
                let sale = cases.iter().find(|case| case.id == values[0]).and_then(|case| case.sale.parse().ok());
                Ok(actions::SignOff { id: values[0].into(), sale })
            })
        }
        Act::TakeDuty => form(title(act, ""), vec![(tr!("Name"), state.session.operator.clone())], |values| {
            Ok(Posting { duty: Duty::Engineer, name: values[0].into() })
        }),
        Act::Undo | Act::Settle => {
            let chosen = state.audit().chosen().filter(|_| state.screen == Screen::Audit);
            let operation = chosen.context(tr!("Choose a record on the Audit screen first."))?;
            let seq = operation.seq;
            let sale = operation.heading.sale.as_ref().and_then(|sale| sale.parse().ok());
            let title = title(act, format!("{seq} {}", operation.heading.action));
            match act {
                Act::Undo => form(title, vec![], move |_| Ok(actions::Undo { seq, sale: Option::clone(&sale) })),
                _ => {
                    let labels = [tr!("Ledger has it: y, n or blank"), tr!("Redis was reloaded: y or blank")];
                    form(title, labels.map(blank).into(), move |values| {
                        let ledger_has_it = yes_or_no(values[0])?;
                        let redis_has_it = yes_or_no(values[1])? == Some(true);
                        Ok(actions::Settle { seq, sale: Option::clone(&sale), ledger_has_it, redis_has_it })
                    })
                }
            }
        }
        Act::Ack | Act::Silence | Act::Threshold => {
            let alert = if state.screen == Screen::Alerts { state.alerts().chosen() } else { state.first_firing() };
            on_alert(act, alert.context(tr!("Choose a rule on the Alerts screen first."))?)
        }
        _ => {
            let shows = |screen: Screen| state.screen == screen && !state.appearance.wall;
            let of_report = state.report().filter(|_| shows(Screen::Reconcile)).map(|report| &report.sale);
            let sale = of_report.or(state.sale().map(|sale| &sale.id)).context(tr!("There is no sale to act on."))?;
            let by_bucket = shows(Screen::Buckets) && matches!(act, Act::Restock | Act::Withdraw | Act::Repair);
            on_sale(act, sale.clone(), state.buckets().chosen().filter(|_| by_bucket).map(|bucket| bucket.bucket), None)
        }
    })
}
