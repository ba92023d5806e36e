//! Implements the read-only queries for native sales, and the fallbacks that use Redis while the ledger is down.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use async_trait::async_trait;

use super::{NativeStores, doctor, observe::NativeWatch, reconcile, trace};
use crate::{
    capabilities::{Archived, Inspectable, Standby, watch::Watch},
    domain::{
        accountability::preview::Preview,
        alerts::policy::Note,
        checks::Check,
        drift::finding::Report,
        ids::{Buyer, SaleId},
        sale::{Sale, labels::Labels, rules::Retired, selection::Scope},
        snapshot::Snapshot,
        stock::open_order::{OpenOrder, OpenOrders},
        text::{self, sentence::sentence},
        trace::Trace,
    },
};

/// A poll that takes longer is given up, and the next starts on another connection.
const POLL_DEADLINE: Duration = Duration::from_secs(8);
const ONE_SHOT_DEADLINE: Duration = Duration::from_secs(5);

fn labelled(sale: Sale) -> (SaleId, Labels) {
    (sale.id, sale.rules.labels)
}

#[async_trait]
impl Inspectable for NativeStores {
    async fn list_sales(&self, archived: Archived) -> Result<Vec<(SaleId, Labels)>> {
        let is_wanted =
            |sale: &Sale| sale.rules.retired.is_none_or(|how| how == Retired::Archived && archived == Archived::Too);
        Ok(self.ledger.every_sale().await?.into_iter().filter(is_wanted).map(labelled).collect())
    }

    async fn require_sale(&self, id: &SaleId) -> Result<()> {
        self.ledger.sale(id).await.map(drop)
    }

    fn watch(self: Arc<Self>) -> Arc<dyn Watch> {
        Arc::new(NativeWatch::new(&self, &Scope::ALL, POLL_DEADLINE))
    }

    async fn snapshot(self: Arc<Self>, scope: &Scope) -> Snapshot {
        NativeWatch::new(&self, scope, ONE_SHOT_DEADLINE).once().await
    }

    async fn check_setup(&self) -> Vec<Check> {
        doctor::examine(self).await
    }

    async fn trace(&self, sale: &SaleId, buyer: &Buyer) -> Result<Trace> {
        trace::find(self, sale, buyer).await
    }

    async fn open_orders(&self, sale: &SaleId) -> Result<OpenOrders> {
        reconcile::open_orders(self, sale).await
    }

    async fn message_body(&self, order: &OpenOrder) -> Result<Option<String>> {
        trace::entry_of(self, order).await?.map(|entry| Ok(serde_json::to_string(&entry)?)).transpose()
    }

    async fn preview_reconcile(&self, sale: &SaleId, preview: Preview) -> Result<Preview> {
        let ledger = self.ledger.sale(sale).await?;
        let sold = text::units(ledger.sum(|book| book.sold));
        let note =
            sentence!("Checks the {sold} sold against the order rows, the journal and Redis. No stock changes.", sold);
        Ok(preview.count(sentence!("total"), Some(ledger.sum(|book| book.allotted)), 0).note(note))
    }

    async fn compare_stores(&self, report: &mut Report) -> Result<()> {
        reconcile::examine(self, &self.ledger.sale(&report.sale).await?.sale, report).await;
        Ok(())
    }
}

#[async_trait]
impl Standby for NativeStores {
    async fn copied_sales(&self) -> Result<Vec<(SaleId, Labels)>> {
        Ok(self.redis.registered_sales().await?.into_iter().map(labelled).collect())
    }

    async fn post_alert_note(&self, note: &Note) -> Result<()> {
        self.redis.post_alert_note(note).await
    }

    async fn note_enrolment(&self) -> Result<()> {
        self.redis.note_enrolment().await
    }

    async fn has_enrolment(&self) -> Result<bool> {
        self.redis.has_enrolment().await
    }
}
