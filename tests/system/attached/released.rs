//! What the last release stored for an attached shop opens whole. tests/fixtures/README.md says what the files hold.

use std::{fs, path::Path};

use serde_json::json;

use super::cures::shop;
use crate::harness::{Database, foreign::SALE, redis::Redis};

#[test]
fn its_audit_log_its_checkpoint_and_its_parked_stock_are_taken_up() {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format-2");
    let mut shop = shop(Database::Sqlite);
    let folder = shop.world.folder.clone();
    shop.book(&[1, 2, 4, 5, 6, 8, 9, 10]);
    shop.world.redis = Redis::loading(&fixtures.join("redis.rdb"));
    shop.world.configure(&format!("redis.url = '{}'\nattach.checkpoints = 'checkpoints'", shop.world.redis.url()));
    shop.unmap("redis", "buyers");
    shop.unmap("ledger", "buyers");

    // The checkpoints' folder is named after the stores' addresses, so a first run makes it, and leaves nothing else.
    shop.world.json("status --read-only");
    let checkpoints = fs::read_dir(folder.join("checkpoints")).unwrap().next().unwrap().unwrap().path();
    for name in ["journal.json", "progress.json"] {
        fs::copy(fixtures.join(name), checkpoints.join(name)).unwrap();
    }
    let audit = format!("sqlite://{}/released.db", folder.display());
    super::on(&format!("{audit}?mode=rwc"), &fs::read_to_string(fixtures.join("audit.sql")).unwrap());
    shop.world.configure(&format!("audit.url = '{audit}'"));

    let sale = shop.world.sale_of(SALE);
    assert_eq!(json!([sale["phase"], sale["parked"], sale["lost"]]), json!(["paused", 90, 2]));
    assert_eq!(shop.open_orders(), ["3 unsent", "7 lost"]);
    shop.act("undo 3");
    shop.act("repair $");
    assert_eq!((shop.stock(), shop.world.json("audit verify")["intact"].take()), (91, json!(true)));
}

#[test]
fn a_checkpoint_or_a_note_of_a_later_format_is_refused_by_name() {
    let mut shop = shop(Database::Sqlite);
    shop.world.configure("attach.checkpoints = 'checkpoints'");
    shop.sell_and_lose(5, &[2]);
    assert_eq!(shop.world.sale_of(SALE)["lost"], 1);
    let unread = || shop.world.run(&format!("reconcile {SALE} --json")).out;

    let folder = fs::read_dir(shop.world.folder.join("checkpoints")).unwrap().next().unwrap().unwrap().path();
    fs::write(folder.join("journal.json"), r#"{"version":9}"#).unwrap();
    assert!(unread().contains("journal.json has format version 9"), "{}", unread());
    assert_eq!(fs::read_to_string(folder.join("journal.json")).unwrap(), r#"{"version":9}"#);
    fs::remove_file(folder.join("journal.json")).unwrap();

    let notes: Vec<String> = shop.world.redis.ask("KEYS stockroom:notes:*");
    shop.world.redis.run(&format!(r#"HSET {} later {{"version":9}}"#, notes[0]));
    assert!(unread().contains("note on lost orders has format version 9"), "{}", unread());
}
