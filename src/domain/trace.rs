//! What each of the three stores knows of one buyer's order.

use serde::Serialize;

use super::{
    BucketNo,
    ids::{Buyer, SaleId},
    stock::order::{Order, OrderStatus},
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
