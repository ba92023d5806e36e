//! What a record says, as an event and its details, and how that is spelled in the columns `outcome` and `detail`.

use anyhow::{Context, Result, ensure};
use chrono::{DateTime, Utc};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use super::chain::Draft;
use crate::domain::{
    Millis,
    accountability::{
        lifecycle::{Edition, Ending, Event, Ruling},
        preview::Preview,
    },
    ids::SaleId,
    text::sentence::{Sentence, Wording},
};

/// The words of the `outcome` column. They are part of each record's hash, so they never change.
#[derive(Clone, Copy, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
enum Word {
    Intent,
    AwaitingApproval,
    Refused,
    Approved,
    Overridden,
    Rejected,
    InDoubt,
    Done,
    Failed,
}

/// Distinguishes records whose outcome is `in_doubt`. A record without it is an `Event::Stepped`.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Progress {
    Repeated,
    Partial,
    Unknown,
}

/// How far an action got. It is recorded for actions whose store cannot deduplicate by operation id.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    Committing,
    Committed,
    RolledBack,
}

/// Distinguishes an explicit `null` from a missing field.
fn present<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(input).map(Some)
}

/// `request`, `plan` and `result` have the types of their action, which lies above this layer.
#[serde_with::skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Detail {
    /// The edition of the rules. Records of the first have none.
    pub rules: Option<u32>,
    /// The operation's sales, if it has several.
    pub sales: Option<Vec<SaleId>>,
    pub request: Option<Value>,
    #[serde(deserialize_with = "present")]
    pub plan: Option<Value>,
    pub preview: Option<Preview>,
    pub needs_approval: Option<String>,
    pub emergency: Option<String>,
    pub expires_ms: Option<Millis>,
    pub spooled_at: Option<DateTime<Utc>>,
    /// The hash of the request that a decision is on.
    pub decides: Option<String>,
    pub decision_id: Option<String>,
    pub progress: Option<Progress>,
    pub step: Option<Step>,
    pub summary: Option<String>,
    #[serde(deserialize_with = "present")]
    pub result: Option<Value>,
    #[serde(skip_serializing_if = "Wording::is_empty")]
    pub wording: Wording,
}

impl Detail {
    pub fn summarised(mut self, summary: Sentence) -> Self {
        self.summary = Some(self.wording.keep(summary));
        self
    }

    pub fn waiting_because(mut self, why: Option<Sentence>) -> Self {
        self.needs_approval = why.map(|why| self.wording.keep(why));
        self
    }

    pub fn summary(&self) -> Option<Sentence> {
        self.summary.as_deref().filter(|summary| !summary.is_empty()).map(|summary| self.wording.of(summary))
    }

    pub fn edition(&self) -> Result<Edition> {
        let number = self.rules.unwrap_or(Edition::First as u32);
        Edition::from_repr(number).with_context(|| format!("it follows rules {number}, which need a later Stockroom"))
    }

    /// `null` where the record has none.
    pub fn request(&self) -> &Value {
        self.request.as_ref().unwrap_or(&Value::Null)
    }

    pub fn plan(&self) -> &Value {
        self.plan.as_ref().unwrap_or(&Value::Null)
    }

    pub fn result(&self) -> &Value {
        self.result.as_ref().unwrap_or(&Value::Null)
    }
}

#[derive(Debug, Clone)]
pub struct Entry {
    pub event: Event,
    pub detail: Detail,
}

impl Entry {
    /// Adds to `detail` what the event itself holds.
    pub fn new(event: Event, mut detail: Detail) -> Self {
        detail.rules = Some(Edition::CURRENT as u32);
        let mut is_emergency = false;
        match &event {
            Event::Intent { emergency } => is_emergency = *emergency,
            Event::Spooled => detail.spooled_at = Some(Utc::now()),
            Event::AskedApproval { lasts } => detail.expires_ms = Some(*lasts),
            Event::Decided(ruling, id) => {
                is_emergency = *ruling == Ruling::Overridden;
                detail.decision_id = Some(id.clone());
            }
            Event::Repeated { emergency } => {
                is_emergency = *emergency;
                detail.progress = Some(Progress::Repeated);
            }
            Event::Ended(Ending::Part) => detail.progress = Some(Progress::Partial),
            Event::Ended(Ending::InDoubt) => detail.progress = Some(Progress::Unknown),
            Event::Refused | Event::Stepped | Event::Ended(Ending::Nothing | Ending::All) => {}
        }
        detail.emergency.take_if(|_| !is_emergency);
        Self { event, detail }
    }

    pub(super) fn word(&self) -> &'static str {
        match self.event {
            Event::Intent { .. } | Event::Spooled => Word::Intent,
            Event::AskedApproval { .. } => Word::AwaitingApproval,
            Event::Refused => Word::Refused,
            Event::Decided(Ruling::Approved, _) => Word::Approved,
            Event::Decided(Ruling::Overridden, _) => Word::Overridden,
            Event::Decided(Ruling::Rejected, _) => Word::Rejected,
            Event::Repeated { .. } | Event::Stepped | Event::Ended(Ending::Part | Ending::InDoubt) => Word::InDoubt,
            Event::Ended(Ending::All) => Word::Done,
            Event::Ended(Ending::Nothing) => Word::Failed,
        }
        .into()
    }

    pub fn read(draft: &Draft) -> Result<Self> {
        let word: Word = draft.outcome.parse().ok().context("its outcome is not a known one")?;
        let detail: Detail = serde_json::from_slice(draft.detail.as_bytes()).context("its detail cannot be read")?;
        let emergency = detail.emergency.as_ref().is_some_and(|why| !why.trim().is_empty());
        let decided = |ruling| Event::Decided(ruling, detail.decision_id.clone().unwrap_or_default());
        let event = match word {
            Word::Intent if detail.spooled_at.is_some() => Event::Spooled,
            Word::Intent => Event::Intent { emergency },
            Word::AwaitingApproval => Event::AskedApproval { lasts: detail.expires_ms.unwrap_or(0) },
            Word::Refused => Event::Refused,
            Word::Approved => decided(Ruling::Approved),
            Word::Overridden => {
                ensure!(emergency, "it overrides without a reason");
                decided(Ruling::Overridden)
            }
            Word::Rejected => decided(Ruling::Rejected),
            Word::InDoubt => match detail.progress {
                Some(Progress::Repeated) => Event::Repeated { emergency },
                Some(Progress::Partial) => Event::Ended(Ending::Part),
                Some(Progress::Unknown) => Event::Ended(Ending::InDoubt),
                None => Event::Stepped,
            },
            Word::Done => Event::Ended(Ending::All),
            Word::Failed => Event::Ended(Ending::Nothing),
        };
        Ok(Self { event, detail })
    }
}
