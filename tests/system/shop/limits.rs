//! Limits per buyer, across gateways, and on connections.

use std::{
    io::{Read, Write},
    net::TcpStream,
    time::{Duration, Instant},
};

use futures::future::join_all;
use reqwest::Method;
use serde_json::json;

use crate::harness::{
    Database, World, block,
    buyers::{accepted, numbered},
    until,
};

on_every_ledger!(a_buyer_orders_up_to_the_limit_and_a_retry_is_no_second_order);

fn a_buyer_orders_up_to_the_limit_and_a_retry_is_no_second_order(database: Database) {
    let world = World::new(database);
    world.act("sale create drop --stock 100 --buckets 1 --set rate.buyer=off");
    let servers = [world.serve_all(), world.serve("gateway")];
    let shop = &servers[0].shop;
    let early = shop.buy("early");
    world.act("set drop max_per_buyer=5");
    servers.iter().for_each(|serve| until("the limit", || serve.shop.get("/v1/sales/drop").body["max_quantity"] == 5));
    let order = |buyer: &str, quantity: i64, key: &str| {
        shop.order_with(json!({ "buyer": buyer, "quantity": quantity, "idempotency_key": key }))
    };
    assert_eq!(order("early", 1, "new").id(), early);

    let first = order("ann", 3, "a");
    let header = Some(("idempotency-key", "a"));
    let again = block(servers[1].shop.send_with(
        Method::POST,
        "/v1/sales/drop/orders",
        json!({ "buyer": "ann", "quantity": 3 }).to_string(),
        header,
    ));
    assert_eq!((first.code, again.is(), again.id()), (202, (409, "duplicate"), first.id()));
    assert_eq!(
        [order("ann", 3, "b").is(), order("ann", 6, "b").is(), order("ann", 2, "b").is()],
        [(409, "limit_reached"), (400, "invalid"), (202, "accepted")]
    );
    assert_eq!([shop.order("keyless").code, shop.order("keyless").code], [202, 409]);

    let click = |n: usize| {
        servers[n % 2].shop.send(
            Method::POST,
            "/v1/sales/drop/orders",
            json!({ "buyer": "eager", "idempotency_key": n / 4 }).to_string(),
            None,
        )
    };
    assert_eq!(accepted(&block(join_all((0..80).map(click)))), 5);
    let balanced = || {
        let sale = world.settled();
        assert_eq!(json!([sale["refused_orders"], world.json("reconcile drop")["verdict"]]), json!([0, "balanced"]));
        sale["sold"].as_i64().unwrap()
    };
    assert_eq!(balanced(), 12);

    world.redis.run("HDEL stockroom:{drop:0}:buyers ann");
    assert_eq!(world.findings().1["findings"][0]["buyers"], json!(["ann"]));
    world.act("repair drop");
    until("the repaired bucket", || order("ann", 1, "c").is() == (409, "limit_reached"));
    shop.settle(&first.id(), "cancel");
    assert_eq!([order("ann", 1, "b").is(), order("ann", 3, "c").is()], [(409, "duplicate"), (202, "accepted")]);
    assert_eq!(balanced(), 12);

    // Redis has forgotten the buyer, and the ledger has not.
    world.redis.run("HDEL stockroom:{drop:0}:buyers ann");
    let beyond = order("ann", 1, "d").id();
    assert_eq!(shop.settle(&beyond, "pay").is(), (409, "refused"));
}

#[test]
fn what_one_gateway_admits_counts_at_the_others() {
    let world = World::new(Database::Sqlite);
    world.act("sale create drop --stock 100000 --buckets 1 --set rate.sale=20");
    let gateways = [(); 3].map(|()| world.serve("gateway"));
    until("all three", || world.json("status")["processes"].as_array().unwrap().len() == 3);
    crate::harness::pause(1_000);
    let started = Instant::now();
    let mut buyers = numbered("u", 100_000).into_iter();
    let mut admitted = 0;
    while started.elapsed() < Duration::from_secs(4) {
        admitted += gateways.iter().filter(|gateway| gateway.shop.order(&buyers.next().unwrap()).code == 202).count();
    }
    let one_gateway = 20.0 * (started.elapsed().as_secs_f64() + 1.0);
    assert!(admitted >= 20 && (admitted as f64) < 1.5 * one_gateway, "{admitted} against {one_gateway}");
}

#[test]
fn half_sent_requests_are_closed_idle_ones_are_not_and_connections_are_bounded() {
    let mut world = World::new(Database::Sqlite);
    world.configure("gateway.max_connections = 5");
    let serve = world.serve("gateway");
    let open = |sent: &str| {
        let mut stream = TcpStream::connect(("127.0.0.1", serve.shop.port)).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        stream.write_all(sent.as_bytes()).unwrap();
        stream
    };
    let answer = |stream: &mut TcpStream| {
        let mut bytes = [0; 1_000];
        let length = stream.read(&mut bytes).unwrap();
        String::from_utf8_lossy(&bytes[..length]).into_owned()
    };
    let healthz = "GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n";
    let [mut pooled, mut relapsed] = [open(healthz), open(healthz)];
    assert!(answer(&mut pooled).contains("200 OK") && answer(&mut relapsed).contains("200 OK"));
    relapsed.write_all(b"GET /hea").unwrap();
    let [silent, headless, mut bodiless] =
        ["", "GET /healthz HTTP/1.1\r\nHo", "POST /v1/sales/drop/orders HTTP/1.1\r\nContent-Length: 50\r\n\r\n{"]
            .map(open);
    assert_eq!(serve.shop.get("/readyz").body["message"], "too many connections");

    assert_eq!([silent, headless, relapsed].map(|mut stream| answer(&mut stream)), [""; 3]);
    assert!(answer(&mut bodiless).contains("408") && answer(&mut bodiless).is_empty());
    pooled.write_all(healthz.as_bytes()).unwrap();
    assert!(answer(&mut pooled).contains("200 OK"));
    assert_eq!(serve.shop.get("/healthz").code, 200);
}
