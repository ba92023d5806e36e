//! Tests with forged audit logs, such as someone with the database's password could write.

use futures::executor::block_on;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::{Value, json};

use super::RULEBOOK;
use crate::{
    domain::accountability::lifecycle::{Edition, Ending, Event, Ruling},
    records::audit::{Author, Checkpoint, Draft, Entry, Heading, Record, Verification, Walk},
};

const ROLES: [&str; 4] = ["admin", "approver", "operator", "viewer"];

const INTENT: Event = Event::Intent { emergency: false };
const REPEATED: Event = Event::Repeated { emergency: false };
const DONE: Event = Event::Ended(Ending::All);
const FAILED: Event = Event::Ended(Ending::Nothing);

/// The records, and the edition of the rules that the next record follows.
#[derive(Clone)]
struct Log(Vec<Record>, Edition);

impl Default for Log {
    fn default() -> Self {
        Self(Vec::new(), Edition::CURRENT)
    }
}

fn restock(units: i64) -> Value {
    json!({ "request": { "sale": "drop", "units": units }, "plan": [[0, units]] })
}

fn replay() -> Value {
    json!({ "request": { "sale": "drop" } })
}

/// Each test operator is named after their role.
fn person(name: &str) -> Author {
    let seed = ROLES.iter().position(|role| *role == name).unwrap();
    Author::for_test(name, Some(seed as u8))
}

impl Log {
    fn head(&self) -> Checkpoint {
        self.0.last().map(|last| Checkpoint { seq: last.seq, hash: last.hash.clone() }).unwrap_or_default()
    }

    fn push(&mut self, draft: Draft) {
        let head = self.head();
        let opens = Entry::read(&draft).is_ok_and(|entry| entry.event.opens_operation());
        let first = self.0.iter().find(|record| !opens && record.draft.op_id == draft.op_id);
        let seq = head.seq + 1;
        let prev_hash = head.hash;
        let intent = first.map_or(seq, |first| first.seq);
        let record = Record { seq, version: 1, intent, at: seq * 1_000, draft, prev_hash, hash: String::new() };
        self.0.push(Record { hash: record.digest(), ..record });
    }

    fn write(&mut self, author: &Author, action: &str, op_id: &str, event: Event, detail: Value) -> &mut Self {
        let sale = detail["request"]["sale"].as_str().map(Into::into);
        let heading =
            Heading { action: action.into(), sale, op_id: op_id.into(), reason: "why".into(), ..Heading::default() };
        let mut entry = Entry::new(event, serde_json::from_value(detail).unwrap());
        entry.detail.rules.take_if(|_| self.1 == Edition::First);
        let anchor = if author.is_verified() { self.head().to_string() } else { String::new() };
        self.push(block_on(author.draft(&heading, &entry, anchor)).unwrap());
        self
    }

    fn act(&mut self, author: &Author, action: &str, detail: Value) {
        let op_id = format!("op-{}", self.0.len());
        self.write(author, action, &op_id, INTENT, detail.clone());
        self.write(author, action, &op_id, DONE, json!({ "result": detail["request"] }));
    }

    /// Ten records: four people, and approval for restocks above 100.
    fn of_team() -> Self {
        Self::of_team_under(Edition::CURRENT)
    }

    fn of_team_under(edition: Edition) -> Self {
        let mut log = Self(Vec::new(), edition);
        for role in ROLES {
            let member = json!({ "name": role, "role": role, "key": person(role).key() });
            log.act(&person("admin"), "operators enrol", json!({ "request": member }));
        }
        log.act(&person("admin"), "approvals set", json!({ "request": { "settings": ["restock=100"] } }));
        log
    }

    /// Builds the team's log, plus an approval request as record 11.
    fn asking(lasts: i64) -> Self {
        let mut log = Self::of_team();
        log.write(&person("operator"), "restock", "big", Event::AskedApproval { lasts }, restock(500));
        log
    }

    fn decide(self, name: &str, ruling: Ruling) -> Self {
        self.then(name, Event::Decided(ruling, "decision".into()))
    }

    fn then(mut self, name: &str, event: Event) -> Self {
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
        let mut walk = Walk::new(RULEBOOK);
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
    let mut log = Log::asking(9_000).decide("approver", Ruling::Approved);
    log.write(&person("approver"), "restock", "big", DONE, json!({}));
    log.act(&Author::system(), "replay", replay());
    let found = log.against(&log.head(), &[Log::of_team().head()]);
    assert_eq!((found.problem, found.records, found.signed), (None, 15, 13));
}

#[test]
fn a_record_under_anothers_name_is_caught() {
    let forgers = [
        (Author::for_test("admin", Some(2)), "its key is not enrolled for that name"),
        (Author::for_test("admin", None), "is not signed"),
        (Author::system(), "needs an enrolled key"),
        (person("viewer"), "needs the role operator"),
    ];
    for (forger, cause) in forgers {
        let mut log = Log::of_team();
        log.act(&forger, "restock", restock(1));
        log.fails_at(11, cause);
    }
}

#[test]
fn no_way_round_an_approval_passes() {
    Log::asking(9_000).decide("operator", Ruling::Approved).fails_at(12, "their own request");
    Log::asking(9_000).decide("viewer", Ruling::Approved).fails_at(12, "needs the role approver");
    Log::asking(9_000).decide("operator", Ruling::Overridden).fails_at(12, "without a reason");
    Log::asking(9_000)
        .decide("approver", Ruling::Approved)
        .decide("admin", Ruling::Approved)
        .fails_at(13, "counts once");
    Log::asking(9_000).decide("admin", Ruling::Rejected).decide("approver", Ruling::Approved).fails_at(13, "decided");
    Log::asking(9_000).then("operator", DONE).fails_at(12, "not under way");
    Log::asking(500).decide("approver", Ruling::Approved).fails_at(12, "expired");
    Log::asking(9_000_000).fails_at(11, "longer than the team allows");
    let mut log = Log::of_team();
    log.act(&person("admin"), "restock", restock(101));
    log.fails_at(11, "second person");
}

#[test]
fn a_failed_operation_gets_no_outcome_from_anyone_who_is_not_on_record_as_running_it() {
    let failed = |lasts| Log::asking(lasts).decide("approver", Ruling::Approved).then("approver", FAILED);
    failed(9_000).then("approver", DONE).fails_at(14, "no record of taking");
    failed(9_000).then("viewer", REPEATED).fails_at(14, "needs the role");
    failed(9_000).then("admin", REPEATED).fails_at(14, "not yours to use");
    failed(1_500).then("operator", REPEATED).fails_at(14, "has expired");
    let honest = failed(9_000).then("operator", REPEATED).then("operator", DONE);
    assert_eq!(honest.against(&honest.head(), &[]).problem, None);
}

#[test]
fn each_record_is_judged_by_the_rules_that_it_was_written_under() {
    let twice = |log: &mut Log| (0..2).for_each(|_| log.act(&person("operator"), "restock", restock(100)));
    let mut log = Log::of_team();
    twice(&mut log);
    log.fails_at(13, "unapproved units of drop to 200");

    let mut log = Log::of_team_under(Edition::First);
    twice(&mut log);
    log.1 = Edition::CURRENT;
    log.act(&Author::system(), "replay", replay());
    assert_eq!(log.against(&log.head(), &[]).problem, None);
    // After that, naming an older edition no longer gets round a rule.
    log.1 = Edition::First;
    log.act(&person("admin"), "restock", restock(100));
    log.act(&person("admin"), "restock", restock(1));
    log.fails_at(19, "unapproved units of drop to 101");
}

#[test]
fn under_the_first_rules_a_spooled_action_could_fail_and_then_be_done_with_no_key() {
    let mut log = Log::of_team_under(Edition::First);
    for event in [Event::Spooled, FAILED, DONE] {
        log.write(&Author::for_test("os:root", None), "pause", "halt", event, json!({ "request": {}, "plan": [] }));
    }
    assert_eq!(log.against(&log.head(), &[]).problem, None);
}

#[test]
fn an_approver_finishes_what_is_in_doubt_after_its_requester_has_left() {
    let mut log = Log::of_team();
    log.write(&person("operator"), "restock", "big", Event::AskedApproval { lasts: 9_000 }, restock(500));
    let mut log = log.decide("approver", Ruling::Approved);
    let removal = json!({ "request": { "name": "operator" }, "emergency": "gone" });
    log.write(&person("admin"), "operators remove", "out", Event::Intent { emergency: true }, removal.clone());
    log.write(&person("admin"), "operators remove", "out", DONE, json!({ "result": removal["request"] }));
    let log = log.then("approver", REPEATED).then("approver", DONE);
    assert_eq!(log.against(&log.head(), &[]).problem, None);
}

#[test]
fn a_record_cannot_hide_under_another_sale() {
    let mut log = Log::of_team();
    let mut detail = restock(1);
    detail["sales"] = json!(["other"]);
    log.act(&person("operator"), "restock", detail);
    log.fails_at(11, "other sales");
}

#[test]
fn a_signed_record_cannot_be_used_twice() {
    let mut log = Log::of_team();
    log.act(&person("operator"), "restock", restock(100));
    log.push(log.0[10].draft.clone());
    log.fails_at(13, "repeats the id");
}

#[test]
fn a_chain_that_was_hashed_anew_is_caught_by_a_later_signature_or_a_checkpoint() {
    let mut log = Log::of_team();
    log.act(&Author::system(), "replay", replay());
    let checkpoint = log.head();
    let mut signed_on = log.clone();
    signed_on.act(&person("operator"), "pause", json!({ "request": {}, "plan": [] }));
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
    let honest = Log::asking(9_000).decide("approver", Ruling::Approved);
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
