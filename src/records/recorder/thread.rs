//! Records on a separate thread, so that a slow disk does not delay key presses or alerts.

use std::{
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
        mpsc::{Receiver, SyncSender, sync_channel},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use parking_lot::Mutex;

use super::writer::Writer;
use crate::{
    domain::{snapshot::Snapshot, stock::open_order::OrderLists, text::language::tr},
    records::audit::AuditView,
};

const WAITING: usize = 64;
const REOPEN_EVERY: Duration = Duration::from_secs(1);
const LAST_WRITES_WITHIN: Duration = Duration::from_millis(500);

/// A snapshot, and what else was known when it was taken.
pub struct Moment {
    pub snapshot: Arc<Snapshot>,
    pub audit_view: Option<Arc<AuditView>>,
    pub orders: Arc<OrderLists>,
}

pub struct Recorder {
    moments: Option<SyncSender<Moment>>,
    finished: Receiver<()>,
    trouble: Arc<Mutex<Option<String>>>,
    is_standby: Arc<AtomicBool>,
}

struct RecordingFile {
    path: PathBuf,
    keep: u64,
    writer: Option<Writer>,
    opened_at: Instant,
    audit_view: Option<Arc<AuditView>>,
}

impl RecordingFile {
    fn explain(&self) -> String {
        tr!("cannot record to {path}", path = self.path.display())
    }

    fn open(&mut self) -> Result<()> {
        (self.opened_at, self.audit_view) = (Instant::now(), None);
        self.writer = Writer::open(&self.path, self.keep)?;
        Ok(())
    }

    /// After an error the file is opened anew, and goes on with a new chunk.
    fn record(&mut self, Moment { snapshot, audit_view, orders }: Moment) -> Result<()> {
        if self.writer.is_none() && self.opened_at.elapsed() >= REOPEN_EVERY {
            self.open()?;
        }
        let Some(mut writer) = self.writer.take() else { return Ok(()) };
        if let Some(audit_view) =
            audit_view.filter(|new| self.audit_view.as_ref().is_none_or(|old| !Arc::ptr_eq(old, new)))
        {
            writer.audit_view(snapshot.taken_at.timestamp_millis(), self.audit_view.insert(audit_view).clone())?;
        }
        writer.snapshot(&snapshot)?;
        writer.orders(snapshot.taken_at.timestamp_millis(), &orders)?;
        writer.sync()?;
        self.writer = Some(writer);
        Ok(())
    }
}

impl Recorder {
    /// Fails if the file is no recording. A disk that cannot be written is only reported, and is tried again.
    pub fn start(path: PathBuf, keep: u64) -> Result<Self> {
        let mut file = RecordingFile { path, keep, writer: None, opened_at: Instant::now(), audit_view: None };
        let trouble = match file.open().with_context(|| file.explain()) {
            Err(error) if error.is::<std::io::Error>() => Some(format!("{error:#}")),
            other => other.map(|()| None)?,
        };
        let is_standby = Arc::new(AtomicBool::new(file.writer.is_none() && trouble.is_none()));
        let (moments, inbox) = sync_channel::<Moment>(WAITING);
        let (running, finished) = sync_channel::<()>(0);
        let recorder = Self {
            moments: Some(moments),
            finished,
            trouble: Arc::new(trouble.into()),
            is_standby: is_standby.clone(),
        };
        let trouble = recorder.trouble.clone();
        thread::spawn(move || {
            for moment in inbox {
                match file.record(moment) {
                    Err(error) => *trouble.lock() = Some(format!("{}: {error:#}", file.explain())),
                    Ok(()) if file.writer.is_some() => {
                        *trouble.lock() = None;
                        is_standby.store(false, Relaxed);
                    }
                    Ok(()) => {}
                }
            }
            drop((file, running));
        });
        Ok(recorder)
    }

    /// Whether another process holds the file. This one takes over when that ends.
    pub fn is_standby(&self) -> bool {
        self.is_standby.load(Relaxed)
    }

    /// Returns why nothing is being recorded, if that is so.
    pub fn record(&self, moment: Moment) -> Option<String> {
        let sent = self.moments.as_ref()?.try_send(moment);
        self.trouble.lock().clone().or_else(|| sent.err().map(|_| tr!("the disk is too slow to record to")))
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        self.moments = None;
        self.finished.recv_timeout(LAST_WRITES_WITHIN).ok();
    }
}
