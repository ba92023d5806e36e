//! What each queue does that could pass for a lost order, or hide one.

use std::time::Duration;

use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde_json::json;

use super::cures::shop as on_a_stream;
use crate::harness::{
    Database,
    foreign::{Kind, SALE, Shop, lines::body},
    kafka::PATIENCE,
    rabbitmq::{self, RABBITMQ},
    rocketmq::{Client, ROCKETMQ},
};

pub fn shop(kind: Kind) -> Shop {
    let mut shop = Shop::new(kind, Database::MariaDb.fresh(), 100).keyed();
    shop.world.configure("attach = { grace = '500ms', free_after = '500ms' }");
    shop
}

#[test]
fn what_was_trimmed_from_a_stream_is_lost_and_no_backlog() {
    let mut shop = on_a_stream(Database::Sqlite);
    shop.sell(40);
    shop.consume(10);
    shop.world.redis.run("XTRIM orders MAXLEN 2");
    let findings = shop.findings();
    assert_eq!(
        (&findings[0][1], findings[0][2].as_array().unwrap().len(), &findings[1]),
        (&json!(28), 28, &json!(null))
    );
    shop.unmap("ledger", "placed");
    assert_eq!(shop.findings()[0][1], 28);
}

#[test]
fn a_checkpoint_outlasts_the_process_and_a_queue_that_was_made_anew() {
    let mut shop = on_a_stream(Database::Sqlite);
    shop.world.config["attach"]["redis"].as_table_mut().unwrap().remove("buyers");
    shop.world.configure("");
    shop.sell_and_lose(50, &[7]);
    shop.world.redis.run("XADD orders * something else");
    shop.consume(1);
    assert_eq!(shop.findings(), json!([["undersell", 1, ["7"], "replay"]]));
    // Whoever read the stream from its start now would not count it.
    let entries: Vec<(String, Vec<String>)> = shop.world.redis.ask("XRANGE orders - +");
    shop.sell_and_lose(30, &[]);
    shop.world.redis.run(&format!("XDEL orders {}", entries[50].0));
    let status = shop.world.json("status");
    assert_eq!((&status["sales"][0]["lost"], &status["queues"][0]["unreadable"]), (&json!(1), &json!(1)));

    shop.world.redis.run("DEL orders");
    shop.world.redis.run("XGROUP CREATE orders orders 0 MKSTREAM");
    shop.sell_and_lose(3, &[82]);
    let lost = json!(["undersell", 1, ["82"], "replay"]);
    assert_eq!(shop.findings(), json!([lost, ["undersell", 1, ["7"], "repair"]]));
    shop.act("repair $");
    assert_eq!(shop.findings(), json!([lost]));
}

#[test]
fn a_mapping_that_fits_no_message_is_unknown_and_not_green() {
    let mut shop = on_a_stream(Database::Sqlite);
    shop.sell_and_lose(5, &[]);
    shop.world.config["attach"]["queues"][0]["order"]["buyer"] = "uid".into();
    shop.world.configure("");
    let status = shop.world.json("status");
    assert_eq!(
        (&status["sales"][0]["lost"], &status["diagnosis"]["tone"]),
        (&json!(null), &json!("unknown")),
        "{status}"
    );
    assert!(shop.world.run("doctor").out.contains("whose fields are: userId, voucherId"));
}

#[test]
fn aborted_transactions_are_neither_backlog_nor_messages() {
    let mut shop = shop(Kind::Kafka);
    let topic = shop.world.topic.clone();
    let producer: BaseProducer = topic.settings().set("transactional.id", &topic.name).create().unwrap();
    producer.init_transactions(PATIENCE).unwrap();
    for buyer in shop.accept(8) {
        producer.begin_transaction().unwrap();
        producer.send(BaseRecord::<(), _>::to(&topic.name).partition(0).payload(&body(buyer))).unwrap();
        producer.flush(Duration::from_secs(20)).unwrap();
        if buyer == 1 { producer.commit_transaction(PATIENCE) } else { producer.abort_transaction(PATIENCE) }.unwrap();
    }
    shop.drain(1);
    assert_eq!(shop.findings(), json!([["undersell", 7, ["2", "3", "4", "5", "6", "7", "8"], "by_hand"]]));
    assert_eq!(shop.world.json("status")["queues"][0]["lag"], 0);
    shop.unmap("ledger", "placed");
    assert_eq!(shop.findings()[0][1], 7);
}

#[test]
fn behind_an_open_transaction_nothing_is_called_lost_or_balanced() {
    let shop = shop(Kind::Kafka);
    let topic = &shop.world.topic;
    shop.sell_and_lose(2, &[]);
    let producer: BaseProducer =
        topic.settings().set("transactional.id", &topic.name).set("transaction.timeout.ms", "300000").create().unwrap();
    producer.init_transactions(PATIENCE).unwrap();
    producer.begin_transaction().unwrap();
    producer.send(BaseRecord::<(), _>::to(&topic.name).partition(0).payload(&body(shop.accept(1)[0]))).unwrap();
    producer.flush(PATIENCE).unwrap();
    shop.sell(4);
    let status = shop.world.json("status");
    assert_eq!(
        (&status["sales"][0]["lost"], &status["sales"][0]["verdict"]),
        (&json!(null), &json!("incomplete")),
        "{status}"
    );
    producer.commit_transaction(PATIENCE).unwrap();
    assert_eq!(shop.findings(), json!([]));
}

#[test]
fn neither_an_unreadable_message_nor_a_long_grace_hides_a_loss() {
    let mut shop = on_a_stream(Database::Sqlite);
    shop.sell_and_lose(3, &[2]);
    shop.world.configure("attach.grace = '5m'");
    let sale = shop.world.sale_of(SALE);
    assert_eq!((&sale["lost"], &sale["verdict"]), (&json!(null), &json!("incomplete")), "{sale}");
    shop.world.configure("attach.grace = '300ms'");
    shop.book(&[2]);
    shop.world.redis.run("XADD orders * something else");
    shop.accept(5);
    assert_eq!(shop.findings(), json!([["undersell", 4, [], "by_hand"]]));
}

#[test]
fn buyers_whose_messages_a_rabbitmq_consumer_may_hold_are_not_freed() {
    let mut shop = shop(Kind::RabbitMq);
    shop.sell(20);
    shop.world.status_when("the deliveries", |status| status["queues"][0]["pending"] == 20);
    shop.world.config["rabbitmq"].as_table_mut().unwrap().remove("management");
    shop.world.configure("");
    shop.try_act("repair $").fails(1, "Held back");
    assert_eq!(shop.stock(), 80);
}

#[test]
fn a_topic_without_a_group_holds_dead_letters_whose_depth_alerts() {
    let mut shop = shop(Kind::Kafka);
    shop.world.topic.produce(0, &[b"a", b"b"]);
    shop.world.configure(&format!("attach.queues = [{{ topic = '{}' }}]", shop.queue));
    let status = shop.world.json("status");
    assert_eq!(
        (&status["queues"][0]["dead_letters"], &status["diagnosis"]["cause"]),
        (&json!(2), &json!("dead_letters")),
        "{status}"
    );
}

#[test]
fn a_rocketmq_message_that_awaits_its_retry_is_late_and_a_dead_letter_is_lost() {
    let shop = shop(Kind::RocketMq);
    let mut client = Client::to(ROCKETMQ.port);
    let name = &shop.queue;
    let lists = |client: &mut Client| {
        (Client::to(ROCKETMQ.name_server).call(206, json!({}), b"").1, client.call(201, json!({}), b"").1)
    };
    let zlib = |buyer| {
        let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::new(5));
        std::io::Write::write_all(&mut encoder, body(buyer).as_bytes()).unwrap();
        encoder.finish().unwrap()
    };
    let places: Vec<u64> = shop.accept(2).into_iter().map(|buyer| client.send(name, 0, 1, &zlib(buyer))).collect();
    client.send_back(name, name, places[0], 12);
    client.send_back(name, name, places[1], -1);
    client.commit(name, name, 0, 2);
    let status = shop.world.status_when("the dead letter", |status| status["queues"][0]["dead_letters"] == 1);
    assert_eq!(
        (&status["sales"][0]["in_flight"], &status["queues"][0]["retrying"]),
        (&json!(1), &json!(1)),
        "{status}"
    );
    assert_eq!(shop.findings(), json!([["undersell", 1, ["2"], "replay"]]));
    shop.act("replay $");
    let (stored, next) = client.pull(name, name, 0, 2, 32);
    assert!(next == 3 && stored.windows(zlib(2).len()).any(|bytes| bytes == zlib(2)));
    let (topics, groups) = lists(&mut client);
    assert!([topics, groups].iter().all(|list| !String::from_utf8_lossy(list).contains("stockroom")));
}

#[test]
fn watching_rabbitmq_creates_no_queue_and_shows_no_password() {
    let mut shop = shop(Kind::RabbitMq);
    shop.sell(100);
    let status = shop.world.status_when("the deliveries", |status| status["queues"][0]["pending"] == 100);
    assert_eq!(status["queues"][0]["members"].as_array().unwrap().len(), 1);
    assert!(shop.world.run("attach suggest").out.contains(&format!("rabbitmq = \"{}\"", shop.queue)));
    shop.world.configure("attach.queues = [{ rabbitmq = 'no.such.queue' }]");
    for _ in 0..2 {
        assert!(shop.world.run("status").out.contains("no queue 'no.such.queue'"));
    }
    shop.world.configure(&format!(
        "rabbitmq.url = 'amqp://nobody:{}@127.0.0.1:{}/%2f'",
        rabbitmq::PASSWORD,
        RABBITMQ.port
    ));
    let output = shop.world.run("doctor");
    assert!(output.code != 0 && !format!("{output:?}").contains(rabbitmq::PASSWORD), "{output:?}");
}

#[test]
fn a_suggested_config_names_a_lost_order_on_each_queue_that_can_be_read() {
    for kind in [Kind::Stream, Kind::Kafka, Kind::RocketMq] {
        let mut shop = shop(kind);
        shop.sell_and_lose(10, &[6]);
        shop.world.config.remove("attach");
        shop.world.configure("");
        let mut draft: toml::Table = shop.world.run("attach suggest").out.parse().unwrap();
        // The brokers are shared with other tests.
        draft["attach"]["queues"].as_array_mut().unwrap().retain(|queue| queue["group"].as_str() == Some(&shop.queue));
        shop.world.configure(&draft.to_string());
        shop.world.configure("attach.grace = '300ms'");
        assert_eq!(shop.findings(), json!([["undersell", 1, ["6"], "replay"]]), "{kind:?} {SALE}\n{draft}");
    }
}
