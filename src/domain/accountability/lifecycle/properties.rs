//! Tests the state machine with random people, roles, repeats, expiries, failures and outages. The checks track
//! permissions themselves, and share no code with the rules.

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

use super::*;
use crate::domain::{
    Units,
    accountability::{
        approval::Thresholds,
        rank::Rank,
        team::{Member, Team},
        terms::{Entitled, Terms, Trigger, Urgency},
    },
};

const PEOPLE: [&str; 6] = ["ada", "ben", "cai", "dee", "eve", "os:root"];
const RANKS: [Rank; 4] = [Rank::Viewer, Rank::Operator, Rank::Approver, Rank::Admin];
const LIMIT: Units = 10;
const EXPIRES: Millis = 100;
const WINDOW: Millis = 400;

struct Operation {
    terms: Terms,
    life: OperationState,
    records: Vec<(Stamp, Event)>,
}

#[derive(Default)]
struct Seen {
    effects: usize,
    approved_repeats: usize,
    late_finishes: usize,
    refusals: usize,
}

struct World {
    random: StdRng,
    team: Team,
    now: Millis,
    seq: i64,
    operations: Vec<Operation>,
    /// Runs that have begun, as an operation and a name.
    running: Vec<(usize, &'static str)>,
    /// Units that took effect with no second person and no emergency: who, of what, and when.
    alone: Vec<(&'static str, Trigger, Millis)>,
}

fn units(trigger: &Trigger) -> Units {
    match trigger {
        Trigger::Restock(_, units) | Trigger::Withdrawal(_, units) => *units,
        _ => 0,
    }
}

fn same_account(a: &Trigger, b: &Trigger) -> bool {
    match (a, b) {
        (Trigger::Restock(a, _), Trigger::Restock(b, _)) | (Trigger::Withdrawal(a, _), Trigger::Withdrawal(b, _)) => {
            a == b
        }
        _ => false,
    }
}

impl World {
    fn new(seed: u64) -> Self {
        let ranks = [Rank::Admin, Rank::Approver, Rank::Operator, Rank::Viewer, Rank::Operator];
        let member = |(name, role): (&&str, Rank)| Member { name: (*name).into(), role, key: (*name).into() };
        let approvals = Thresholds {
            restock: Some(LIMIT),
            withdraw: Some(LIMIT),
            loosen: true,
            expires_ms: EXPIRES,
            window_ms: WINDOW,
            ..Thresholds::default()
        };
        Self {
            random: StdRng::seed_from_u64(seed),
            team: Team { members: PEOPLE.iter().zip(ranks).map(member).collect(), approvals, ..Team::default() },
            now: 0,
            seq: 0,
            operations: Vec::new(),
            running: Vec::new(),
            alone: Vec::new(),
        }
    }

    fn has_rank(&self, name: &str, rank: Rank) -> bool {
        self.team.members.iter().any(|member| member.name == name && member.role >= rank)
    }

    fn any_terms(&mut self) -> Terms {
        let sale = ["a", "b"].choose(&mut self.random).unwrap().parse().unwrap();
        let amount = self.random.random_range(1..=2 * LIMIT);
        let (urgency, triggers) = match self.random.random_range(0..8) {
            0 => (Urgency::Protective, vec![]),
            1 => (Urgency::Urgent, vec![]),
            2 => (Urgency::NeedsLedger, vec![Trigger::Loosening]),
            3 | 4 => (Urgency::NeedsLedger, vec![Trigger::Restock(sale, amount)]),
            _ => (Urgency::NeedsLedger, vec![Trigger::Withdrawal(sale, amount)]),
        };
        Terms {
            action: "it",
            sales: vec![],
            role: Entitled::AtLeast(Rank::Operator),
            urgency,
            triggers,
            credits: vec![],
        }
    }

    fn unapproved(&self, by: &str, but: usize) -> Vec<Trigger> {
        let others = self.operations.iter().enumerate().filter(|(index, _)| *index != but).map(|(_, other)| other);
        let counted = others.filter(|other| other.life.counts_against(by, self.now - WINDOW));
        counted.flat_map(|other| other.terms.triggers.clone()).collect()
    }

    fn situation<'a>(&'a self, by: &'a str, unapproved: &'a [Trigger]) -> Situation<'a> {
        Situation { edition: Edition::CURRENT, team: &self.team, now: self.now, by, unapproved }
    }

    fn record(&mut self, index: usize, terms: &Terms, by: &str, event: Event) {
        self.seq += 1;
        let stamp = Stamp { seq: self.seq, by: by.into(), at: self.now, is_of_first_rules: false };
        match self.operations.get_mut(index) {
            Some(operation) => operation.life.follow(&event, stamp.clone()),
            None => {
                let life = OperationState::opened_by(&event, stamp.clone());
                self.operations.push(Operation { terms: terms.clone(), life, records: Vec::new() });
            }
        }
        self.operations[index].records.push((stamp, event));
    }

    /// What the action path does with one command.
    fn command(&mut self, seen: &mut Seen) {
        let by = *PEOPLE.choose(&mut self.random).unwrap();
        let count = self.operations.len();
        let index = self.random.random_range(count.saturating_sub(3)..=count);
        let terms = self.operations.get(index).map(|known| known.terms.clone()).unwrap_or_else(|| self.any_terms());
        let command = Command {
            verb: *[Verb::Run, Verb::Run, Verb::Approve, Verb::Approve, Verb::Reject].choose(&mut self.random).unwrap(),
            id: ["x", "y"].choose(&mut self.random).unwrap(),
            emergency: self.random.random_bool(0.05),
            expects_to_wait: false,
        };
        let unapproved = self.unapproved(by, index);
        let life = self.operations.get(index).map(|known| &known.life);
        let event = match respond(self.situation(by, &unapproved), life, &terms, command) {
            Ok(Some(event)) => event,
            Ok(None) => return,
            Err(_) => return seen.refusals += 1,
        };
        self.record(index, &terms, by, event.clone());
        if event.starts_work() {
            assert_ne!(command.verb, Verb::Reject, "a rejection by {by} set work going");
            self.check_entitled(index, by, seen);
            self.running.push((index, by));
            seen.effects += 1;
        }
    }

    /// The newest record of the operation is the one under which `by` is about to apply it.
    fn check_entitled(&mut self, index: usize, by: &'static str, seen: &mut Seen) {
        let Operation { terms, records, .. } = &self.operations[index];
        let ((stamp, event), before) = records.split_last().unwrap();
        let requester = records[0].0.by.as_str();
        assert!(stamp.by == by && self.has_rank(by, Rank::Operator), "{by} has no role: {records:?}");
        let ended = |ending| before.iter().any(|(_, event)| *event == Event::Ended(ending));
        assert!(!ended(Ending::All), "it runs again after it was done: {records:?}");
        let is_untouched = !ended(Ending::Part)
            && before
                .last()
                .is_none_or(|(_, last)| matches!(last, Event::Ended(Ending::Nothing) | Event::AskedApproval { .. }));
        let is_second_person = by != requester && self.has_rank(by, Rank::Approver);
        let cleared = before.iter().find(|(_, event)| {
            matches!(
                event,
                Event::Decided(Ruling::Approved | Ruling::Overridden, _) | Event::Intent { emergency: true }
            )
        });
        let is_large = terms.triggers.iter().any(|trigger| units(trigger) > LIMIT || *trigger == Trigger::Loosening);
        let is_entitled = match (event, cleared) {
            (Event::Decided(ruling, _), _) => {
                let is_open = before.len() == 1 && self.now < records[0].0.at + EXPIRES;
                is_open && if *ruling == Ruling::Approved { is_second_person } else { by == requester }
            }
            (_, Some((clearing, _))) if self.now < clearing.at + EXPIRES && [requester, &clearing.by].contains(&by) => {
                seen.approved_repeats += 1;
                true
            }
            (_, Some(_)) if is_untouched => false,
            (Event::Intent { emergency: true } | Event::Repeated { emergency: true }, _) => true,
            (_, Some(_)) => {
                seen.late_finishes += 1;
                is_second_person
            }
            (_, None) if is_untouched => !is_large && matches!(records[0].1, Event::Intent { .. }),
            (_, None) => !is_large || is_second_person,
        };
        assert!(is_entitled, "{by} was not entitled at {}: {terms:?} {records:?}", self.now);
    }

    /// A run ends in any way, or its process is killed.
    fn end_a_run(&mut self) {
        let (index, by) = self.running.swap_remove(self.random.random_range(0..self.running.len()));
        let endings = [Ending::Nothing, Ending::Nothing, Ending::Part, Ending::All, Ending::InDoubt];
        let Some(ending) = endings.get(self.random.random_range(0..=endings.len())).copied() else { return };
        let Operation { terms, life, records } = &self.operations[index];
        if life.outcome == Outcome::Done {
            return;
        }
        let terms = terms.clone();
        let event = Event::Ended(ending);
        admit(self.situation(by, &[]), Some(life), &terms, &event).expect("a run could not report what it did");
        // A first run completed without approval.
        if let ([(stamp, Event::Intent { emergency: false })], Ending::All) = (records.as_slice(), ending) {
            self.alone.extend(terms.triggers.iter().map(|trigger| (by, trigger.clone(), stamp.at)));
        }
        self.record(index, &terms, by, event);
    }

    /// Checks that a person who never started a run cannot record an outcome.
    fn forge_an_outcome(&mut self) {
        let by = *PEOPLE.choose(&mut self.random).unwrap();
        let Some(Operation { terms, life, records }) = self.operations.last() else { return };
        let has_started = records.iter().any(|(stamp, event)| stamp.by == by && event.starts_work());
        assert!(has_started || admit(self.situation(by, &[]), Some(life), terms, &Event::Ended(Ending::All)).is_err());
    }

    fn act_in_an_outage(&mut self) {
        let by = *PEOPLE.choose(&mut self.random).unwrap();
        let terms = self.any_terms();
        let known = self.random.random_bool(0.5).then_some(&self.team);
        if admit_without_ledger(known, by, &terms).is_err() {
            return;
        }
        let is_entitled = match known {
            Some(_) => self.has_rank(by, Rank::Operator) && terms.urgency != Urgency::NeedsLedger,
            None => terms.urgency == Urgency::Protective,
        };
        assert!(is_entitled, "{by} acted in an outage: {terms:?}");
        let is_taken = |name| admit(self.situation(name, &[]), None, &terms, &Event::Spooled).is_ok();
        assert!(is_taken(by) || is_taken("os:somebody"), "the log would not take a record of what happened");
    }

    fn check_sums(&self) {
        for (by, trigger, at) in &self.alone {
            let within =
                self.alone.iter().filter(|(other, _, then)| other == by && (at - WINDOW + 1..=*at).contains(then));
            let sum: Units = within.filter(|other| same_account(trigger, &other.1)).map(|other| units(&other.1)).sum();
            assert!(sum <= LIMIT, "{by} moved {sum} units alone within one window, up to {at}");
        }
    }
}

#[test]
fn no_effect_happens_without_a_record_of_an_entitled_person_who_caused_it() {
    let mut seen = Seen::default();
    for seed in 0..300 {
        let mut world = World::new(seed);
        for _ in 0..400 {
            match world.random.random_range(0..40) {
                0 => world.now += EXPIRES,
                1 => {
                    let person = world.random.random_range(1..world.team.members.len());
                    world.team.members[person].role = *RANKS.choose(&mut world.random).unwrap();
                }
                2 | 3 => world.act_in_an_outage(),
                4 | 5 => world.forge_an_outcome(),
                6..20 if !world.running.is_empty() => world.end_a_run(),
                _ => world.command(&mut seen),
            }
            world.now += 1;
        }
        world.check_sums();
    }
    let counts = [seen.effects, seen.approved_repeats, seen.late_finishes, seen.refusals];
    assert!(counts.iter().all(|count| *count > 200), "some paths were hardly taken: {counts:?}");
}
