//! Each role runs with exactly the rights that docs/deployment.md lists for it.

use std::{collections::BTreeMap, process::Command};

use rustix::process::Signal;

use super::{order, pay};
use crate::harness::{
    Database, Serve, World,
    daemon::{TLS, succeed},
    kafka::{KAFKA, PASSWORD, java},
    unique, until,
};

const USERS: [&str; 6] = ["gateway", "relay", "writer", "keeper", "viewer", "operator"];

/// By user and column, the words of the manual's tables of rights.
fn documented() -> BTreeMap<(&'static str, &'static str), Vec<&'static str>> {
    let section = include_str!("../../../docs/deployment.md")
        .split("\n## ")
        .find(|section| section.starts_with("Rights"))
        .unwrap();
    let mut rights: BTreeMap<_, Vec<&str>> = BTreeMap::new();
    let mut columns = Vec::new();
    for row in section.lines().filter(|line| line.starts_with("| ")) {
        let cells: Vec<&str> = row.trim_matches(['|', ' ']).split(" | ").collect();
        if cells[0] == "Who" {
            columns = cells;
            continue;
        }
        for user in USERS.into_iter().filter(|user| cells[0] == "all" || cells[0] == *user) {
            for (column, cell) in columns.iter().zip(&cells).skip(1) {
                rights
                    .entry((user, *column))
                    .or_default()
                    .extend(cell.split([' ', ',', '`']).filter(|word| !["", "-"].contains(word)));
            }
        }
    }
    rights
}

fn grant(world: &World, suffix: &str) {
    let rights = documented();
    let of = |user: &'static str, column: &'static str| rights.get(&(user, column)).cloned().unwrap_or_default();
    for user in USERS {
        let commands: String =
            of(user, "Redis").iter().map(|command| format!(" +{}", command.replace('\\', ""))).collect();
        world.redis.run(&format!("ACL SETUSER {user} on >{PASSWORD} ~stockroom:* &stockroom:*{commands}"));
        world
            .sql(&format!("CREATE USER {user}{suffix}; GRANT SELECT ON ALL TABLES IN SCHEMA public TO {user}{suffix}"));
        for (verb, table) in
            ["INSERT", "UPDATE"].into_iter().flat_map(|verb| of(user, verb).into_iter().map(move |table| (verb, table)))
        {
            world.sql(&format!("GRANT {verb} ON stockroom_{table} TO {user}{suffix}"));
        }
    }
    let topic = &world.topic.name;
    let resources = [
        ("The journal's topic", format!("--topic {topic}")),
        ("The topic of changes", format!("--topic {topic}.changes")),
        ("The writers' group", format!("--group {topic}")),
        ("The stamp's group", format!("--group {topic}.deployment")),
    ];
    let mut holders: BTreeMap<(&str, &str), String> = BTreeMap::new();
    for (user, (column, resource)) in
        USERS.into_iter().flat_map(|user| resources.iter().map(move |resource| (user, resource)))
    {
        of(user, column).into_iter().for_each(|operation| {
            *holders.entry((resource, operation)).or_default() += &format!(" --allow-principal User:{user}")
        });
    }
    for ((resource, operation), principals) in holders {
        let line = java(&format!(
            "org.apache.kafka.tools.AclCommand --bootstrap-server {} --add --operation {operation} {resource}{principals}",
            KAFKA.brokers()
        ));
        succeed(Command::new(&line[0]).args(&line[1..]));
    }
}

fn log_in(world: &mut World, user: &str, suffix: &str) {
    world.configure(&format!(
        "redis.url = 'redis://{user}:{PASSWORD}@127.0.0.1:{}'
         ledger.url = '{}'
         keeper = {{ reconcile_every = '1s', replay_after = '1s' }}
         kafka.brokers = '127.0.0.1:{}'
         [kafka.properties]
         'security.protocol' = 'SASL_SSL'
         'ssl.ca.location' = '{}'
         sasl = {{ mechanism = 'PLAIN', username = '{user}', password = '{PASSWORD}' }}",
        world.redis.port,
        world.ledger.replace("root@", &format!("{user}{suffix}@")),
        KAFKA.secure_port,
        TLS.join("ca.pem").display(),
    ));
}

#[test]
fn each_role_works_with_exactly_its_documented_rights() {
    let mut world = World::new(Database::Postgres);
    let suffix = unique("_");
    grant(&world, &suffix);
    let serve_as = |role: &&str| {
        log_in(&mut world, role, &suffix);
        world.serve(role)
    };
    let mut roles: Vec<Serve> = USERS[..4].iter().map(serve_as).collect();
    let shop = &roles[0].shop.clone();
    log_in(&mut world, "operator", &suffix);
    assert_eq!(world.json("doctor")["healthy"], true);
    world.act("sale create drop --stock 40 --buckets 2 --set event=spring");
    let orders = order(shop, "a", 200);
    (0..20).for_each(|n| _ = shop.order(&format!("b{n}")));
    world.settled();
    let paid = pay(shop, &orders[..20]);
    assert_eq!(shop.settle(&orders[20], "cancel").code, 200);
    assert_eq!(shop.post(&format!("/v1/orders/{}/refund", paid[0]), r#"{"restock": false}"#).code, 200);
    assert_eq!(
        [shop.get("/v1/sales/drop").code, shop.get(&format!("/v1/orders/{}0", &orders[0][..12])).code],
        [200, 404]
    );
    world.sql("UPDATE stockroom_orders SET due_at = -1");
    until("expiry", || world.live_orders() == 19);
    world.topic.produce(0, &[b"not an entry"]);
    until("a message set aside", || world.count("SELECT COUNT(*) FROM stockroom_set_aside") == 1);
    until("a keeper's records", || {
        world.count("SELECT COUNT(*) FROM stockroom_reconciliations") > 0
            && world.count("SELECT COUNT(*) FROM stockroom_alert_log") > 0
    });
    for action in [
        "alerts ack set_aside",
        "set-aside discard --all",
        "restock drop 4",
        "withdraw drop 2",
        "rebalance drop",
        "repair drop --bucket 0",
        "replay drop",
        "pause drop",
        "resume drop",
        "queue add-partitions 1",
    ] {
        world.act(action);
    }
    world.assert_sound();
    world.status_when("the changes in Kafka", |status| status["unpublished_changes"]["pending"] == 0);
    for role in &roles {
        let log = role.daemon.log().to_lowercase();
        assert!(!["denied", "noperm", "authoriz", "can't run"].iter().any(|refusal| log.contains(refusal)), "{log}");
    }

    // To the keeper this is a failover that has lost a bucket, and to the gateway one that has lost its orders.
    roles[1].daemon.signal(Signal::STOP);
    let unpublished = shop.buy("unpublished");
    world.redis.run("DEL stockroom:{drop:0}:state stockroom:{drop:1}:state");
    world.sql("UPDATE stockroom_sales SET primaries = '[\"gone\"]'");
    world.status_when("a frozen relay", |status| status["frozen"].is_array());
    roles[1].daemon.signal(Signal::CONT);
    drop(roles.pop());
    log_in(&mut world, "keeper", &suffix);
    let _keeper = world.serve("keeper");
    log_in(&mut world, "operator", &suffix);
    until("a reopened sale", || world.sale()["primary_changed"] == false);
    assert_eq!(shop.get(&format!("/v1/orders/{unpublished}")).is(), (200, "unpaid"));
    assert_eq!(shop.settle(&unpublished, "pay").is(), (200, "paid"));

    world.sql("UPDATE stockroom_head SET commits = 1");
    world.act("recover");
    world.act("sale close drop");
    log_in(&mut world, "viewer", &suffix);
    world.status_when("a green screen", |status| status["diagnosis"]["tone"] == "ok");
    assert_eq!(world.json("--read-only reconcile drop")["verdict"], "balanced");
    log_in(&mut world, "operator", &suffix);
    world.act("event archive spring");
    let refusals: Vec<redis::Value> = world.redis.ask("ACL LOG");
    assert!(refusals.is_empty(), "{refusals:?}");
}
