//! The config file: where it is, and what it may say.

pub mod attach;
pub mod brokers;
pub mod dialect;
pub mod file;
pub mod lines;
pub mod notify;
pub mod search;
pub mod secret;
pub mod shard_url;
pub mod statement;
pub mod stores;
pub mod template;

use std::{
    collections::BTreeMap,
    net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use bytesize::ByteSize;
use chrono::NaiveTime;
use serde::{Deserialize, Deserializer, de::Error};

use self::secret::Secret;
use crate::domain::{
    alerts::{policy::AlertSetting, rules::known_rule},
    text::language::Language,
};

pub const FILE_NAME: &str = "stockroom.toml";

const HOW_TO_START: &str = r#"no config file was found.

To see Stockroom work with nothing to set up, run:  stockroom demo

To watch a shop that you already run, run:  stockroom attach

To run a sale on your own stores, save this as stockroom.toml, then run `stockroom init`:

  [redis]
  url = "redis://127.0.0.1:6379"
  [ledger]
  url = "mysql://app@127.0.0.1/sale"
  [kafka]
  brokers = "127.0.0.1:9092"

The file is looked for at --config, $STOCKROOM_CONFIG, in this folder, and in your config folder."#;

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    pub redis: stores::Redis,
    #[serde(default)]
    pub ledger: stores::Ledger,
    #[serde(default)]
    pub kafka: stores::Kafka,
    pub rabbitmq: Option<brokers::RabbitMq>,
    pub rocketmq: Option<brokers::RocketMq>,
    /// If this is set, another system runs the sale.
    pub attach: Option<attach::Attach>,
    #[serde(skip)]
    path: PathBuf,
    #[serde(default)]
    pub gateway: Gateway,
    #[serde(default)]
    pub keeper: Keeper,
    #[serde(default, deserialize_with = "thresholds")]
    pub alerts: Vec<AlertSetting>,
    #[serde(default)]
    pub console: Console,
    #[serde(default)]
    pub audit: Audit,
    #[serde(default)]
    pub environment: Environment,
    #[serde(default)]
    pub recorder: Recorder,
    #[serde(default, deserialize_with = "notify::destinations")]
    pub notify: Vec<notify::Destination>,
    pub watch: Option<Watch>,
}

/// The address where `watch` serves snapshots to consoles.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct Watch {
    #[serde(deserialize_with = "socket_address")]
    pub listen: SocketAddr,
    /// The URL that consoles connect to, if it differs from `listen`.
    url: Option<Secret>,
    pub token: Secret,
    /// PEM files of the certificate chain and its PKCS #8 key. They are needed to listen beyond loopback.
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
}

/// Whether a URL's host is this machine by its loopback name or address.
pub fn is_loopback(host: &str) -> bool {
    match host.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(address) => address.to_canonical().is_loopback(),
        Err(_) => host.eq_ignore_ascii_case("localhost"),
    }
}

impl Watch {
    pub fn url(&self) -> Secret {
        let scheme = if self.certificate.is_some() { "https" } else { "http" };
        self.url.clone().unwrap_or_else(|| format!("{scheme}://{}", self.listen).into())
    }

    /// Whether a console can send the token to `url` without anybody on the network reading it.
    pub fn is_private(&self) -> bool {
        url::Url::parse(self.url().expose())
            .is_ok_and(|url| url.scheme() == "https" || url.host_str().is_some_and(is_loopback))
    }

    fn check(&self) -> Result<()> {
        ensure!(!self.token.expose().trim().is_empty(), "[watch] token is empty");
        let is_http = url::Url::parse(self.url().expose()).is_ok_and(|url| ["http", "https"].contains(&url.scheme()));
        ensure!(is_http, "[watch] url must start with http:// or https://");
        Ok(())
    }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, default, expecting = "a table")]
pub struct Gateway {
    #[serde(deserialize_with = "socket_address")]
    pub listen: SocketAddr,
    pub token: Option<Secret>,
    pub max_connections: std::num::NonZeroUsize,
}

impl Gateway {
    pub fn check(&self) -> Result<()> {
        let address = self.listen;
        match &self.token {
            Some(token) => ensure!(!token.expose().trim().is_empty(), "[gateway] token is empty"),
            None => {
                ensure!(address.ip().is_loopback(), "the gateway will not listen on {address} without [gateway] token")
            }
        }
        Ok(())
    }
}

impl Default for Gateway {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 8080).into(),
            token: None,
            max_connections: std::num::NonZeroUsize::MIN.saturating_add(9_999),
        }
    }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, default, expecting = "a table")]
pub struct Keeper {
    #[serde(with = "humantime_serde")]
    pub replay_after: Duration,
    #[serde(with = "humantime_serde")]
    pub reconcile_every: Duration,
    /// The time of day is in the keeper's time zone.
    pub day_ends_at: NaiveTime,
    pub rebalance: bool,
}

impl Default for Keeper {
    fn default() -> Self {
        let replay_after = Duration::from_secs(15);
        let reconcile_every = Duration::from_secs(600);
        Self { replay_after, reconcile_every, day_ends_at: NaiveTime::MIN, rebalance: true }
    }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, default, expecting = "a table")]
pub struct Console {
    /// A built-in theme's name, or the path of a theme file.
    pub theme: String,
    #[serde(with = "humantime_serde")]
    pub refresh: Duration,
    /// If unset, the locale decides the language.
    #[serde(deserialize_with = "language")]
    pub language: Option<Language>,
    pub ascii: bool,
    pub bell: bool,
    pub mouse: bool,
    /// From a command's name to its key or keys.
    pub keys: BTreeMap<String, Keys>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(untagged, expecting = "expected a key or a list of keys")]
pub enum Keys {
    One(String),
    Several(Vec<String>),
}

impl Default for Console {
    fn default() -> Self {
        let theme = "dark".into();
        let refresh = Duration::from_millis(500);
        Self { theme, refresh, language: None, ascii: false, bell: false, mouse: true, keys: BTreeMap::new() }
    }
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, default, expecting = "a table")]
pub struct Environment {
    pub name: Option<String>,
    /// If unset, the environment is production when its name starts with "prod".
    production: Option<bool>,
    pub read_only: bool,
    /// Where the team keeps the runbook. A page links to an alert's entry in it.
    runbook: Option<String>,
}

impl Environment {
    pub fn runbook_entry(&self, rule: &str) -> String {
        format!("{}#{rule}", self.runbook.as_deref().unwrap_or("docs/runbook.md"))
    }

    /// The word that an operator must type to confirm an action in production.
    pub fn confirmation_word(&self) -> Option<&str> {
        self.is_production().then(|| self.name.as_deref().unwrap_or("production"))
    }

    pub fn is_production(&self) -> bool {
        self.production
            .unwrap_or_else(|| self.name.as_ref().is_some_and(|name| name.to_lowercase().starts_with("prod")))
    }
}

fn language<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Language>, D::Error> {
    let named = Language::named(&String::deserialize(input)?);
    named.map(Some).ok_or_else(|| D::Error::custom("the languages are en and zh-CN"))
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, default, expecting = "a table")]
pub struct Audit {
    /// Where records wait while the ledger is down.
    pub spool: Option<PathBuf>,
    /// In attached mode, where the audit log, the reports and the alert settings are kept.
    pub url: Option<stores::DatabaseUrl>,
    /// The operator's SSH key. Without it, ssh-agent is asked.
    pub key: Option<PathBuf>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, default, expecting = "a table")]
pub struct Recorder {
    pub enabled: bool,
    pub path: Option<PathBuf>,
    /// The size limit for the recording and its rotated file together.
    #[serde(deserialize_with = "size")]
    pub keep: ByteSize,
}

impl Default for Recorder {
    fn default() -> Self {
        Self { enabled: true, path: None, keep: ByteSize::mb(500) }
    }
}

fn size<'de, D: Deserializer<'de>>(input: D) -> Result<ByteSize, D::Error> {
    ByteSize::deserialize(input).map_err(|_| D::Error::custom("write a size, such as \"500 MB\""))
}

fn socket_address<'de, D: Deserializer<'de>>(input: D) -> Result<SocketAddr, D::Error> {
    let resolved = String::deserialize(input)?.to_socket_addrs().ok().and_then(|all| all.min());
    resolved.ok_or_else(|| D::Error::custom("write an address and a port, such as 127.0.0.1:8080"))
}

fn thresholds<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<AlertSetting>, D::Error> {
    /// Checked as a key, so that a misspelt rule is reported at its own line.
    #[derive(PartialEq, Eq, PartialOrd, Ord)]
    struct RuleName(String);
    impl<'de> Deserialize<'de> for RuleName {
        fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
            let name = String::deserialize(input)?;
            known_rule(&name).map_err(D::Error::custom)?;
            Ok(Self(name))
        }
    }
    let mut settings = Vec::new();
    for (RuleName(rule), value) in BTreeMap::<RuleName, toml::Value>::deserialize(input)? {
        let pairs = match value {
            toml::Value::Table(fields) => {
                fields.into_iter().map(|(field, value)| (format!("{rule}.{field}"), value)).collect()
            }
            value => vec![(rule, value)],
        };
        for (key, value) in pairs {
            let typed = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            settings
                .push(AlertSetting::read(&key, &typed).map_err(|error| D::Error::custom(format!("{key}: {error:#}")))?);
        }
    }
    Ok(settings)
}

pub fn user_folder() -> Option<PathBuf> {
    Some(dirs::config_dir()?.join("stockroom"))
}

pub fn state_folder() -> PathBuf {
    dirs::state_dir().or_else(dirs::data_local_dir).unwrap_or_default().join("stockroom")
}

fn in_usual_places(file: &str) -> Option<PathBuf> {
    [Some(PathBuf::from(file)), user_folder().map(|folder| folder.join(file))]
        .into_iter()
        .flatten()
        .find(|path| path.exists())
}

impl Config {
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(&file::read_text(path)?, path)
    }

    /// Reads `text` as if it were the file at `path`.
    pub fn parse(text: &str, path: &Path) -> Result<Self> {
        let origin = path.display().to_string();
        let mut config: Self = file::parse(text, &origin)?;
        config.attach.iter_mut().for_each(|attach| attach.lines = lines::Lines::new(text, &origin));
        Ok(Self { path: path.to_owned(), ..config })
    }

    /// Runs the checks that involve several config tables, and returns the database that holds Stockroom's own tables.
    pub fn own_database(&self) -> Result<stores::DatabaseUrl> {
        self.watch.iter().try_for_each(Watch::check)?;
        let Some(attach) = &self.attach else {
            ensure!(self.kafka.is_set(), "the config needs [kafka] brokers, or an [attach] table");
            ensure!(
                self.kafka.changes_topic().as_ref() != Some(&self.kafka.topic),
                "[kafka] changes_topic must differ from topic"
            );
            ensure!(self.audit.url.is_none(), "[audit] url is for attached mode: here the audit log is in the ledger");
            let [url] = self.ledger.all() else {
                anyhow::bail!("the config needs one [ledger] url, or an [attach] table")
            };
            return Ok(url.clone());
        };
        attach.check(self).map_err(|error| anyhow!(attach.lines.of_message(&format!("{error:#}"))))?;
        let beside_config = || Secret::from(format!("sqlite://{}", self.path.with_extension("audit.db").display()));
        Ok(self.audit.url.clone().unwrap_or_else(|| stores::DatabaseUrl(beside_config())))
    }

    /// Where the console and `watch` record. Each ledger has a file of its own.
    pub fn recording(&self) -> Result<PathBuf> {
        let usual = state_folder().join("recordings").join(self.own_database()?.tag()).with_extension("rec");
        Ok(self.recorder.path.clone().unwrap_or(usual))
    }

    pub fn find(given: Option<&Path>) -> Result<Self> {
        Self::read(&given.map(Path::to_owned).or_else(|| in_usual_places(FILE_NAME)).context(HOW_TO_START)?)
    }

    pub fn exists() -> bool {
        in_usual_places(FILE_NAME).is_some()
    }

    /// The config of a named environment, from `stockroom.NAME.toml`.
    pub fn of_environment(name: &str) -> Result<Self> {
        let file = format!("stockroom.{name}.toml");
        let missing =
            || format!("there is no environment {name}: {file} is in neither this folder nor your config folder");
        let mut config = Self::read(&in_usual_places(&file).with_context(missing)?)?;
        config.environment.name.get_or_insert(name.into());
        Ok(config)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WHOLE: &str = "[redis]\nurl = \"redis://:hunter2@127.0.0.1\"\n[ledger]\nurl = \"sqlite://a.db\"\n[kafka]\nbrokers = \"k:9092\"\n";

    fn error_of(text: &str) -> String {
        format!("{:#}", file::parse::<Config>(text, "c.toml").unwrap_err())
    }

    #[test]
    fn an_unknown_key_is_named_with_its_line() {
        assert!(error_of(&format!("{WHOLE}topik = \"x\"")).starts_with("c.toml, line 7: unknown field `topik`"));
        assert!(
            error_of(&format!("{WHOLE}[alerts]\n\nlagg = 1")).starts_with("c.toml, line 9: there is no alert rule")
        );
    }

    #[test]
    fn a_space_that_cannot_be_seen_is_named() {
        let error = error_of(&WHOLE.replace("brokers = ", "brokers =\u{a0}"));
        assert!(error.starts_with("c.toml, line 6") && error.contains("no-break"), "{error}");
    }

    #[test]
    fn no_error_quotes_a_password() {
        for text in [
            WHOLE.replace("127.0.0.1\"", "127.0.0.1"),
            WHOLE.replace("[redis]\nurl", "redis"),
            WHOLE.replace("url = \"redis", "cluster = \"redis"),
            WHOLE.replace("redis://", "http://"),
            WHOLE.replace(":hunter2", "hunter2:12/34"),
            WHOLE.replace("hunter2", "hunter2#x"),
        ] {
            assert!(!error_of(&text).contains("hunter2"), "{}", error_of(&text));
        }
    }

    #[test]
    fn a_file_with_a_bom_and_crlf_reads_as_a_clean_one() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("c.toml");
        let token = folder.path().join("token");
        std::fs::write(&token, "\u{feff}s3cret\r\n").unwrap();
        let text = format!("\u{feff}{WHOLE}[gateway]\ntoken = {{ file = {token:?} }}\n");
        std::fs::write(&path, text.replace('\n', "\r\n")).unwrap();
        let config = Config::find(Some(&path)).unwrap();
        assert_eq!((config.kafka.brokers.as_str(), config.gateway.token.unwrap().expose()), ("k:9092", "s3cret"));
    }

    #[test]
    fn kafka_properties_may_be_quoted_or_dotted() {
        let text = format!("{WHOLE}[kafka.properties]\n\"linger.ms\" = 5\nsasl.username = \"app\"\n");
        let properties = file::parse::<Config>(&text, "").unwrap().kafka.properties();
        let pairs: Vec<_> = properties.iter().map(|(key, value)| (key.as_str(), value.expose())).collect();
        assert_eq!(pairs, [("linger.ms", "5"), ("sasl.username", "app")]);
    }
}
