//! The report, in each format.

use serde_json::json;

use crate::{
    approvals::{ask, team},
    harness::{Database, Output, World, buyers::numbered, eventually, until},
};

const HOSTILE: &str = "=cmd|<script>alert(1)</script> [x](http://127.0.0.1) **b**";

#[test]
fn it_says_who_added_what_who_agreed_what_they_saw_and_whether_the_books_balance() {
    let mut world = team(Database::Postgres);
    let serve = world.serve_all();
    let mut watch = world.watch("--record w.rec");
    serve.shop.rush(numbered("u", 30));
    let asked = Output::of(world.command("restock drop 500 --key cai --yes --json --reason").arg(HOSTILE)).json(1);
    world.act(&format!("approve {} --key ben", asked["seq"]));
    world.redis.run("HINCRBY stockroom:{drop:0}:state stock 50");
    let drift_has = |field: &str| {
        eventually(field, || {
            let alerts = world.json("report drop --kept")["alerts"].take();
            alerts
                .as_array()
                .unwrap()
                .iter()
                .any(|alert| alert["rule"] == "drift" && !alert[field].is_null())
                .then_some(())
                .ok_or(alerts)
        })
    };
    drift_has("fired_at");
    assert_eq!(world.json("report drop")["headline"], "The books do not balance.");
    world.act("alerts ack drift drop --key cai");
    drift_has("acknowledge_ms");
    world.act("repair drop --key cai --emergency selling-fast");
    drift_has("resolve_ms");
    ask(&world, "withdraw drop 1 --key cai");
    world.settled();
    world.json("reconcile drop --key cai");
    watch.terminate();

    let account = world.json("report drop --recording w.rec");
    let stock = &account["reconciliation"]["statement"];
    assert_eq!(json!([account["verdict"], stock["total"], stock["sold"]]), json!(["balanced", 1_500, 30]));
    assert_eq!(account["alerts"].as_array().unwrap().iter().filter(|alert| alert["rule"] == "drift").count(), 1);
    let [html, markdown, csv] = ["html", "markdown", "csv"]
        .map(|format| world.run(&format!("report drop --recording w.rec --format {format}")).out);
    for page in [&html, &markdown] {
        for part in [
            "Approved by ben",
            "Changes total from 1,000 to 1,500",
            "EMERGENCY override by cai",
            "Acknowledged after",
            "Resolved after",
            "nobody has signed off: 1",
            "The audit log is intact",
        ] {
            assert!(page.contains(part), "{part} is not in {page}");
        }
    }
    assert!(
        html.matches("<svg").count() == 5
            && !html.contains("<script")
            && !html.contains("src=")
            && !html.contains("href=")
    );
    assert!(markdown.contains(r"=cmd\|\<script\>alert(1)\</script\> \[x\](http:\//127.0.0.1) \*\*b\*\*"));
    let rows: Vec<csv::StringRecord> = csv::Reader::from_reader(csv.as_bytes()).records().map(Result::unwrap).collect();
    let restock = rows.iter().find(|row| &row[3] == "restock").unwrap();
    assert_eq!([5, 6, 8, 9].map(|column| &restock[column]), ["500", "cai", "ben", &format!("'{HOSTILE}")]);

    let chartless = world.run("report drop").out;
    assert!(!chartless.contains("<svg") && chartless.contains("Resolved after"));
    world.run("report nothing").fails(1, "nothing");
    world.run("report drop --recording w.rec --output w.rec").fails(2, "would overwrite the recording");
    drop(serve);
    world
        .configure(&format!("ledger.url = 'postgres://nobody@127.0.0.1:{}/gone'", crate::harness::daemon::free_port()));
    let alone = world.json("report drop --recording w.rec");
    assert!(alone["audit"].is_null() && alone["notes"][0].as_str().unwrap().contains("from the recording alone"));
    assert!(alone["actions"].as_array().unwrap().iter().any(|action| action["approved_by"] == "ben"));
}

#[test]
fn a_broken_log_is_the_headline_and_gives_no_checkpoint() {
    let world = World::new(Database::Sqlite);
    world.create(10, 1);
    assert_eq!(world.json("report drop")["headline"], "The books balance.");
    assert_eq!(world.json("report drop --kept")["verdict"], "incomplete");
    world.sql("UPDATE stockroom_audit SET reason = 'another' WHERE seq = 1");
    let account = world.json("report drop");
    assert_eq!(
        json!([account["headline"], account["checkpoint"]]),
        json!(["The audit log failed verification.", null])
    );
}

#[test]
fn what_happens_after_the_closing_time_is_not_part_of_the_sale() {
    let world = World::new(Database::Sqlite);
    world.create(10, 1);
    let _serve = world.serve_all();
    world.act(&format!("set drop closes_at={}", (chrono::Utc::now() + chrono::TimeDelta::seconds(2)).to_rfc3339()));
    until("the statement", || world.json("reconcile drop --history")[0]["occasion"] == "closing");
    world.act("alerts silence queue_lag");
    assert!(!world.json("report drop")["actions"].to_string().contains("alerts silence"));
}
