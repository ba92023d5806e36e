//! Consoles take their snapshots from a `watch`, and go back to the stores without one.

use crate::harness::{Database, World, daemon::free_port, screen::Screen};

#[test]
fn a_console_follows_the_watch_in_its_own_language_and_outlasts_it() {
    let mut world = World::new(Database::Sqlite);
    world.create(100, 2);
    world.configure(&format!("watch = {{ listen = '127.0.0.1:{}', token = 'feed-s3cret' }}", free_port()));
    let mut watch = world.watch("");
    let redis = world.redis.url();
    // This console cannot have read Redis itself.
    world.configure(&format!("redis.url = 'redis://127.0.0.1:{}'", free_port()));
    let mut blind = Screen::open(&world, "--language zh-CN");
    blind.shows("由守护进程读取").shows("100 Redis 库存");
    world.configure(&format!("redis.url = '{redis}'"));
    let mut console = Screen::open(&world, "");
    console.shows("read by the watch");
    world.act("restock drop 5");
    console.shows("105 total").shows("Added 5 units");

    watch.terminate();
    console.shows("Reading the stores, and not the watch").shows("105 total");
    blind.shows("严重");
    let _again = world.watch("");
    console.shows("read by the watch");

    world.configure("watch.token = 'another'");
    let mut stranger = Screen::open(&world, "");
    stranger.shows("401 Unauthorized").shows("105 total");
    assert!(!watch.log().contains("feed-s3cret"));
}
