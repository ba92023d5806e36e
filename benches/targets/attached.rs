//! An attached shop on each queue: how soon its faults are found, how fast it is followed, and what watching costs it.

use std::sync::atomic::Ordering::SeqCst;

use serde_json::json;
use stockroom::internals::Attached;

use crate::{
    harness::{
        BINARY, block,
        daemon::{folder, free_port},
        foreign::{Kind, SALE, Shop, metric},
        pause,
        screen::Screen,
        until,
    },
    rig::{MARIADB, in_turn, seconds},
    table::{Table, Target},
};

const READABLE: [Kind; 3] = [Kind::Stream, Kind::Kafka, Kind::RocketMq];
const FOLLOWED: u32 = 100_000;
const BATCH: u32 = 50;

fn shop(kind: Kind) -> Shop {
    Shop::new(kind, MARIADB.new_database(), 100_000_000).keyed()
}

/// As fast as it can, from Redis to the ledger. Returns orders a second.
fn run_shop(shop: &Shop, orders: u32, batch: u32) -> f64 {
    let wanted = shop.sent.load(SeqCst) + orders;
    let took = seconds(|| {
        std::thread::scope(|threads| {
            threads.spawn(|| (0..orders / batch).for_each(|_| drop(shop.sell(batch))));
            while shop.consumed.load(SeqCst) < wanted {
                shop.consume(batch as usize);
            }
        });
    });
    assert_eq!(shop.stock(), shop.ledger_stock());
    f64::from(orders) / took
}

fn empty(shop: &Shop) {
    shop.world.sql("TRUNCATE tb_voucher_order");
    shop.world.redis.run(&format!("DEL seckill:order:{SALE}"));
    shop.world.redis.run("XTRIM orders MAXLEN 0");
}

pub fn findings(table: &mut Table) {
    for kind in READABLE {
        let shop = shop(kind);
        let (_watch, port) = shop.watched();
        let mut console = Screen::open(&shop.world, "");
        console.shows("Every unit is accounted for.");
        let (false_findings, raised_after) = shop.rush(|| {
            let is_false =
                |_: &i32| shop.findings() != json!([]) || !console.text().contains("Every unit is accounted for.");
            let false_findings = (0..50).inspect(|_| pause(300)).filter(is_false).count();
            drop(console);
            let lost = shop.doom_three();
            let raised_after = seconds(|| {
                until("the alert", || {
                    metric(port, "value", "lost") == Some(3) && metric(port, "level", "lost") == Some(2)
                })
            });
            shop.add_to_redis(40);
            assert_eq!(shop.findings(), json!([["oversell", 40, [], "repair"], ["undersell", 3, lost, "replay"]]));
            (false_findings, raised_after)
        });
        table.add(
            &format!("{kind:?}: alarms in 50 healthy reconciliations"),
            false_findings as f64,
            None,
            "alarms",
            Target::AtMost(0.0),
        );
        table.add("… three dropped orders raise lost", raised_after, None, "s", Target::AtMost(10.0));
    }
    for kind in READABLE.into_iter().chain([Kind::RabbitMq]) {
        let shop = shop(kind);
        let (_watch, port) = shop.watched();
        shop.sell_and_lose(100, &[]);
        shop.sell(1);
        let critical_after = seconds(|| until("a crisis", || metric(port, "level", "stalled") == Some(2)));
        table.add(&format!("{kind:?}: a dead consumer is critical"), critical_after, None, "s", Target::AtMost(30.0));
    }
}

pub fn following(table: &mut Table) {
    let batched = READABLE.map(|kind| (kind, FOLLOWED, BATCH));
    for (kind, orders, batch) in [(Kind::Stream, FOLLOWED / 4, 1)].into_iter().chain(batched) {
        let shop = shop(kind);
        let filled = run_shop(&shop, orders, batch);
        let stockroom =
            block(async { Attached::open(&shop.world.folder.join("stockroom.toml"), &folder("checkpoints")) }).unwrap();
        let took = seconds(|| while !block(stockroom.follow()).unwrap() {});
        table.add(
            &format!("{kind:?}: following, against a shop that takes {batch} at a time"),
            f64::from(orders) / took,
            filled,
            "/s",
            Target::AtLeast(5.0),
        );
    }
}

pub fn watching(table: &mut Table) {
    let mut shop = shop(Kind::Stream);
    for (orders, batch) in [(6_000, 1), (50_000, BATCH)] {
        let [with, without] = in_turn(9, || {
            let watch = shop.world.watch("");
            pause(1_500);
            let with = run_shop(&shop, orders, batch);
            drop(watch);
            let without = run_shop(&shop, orders, batch);
            empty(&shop);
            [with, without]
        });
        table.add(&format!("A watched shop that takes {batch} at a time"), with, without, "/s", Target::AtLeast(0.95));
    }

    shop.world.configure(&format!(
        "watch = {{ listen = '127.0.0.1:{}', token = 'bench' }}\naudit.url = '{}'",
        free_port(),
        shop.world.ledger
    ));
    shop.world.json("init");
    let _watch = shop.world.watch("");
    let requests = || {
        let stats: String = shop.world.redis.ask("INFO stats");
        let of_redis: i64 =
            stats.split("total_commands_processed:").nth(1).unwrap().lines().next().unwrap().parse().unwrap();
        of_redis + shop.world.count("SELECT CAST(variable_value AS SIGNED) FROM information_schema.global_status WHERE variable_name = 'QUESTIONS'")
    };
    let [ten, one] = [10, 1].map(|count| {
        let mut consoles: Vec<Screen> = (0..count).map(|_| Screen::open(&shop.world, "")).collect();
        consoles.iter_mut().for_each(|console| _ = console.shows("read by the watch"));
        let before = requests();
        let took = seconds(|| pause(20_000));
        (requests() - before) as f64 / took
    });
    table.add("Requests to the stores, ten consoles against one", ten, one, "/s", Target::AtMost(1.5));
}

pub fn against_release(table: &mut Table) {
    let released = crate::last_release::binary();
    let mut shop = shop(Kind::Stream);
    // Each has its own audit database and checkpoints.
    let take_turn = |shop: &mut Shop, binary: &str| {
        let own = folder("own");
        shop.world.binary = binary.into();
        shop.world
            .configure(&format!("audit.url = 'sqlite://{0}/audit.db'\nattach.checkpoints = '{0}'", own.display()));
    };
    run_shop(&shop, FOLLOWED, BATCH);
    let [ours, theirs] = in_turn(5, || {
        [BINARY, &released].map(|binary| {
            take_turn(&mut shop, binary);
            f64::from(FOLLOWED) / seconds(|| assert_eq!(shop.world.sale_of(SALE)["lost"], 0))
        })
    });
    table.add("Following a stream from its start, against the last release", ours, theirs, "/s", Target::AtLeast(1.0));
    let [ours, theirs] = in_turn(7, || {
        [BINARY, &released].map(|binary| {
            empty(&shop);
            take_turn(&mut shop, binary);
            let _watch = shop.world.watch("");
            pause(1_500);
            run_shop(&shop, 50_000, BATCH)
        })
    });
    table.add("A watched shop, against one that the last release watches", ours, theirs, "/s", Target::AtLeast(1.0));
}
