//! Replaying a million journal entries, against kcat sending the same keys and bytes from a file.

use std::{
    collections::HashMap,
    fs::File,
    io::{BufWriter, Write},
    path::Path,
    process::Stdio,
};

use rdkafka::consumer::{BaseConsumer, Consumer};
use redis::Commands;

use crate::{
    harness::{daemon::words, kafka::PATIENCE, pause},
    rig::{BEHIND_GATEWAY, MARIADB, Rig, median_of, output_of, seconds},
    table::{Table, Target},
};

const ENTRIES: u32 = 1_000_000;
const BUCKETS: u32 = 8;

fn save_journals(rig: &Rig, path: &Path) {
    let mut redis = redis::Client::open(rig.world.redis.url()).unwrap().get_connection().unwrap();
    let mut file = BufWriter::new(File::create(path).unwrap());
    for bucket in 0..BUCKETS {
        let journal: Vec<(String, HashMap<String, String>)> =
            redis.xrange_all(format!("stockroom:{{drop:{bucket}}}:journal")).unwrap();
        journal.iter().for_each(|entry| writeln!(file, "drop:{bucket}|{}", entry.1["entry"]).unwrap());
    }
}

pub fn measure(table: &mut Table) {
    let mut rig = Rig::new(&MARIADB, 100_000_000, BUCKETS, 8);
    let other = Rig::new(&MARIADB, 1, 1, 8);
    rig.sell(0..ENTRIES, 1);
    let file = rig.world.folder.join("entries");
    let topic = &other.world.topic;
    save_journals(&rig, &file);
    let kcat = format!("kcat -P -b {} -t {} -K | -z lz4 -X acks=all -l {}", topic.brokers, topic.name, file.display());
    let usual = median_of(3, || seconds(|| drop(output_of(&words(&kcat)))));

    // The clock stops when Kafka has them all. The command goes on to wait for a writer.
    let kafka: BaseConsumer = topic.settings().create().unwrap();
    let mut command = rig.world.command("replay drop --reason bench --yes");
    let held = || (0..8).map(|n| kafka.fetch_watermarks(&rig.world.topic.name, n, PATIENCE).unwrap().1).sum::<i64>();
    let before = held();
    let mut replay = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let took = seconds(|| {
        while held() < before + i64::from(ENTRIES + BUCKETS) {
            assert!(replay.try_wait().unwrap().is_none());
            pause(50);
        }
    });
    assert!(replay.wait().unwrap().success());
    table.add("Replay, 1M entries", took, usual, "s", Target::AtMost(2.0));
    let _serve = rig.world.serve(BEHIND_GATEWAY);
    rig.check_books(ENTRIES.into());
}
