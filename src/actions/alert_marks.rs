//! Acknowledges or silences an alert, for every console. Either store is enough to carry it.

use anyhow::{Result, ensure};
use chrono::Utc;
use serde::{Deserialize, Serialize};

use super::action::{Action, Done, Job, Preview};
use crate::{
    domain::{
        Millis,
        alerts::{
            policy::{Field, Note, Subject},
            rules::known_rule,
        },
        ids::SaleId,
        snapshot::AlertState,
        text,
        text::language::tr,
    },
    observe,
    stores::Stores,
};

/// An acknowledgement ends when its alert clears, and at the latest after this long.
const ACK_LASTS: Millis = 4 * 3_600_000;

/// Without a sale, the rule on all sales.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Ack {
    pub rule: String,
    pub sale: Option<SaleId>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Silence {
    pub rule: String,
    pub sale: Option<SaleId>,
    /// 0 ends a silence.
    pub lasts_ms: Millis,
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
    if stores.foreign.is_some() {
        return stores.ledger.keep_alert_notes(&[note]).await;
    }
    let in_redis = stores.arbiter.post_alert_note(&note).await;
    if ledger_is_down { in_redis } else { stores.ledger.keep_alert_notes(&[note]).await }
}

impl Action for Ack {
    const NAME: &str = "alerts ack";
    const ATTACHED: bool = true;
    const URGENT: bool = true;
    type Plan = Vec<Subject>;

    fn sale(&self) -> Option<&SaleId> {
        self.sale.as_ref()
    }

    async fn plan(&self, job: &Job<'_>) -> Result<(Vec<Subject>, Preview)> {
        let asked = subject(&self.rule, self.sale.as_ref(), Field::Ack)?;
        let mut subjects = Vec::new();
        let mut preview = Preview::new(tr!("Acknowledge {alert}", alert = name(&asked)));
        for alert in observe::once(job.stores, asked.sale.as_ref()).await.alerts {
            // Pending here may be firing in a console that has watched it for longer.
            if alert.rule == asked.rule
                && alert.state != AlertState::Ok
                && (alert.state != AlertState::Unknown || alert.sale == asked.sale)
            {
                let subject = Subject { sale: alert.sale, ..asked.clone() };
                preview = preview.change(
                    name(&subject),
                    alert.acknowledged_by.unwrap_or("-".into()),
                    job.author.name.clone(),
                );
                subjects.push(subject);
            }
        }
        ensure!(!subjects.is_empty(), tr!("{alert} is not firing", alert = name(&asked)));
        Ok((subjects, preview))
    }

    async fn apply(&self, subjects: Vec<Subject>, job: &Job<'_>) -> Result<Done> {
        let alerts = subjects.iter().map(name).collect::<Vec<String>>().join(", ");
        for subject in subjects {
            share(job.stores, job.ledger_is_down, subject, &job.author.name, ACK_LASTS).await?;
        }
        Ok(tr!("Acknowledged {alerts}.", alerts).into())
    }
}

impl Action for Silence {
    const NAME: &str = "alerts silence";
    const ATTACHED: bool = true;
    const URGENT: bool = true;
    type Plan = Subject;

    fn sale(&self) -> Option<&SaleId> {
        self.sale.as_ref()
    }

    async fn plan(&self, job: &Job<'_>) -> Result<(Subject, Preview)> {
        let subject = subject(&self.rule, self.sale.as_ref(), Field::Silence)?;
        if let Some(sale) = subject.sale.as_ref().filter(|_| !job.ledger_is_down) {
            match job.stores.require_sale(sale).await {
                Err(error) if error.is::<crate::foreign::Down>() => {}
                other => other?,
            }
        }
        if self.lasts_ms == 0 {
            let preview = Preview::new(tr!("End the silence of {alert}", alert = name(&subject)));
            return Ok((subject, preview.note_if(true, tr!("It rings and pages again while it fires."))));
        }
        let preview = Preview::new(tr!("Silence {alert}", alert = name(&subject)))
            .change(tr!("silenced for"), "-".into(), text::span(self.lasts_ms))
            .note_if(true, tr!("It keeps its state and its value, and rings no bell."));
        Ok((subject, preview))
    }

    async fn apply(&self, subject: Subject, job: &Job<'_>) -> Result<Done> {
        let alert = name(&subject);
        let span = text::span(self.lasts_ms);
        share(job.stores, job.ledger_is_down, subject, &job.author.name, self.lasts_ms).await?;
        Ok(if self.lasts_ms > 0 {
            tr!("Silenced {alert} for {span}.", alert, span)
        } else {
            tr!("Ended the silence of {alert}.", alert)
        }
        .into())
    }
}
