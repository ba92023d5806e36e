//! Idle sales are not polled, and nothing that happens to one goes unseen for that.

use super::buy;
use crate::harness::{Database, World, screen::Screen, until};

fn calls(world: &World, command: &str) -> i64 {
    let stats: redis::InfoDict = world.redis.ask("INFO commandstats");
    let line: String = stats.get(&format!("cmdstat_{command}")).unwrap_or("calls=0".into());
    line.split(['=', ',']).nth(1).unwrap().parse().unwrap()
}

#[test]
fn a_poll_reads_a_few_of_many_sales_and_each_change_is_still_seen() {
    let world = World::new(Database::Sqlite);
    world.import(200);
    // Apart, so that each role hears of a change only through the stores.
    let (gateway, _behind) = (world.serve("gateway"), world.serve("relay,writer,keeper"));
    let mut console = Screen::open(&world, "");
    console.shows("Every unit is accounted for");
    // Counted by polls, each of which asks the activity once, and not by the clock.
    until("the sales to sleep", || {
        let (polls, buckets) = (calls(&world, "xrevrange"), calls(&world, "hmget"));
        until("some polls", || calls(&world, "xrevrange") >= polls + 20);
        calls(&world, "hmget") - buckets <= 20 * 16
    });

    let order = buy(&gateway.shop, "sku-177", "first");
    assert_eq!(gateway.shop.settle(&order, "cancel").is(), (200, "released"));
    buy(&gateway.shop, "sku-177", "first");
    console.shows("2,000 total = 1 sold + 0 in flight + 0 returning");
    world.redis.run("HINCRBY stockroom:{sku-42:1}:state stock 5");
    console.shows("sku-42: Bucket 1: Redis was edited");
    world.redis.run("FLUSHALL");
    console.shows("200 sales:");
}
