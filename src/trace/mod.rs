//! Follows one buyer's order through the three stores.

mod attached;
mod native;

use anyhow::Result;
use serde::Serialize;

use crate::{
    domain::{
        BucketNo,
        ids::{Buyer, SaleId},
        stock::order::{Order, OrderStatus},
    },
    stores::{Stores, System},
};

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Trace {
    pub sale: SaleId,
    pub buyer: Buyer,
    pub bucket: BucketNo,
    pub order_id: Option<String>,
    /// None if no store that could be read knows of an order.
    pub status: Option<OrderStatus>,
    pub answer: String,
    pub redis: String,
    pub queue: String,
    #[serde(skip)]
    pub queue_name: &'static str,
    pub ledger: String,
    /// All of the buyer's orders in the ledger, oldest first.
    pub orders: Vec<Order>,
}

pub async fn find(stores: &Stores, sale: &SaleId, wanted: &Buyer) -> Result<Trace> {
    match &stores.system {
        System::Native(stores) => native::find(stores, sale, wanted).await,
        System::Attached(stores) => {
            Ok(attached::trace(sale, wanted, &stores.whereabouts(sale, wanted.as_str()).await?))
        }
    }
}
