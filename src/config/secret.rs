//! A config value that may hold a password: written in place, or taken from the environment or a file.

use std::path::PathBuf;

use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use subtle::ConstantTimeEq;

#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "Written")]
pub struct Secret(SecretString);

#[derive(Deserialize)]
#[serde(untagged, deny_unknown_fields, expecting = r#"expected text, { env = "NAME" } or { file = "PATH" }"#)]
enum Written {
    Text(String),
    Number(i64),
    Flag(bool),
    Env { env: String },
    File { file: PathBuf },
}

impl TryFrom<Written> for Secret {
    type Error = String;

    fn try_from(written: Written) -> Result<Self, String> {
        let text = match written {
            Written::Text(text) => text,
            Written::Number(number) => number.to_string(),
            Written::Flag(flag) => flag.to_string(),
            Written::Env { env } => {
                std::env::var(&env).map_err(|_| format!("the environment variable {env} is not set to text"))?
            }
            Written::File { file } => {
                let text = super::file::read_text(&file).map_err(|error| format!("{error:#}"))?;
                text.trim_end_matches(['\r', '\n']).to_owned()
            }
        };
        Ok(Self(text.into()))
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(text.into())
    }
}

impl Secret {
    pub fn expose(&self) -> &str {
        self.0.expose_secret()
    }

    /// Whether an `Authorization` header carries it.
    pub fn is_bearer_in(&self, header: Option<&[u8]>) -> bool {
        header.and_then(|header| header.split_at_checked(7)).is_some_and(|(scheme, given)| {
            scheme.eq_ignore_ascii_case(b"Bearer ") && bool::from(given.trim_ascii().ct_eq(self.expose().as_bytes()))
        })
    }

    /// The host and port of a URL, or the path of a local one. Messages may show only this part.
    pub fn address(&self) -> String {
        match url::Url::parse(self.expose()) {
            _ if self.expose().starts_with("sqlite:") => {
                self.expose().trim_start_matches("sqlite:").trim_start_matches("//").to_owned()
            }
            Ok(url) => match (url.host_str(), url.port()) {
                (Some(host), Some(port)) => format!("{host}:{port}"),
                (Some(host), None) => host.to_owned(),
                (None, _) => url.path().to_owned(),
            },
            Err(_) => "an unreadable URL".into(),
        }
    }
}
