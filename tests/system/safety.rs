//! Defaults that keep a sick machine working, and keep out those who may not read or act.

use std::{
    fs,
    io::{Read, Write},
    net::TcpStream,
    os::unix::fs::PermissionsExt,
};

use reqwest::Method;
use serde_json::json;

use crate::harness::{
    Database, Output, World, block,
    buyers::Shop,
    daemon::{Daemon, TLS, free_port, words},
    screen::Screen,
};

/// Makes every path in the state folder and the spool fail, even for root.
fn spoil_state_folder(world: &World) {
    for name in ["state", "spool"] {
        fs::remove_dir_all(world.folder.join(name)).ok();
        fs::write(world.folder.join(name), "").unwrap();
    }
}

#[test]
fn a_full_disk_ends_neither_serve_nor_watch() {
    let world = World::new(Database::Sqlite);
    world.create(10, 1);
    spoil_state_folder(&world);
    let (port, metrics) = (free_port(), free_port());
    let start = |line: String| {
        let shell = ["sh", "-c", r#"exec "$@" >/dev/full 2>&1"#, "sh", &world.binary].map(String::from);
        let state = world.folder.join("state");
        Daemon::start(&[shell.to_vec(), words(&line)].concat(), &world.folder, "KILL", |command| {
            _ = command.env("XDG_STATE_HOME", state)
        })
    };
    let mut serve = start(format!("serve --listen 127.0.0.1:{port}")).listening(port);
    let mut watch = start(format!("watch --metrics 127.0.0.1:{metrics}")).listening(metrics);
    Shop::at(port).buy("ann");
    assert_eq!(world.settled()["sold"], 1);
    world.status_when("a watch", |status| status["watchers"].as_array().is_some_and(|all| all.len() == 1));
    assert_eq!([serve.terminate(), watch.terminate()], [0, 0]);
}

#[test]
fn pause_needs_neither_the_state_folder_nor_the_ledger() {
    let mut world = World::new(Database::Postgres);
    world.create(10, 1);
    let serve = world.serve("gateway");
    spoil_state_folder(&world);
    world.configure(&format!("ledger.url = 'postgres://root@127.0.0.1:{}/none'", free_port()));
    assert_eq!(world.act("pause drop --op-id stop")["seq"], json!(null));
    assert_eq!(serve.shop.order("ann").is(), (403, "not_open"));

    world.configure(&format!("ledger.url = '{}'", world.ledger));
    let log = world.json("audit list");
    assert_eq!(json!([log[1]["op_id"], log[1]["outcome"], log[2]]), json!(["stop", "done", null]));
    assert!(!world.redis.ask::<bool>("EXISTS stockroom:spool"));
}

#[test]
fn a_gateway_at_its_limit_is_still_healthy() {
    let mut world = World::new(Database::Sqlite);
    world.configure("gateway.max_connections = 2");
    let serve = world.serve("gateway");
    let connect = || TcpStream::connect(("127.0.0.1", serve.shop.port)).unwrap();
    let _silent = Vec::from_iter((0..100).map(|_| connect()));
    let ask = |path: &str| {
        let (mut stream, mut answer) = (connect(), String::new());
        stream.write_all(format!("GET {path} HTTP/1.1\r\nhost: localhost\r\n\r\n").as_bytes()).unwrap();
        stream.read_to_string(&mut answer).unwrap();
        answer
    };
    assert!(ask("/v1/sales").starts_with("HTTP/1.1 503"));
    assert_eq!(serve.shop.get("/healthz").is(), (200, "ok"));
}

#[test]
fn without_a_token_a_page_of_another_site_is_refused() {
    let world = World::new(Database::Sqlite);
    world.create(10, 1);
    let serve = world.serve("gateway");
    let send = |method: Method, path: &str, header| {
        block(serve.shop.send_with(method, path, r#"{"buyer":"eve"}"#.into(), Some(header)))
    };
    for header in [
        ("origin", "https://shop.example"),
        ("origin", "null"),
        ("origin", "http://localhost.shop.example"),
        ("host", "rebound.example:8080"),
        ("sec-fetch-site", "cross-site"),
    ] {
        assert_eq!(send(Method::POST, "/v1/sales/drop/orders", header).is(), (403, "forbidden"), "{header:?}");
        assert_eq!(send(Method::GET, "/v1/order-changes", header).is(), (403, "forbidden"), "{header:?}");
    }
    assert_eq!(world.redis.stock("drop", 1), 10);
    for header in [("origin", "http://localhost:3000"), ("host", "localhost"), ("host", "[::1]:8080")] {
        assert_eq!(send(Method::GET, "/v1/sales", header).code, 200, "{header:?}");
    }
}

#[test]
fn files_are_for_their_owner_and_no_output_controls_the_terminal() {
    let world = World::new(Database::Sqlite);
    world.act("sale create drop --stock 10 --set event=spring");
    let hostile = "a\x1b[2J\u{9b}31m\u{202e}\x7f";
    let serve = world.serve_all();
    let mut watch = world.watch("--record w.rec");
    serve.shop.buy(hostile);
    world.settled();
    Output::of(world.command("restock drop 1 --yes --json --reason").arg("\u{202e}b")).json(0);
    world.sql(&format!("UPDATE stockroom_audit SET reason = '{hostile}' WHERE seq = 1"));
    watch.terminate();

    for command in ["orders export drop", "audit export", "audit list", "report drop", "report drop --format csv"] {
        for output in [world.run(command), world.run(&format!("{command} --json"))] {
            let text = output.out + &output.err;
            assert!(
                text.contains("[2J") && !text.contains(['\x1b', '\u{9b}', '\u{202e}', '\x7f']),
                "{command}: {text}"
            );
        }
    }
    assert_eq!(world.json("orders export drop")[0]["buyer"], hostile);

    for command in
        ["audit export --output log.jsonl", "report drop --output r.html", "event export spring --output e.csv"]
    {
        assert_eq!(world.run(command).code, 0);
    }
    let ledger = world.ledger.trim_start_matches("sqlite://");
    for path in ["log.jsonl", "r.html", "e.csv", "w.rec", "spool", ledger, &format!("{ledger}-wal")] {
        assert_eq!(fs::metadata(world.folder.join(path)).unwrap().permissions().mode() & 0o077, 0, "{path}");
    }
}

#[test]
fn the_snapshot_token_crosses_no_network_in_the_clear() {
    let mut world = World::new(Database::Sqlite);
    world.create(10, 1);
    let (port, tls) = (free_port(), TLS.display());
    // This address is reserved for examples. Both refusals come before any socket is opened.
    world.configure("watch = { listen = '192.0.2.1:9470', token = 'feed-s3cret' }");
    world.run("watch").fails(2, "set both [watch] certificate and key");
    Screen::open(&world, "").shows("the token is not sent in the clear");

    world.configure(&format!(
        "watch = {{ listen = '127.0.0.1:{port}', certificate = '{tls}/cert.pem', key = '{tls}/key.pem' }}"
    ));
    let _watch = world.watch("");
    let _silent = TcpStream::connect(("127.0.0.1", port)).unwrap();
    Screen::start(&world.folder, "", &[("SSL_CERT_FILE", &format!("{tls}/ca.pem"))]).shows("read by the watch");
    assert_eq!(block(Shop::at(port).send(Method::GET, "/v1/snapshot", String::new(), Some("feed-s3cret"))).code, 0);
}

#[test]
fn no_other_action_gets_round_the_threshold_of_a_restock() {
    let world = World::new(Database::Sqlite);
    world.act("sale create drop --stock 900 --opens-at 2098-01-01T00:00Z --closes-at 2099-01-01T00:00Z");
    world.enrol(&[("ann", "admin"), ("bob", "approver")]);
    world.act("approvals set restock=100 --key ann");
    fs::write(world.folder.join("event.csv"), "sale,stock\nx,60\ny,60\n").unwrap();
    world.act("sale create small --stock 60 --key ann");
    for action in [
        "sale create big --stock 101",
        "sale create other --stock 60",
        "restock small 60",
        "event apply spring event.csv",
        "set drop opens_at=none",
        "set drop closes_at=2100-01-01T00:00Z",
    ] {
        assert_eq!(world.try_act(&format!("{action} --key ann")).json(1)["outcome"], "awaiting_approval", "{action}");
    }
    world.act("set drop closes_at=2098-06-01T00:00Z --key ann");
    assert_eq!(world.json("audit verify")["intact"], true);
}
