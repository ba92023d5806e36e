//! The message format, rate limit and error responses of each notification service.

use std::{collections::HashSet, time::Duration};

use anyhow::{Result, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use chrono::{DateTime, TimeDelta, Utc};
use hmac::{Hmac, KeyInit, Mac};
use serde_json::{Value, json};
use sha2::Sha256;
use url::Url;

use super::notice::{Notice, incidents_of};
use crate::{
    config::{
        Environment,
        notify::{Destination, Service},
    },
    domain::{
        snapshot::{Diagnosis, Level, incident::Incident},
        sorting::MergeSort,
        text::harmless,
    },
};

const WEBHOOK_VERSION: u32 = 1;
const ALERTMANAGER_PATH: &str = "/api/v2/alerts";
const ALERTMANAGER_REPEAT: Duration = Duration::from_secs(30);
/// Room for the line that says how many were left out.
const TAIL_BYTES: usize = 64;

pub struct Message<'a> {
    pub environment: &'a Environment,
    /// The notices, worst first. A test message has none.
    pub notices: &'a [Notice],
    pub diagnosis: &'a Diagnosis,
    pub incidents: &'a [Incident],
    pub now: DateTime<Utc>,
}

impl Message<'_> {
    /// The open incidents that a notice tells of. One that has cleared tells of none.
    fn incidents_of(&self, notice: &Notice) -> Vec<&Incident> {
        incidents_of(&notice.alert, self.incidents).filter(|_| notice.resolved_at.is_none()).collect()
    }
}

/// Whether people read the messages, and not a program.
pub fn is_chat(service: Service) -> bool {
    !matches!(service, Service::Alertmanager | Service::Webhook)
}

/// The least time between two requests: Slack takes 1 a second, Feishu 100 a minute, DingTalk and WeCom 20.
pub fn gap(service: Service) -> Duration {
    Duration::from_millis(match service {
        Service::DingTalk | Service::WeCom => 3_200,
        Service::Slack => 1_100,
        Service::Feishu | Service::Alertmanager | Service::Webhook => 700,
    })
}

/// Returns how often to resend a firing alert. Alertmanager forgets an alert that is not sent again.
pub fn repeat(destination: &Destination) -> Option<Duration> {
    destination.repeat.or((destination.kind == Service::Alertmanager).then_some(ALERTMANAGER_REPEAT))
}

/// Angle brackets make mentions and links. Only Slack has an escape for them, so the others get full-width ones.
fn escape_formula(service: Service, text: &str) -> String {
    match service {
        Service::Slack => harmless(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"),
        _ => harmless(text).replace('<', "＜").replace('>', "＞"),
    }
}

/// Builds a message of as many whole lines as fit. Feishu's 20 KB limit is on the body, where escapes can double the text.
fn chat_text(service: Service, message: &Message<'_>) -> String {
    let room = if service == Service::WeCom { 2_048 } else { 4_000 } - TAIL_BYTES;
    let mut title = Some(format!("Stockroom {}", message.environment.name.as_deref().unwrap_or_default()));
    let mut paragraph = |words: &str| {
        let words = title.take().map_or(words.into(), |title| format!("{}: {words}", title.trim_end()));
        let mut words = escape_formula(service, &words);
        words.truncate(words.floor_char_boundary(room / 4));
        words
    };
    let mut notices: Vec<&Notice> = message.notices.iter().collect();
    notices.merge_sort_by_key(|notice| {
        let place = message.incidents.iter().position(|incident| notice.alert.incident.as_ref() == Some(&incident.id));
        (notice.resolved_at.is_some(), place.unwrap_or(usize::MAX))
    });
    let mut text = String::new();
    if notices.first().is_none_or(|first| message.incidents_of(first).is_empty()) {
        text = paragraph(&message.diagnosis.text);
    }
    let mut told = HashSet::new();
    for (index, notice) in notices.iter().enumerate() {
        let rule = &notice.alert.rule;
        let untold = message.incidents_of(notice).into_iter().filter(|incident| told.insert(&incident.id));
        let mut lines: Vec<String> = untold.map(|incident| paragraph(&incident.diagnosis.text)).collect();
        let is_first = !lines.is_empty();
        lines.push(escape_formula(service, &notice.line()));
        if is_first {
            let link = format!("Runbook: {} (`stockroom runbook {rule}`)", message.environment.runbook_entry(rule));
            lines.push(escape_formula(service, &link));
        }
        let longer = Vec::from_iter([text.clone()].into_iter().filter(|text| !text.is_empty()).chain(lines)).join("\n");
        if longer.len() > room && !text.is_empty() {
            return format!("{text}\nand {} more: see the console", notices.len() - index);
        }
        text = longer;
    }
    text.truncate(text.floor_char_boundary(room));
    text
}

/// Alertmanager identifies an alert by its labels, so a warning is ended when a critical alert replaces it.
fn alertmanager(message: &Message<'_>, lasts: TimeDelta) -> Value {
    if message.notices.is_empty() {
        let labels = json!({ "alertname": "test", "severity": Level::Warning, "service": "stockroom" });
        let annotations = json!({ "summary": message.diagnosis.text });
        return json!([{ "labels": labels, "annotations": annotations, "endsAt": message.now + lasts }]);
    }
    let entry = |notice: &Notice, severity: Level, ends_at: DateTime<Utc>| {
        let mut labels = json!({ "alertname": notice.alert.rule, "severity": severity, "service": "stockroom" });
        // The label keeps the alert's first incident, because a change would make it another alert.
        let optional = [
            ("sale", notice.alert.sale.as_ref().map(|sale| sale.as_str())),
            ("environment", message.environment.name.as_deref()),
            ("incident", notice.incidents.first().map(String::as_str)),
        ];
        for (name, value) in optional {
            value.into_iter().for_each(|value| labels[name] = json!(value));
        }
        let diagnosis = message.incidents_of(notice).first().map_or(message.diagnosis, |incident| &incident.diagnosis);
        let runbook = message.environment.runbook_entry(&notice.alert.rule);
        let annotations = json!({ "summary": notice.line(), "description": diagnosis.text, "runbook_url": runbook });
        json!({ "labels": labels, "annotations": annotations, "startsAt": notice.fired_at, "endsAt": ends_at })
    };
    let entries = |notice: &Notice| {
        let replaced = notice.has_risen.then(|| entry(notice, Level::Warning, message.now));
        replaced.into_iter().chain([entry(notice, notice.severity, notice.resolved_at.unwrap_or(message.now + lasts))])
    };
    message.notices.iter().flat_map(entries).collect()
}

fn webhook(message: &Message<'_>) -> Value {
    let alert = |notice: &Notice| {
        let mut alert = json!(notice);
        alert["incident"] = json!(notice.alert.incident.as_ref().or(notice.incidents.last()));
        alert["runbook"] = json!(message.environment.runbook_entry(&notice.alert.rule));
        alert
    };
    json!({
        "version": WEBHOOK_VERSION,
        "environment": message.environment.name,
        "sent_at": message.now,
        "diagnosis": message.diagnosis,
        "incidents": message.incidents,
        "alerts": Vec::from_iter(message.notices.iter().map(alert)),
    })
}

fn signature(key: &str, text: &str) -> Result<String> {
    let mac = Hmac::<Sha256>::new_from_slice(key.as_bytes())?.chain_update(text);
    Ok(STANDARD.encode(mac.finalize().into_bytes()))
}

pub fn request(destination: &Destination, message: &Message<'_>) -> Result<(Url, Value)> {
    let mut url = Url::parse(destination.url.0.expose())?;
    let service = destination.kind;
    let secret = destination.secret.as_ref().map(|secret| secret.expose());
    let text = || chat_text(service, message);
    let body = match service {
        Service::Slack => json!({ "text": text(), "mrkdwn": false }),
        Service::Feishu => {
            let mut body = json!({ "msg_type": "text", "content": { "text": text() } });
            if let Some(secret) = secret {
                let timestamp = message.now.timestamp().to_string();
                (body["sign"], body["timestamp"]) =
                    (json!(signature(&format!("{timestamp}\n{secret}"), "")?), json!(timestamp));
            }
            body
        }
        Service::DingTalk | Service::WeCom => {
            if let Some(secret) = secret {
                let timestamp = message.now.timestamp_millis().to_string();
                let sign = signature(secret, &format!("{timestamp}\n{secret}"))?;
                url.query_pairs_mut().append_pair("timestamp", &timestamp).append_pair("sign", &sign);
            }
            json!({ "msgtype": "text", "text": { "content": text() } })
        }
        Service::Alertmanager => {
            let base = url.path().trim_end_matches('/').trim_end_matches(ALERTMANAGER_PATH).to_owned();
            url.set_path(&(base + ALERTMANAGER_PATH));
            let lasts = repeat(destination).unwrap_or_default().clamp(ALERTMANAGER_REPEAT, Duration::from_secs(86_400));
            alertmanager(message, TimeDelta::from_std(lasts * 4)?)
        }
        Service::Webhook => webhook(message),
    };
    Ok((url, body))
}

/// Feishu, DingTalk and WeCom return 200 even on failure. Their text could quote the token, so only the code is reported.
pub fn check_answer(service: Service, body: &[u8]) -> Result<()> {
    let field = match service {
        Service::Feishu => "code",
        Service::DingTalk | Service::WeCom => "errcode",
        _ => return Ok(()),
    };
    let code = serde_json::from_slice::<Value>(body).ok().and_then(|answer| answer[field].as_i64());
    ensure!(
        code == Some(0),
        "it answered with {}",
        code.map_or(format!("no {field}"), |code| format!("{field} {code}"))
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::text;

    #[test]
    fn a_test_gives_alertmanager_something_to_route() {
        let message = Message {
            environment: &Environment::default(),
            incidents: &[],
            notices: &[],
            diagnosis: &Diagnosis::default(),
            now: text::time(0),
        };
        assert_eq!(alertmanager(&message, TimeDelta::minutes(2))[0]["labels"]["alertname"], "test");
    }

    #[test]
    fn a_storm_of_alerts_is_one_message_within_the_limit_and_mentions_nobody() {
        let alert = json!({ "rule": "drift", "sale": "<at user_id=\"all\">限量款\n&", "state": "firing", "level": "critical", "unit": "", "hold_ms": 0 });
        let alert = serde_json::from_value(alert).unwrap();
        let fired_at = text::time(0);
        let notices = vec![
            Notice {
                alert,
                severity: Level::Critical,
                has_risen: false,
                fired_at,
                resolved_at: None,
                told: (fired_at, None),
                incidents: Vec::new(),
                is_spoken_for: false
            };
            500
        ];
        let diagnosis = Diagnosis { text: "<!channel>限".repeat(900), ..Diagnosis::default() };
        let message = Message {
            environment: &Environment::default(),
            incidents: &[],
            notices: &notices,
            diagnosis: &diagnosis,
            now: fired_at,
        };
        for (service, limit) in [(Service::WeCom, 2_048), (Service::Slack, 4_000), (Service::Feishu, 4_000)] {
            let text = chat_text(service, &message);
            let tail = format!("and {} more: see the console", 502 - text.lines().count());
            assert!(text.len() <= limit && !text.contains('<') && text.ends_with(&tail), "{text}");
        }
    }
}
