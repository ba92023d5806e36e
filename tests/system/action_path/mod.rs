//! Ways round the action path that must stay shut, and outcomes that must be told as they are.

mod outages;
mod outcomes;
mod second_person;

use serde_json::Value;

use crate::harness::{Database, World};

/// The sale `drop` of 20 units in two buckets, and a team with these thresholds.
fn team(database: Database, thresholds: &str) -> World {
    let world = World::new(database);
    enrol(&world, thresholds);
    world
}

fn enrol(world: &World, thresholds: &str) {
    world.create(20, 2);
    world.enrol(&[("ada", "admin"), ("ben", "approver"), ("cai", "operator"), ("dee", "viewer"), ("eve", "operator")]);
    world.act(&format!("approvals set {thresholds} --key ada"));
}

fn operation(world: &World, op_id: &str) -> Value {
    let all = world.json("audit list");
    let is_it = |found: &&Value| found["op_id"] == op_id && found["detail"].get("plan").is_some();
    all.as_array().unwrap().iter().find(is_it).unwrap().clone()
}

#[track_caller]
fn assert_log_is_sound(world: &World) {
    assert_eq!(world.json("audit verify")["intact"], true);
}
