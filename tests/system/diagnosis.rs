//! Each cause is produced for real, and a console that was already open names it.

use std::time::Instant;

use rdkafka::consumer::{BaseConsumer, Consumer};

use crate::harness::{
    Database, Serve, World,
    buyers::{Traffic, numbered},
    buyers_of, databases, pause,
    screen::Screen,
    until,
};

/// Fetches one batch per partition, three times a second.
const SLOW_WRITER: &str =
    "[kafka.properties]\n'max.partition.fetch.bytes' = 1\n'queued.min.messages' = 1\n'fetch.queue.backoff.ms' = 300";

struct Room {
    world: World,
    front: Serve,
    relay: Option<Serve>,
    writer: Option<Serve>,
    console: Screen,
}

fn room(buckets: u32, writer_config: &str) -> Room {
    let mut world = World::new(Database::Postgres);
    world.configure("keeper = { rebalance = false, replay_after = '1h' }");
    world.create(100_000, buckets);
    let front = world.serve("gateway,keeper");
    let relay = Some(world.serve("relay"));
    let mut console = Screen::open(&world, "");
    world.configure(writer_config);
    let writer = Some(world.serve("writer"));
    world.settled();
    console.shows("Every unit is accounted for");
    Room { world, front, relay, writer, console }
}

impl Room {
    fn traffic(&self) -> Traffic {
        Traffic::start(&[&self.front.shop], 100)
    }

    /// With `--nocapture`, it prints how long that took.
    #[track_caller]
    fn names(&mut self, cause: &str) {
        let started = Instant::now();
        self.console.shows(cause);
        println!("{:.1} s: {}", started.elapsed().as_secs_f64(), self.console.text().lines().nth(1).unwrap().trim());
    }
}

#[test]
fn relay_down() {
    let mut room = room(16, "");
    let _traffic = room.traffic();
    room.relay = None;
    room.names("The relay is down");
}

#[test]
fn writers_stopped() {
    let mut room = room(16, "");
    let _traffic = room.traffic();
    room.writer.as_ref().unwrap().daemon.signal(rustix::process::Signal::STOP);
    room.names("The writers have stopped");
}

#[test]
fn writers_too_slow() {
    let mut room = room(16, SLOW_WRITER);
    let _traffic = room.traffic();
    room.names("The writers are too slow");
}

#[test]
fn hot_partition() {
    let mut room = room(1, SLOW_WRITER);
    let _traffic = room.traffic();
    room.names("is hot");
}

#[test]
fn stuck_partition() {
    let mut room = room(16, "");
    // A member that takes its share of the partitions, and never reads them.
    let idler: BaseConsumer = room.world.topic.settings().create().unwrap();
    idler.subscribe(&[&room.world.topic.name]).unwrap();
    until("a share", || {
        idler.poll(std::time::Duration::from_millis(50)).is_none() && idler.assignment().unwrap().count() > 0
    });
    let _traffic = room.traffic();
    room.names("is stuck");
}

#[test]
fn the_same_messages_again_and_again() {
    let mut room = room(1, "");
    let entries: Vec<(String, Vec<String>)> = room.world.redis.ask("XRANGE stockroom:{drop:0}:journal - +");
    room.world.topic.produce(0, &[entries[0].1[5].as_bytes(); 100]);
    room.names("delivered again");
    assert_eq!(room.world.assert_sound()["total"], 100_000);
}

#[test]
fn slow_ledger() {
    let mut room = room(16, "");
    let _traffic = room.traffic();
    let mut connection = databases::connect(&room.world.ledger).unwrap();
    databases::execute(&mut connection, "BEGIN; LOCK TABLE stockroom_orders IN EXCLUSIVE MODE");
    room.names("The ledger is slow");
    databases::execute(&mut connection, "COMMIT");
    room.console.shows("Every unit is accounted for");
}

#[test]
fn lost_messages_and_the_key_that_fixes_them() {
    let mut room = room(4, "");
    room.writer.take().unwrap().daemon.terminate();
    room.front.shop.rush(numbered("u", 20));
    room.world.skip_messages();
    let _writer = room.world.serve("writer");
    room.names("Messages were lost");
    room.console.press("x").shows("y confirm").press("y").shows("Every unit is accounted for");
    assert_eq!(room.world.assert_sound()["sold"], 20);
}

#[test]
fn redis_edited_and_then_redis_lost_data() {
    let mut room = room(4, "");
    let _traffic = room.traffic();
    room.world.redis.run("HINCRBY stockroom:{drop:2}:state stock 9");
    room.names("Bucket 2: Redis was edited");
    room.world.redis.run("FLUSHALL");
    room.names("Redis lost data");
}

#[test]
fn stranded_stock() {
    let mut room = room(4, "");
    room.world.act("withdraw drop 25000 --bucket 1");
    let buyer = buyers_of(1, 4).next().unwrap();
    assert_eq!(room.front.shop.order(&buyer).is(), (503, "retry"));
    room.names("Stock is stranded: bucket 1");
    room.console.press("x").shows("y confirm").press("y").shows("Moved");
    room.front.shop.buy(&buyer);
}

#[test]
fn a_healthy_rush_gets_none() {
    let world = World::new(Database::Postgres);
    world.create(3_000, 16);
    let serve = world.serve_all();
    let mut console = Screen::open(&world, "");
    world.settled();
    console.shows("Every unit is accounted for");
    let _traffic = Traffic::start(&[&serve.shop], 600);
    let mut after_sell_out = 0;
    until("a sell-out, and some seconds more", || {
        let text = console.text();
        assert!(text.contains("Every unit is accounted for"), "{text}");
        after_sell_out += u32::from(text.contains("3,000 sold"));
        pause(40);
        after_sell_out > 40
    });
    console.press("4").shows("No alert has fired");
}
