//! Appends frames. Each is written whole and at once, so a process that is killed loses none that it was given.

use std::{
    collections::HashMap,
    fs::{self, File, TryLockError},
    io::{Read, Write},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Result, ensure};
use serde::Serialize;

use super::{
    frame::{self, Kind, MAGIC, rotated_path},
    orders::Pacer,
    packing::Parts,
};
use crate::{
    domain::{Millis, alerts::changes::Changes, snapshot::Snapshot, stock::open_order::OrderLists},
    records::audit::{AuditView, Operation},
};

/// The number of snapshots in a chunk. It limits how many one damaged frame loses, and how many a seek must unpack.
const CHUNK: u8 = 30;

/// Bounds the share of a core that packing takes.
const SALES_PER_SECOND: usize = 300;

pub struct Writer {
    path: PathBuf,
    file: File,
    keep: u64,
    nth: u8,
    earlier: Parts,
    recorded_at: Option<Millis>,
    alerts: Changes,
    audit_view: Option<Arc<AuditView>>,
    /// A review steps from snapshot to snapshot, so a new audit view forces the next snapshot to be recorded.
    has_new_audit_view: bool,
    orders: Pacer,
}

/// `None` if another process is recording there.
fn claim(path: &Path) -> Result<Option<File>> {
    path.parent().map(fs::create_dir_all).transpose()?;
    let file = File::options().create(true).read(true).append(true).open(path)?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => return Ok(None),
        other => other?,
    }
    let mut start = Vec::new();
    (&file).take(MAGIC.len() as u64).read_to_end(&mut start)?;
    ensure!(MAGIC.starts_with(&start), "it is not a recording, and stays as it is");
    // The previous lock holder may have just rotated the file.
    Ok((fs::metadata(path)?.ino() == file.metadata()?.ino()).then_some(file))
}

/// A copy of the view with only the operations and reports that `earlier` lacks.
fn news(audit_view: &AuditView, earlier: &AuditView) -> AuditView {
    let known: HashMap<i64, &Arc<Operation>> = earlier.operations.iter().map(|known| (known.seq, known)).collect();
    let mut news = audit_view.clone();
    news.operations.retain(|operation| known.get(&operation.seq) != Some(&operation));
    news.reports.retain(|report| !earlier.reports.contains(report));
    news
}

impl Writer {
    pub fn open(path: &Path, keep: u64) -> Result<Option<Self>> {
        let path = path.to_owned();
        let (nth, earlier, recorded_at, alerts, audit_view) = Default::default();
        Ok(claim(&path)?.map(|file| Self {
            path,
            file,
            keep,
            nth,
            earlier,
            recorded_at,
            alerts,
            audit_view,
            has_new_audit_view: false,
            orders: Pacer::default(),
        }))
    }

    fn append_alone(&mut self, kind: Kind, at: Millis, value: &impl Serialize) -> Result<()> {
        let packed = Parts::of(value)?.pack(&Parts::default())?;
        Ok(self.file.write_all(&frame::encode(kind, 0, at, &packed))?)
    }

    fn begin_chunk(&mut self, at: Millis) -> Result<()> {
        (self.nth, self.earlier) = Default::default();
        if self.file.metadata()?.len() < self.keep / 2 {
            return Ok(());
        }
        fs::rename(&self.path, rotated_path(&self.path))?;
        self.file = claim(&self.path)?.ok_or_else(|| anyhow::anyhow!("another process has taken it over"))?;
        self.orders = Pacer::default();
        self.audit_view.take().map_or(Ok(()), |audit_view| self.audit_view(at, audit_view))
    }

    /// Records one snapshot a second (fewer with very many sales), and any with an action or an alert change.
    pub fn snapshot(&mut self, snapshot: &Snapshot) -> Result<()> {
        let at = snapshot.taken_at.timestamp_millis();
        let changed = self.alerts.follow(snapshot);
        let seconds = (snapshot.sales.len() / SALES_PER_SECOND).max(1) as Millis;
        if changed.is_empty()
            && !self.has_new_audit_view
            && self.recorded_at.is_some_and(|last| (0..seconds).contains(&(at / 1_000 - last / 1_000)))
        {
            return Ok(());
        }
        // Time never runs backwards within a chunk.
        if self.nth >= CHUNK || self.recorded_at.is_none_or(|last| at < last) {
            self.begin_chunk(at)?;
        }
        let parts = Parts::of(snapshot)?;
        self.file.write_all(&frame::encode(Kind::Snapshot, self.nth, at, &parts.pack(&self.earlier)?))?;
        (self.nth, self.earlier, self.recorded_at, self.has_new_audit_view) = (self.nth + 1, parts, Some(at), false);
        if changed.is_empty() { Ok(()) } else { self.append_alone(Kind::Alerts, at, &changed) }
    }

    pub fn audit_view(&mut self, at: Millis, audit_view: Arc<AuditView>) -> Result<()> {
        let earlier = self.audit_view.take().unwrap_or_default();
        self.append_alone(Kind::AuditView, at, &news(&audit_view, &earlier))?;
        (self.audit_view, self.has_new_audit_view) = (Some(audit_view), true);
        Ok(())
    }

    /// Records the lists if they have changed. Each frame replaces all earlier ones.
    pub fn orders(&mut self, at: Millis, lists: &Arc<OrderLists>) -> Result<()> {
        self.orders.due(at, lists).map_or(Ok(()), |lists| self.append_alone(Kind::Orders, at, &lists))
    }

    /// Flushes to disk, so that a machine crash loses no more than a process crash.
    pub fn sync(&self) -> Result<()> {
        Ok(self.file.sync_data()?)
    }
}
