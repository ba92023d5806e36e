//! Services as people really set them up.

use serde_json::Value;

use super::{assert_green, diagnosed, order, sell_and_pay};
use crate::harness::{Database, Output, World, kafka::KAFKA, screen::Screen, unique};

#[test]
fn a_sale_and_a_restore_work_on_mysql() {
    let world = World::new(Database::MySql);
    assert!(world.run("doctor").out.contains("8.4."));
    world.act("sale create drop --stock 20 --buckets 2 --set max_per_buyer=2");
    let serve = world.serve_all();
    let paid = sell_and_pay(&world, &serve.shop, "a", 6);
    assert_eq!(serve.shop.settle(&paid[0], "refund").is(), (200, "refunded"));
    world.act("restock drop 5");
    world.act("repair drop --bucket 0");
    assert_green(&world);
    assert_eq!(world.json("report drop")["reconciliation"]["statement"]["sold"], 5);
    super::ledger::every_order_that_was_paid_is_paid_after_a_restore(Database::MySql);
}

#[test]
fn every_codec_that_a_topic_can_be_set_to_is_read() {
    for codec in ["zstd", "gzip", "snappy", "lz4", "uncompressed"] {
        let world = World::uninitialised(Database::Sqlite.fresh(), &KAFKA.brokers());
        world.topic.create(1, &[("compression.type", codec)]);
        world.json("init");
        world.create(60, 1);
        let serve = world.serve_all();
        order(&serve.shop, "a", 60);
        assert_eq!(world.settled()["sold"], 60, "{codec}");
    }
}

#[test]
fn an_error_that_a_role_keeps_meeting_is_on_the_screen() {
    let world = World::new(Database::Sqlite);
    world.create(10, 1);
    let serve = world.serve_all();
    world.sql("CREATE TRIGGER jam BEFORE UPDATE ON stockroom_clock BEGIN SELECT RAISE(FAIL, 'the disk is full'); END");
    diagnosed(&world, "role_failing");
    Screen::open(&world, "").shows("Failing at releasing unpaid orders");
    world.sql("DROP TRIGGER jam; CREATE TRIGGER jam BEFORE INSERT ON stockroom_orders BEGIN SELECT RAISE(FAIL, 'no room'); END");
    serve.shop.buy("ann");
    world.status_when("the writer's error", |status| {
        status["diagnosis"]["text"]
            .as_str()
            .is_some_and(|text| text.contains("Failing at booking") && text.contains("no room"))
    });
    world.sql("DROP TRIGGER jam");
    assert_green(&world);
}

/// Compose itself is not run: this takes the file's config and variables as it would hand them over.
#[test]
fn the_compose_files_commands_and_config_work_with_any_password() {
    let text = include_str!("../../../examples/compose.yaml");
    let compose: Value = serde_norway::from_str(text).unwrap();
    let exported = text.lines().find(|line| line.starts_with("#   export ")).unwrap();
    let needed = regex::Regex::new(r"\$\{(\w+)").unwrap();
    assert!(needed.captures_iter(text).all(|found| exported.contains(&format!(" {}=", &found[1]))));
    assert_eq!(compose["services"]["stockroom"]["environment"]["LEDGER_PASSWORD"], "${LEDGER_PASSWORD:?}");

    let (user, password) = (unique("u"), "p@ss/w:rd#%41 ?é");
    let mut world = World::uninitialised(Database::MariaDb.fresh(), &KAFKA.brokers());
    world.sql(&format!("CREATE USER {user}@localhost IDENTIFIED BY '{password}'; GRANT ALL ON * TO {user}@localhost"));
    let config: toml::Table = compose["configs"]["stockroom"]["content"].as_str().unwrap().parse().unwrap();
    world.configure(&format!(
        "[ledger]\nurl = '{}'\npassword = {}",
        world.ledger.replace("root@", &format!("{user}@")),
        config["ledger"]["password"]
    ));
    Output::of(world.command("init --json").env("LEDGER_PASSWORD", password)).json(0);
    Output::of(world.command("init").env("LEDGER_PASSWORD", "p")).fails(1, "Access denied");
}
