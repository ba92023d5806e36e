//! Keeps what is exactly known of each sale up to date: follows the messages, and takes censuses when there is time.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout_at};

use crate::{
    attached::{
        AttachedStores,
        figures::{Figure, Listed},
        orders::{Exact, Examination, Examined, Followed},
    },
    domain::{
        ids::SaleId,
        text::sentence::{Sentence, sentence},
    },
};

/// A census reads every buyer, so the stores get this many times as long to themselves.
const REST: u32 = 30;
const FOLLOWING_REST: u32 = 4;
/// A sale is examined again after this long, even if its figures stand still.
const CENSUS_LASTS: Duration = Duration::from_secs(60);
const BETWEEN_CENSUSES: Duration = Duration::from_secs(2);
/// A round of following that is older says nothing about now.
const ROUND_LASTS: Duration = Duration::from_secs(10);
const ROUND_DEADLINE: Duration = Duration::from_secs(30);
const CENSUS_DEADLINE: Duration = Duration::from_secs(300);

/// A sale, with figures that change whenever a census could find something new.
pub type Subject = (Listed, [Option<i64>; 3]);

struct Case {
    examination: Examination,
    figures: [Option<i64>; 3],
    counted_at: Option<Instant>,
}

pub struct Inquiry {
    attached: Arc<AttachedStores>,
    followed: Mutex<Option<(Instant, Figure<Arc<Followed>>)>>,
    examined: Mutex<HashMap<SaleId, Figure<Examined>>>,
}

async fn within<T>(deadline: Instant, work: impl Future<Output = Result<T>>) -> Figure<T> {
    let result =
        timeout_at(deadline.into(), work).await.map_err(|_| sentence!("the orders could not be examined in time"))?;
    result.map_err(|error| Sentence::of_error(&error))
}

impl Case {
    fn is_due(&self, figures: &[Option<i64>; 3]) -> bool {
        let lasts = if self.figures == *figures { CENSUS_LASTS } else { BETWEEN_CENSUSES };
        self.examination.wants_a_census() || self.counted_at.is_none_or(|at| at.elapsed() >= lasts)
    }
}

impl Inquiry {
    pub fn new(attached: &Arc<AttachedStores>) -> Self {
        Self { attached: attached.clone(), followed: Mutex::default(), examined: Mutex::default() }
    }

    fn note(&self, followed: Figure<Followed>) {
        *self.followed.lock() = Some((Instant::now(), followed.map(Arc::new)));
    }

    pub async fn keep_following(&self, refresh: Duration) {
        while self.attached.config.follows_messages() {
            let started = Instant::now();
            let followed = within(started + ROUND_DEADLINE, self.attached.follow()).await;
            let is_behind = followed.as_ref().is_ok_and(|followed| !followed.has_caught_up);
            self.note(followed);
            let rest =
                (started.elapsed() * FOLLOWING_REST).clamp(refresh.min(Duration::from_secs(1)), Duration::from_secs(1));
            sleep(if is_behind { Duration::from_millis(20) } else { rest }).await;
        }
    }

    /// Returns how long the stores may rest.
    async fn step(&self, (sale, figures): &Subject, case: &mut Case, may_count: bool) -> Duration {
        let started = Instant::now();
        let counts = may_count && case.is_due(figures);
        let step = async {
            self.attached.follow_suspects(sale, &mut case.examination).await?;
            if counts {
                case.counted_at = Some(started);
                case.figures = *figures;
                self.attached.take_census(sale, &mut case.examination).await?;
            }
            Ok(case.examination.result())
        };
        let result = within(started + CENSUS_DEADLINE, step).await;
        if result.is_err() {
            case.examination = Examination::default();
        }
        // A failure stands until a census succeeds.
        self.examined.lock().extend(result.transpose().map(|result| (sale.id.clone(), result)));
        let is_urgent = case.examination.result().is_some() && case.examination.wants_a_census();
        if counts { started.elapsed() * if is_urgent { FOLLOWING_REST } else { REST } } else { Duration::ZERO }
    }

    pub async fn keep_examining(&self, subjects: impl Fn() -> Vec<Subject>) {
        let mut cases: HashMap<SaleId, Case> = HashMap::new();
        let mut rests_until = Instant::now();
        while self.attached.takes_census() {
            let started = Instant::now();
            let mut subjects = subjects();
            subjects.sort_by_key(|(sale, _)| cases.get(&sale.id).and_then(|case| case.counted_at));
            let listed: std::collections::HashSet<&SaleId> = subjects.iter().map(|(sale, _)| &sale.id).collect();
            cases.retain(|id, _| listed.contains(id));
            self.examined.lock().retain(|id, _| listed.contains(id));
            for subject @ (sale, figures) in &subjects {
                let new = || Case { examination: Examination::default(), figures: *figures, counted_at: None };
                let case = cases.entry(sale.id.clone()).or_insert_with(new);
                // Small sales share one rest.
                let rest = self.step(subject, case, rests_until < Instant::now() + Duration::from_secs(1)).await;
                rests_until = rests_until.max(Instant::now()) + rest;
            }
            sleep((started.elapsed() * FOLLOWING_REST).clamp(Duration::from_millis(300), Duration::from_secs(2))).await;
        }
    }

    /// For a single snapshot: as much as can be known by `deadline`.
    pub async fn once(&self, sales: &[Listed], deadline: Instant) {
        let attached = &self.attached;
        let hard_deadline = deadline + Duration::from_secs(2);
        let has_failed =
            within(hard_deadline, attached.follow()).await.inspect_err(|why| self.note(Err(why.clone()))).is_err();
        let examine = async {
            for sale in sales.iter().filter(|_| attached.takes_census() && Instant::now() < deadline) {
                let examined = within(hard_deadline, attached.examine(sale, deadline)).await;
                self.examined.lock().insert(sale.id.clone(), examined);
            }
        };
        if !has_failed {
            let (followed, ()) =
                tokio::join!(within(hard_deadline, attached.follow_until_decided(sales, deadline)), examine);
            self.note(followed);
        }
    }

    /// The latest round, if it is recent.
    pub fn followed(&self) -> Figure<Arc<Followed>> {
        match self.followed.lock().clone() {
            Some((at, followed)) if at.elapsed() < ROUND_LASTS => followed,
            _ => Err(sentence!("the messages have not been read lately")),
        }
    }

    /// With why a part of it is not known.
    pub fn of(&self, sale: &SaleId) -> (Exact, Vec<Sentence>) {
        let mut exact = Exact::default();
        let mut unknown = Vec::new();
        if self.attached.config.follows_messages() {
            let followed = self.followed();
            unknown.extend(
                followed.as_ref().map_or_else(|why| Some(why.clone()), |followed| followed.doubt(&self.attached)),
            );
            exact.outstanding = followed.ok().and_then(|followed| followed.of(sale, &self.attached));
        }
        match self.examined.lock().get(sale).cloned() {
            Some(Ok(examined)) => exact.examined = Some(examined),
            Some(Err(why)) => unknown.push(why),
            None => {
                unknown.extend(self.attached.takes_census().then(|| sentence!("its orders have not been examined yet")))
            }
        }
        unknown.extend(exact.doubts());
        (exact, unknown)
    }
}
