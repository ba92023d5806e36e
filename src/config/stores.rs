//! The config tables that say where the three stores are.

use std::{borrow::Cow, collections::BTreeMap};

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use sha2::{Digest, Sha256};

use super::{dialect::Dialect, secret::Secret};

pub const STAMP_GROUP_ENDING: &str = ".deployment";

/// Whether the URL has a misplaced `@`. An `@` is allowed in the value of the `user` or `password` parameter.
fn has_stray_at(url: &url::Url) -> bool {
    let is_stray = |(key, value): (Cow<'_, str>, Cow<'_, str>)| {
        key.contains('@') || (value.contains('@') && !["user", "password"].contains(&key.as_ref()))
    };
    url.path().contains('@') || url.fragment().is_some_and(|rest| rest.contains('@')) || url.query_pairs().any(is_stray)
}

pub(super) fn check_url(key: &str, url: &Secret, schemes: &[&str]) -> Result<(), String> {
    let text = url.expose();
    if !schemes.iter().any(|scheme| text.to_ascii_lowercase().starts_with(scheme)) {
        return Err(format!("{key} must start with {}", schemes.join(" or ")));
    }
    let escape = "in a password, write @ / ? # as %40 %2F %3F %23";
    match url::Url::parse(text) {
        _ if text.starts_with("sqlite:") => Ok(()),
        // An unescaped / ? or # ends the host early, and part of the password would be shown as the host.
        Ok(url) if has_stray_at(&url) => Err(format!("{key} is ambiguous: {escape}")),
        Ok(_) => Ok(()),
        Err(error) => Err(format!("{key} is not a URL ({error}); {escape}")),
    }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "RedisTable")]
pub struct Redis {
    pub topology: Topology,
    /// The number of replicas that must acknowledge a deduction before the buyer gets an answer.
    pub wait_replicas: u32,
    /// What every key begins with, before a colon.
    pub prefix: String,
}

#[derive(Debug, Clone)]
pub enum Topology {
    Standalone(Secret),
    Cluster(Vec<Secret>),
    Sentinel(Sentinel),
}

/// The sentinels' own credentials are in their URLs. The other keys are for the primary.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sentinel {
    pub urls: Vec<Secret>,
    pub name: String,
    pub username: Option<String>,
    pub password: Option<Secret>,
    #[serde(default)]
    pub tls: bool,
    #[serde(default)]
    pub db: i64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
struct RedisTable {
    url: Option<Secret>,
    cluster: Option<Vec<Secret>>,
    sentinel: Option<Sentinel>,
    #[serde(default)]
    wait_replicas: u32,
    prefix: Option<String>,
}

impl Topology {
    pub fn urls(&self) -> &[Secret] {
        match self {
            Self::Standalone(url) => std::slice::from_ref(url),
            Self::Cluster(urls) | Self::Sentinel(Sentinel { urls, .. }) => urls,
        }
    }
}

impl TryFrom<RedisTable> for Redis {
    type Error = String;

    fn try_from(table: RedisTable) -> Result<Self, String> {
        let topology = match (table.url, table.cluster, table.sentinel) {
            (Some(url), None, None) => Topology::Standalone(url),
            (None, Some(urls), None) if !urls.is_empty() => Topology::Cluster(urls),
            (None, None, Some(sentinel)) if !sentinel.urls.is_empty() => Topology::Sentinel(sentinel),
            _ => return Err("[redis] needs exactly one of url, cluster and [redis.sentinel], with a URL in it".into()),
        };
        for url in topology.urls() {
            check_url("a Redis URL", url, &["redis://", "rediss://", "redis+unix://"])?;
        }
        let prefix = table.prefix.as_deref().unwrap_or("stockroom").trim_end_matches(':');
        // A brace would become every key's hash tag, and a wildcard would widen an ACL.
        if !(1..=64).contains(&prefix.len()) || !prefix.chars().all(|c| c.is_ascii_alphanumeric() || "_-.:".contains(c))
        {
            return Err("[redis] prefix must be 1 to 64 letters, digits and _ - . :".into());
        }
        Ok(Self { topology, wait_replicas: table.wait_replicas, prefix: prefix.into() })
    }
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(try_from = "LedgerTable")]
pub struct Ledger(Vec<DatabaseUrl>);

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
struct LedgerTable {
    url: Option<DatabaseUrl>,
    /// The shards of an attached system.
    urls: Option<Vec<DatabaseUrl>>,
    /// The password as plain text. It needs no URL escaping.
    password: Option<Secret>,
}

impl TryFrom<LedgerTable> for Ledger {
    type Error = &'static str;

    fn try_from(table: LedgerTable) -> Result<Self, Self::Error> {
        let urls = match (table.url, table.urls) {
            (Some(url), None) => vec![url],
            (None, Some(urls)) => urls,
            _ => return Err("[ledger] needs exactly one of url and urls"),
        };
        let Some(password) = table.password else { return Ok(Self(urls)) };
        let urls: Option<Vec<DatabaseUrl>> = urls.iter().map(|url| url.with_password(&password)).collect();
        urls.map(Self).ok_or("[ledger] password needs a URL with a host")
    }
}

impl Ledger {
    pub fn all(&self) -> &[DatabaseUrl] {
        &self.0
    }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "Secret")]
pub struct DatabaseUrl(pub Secret);

impl DatabaseUrl {
    fn with_password(&self, password: &Secret) -> Option<Self> {
        let mut url = url::Url::parse(self.0.expose()).ok().filter(|url| url.scheme() != "sqlite")?;
        url.set_password(Some(&utf8_percent_encode(password.expose(), NON_ALPHANUMERIC).to_string())).ok()?;
        Some(Self(String::from(url).into()))
    }

    pub fn dialect(&self) -> Dialect {
        Dialect::of(self.0.expose().split(':').next().unwrap_or_default())
    }

    /// An id of the database for use in file names. It does not depend on the user or the working directory.
    pub fn tag(&self) -> String {
        let place = match url::Url::parse(self.0.expose()) {
            Ok(url) if url.scheme() != "sqlite" => self.0.address() + url.path(),
            _ => std::path::absolute(self.0.address()).unwrap_or_default().display().to_string(),
        };
        hex::encode(&Sha256::digest(place)[..8])
    }
}

impl TryFrom<Secret> for DatabaseUrl {
    type Error = String;

    fn try_from(url: Secret) -> Result<Self, String> {
        let url = url.expose().strip_prefix("jdbc:").map_or(url.clone(), |plain| plain.to_owned().into());
        let schemes = ["mysql://", "mariadb://", "postgres://", "postgresql://", "sqlite:"];
        check_url("the database URL", &url, &schemes).map(|()| Self(url))
    }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct Kafka {
    pub brokers: String,
    #[serde(default = "default_topic")]
    pub topic: String,
    #[serde(default = "default_group")]
    pub group: String,
    /// Empty to publish no changes.
    changes_topic: Option<String>,
    /// The number of partitions that `init` gives the topics that it creates.
    #[serde(default = "default_partitions")]
    pub partitions: std::num::NonZeroU16,
    pub replication: Option<std::num::NonZeroU16>,
    #[serde(default)]
    properties: BTreeMap<String, Property>,
}

/// TOML reads an unquoted `sasl.username` as nested tables, which must mean the same as the quoted key.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "toml::Value")]
enum Property {
    Value(Secret),
    Nested(BTreeMap<String, Property>),
}

impl TryFrom<toml::Value> for Property {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        let nested = value.as_table().is_some_and(|table| !table.contains_key("env") && !table.contains_key("file"));
        let property = if nested { value.try_into().map(Self::Nested) } else { value.try_into().map(Self::Value) };
        property.map_err(|error: toml::de::Error| error.message().to_owned())
    }
}

impl Default for Kafka {
    fn default() -> Self {
        let topic = default_topic();
        let group = default_group();
        let partitions = default_partitions();
        Self {
            brokers: String::new(),
            topic,
            group,
            changes_topic: None,
            partitions,
            replication: None,
            properties: BTreeMap::new(),
        }
    }
}

impl Kafka {
    pub fn is_set(&self) -> bool {
        !self.brokers.trim().is_empty()
    }

    pub fn changes_topic(&self) -> Option<String> {
        Some(self.changes_topic.clone().unwrap_or_else(|| format!("{}.changes", self.topic)))
            .filter(|name| !name.is_empty())
    }

    /// The name of a consumer group with no members, whose only commit stores the deployment's stamp.
    pub fn stamp_group(&self) -> String {
        format!("{}{STAMP_GROUP_ENDING}", self.topic)
    }

    /// The same brokers, for another topic and group.
    pub fn watching(&self, topic: &str, group: &str) -> Self {
        Self { topic: topic.into(), group: group.into(), ..self.clone() }
    }

    pub fn properties(&self) -> Vec<(String, Secret)> {
        fn flatten(prefix: &str, table: &BTreeMap<String, Property>, into: &mut Vec<(String, Secret)>) {
            for (key, property) in table {
                match property {
                    Property::Value(value) => into.push((format!("{prefix}{key}"), value.clone())),
                    Property::Nested(table) => flatten(&format!("{prefix}{key}."), table, into),
                }
            }
        }
        let mut flat = Vec::new();
        flatten("", &self.properties, &mut flat);
        flat
    }
}

fn default_topic() -> String {
    "stockroom.journal".into()
}

fn default_group() -> String {
    "stockroom-writer".into()
}

fn default_partitions() -> std::num::NonZeroU16 {
    std::num::NonZeroU16::MIN.saturating_add(7)
}
