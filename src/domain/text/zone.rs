//! The zone of a time that does not name one.

use std::{fmt, str::FromStr};

use anyhow::{Context, Result};
use chrono::{DateTime, FixedOffset, Local, NaiveDateTime, Utc};
use chrono_tz::{TZ_VARIANTS, Tz};
use serde_with::{DeserializeFromStr, SerializeDisplay};

use crate::domain::{Millis, text::sentence::sentence};

#[derive(Debug, Clone, Copy, Default, PartialEq, SerializeDisplay, DeserializeFromStr)]
pub enum Zone {
    #[default]
    OfThisMachine,
    Named(Tz),
    Offset(FixedOffset),
}

const LOCAL: &str = "local";

impl Zone {
    pub fn instant(self, clock: NaiveDateTime) -> Result<Millis> {
        let at = match self {
            Self::OfThisMachine => clock.and_local_timezone(Local).single().map(|at| at.timestamp_millis()),
            Self::Named(zone) => clock.and_local_timezone(zone).single().map(|at| at.timestamp_millis()),
            Self::Offset(zone) => clock.and_local_timezone(zone).single().map(|at| at.timestamp_millis()),
        };
        at.context(sentence!("the clocks change at that time: add its offset, such as +01:00"))
    }

    pub fn clock(self, at: DateTime<Utc>) -> DateTime<FixedOffset> {
        match self {
            Self::OfThisMachine => at.with_timezone(&Local).fixed_offset(),
            Self::Named(zone) => at.with_timezone(&zone).fixed_offset(),
            Self::Offset(zone) => at.with_timezone(&zone),
        }
    }

    /// With its offset at that time, as in `Asia/Shanghai, UTC+08:00`.
    pub fn name_at(self, at: DateTime<Utc>) -> String {
        let name = match self {
            Self::OfThisMachine => std::env::var("TZ").ok().or(iana_time_zone::get_timezone().ok()),
            Self::Named(zone) => Some(zone.name().into()),
            Self::Offset(_) => None,
        };
        format!("{}UTC{}", name.map(|name| name + ", ").unwrap_or_default(), self.clock(at).offset())
    }
}

impl FromStr for Zone {
    type Err = anyhow::Error;

    fn from_str(typed: &str) -> Result<Self> {
        let typed = typed.trim();
        let named = TZ_VARIANTS.into_iter().find(|zone| zone.name().eq_ignore_ascii_case(typed)).map(Self::Named);
        let zone = named.or(typed.parse().ok().map(Self::Offset)).or((typed == LOCAL).then_some(Self::OfThisMachine));
        zone.with_context(|| sentence!("{typed} is not a zone: write one such as Asia/Shanghai or +08:00", typed))
    }
}

impl fmt::Display for Zone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OfThisMachine => f.write_str(LOCAL),
            Self::Named(zone) => zone.fmt(f),
            Self::Offset(zone) => zone.fmt(f),
        }
    }
}
