//! RabbitMQ's dead letters are named, and moved back without losing or repeating one.

use std::sync::Arc;

use futures::StreamExt;
use lapin::{
    BasicProperties, Channel, Connection, ExchangeKind,
    message::Delivery,
    options::{BasicAckOptions, BasicConsumeOptions, BasicGetOptions, BasicRejectOptions, QueueDeclareOptions},
    types::{AMQPValue, FieldTable},
};
use serde_json::{Value, json};

use crate::harness::{
    Database, block,
    foreign::{
        SALE, Shop,
        lines::{self, Line, body},
    },
    proxy::{Wire, through},
    rabbitmq::RABBITMQ,
    unique, until,
};

/// A shop whose orders reach a queue through an exchange, to which a second queue is bound too.
struct Rabbit {
    shop: Shop,
    _connection: Connection,
    channel: Channel,
    exchange: String,
    orders: String,
    dead: String,
    bystander: String,
}

fn table(settings: &[(&str, &str)]) -> FieldTable {
    let mut table = FieldTable::default();
    for (name, value) in settings {
        table.insert((*name).into(), value.parse().map_or(AMQPValue::LongString((*value).into()), AMQPValue::LongInt));
    }
    table
}

impl Rabbit {
    fn new(dead_settings: &[(&str, &str)]) -> Self {
        let (connection, channel) = RABBITMQ.channel();
        let [exchange, dlx, orders, dead, bystander] = ["x.", "dlx.", "orders.", "dead.", "mail."].map(unique);
        for name in [&exchange, &dlx] {
            block(channel.exchange_declare(name.as_str().into(), ExchangeKind::Direct, Default::default(), table(&[])))
                .unwrap();
        }
        let dies_to = [("x-dead-letter-exchange", dlx.as_str())];
        for (queue, from, settings) in
            [(&orders, &exchange, &dies_to[..]), (&dead, &dlx, dead_settings), (&bystander, &exchange, &[])]
        {
            let durable = QueueDeclareOptions { durable: true, ..Default::default() };
            block(channel.queue_declare(queue.as_str().into(), durable, table(settings))).unwrap();
            block(channel.queue_bind(
                queue.as_str().into(),
                from.as_str().into(),
                "create".into(),
                Default::default(),
                table(&[]),
            ))
            .unwrap();
        }
        let config = format!(
            "rabbitmq = {{ url = 'amqp://duty:duty@127.0.0.1:{}/%2f', management = 'http://127.0.0.1:{}' }}
             attach = {{ grace = '400ms', free_after = '400ms', queues = [{{ rabbitmq = '{orders}' }},
               {{ rabbitmq = '{dead}', dead_letters = true, order = {{ id = 'id', sale = 'voucherId', buyer = 'userId' }} }}] }}",
            RABBITMQ.port, RABBITMQ.management
        );
        let shop = Shop::on(Database::MariaDb.fresh(), 100, |world| Line { config, ..lines::stream(world) });
        Self { shop, _connection: connection, channel, exchange, orders, dead, bystander }
    }

    fn depth(&self, queue: &str) -> u32 {
        let passive = QueueDeclareOptions { passive: true, ..Default::default() };
        block(self.channel.queue_declare(queue.into(), passive, table(&[]))).unwrap().message_count()
    }

    fn take(&self) -> Option<(u32, Delivery)> {
        let delivery =
            block(self.channel.basic_get(self.orders.as_str().into(), BasicGetOptions::default())).unwrap()?.delivery;
        assert_eq!(delivery.routing_key.as_str(), "create");
        assert_eq!(delivery.properties.content_type().as_ref().unwrap().as_str(), "application/json");
        Some((serde_json::from_slice::<Value>(&delivery.data).unwrap()["userId"].as_u64().unwrap() as u32, delivery))
    }

    /// Books each waiting order, without looking for an earlier row, but rejects those of `failing`.
    fn consume(&self, failing: &[u32]) -> usize {
        let handle = |(buyer, delivery): (u32, Delivery)| match failing.contains(&buyer) {
            true => drop(block(delivery.reject(BasicRejectOptions { requeue: false })).unwrap()),
            false => {
                self.shop.book(&[buyer]);
                block(delivery.ack(BasicAckOptions::default())).unwrap();
            }
        };
        std::iter::from_fn(|| self.take()).map(handle).count()
    }

    fn sell(&self, buyers: u32, failing: impl Fn(u32) -> bool) -> Vec<u32> {
        let accepted = self.shop.accept(buyers);
        let dead = self.depth(&self.dead);
        for buyer in &accepted {
            let properties =
                BasicProperties::default().with_content_type("application/json".into()).with_user_id("shop".into());
            let body = body(*buyer);
            block(self.channel.basic_publish(
                self.exchange.as_str().into(),
                "create".into(),
                Default::default(),
                body.as_bytes(),
                properties,
            ))
            .unwrap();
        }
        until("the messages", || self.depth(&self.orders) == buyers);
        let failing: Vec<u32> = accepted.into_iter().filter(|buyer| failing(*buyer)).collect();
        self.consume(&failing);
        until("the dead letters", || self.depth(&self.dead) == dead + failing.len() as u32);
        failing
    }

    fn publish(&self, queue: &str, body: &str, headers: FieldTable) {
        let waiting = self.depth(queue);
        let properties = BasicProperties::default().with_headers(headers);
        block(self.channel.basic_publish("".into(), queue.into(), Default::default(), body.as_bytes(), properties))
            .unwrap();
        until("the message", || self.depth(queue) > waiting);
    }

    fn act_while_consuming(&self, action: &str, failing: &[u32]) -> crate::harness::Output {
        std::thread::scope(|threads| {
            let acting = threads.spawn(|| self.shop.try_act(action));
            until(action, || self.consume(failing) == 0 && acting.is_finished());
            acting.join().unwrap()
        })
    }
}

#[test]
fn they_are_named_and_go_back_to_their_own_queue_or_are_given_up() {
    let mut rabbit = Rabbit::new(&[]);
    rabbit.sell(6, |buyer| buyer % 2 == 0);
    let shop = &rabbit.shop;
    assert_eq!(shop.findings(), json!([["undersell", 3, ["2", "4", "6"], "replay"]]));
    assert_eq!(
        (shop.world.json("status")["queues"][1]["dead_letters"].take(), rabbit.depth(&rabbit.dead)),
        (json!(3), 3)
    );
    rabbit.act_while_consuming("replay $", &[6]).fails(1, "dropped these again: 7000006");
    assert_eq!((rabbit.depth(&rabbit.dead), rabbit.depth(&rabbit.bystander), shop.ledger_stock()), (1, 6, 95));
    until("the repair", || shop.try_act("repair $ --free").code == 0);
    assert_eq!((rabbit.depth(&rabbit.dead), shop.stock(), shop.findings()), (0, 95, json!([])));
    shop.world.status_when("the rates", |status| status["queues"][0]["partitions"][0]["rate_out"].is_f64());

    rabbit.sell(2, |buyer| buyer == 7);
    rabbit.shop.world.config.remove("attach");
    rabbit.shop.world.configure("");
    let draft = rabbit.shop.world.run("attach suggest").out;
    let wanted = format!(
        "rabbitmq = \"{}\"\ndead_letters = true\norder = {{ sale = \"voucherId\", buyer = \"userId\" }}",
        rabbit.dead
    );
    assert!(draft.contains(&wanted) && draft.contains(&format!("\nrabbitmq = \"{}\"", rabbit.orders)), "{draft}");
}

#[test]
fn a_dead_letter_stays_while_a_copy_may_wait_and_all_its_copies_go_with_it() {
    let rabbit = Rabbit::new(&[]);
    rabbit.sell(2, |buyer| buyer == 2);
    rabbit.publish(&rabbit.orders, &body(2), table(&[]));
    rabbit.shop.try_act("replay $").fails(1, "a queue whose messages cannot be read");
    let copy = block(rabbit.channel.basic_get(rabbit.orders.as_str().into(), Default::default())).unwrap().unwrap();
    block(copy.delivery.ack(BasicAckOptions::default())).unwrap();
    rabbit.publish(&rabbit.dead, &body(2), table(&[]));
    assert_eq!(rabbit.shop.act("replay $")["result"]["messages"], 1);
    assert_eq!([&rabbit.dead, &rabbit.orders].map(|queue| rabbit.depth(queue)), [0, 1]);
}

#[test]
fn a_letter_without_an_id_whose_buyer_has_a_row_is_an_order_only_if_its_unit_is_missing() {
    let mut rabbit = Rabbit::new(&[]);
    rabbit.shop.world.config["attach"]["queues"][1]["order"].as_table_mut().unwrap().remove("id");
    rabbit.shop.world.configure("");
    rabbit.sell(2, |_| false);
    rabbit.publish(&rabbit.dead, &body(2), table(&[]));
    assert_eq!(rabbit.shop.findings(), json!([]));

    rabbit.shop.world.redis.run(&format!("DECR seckill:stock:{SALE}"));
    assert_eq!(rabbit.shop.open_orders(), ["2 lost"]);
    rabbit.shop.try_act("replay $").fails(1, "--accept-risk");
    assert_eq!([&rabbit.dead, &rabbit.orders].map(|queue| rabbit.depth(queue)), [1, 0]);
    assert_eq!(rabbit.shop.act("replay $ --accept-risk checked")["result"]["messages"], 1);
    assert_eq!([&rabbit.dead, &rabbit.orders].map(|queue| rabbit.depth(queue)), [0, 1]);
}

#[test]
fn a_letter_that_only_waited_for_a_retry_is_an_order_and_one_of_another_queue_is_not() {
    let rabbit = Rabbit::new(&[]);
    rabbit.sell(1, |_| false);
    for (buyer, queue) in rabbit.shop.accept(2).into_iter().zip([format!("{}.wait", rabbit.orders), "mail".into()]) {
        let death = AMQPValue::FieldTable(table(&[("queue", &queue), ("reason", "expired")]));
        let mut headers = table(&[]);
        headers.insert("x-death".into(), AMQPValue::FieldArray(vec![death].into()));
        rabbit.publish(&rabbit.dead, &body(buyer), headers);
    }
    assert_eq!(rabbit.shop.open_orders(), ["2 lost", "3 unsent"]);
}

#[test]
fn orders_that_may_be_among_unread_dead_letters_are_not_given_up() {
    let mut rabbit = Rabbit::new(&[]);
    let mapped = rabbit.shop.world.config.clone();
    rabbit.shop.world.config["attach"]["queues"][1].as_table_mut().unwrap().remove("order");
    rabbit.shop.world.configure("");
    rabbit.sell(4, |buyer| buyer == 2);
    until("the loss", || rabbit.shop.findings() == json!([["undersell", 1, ["2"], "by_hand"]]));
    rabbit.shop.try_act("repair $").fails(1, "Add that queue's `order` to the config, and then run replay");
    assert_eq!(rabbit.shop.stock(), 96);

    rabbit.shop.world.config = mapped;
    rabbit.shop.world.configure("");
    rabbit.act_while_consuming("replay $", &[]).json(0);
    assert_eq!((rabbit.shop.ledger_stock(), rabbit.depth(&rabbit.dead), rabbit.shop.findings()), (96, 0, json!([])));
}

#[test]
fn a_replay_that_is_killed_between_publishing_and_removing_loses_and_repeats_none() {
    let mut rabbit = Rabbit::new(&[]);
    let lost = rabbit.sell(4, |buyer| buyer > 1);
    let wire = Arc::<Wire>::default();
    let direct = rabbit.shop.world.config["rabbitmq"]["url"].as_str().unwrap().to_owned();
    rabbit.shop.world.configure(&format!("rabbitmq.url = '{}'", through(&direct, &wire)));
    wire.go_silent_after_sending(b"x-stockroom-replay");
    let mut command = rabbit.shop.world.command(&format!("replay {SALE} --reason test --yes"));
    let mut replay = command.stdout(std::process::Stdio::null()).stderr(std::process::Stdio::null()).spawn().unwrap();
    until("the first copy", || rabbit.depth(&rabbit.orders) == 1);
    replay.kill().unwrap();
    replay.wait().unwrap();
    rabbit.shop.world.configure(&format!("rabbitmq.url = '{direct}'"));
    until("every dead letter", || rabbit.depth(&rabbit.dead) == 3);

    rabbit.shop.try_act("replay $");
    assert_eq!(rabbit.depth(&rabbit.orders), 1, "while a copy may be waiting, nothing is sent");
    rabbit.consume(&[]);
    let result = rabbit.act_while_consuming("replay $", &[]).json(0)["result"].take();
    assert_eq!(json!([result["removed"], result["messages"], result["placed"]]), json!([1, 2, 2]));
    let names: Vec<String> = lost.iter().map(u32::to_string).collect();
    assert_eq!((rabbit.shop.rows_of(&names), rabbit.depth(&rabbit.dead), rabbit.shop.findings()), (3, 0, json!([])));
}

#[test]
fn a_queue_that_reading_could_empty_or_that_has_a_consumer_is_left_unread() {
    let mut rabbit = Rabbit::new(&[("x-queue-type", "quorum"), ("x-delivery-limit", "0")]);
    rabbit.sell(2, |buyer| buyer == 2);
    for has_management in [true, false] {
        if !has_management {
            rabbit.shop.world.config["rabbitmq"].as_table_mut().unwrap().remove("management");
            rabbit.shop.world.configure("");
        }
        let sale = rabbit.shop.world.sale_of(SALE);
        assert!(sale["lost"].is_null() && sale["unread"].to_string().contains("may drop a message"), "{sale}");
    }
    assert_eq!(rabbit.depth(&rabbit.dead), 1);

    let mut rabbit = Rabbit::new(&[]);
    rabbit.shop.world.config["rabbitmq"].as_table_mut().unwrap().remove("management");
    rabbit.shop.world.configure("");
    rabbit.sell(2, |buyer| buyer == 2);
    assert_eq!(rabbit.shop.findings(), json!([["undersell", 1, ["2"], "replay"]]));
    let consume = rabbit.channel.basic_consume(
        rabbit.dead.as_str().into(),
        "".into(),
        BasicConsumeOptions::default(),
        table(&[]),
    );
    let mut consumer = block(consume).unwrap();
    block(consumer.next()).unwrap().unwrap();
    rabbit.shop.try_act("repair $ --free").fails(1, "has a consumer");
    assert_eq!(rabbit.shop.stock(), 98);
}
