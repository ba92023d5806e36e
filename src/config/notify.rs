//! The `[[notify]]` tables: where `watch` sends alerts.

use std::time::Duration;

use serde::{Deserialize, Deserializer, de::Error};

use super::secret::Secret;
use crate::domain::snapshot::Level;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, strum::EnumString, strum::IntoStaticStr)]
#[serde(try_from = "String")]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Service {
    Slack,
    Feishu,
    DingTalk,
    WeCom,
    Alertmanager,
    Webhook,
}

impl TryFrom<String> for Service {
    type Error = &'static str;

    fn try_from(typed: String) -> Result<Self, Self::Error> {
        typed.trim().parse().map_err(|_| "the kinds are slack, feishu, dingtalk, wecom, alertmanager and webhook")
    }
}

/// A webhook URL. It contains the token that lets anyone post, so no message may quote it.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "Secret")]
pub struct WebhookUrl(pub Secret);

impl TryFrom<Secret> for WebhookUrl {
    type Error = &'static str;

    fn try_from(url: Secret) -> Result<Self, Self::Error> {
        let is_web = url::Url::parse(url.expose()).is_ok_and(|url| ["http", "https"].contains(&url.scheme()));
        is_web.then_some(Self(url)).ok_or("a [[notify]] url must start with https:// or http://")
    }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct Destination {
    pub kind: Service,
    pub url: WebhookUrl,
    name: Option<String>,
    /// For Feishu's and DingTalk's signatures.
    pub secret: Option<Secret>,
    /// The lowest alert level that is sent to this destination.
    pub level: Option<Level>,
    /// If given, only the alerts of these owners are sent there.
    #[serde(default)]
    pub owners: Vec<String>,
    /// How often an alert that is still firing is sent again.
    #[serde(default, with = "humantime_serde")]
    pub repeat: Option<Duration>,
}

impl Destination {
    pub fn serves(&self, owner: Option<&str>) -> bool {
        self.owners.is_empty()
            || owner.is_some_and(|owner| self.owners.iter().any(|own| own.trim().eq_ignore_ascii_case(owner)))
    }

    pub fn name(&self) -> &str {
        self.name.as_deref().unwrap_or(self.kind.into())
    }
}

pub fn destinations<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<Destination>, D::Error> {
    let all = Vec::<Destination>::deserialize(input)?;
    for (index, destination) in all.iter().enumerate() {
        let name = destination.name();
        if all[..index].iter().any(|earlier| earlier.name() == name) {
            return Err(D::Error::custom(format!("two [[notify]] tables are called {name}: give each a name")));
        }
        if destination.secret.is_some() && ![Service::Feishu, Service::DingTalk].contains(&destination.kind) {
            return Err(D::Error::custom(format!("[[notify]] {name}: only feishu and dingtalk take a secret")));
        }
    }
    Ok(all)
}
