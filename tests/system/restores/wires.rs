//! Two deployments that reach the same store.

use super::{assert_green, diagnosed, doctor, order, sell_and_pay};
use crate::harness::{Database, World, kafka::KAFKA, redis::Redis, until};

fn named(name: &str) -> World {
    World::on(
        Database::Sqlite.fresh(),
        &KAFKA.brokers(),
        &format!("environment = {{ name = '{name}', production = false }}"),
    )
}

#[track_caller]
fn assert_refused(world: &World, whose: &str) {
    for command in [
        "init",
        "restock drop 1 --reason test --yes",
        "pause drop --reason test --yes",
        "recover --reason test --yes",
        "serve --roles keeper",
    ] {
        world.run(command).fails(1, whose);
    }
    assert!(doctor(world, "problem").iter().any(|found| found.starts_with("identity") && found.contains(whose)));
    assert!(diagnosed(world, "foreign_store")["diagnosis"]["text"].as_str().unwrap().contains(whose));
}

#[test]
fn another_deployments_topic_is_refused_and_its_messages_are_never_booked() {
    let (production, mut staging) = (named("live"), named("staging"));
    production.create(100, 1);
    staging.create(100, 1);
    let front = staging.serve("gateway,relay");
    order(&front.shop, "tester", 30);
    staging.status_when("everything published", |status| status["deduction_outbox"]["pending"] == 0);
    drop(front);
    // As they are, and as an earlier Stockroom sends them.
    let messages = staging.topic.messages();
    production.topic.copy_in(&messages);
    production.topic.produce(0, &Vec::from_iter(messages.iter().filter_map(rdkafka::Message::payload)));

    let serve = production.serve_all();
    assert_eq!(order(&serve.shop, "buyer", 100).len(), 100);
    until("all set aside", || {
        production.count("SELECT COUNT(*) FROM stockroom_set_aside") == 2 * messages.len() as i64
    });
    production
        .try_act("set-aside retry --all")
        .fails(1, &format!("{0} of {0} still cannot be booked", 2 * messages.len()));
    assert_eq!(production.assert_sound()["sold"], 100);
    assert_eq!(production.count("SELECT COUNT(*) FROM stockroom_orders WHERE buyer LIKE 'tester%'"), 0);
    assert!(production.act("recover")["summary"].as_str().unwrap().contains("lacks nothing"));

    staging.configure(&format!("kafka = {{ topic = '{0}', group = '{0}' }}", production.topic.name));
    assert_refused(&staging, "belongs to another deployment, live (");
}

#[test]
fn two_deployments_share_a_redis_only_under_prefixes_of_their_own() {
    let (production, mut staging) = (named("live"), named("staging"));
    production.create(50, 2);
    staging.create(50, 2);
    staging.configure(&format!("redis.url = '{}'", production.redis.url()));
    assert_refused(&staging, "belongs to another deployment, live (");

    staging.configure(&format!("redis = {{ url = '{}', prefix = 'staging' }}", production.redis.url()));
    staging.json("init");
    staging.act("repair drop");
    let serves = [staging.serve_all(), production.serve_all()];
    for ((world, serve), buyers) in [&staging, &production].into_iter().zip(&serves).zip([7, 11]) {
        assert_eq!(sell_and_pay(world, &serve.shop, "a", buyers).len(), buyers);
        assert_green(world);
    }
    let keys = |pattern: &str| production.redis.ask::<Vec<String>>(&format!("KEYS {pattern}")).len();
    assert_eq!((keys("staging:*") + keys("stockroom:*"), production.redis.stock("drop", 2)), (keys("*"), 39));
    staging.configure(&format!("redis = {{ url = '{}', prefix = '{{x}}' }}", production.redis.url()));
    staging.run("status").fails(2, "[redis] prefix must be");
}

#[test]
fn a_clone_gets_an_identity_of_its_own_but_never_the_originals_stores() {
    let production = named("live");
    production.create(50, 1);
    let mut serve = production.serve_all();
    sell_and_pay(&production, &serve.shop, "a", 5);
    serve.daemon.terminate();
    let copy = Database::Sqlite.fresh();
    production.sql(&format!("VACUUM INTO '{}'", copy.trim_start_matches("sqlite://")));
    production.redis.run("SAVE");

    let mut clone = World::uninitialised(copy, &KAFKA.brokers());
    clone.configure(&format!("redis.url = '{}'", production.redis.url()));
    clone.run("init --new-identity").fails(1, "belongs to another deployment, live (");
    clone.redis = Redis::loading(&production.redis.dump());
    clone.configure(&format!("redis.url = '{}'\nkafka.topic = '{}'", clone.redis.url(), production.topic.name));
    clone.run("init --new-identity").fails(1, "belongs to another deployment, live (");
    clone.configure(&format!("kafka.topic = '{}'", clone.topic.name));
    assert_ne!(clone.json("init --new-identity")["deployment"]["id"], production.json("init")["deployment"]["id"]);
    let serve = clone.serve_all();
    clone.act("repair drop");
    sell_and_pay(&clone, &serve.shop, "b", 5);
    assert_green(&clone);
    assert_eq!([&production, &clone].map(|world| world.sale()["paid"].take()), [5, 10]);
}

#[test]
fn a_ledger_that_is_lost_whole_joins_its_deployment_and_is_recovered() {
    let mut world = named("live");
    world.create(50, 2);
    let serve = world.serve_all();
    sell_and_pay(&world, &serve.shop, "a", 9);
    drop(serve);
    world.ledger = Database::Postgres.fresh();
    world.configure(&format!("ledger.url = '{}'", world.ledger));
    world.run("init").fails(1, "init --join");
    world.json("init --join");
    world.act("recover");
    let _serve = world.serve_all();
    assert_green(&world);
    assert_eq!(["total", "paid"].map(|name| world.sale()[name].take()), [50, 9]);
}

#[test]
fn a_redis_that_an_earlier_stockroom_uses_for_other_sales_is_refused() {
    let production = named("live");
    production.create(5, 1);
    production.redis.run("DEL stockroom:{deployment}:stamp");
    let mut newcomer = World::uninitialised(Database::Sqlite.fresh(), &KAFKA.brokers());
    newcomer.configure(&format!("redis.url = '{}'", production.redis.url()));
    newcomer.run("init").fails(1, "of an earlier Stockroom");
    production.act("restock drop 1");
    newcomer.run("init").fails(1, "another deployment, live (");
}
