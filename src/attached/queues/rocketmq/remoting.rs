//! RocketMQ's remoting protocol, as far as watching needs it. A frame is its length, its header's length, a header
//! in JSON, and a body.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use hmac::{Hmac, KeyInit, Mac};
use parking_lot::Mutex;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
    time::timeout,
};

use crate::{
    config::brokers::RocketMq,
    domain::no_answer::{NoAnswer, Store},
};

const CONNECT_WITHIN: Duration = Duration::from_secs(2);
const ANSWER_WITHIN: Duration = Duration::from_secs(5);
const MOST_FRAME_BYTES: u32 = 32 << 20;
/// The version code of RocketMQ 4.9.4. A broker uses it to decide what a client can understand.
const CLIENT_VERSION: i32 = 401;
const IS_RESPONSE: i32 = 1;
pub const SUCCESS: i32 = 0;

pub mod ask {
    pub const SEND: i32 = 10;
    pub const PULL: i32 = 11;
    pub const COMMITTED: i32 = 14;
    pub const END: i32 = 30;
    pub const START: i32 = 31;
    pub const VIEW: i32 = 33;
    pub const CONSUMERS: i32 = 38;
    pub const SCHEDULE: i32 = 45;
    pub const ROUTE: i32 = 105;
    pub const CONNECTIONS: i32 = 203;
    pub const TOPICS: i32 = 206;
    pub const GROUPS: i32 = 300;
    pub const INDEX: i32 = 321;
    pub const REQUEST_MODES: i32 = 402;
}

pub mod answer {
    /// The message is stored, though not yet on disk or on a replica.
    pub const STORED: std::ops::RangeInclusive<i32> = 10..=12;
    pub const NO_TOPIC: i32 = 17;
    /// No new message, no matching message, or an offset that is gone. Each response gives the next offset.
    pub const NO_MESSAGES: std::ops::RangeInclusive<i32> = 19..=21;
    pub const NO_COMMIT: i32 = 22;
}

pub struct Request {
    code: i32,
    fields: BTreeMap<&'static str, String>,
    body: Vec<u8>,
}

impl Request {
    pub fn new(code: i32) -> Self {
        Self { code, fields: BTreeMap::new(), body: Vec::new() }
    }

    pub fn with(mut self, name: &'static str, value: impl ToString) -> Self {
        self.fields.insert(name, value.to_string());
        self
    }

    pub fn carrying(self, body: Vec<u8>) -> Self {
        Self { body, ..self }
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Response {
    pub code: i32,
    opaque: usize,
    flag: i32,
    remark: Option<String>,
    #[serde(rename = "extFields")]
    fields: Option<HashMap<String, String>>,
    #[serde(skip)]
    pub body: Vec<u8>,
}

/// RocketMQ writes a map's numeric keys without quotes, which is not JSON.
fn with_quoted_keys(body: &str) -> String {
    let mut fixed = String::with_capacity(body.len());
    let mut is_in_text = false;
    let mut is_escaped = false;
    for character in body.chars() {
        if character == ':' && !is_in_text {
            let before_digits = fixed.trim_end_matches(|digit: char| digit.is_ascii_digit()).len();
            if before_digits < fixed.len() {
                fixed.insert(before_digits, '"');
                fixed.push('"');
            }
        }
        is_in_text ^= character == '"' && !is_escaped;
        is_escaped = character == '\\' && !is_escaped;
        fixed.push(character);
    }
    fixed
}

impl Response {
    pub fn succeeded(self) -> Result<Self> {
        let remark = self.remark.as_deref().unwrap_or_default().lines().next().unwrap_or_default();
        ensure!(self.code == SUCCESS, "RocketMQ refused with code {}: {remark:.200}", self.code);
        Ok(self)
    }

    pub fn says(&self, words: &str) -> bool {
        self.remark.as_ref().is_some_and(|remark| remark.contains(words))
    }

    pub fn number(&self, name: &str) -> Result<i64> {
        self.fields
            .as_ref()
            .and_then(|fields| fields.get(name)?.parse().ok())
            .with_context(|| format!("RocketMQ's answer lacks {name}"))
    }

    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_slice(with_quoted_keys(&String::from_utf8_lossy(&self.body)).as_bytes())
            .context("RocketMQ's answer cannot be read")
    }
}

pub struct Remoting {
    config: RocketMq,
    /// The connection pool. A connection is returned only when every request on it has been answered.
    idle: Mutex<Vec<(String, BufReader<TcpStream>)>>,
}

async fn read_frame(link: &mut BufReader<TcpStream>) -> Result<Response> {
    let length = link.read_u32().await?;
    let header_length = link.read_u32().await?;
    ensure!(
        length <= MOST_FRAME_BYTES && header_length < length.saturating_sub(3),
        "it does not speak RocketMQ's protocol in JSON"
    );
    let mut header = vec![0; length as usize - 4];
    link.read_exact(&mut header).await?;
    let body = header.split_off(header_length as usize);
    Ok(Response { body, ..serde_json::from_slice(&header)? })
}

impl Remoting {
    pub fn new(config: &RocketMq) -> Self {
        Self { config: config.clone(), idle: Mutex::default() }
    }

    fn frame(&self, request: &Request, opaque: usize) -> Result<Vec<u8>> {
        let mut fields = request.fields.clone();
        if let Some((access_key, secret_key)) = self.config.access_key.as_ref().zip(self.config.secret_key.as_ref()) {
            fields.insert("AccessKey", access_key.expose().into());
            let mut mac = Hmac::<sha1::Sha1>::new_from_slice(secret_key.expose().as_bytes())?;
            fields.values().for_each(|value| mac.update(value.as_bytes()));
            mac.update(&request.body);
            fields.insert("Signature", BASE64_STANDARD.encode(mac.finalize().into_bytes()));
        }
        let header = json!({
            "code": request.code, "language": "OTHER", "version": CLIENT_VERSION, "opaque": opaque, "flag": 0, "extFields": fields,
        });
        let header = serde_json::to_vec(&header)?;
        let lengths = [4 + header.len() + request.body.len(), header.len()].map(|length| (length as u32).to_be_bytes());
        Ok([lengths.concat(), header, request.body.clone()].concat())
    }

    /// Takes a connection from the pool. One that the server has closed shows as readable, and is dropped.
    fn reuse(&self, address: &str) -> Option<BufReader<TcpStream>> {
        let mut idle = self.idle.lock();
        idle.retain(|(_, link)| {
            link.get_ref().try_read(&mut [0]).is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock)
        });
        let index = idle.iter().position(|(to, _)| to == address)?;
        Some(idle.swap_remove(index).1)
    }

    /// Sends all requests before waiting for any response. The responses are in the order of the requests.
    pub async fn call_all(&self, address: &str, requests: &[Request]) -> Result<Vec<Response>> {
        let silence = |cause: &dyn std::fmt::Display| NoAnswer::new(Store::RocketMq, address, format!("{cause:#}"));
        let frames = requests.iter().enumerate().map(|(opaque, request)| self.frame(request, opaque));
        let frames = frames.collect::<Result<Vec<Vec<u8>>>>()?.concat();
        let mut link = match self.reuse(address) {
            Some(link) => link,
            None => {
                let connected = timeout(CONNECT_WITHIN, TcpStream::connect(address)).await;
                let stream = connected
                    .unwrap_or_else(|late| Err(late.into()))
                    .map_err(|error| silence(&error).while_connecting())?;
                stream.set_nodelay(true)?;
                BufReader::new(stream)
            }
        };
        let exchange = async {
            link.write_all(&frames).await?;
            let mut answers = BTreeMap::new();
            while answers.len() < requests.len() {
                let response = read_frame(&mut link).await?;
                if response.flag & IS_RESPONSE != 0 {
                    answers.insert(response.opaque, response);
                }
            }
            anyhow::Ok(answers.into_values().collect())
        };
        let answers =
            timeout(ANSWER_WITHIN, exchange).await.map_err(|late| silence(&late))?.map_err(|error| silence(&error))?;
        self.idle.lock().push((address.into(), link));
        Ok(answers)
    }

    pub async fn call(&self, address: &str, request: Request) -> Result<Response> {
        self.call_all(address, &[request]).await?.pop().context("RocketMQ gave no answer")
    }

    /// Tries the name servers in order, and returns the first response.
    pub async fn ask_name_server(&self, request: Request) -> Result<Response> {
        let mut failure = None;
        for address in self.config.name_servers() {
            match self.call_all(address, std::slice::from_ref(&request)).await {
                Ok(mut answers) => return answers.pop().context("RocketMQ gave no answer"),
                Err(error) => failure = Some(error),
            }
        }
        let Some(failure) = failure else { bail!("[rocketmq] name_servers is empty") };
        Err(failure)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bare_numeric_keys_are_quoted_and_text_is_left_alone() {
        let fixed = with_quoted_keys(r#"{"addrs":{0:"10.0.0.1:9",12:"a\"1:"},"n":5}"#);
        assert_eq!(fixed, r#"{"addrs":{"0":"10.0.0.1:9","12":"a\"1:"},"n":5}"#);
    }
}
