//! Faults that people have reported against tools of this kind.

use std::fs;

use serde_json::json;

use super::cures::shop;
use crate::harness::{
    Database,
    daemon::{Daemon, folder, free_port, words},
    databases::as_unprivileged,
    foreign::SALE,
    screen::Screen,
};

fn only_real_sql_holds_placeholders_and_quotes(database: Database) {
    let mut shop = shop(database);
    let quoted = match database {
        Database::MariaDb | Database::MySql => r"'it\'s ? --' <> '' # nor <sale>'s",
        Database::Postgres => "$x$ it's $1 $x$ <> ''",
        Database::Sqlite => "'it''s ? --' <> ''",
    };
    shop.world.sql("INSERT INTO tb_seckill_voucher VALUES (10, 0)");
    let statement = format!(
        "-- tops up <sale>, doesn't it?\nUPDATE tb_seckill_voucher /* <units> */ SET stock = stock + <units> WHERE voucher_id = <sale> AND {quoted}"
    );
    shop.world.config["attach"]["ledger"]["restock"] = statement.into();
    shop.world.configure("");
    shop.act("restock $ 10");
    assert_eq!(shop.world.count(&format!("SELECT stock + 0 FROM tb_seckill_voucher WHERE voucher_id = {SALE}")), 110);
}

on_every_ledger!(only_real_sql_holds_placeholders_and_quotes);

#[test]
fn the_teams_sql_runs_in_their_databases_time_zone() {
    let mut shop = shop(Database::Postgres);
    let name = shop.world.ledger.rsplit('/').next().unwrap().split('?').next().unwrap().to_owned();
    shop.world.sql(&format!("ALTER DATABASE {name} SET timezone = 'Asia/Shanghai'"));
    shop.world.sql("CREATE TABLE outbox (at TIMESTAMP); INSERT INTO outbox VALUES (now() AT TIME ZONE 'Asia/Shanghai' - interval '5 minutes')");
    for oldest in ["MIN(at)", "MIN(at)::timestamptz", "now() - MIN(at)"] {
        shop.world
            .configure(&format!("attach.outbox.pending = 'SELECT COUNT(*), {oldest} FROM outbox WHERE at < now()'"));
        let status = shop.world.json("status");
        assert_eq!(
            (&status["outbox"]["pending"], status["outbox"]["oldest_ms"].as_i64().unwrap() / 100_000),
            (&json!(1), 3),
            "{oldest}"
        );
    }
}

#[test]
fn a_url_from_a_java_config_is_honoured_or_refused_by_name() {
    let mut shop = shop(Database::MariaDb);
    let user = crate::harness::unique("reader");
    shop.world
        .sql(&format!("CREATE USER {user}@localhost IDENTIFIED BY 'p w'; GRANT SELECT ON *.* TO {user}@localhost"));
    let url = shop.world.ledger.replace("root@", "");
    shop.world.configure(&format!("ledger.url = '{url}&user={user}&password=p%20w&serverTimezone=UTC&useUnicode=true'\nattach.sales = 'SELECT CURRENT_USER() AS id'"));
    assert_eq!(shop.world.json("status")["sales"][0]["id"], format!("{user}@localhost"));
    shop.world.configure(&format!("ledger.url = '{url}&usr={user}'"));
    shop.world.run("status").fails(2, "usr");
}

#[test]
fn postgres_is_read_through_pgbouncer_in_transaction_mode() {
    let mut shop = shop(Database::Postgres);
    let direct = url::Url::parse(&shop.world.ledger).unwrap();
    let folder = folder("pgbouncer");
    let port = free_port();
    let config = format!(
        "[databases]\n* = host=127.0.0.1 port={} user=root\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\n\
         unix_socket_dir =\nauth_type = any\npool_mode = transaction\ndefault_pool_size = 2\n",
        direct.port().unwrap()
    );
    fs::write(folder.join("pgbouncer.ini"), config).unwrap();
    fs::set_permissions(&folder, std::os::unix::fs::PermissionsExt::from_mode(0o777)).unwrap();
    let _pool = Daemon::start(&words("pgbouncer pgbouncer.ini"), &folder, "KILL", as_unprivileged).listening(port);
    shop.world.configure(&format!("ledger.url = 'postgres://root@127.0.0.1:{port}{}'", direct.path()));
    shop.sell_and_lose(5, &[2]);
    for _ in 0..3 {
        assert_eq!(shop.world.sale_of(SALE)["ledger_stock"], 96);
    }
    shop.act("restock $ 4");
    assert_eq!((shop.ledger_stock(), shop.findings()), (100, json!([["undersell", 1, ["2"], "replay"]])));
}

#[test]
fn buyers_under_a_serializer_are_balanced_or_unknown_and_never_drift() {
    let shop = shop(Database::Sqlite);
    shop.book(&[11, 12]);
    shop.add_to_redis(-2);
    let key = format!("seckill:order:{SALE}");
    let mut redis = redis::Client::open(shop.world.redis.url()).unwrap();
    for (members, verdict) in [
        ([&b"i:11;"[..], b"s:2:\"12\";"], "balanced"),
        ([b"\xac\xed\0\x05t\0\x0211", b"\xac\xed\0\x05t\0\x0212"], "balanced"),
        ([b"\xac\xed\0\x05sr\0\x04User", b"\0\0\0\x02\x06\x0b"], "incomplete"),
    ] {
        redis::pipe().del(&key).sadd(&key, members[0]).sadd(&key, members[1]).exec(&mut redis).unwrap();
        let output = shop.world.run(&format!("reconcile {SALE} --json"));
        assert_eq!(output.json(output.code)["verdict"], verdict, "{output:?}");
    }
}

#[test]
fn an_outbox_alerts_by_its_count_and_the_advice_names_only_what_is_offered() {
    let mut shop = shop(Database::Sqlite);
    shop.world.configure("attach.outbox.pending = 'SELECT 70'\nalerts.outbox_rows = { warning = 50, hold = '0s' }");
    let advice = |shop: &crate::harness::foreign::Shop| shop.world.json("status")["diagnosis"]["text"].take();
    assert_eq!(
        advice(&shop),
        "The outbox is behind: 70 rows are waiting. Check the shop's own job that sends these orders to the queue."
    );
    shop.world
        .configure("attach.outbox = { pending = 'SELECT 70', replay = 'UPDATE tb_voucher_order SET status = 1' }");
    assert_eq!(advice(&shop), "The outbox is behind: 70 rows are waiting. Run replay.");
}

#[test]
fn a_terminal_that_is_not_utf8_gets_ascii_by_itself() {
    let shop = shop(Database::Sqlite);
    let mut console = Screen::start(&shop.world.folder, "", &[("LC_ALL", "C"), ("LANG", "en_US.UTF-8")]);
    console.shows("Every unit is accounted for.");
    assert!(console.raw.lock().unwrap().is_ascii());
}
