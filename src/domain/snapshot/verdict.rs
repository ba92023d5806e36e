//! The severity and cause of the current problem.

use serde::{Deserialize, Serialize};

use super::alert::{Alert, AlertState, Level};
use crate::domain::{
    drift::finding::{Cure, Finding, Verdict},
    ids::SaleId,
    snapshot::SaleView,
    text,
    text::language::{phrase, say},
};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tone {
    Ok,
    #[default]
    Unknown,
    Warning,
    Critical,
}

impl From<Verdict> for Tone {
    fn from(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Balanced => Self::Ok,
            Verdict::Drift => Self::Critical,
            Verdict::Incomplete => Self::Unknown,
        }
    }
}

impl From<Level> for Tone {
    fn from(level: Level) -> Self {
        if level == Level::Critical { Self::Critical } else { Self::Warning }
    }
}

impl Tone {
    pub fn of(alert: &Alert) -> Self {
        match alert.state {
            AlertState::Ok | AlertState::Pending => Self::Ok,
            AlertState::Unknown => Self::Unknown,
            AlertState::Firing => alert.level.into(),
        }
    }

    pub fn word(self) -> &'static str {
        say(match self {
            Self::Ok => phrase!("OK"),
            Self::Unknown => phrase!("WAIT"),
            Self::Warning => phrase!("WARN"),
            Self::Critical => phrase!("CRIT"),
        })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Cause {
    LedgerWentBack,
    ForeignStore,
    Undecided,
    TopicRecreated,
    RoleFailing,
    ProcessFrozen,
    TeamInDoubt,
    Oversold,
    RedisEdited,
    RedisLostData,
    Drift,
    SourceDown,
    LostMessages,
    PrimaryChanged,
    RelayDown,
    WritersStopped,
    WritersSlow,
    SlowLedger,
    Redelivery,
    StuckPartition,
    HotPartition,
    StrandedStock,
    LowBucket,
    KeeperBehind,
    Unfinished,
    SetAside,
    OutboxBehind,
    ChangesUnpublished,
    DeadLetters,
    InDoubt,
    WatchStopped,
    DeliveryFailed,
    StockMissing,
    PauseBroken,
    NotSelling,
    NotBooking,
    Blind,
    Unclear,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Diagnosis {
    pub tone: Tone,
    /// None while nothing is known to be wrong.
    pub cause: Option<Cause>,
    pub sale: Option<SaleId>,
    /// The affected sales, if there are several. `sale` is then the worst of them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sales: Vec<SaleId>,
    pub text: String,
    pub action: Option<Cure>,
    /// The action is `repair --free`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub free: bool,
}

impl Diagnosis {
    pub fn warning(cause: Cause, text: String) -> Self {
        Self { tone: Tone::Warning, cause: Some(cause), text, ..Self::default() }
    }

    pub fn critical(cause: Cause, text: String) -> Self {
        Self { tone: Tone::Critical, ..Self::warning(cause, text) }
    }

    pub fn cured_by(self, cure: Cure) -> Self {
        Self { action: Some(cure), ..self }
    }

    /// A finding's cause and its advice.
    pub fn of_finding(cause: Cause, finding: &Finding) -> Self {
        let action = Some(finding.action).filter(|cure| *cure != Cure::ByHand);
        Self {
            action,
            free: finding.free,
            ..Self::critical(cause, format!("{} {}", finding.cause(), finding.remedy()))
        }
    }

    /// Attaches the diagnosis to these sales, worst first. Its text must already give their totals.
    pub fn about_all(self, sales: &[&SaleView]) -> Self {
        match sales {
            [] => self,
            [only] => self.about(&only.id),
            [worst, ..] => Self {
                sale: Some(worst.id.clone()),
                sales: sales.iter().map(|sale| sale.id.clone()).collect(),
                text: format!("{}: {}", text::sales(sales.len()), self.text),
                ..self
            },
        }
    }

    pub fn about(self, sale: &SaleId) -> Self {
        Self { sale: Some(sale.clone()), text: format!("{sale}: {}", self.text), ..self }
    }
}
