//! Watching and the cures work with exactly the rights that docs/attach-rights.md lists for them.

use std::process::Command;

use serde_json::json;

use super::queues::shop;
use crate::harness::{
    daemon::{TLS, succeed},
    foreign::{Kind, SALE, Shop},
    kafka::{KAFKA, PASSWORD, java},
    rocketmq::{Client, ROCKETMQ, RocketMq},
    unique,
};

/// Of the row that begins so in a section's table, what each further cell has in backticks.
fn documented(section: &str, row: &str) -> Vec<Vec<String>> {
    let page = include_str!("../../../docs/attach-rights.md");
    let section = page.split("\n## ").find(|text| text.starts_with(section)).unwrap();
    let row = section.lines().find(|line| line.starts_with(&format!("| {row}"))).unwrap();
    let quoted = |cell: &str| {
        let words = cell.split('`').skip(1).step_by(2).flat_map(str::split_whitespace);
        words.map(|word| word.replace('\\', "")).collect()
    };
    row.trim_matches(['|', ' ']).split(" | ").skip(1).map(quoted).collect()
}

#[track_caller]
fn sees_the_loss(shop: &Shop, advice: &str) {
    assert_eq!(shop.findings(), json!([["undersell", 1, ["2"], advice]]));
    assert_eq!(shop.world.sale_of(SALE)["lost"], 1);
}

#[test]
fn in_redis() {
    let mut shop = shop(Kind::Stream);
    shop.world.configure(&format!("redis.url = '{}'", shop.world.redis.url().replace("//", "//duty:pw@")));
    let allow = |further: &[&str]| {
        let rows = ["watching |", "watching a stream", "reading and sharing"].iter().chain(further);
        let commands: String =
            rows.flat_map(|row| documented("Redis", row).remove(0)).map(|command| format!(" +{command}")).collect();
        shop.world.redis.run(&format!("ACL SETUSER duty reset on >pw ~seckill:* ~orders ~stockroom:*{commands}"));
    };
    shop.sell_and_lose(5, &[2]);
    allow(&[]);
    sees_the_loss(&shop, "replay");
    shop.try_act("replay $").fails(1, "lease");
    allow(&["the [lease]", "`replay` to a stream"]);
    shop.act_while_consuming("replay $", 1).json(0);

    allow(&["the [lease]", "changing stock"]);
    ["restock $ 5", "withdraw $ 2", "pause $", "resume $"].iter().for_each(|cure| drop(shop.act(cure)));
    allow(&["the [lease]", "changing stock", "`repair` or `resume`", "`repair`, to free"]);
    shop.accept(1);
    shop.act("repair $");
    shop.world.redis.run(&format!("DEL seckill:stock:{SALE}"));
    shop.world.redis.run(&format!("SREM seckill:order:{SALE} 1"));
    shop.act("repair $");
    assert_eq!((shop.findings(), shop.stock()), (json!([]), 98));
}

#[test]
fn in_kafka() {
    let mut shop = shop(Kind::Kafka);
    shop.sell_and_lose(5, &[2]);
    shop.world.configure(&format!(
        "kafka.brokers = '127.0.0.1:{}'
         [kafka.properties]
         'security.protocol' = 'SASL_SSL'
         'ssl.ca.location' = '{}'
         sasl = {{ mechanism = 'PLAIN', username = 'duty', password = '{PASSWORD}' }}",
        KAFKA.secure_port,
        TLS.join("ca.pem").display(),
    ));
    let allow = |operations: &[String], resource: &str| {
        let line = java(&format!(
            "org.apache.kafka.tools.AclCommand --bootstrap-server {} --add --allow-principal User:duty {resource} --operation {}",
            KAFKA.brokers(),
            operations.join(" --operation ")
        ));
        succeed(Command::new(&line[0]).args(&line[1..]));
    };
    let topic = format!("--topic {}", shop.queue);
    let [watching, replaying] = ["reading messages", "`replay`"].map(|row| documented("Kafka", row));
    allow(&watching[0], &topic);
    allow(&watching[1], &format!("--group {}", shop.queue));
    sees_the_loss(&shop, "by_hand");
    allow(&replaying[0], &topic);
    shop.try_act("replay $").fails(1, "may not describe every group");
    allow(&replaying[1], "--group *");
    shop.act_while_consuming("replay $", 1).json(0);
}

pub const WATCHING_ROCKETMQ: [&str; 4] = ["watching |", "watching delays", "seeing dead letters", "seeing half"];

/// Gives the shop's config a user of its own. Returns a function that grants it the rights in these rows, and no others.
pub fn rocketmq_user(shop: &mut Shop, broker: &RocketMq) -> impl FnMut(&[&str]) + use<> {
    let (user, name) = (unique("duty"), shop.queue.clone());
    let mut admin = Client::to(broker.port);
    let account = json!({ "username": user, "password": "duty-s3cret", "userType": "Normal" });
    admin.succeed(3001, json!({ "username": user }), account.to_string().as_bytes());
    shop.world.configure(&format!("rocketmq = {{ access_key = '{user}', secret_key = 'duty-s3cret' }}"));
    move |rows: &[&str]| {
        let mut actions = std::collections::BTreeMap::<String, Vec<String>>::new();
        for cells in rows.iter().map(|row| documented("RocketMQ", row)) {
            for resource in &cells[1] {
                let resource = resource.replace(":TOPIC", &format!(":{name}")).replace("GROUP", &name);
                actions.entry(resource).or_default().extend(cells[0].clone());
            }
        }
        let entry = |(resource, actions)| json!({ "resource": resource, "actions": actions, "decision": "Allow" });
        let policy = json!({ "policyType": "Custom", "entries": actions.into_iter().map(entry).collect::<Vec<_>>() });
        let subject = format!("User:{user}");
        let rights = json!({ "subject": subject, "policies": [policy] });
        admin.succeed(3006, json!({ "subject": subject }), rights.to_string().as_bytes());
    }
}

#[test]
fn in_rocketmq() {
    let mut shop = shop(Kind::RocketMq);
    shop.sell_and_lose(5, &[2]);
    let mut allow = rocketmq_user(&mut shop, &ROCKETMQ);
    allow(&WATCHING_ROCKETMQ);
    sees_the_loss(&shop, "replay");
    assert_eq!(shop.try_act("replay $").code, 1);
    allow(&[&WATCHING_ROCKETMQ[..], &["`replay`"]].concat());
    shop.act_while_consuming("replay $", 1).json(0);
}
