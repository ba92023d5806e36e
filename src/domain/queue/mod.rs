//! A queue's lag, and how it moves.

pub mod lag;
pub mod marks;
pub mod trend;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Broker {
    #[default]
    Kafka,
    Stream,
    RocketMq,
    RabbitMq,
}
