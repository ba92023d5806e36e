//! What operators do to the stores: restores, crossed wires, and services as they are really set up.

mod ledger;
mod others;
mod rights;
mod services;
mod team;
mod wires;

use futures::{StreamExt, stream};
use reqwest::Method;
use serde_json::Value;

use crate::harness::{
    World, block,
    buyers::{Shop, numbered},
};

/// The ids of the orders that were accepted.
fn order(shop: &Shop, prefix: &str, buyers: usize) -> Vec<String> {
    shop.rush(numbered(prefix, buyers)).iter().filter(|answer| answer.code == 202).map(|answer| answer.id()).collect()
}

/// Returns those that were answered as paid.
fn pay(shop: &Shop, orders: &[String]) -> Vec<String> {
    let pay = async |id: &String| shop.send(Method::POST, &format!("/v1/orders/{id}/pay"), String::new(), None).await;
    let answers: Vec<_> = block(stream::iter(orders).map(pay).buffered(64).collect());
    answers.iter().filter(|answer| answer.is() == (200, "paid")).map(|answer| answer.id()).collect()
}

fn sell_and_pay(world: &World, shop: &Shop, prefix: &str, buyers: usize) -> Vec<String> {
    let orders = order(shop, prefix, buyers);
    world.settled();
    pay(shop, &orders)
}

#[track_caller]
fn diagnosed(world: &World, cause: &str) -> Value {
    world.status_when(cause, |status| status["diagnosis"]["cause"] == cause)
}

#[track_caller]
fn assert_green(world: &World) {
    world.assert_sound();
    world.status_when("a green screen", |status| status["diagnosis"]["tone"] == "ok");
    assert_eq!(world.json("audit verify")["intact"], true);
}

/// `doctor`'s findings of one grade, each as its check and what was found.
fn doctor(world: &World, grade: &str) -> Vec<String> {
    let report: Value = serde_json::from_str(&world.run("doctor --json").out).unwrap();
    let graded = report["checks"].as_array().unwrap().iter().filter(|check| check["state"] == grade);
    graded.map(|check| format!("{}: {}", check["check"].as_str().unwrap(), check["found"].as_str().unwrap())).collect()
}
