//! Deductions from one hot bucket, through the gateway's limits, filter and line, without HTTP.

use futures::future::join_all;

use crate::{
    harness::{daemon::words, unique},
    rig::{BEHIND_GATEWAY, MARIADB, Rig, in_turn, output_of, seconds},
    table::{Table, Target},
};

const CLIENTS: usize = 50;
const PIPELINED: usize = 32;
const ORDERS: usize = 160_000;
const ROUNDS: usize = 3;
const MINIMAL_SCRIPT: &str = "if redis.call('SISMEMBER', KEYS[2], ARGV[1]) == 1 then return 2 end
    if tonumber(redis.call('GET', KEYS[1])) < 1 then return 1 end
    redis.call('DECRBY', KEYS[1], 1)
    redis.call('SADD', KEYS[2], ARGV[1])
    return 0";

fn baseline(rig: &Rig, script: &str, pipelined: usize) -> f64 {
    let redis = &rig.world.redis;
    let left = || rig.world.redis.ask::<i64>("GET stock");
    let options = format!("-h 127.0.0.1 -p {} -c {CLIENTS} -P {pipelined} -n {ORDERS} -r 2000000000 --csv", redis.port);
    let before = left();
    let prefix = unique("u");
    let csv =
        output_of(&words(&format!("redis-benchmark {options} EVALSHA {script} 2 stock buyers {prefix}__rand_int__")));
    assert!(before - left() > ORDERS as i64 * 99 / 100);
    csv.lines().last().unwrap().split(',').nth(1).unwrap().trim_matches('"').parse().unwrap()
}

/// On one thread, like the baseline's client.
fn ours(rig: &Rig, waiting: usize, first: usize) -> f64 {
    let direct_gateway = std::sync::Arc::new(rig.steps.pipeline.direct_gateway());
    let caller = |caller: usize| {
        let direct_gateway = direct_gateway.clone();
        let sale = rig.sale.clone();
        tokio::spawn(async move {
            for n in (first + caller..first + ORDERS).step_by(waiting) {
                assert!(direct_gateway.accepts(&sale, format!("u{n:012}").try_into().unwrap()).await);
            }
        })
    };
    let all = async { join_all((0..waiting).map(caller)).await.into_iter().for_each(Result::unwrap) };
    let with_upkeep = async {
        tokio::select! { () = all => {}, () = direct_gateway.tidy() => {} }
    };
    ORDERS as f64 / seconds(|| rig.runtime.block_on(with_upkeep))
}

pub fn measure(table: &mut Table) {
    let mut rig = Rig::new(&MARIADB, 100_000_000, 1, 1);
    let mut sold = 0;
    rig.world.redis.run("SET stock 100000000");
    let mut redis = redis::Client::open(rig.world.redis.url()).unwrap();
    let script: String = redis::cmd("SCRIPT").arg("LOAD").arg(MINIMAL_SCRIPT).query(&mut redis).unwrap();
    let steps = rig.steps.clone();
    let sale_cache = rig.runtime.spawn(async move { steps.pipeline.support(&Default::default()).await });
    let [rush, few, pipelined, single] = in_turn(ROUNDS, || {
        let [rush, few] = [CLIENTS * PIPELINED, CLIENTS].map(|waiting| {
            sold += ORDERS;
            ours(&rig, waiting, sold)
        });
        [rush, few, baseline(&rig, &script, PIPELINED), baseline(&rig, &script, 1)]
    });
    table.add("Deduct, against a call per buyer", rush, single, "/s", Target::AtLeast(4.0));
    table.add("… against those pipelined by 32", rush, pipelined, "/s", Target::AtLeast(2.0));
    table.add("… a call per buyer, and only 50 of ours waiting", few, single, "/s", Target::AtLeast(1.0));
    sale_cache.abort();
    let _serve = rig.world.serve(BEHIND_GATEWAY);
    rig.check_books(sold as i64);
}
