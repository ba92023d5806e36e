//! Every form of stock, and doing no harm.

use serde_json::json;

use super::{VOUCHER, assert_balanced, dianping, figures};
use crate::harness::{Database, World, daemon::free_port, redis::Redis, screen::Screen, unique, until};

fn remap(world: &mut World, attach: &str) {
    world.config.remove("attach");
    world.configure(attach);
}

#[test]
fn every_form_of_stock_is_read_and_restocked_in_a_cluster() {
    let node = Redis::with(
        "redis-server",
        &format!("cluster-enabled yes\ncluster-port {}\ncluster-announce-ip 127.0.0.1", free_port()),
    );
    node.run("CLUSTER ADDSLOTSRANGE 0 16383");
    until("a cluster", || node.ask::<String>("CLUSTER INFO").contains("cluster_state:ok"));
    let mut world = dianping(Database::Sqlite);
    world.configure(&format!("redis.cluster = ['{}']", node.url()));
    let count_up = "stock = { total = { key = 't:<sale>', field = 'n' }, sold = { key = 't:<sale>', field = 'sold' } }";
    for (mapping, setup, before, after) in [
        ("stock = { key = 'q:<sale>' }".to_owned(), vec![r#"SET q:7 "40""#], 40, Some(45)),
        ("stock = { key = 'h:{<sale>}', field = 'left' }".into(), vec!["HSET h:{7} left 12.00"], 12, Some(17)),
        ("stock = { key = 'b:<sale>:<bucket>' }\nbuckets = 2".into(), vec!["SET b:7:0 9", "SET b:7:1 1"], 10, Some(15)),
        (count_up.into(), vec!["HSET t:7 n 50 sold 20"], 30, Some(35)),
        (format!("{count_up}\nnegative = 'sold-out'"), vec!["HSET t:7 n 50 sold 80"], 0, Some(5)),
        ("stock = { key = 'l:<sale>' }".into(), vec!["RPUSH l:7 a b c"], 3, None),
    ] {
        let restock = format!("UPDATE tb_seckill_voucher SET stock = stock + <units> WHERE voucher_id = {VOUCHER}");
        remap(&mut world, &format!("[attach]\nsales = [7]\nledger.restock = '{restock}'\n[attach.redis]\n{mapping}"));
        setup.iter().for_each(|line| node.run(line));
        assert_eq!(figures(&world, "7")[3], before, "{mapping}");
        match after {
            Some(_) => drop(world.act("restock 7 5")),
            None => world.try_act("restock 7 5").fails(1, "is a list"),
        }
        assert_eq!(figures(&world, "7")[3], after.unwrap_or(before), "{mapping}");
    }
    assert_eq!(node.ask::<String>("GET q:7"), "\"45\"");
}

#[test]
fn redis_and_a_list_of_ids_are_a_whole_config_also_with_a_bom_and_crlf() {
    let world = dianping(Database::Sqlite);
    let config = format!(
        "\u{feff}[redis]\nurl = '{}'\n[attach]\nsales = ['a:1', 2]\n[attach.redis]\nstock = {{ key = 's:<sale>' }}\n",
        world.redis.url()
    );
    std::fs::write(world.folder.join("stockroom.toml"), config.replace('\n', "\r\n")).unwrap();
    world.redis.run("SET s:a:1 -2");
    world.redis.run("SADD s:2 x");
    assert_eq!(
        (figures(&world, "a:1"), figures(&world, "2")[3].take()),
        (json!([null, null, null, -2, null, 2]), json!(null))
    );
    assert!(world.run("status").out.contains("Redis key s:2: it has the wrong type"));
    assert!(world.run("reconcile a:1").out.contains("oversell"));
    world.redis.run("SET s:a:1 5");
    let status = world.json("status a:1");
    assert_eq!((&status["sales"][0]["verdict"], &status["diagnosis"]["tone"]), (&json!("incomplete"), &json!("ok")));
}

on_every_ledger!(any_column_type_is_read_and_an_id_is_never_spliced);

fn any_column_type_is_read_and_an_id_is_never_spliced(database: Database) {
    let mut world = dianping(database);
    let id = "x'; DROP TABLE odd; --";
    let time = if database == Database::MariaDb { "DATETIME(3)" } else { "TIMESTAMP" };
    world.sql(&format!(
        "CREATE TABLE odd (code VARCHAR(40), label CHAR(8), exact DECIMAL(12,2), rough FLOAT, yes BOOLEAN, words TEXT, made {time});
         INSERT INTO odd VALUES ('{}', 'Odd', 120.00, 121, TRUE, ' 5 ', '2001-01-01 00:00:00')",
        id.replace('\'', "''")
    ));
    let query = |columns: &str| format!("\"SELECT {columns} FROM odd WHERE code = '<sale>'\"");
    let ledger = format!("{{ stock = {}, total = {}, sold = {} }}", query("SUM(exact)"), query("rough"), query("yes"));
    let rest = format!("redis.stock.key = 's'\nledger = {ledger}\noutbox.pending = {}", query("words, made"));
    remap(&mut world, &format!("[attach]\nsales = 'SELECT label AS name, code AS ID FROM odd'\n{rest}"));
    world.redis.run("SET s 120");
    let sale = world.json("status")["sales"][0].take();
    assert_eq!(
        json!([sale["id"], sale["name"], sale["ledger_stock"], sale["total"], sale["sold"], sale["outbox"]["pending"]]),
        json!([id, "Odd", 120, 121, 1, 5])
    );
    assert!(sale["outbox"]["oldest_ms"].as_i64() > Some(20 * 365 * 86_400_000), "{sale}");
}

#[test]
fn it_needs_only_read_rights_creates_nothing_and_sends_no_unbounded_command() {
    let mut world = dianping(Database::MariaDb);
    let user = unique("reader");
    world.sql(&format!("CREATE USER {user}@'127.0.0.1'; GRANT SELECT ON * TO {user}@'127.0.0.1'"));
    world.redis.run("ACL SETUSER reader on >pw ~* +@read +@connection -keys -smembers -hgetall -hvals -hkeys");
    let redis = world.redis.url().replace("//", "//reader:pw@");
    let ledger = world.ledger.replace("root", &user);
    world.configure(&format!("redis.url = '{redis}'\nledger.urls = ['{ledger}']"));
    world.json("init");
    assert_balanced(&world, VOUCHER);
    world.try_act(&format!("restock {VOUCHER} 5")).fails(1, "no permissions");
    assert_eq!(world.count("SELECT COUNT(*) FROM information_schema.tables WHERE table_schema = DATABASE()"), 2);

    // The draft works as it stands.
    let draft = world.run("attach suggest").out;
    let addresses = format!("redis.url = '{redis}'\nledger.url = '{ledger}'\n");
    std::fs::write(world.folder.join("stockroom.toml"), addresses + &draft).unwrap();
    assert_eq!(
        (figures(&world, VOUCHER), world.json("status")["queues"][0]["group"].take()),
        (json!([null, 3, 0, 98, 98, 0]), json!("g1")),
        "{draft}"
    );
}

#[test]
fn a_mapping_cannot_write_and_a_slow_one_is_stopped_and_backs_off() {
    for (database, slow) in [
        (Database::MariaDb, "SELECT COUNT(*) FROM seq_1_to_99999999999 WHERE seq % 7 = 9"),
        (Database::Postgres, "SELECT 1 FROM pg_sleep(60)"),
    ] {
        let mut world = dianping(database);
        let mappings = world.config["attach"]["ledger"].as_table_mut().unwrap();
        mappings.extend([("total".into(), "DELETE FROM tb_voucher_order".into()), ("sold".into(), slow.into())]);
        world.configure("");
        let sale = world.json(&format!("status {VOUCHER}"))["sales"][0].take();
        let unread = sale["unread"].to_string().to_lowercase().replace('-', " ");
        assert!(
            sale["ledger_stock"] == 98
                && sale["sold"].is_null()
                && unread.contains("read only")
                && unread.contains("slow"),
            "{sale}"
        );
        assert_eq!(world.count("SELECT COUNT(*) FROM tb_voucher_order"), 3);
        Screen::open(&world, "").shows("it was slow, and backs off").press("j").shows("is not run for another");
    }
}

#[test]
fn a_quoted_id_is_compared_as_text() {
    let mut world = dianping(Database::MariaDb);
    world.sql(&format!(
        "CREATE TABLE coded (code VARCHAR(20), n INT); INSERT INTO coded VALUES ('{VOUCHER}', 98), ('0{VOUCHER}', 5)"
    ));
    world.config["attach"]["ledger"]["stock"] = "SELECT n FROM coded WHERE code = '<sale>'".into();
    world.configure("");
    assert_eq!(figures(&world, VOUCHER)[4], 98);
}

#[test]
fn a_slow_query_does_not_break_a_reconciliations_later_rounds() {
    let mut world = dianping(Database::Postgres);
    world.config["attach"]["ledger"]["stock"] = "SELECT 90 FROM pg_sleep(1)".into();
    world.configure("");
    assert_eq!(super::findings(&world, VOUCHER), json!([["oversell", 8, []]]));
}
