//! Holds the ledger against what Redis and Kafka have witnessed of it, and keeps their stamps up to date.
//! A stamp is read before the ledger is, so a ledger that lacks its mark has gone back.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use parking_lot::Mutex;

use super::NativeStores;
use crate::{
    domain::{
        deployment::{Halt, Identity, STAMP_VERSION, Stamp},
        ids::SaleId,
        queue::lag::QueueView,
    },
    ledger::Head,
};

/// After Redis has kept a call waiting this long and failed, work goes on without it for a while.
const HANGS_AFTER: Duration = Duration::from_millis(500);
const WITHOUT_REDIS_FOR: Duration = Duration::from_secs(5);
const TOPIC_STAMP_LASTS: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Guard {
    heard: Mutex<Heard>,
    halt: Mutex<Option<Halt>>,
}

#[derive(Default)]
struct Heard {
    redis: Option<Stamp>,
    /// The sales of a Redis that has no stamp. They tell whether an earlier Stockroom runs another deployment there.
    unstamped_sales: Vec<SaleId>,
    is_redis_ours: bool,
    hung_at: Option<Instant>,
    topic: Option<Stamp>,
    topic_asked_at: Option<Instant>,
    group: Vec<Stamp>,
}

impl NativeStores {
    /// As of this process's last look.
    pub fn halt(&self) -> Option<Halt> {
        self.guard.halt.lock().clone()
    }

    fn noted<T>(&self, result: Result<T>) -> Result<T> {
        if let Some(halt) = result.as_ref().err().and_then(|error| error.downcast_ref::<Halt>()) {
            *self.guard.halt.lock() = Some(halt.clone());
        }
        result
    }

    async fn timed<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        let began = Instant::now();
        let result = call.await;
        self.guard.heard.lock().hung_at = (result.is_err() && began.elapsed() > HANGS_AFTER).then(Instant::now);
        result
    }

    pub async fn hear_redis(&self) -> Result<()> {
        let stamp = self.timed(self.arbiter.stamp()).await?;
        let is_open_question = stamp.is_none() && !self.guard.heard.lock().is_redis_ours;
        let sales = if is_open_question { self.arbiter.registered_sales().await? } else { Vec::new() };
        let mut heard = self.guard.heard.lock();
        heard.redis = stamp;
        heard.unstamped_sales = sales.into_iter().map(|sale| sale.id).collect();
        Ok(())
    }

    /// Returns whether it answered.
    async fn hear_redis_unless_it_hangs(&self) -> bool {
        let hangs = self.guard.heard.lock().hung_at.is_some_and(|at| at.elapsed() < WITHOUT_REDIS_FOR);
        !hangs && self.hear_redis().await.is_ok()
    }

    pub async fn hear_topic(&self) -> Result<()> {
        self.guard.heard.lock().topic_asked_at = Some(Instant::now());
        let stamp = self.queue.stamp().await?;
        self.guard.heard.lock().topic = stamp;
        Ok(())
    }

    pub async fn hear_topic_now_and_then(&self) {
        if self.guard.heard.lock().topic_asked_at.is_none_or(|at| at.elapsed() > TOPIC_STAMP_LASTS) {
            self.hear_topic().await.ok();
        }
    }

    pub fn hear_group(&self, view: &QueueView) {
        self.guard.heard.lock().group =
            view.partitions.iter().filter_map(|partition| partition.stamp.as_deref().cloned()).collect();
    }

    /// Both of Kafka's stamps, as far as they can be read.
    pub async fn hear_kafka(&self) {
        if let (_, Ok(view)) = tokio::join!(self.hear_topic(), self.queue.read()) {
            self.hear_group(&view);
        }
    }

    pub(super) fn redis_name(&self) -> String {
        format!("Redis {} ({}:*)", self.arbiter.address(), self.config.redis.prefix)
    }

    pub(super) fn topic_name(&self) -> String {
        format!("Kafka {} ({})", self.queue.config.brokers, self.queue.config.topic)
    }

    /// Fails if a store is not `own`'s. The group speaks for a topic that has no stamp.
    fn check_owners(&self, own: &Identity) -> Result<()> {
        let heard = self.guard.heard.lock();
        let is_other = |stamp: &&Stamp| stamp.deployment.id != own.id;
        let in_kafka = heard.topic.as_ref().or(heard.group.iter().find(is_other));
        let (store, stamp) = match (heard.redis.as_ref().filter(is_other), in_kafka.filter(is_other)) {
            (Some(stamp), _) => (self.redis_name(), stamp),
            (_, Some(stamp)) => (self.topic_name(), stamp),
            _ => return Ok(()),
        };
        bail!(Halt::Foreign { store, owner: Some(stamp.deployment.clone()), own: own.clone() })
    }

    pub async fn identity(&self) -> Result<Identity> {
        let known = self.ledger.witnessed.lock().own.clone();
        let own = match known {
            Some(own) => own,
            None => self.ledger.head().await?.identity,
        };
        ensure!(!own.id.is_empty(), "the ledger has no identity yet: run `stockroom init`");
        Ok(own)
    }

    /// Takes in the marks that were heard, if their stores are this deployment's.
    pub(super) async fn weigh(&self, own: &Identity) -> Result<()> {
        self.check_owners(own)?;
        let sales = self.guard.heard.lock().unstamped_sales.clone();
        if !sales.is_empty() && self.ledger.rules_of(&sales).await?.is_empty() {
            bail!(Halt::Foreign { store: self.redis_name(), owner: None, own: own.clone() });
        }
        self.queue.sender.lock().replace(own.id.clone());
        let mut heard = self.guard.heard.lock();
        heard.is_redis_ours |= heard.redis.is_some() || !sales.is_empty();
        let stamps =
            heard.redis.iter().chain(&heard.topic).chain(&heard.group).filter(|stamp| stamp.deployment.id == own.id);
        let mut witnessed = self.ledger.witnessed.lock();
        stamps.for_each(|stamp| witnessed.hear(&stamp.mark));
        Ok(())
    }

    /// Fails with a `Halt` only for another deployment's store. It asks no store but the ledger.
    pub async fn head(&self) -> Result<Head> {
        let judged = async {
            self.weigh(&self.identity().await?).await?;
            self.ledger.head().await
        };
        let head = self.noted(judged.await)?;
        *self.guard.halt.lock() = head.halt();
        Ok(head)
    }

    /// Whether anything may change, by what was heard so far.
    pub async fn judge(&self) -> Result<Option<Halt>> {
        self.head().await.map(|head| head.halt()).or_else(|error| error.downcast().map(Some))
    }

    /// The same after asking Redis. It writes nothing.
    pub async fn check(&self) -> Result<Option<Halt>> {
        self.hear_redis_unless_it_hangs().await;
        self.judge().await
    }

    /// `None` until the ledger has been read.
    pub fn stamp(&self) -> Option<Stamp> {
        let witnessed = self.ledger.witnessed.lock();
        Some(Stamp { v: STAMP_VERSION, deployment: witnessed.own.clone()?, mark: witnessed.furthest() })
    }

    async fn tell_redis(&self) -> Result<()> {
        let changes = Vec::from(self.ledger.witnessed.lock().unmirrored.clone());
        let Some(stamp) = self.stamp() else { return Ok(()) };
        if changes.is_empty()
            && self.guard.heard.lock().redis.as_ref().is_some_and(|held| held.mark.covers(&stamp.mark))
        {
            return Ok(());
        }
        // Until then they stay, so that no other answer goes out before Redis has its change.
        if self.timed(self.arbiter.put_stamp(&stamp, &changes)).await? {
            self.guard.heard.lock().redis = Some(stamp);
            self.ledger.witnessed.lock().unmirrored.retain(|own| changes.iter().all(|told| told.0 != own.0));
        }
        Ok(())
    }

    /// As `check`, and then leaves what it knows in Redis, and in a ledger that lacks it.
    pub async fn attest(&self) -> Result<Option<Halt>> {
        let is_heard = self.hear_redis_unless_it_hangs().await;
        self.attest_heard(is_heard).await
    }

    async fn attest_heard(&self, is_heard: bool) -> Result<Option<Halt>> {
        let halt = self.judge().await?;
        if let Some(Halt::WentBack(_)) = halt {
            self.ledger.owe().await.ok();
        }
        if is_heard && !halt.as_ref().is_some_and(Halt::is_foreign) {
            self.tell_redis().await.ok();
        }
        Ok(halt)
    }

    /// A process's regular look. One that has never reached the ledger takes Redis's word for whose it is.
    pub async fn keep_guard(&self) -> Result<()> {
        let heard = self.hear_redis().await;
        let in_redis = self.guard.heard.lock().redis.clone();
        if let Some(Stamp { deployment, .. }) = in_redis.filter(|_| self.stamp().is_none()) {
            *self.guard.halt.lock() = self.check_owners(&deployment).err().and_then(|error| error.downcast().ok());
            self.queue.sender.lock().replace(deployment.id);
        }
        if let Some(halt) = self.attest_heard(heard.is_ok()).await? {
            bail!(halt);
        }
        // Again, so that a Redis that refuses the stamp is reported.
        heard?;
        self.tell_redis().await
    }

    /// For work that commits to the ledger. Redis is asked first, and has the new mark and changes before anybody is answered.
    /// While Redis is down, this process's memory and Kafka are the only witnesses.
    pub async fn witnessed<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        if let Some(halt) = self.halt() {
            bail!(halt);
        }
        let is_heard = self.hear_redis_unless_it_hangs().await;
        let guarded = async {
            self.weigh(&self.identity().await?).await?;
            work.await
        };
        let result = self.noted(guarded.await);
        if is_heard && result.is_ok() {
            self.tell_redis().await.ok();
        }
        result
    }

    /// It reads the stamp first, so that it puts no earlier mark over a later one.
    pub async fn tell_topic(&self) -> Result<()> {
        self.hear_topic().await?;
        let halt = self.judge().await?;
        if let Some(stamp) = self.stamp().filter(|_| !halt.as_ref().is_some_and(Halt::is_foreign)) {
            self.queue.put_stamp(&stamp).await?;
            self.guard.heard.lock().topic = Some(stamp);
        }
        halt.map_or(Ok(()), |halt| Err(halt.into()))
    }

    /// Whether the topic's stamp was last seen with all that this process knows.
    pub fn is_topic_told(&self) -> bool {
        let own = self.stamp();
        self.guard.heard.lock().topic.as_ref().zip(own).is_some_and(|(held, own)| held.mark.covers(&own.mark))
    }

    /// Whose Redis and the topic were last heard to be.
    pub fn owners(&self) -> [Option<Identity>; 2] {
        let heard = self.guard.heard.lock();
        [heard.redis.as_ref(), heard.topic.as_ref().or(heard.group.first())]
            .map(|stamp| stamp.map(|stamp| stamp.deployment.clone()))
    }
}
