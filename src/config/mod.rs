//! The config file: where it is, and what it may say.

pub mod file;
pub mod secret;
pub mod stores;

use std::{
    collections::BTreeMap,
    net::{Ipv4Addr, SocketAddr, ToSocketAddrs},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use chrono::NaiveTime;
use serde::{Deserialize, Deserializer, de::Error};

use self::secret::Secret;
use crate::domain::alert::Thresholds;

const FILE_NAME: &str = "stockroom.toml";

const HOW_TO_START: &str = r#"no config file was found.

To see Stockroom work with nothing to set up, run:  stockroom demo

To use your own stores, save this as stockroom.toml, then run `stockroom init`:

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
    pub ledger: stores::Ledger,
    pub kafka: stores::Kafka,
    #[serde(default)]
    pub gateway: Gateway,
    #[serde(default)]
    pub keeper: Keeper,
    #[serde(default, deserialize_with = "thresholds")]
    pub alerts: Thresholds,
    #[serde(default)]
    pub console: Console,
    #[serde(default)]
    pub audit: Audit,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, default, expecting = "a table")]
pub struct Gateway {
    #[serde(deserialize_with = "socket_address")]
    pub listen: SocketAddr,
    pub token: Option<Secret>,
}

impl Default for Gateway {
    fn default() -> Self {
        Self { listen: (Ipv4Addr::LOCALHOST, 8080).into(), token: None }
    }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, default, expecting = "a table")]
pub struct Keeper {
    #[serde(with = "humantime_serde")]
    pub replay_after: Duration,
    #[serde(with = "humantime_serde")]
    pub reconcile_every: Duration,
    /// In the keeper's own time zone.
    pub day_ends_at: NaiveTime,
    pub rebalance: bool,
}

impl Default for Keeper {
    fn default() -> Self {
        let (replay_after, reconcile_every) = (Duration::from_secs(15), Duration::from_secs(600));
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
}

impl Default for Console {
    fn default() -> Self {
        Self { theme: "dark".into(), refresh: Duration::from_millis(500) }
    }
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, default, expecting = "a table")]
pub struct Audit {
    /// Where records wait while the ledger is down.
    pub spool: Option<PathBuf>,
}

fn socket_address<'de, D: Deserializer<'de>>(input: D) -> Result<SocketAddr, D::Error> {
    let resolved = String::deserialize(input)?.to_socket_addrs().ok().and_then(|all| all.min());
    resolved.ok_or_else(|| D::Error::custom("write an address and a port, such as 127.0.0.1:8080"))
}

fn thresholds<'de, D: Deserializer<'de>>(input: D) -> Result<Thresholds, D::Error> {
    /// Checked as a key, so that a misspelt rule is reported at its own line.
    #[derive(PartialEq, Eq, PartialOrd, Ord)]
    struct RuleName(String);
    impl<'de> Deserialize<'de> for RuleName {
        fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
            let name = String::deserialize(input)?;
            crate::domain::alert::known_rule(&name).map_err(D::Error::custom)?;
            Ok(Self(name))
        }
    }
    let mut thresholds = Thresholds::default();
    for (RuleName(rule), value) in BTreeMap::<RuleName, toml::Value>::deserialize(input)? {
        let typed = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        thresholds.set(&rule, &typed).map_err(|error| D::Error::custom(format!("{rule}: {error:#}")))?;
    }
    Ok(thresholds)
}

impl Config {
    pub fn find(given: Option<&Path>) -> Result<Self> {
        let in_user_folder = dirs::config_dir().map(|folder| folder.join("stockroom").join(FILE_NAME));
        let usual = || [Some(PathBuf::from(FILE_NAME)), in_user_folder].into_iter().flatten().find(|path| path.exists());
        let path = given.map(Path::to_owned).or_else(usual).context(HOW_TO_START)?;
        file::parse(&file::read_text(&path)?, &path.display().to_string())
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
        assert!(error_of(&format!("{WHOLE}[alerts]\n\nlagg = 1")).starts_with("c.toml, line 9: there is no alert rule"));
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
        let (path, token) = (folder.path().join("c.toml"), folder.path().join("token"));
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
