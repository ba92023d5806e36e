//! The size of a recording, and the time that a seek takes.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use chrono::TimeDelta;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use stockroom::internals::{Recording, Snapshot, Writer};

use crate::{
    harness::{Database, World},
    rig::in_turn,
    table::{Table, Target},
};

const HOUR: i64 = 3_600;
const SEEKS: usize = 100;
/// What a review reads to draw a moment with its charts.
const WINDOW_MS: i64 = 125_000;

/// Two minutes of a real sale in which every bucket changes every second.
fn real_snapshots() -> Vec<Snapshot> {
    let mut world = World::new(Database::MariaDb);
    let port = crate::harness::daemon::free_port();
    world.configure(&format!("console.refresh = '1s'\ngateway.listen = '127.0.0.1:{port}'"));
    world.create(1_000_000, 64);
    let _serve = world.serve_at("gateway,relay,writer,keeper", port);
    let mut watch = world.watch("--record real.rec");
    world.json("load --requests 62500 --rate 500 --duration 130s");
    watch.terminate();
    world.assert_sound();
    let recording = Recording::open(&world.folder.join("real.rec")).unwrap();
    let mut snapshots = Vec::new();
    recording
        .each((recording.start() + 3_000, recording.end()), |_| true, |snapshot| snapshots.push(snapshot))
        .unwrap();
    snapshots
}

/// Chunks are compressed apart from each other, so repeating the two minutes saves nothing.
fn record(path: &Path, snapshots: &mut [Snapshot], seconds: i64) -> u64 {
    let mut writer = Writer::open(path, u64::MAX).unwrap().unwrap();
    let start = snapshots[0].taken_at;
    for second in 0..seconds {
        let snapshot = &mut snapshots[second as usize % snapshots.len()];
        let jitter = TimeDelta::nanoseconds(snapshot.taken_at.timestamp_subsec_nanos().into());
        snapshot.taken_at = chrono::DateTime::from_timestamp(start.timestamp() + second, 0).unwrap() + jitter;
        writer.snapshot(snapshot).unwrap();
    }
    path.metadata().unwrap().len()
}

fn seek(recording: &Recording, random: &mut StdRng) -> Duration {
    let to = random.random_range(recording.start() + WINDOW_MS..recording.end());
    let began = Instant::now();
    let at = recording.at_or_before(to);
    let mut read = 0;
    recording.each((at - WINDOW_MS, at), |_| true, |_| read += 1).unwrap();
    std::hint::black_box(recording.audit_view_at(at));
    assert!(read > 120);
    began.elapsed()
}

pub fn measure(table: &mut Table) {
    let mut snapshots = real_snapshots();
    let folder = tempfile::tempdir().unwrap();
    let [(bytes, hour), (_, day)] = [HOUR, 24 * HOUR].map(|seconds| {
        let path = folder.path().join(format!("{seconds}.rec"));
        (record(&path, &mut snapshots, seconds), Recording::open(&path).unwrap())
    });
    table.add("Recording an hour of 64 buckets", bytes as f64 / 1e6, None, "MB", Target::AtMost(5.0));
    let mut random = StdRng::seed_from_u64(1);
    let [long, short] =
        in_turn(SEEKS, || [&day, &hour].map(|recording| seek(recording, &mut random).as_secs_f64() * 1e3));
    table.add("Seek in 24 hours, against one", long, short, "ms", Target::AtMost(2.0));
}
