//! Detects a ledger that was rolled back, by comparing it with the commit positions (marks) stamped in Redis and Kafka,
//! and updates those stamps. A stamp is read before the ledger, so a ledger that lacks its position has lost commits.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, bail, ensure};
use async_trait::async_trait;
use parking_lot::Mutex;

use super::NativeStores;
use crate::{
    capabilities::Guarded,
    domain::{
        deployment::{Halt, Identity, Loss, STAMP_VERSION, Stamp},
        format,
        queue::lag::QueueView,
    },
    native::ledger::Head,
    records::audit::{Checkpoint, Rulebook},
};

/// If a Redis call fails after more than this time, Redis is skipped for `WITHOUT_REDIS_FOR`.
const HANGS_AFTER: Duration = Duration::from_millis(500);
const WITHOUT_REDIS_FOR: Duration = Duration::from_secs(5);
/// A Kafka that is down must not hold up every action.
const KAFKA_PATIENCE: Duration = Duration::from_secs(1);
const TRANSACTIONS_PER_CALL: usize = 16;
const TOPIC_STAMP_LASTS: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Guard {
    stamps: Mutex<Stamps>,
    halt: Mutex<Option<Halt>>,
}

#[derive(Default)]
struct Stamps {
    redis: Option<Stamp>,
    hung_at: Option<Instant>,
    topic: Option<Stamp>,
    topic_asked_at: Option<Instant>,
    group: Vec<Stamp>,
}

impl NativeStores {
    /// Returns why changes are halted, as of this process's last check.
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
        self.guard.stamps.lock().hung_at = (result.is_err() && began.elapsed() > HANGS_AFTER).then(Instant::now);
        result
    }

    pub async fn read_redis_stamp(&self) -> Result<()> {
        let stamp = self.timed(self.redis.stamp()).await?;
        self.guard.stamps.lock().redis = stamp;
        Ok(())
    }

    /// Returns whether Redis answered.
    async fn read_redis_stamp_unless_it_hangs(&self) -> bool {
        let hangs = self.guard.stamps.lock().hung_at.is_some_and(|at| at.elapsed() < WITHOUT_REDIS_FOR);
        !hangs && self.read_redis_stamp().await.is_ok()
    }

    pub async fn read_topic_stamp(&self) -> Result<()> {
        self.guard.stamps.lock().topic_asked_at = Some(Instant::now());
        let stamp = self.queue.stamp().await?;
        self.guard.stamps.lock().topic = stamp;
        Ok(())
    }

    pub async fn read_topic_stamp_if_stale(&self) {
        if self.guard.stamps.lock().topic_asked_at.is_none_or(|at| at.elapsed() > TOPIC_STAMP_LASTS) {
            self.read_topic_stamp().await.ok();
        }
    }

    pub fn note_group_stamps(&self, view: &QueueView) {
        self.guard.stamps.lock().group =
            view.partitions.iter().filter_map(|partition| partition.stamp.as_deref().cloned()).collect();
    }

    /// Reads the stamps of the topic and of the consumer group, ignoring errors.
    pub async fn read_kafka_stamps(&self) {
        if let (_, Ok(view)) = tokio::join!(self.read_topic_stamp(), self.queue.read()) {
            self.note_group_stamps(&view);
        }
    }

    pub(super) fn redis_name(&self) -> String {
        format!("Redis {} ({}:*)", self.redis.address(), self.config.redis.prefix)
    }

    pub(super) fn topic_name(&self) -> String {
        format!("Kafka {} ({})", self.queue.config.brokers, self.queue.config.topic)
    }

    /// Fails if a store belongs to another deployment. If the topic has no stamp, the consumer group's is used.
    pub(super) fn check_owners(&self, own: &Identity) -> Result<()> {
        let stamps = self.guard.stamps.lock();
        let all = stamps.redis.iter().chain(&stamps.topic).chain(&stamps.group);
        format::check("the deployment's stamp", all.map(|stamp| stamp.v).max().unwrap_or(0), STAMP_VERSION)?;
        let is_other = |stamp: &&Stamp| stamp.deployment.id != own.id;
        let in_kafka = stamps.topic.as_ref().or(stamps.group.iter().find(is_other));
        let (store, stamp) = match (stamps.redis.as_ref().filter(is_other), in_kafka.filter(is_other)) {
            (Some(stamp), _) => (self.redis_name(), stamp),
            (_, Some(stamp)) => (self.topic_name(), stamp),
            _ => return Ok(()),
        };
        bail!(Halt::Foreign { store, owner: Some(stamp.deployment.clone()), own: own.clone() })
    }

    pub async fn identity(&self) -> Result<Identity> {
        let known = self.ledger.positions.lock().own.clone();
        let own = match known {
            Some(own) => own,
            None => self.ledger.head().await?.identity,
        };
        ensure!(!own.id.is_empty(), "the ledger has no identity yet: run `stockroom init`");
        Ok(own)
    }

    /// Checks who owns the stores, then records the commit positions in their stamps for the next ledger read.
    fn check_positions(&self, own: &Identity) -> Result<()> {
        self.check_owners(own)?;
        self.queue.sender.lock().replace(own.id.clone());
        let stamps = self.guard.stamps.lock();
        let is_own = |stamp: &&Stamp| stamp.deployment.id == own.id;
        let mut positions = self.ledger.positions.lock();
        stamps.redis.iter().filter(is_own).for_each(|stamp| positions.add_redis_stamp(&stamp.mark));
        stamps
            .topic
            .iter()
            .chain(&stamps.group)
            .filter(is_own)
            .for_each(|stamp| positions.add_kafka_stamp(&stamp.mark));
        Ok(())
    }

    /// Reads the ledger's head row, and no other store. Fails with a `Halt` only for another deployment's store.
    pub async fn head(&self) -> Result<Head> {
        let judged = async {
            self.check_positions(&self.identity().await?)?;
            self.ledger.head().await
        };
        let head = self.noted(judged.await)?;
        *self.guard.halt.lock() = head.halt();
        Ok(head)
    }

    /// Compares the ledger with the stamps read so far, and returns the reason to halt if there is one.
    pub async fn judge(&self) -> Result<Option<Halt>> {
        self.head().await.map(|head| head.halt()).or_else(|error| error.downcast().map(Some))
    }

    /// Like `judge`, but reads the Redis stamp first. It writes nothing.
    pub async fn check(&self) -> Result<Option<Halt>> {
        self.read_redis_stamp_unless_it_hangs().await;
        self.judge().await
    }

    /// Returns the stamp to store in Redis and Kafka, or `None` until the ledger has been read.
    pub fn stamp(&self) -> Option<Stamp> {
        let positions = self.ledger.positions.lock();
        Some(Stamp { v: STAMP_VERSION, deployment: positions.own.clone()?, mark: positions.furthest() })
    }

    async fn write_redis_stamp(&self) -> Result<()> {
        let changes = Vec::from(self.ledger.positions.lock().unmirrored.clone());
        let Some(stamp) = self.stamp() else { return Ok(()) };
        if changes.is_empty()
            && self.guard.stamps.lock().redis.as_ref().is_some_and(|held| held.mark.covers(&stamp.mark))
        {
            return Ok(());
        }
        // Changes stay queued until Redis has them, so that no concurrent request is answered before its change is there.
        for some in changes.chunks(TRANSACTIONS_PER_CALL).chain(changes.is_empty().then_some(&[][..])) {
            ensure!(self.timed(self.redis.put_stamp(&stamp, some)).await?, "Redis belongs to another deployment");
            let is_sent = |json: &Arc<str>| some.iter().any(|sent| Arc::ptr_eq(&sent.1, json));
            self.ledger.positions.lock().unmirrored.retain(|(_, json)| !is_sent(json));
        }
        self.guard.stamps.lock().redis = Some(stamp);
        Ok(())
    }

    async fn check_and_stamp_as_read(&self, is_read: bool) -> Result<Option<Halt>> {
        let halt = self.judge().await?;
        if let Some(Halt::WentBack(_)) = halt {
            self.ledger.record_rollback().await.ok();
        }
        if is_read && !halt.as_ref().is_some_and(Halt::is_foreign) {
            self.write_redis_stamp().await.ok();
        }
        Ok(halt)
    }

    /// The periodic check. Until the process has reached the ledger, it takes its deployment's identity from Redis.
    pub async fn check_regularly(&self) -> Result<()> {
        let heard = self.read_redis_stamp().await;
        let in_redis = self.guard.stamps.lock().redis.clone();
        if let Some(Stamp { deployment, .. }) = in_redis.filter(|_| self.stamp().is_none()) {
            *self.guard.halt.lock() = self.check_owners(&deployment).err().and_then(|error| error.downcast().ok());
            self.queue.sender.lock().replace(deployment.id);
        }
        if let Some(halt) = self.check_and_stamp_as_read(heard.is_ok()).await? {
            bail!(halt);
        }
        // Write the stamp again without ignoring errors, so that a Redis that refuses it is reported.
        heard?;
        self.write_redis_stamp().await
    }

    /// Runs work that commits to the ledger. Reads the Redis stamp first, and stores the new position and changes there
    /// before returning. While Redis is down, only this process's memory and Kafka can reveal a rollback.
    pub async fn guarded_commit<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        Ok(self.commit_and_copy(work).await?.0)
    }

    /// Like `guarded_commit`, and also returns whether Redis has the changes.
    pub async fn commit_and_copy<T>(&self, work: impl Future<Output = Result<T>>) -> Result<(T, bool)> {
        if let Some(halt) = self.halt() {
            bail!(halt);
        }
        let is_read = self.read_redis_stamp_unless_it_hangs().await;
        let guarded = async {
            self.check_positions(&self.identity().await?)?;
            work.await
        };
        let result = self.noted(guarded.await)?;
        Ok((result, is_read && self.write_redis_stamp().await.is_ok()))
    }

    /// Reads the topic's stamp before writing it, so that an earlier position never overwrites a later one.
    pub async fn write_topic_stamp(&self) -> Result<()> {
        self.read_topic_stamp().await?;
        let halt = self.judge().await?;
        if let Some(stamp) = self.stamp().filter(|_| !halt.as_ref().is_some_and(Halt::is_foreign)) {
            self.queue.put_stamp(&stamp).await?;
            self.guard.stamps.lock().topic = Some(stamp);
        }
        halt.map_or(Ok(()), |halt| Err(halt.into()))
    }

    /// Whether the topic's stamp, as last read, has the furthest commit position that this process knows.
    pub fn is_topic_stamp_current(&self) -> bool {
        let own = self.stamp();
        self.guard.stamps.lock().topic.as_ref().zip(own).is_some_and(|(held, own)| held.mark.covers(&own.mark))
    }

    /// Returns the deployments that own Redis and the topic, as last read.
    pub fn owners(&self) -> [Option<Identity>; 2] {
        let stamps = self.guard.stamps.lock();
        [stamps.redis.as_ref(), stamps.topic.as_ref().or(stamps.group.first())]
            .map(|stamp| stamp.map(|stamp| stamp.deployment.clone()))
    }
}

#[async_trait]
impl Guarded for NativeStores {
    async fn find_halt(&self, waits_for_kafka: bool) -> Result<Option<Halt>> {
        match waits_for_kafka {
            true => self.read_kafka_stamps().await,
            false => drop(tokio::time::timeout(KAFKA_PATIENCE, self.read_topic_stamp_if_stale()).await),
        }
        self.check().await
    }

    async fn check_and_stamp(&self) -> Result<Option<Halt>> {
        let is_read = self.read_redis_stamp_unless_it_hangs().await;
        self.check_and_stamp_as_read(is_read).await
    }

    async fn copy_audit_records(&self) -> Result<()> {
        let is_read = self.read_redis_stamp_unless_it_hangs().await;
        self.check_and_stamp_as_read(is_read).await?;
        if is_read { self.copy_audit_log().await } else { Ok(()) }
    }

    async fn restore_audit_records(&self, rulebook: Rulebook) -> Result<bool> {
        self.restore_audit_log(rulebook).await
    }

    async fn lost_audit_record(&self) -> Option<Checkpoint> {
        let has_lost_records = matches!(self.check().await, Ok(Some(Halt::WentBack(Loss { records: 1.., .. }))));
        self.stamp()
            .filter(|_| has_lost_records)
            .map(|stamp| Checkpoint { seq: stamp.mark.record, hash: stamp.mark.hash })
    }
}
