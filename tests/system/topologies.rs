//! Cluster, Valkey, TLS, ACLs and SASL, and what `doctor` says of them.

use std::process::Command;

use serde_json::{Value, json};

use crate::{
    harness::{
        Database, World,
        buyers::{Traffic, numbered},
        daemon::{TLS, free_port, succeed, words},
        kafka::{KAFKA, PASSWORD},
        pause,
        redis::Redis,
    },
    outages::assert_all_placed,
};

#[test]
fn a_cluster_slot_is_migrated_mid_sale() {
    let nodes = Redis::cluster("");
    let world =
        World::on(Database::Postgres.fresh(), &KAFKA.brokers(), &format!("redis.cluster = ['{}']", nodes[0].url()));
    world.create(100_000, 16);
    assert_eq!(world.json("doctor")["healthy"], true);
    let serve = world.serve_all();
    let traffic = Traffic::start(&[&serve.shop], 300);
    pause(700);

    let slot: u16 = nodes[0].ask("CLUSTER KEYSLOT stockroom:{drop:0}:state");
    let owner = [5_001, 10_001].iter().filter(|first| slot >= **first).count();
    let from = &nodes[owner];
    let to = &nodes[(owner + 1) % 3];
    let [from_id, to_id] = [from, to].map(|node| node.ask::<String>("CLUSTER MYID"));
    to.run(&format!("CLUSTER SETSLOT {slot} IMPORTING {from_id}"));
    from.run(&format!("CLUSTER SETSLOT {slot} MIGRATING {to_id}"));
    // A key at a time, so that the bucket is split between two nodes while it is being read.
    while let Some(key) = from.ask::<Vec<String>>(&format!("CLUSTER GETKEYSINSLOT {slot} 1")).pop() {
        succeed(
            Command::new("redis-cli")
                .args(words(&format!("-p {} MIGRATE 127.0.0.1 {} {key} 0 5000", from.port, to.port))),
        );
        assert_ne!(world.sale()["verdict"], "drift");
    }
    [to, from].into_iter().chain(&nodes).for_each(|node| node.run(&format!("CLUSTER SETSLOT {slot} NODE {to_id}")));
    serve.shop.buy(&crate::harness::buyers_of(0, 16).next().unwrap());
    assert_all_placed(&world, &traffic.stop());
    assert_eq!(world.json("status")["diagnosis"]["cause"], json!(null));
}

#[test]
fn a_restart_that_leaves_no_proof_warns_and_wait_refuses_without_a_replica() {
    let mut world = World::new(Database::Sqlite);
    world.create(10, 2);
    world.redis.run("SAVE");
    world.redis.restart();
    assert_eq!(world.json("status")["diagnosis"]["cause"], "primary_changed");
    world.act("repair drop");
    assert_eq!(world.sale()["primary_changed"], false);
    world.configure(&format!("redis = {{ url = '{}', wait_replicas = 1 }}", world.redis.url()));
    let serve = world.serve("gateway");
    assert_eq!(serve.shop.order("ann").is(), (503, "unavailable"));
    let _replica = Redis::with("redis-server", &format!("replicaof 127.0.0.1 {}", world.redis.port));
    serve.shop.buy("ann");
    assert_eq!(world.redis.stock("drop", 2), 9);
}

fn problems(world: &World) -> Vec<String> {
    let report = world.run("doctor --json").json(3);
    let failed = report["checks"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|check| check["state"] == "problem" && check["fix"].is_string());
    failed
        .map(|check: &Value| format!("{} {}", check["store"].as_str().unwrap(), check["check"].as_str().unwrap()))
        .collect()
}

#[test]
fn every_store_works_over_tls_with_a_login() {
    let tls = TLS.display();
    for (program, database, verify, mechanism) in [
        ("redis-server", Database::MariaDb, "ssl-mode=verify_identity&ssl-ca", "PLAIN"),
        ("valkey-server", Database::Postgres, "sslmode=verify-full&sslrootcert", "SCRAM-SHA-256"),
    ] {
        let port = free_port();
        let rights = "~stockroom:* +@read +@write +@scripting +@connection +info +time";
        let files = format!("tls-cert-file {tls}/cert.pem\ntls-key-file {tls}/key.pem\ntls-auth-clients no");
        let redis = Redis::with(program, &format!("tls-port {port}\n{files}\nuser app on >redis-s3cret {rights}"));
        let ledger = format!("{}?{verify}={tls}/ca.pem", database.fresh().split('?').next().unwrap());
        let login = |password: &str| {
            format!(
                "[kafka.properties]\nsecurity.protocol = 'SASL_SSL'\nssl.ca.location = '{tls}/ca.pem'\n\
                 sasl = {{ mechanism = '{mechanism}', username = 'app', password = '{password}' }}"
            )
        };
        let config = format!("redis.url = 'rediss://app:redis-s3cret@127.0.0.1:{port}'\n{}", login(PASSWORD));
        let mut world = World::on(ledger, &format!("127.0.0.1:{}", KAFKA.secure_port), &config);
        assert_eq!(world.json("doctor")["healthy"], true);
        world.create(100, 4);
        let serve = world.serve_all();
        serve.shop.rush(numbered("u", 40));
        world.act("repair drop --bucket 1");
        assert_eq!(world.assert_sound()["sold"], 40);

        redis.run("ACL SETUSER app -xadd");
        redis.run("CONFIG SET maxmemory-policy allkeys-lru");
        world.configure(&login("wrong-s3cret"));
        assert_eq!(problems(&world), ["redis permissions", "redis eviction policy", "kafka topic"]);
        assert!(!(world.run("doctor").out + &serve.daemon.log()).contains("s3cret"));
    }
}

#[test]
fn doctor_finds_what_init_has_not_made() {
    let world = World::uninitialised(Database::MariaDb.fresh(), &KAFKA.brokers());
    assert_eq!(problems(&world), ["ledger tables", "kafka topic"]);
    world.run("serve --roles writer").fails(1, "stockroom init");
}
