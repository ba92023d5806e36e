//! `watch` against stand-ins for the services that it notifies.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use axum::{
    Router,
    http::{StatusCode, Uri},
    response::IntoResponse,
};
use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::Value;

use crate::harness::{Database, World, block, daemon::free_port, screen::Screen, until};

const KINDS: [&str; 6] = ["slack", "feishu", "dingtalk", "wecom", "alertmanager", "webhook"];

#[derive(Clone)]
struct Post {
    uri: Uri,
    body: Value,
    at: Instant,
}

#[derive(Clone, Default)]
pub struct StandIn {
    posts: Arc<Mutex<Vec<Post>>>,
    refusing: Arc<Mutex<bool>>,
}

impl StandIn {
    pub fn bodies(&self, kind: &str) -> Vec<Value> {
        self.posts
            .lock()
            .unwrap()
            .iter()
            .filter(|post| post.uri.path()[1..] == *kind)
            .map(|post| post.body.clone())
            .collect()
    }

    /// Refuses as each service does: Slack with a status, and DingTalk inside a 200.
    pub fn start(world: &mut World, kinds: &[&str]) -> Self {
        let stand_in = Self::default();
        let listener = block(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let table = |kind: &&str| {
            let secret = if ["feishu", "dingtalk"].contains(kind) { "secret = 'SEC-sign'" } else { "" };
            format!(
                "[[notify]]\nkind = '{kind}'\nurl = 'http://{}/{kind}?token=hunter2'\n{secret}\n",
                listener.local_addr().unwrap()
            )
        };
        world.configure(&kinds.iter().map(table).collect::<String>());
        let shared = stand_in.clone();
        let answer = async move |uri: Uri, body: String| {
            shared.posts.lock().unwrap().push(Post {
                uri: uri.clone(),
                body: body.parse().unwrap(),
                at: Instant::now(),
            });
            match (*shared.refusing.lock().unwrap(), uri.path()) {
                (true, "/slack") => (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "3")]).into_response(),
                (true, _) => r#"{"errcode": 130101, "errmsg": "hunter2 sends too fast"}"#.into_response(),
                (false, _) => r#"{"code": 0, "errcode": 0}"#.into_response(),
            }
        };
        block(async { drop(tokio::spawn(axum::serve(listener, Router::new().fallback(answer)).into_future())) });
        stand_in
    }

    fn posts(&self, kind: &str) -> Vec<Post> {
        self.posts
            .lock()
            .unwrap()
            .iter()
            .filter(|post| post.uri.path().starts_with(&format!("/{kind}")))
            .cloned()
            .collect()
    }

    fn first_with(&self, kind: &str, text: &str) -> Post {
        let find = || self.posts(kind).into_iter().find(|post| post.body.to_string().contains(text));
        crate::harness::eventually(&format!("{text} at {kind}"), || find().ok_or("nothing yet"))
    }
}

fn hmac_by_openssl(key: &str, text: &str) -> String {
    let script = r#"printf %s "$2" | openssl dgst -sha256 -binary -hmac "$1""#;
    STANDARD.encode(std::process::Command::new("sh").args(["-c", script, "sh", key, text]).output().unwrap().stdout)
}

#[test]
fn an_alert_reaches_each_service_in_its_own_form_and_so_does_its_end() {
    let mut world = World::new(Database::Sqlite);
    let port = free_port();
    let services = StandIn::start(&mut world, &KINDS);
    world.create(100, 1);
    world.act("set drop alert.drift.owner=<!channel>");
    let _serve = world.serve_all();
    let watch = world.watch(&format!("--metrics 127.0.0.1:{port}"));
    world.redis.run("HINCRBY stockroom:{drop:0}:state stock 50");
    let [slack, feishu, dingtalk, wecom, alertmanager, webhook] =
        KINDS.map(|kind| services.first_with(kind, "Redis was edited"));
    for text in [
        &slack.body["text"],
        &feishu.body["content"]["text"],
        &dingtalk.body["text"]["content"],
        &wecom.body["text"]["content"],
    ] {
        assert!(text.as_str().is_some_and(|text| text.contains("!channel") && !text.contains('<')), "{text}");
    }
    assert_eq!(
        feishu.body["sign"],
        hmac_by_openssl(&format!("{}\nSEC-sign", feishu.body["timestamp"].as_str().unwrap()), "")
    );
    let query: std::collections::HashMap<_, _> =
        url::form_urlencoded::parse(dingtalk.uri.query().unwrap().as_bytes()).collect();
    assert_eq!(query["sign"], hmac_by_openssl("SEC-sign", &format!("{}\nSEC-sign", query["timestamp"])));
    assert_eq!(
        (alertmanager.uri.path(), &alertmanager.body[0]["labels"]["sale"]),
        ("/alertmanager/api/v2/alerts", &"drop".into())
    );
    assert_eq!(webhook.body["version"], 1);
    assert!(slack.body["text"].as_str().unwrap().contains("docs/runbook.md#drift"), "{}", slack.body);
    assert_eq!(
        [
            &webhook.body["incidents"][0]["id"],
            &webhook.body["alerts"][0]["incident"],
            &alertmanager.body[0]["labels"]["incident"]
        ],
        ["redis_edited"; 3]
    );
    let metrics =
        block(async { reqwest::get(format!("http://127.0.0.1:{port}/metrics")).await?.text().await }).unwrap();
    assert!(metrics.contains("stockroom_redis_stock_units{sale=\"drop\"} 150"), "{metrics}");
    world.act("repair drop");
    for (kind, least_gap) in [("slack", 1), ("dingtalk", 3), ("wecom", 3)] {
        services.first_with(kind, "RESOLVED");
        assert!(services.posts(kind).windows(2).all(|pair| pair[1].at - pair[0].at >= Duration::from_secs(least_gap)));
    }
    assert!(!watch.log().contains("hunter2") && !metrics.contains("hunter2"));
}

#[test]
fn a_failed_delivery_is_retried_and_shows_in_the_console_as_does_a_stopped_watch() {
    let mut world = World::new(Database::Postgres);
    let services = StandIn::start(&mut world, &["slack", "dingtalk"]);
    *services.refusing.lock().unwrap() = true;
    let test = world.run("watch --test");
    assert!(test.code == 3 && test.out.contains("errcode 130101") && !test.out.contains("hunter2"), "{}", test.out);
    services.posts.lock().unwrap().clear();
    world.create(100, 1);
    let _serve = world.serve_all();
    let watch = world.watch("");
    let mut console = Screen::open(&world, "");
    world.redis.run("HINCRBY stockroom:{drop:0}:state stock 50");
    until("a retry", || services.posts("slack").len() >= 2);
    assert!(services.posts("slack")[1].at - services.posts("slack")[0].at >= Duration::from_secs(3));
    world.act("repair drop");
    assert!(!console.shows("Alerts do not reach").text().contains("hunter2"));
    *services.refusing.lock().unwrap() = false;
    console.shows("Every unit is accounted for");
    watch.signal(rustix::process::Signal::KILL);
    console.shows("pages nobody");
    let _again = world.watch("");
    console.shows("Every unit is accounted for");
}
