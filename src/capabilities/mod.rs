//! The traits that the native and attached systems both implement, so that callers need not know which they have.

pub mod cures;
pub mod prelude;
pub mod stock;
pub mod watch;
pub mod work;

use std::{any::Any, sync::Arc};

use anyhow::Result;
use async_trait::async_trait;
use chrono::Utc;

use self::{
    cures::{EndsLosses, Pausable, Repairable, Replayable},
    stock::{Restockable, Settleable},
    watch::Watch,
};
use crate::{
    domain::{
        accountability::preview::Preview,
        alerts::policy::Note,
        checks::Check,
        deployment::Halt,
        drift::finding::{Occasion, Report},
        ids::{Buyer, SaleId},
        no_answer::NoAnswer,
        sale::{labels::Labels, selection::Scope},
        snapshot::Snapshot,
        stock::open_order::{OpenOrder, OpenOrders},
        text::sentence::Sentence,
        trace::Trace,
    },
    records::audit::{Checkpoint, Rulebook},
};

/// Every system has the capabilities that this trait extends, and may have those that its methods return.
pub trait SaleSystem: Inspectable + Restockable + Pausable + Replayable + Repairable + Any {
    fn guard(&self) -> Option<&dyn Guarded> {
        None
    }

    fn standby(&self) -> Option<&dyn Standby> {
        None
    }

    fn settling(&self) -> Option<&dyn Settleable> {
        None
    }

    fn losses(&self) -> Option<&dyn EndsLosses> {
        None
    }

    /// From now on, watching the system writes nothing to it.
    fn make_read_only(&self) {}
}

/// Whether a list of sales includes the archived ones.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Archived {
    Too,
    No,
}

#[async_trait]
pub trait Inspectable: Send + Sync {
    async fn list_sales(&self, archived: Archived) -> Result<Vec<(SaleId, Labels)>>;
    async fn require_sale(&self, id: &SaleId) -> Result<()>;
    /// Starts a watch of every sale, which reads nothing until it is polled.
    fn watch(self: Arc<Self>) -> Arc<dyn Watch>;
    async fn snapshot(self: Arc<Self>, scope: &Scope) -> Snapshot;
    /// Checks each connection and setting, for `doctor`.
    async fn check_setup(&self) -> Vec<Check>;
    async fn trace(&self, sale: &SaleId, buyer: &Buyer) -> Result<Trace>;
    /// Lists the orders that are not placed, after reading all that bears on them afresh.
    async fn open_orders(&self, sale: &SaleId) -> Result<OpenOrders>;
    /// The same list, as cheaply as it can be had. It uses what a running watch has read.
    async fn latest_orders(&self, sale: &SaleId) -> Result<OpenOrders> {
        self.open_orders(sale).await
    }
    /// The body of a listed order's message, as text. It is `None` if no store holds the message any more.
    async fn message_body(&self, order: &OpenOrder) -> Result<Option<String>>;
    async fn preview_reconcile(&self, sale: &SaleId, preview: Preview) -> Result<Preview>;
    /// Compares the stores, and writes what it finds into the report.
    async fn compare_stores(&self, report: &mut Report) -> Result<()>;

    /// Fails if the sale cannot be looked up. A store that is down makes the report incomplete.
    async fn reconcile(&self, sale: &SaleId, occasion: Occasion) -> Result<Report> {
        let mut report = Report::new(sale.clone(), Utc::now(), occasion);
        match self.compare_stores(&mut report).await {
            Err(error) if error.is::<NoAnswer>() => report.could_not_check(Sentence::of_error(&error)),
            other => other?,
        }
        Ok(report.concluded())
    }
}

/// Uses stamps in the stores to detect a store from another deployment, or a ledger that was rolled back.
#[async_trait]
pub trait Guarded: Sync {
    /// Returns the reason to block all changes, if there is one. With `waits_for_kafka`, a slow Kafka is not skipped.
    async fn find_halt(&self, waits_for_kafka: bool) -> Result<Option<Halt>>;
    /// Checks as `find_halt` does, and then updates the stamps.
    async fn check_and_stamp(&self) -> Result<Option<Halt>>;
    /// The last audit record that another store knows of, if the ledger has lost it.
    async fn lost_audit_record(&self) -> Option<Checkpoint>;

    /// Updates the stamps, and copies the latest audit records to another store.
    async fn copy_audit_records(&self) -> Result<()>;

    /// Puts back the audit records that the ledger has lost. Returns whether there were any to put back.
    async fn restore_audit_records(&self, rulebook: Rulebook) -> Result<bool>;
}

/// Another store keeps copies of what urgent actions need while the ledger is down.
#[async_trait]
pub trait Standby: Sync {
    async fn copied_sales(&self) -> Result<Vec<(SaleId, Labels)>>;
    async fn post_alert_note(&self, note: &Note) -> Result<()>;
    async fn note_enrolment(&self) -> Result<()>;
    async fn has_enrolment(&self) -> Result<bool>;
}
