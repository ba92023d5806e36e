//! The config tables of the brokers that only attached systems use.

use serde::Deserialize;

use super::{secret::Secret, stores::check_url};

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct RabbitMq {
    pub url: Secret,
    /// The URL of the management API. Requests log in as the user in `url`.
    pub management: Option<Secret>,
}

impl RabbitMq {
    pub fn check(&self) -> Result<(), String> {
        check_url("[rabbitmq] url", &self.url, &["amqp://", "amqps://"])?;
        self.management.iter().try_for_each(|url| check_url("[rabbitmq] management", url, &["http://", "https://"]))
    }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct RocketMq {
    /// Separated by `;` or `,`.
    pub name_servers: String,
    pub access_key: Option<Secret>,
    pub secret_key: Option<Secret>,
}

impl RocketMq {
    pub fn name_servers(&self) -> impl Iterator<Item = &str> {
        self.name_servers.split([';', ',']).map(str::trim).filter(|address| !address.is_empty())
    }

    pub fn check(&self) -> Result<(), String> {
        match (self.name_servers().next(), self.access_key.is_some() == self.secret_key.is_some()) {
            (None, _) => Err("[rocketmq] name_servers is empty".into()),
            (_, false) => Err("[rocketmq] needs both access_key and secret_key, or neither".into()),
            _ => Ok(()),
        }
    }
}
