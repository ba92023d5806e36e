//! Recordings that are whole, cut, damaged and rotated.

use std::{fs, path::Path, sync::Arc};

use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::{Parts, Recording, Writer};
use crate::{
    domain::{snapshot::Snapshot, text},
    records::audit::{AuditView, Checkpoint, Operation},
};

fn snapshot(second: i64) -> Snapshot {
    let mut snapshot =
        Snapshot { taken_at: text::time(second * 1_000), set_aside: Some(second * 7), ..Snapshot::default() };
    snapshot.sources.redis.latency_ms = Some(second as f64 / 37.0);
    snapshot
}

fn record(path: &Path, keep: u64, seconds: std::ops::Range<i64>) {
    let mut writer = Writer::open(path, keep).unwrap().unwrap();
    seconds.for_each(|second| writer.snapshot(&snapshot(second)).unwrap());
}

/// Every snapshot that comes back must be the one that went in.
fn seconds_in(path: &Path) -> Vec<i64> {
    let mut seconds = Vec::new();
    let visit = |read: Snapshot| {
        assert_eq!(read, snapshot(read.taken_at.timestamp()));
        seconds.push(read.taken_at.timestamp());
    };
    Recording::open(path).unwrap().each((0, i64::MAX), |_| true, visit).unwrap();
    seconds
}

#[test]
fn any_text_and_any_number_comes_back_as_it_was() {
    let pieces = ["0", "00", "007", "9", "99999999999999999999", "-", ".", "e", "\0", "\"", "限", "1"];
    let mut random = StdRng::seed_from_u64(1);
    let mut earlier = Parts::default();
    for _ in 0..300 {
        let text: String =
            (0..random.random_range(0..12)).map(|_| pieces[random.random_range(0..pieces.len())]).collect();
        let value = (text, random.random::<i64>(), random.random::<f64>() / 1e3, vec![0; random.random_range(0..4)]);
        let parts = Parts::unpack(&Parts::of(&value).unwrap().pack(&earlier).unwrap(), &earlier).unwrap();
        assert_eq!(parts.parse::<(String, i64, f64, Vec<i32>)>().unwrap(), value);
        earlier = parts;
    }
}

#[test]
fn damage_anywhere_costs_at_most_the_rest_of_one_chunk() {
    let folder = tempfile::tempdir().unwrap();
    let mut random = StdRng::seed_from_u64(2);
    let path = folder.path().join("r");
    record(&path, u64::MAX, 0..90);
    let whole = fs::read(&path).unwrap();
    for round in 0..90 {
        let mut bytes = whole.clone();
        let place = random.random_range(0..whole.len());
        match round % 3 {
            0 => bytes[place] ^= 1 << random.random_range(0..8),
            1 => drop(bytes.remove(place)),
            _ => bytes.insert(place, 0xF5),
        }
        fs::write(&path, bytes).unwrap();
        let kept = seconds_in(&path);
        let lost: Vec<i64> = (0..90).filter(|second| !kept.contains(second)).collect();
        assert!(lost.iter().all(|second| second / 30 == lost[0] / 30), "round {round}: {lost:?}");
    }
}

#[test]
fn a_recording_that_was_cut_mid_frame_can_be_added_to() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("r");
    record(&path, u64::MAX, 0..10);
    let whole = fs::read(&path).unwrap();
    for cut in 1..40 {
        fs::write(&path, &whole[..whole.len() - cut]).unwrap();
        assert_eq!(seconds_in(&path), Vec::from_iter(0..9));
        record(&path, u64::MAX, 20..22);
        assert_eq!(seconds_in(&path), Vec::from_iter((0..9).chain(20..22)));
    }
}

#[test]
fn the_oldest_half_goes_and_the_papers_stay() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("r");
    let mut writer = Writer::open(&path, 20_000).unwrap().unwrap();
    let head = Checkpoint { seq: 1, hash: "ab".into() };
    let audit_view = AuditView { head, operations: vec![Arc::new(Operation::default())], ..AuditView::default() };
    writer.audit_view(0, audit_view.clone().into()).unwrap();
    (0..900).for_each(|second| writer.snapshot(&snapshot(second)).unwrap());
    let kept = seconds_in(&path);
    let files = fs::read_dir(&folder).unwrap();
    assert!(kept[0] > 0 && kept == Vec::from_iter(kept[0]..900));
    assert!((10_000..26_000).contains(&files.map(|file| file.unwrap().metadata().unwrap().len()).sum::<u64>()));
    assert_eq!(Recording::open(&path).unwrap().audit_view_at(kept[0] * 1_000), Some(audit_view));
}

#[test]
fn someone_elses_file_is_left_alone_and_a_second_writer_waits() {
    let folder = tempfile::tempdir().unwrap();
    let own = folder.path().join("r");
    let other = folder.path().join("notes");
    fs::write(&other, "notes").unwrap();
    assert!(Writer::open(&other, 0).is_err() && Recording::open(&other).is_err());
    assert_eq!(fs::read_to_string(other).unwrap(), "notes");
    let first = Writer::open(&own, 0).unwrap();
    assert!(first.is_some() && Writer::open(&own, 0).unwrap().is_none());
}

#[test]
fn an_action_in_the_last_second_can_be_reached() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("r");
    let mut writer = Writer::open(&path, u64::MAX).unwrap().unwrap();
    let audit_view = Arc::<AuditView>::default();
    writer.snapshot(&snapshot(1)).unwrap();
    writer.audit_view(1_500, audit_view.clone()).unwrap();
    writer.snapshot(&Snapshot { taken_at: text::time(1_500), ..snapshot(1) }).unwrap();
    let recording = Recording::open(&path).unwrap();
    assert_eq!(recording.audit_view_at(recording.end()).as_ref(), Some(&*audit_view));
}
