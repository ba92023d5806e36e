//! The action path while the ledger is down.

use serde_json::json;

use super::{assert_log_is_sound, enrol};
use crate::harness::{Database, World, databases::Server, kafka::KAFKA};

fn on_its_own_ledger() -> (Server, World) {
    let server = Server::start(Database::Postgres);
    let world = World::on(server.new_database(), &KAFKA.brokers(), "");
    (server, world)
}

fn is_paused(world: &World) -> bool {
    world.redis.ask::<i64>("HGET stockroom:{drop:0}:state pauses") % 2 == 1
}

#[test]
fn a_machine_that_does_not_know_the_team_can_only_make_things_safer() {
    let (mut server, mut world) = on_its_own_ledger();
    world.configure("audit.spool = 'before-enrolment'");
    world.json("operators list");
    world.configure("audit.spool = 'spool'");
    enrol(&world, "withdraw=5 loosen=on");
    server.daemon = None;
    for machine in ["new", "before-enrolment"] {
        world.configure(&format!("audit.spool = '{machine}'"));
        world.act("pause drop");
        world.act("alerts ack source_down");
        for line in ["resume drop", "alerts silence drift"] {
            world.try_act(line).fails(1, "does not know the team");
        }
        assert!(is_paused(&world));
    }
    world.configure("audit.spool = 'spool'");
    world.try_act("resume drop --key dee").fails(1, "needs the role");
    world.act("resume drop --key cai");
    assert!(!is_paused(&world));

    server.restart();
    world.configure("audit.spool = 'new'");
    let log = world.json("audit list --limit 4");
    let brief = |found: &serde_json::Value| json!([found["action"], found["outcome"], found["verified"]]);
    assert_eq!(
        [brief(&log[0]), brief(&log[2])],
        [json!(["pause", "done", false]), json!(["resume", "refused", false])]
    );
    assert_log_is_sound(&world);
}

#[test]
fn a_spooled_action_is_on_record_even_under_an_id_that_was_taken_and_counts_once() {
    let (mut server, world) = on_its_own_ledger();
    world.create(20, 2);
    for line in ["resume drop --op-id old", "pause drop"] {
        world.act(line);
    }
    server.daemon = None;
    assert_eq!([(); 2].map(|()| world.act("resume drop --op-id old")["repeated"].take()), [false, true]);
    server.restart();
    let resumes =
        world.json("audit list").as_array().unwrap().iter().filter(|found| found["action"] == "resume").count();
    assert_eq!((is_paused(&world), resumes), (false, 2));
    assert_log_is_sound(&world);
}

#[test]
fn a_full_repair_keeps_a_pause_that_only_redis_knew_of() {
    let (mut server, world) = on_its_own_ledger();
    world.create(20, 2);
    server.daemon = None;
    world.act("pause drop");
    server.restart();
    (0..2).for_each(|bucket| world.redis.run(&format!("HINCRBY stockroom:{{drop:{bucket}}}:state stock 5")));
    world.act("repair drop");
    assert_eq!((is_paused(&world), world.count("SELECT pauses FROM stockroom_sales")), (true, 1));
}
