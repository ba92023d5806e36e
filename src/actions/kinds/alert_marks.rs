//! Acknowledges or silences an alert for every console. It works if either store is up.

use std::collections::HashSet;

use chrono::Utc;
use futures::future::OptionFuture;

use super::{Request, conflicts::check_no_later, prelude::*};
use crate::domain::{
    Millis,
    alerts::{
        policy::{Field, Note, Subject},
        rules::known_rule,
    },
    no_answer::NoAnswer,
    sale::selection::Scope,
    snapshot::{Alert, AlertState},
};

/// An acknowledgement ends when its alert clears, and at the latest after this long.
const ACK_LASTS: Millis = 4 * 3_600_000;

/// Say that you are dealing with an alert, and with the others of its incident
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, clap::Args)]
pub struct Ack {
    #[arg(value_parser = read_rule)]
    pub rule: String,
    /// The sale's id [default: all sales]
    pub sale: Option<SaleId>,
}

/// Stop an alert from ringing and paging for a time
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, clap::Args)]
pub struct Silence {
    #[arg(value_parser = read_rule)]
    pub rule: String,
    /// The sale's id [default: all sales]
    pub sale: Option<SaleId>,
    /// For how long. 0s ends a silence
    #[arg(long = "for", value_name = "SPAN", default_value = "30m", value_parser = read_span)]
    pub lasts_ms: Millis,
}

fn read_rule(typed: &str) -> Result<String> {
    Ok(known_rule(typed)?.name.into())
}

fn read_span(typed: &str) -> Result<Millis> {
    text::parse_span(typed, 0)
}

/// Names the alert for a form's title.
pub(super) fn target(alert: &Alert) -> String {
    alert.subject().map_or(alert.label().into(), |sale| format!("{} · {sale}", alert.label()))
}

fn ack_form(focus: &Focus<'_>) -> Result<Form> {
    let alert = focus.alert()?;
    Ok(Form::of(target(alert), Ack { rule: alert.rule.clone(), sale: alert.sale.clone() }))
}

fn silence_form(focus: &Focus<'_>) -> Result<Form> {
    let alert = focus.alert()?.clone();
    Ok(Form::new(target(&alert), [(tr!("For, or 0s to end"), "30m".into())], move |values| {
        Ok(Silence { rule: alert.rule.clone(), sale: alert.sale.clone(), lasts_ms: read_span(values[0])? })
    }))
}

async fn end_silence(Earlier { request, operation, job, .. }: Earlier<'_, Silence>) -> Result<Request> {
    ensure!(request.lasts_ms != 0, sentence!("it ended a silence: silence the alert again"));
    let is_same_rule = |later: &Request| matches!(later, Request::Silence(later) if later.rule == request.rule);
    check_no_later(operation, &[Silence::NAME], job.stores, is_same_rule).await?;
    Ok(Silence { lasts_ms: 0, ..request.clone() }.into())
}

fn subject(rule: &str, sale: Option<&SaleId>, field: Field) -> Result<Subject> {
    let rule = known_rule(rule)?;
    Ok(Subject { sale: sale.filter(|_| rule.is_per_sale()).cloned(), rule: rule.name.into(), field })
}

fn name(subject: &Subject) -> String {
    subject.sale.as_ref().map_or(subject.rule.clone(), |sale| format!("{} ({sale})", subject.rule))
}

pub async fn share(stores: &Stores, ledger_is_down: bool, subject: Subject, by: &str, lasts: Millis) -> Result<()> {
    let at = Utc::now().timestamp_millis();
    let note = Note { subject, value: if lasts > 0 { at + lasts } else { 0 }.to_string(), by: by.into(), at };
    let in_redis = OptionFuture::from(stores.system.standby().map(|standby| standby.post_alert_note(&note))).await;
    match in_redis {
        Some(in_redis) if ledger_is_down => in_redis,
        _ => stores.monitoring.keep_alert_notes(&[note]).await,
    }
}

impl Action for Ack {
    const NAME: &str = "alerts ack";
    const CHANGES: Changes = Changes::Running;
    const URGENCY: Urgency = Urgency::Protective;
    const SHORTCUTS: &[Shortcut] = &[Shortcut::new("ack", &["a"], phrase!("acknowledge"), ack_form)];
    type Arguments = Self;
    type Plan = Vec<Subject>;

    fn sales(&self) -> &[SaleId] {
        self.sale.as_slice()
    }

    async fn plan(&self, job: &Job<'_>) -> Result<(Vec<Subject>, Preview)> {
        let asked = subject(&self.rule, self.sale.as_ref(), Field::Ack)?;
        let mut subjects = Vec::new();
        let mut preview = Preview::new(sentence!("Acknowledge {alert}", alert = name(&asked)));
        let alerts = job.stores.snapshot(&Scope::of(asked.sale.as_ref())).await.alerts;
        // An alert that is pending here may be firing in a console that has watched it for longer.
        let is_asked = |alert: &Alert| {
            alert.rule == asked.rule
                && alert.state != AlertState::Ok
                && (alert.state != AlertState::Unknown || alert.sale == asked.sale)
        };
        let incidents: HashSet<String> =
            alerts.iter().filter(|alert| is_asked(alert)).filter_map(|alert| alert.incident.clone()).collect();
        for alert in alerts {
            if is_asked(&alert) || alert.incident.as_ref().is_some_and(|id| incidents.contains(id)) {
                let subject = Subject { sale: alert.sale, rule: alert.rule, field: Field::Ack };
                preview = preview.change(
                    name(&subject),
                    alert.acknowledged_by.unwrap_or("-".into()),
                    job.author.name.clone(),
                );
                subjects.push(subject);
            }
        }
        ensure!(!subjects.is_empty(), sentence!("{alert} is not firing", alert = name(&asked)));
        Ok((subjects, preview))
    }

    async fn apply(&self, subjects: &Vec<Subject>, run: &Run<'_>) -> Result<Done> {
        let acknowledged = |subjects: &[Subject]| {
            sentence!("Acknowledged {alerts}.", alerts = text::some_of(subjects.iter().map(name)))
        };
        for (index, subject) in subjects.iter().enumerate() {
            let shared = share(run.stores, run.ledger_is_down, subject.clone(), &run.author.name, ACK_LASTS).await;
            if shared.is_err() && index > 0 {
                run.work.reached(acknowledged(&subjects[..index]));
            }
            shared?;
        }
        Ok(acknowledged(subjects).into())
    }
}

impl Action for Silence {
    const NAME: &str = "alerts silence";
    const CHANGES: Changes = Changes::Running;
    const URGENCY: Urgency = Urgency::Urgent;
    const SHORTCUTS: &[Shortcut] =
        &[Shortcut::new("silence", &["m"], phrase!("silence an alert"), silence_form).hinted(phrase!("silence"))];
    const UNDO: Option<UndoFn<Self>> = Some(|earlier| Box::pin(end_silence(earlier)));
    type Arguments = Self;
    type Plan = Subject;

    fn sales(&self) -> &[SaleId] {
        self.sale.as_slice()
    }

    async fn plan(&self, job: &Job<'_>) -> Result<(Subject, Preview)> {
        let subject = subject(&self.rule, self.sale.as_ref(), Field::Silence)?;
        if let Some(sale) = subject.sale.as_ref().filter(|_| !job.ledger_is_down) {
            match job.stores.system.require_sale(sale).await {
                Err(error) if error.is::<NoAnswer>() => {}
                other => other?,
            }
        }
        if self.lasts_ms == 0 {
            let preview = Preview::new(sentence!("End the silence of {alert}", alert = name(&subject)));
            return Ok((subject, preview.note(sentence!("It rings and pages again while it fires."))));
        }
        let preview = Preview::new(sentence!("Silence {alert}", alert = name(&subject)))
            .change(sentence!("silenced for"), "-", text::span(self.lasts_ms))
            .note(sentence!("It keeps its state and its value, and rings no bell."));
        Ok((subject, preview))
    }

    async fn apply(&self, subject: &Subject, run: &Run<'_>) -> Result<Done> {
        let alert = name(subject);
        let span = text::span(self.lasts_ms);
        share(run.stores, run.ledger_is_down, subject.clone(), &run.author.name, self.lasts_ms).await?;
        Ok(if self.lasts_ms > 0 {
            sentence!("Silenced {alert} for {span}.", alert, span)
        } else {
            sentence!("Ended the silence of {alert}.", alert)
        }
        .into())
    }
}
