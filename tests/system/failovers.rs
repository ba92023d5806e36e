//! Redis loses its primary, or a process freezes, under load. Every order that was answered 202 is placed, and nobody acts.

use std::{collections::HashMap, time::Instant};

use rustix::process::Signal;
use serde_json::json;

use crate::{
    harness::{
        Database, Serve, World,
        buyers::{Traffic, numbered},
        databases,
        kafka::KAFKA,
        pause,
        redis::Redis,
        screen::Screen,
        unique, until,
    },
    outages::assert_all_placed,
};

/// A sale under load. Its relay has a process of its own, so that a test can let it fall behind.
struct Sale {
    world: World,
    front: Serve,
    relay: Serve,
    traffic: Traffic,
    unpublished: HashMap<String, String>,
}

impl Sale {
    fn start(database: Database, redis: &str) -> Self {
        let world = World::on(database.fresh(), &KAFKA.brokers(), redis);
        world.create(100_000, 8);
        let (front, relay) = (world.serve("gateway,writer,keeper"), world.serve("relay"));
        let traffic = Traffic::start(&[&front.shop], 100);
        until("orders in the ledger", || world.live_orders() > 20);
        Self { world, front, relay, traffic, unpublished: HashMap::new() }
    }

    /// From here on, the replica gets nothing. Some of the later orders reach the ledger, and the last reach only Redis.
    fn leave_behind(&mut self, primary: &Redis) {
        primary.run("ACL SETUSER default -psync -sync");
        primary.run("CLIENT KILL TYPE replica");
        let booked = self.world.live_orders();
        until("orders that the replica lacks", || self.world.live_orders() > booked + 30);
        self.relay.daemon.signal(Signal::STOP);
        let buyers = numbered("unpublished", 100);
        self.unpublished = self.front.shop.rush(buyers.clone()).iter().map(|answer| answer.id()).zip(buyers).collect();
    }

    fn assert_nothing_is_lost(self, has_failed_over: impl FnMut() -> bool) {
        let Self { world, front, relay, traffic, unpublished } = self;
        until("a new primary", has_failed_over);
        let began = Instant::now();
        drop(relay);
        let _relay = world.serve("relay");
        until("a reopened sale", || {
            let lookups = unpublished.keys().take(16).map(|id| front.shop.get(&format!("/v1/orders/{id}")).code);
            assert!(lookups.into_iter().all(|code| code != 404));
            world.count("SELECT COUNT(*) FROM stockroom_audit WHERE action = 'reopen' AND outcome = 'done'") > 0
        });
        until("every bucket to sell", || {
            front.shop.rush(numbered(&unique("after"), 60)).iter().all(|answer| answer.code == 202)
        });
        println!("selling resumed after {:?}", began.elapsed());
        assert_eq!(front.shop.order("unpublished7").code, 409);
        assert_all_placed(&world, &traffic.stop().into_iter().chain(unpublished).collect());
        assert_eq!(world.sale()["refused_orders"], 0);
        world.status_when("a green screen", |status| status["diagnosis"]["tone"] == "ok");
        assert_eq!(world.json("audit verify")["intact"], true);
    }
}

fn is_primary(redis: &Redis) -> bool {
    redis.ask::<String>("INFO replication").contains("role:master")
}

fn until_it_follows(replica: &Redis) {
    until("a replica", || replica.ask::<String>("INFO replication").contains("master_link_status:up"));
}

fn behind_sentinel(fail: fn(&mut Redis, &Redis)) {
    let mut primary = Redis::start();
    let replica = Redis::with("redis-server", &format!("replicaof 127.0.0.1 {}", primary.port));
    until_it_follows(&replica);
    let sentinel = Redis::with(
        "redis-server",
        &format!("sentinel monitor sale 127.0.0.1 {} 1\nsentinel down-after-milliseconds sale 1500", primary.port),
    );
    until("a known replica", || {
        format!("{:?}", sentinel.ask::<redis::Value>("SENTINEL REPLICAS sale")).contains("\"ok\"")
    });
    let mut sale =
        Sale::start(Database::MariaDb, &format!("redis.sentinel = {{ urls = ['{}'], name = 'sale' }}", sentinel.url()));
    let mut console = Screen::open(&sale.world, "");
    console.shows("Every unit is accounted for");
    sale.leave_behind(&primary);
    fail(&mut primary, &sentinel);
    sale.assert_nothing_is_lost(|| is_primary(&replica));
    console.shows("Every unit is accounted for");
}

#[test]
fn sentinel_promotes_a_replica_that_was_behind() {
    behind_sentinel(|primary, _| primary.daemon = None);
}

#[test]
fn a_planned_sentinel_failover_leaves_the_old_primary_accepting() {
    behind_sentinel(|_, sentinel| sentinel.run("SENTINEL FAILOVER sale"));
}

#[test]
fn a_cluster_promotes_a_replica_that_was_behind() {
    let config = "cluster-node-timeout 1500\ncluster-replica-validity-factor 0";
    let (mut nodes, replica) = (Redis::cluster(config), Redis::cluster_node(config));
    let slot: u16 = nodes[0].ask("CLUSTER KEYSLOT stockroom:{drop:0}:state");
    let owner = [5_001, 10_001].iter().filter(|first| slot >= **first).count();
    let id: String = nodes[owner].ask("CLUSTER MYID");
    nodes.iter().for_each(|node| replica.meet(node));
    until("a known primary", || replica.ask::<String>("CLUSTER NODES").contains(&id));
    replica.run(&format!("CLUSTER REPLICATE {id}"));
    until_it_follows(&replica);
    until("a known replica", || nodes.iter().all(|node| node.ask::<String>("CLUSTER NODES").contains("slave")));
    let mut sale = Sale::start(Database::Postgres, &format!("redis.cluster = ['{}']", nodes[(owner + 1) % 3].url()));
    sale.leave_behind(&nodes[owner]);
    nodes[owner].daemon = None;
    sale.assert_nothing_is_lost(|| is_primary(&replica));
}

#[test]
fn a_restart_from_a_snapshot_gives_the_last_units_to_those_who_were_promised_them() {
    let mut world = World::new(Database::Sqlite);
    world.create(30, 1);
    let front = world.serve("gateway");
    world.redis.run("SAVE");
    let promised = Vec::from_iter(front.shop.rush(numbered("a", 30)).iter().map(|answer| answer.id()));
    world.redis.restart();
    until("a gateway that has read Redis", || front.shop.get("/readyz").code == 200);
    assert_eq!(front.shop.order("late").is(), (503, "unavailable"));
    world.try_act("withdraw drop 5").fails(1, "not reopened yet");
    assert_eq!(world.json("status")["diagnosis"]["cause"], "primary_changed");

    // No writer runs, so the action reads the orders from Kafka itself.
    assert!(world.act("reopen")["summary"].as_str().unwrap().contains("Rebuilt, as Redis had lost data: 1."));
    assert!(promised.iter().all(|id| front.shop.get(&format!("/v1/orders/{id}")).is() == (200, "unpaid")));
    assert_eq!((world.redis.stock("drop", 1), front.shop.order("a3").id()), (0, promised[3].clone()));
    assert_eq!(world.json("findings list")[0]["origin"], "redis_lost_data");
}

fn freezes_while_it_holds_the_head_row(database: Database) {
    let world = World::new(database);
    world.create(100_000, 8);
    let (victim, other) = (world.serve_all(), world.serve_all());
    let first = other.shop.buy("first");
    world.settled();
    // The victim's payment waits for the head row, and gets it only when the process can no longer commit.
    let mut holder = databases::connect(&world.ledger).unwrap();
    databases::execute(&mut holder, "BEGIN; SELECT * FROM stockroom_head FOR UPDATE");
    let (shop, pay) = (victim.shop.clone(), format!("/v1/orders/{first}/pay"));
    std::thread::spawn(move || shop.post(&pay, ""));
    pause(700);
    victim.daemon.signal(Signal::STOP);
    databases::execute(&mut holder, "COMMIT");
    let began = Instant::now();

    let traffic = Traffic::start(&[&other.shop], 100);
    assert_eq!(other.shop.settle(&first, "pay").is(), (200, "paid"));
    println!("a payment went through after {:?}", began.elapsed());
    let late = Vec::from_iter(other.shop.rush(numbered("late", 60)).iter().map(|answer| answer.id()));
    until("every partition", || late.iter().all(|id| other.shop.get(&format!("/v1/orders/{id}")).is().1 == "unpaid"));
    println!("every partition was read after {:?}", began.elapsed());
    let status = world.status_when("a frozen process", |status| status["diagnosis"]["cause"] == "process_frozen");
    let name = format!("process {} on ", victim.daemon.pid.as_raw_nonzero());
    assert!(status["diagnosis"]["text"].as_str().unwrap().contains(&name), "{}", status["diagnosis"]);

    victim.daemon.signal(Signal::CONT);
    assert_all_placed(&world, &traffic.stop());
    world.status_when("a green screen", |status| status["diagnosis"]["cause"] == json!(null));
}

#[test]
fn a_frozen_process_holds_up_no_other_on_mariadb() {
    freezes_while_it_holds_the_head_row(Database::MariaDb);
}

#[test]
fn a_frozen_process_holds_up_no_other_on_postgres() {
    freezes_while_it_holds_the_head_row(Database::Postgres);
}

#[test]
fn an_action_outwaits_a_long_queue_for_the_audit_log() {
    for database in [Database::MariaDb, Database::Postgres] {
        let world = World::new(database);
        world.create(10, 1);
        let mut holder = databases::connect(&world.ledger).unwrap();
        databases::execute(&mut holder, "BEGIN; SELECT * FROM stockroom_audit_head FOR UPDATE");
        std::thread::scope(|scope| {
            scope.spawn(|| world.act("restock drop 5"));
            pause(6_500);
            databases::execute(&mut holder, "COMMIT");
        });
        assert_eq!(world.redis.stock("drop", 1), 15);
    }
}
