//! Implements `Inspectable` for an attached system.

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;

use super::{AttachedStores, collect::now, model::Aim, observe::AttachedWatch, trace};
use crate::{
    capabilities::{Archived, Inspectable, watch::Watch},
    domain::{
        Millis,
        accountability::preview::Preview,
        checks::Check,
        drift::finding::Report,
        ids::{Buyer, SaleId},
        sale::{labels::Labels, selection::Scope},
        snapshot::{Snapshot, offer::Offer},
        stock::open_order::{OpenOrder, OpenOrders},
        text::{self, language::tr, sentence::sentence},
        trace::Trace,
    },
};

impl AttachedStores {
    fn list_orders(&self, id: &SaleId, since: Option<Millis>) -> OpenOrders {
        let model = self.model.lock();
        let at = now();
        let mut unread: Vec<String> = model.assess(id, since, at).doubts.iter().map(ToString::to_string).collect();
        if !self.config.offers().contains(&Offer::Lost) {
            unread
                .push(tr!("orders cannot be named: map [attach.ledger] placed, and a queue's order or Redis's buyers"));
        }
        OpenOrders { orders: model.advised_orders(id, at), unread, listed_at: text::time(at), ..OpenOrders::default() }
    }

    async fn examine_orders(&self, id: &SaleId, aim: Aim) -> Result<OpenOrders> {
        self.sale(id).await?;
        let since = self.examine(std::slice::from_ref(id), aim, self.deadline()).await?;
        Ok(self.list_orders(id, Some(since)))
    }
}

#[async_trait]
impl Inspectable for AttachedStores {
    async fn list_sales(&self, _: Archived) -> Result<Vec<(SaleId, Labels)>> {
        Ok(self.sales().await?.into_iter().map(|sale| (sale.id, sale.labels)).collect())
    }

    async fn require_sale(&self, id: &SaleId) -> Result<()> {
        self.sale(id).await.map(drop)
    }

    fn watch(self: Arc<Self>) -> Arc<dyn Watch> {
        Arc::new(AttachedWatch::new(self))
    }

    async fn snapshot(self: Arc<Self>, scope: &Scope) -> Snapshot {
        AttachedWatch::new(self).once(scope).await
    }

    async fn check_setup(&self) -> Vec<Check> {
        self.check_mappings().await
    }

    async fn trace(&self, sale: &SaleId, buyer: &Buyer) -> Result<Trace> {
        Ok(trace::trace(sale, buyer, &self.whereabouts(sale, buyer.as_str()).await?))
    }

    async fn open_orders(&self, id: &SaleId) -> Result<OpenOrders> {
        self.examine_orders(id, Aim::Listing).await
    }

    async fn latest_orders(&self, id: &SaleId) -> Result<OpenOrders> {
        if self.is_collecting() { Ok(self.list_orders(id, None)) } else { self.examine_orders(id, Aim::Audit).await }
    }

    async fn message_body(&self, order: &OpenOrder) -> Result<Option<String>> {
        let Some((position, digest)) = self.model.lock().message_of(order) else { return Ok(None) };
        Ok(self.fetch_message(&position, digest).await?.map(|message| message.shown()))
    }

    async fn preview_reconcile(&self, _: &SaleId, preview: Preview) -> Result<Preview> {
        Ok(preview
            .note(sentence!("Compares the stocks, the buyers and the messages with the ledger. No stock changes.")))
    }

    async fn compare_stores(&self, report: &mut Report) -> Result<()> {
        self.examine_for_report(report).await
    }
}
