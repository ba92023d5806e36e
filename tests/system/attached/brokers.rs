//! The brokers as they behave towards their own Java clients, and when a part of them is down.

use std::process::Command;

use lapin::{options::QueueDeclareOptions, types::FieldTable};
use rdkafka::{
    admin::{AdminOptions, NewPartitions},
    producer::{BaseProducer, BaseRecord, Producer},
};
use serde_json::json;

use super::{queues::shop, rights};
use crate::harness::{
    Database, block,
    daemon::{Daemon, succeed},
    eventually,
    foreign::{
        Kind, SALE, Shop,
        lines::{self, body},
        metric,
    },
    kafka::{PATIENCE, java},
    rabbitmq::RABBITMQ,
    rocketmq::{Client, ROCKETMQ, RocketMq},
    unique, until,
};

#[track_caller]
fn prints(client: &Daemon, line: &str, times: usize) {
    eventually(line, || (client.log().matches(line).count() == times).then_some(()).ok_or_else(|| client.log()));
}

#[test]
fn on_a_rocketmq_with_timers() {
    let broker = RocketMq::with(5, "timerWheelEnable=true\ntransactionCheckInterval=3600000");
    let shop = || {
        let mut shop = Shop::on(Database::MariaDb.fresh(), 100, |_| lines::rocketmq(&broker)).keyed();
        shop.world.configure("attach = { grace = '500ms', free_after = '500ms' }");
        shop
    };
    what_a_pop_consumer_holds_is_not_lost(&shop(), &broker);
    let mut watched = shop();
    rights::rocketmq_user(&mut watched, &broker)(&rights::WATCHING_ROCKETMQ);
    a_rollback_is_seen_behind_an_undecided_half_message(&watched, &broker);
    half_and_timer_messages_are_queued_and_a_missing_broker_is_unknown(&shop(), &broker);
}

fn a_rollback_is_seen_behind_an_undecided_half_message(shop: &Shop, broker: &RocketMq) {
    shop.sell_and_lose(3, &[]);
    shop.accept(3);
    let _producer = broker.java_client(&format!("{} decide {}", shop.queue, [4, 5, 6].map(body).join(" ")));
    eventually("the broker to record both decisions", || {
        let open = shop.open_orders();
        (open == ["4 queued", "5 queued", "6 unsent"]).then_some(()).ok_or(open.join(", "))
    });
}

fn half_and_timer_messages_are_queued_and_a_missing_broker_is_unknown(shop: &Shop, broker: &RocketMq) {
    shop.sell_and_lose(3, &[]);
    shop.accept(2);
    let _producer = broker.java_client(&format!("{} send {} {}", shop.queue, body(4), body(5)));
    assert_eq!((shop.open_orders(), shop.findings()), (vec!["4 queued".into(), "5 queued".into()], json!([])));

    let second = broker.second_broker();
    second.create_topic(&shop.queue, 1);
    let route = || Client::to(broker.name_server).call(105, json!({ "topic": shop.queue }), b"").1;
    let has_second = || String::from_utf8_lossy(&route()).contains(r#""brokerName":"b""#);
    until("the second broker", has_second);
    assert_eq!(shop.findings(), json!([]));
    let mut client = Client::to(second.port);
    shop.accept(4).into_iter().for_each(|buyer| _ = client.send(&shop.queue, 0, 0, body(buyer).as_bytes()));
    drop(second);
    until("it to drop out", || !has_second());
    let report = shop.world.run(&format!("reconcile {SALE} --json")).json(1);
    assert!(report["findings"] == json!([]) && report["unread"].to_string().contains("broker b"), "{report}");
    assert_eq!((shop.try_act("repair $ --accept-risk hurry").code, shop.stock()), (1, 91));
}

fn what_a_pop_consumer_holds_is_not_lost(shop: &Shop, broker: &RocketMq) {
    let name = &shop.queue;
    shop.sell_and_lose(2, &[]);
    let mode = json!({ "topic": name, "consumerGroup": name, "mode": "POP", "popShareQueueNum": 8 });
    Client::to(broker.port).succeed(401, json!({}), mode.to_string().as_bytes());
    let consumer = broker.java_client(&format!("{name} pop {name}"));
    shop.sell(3);
    prints(&consumer, " got ", 3);
    let sale = shop.world.sale_of(SALE);
    assert!([json!(0), json!(null)].contains(&sale["lost"]), "{sale}");
    shop.try_act("replay $");
    shop.try_act("repair $ --free");
    assert_eq!((consumer.log().matches(" got ").count(), shop.stock()), (3, 95));
}

#[test]
fn a_rocketmq_replay_reaches_the_mapped_group_alone_and_never_sends_a_cancellation() {
    let mut shop = shop(Kind::RocketMq);
    let name = shop.queue.clone();
    let billing = unique("billing");
    shop.map_queue("tags = ['order']");
    let consumers = ROCKETMQ.java_client(&format!("{name} push {name} {billing}"));
    shop.book(&shop.sell(1));
    let cancellation = body(2).replace('}', r#","cancel":1}"#);
    Client::to(ROCKETMQ.port).send_tagged(&name, "cancel", 0, 0, cancellation.as_bytes());
    shop.sell(1);
    prints(&consumers, &body(2), 2);
    until("the loss", || shop.findings() == json!([["undersell", 1, ["2"], "replay"]]));
    std::thread::scope(|threads| {
        let replay = threads.spawn(|| shop.try_act("replay $"));
        prints(&consumers, &format!("{name} got {}", body(2)), 2);
        replay.join().unwrap();
    });
    let log = consumers.log();
    assert_eq!([format!("{billing} got "), cancellation].map(|line| log.matches(&line).count()), [3, 2], "{log}");
}

#[test]
fn a_watch_reads_a_partition_that_is_added() {
    let shop = shop(Kind::Kafka);
    let topic = &shop.world.topic;
    shop.sell_and_lose(2, &[1]);
    let (_watch, port) = shop.watched();
    until("the first loss", || metric(port, "value", "lost") == Some(1));
    let added = lines::PARTITIONS as i32;
    let more = NewPartitions::new(&topic.name, added as usize + 1);
    block(topic.admin().create_partitions([&more], &AdminOptions::new())).unwrap().remove(0).unwrap();
    let order = body(shop.accept(1)[0]);
    topic.produce(added, &[order.as_bytes()]);
    topic.commit([(added, 1)]);
    until("the second loss", || metric(port, "value", "lost") == Some(2));
}

#[test]
fn an_aborted_message_that_a_java_consumer_will_be_given_is_not_freed() {
    let shop = shop(Kind::Kafka);
    let topic = &shop.world.topic;
    shop.sell_and_lose(2, &[]);
    let producer: BaseProducer = topic.settings().set("transactional.id", &topic.name).create().unwrap();
    producer.init_transactions(PATIENCE).unwrap();
    producer.begin_transaction().unwrap();
    producer.send(BaseRecord::<(), _>::to(&topic.name).partition(0).payload(&body(shop.accept(1)[0]))).unwrap();
    producer.flush(PATIENCE).unwrap();
    producer.abort_transaction(PATIENCE).unwrap();
    shop.try_act("repair $");
    assert_eq!(shop.stock(), 97);
    let line = java(&format!(
        "org.apache.kafka.tools.consumer.ConsoleConsumer --bootstrap-server {} --topic {name} --group {name} --max-messages 1 --timeout-ms 50000",
        topic.brokers,
        name = topic.name
    ));
    assert_eq!(succeed(Command::new(&line[0]).args(&line[1..])).trim(), body(3));
    shop.book(&[3]);
    assert_eq!(shop.findings(), json!([]));
}

#[test]
fn an_empty_dead_letter_queue_on_rabbitmq_keeps_nobody_from_being_freed() {
    let mut shop = shop(Kind::RabbitMq);
    let dead = unique("dead.");
    let (_connection, channel) = RABBITMQ.channel();
    block(channel.queue_declare(dead.as_str().into(), QueueDeclareOptions::default(), FieldTable::default())).unwrap();
    let queues = format!("[{{ rabbitmq = '{}' }}, {{ rabbitmq = '{dead}', dead_letters = true }}]", shop.queue);
    shop.world.configure(&format!("attach.queues = {queues}"));
    shop.sell_and_lose(5, &[2]);
    until("the advice", || shop.findings() == json!([["undersell", 1, ["2"], "repair"]]));
    assert_eq!(shop.act("repair $")["summary"], "Put 1 unit back in Redis. Buyers who may order again: 1.");
}

#[test]
fn a_loss_on_rocketmq_4_is_named_and_cured() {
    // The first check creates the topic of half messages. No check gets past one that is undecided.
    let broker = RocketMq::with(4, "transactionCheckInterval=500\ntransactionTimeOut=3600000");
    let shop = || {
        let mut shop = Shop::on(Database::Postgres.fresh(), 100, |_| lines::rocketmq(&broker)).keyed();
        shop.world.configure("attach.grace = '500ms'");
        shop
    };
    a_rollback_is_seen_behind_an_undecided_half_message(&shop(), &broker);
    let mut shop = shop();
    shop.sell_and_lose(10, &[4]);
    assert_eq!(shop.findings(), json!([["undersell", 1, ["4"], "replay"]]));
    shop.act("replay $");
    shop.drain(1);
    assert_eq!(shop.findings(), json!([]));
    shop.world.configure("rocketmq.secret_key = 'wrong-key'");
    assert!(shop.world.json("status")["queues"][0]["error"].as_str().is_none_or(|error| !error.contains("wrong-key")));
    assert_eq!(shop.world.json("status")["sources"]["queue"]["state"], "down");
}

#[test]
fn a_dead_consumer_is_critical_with_one_order_waiting_on_every_queue() {
    let shops = [Kind::Stream, Kind::Kafka, Kind::RocketMq, Kind::RabbitMq]
        .map(|kind| Shop::new(kind, Database::MariaDb.fresh(), 1_000_000).keyed());
    let watches = shops.each_ref().map(|shop| {
        shop.sell_and_lose(5, &[]);
        shop.sell(1);
        shop.watched()
    });
    for (shop, (watch, port)) in shops.iter().zip(&watches) {
        eventually("a crisis", || {
            (metric(*port, "level", "stalled") == Some(2)).then_some(()).ok_or_else(|| watch.log())
        });
        assert!(metric(*port, "value", "unpersisted_age") >= Some(19_000), "{}", shop.queue);
        let status = shop.world.json("status");
        assert_eq!(
            (&status["diagnosis"]["tone"], &status["sales"][0]["in_flight"]),
            (&json!("critical"), &json!(1)),
            "{status}"
        );
        let report = shop.world.run(&format!("reconcile {SALE} --json"));
        assert!(report.code != 0 && report.out.contains("have finished nothing"), "{report:?}");
    }
}
