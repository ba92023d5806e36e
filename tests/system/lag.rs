//! The lag cases that other monitors got wrong.

use std::process::Command;

use rdkafka::{
    admin::{AdminOptions, NewTopic, TopicReplication},
    producer::{BaseProducer, BaseRecord, Producer},
};
use serde_json::{Value, json};

use crate::harness::{
    Database, World, block,
    daemon::succeed,
    kafka::{Kafka, PATIENCE, java},
    screen::Screen,
};

const MESSAGES: &[&[u8]] = &[b"m" as &[u8]; 10];

fn lags(queue: &Value) -> Vec<Option<i64>> {
    queue["partitions"].as_array().unwrap().iter().map(|partition| partition["lag"].as_i64()).collect()
}

fn queue(world: &World) -> Value {
    world.json("status")["queues"][0].take()
}

fn firing(world: &World) -> Vec<Value> {
    world
        .json("alerts list")
        .as_array()
        .unwrap()
        .iter()
        .filter(|alert| alert["state"] == "firing")
        .map(|alert| alert["rule"].clone())
        .collect()
}

#[test]
fn lag_equals_what_kafkas_own_tool_prints() {
    let world = World::new(Database::Sqlite);
    (0..4).for_each(|partition| world.topic.produce(partition, MESSAGES));
    world.topic.commit([(0, 10), (1, 3), (2, 0), (3, 9)]);
    let brokers = &world.topic.brokers;
    let group = &world.topic.name;
    let tool = java(&format!(
        "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand --bootstrap-server {brokers} --describe --group {group}"
    ));
    let printed = succeed(Command::new(&tool[0]).args(&tool[1..]));
    let mut rows: Vec<Vec<&str>> =
        printed.lines().filter(|line| line.starts_with(group)).map(|line| line.split_whitespace().collect()).collect();
    rows.sort();
    assert_eq!(lags(&queue(&world)), rows.iter().map(|row| row[5].parse().ok()).collect::<Vec<_>>());
    assert_eq!((&queue(&world)["lag"], &queue(&world)["members"]), (&json!(18), &json!([])));
}

#[test]
fn a_partition_without_a_commit_is_unknown_and_the_total_partial() {
    let world = World::new(Database::Sqlite);
    (0..2).for_each(|partition| world.topic.produce(partition, MESSAGES));
    world.topic.commit([(0, 4)]);
    let queue = queue(&world);
    assert_eq!(
        (lags(&queue), &queue["lag"], &queue["partial"]),
        (vec![Some(6), None, Some(0), Some(0)], &json!(6), &json!(true))
    );
}

#[test]
fn a_commit_below_the_log_start_is_an_alert_and_not_lag() {
    let world = World::new(Database::Sqlite);
    world.topic.produce(0, MESSAGES);
    world.topic.commit([(0, 2)]);
    block(world.topic.admin().delete_records(&world.topic.offsets([(0, 9)]), &AdminOptions::new())).unwrap();
    assert_eq!(
        (&queue(&world)["lag"], &queue(&world)["expired"], firing(&world)),
        (&json!(1), &json!(7), vec![json!("expired")])
    );
}

#[test]
fn an_open_transaction_hides_no_lag_and_its_marker_raises_no_alert() {
    let world = World::new(Database::Sqlite);
    world.topic.commit([(0, 0)]);
    let producer: BaseProducer = world.topic.settings().set("transactional.id", &world.topic.name).create().unwrap();
    producer.init_transactions(PATIENCE).unwrap();
    producer.begin_transaction().unwrap();
    producer.send(BaseRecord::<(), _>::to(&world.topic.name).partition(0).payload("m")).unwrap();
    producer.flush(PATIENCE).unwrap();
    assert_eq!(queue(&world)["lag"], 1);
    producer.commit_transaction(PATIENCE).unwrap();
    world.topic.commit([(0, 1)]);
    world.status_when("the marker", |status| status["queues"][0]["lag"] == 1);
    let mut console = Screen::open(&world, "");
    console.shows("No sales yet").press("3").shows("lag 1");
    crate::harness::pause(4_500);
    assert!(
        console.text().contains(" OK ") && !console.text().contains("stalled") && firing(&world).is_empty(),
        "{}",
        console.text()
    );
}

#[test]
fn an_open_console_sees_added_partitions_and_does_not_bring_a_deleted_topic_back() {
    let world = World::new(Database::Sqlite);
    let mut console = Screen::open(&world, "");
    console.shows("No sales yet").press("3").shows(" 1/4 ");
    world.act("queue add-partitions 2");
    console.shows(" 1/6 ");
    block(world.topic.admin().delete_topics(&[&world.topic.name], &AdminOptions::new())).unwrap();
    console.shows("has no topic");
    crate::harness::pause(1_500);
    let listed = world.topic.admin().inner().fetch_metadata(None, PATIENCE).unwrap();
    assert!(listed.topics().iter().all(|topic| topic.name() != world.topic.name));
}

#[test]
fn one_missing_leader_makes_only_its_partition_unknown() {
    let first = Kafka::start(None);
    // Before the second broker joins, so that the group's offsets live on the first.
    World::on(Database::Sqlite.fresh(), &first.brokers(), "");
    let mut second = Kafka::start(Some(&first));
    let world = World::uninitialised(Database::Sqlite.fresh(), &first.brokers());
    let topic = NewTopic::new(&world.topic.name, 2, TopicReplication::Variable(&[&[1], &[2]]));
    block(world.topic.admin().create_topics([&topic], &AdminOptions::new())).unwrap()[0].as_ref().unwrap();
    world.json("init");
    (0..2).for_each(|partition| world.topic.produce(partition, MESSAGES));
    world.topic.commit([(0, 3), (1, 3)]);
    second.daemon.as_mut().unwrap().terminate();
    let status = world.status_when("one unknown partition", |status| lags(&status["queues"][0]) == [Some(7), None]);
    assert_eq!((&status["sources"]["queue"]["state"], &status["queues"][0]["partial"]), (&json!("up"), &json!(true)));
}
