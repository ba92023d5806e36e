//! Keeps the model's notes in two places. Stockroom's own database outlasts a Redis that is reloaded, and the shop's
//! Redis reaches machines that have another database. Each is filled from the other.

use std::{
    collections::{HashMap, HashSet},
    sync::atomic::Ordering::Relaxed,
    time::{Duration, Instant},
};

use anyhow::Result;
use redis::cmd;
use sha2::{Digest, Sha256};
use tokio::time::timeout;

use super::now;
use crate::{
    attached::{
        AttachedStores,
        model::notes::{Event, FORMAT_VERSION, Note},
        redis::Redis,
    },
    config::attach::Attach,
    domain::{Millis, format, ids::SaleId},
    records::monitoring::Monitoring,
};

const ANSWER_WITHIN: Duration = Duration::from_secs(2);
/// How often to compare the ids even if the counts match, and to retry a store that refused a write.
const COMPARE_EVERY: Duration = Duration::from_secs(30);
const NOTES_AT_ONCE: usize = 20;
/// A sale's notes are deleted when the latest is this old, unless a loss or a shortfall is still open.
const KEPT_FOR: Millis = 30 * 86_400_000;

enum Place {
    Own(Monitoring),
    /// A hash in the shop's Redis.
    Shop(String),
}

struct Store {
    place: Place,
    /// The ids of the notes that this store is known to hold.
    ids: HashSet<String>,
    compared_at: Option<Instant>,
    read_failed_at: Option<Instant>,
    write_failed_at: Option<Instant>,
}

struct Kept {
    text: String,
    sale: Option<SaleId>,
    at: Millis,
}

pub struct NoteStores {
    stores: [Store; 2],
    known: HashMap<String, Kept>,
    pruned_at: Option<Instant>,
    /// The highest format version seen in any note.
    latest_format: u32,
}

fn id_of(text: &str) -> String {
    hex::encode(&Sha256::digest(text)[..16])
}

impl Place {
    async fn count(&self, redis: &Redis) -> Result<i64> {
        match self {
            Self::Own(own) => own.count_order_notes().await,
            Self::Shop(key) => redis.link.query(cmd("HLEN").arg(key)).await,
        }
    }

    async fn ids(&self, redis: &Redis) -> Result<HashSet<String>> {
        let key = match self {
            Self::Own(own) => return Ok(own.order_note_ids().await?.into_iter().collect()),
            Self::Shop(key) => key,
        };
        Ok(redis.link.query::<Vec<String>>(cmd("HKEYS").arg(key)).await?.into_iter().collect())
    }

    async fn read(&self, redis: &Redis, ids: &[String]) -> Result<Vec<String>> {
        match self {
            Self::Own(own) => own.order_notes(ids).await,
            Self::Shop(key) => Ok(redis
                .link
                .query::<Vec<Option<String>>>(cmd("HMGET").arg(key).arg(ids))
                .await?
                .into_iter()
                .flatten()
                .collect()),
        }
    }

    async fn write(&self, redis: &Redis, notes: &[(&str, &str)]) -> Result<()> {
        match self {
            Self::Own(own) => own.keep_order_notes(notes).await,
            Self::Shop(key) => redis.link.query::<i64>(cmd("HSET").arg(key).arg(notes)).await.map(drop),
        }
    }

    async fn delete(&self, redis: &Redis, ids: &[String]) -> Result<()> {
        match self {
            Self::Own(own) => own.drop_order_notes(ids).await,
            Self::Shop(key) => redis.link.query::<i64>(cmd("HDEL").arg(key).arg(ids)).await.map(drop),
        }
    }
}

impl Store {
    /// Returns the notes that `known` lacks.
    async fn pull(&mut self, redis: &Redis, known: &HashMap<String, Kept>) -> Result<Vec<String>> {
        let count = timeout(ANSWER_WITHIN, self.place.count(redis)).await??;
        if count == self.ids.len() as i64
            && (count == 0 || self.compared_at.is_some_and(|at| at.elapsed() < COMPARE_EVERY))
        {
            return Ok(Vec::new());
        }
        let ids = timeout(ANSWER_WITHIN, self.place.ids(redis)).await??;
        let new: Vec<String> = ids.iter().filter(|id| !known.contains_key(*id)).cloned().collect();
        let mut texts = Vec::new();
        for some in new.chunks(NOTES_AT_ONCE) {
            texts.extend(timeout(ANSWER_WITHIN, self.place.read(redis, some)).await??);
        }
        (self.ids, self.compared_at) = (ids, Some(Instant::now()));
        Ok(texts)
    }

    async fn push(&mut self, redis: &Redis, known: &HashMap<String, Kept>) -> Result<()> {
        let lacking = known.iter().filter(|(id, _)| !self.ids.contains(*id));
        let lacking: Vec<(&str, &str)> = lacking.map(|(id, kept)| (id.as_str(), kept.text.as_str())).collect();
        for some in lacking.chunks(NOTES_AT_ONCE) {
            timeout(ANSWER_WITHIN, self.place.write(redis, some)).await??;
            self.ids.extend(some.iter().map(|(id, _)| id.to_string()));
        }
        Ok(())
    }

    /// Whether to skip Stockroom's database after a recent failed read. Its timeouts would delay every round.
    fn is_backing_off(&self) -> bool {
        matches!(self.place, Place::Own(_)) && self.read_failed_at.is_some_and(|at| at.elapsed() < COMPARE_EVERY / 3)
    }
}

impl NoteStores {
    pub fn new(config: &Attach, monitoring: &Monitoring) -> Self {
        // Two shops may share a Redis, but not their stock keys.
        let stock = &config.redis.stock.counter;
        let templates = [Some(&stock.key), stock.field.as_ref()].into_iter().flatten();
        let shop: String = templates.map(ToString::to_string).collect();
        let store = |place| Store {
            place,
            ids: HashSet::new(),
            compared_at: None,
            read_failed_at: None,
            write_failed_at: None,
        };
        let places = [Place::Own(monitoring.clone()), Place::Shop(format!("stockroom:notes:{}", &id_of(&shop)[..8]))];
        Self { stores: places.map(store), known: HashMap::new(), pruned_at: None, latest_format: FORMAT_VERSION }
    }

    /// Returns the note if it is new. A note in a newer format is stored and copied, but not returned.
    fn add(&mut self, text: String) -> Option<Note> {
        self.latest_format = self.latest_format.max(format::version_in(text.as_bytes()).unwrap_or(0));
        let note = serde_json::from_slice::<Note>(text.as_bytes()).ok().filter(|note| note.version == FORMAT_VERSION);
        let kept = Kept {
            sale: note.as_ref().and_then(|note| note.sale.clone()),
            at: note.as_ref().map_or_else(now, |note| note.at),
            text,
        };
        let is_news = self.known.insert(id_of(&kept.text), kept).is_none();
        note.filter(|_| is_news)
    }
}

impl AttachedStores {
    /// Fails if a note has a newer format. That note may name a lost order, so no verdict can be given.
    pub(super) async fn check_notes_format(&self) -> Result<()> {
        format::check("a note on lost orders", self.collector.notes.lock().await.latest_format, FORMAT_VERSION)
    }

    fn may_write(&self, store: &Store) -> bool {
        matches!(store.place, Place::Own(_)) || !self.is_read_only.load(Relaxed)
    }

    async fn prune(&self, notes: &mut NoteStores) {
        let mut latest: HashMap<&SaleId, Millis> = HashMap::new();
        for (sale, at) in notes.known.values().filter_map(|kept| Some((kept.sale.as_ref()?, kept.at))) {
            latest.entry(sale).and_modify(|known| *known = at.max(*known)).or_insert(at);
        }
        let is_over = |kept: &Kept| match &kept.sale {
            Some(sale) => now() - latest[sale] > KEPT_FOR && !self.model.lock().needs_notes(sale),
            None => now() - kept.at > KEPT_FOR,
        };
        let over: Vec<String> =
            notes.known.iter().filter(|(_, kept)| is_over(kept)).map(|(id, _)| id.clone()).collect();
        for store in notes.stores.iter_mut().filter(|store| self.may_write(store) && !over.is_empty()) {
            timeout(ANSWER_WITHIN, store.place.delete(&self.redis, &over)).await.ok();
            store.compared_at = None;
        }
        over.iter().for_each(|id| drop(notes.known.remove(id)));
    }

    /// Gives the model what other processes have noted. A store that fails is left out, as the other has the same notes.
    pub(in crate::attached) async fn sync_notes(&self) {
        let mut notes = self.collector.notes.lock().await;
        let mut texts = Vec::new();
        let NoteStores { stores, known, .. } = &mut *notes;
        for store in stores.iter_mut().filter(|store| !store.is_backing_off()) {
            let pulled = store
                .pull(&self.redis, known)
                .await
                .inspect_err(|error| tracing::debug!("cannot read notes: {error:#}"));
            store.read_failed_at = pulled.is_err().then(Instant::now);
            texts.extend(pulled.unwrap_or_default());
        }
        let new: Vec<Note> = texts.into_iter().filter_map(|text| notes.add(text)).collect();
        if !new.is_empty() {
            self.model.lock().learn(new, now());
        }
        if notes.pruned_at.is_none_or(|at| at.elapsed() >= 100 * COMPARE_EVERY) {
            notes.pruned_at = Some(Instant::now());
            self.prune(&mut notes).await;
        }
    }

    /// Writes new notes to both stores. Returns whether at least one store has all the notes.
    pub(in crate::attached) async fn save_notes(&self) -> bool {
        let mut notes = self.collector.notes.lock().await;
        let unsaved = self.model.lock().take_unsaved();
        let has_news = !unsaved.is_empty();
        unsaved.iter().filter_map(|note| serde_json::to_string(note).ok()).for_each(|text| drop(notes.add(text)));
        let NoteStores { stores, known, .. } = &mut *notes;
        let mut is_saved = false;
        for store in stores.iter_mut().filter(|store| self.may_write(store)) {
            if has_news || store.write_failed_at.is_none_or(|at| at.elapsed() >= COMPARE_EVERY) {
                let pushed = store
                    .push(&self.redis, known)
                    .await
                    .inspect_err(|error| tracing::debug!("cannot keep notes: {error:#}"));
                store.write_failed_at = pushed.is_err().then(Instant::now);
            }
            is_saved |= store.write_failed_at.is_none();
        }
        is_saved
    }

    /// Records an event for an action that does not examine the sales. A failure to save the notes is ignored.
    pub(in crate::attached) async fn note(&self, sales: &[SaleId], at: Millis, event: &Event) {
        sales.iter().for_each(|sale| self.model.lock().record(Note::new(Some(sale), at, event.clone())));
        self.save_notes().await;
    }
}
