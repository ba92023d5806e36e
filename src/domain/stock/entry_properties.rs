//! What must hold for any journal entry.

use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

use crate::domain::{limits, stock::entry::Entry};

fn any_entry() -> impl Strategy<Value = Value> {
    let id = "[^\x00]{1,16}";
    let units = 1..=limits::UNITS;
    let position = 1..1_i64 << 53;
    let change = prop_oneof![
        prop::collection::vec((id, id, 1..=limits::QUANTITY), 1..=limits::BATCH)
            .prop_map(|all| json!({ "deduct": all })),
        (id, units.clone()).prop_map(|(op, units)| json!({ "withdraw": { "op": op, "units": units } })),
        (id, units, any::<u16>())
            .prop_map(|(op, units, to)| json!({ "transfer": { "op": op, "units": units, "to": to } })),
        prop::collection::vec(id, 1..=limits::BATCH).prop_map(|ids| json!({ "credit": ids })),
    ];
    (id, id, any::<u16>(), position.clone(), position, any::<i64>(), change).prop_map(|(id, sale, bucket, epoch, seq, at, change)| {
        json!({ "v": 1, "id": id, "sale": sale, "bucket": bucket, "epoch": epoch, "seq": seq, "at": at, "change": change })
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 128, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn an_entry_is_written_as_it_was_read_and_a_later_field_is_passed_over(mut written in any_entry()) {
        let entry = Entry::parse(written.to_string().as_bytes()).unwrap();
        prop_assert_eq!(&json!(entry), &written);
        written["added_later"] = json!([1]);
        prop_assert_eq!(Entry::parse(format!("{written:#}").as_bytes()).unwrap(), entry);
    }

    #[test]
    fn no_part_of_an_entry_passes_for_one(written in any_entry(), cut: prop::sample::Index) {
        let bytes = written.to_string().into_bytes();
        prop_assert!(Entry::parse(&bytes[..cut.index(bytes.len())]).is_err());
    }
}
