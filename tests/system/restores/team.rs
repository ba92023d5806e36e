//! A restore of the ledger brings back nobody who was removed after the backup.

use serde_json::json;

use super::diagnosed;
use crate::harness::{Database, World};

fn restored_without_the_removal_of_eve() -> World {
    let world = World::new(Database::Sqlite);
    world.create(10, 1);
    world.enrol(&[("ann", "admin"), ("eve", "admin")]);
    world.back_up_ledger();
    world.act("operators remove eve --key ann");
    world.restore_ledger();
    world
}

#[test]
fn the_audit_log_comes_back_from_redis_before_anybody_acts() {
    let world = restored_without_the_removal_of_eve();
    world.make_key("friend", "ed25519");
    for action in ["operators enrol friend friend.pub --role admin", "recover"] {
        world.try_act(&format!("{action} --key eve")).fails(1, "needs an enrolled key");
    }
    diagnosed(&world, "ledger_went_back");
    assert_eq!(world.act("recover --key ann")["result"]["audit_records_lost"], 0);
    world.try_act("restock drop 5 --key eve").fails(1, "needs an enrolled key");
    world.act("restock drop 5 --key ann");
    assert_eq!(world.json("audit verify")["intact"], true);
}

#[test]
fn without_that_copy_the_team_is_in_doubt_until_an_admin_confirms_it() {
    let world = restored_without_the_removal_of_eve();
    world.redis.run("DEL stockroom:{deployment}:audit");
    world.make_key("friend", "ed25519");
    let enrol = "operators enrol friend friend.pub --role admin --key eve";
    world.try_act(enrol).fails(1, "The ledger went back");
    assert!(world.act("recover --key ann")["summary"].as_str().unwrap().contains("operators confirm"));
    for action in [enrol, "restock drop 5 --key eve", "restock drop 5 --key ann"] {
        world.try_act(action).fails(1, "the list of operators may include somebody who was removed");
    }
    assert_eq!(
        json!([world.json("status")["team_in_doubt"], world.json("operators list")["in_doubt"]]),
        json!([true, true])
    );

    world.act("operators remove eve --key ann");
    world.act("operators confirm --key ann");
    world.act("restock drop 5 --key ann");
    assert_eq!(
        json!([world.json("status")["team_in_doubt"], world.json("audit verify")["intact"]]),
        json!([null, true])
    );
}
