//! The errors for a store that does not answer (as opposed to refusing), and for a write whose outcome is unknown.

use super::text::sentence::Sentence;

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
pub enum Store {
    Redis,
    Kafka,
    #[strum(to_string = "RocketMQ")]
    RocketMq,
    #[strum(to_string = "RabbitMQ")]
    RabbitMq,
    /// The database that holds Stockroom's own tables.
    #[strum(to_string = "the ledger")]
    Ledger,
    #[strum(to_string = "the ledger")]
    AttachedLedger,
}

#[derive(Debug, Clone, thiserror::Error)]
#[error("{store} at {address} cannot be reached: {cause}")]
pub struct NoAnswer {
    pub store: Store,
    address: String,
    cause: String,
    /// The request may have gone out, so a write may have happened.
    pub was_sent: bool,
}

impl NoAnswer {
    pub fn new(store: Store, address: &str, cause: impl ToString) -> Self {
        Self { store, address: address.into(), cause: cause.to_string(), was_sent: true }
    }

    pub fn while_connecting(self) -> Self {
        Self { was_sent: false, ..self }
    }

    pub fn is_from(store: Store, error: &anyhow::Error) -> bool {
        error.downcast_ref::<Self>().is_some_and(|silence| silence.store == store)
    }
}

/// A change stopped where nobody can tell whether it took effect.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct InDoubt(pub Sentence);
