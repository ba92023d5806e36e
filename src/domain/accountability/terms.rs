//! What an action declares about itself, which is all that the rules of an operation know of it.

use super::rank::Rank;
use crate::domain::{Units, ids::SaleId};

/// Who may ask for an action.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Entitled {
    AtLeast(Rank),
    /// The keeper may also run it automatically.
    OrKeeper(Rank),
    /// The person with the signer duty may also run it.
    OrSigner(Rank),
}

/// What becomes of an action while the ledger is down.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Urgency {
    NeedsLedger,
    /// It runs with the roles that this machine last saw, and its records are spooled.
    Urgent,
    /// It only makes things safer, so it also goes ahead where the team is unknown.
    Protective,
}

/// Something about an action that the team may have set a threshold on.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Trigger {
    Restock(SaleId, Units),
    /// The stock of a new sale. It counts as a restock.
    Stocking(SaleId, Units),
    Withdrawal(SaleId, Units),
    Repair,
    Loosening,
    /// It changes who must agree, or to what.
    TeamChange,
}

/// Credits that an operation may put in the ledger. `audit verify` reports any other credit.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Allowance {
    Restock(SaleId, Units),
    WarmUp(SaleId, Units),
    /// A repair's load, whose units are a recount and add no stock.
    Recount(SaleId),
    /// A recovery may credit any sale with its loads and with the credits that it found in the journals.
    Recovery,
}

/// What the rules need to know about one request and its plan.
#[derive(Debug, Clone, PartialEq)]
pub struct Terms {
    pub action: &'static str,
    pub sales: Vec<SaleId>,
    pub role: Entitled,
    pub urgency: Urgency,
    pub triggers: Vec<Trigger>,
    pub credits: Vec<Allowance>,
}

impl Trigger {
    /// The units that these triggers put on sale or take off it.
    pub fn units_in(triggers: &[Self]) -> Units {
        let units = triggers.iter().map(|trigger| match trigger {
            Self::Restock(_, units) | Self::Stocking(_, units) | Self::Withdrawal(_, units) => *units,
            _ => 0,
        });
        units.fold(0, Units::saturating_add)
    }
}

impl Terms {
    /// Whether its units count towards a threshold.
    pub fn moves_units(&self) -> bool {
        self.triggers
            .iter()
            .any(|trigger| matches!(trigger, Trigger::Restock(..) | Trigger::Stocking(..) | Trigger::Withdrawal(..)))
    }
}
