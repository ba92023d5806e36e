//! What the journal and an examination amount to, as findings.

use std::collections::BTreeSet;

use super::{examination::Examined, journal::Outstanding};
use crate::{
    attached::estimate::{Scope, by_hand},
    config::attach::Attach,
    domain::{
        Units,
        drift::finding::{Cure, Finding, Origin},
        text::{
            self, count,
            sentence::{Sentence, sentence},
        },
    },
};

/// All that is exactly known of one sale.
#[derive(Debug, Clone, Default)]
pub struct Exact {
    /// `None` if no message is followed, or the journal has not caught up.
    pub outstanding: Option<Outstanding>,
    pub examined: Option<Examined>,
}

impl Exact {
    /// The lost orders that can be sent again, as buyers and units.
    pub fn resendable(&self) -> impl Iterator<Item = (&str, Units)> {
        let lost = self.outstanding.iter().flat_map(|outstanding| &outstanding.lost);
        lost.filter(|(_, (_, open))| !open.is_gone).map(|(buyer, (_, open))| (buyer.as_str(), open.order.units))
    }

    /// Buyers who have no row and no message: it was never sent, or the queue has deleted it.
    pub fn unsent(&self) -> BTreeSet<&str> {
        let lost = self.outstanding.iter().flat_map(|outstanding| &outstanding.lost);
        let gone = lost.filter(|(_, (_, open))| open.is_gone).map(|(buyer, _)| buyer.as_str());
        gone.chain(self.examined.iter().flat_map(|examined| &examined.unsent).map(String::as_str)).collect()
    }

    pub fn is_unsent_certain(&self) -> bool {
        self.examined.as_ref().is_none_or(|examined| examined.unsent.is_empty() || examined.is_unsent_certain)
    }

    pub fn has_verdict_on_stock(&self) -> bool {
        self.examined.as_ref().is_some_and(|examined| examined.excess.is_some())
    }

    /// Whether its verdict on the stock is proved.
    pub fn is_proved(&self) -> bool {
        let is_proved =
            |examined: &Examined| examined.excess.is_some_and(|excess| excess.is_proved) && examined.unexplained == 0;
        self.examined.as_ref().is_some_and(is_proved) && self.is_unsent_certain()
    }

    /// There was no time to wait for every order that has no row.
    pub fn is_cut_short(&self) -> bool {
        self.outstanding.as_ref().is_some_and(|outstanding| outstanding.is_cut_short)
            || self.examined.as_ref().is_some_and(|examined| examined.is_cut_short)
    }

    /// Why it cannot say that all is well.
    pub fn doubts(&self) -> impl Iterator<Item = Sentence> {
        let is_undecided = self.examined.as_ref().is_some_and(|examined| examined.is_undecided);
        let doubts = [
            self.is_cut_short().then(|| sentence!("some orders have no row, and it is too early to call them lost")),
            is_undecided.then(|| sentence!("the stores differ, and their readings do not agree yet")),
        ];
        doubts.into_iter().flatten()
    }

    pub fn lost(&self) -> i64 {
        (self.resendable().count() + self.unsent().len()) as i64
    }

    pub fn scope(&self) -> Scope {
        let is_clean = || self.lost() == 0 && self.stock_finding().is_none();
        match self.has_verdict_on_stock() {
            true if is_clean() => Scope::BucketsAndBooks,
            false if is_clean() => Scope::Everything,
            _ => Scope::Books,
        }
    }

    pub fn lost_findings(&self, config: &Attach) -> Vec<Finding> {
        let mut findings = Vec::new();
        let (buyers, units): (Vec<&str>, Vec<Units>) = self.resendable().unzip();
        if !buyers.is_empty() {
            let cause = sentence!(
                "Accepted orders whose messages the consumer finished, and that have no row: {n}.",
                n = count(buyers.len() as i64)
            );
            let finding = Finding::new(Origin::LostMessages, 0, -units.iter().sum::<Units>(), cause)
                .in_bucket(None)
                .naming(buyers);
            findings.push(
                finding.cured_by(Cure::Replay, sentence!("Run replay, which sends exactly those messages again.")),
            );
        }
        let unsent = self.unsent();
        if !unsent.is_empty() {
            let n = count(unsent.len() as i64);
            // Otherwise their units are not known, and are part of the difference in stock.
            let units =
                if config.counts_by_buyers() || !self.has_verdict_on_stock() { unsent.len() as Units } else { 0 };
            let check = sentence!("Check these buyers' orders in the sale's own system.");
            let finding = match (self.is_unsent_certain(), config.lacks_for_proof()) {
                (false, _) => {
                    let cause = sentence!(
                        "Estimate: buyers in Redis who have no row, though the queue seems to be past them: {n}.",
                        n
                    );
                    by_hand(None, -units, cause, check)
                }
                (true, lacking) => {
                    let cause = sentence!("Buyers in Redis who have no row and no message: {n}.", n);
                    let finding = Finding::new(Origin::LostMessages, 0, -units, cause).in_bucket(None);
                    match lacking {
                        None => finding.cured_by(
                            Cure::Repair,
                            sentence!("Run repair, which frees them to order again and puts their units back."),
                        ),
                        Some(_) => finding.cured_by(Cure::ByHand, check),
                    }
                }
            };
            findings.push(finding.naming(unsent));
        }
        findings
    }

    pub fn unexplained_finding(&self) -> Option<Finding> {
        let unexplained = Some(self.examined.as_ref()?.unexplained).filter(|unexplained| *unexplained > 0)?;
        let cause =
            sentence!("Estimate: {n} more buyers have no row than the queues have messages.", n = count(unexplained));
        Some(by_hand(None, -unexplained, cause, sentence!("They can be named once the queue has passed them.")))
    }

    pub fn stock_finding(&self) -> Option<Finding> {
        let excess = self.examined.as_ref()?.excess.filter(|excess| excess.units != 0)?;
        let units = text::units(excess.units.abs());
        let cause = match excess.units > 0 {
            true => sentence!(
                "Redis holds {units} more than the ledger allows, with every order on its way counted.",
                units
            ),
            false => sentence!(
                "Redis holds {units} less than the ledger allows, with every order on its way counted.",
                units
            ),
        };
        Some(match excess.is_proved {
            true => Finding::new(Origin::RedisEdited, 0, excess.units, cause)
                .in_bucket(None)
                .cured_by(Cure::Repair, sentence!("Run repair, which changes Redis by that much.")),
            false => {
                let remedy =
                    sentence!("The readings differ a little under this load. Pause the sale for an exact figure.");
                by_hand(None, excess.units, sentence!("Estimate: {cause}", cause), remedy)
            }
        })
    }
}
