//! Implements `reconcile` and the sign-off of findings for one attached sale.

use anyhow::Result;
use async_trait::async_trait;

use super::{
    AttachedStores,
    collect::now,
    figures::failures,
    model::{Aim, STALLED_AFTER, notes::Ending, oversold},
};
use crate::{
    capabilities::cures::EndsLosses,
    domain::{
        drift::finding::{Report, Statement},
        ids::SaleId,
        text::{self, count, sentence::sentence},
    },
};

impl AttachedStores {
    /// Fails if the sale cannot be looked up.
    pub(super) async fn examine_for_report(&self, report: &mut Report) -> Result<()> {
        report.estimate = true;
        let sale = self.sale(&report.sale).await?;
        let asked_at = now();
        let since = report.checked(self.examine(std::slice::from_ref(&sale.id), Aim::Audit, self.deadline()).await);
        let assessment = self.model.lock().assess(&sale.id, Some(since.unwrap_or(asked_at)), now());
        let redis = report.checked(self.sale_in_redis(&sale).await);
        let sql =
            self.ledger_figures.lock().get(&sale.id).filter(|_| since.is_some()).map(|reading| reading.figures.clone());
        let ledger = sql.clone().unwrap_or_default().observed(redis.as_ref());
        let queues = self.queues(None).await;

        report.findings.extend(oversold(redis.as_ref().map(|redis| redis.observed()).as_ref(), &ledger));
        report.findings.extend(assessment.drift.into_iter().chain(assessment.losses));
        let is_explained = assessment.stock_missing.is_some();
        let redis = redis.as_ref().filter(|redis| !is_explained || redis.observed().missing.is_none());
        failures(redis, sql.as_ref(), &queues)
            .into_iter()
            .chain(assessment.doubts)
            .for_each(|why| report.could_not_check(why));
        let compares_buyers = self.config.compares_buyers() && self.config.ledger.buyers.is_some();
        if !self.config.has_ledger_stock() && !compares_buyers && self.config.ledger.placed.is_none() {
            report.could_not_check(sentence!(
                "there is nothing to compare Redis with: map [attach.ledger] stock, or total and sold, or buyers"
            ));
        }
        assessment.evidence.into_iter().for_each(|evidence| report.add_evidence(evidence));
        for (index, queue) in queues.iter().enumerate() {
            let name = &queue.name;
            if let Some(span) = queue.stalled_ms.filter(|stalled| *stalled >= STALLED_AFTER).map(text::span) {
                let n = text::figure(queue.backlog());
                report.could_not_check(sentence!(
                    "the consumers of {name} have finished nothing for {span}, with {n} waiting",
                    name,
                    span,
                    n
                ));
            }
            if let Some(n @ 1..) = self.model.lock().unreadable(index) {
                report.add_evidence(sentence!("messages in {name} that could not be read: {n}", name, n = count(n)));
            }
        }
        report.statement = ledger.total.zip(ledger.sold).map(|(total, sold)| Statement {
            total,
            sold,
            unsold: total - sold,
            refunded: None,
            written_off: None,
            paid: None,
            unpaid: None,
            refused_orders: None,
        });
        report.estimate = !assessment.is_proved;
        report.to_prove = self.config.lacks_for_proof().filter(|_| report.estimate).map(Into::into);
        Ok(())
    }
}

#[async_trait]
impl EndsLosses for AttachedStores {
    async fn sign_off(&self, id: &SaleId, orders: &[String], buyers: &[String], ends: bool) -> Result<usize> {
        self.sync_notes().await;
        let lost = self.model.lock().lost_among(id, orders, buyers);
        if ends && !lost.is_empty() {
            self.model.lock().end(id, &lost, Ending::SignedOff, now());
            anyhow::ensure!(self.save_notes().await, super::cures::unsaved());
        }
        Ok(lost.len())
    }
}
