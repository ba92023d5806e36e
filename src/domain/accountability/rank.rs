//! The roles that an operator can have.

use serde::{Deserialize, Serialize};

use crate::domain::text::sentence::{Sentence, sentence};

/// An operator's role. Each includes those before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::EnumString)]
#[serde(rename_all = "snake_case")]
#[strum(ascii_case_insensitive)]
pub enum Rank {
    Viewer,
    Operator,
    Approver,
    Admin,
}

impl Rank {
    pub fn name(self) -> Sentence {
        match self {
            Self::Viewer => sentence!("viewer"),
            Self::Operator => sentence!("operator"),
            Self::Approver => sentence!("approver"),
            Self::Admin => sentence!("admin"),
        }
    }
}
