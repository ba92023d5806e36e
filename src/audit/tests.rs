//! Logs as someone with the database's password could write them.

use futures::executor::block_on;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::{Value, json};

use super::{
    Author, Checkpoint, Event, Heading, Verification,
    chain::{Draft, Record},
    keys::Signer,
    walk::Walk,
};

const ROLES: [&str; 4] = ["admin", "approver", "operator", "viewer"];

#[derive(Clone, Default)]
struct Log(Vec<Record>);

/// Each is named after their role.
fn person(name: &str) -> Author {
    let seed = ROLES.iter().position(|role| *role == name).unwrap();
    Author { name: name.into(), signer: Some(Signer::from_seed(seed as u8)) }
}

impl Log {
    fn head(&self) -> Checkpoint {
        self.0.last().map(|last| Checkpoint { seq: last.seq, hash: last.hash.clone() }).unwrap_or_default()
    }

    fn push(&mut self, draft: Draft) {
        let head = self.head();
        let opens = draft.event().unwrap().opens_operation();
        let first = self.0.iter().find(|record| !opens && record.draft.op_id == draft.op_id);
        let seq = head.seq + 1;
        let prev_hash = head.hash;
        let intent = first.map_or(seq, |first| first.seq);
        let record = Record { seq, version: 1, intent, at: seq * 1_000, draft, prev_hash, hash: String::new() };
        self.0.push(Record { hash: record.digest(), ..record });
    }

    fn write(&mut self, author: &Author, action: &str, op_id: &str, event: Event, detail: Value) -> &mut Self {
        let heading =
            Heading { action: action.into(), op_id: op_id.into(), reason: "why".into(), ..Heading::default() };
        let anchor = if author.is_verified() { self.head().to_string() } else { String::new() };
        self.push(block_on(author.draft(&heading, event, &detail, anchor)).unwrap());
        self
    }

    fn act(&mut self, author: &Author, action: &str, request: Value) {
        let op_id = format!("op-{}", self.0.len());
        self.write(author, action, &op_id, Event::Intent, json!({ "request": request }));
        self.write(author, action, &op_id, Event::Done, json!({ "result": request }));
    }

    /// Ten records: four people, and approval for restocks above 100.
    fn of_team() -> Self {
        let mut log = Self::default();
        for role in ROLES {
            let member = json!({ "name": role, "role": role, "key": person(role).signer.unwrap().key });
            log.act(&person("admin"), "operators enrol", member);
        }
        log.act(&person("admin"), "approvals set", json!({ "settings": ["restock=100"] }));
        log
    }

    /// Record 11.
    fn asking(expires_ms: i64) -> Self {
        let mut log = Self::of_team();
        let detail = json!({ "request": { "units": 500 }, "expires_ms": expires_ms });
        log.write(&person("operator"), "restock", "big", Event::AwaitingApproval, detail);
        log
    }

    fn decide(mut self, name: &str, event: Event) -> Self {
        let detail = json!({ "decides": self.0[10].hash });
        self.write(&person(name), "restock", "big", event, detail);
        self
    }

    fn rechained(self) -> Self {
        let mut log = Self::default();
        self.0.into_iter().for_each(|record| log.push(record.draft));
        log
    }

    fn against(&self, head: &Checkpoint, checkpoints: &[Checkpoint]) -> Verification {
        let mut walk = Walk::default();
        self.0.iter().for_each(|record| walk.follow(record));
        walk.finish(head, checkpoints)
    }

    #[track_caller]
    fn fails_at(&self, seq: i64, cause: &str) {
        let found = self.against(&self.head(), &[]);
        assert!(found.first_bad == Some(seq) && found.problem.as_ref().unwrap().contains(cause), "{found:?}");
    }
}

#[test]
fn an_honest_log_is_intact() {
    let mut log = Log::asking(9_000).decide("approver", Event::Approved);
    log.write(&person("approver"), "restock", "big", Event::Done, json!({}));
    log.act(&Author::system(), "replay", json!({}));
    let found = log.against(&log.head(), &[Log::of_team().head()]);
    assert_eq!((found.problem, found.records, found.signed), (None, 15, 13));
}

#[test]
fn a_record_under_anothers_name_is_caught() {
    let forgers = [
        (Author { name: "admin".into(), ..person("operator") }, "its key is not enrolled for that name"),
        (Author { name: "admin".into(), signer: None }, "is not signed"),
        (Author::system(), "needs an enrolled key"),
        (person("viewer"), "needs the role operator"),
    ];
    for (forger, cause) in forgers {
        let mut log = Log::of_team();
        log.act(&forger, "restock", json!({ "units": 1 }));
        log.fails_at(11, cause);
    }
}

#[test]
fn no_way_round_an_approval_passes() {
    Log::asking(9_000).decide("operator", Event::Approved).fails_at(12, "their own request");
    Log::asking(9_000).decide("viewer", Event::Approved).fails_at(12, "needs the role approver");
    Log::asking(9_000).decide("operator", Event::Overridden).fails_at(12, "without a reason");
    Log::asking(9_000).decide("approver", Event::Approved).decide("admin", Event::Approved).fails_at(13, "counts once");
    Log::asking(9_000).decide("admin", Event::Rejected).decide("approver", Event::Approved).fails_at(13, "decided");
    Log::asking(9_000).decide("operator", Event::Done).fails_at(12, "not under way");
    Log::asking(500).decide("approver", Event::Approved).fails_at(12, "expired");
    Log::asking(9_000_000).fails_at(11, "longer than the team allows");
    let mut log = Log::of_team();
    log.act(&person("admin"), "restock", json!({ "units": 101 }));
    log.fails_at(11, "second person");
}

#[test]
fn a_signed_record_cannot_be_used_twice() {
    let mut log = Log::of_team();
    log.act(&person("operator"), "restock", json!({ "units": 100 }));
    log.push(log.0[10].draft.clone());
    log.fails_at(13, "repeats the id");
}

#[test]
fn a_chain_that_was_hashed_anew_is_caught_by_a_later_signature_or_a_checkpoint() {
    let mut log = Log::of_team();
    log.act(&Author::system(), "replay", json!({}));
    let checkpoint = log.head();
    let mut signed_on = log.clone();
    signed_on.act(&person("operator"), "pause", json!({}));
    for forged in [&mut log, &mut signed_on] {
        forged.0[10].draft.reason = "other".into();
    }
    signed_on.rechained().fails_at(12, "the signer of record 13 saw another");
    let log = log.rechained();
    assert_eq!(log.against(&log.head(), &[]).first_bad, None);
    assert_eq!(log.against(&log.head(), std::slice::from_ref(&checkpoint)).first_bad, Some(12));
    assert_eq!(Log::of_team().against(&Log::of_team().head(), &[checkpoint]).first_bad, Some(11));
}

#[test]
fn any_change_to_any_record_is_caught_at_that_record() {
    let honest = Log::asking(9_000).decide("approver", Event::Approved);
    for seed in 0..60 {
        let mut random = StdRng::seed_from_u64(seed);
        let mut log = honest.clone();
        let index = random.random_range(0..log.0.len() - 1);
        match seed % 4 {
            0 => drop(log.0.remove(index)),
            1 => log.0.swap(index, random.random_range(index + 1..honest.0.len())),
            2 => log.0.truncate(index),
            _ => {
                let mut fields = json!(log.0[index]);
                let field = fields.as_object_mut().unwrap().values_mut().nth(seed as usize / 4).unwrap();
                *field = field.as_i64().map_or_else(|| json!(format!("{field}")), |number| json!(number + 1));
                log.0[index] = serde_json::from_value(fields).unwrap();
            }
        }
        assert_eq!(log.against(&honest.head(), &[]).first_bad, Some(index as i64 + 1), "seed {seed}");
    }
}

#[test]
fn a_checkpoint_typed_into_a_reason_is_not_taken_for_the_reports_own() {
    let [typed, own] = [(9, "a"), (4, "b")].map(|(seq, digit)| Checkpoint { seq, hash: digit.repeat(64) });
    assert_eq!(Checkpoint::last_in(&format!("<td>{typed}</td> at 10:03 <code>{own}</code> 12:30")), Some(own));
}
