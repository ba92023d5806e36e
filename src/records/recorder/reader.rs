//! Reads a recording. Opening it checks every frame and indexes the chunks, so a seek reads only one chunk.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    path::Path,
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;

use super::{
    frame::{FORMAT_VERSION, Frame, Frames, Kind, rotated_path},
    packing::Parts,
};
use crate::{
    domain::{
        Millis,
        snapshot::{Alert, Snapshot},
        sorting::{CollectOrdered, MergeSort},
        stock::open_order::OrderLists,
    },
    records::audit::{AuditView, Checkpoint},
};

struct Chunk {
    file: usize,
    offset: u64,
    /// The times of the chunk's snapshots, up to the first damaged one.
    times: Vec<Millis>,
}

/// Where a frame of orders is. It is read only when a review gets there, as it can be large.
#[derive(Clone, Copy, PartialEq)]
pub struct OrdersFrame {
    at: Millis,
    file: usize,
    offset: u64,
}

#[derive(Default)]
pub struct Recording {
    files: Vec<File>,
    /// This list and those below are sorted by time.
    chunks: Vec<Chunk>,
    audit_view: Vec<(Millis, AuditView)>,
    orders: Vec<OrdersFrame>,
    pub alerts: Vec<(Millis, Alert)>,
    /// The times at which an alert or an operation was seen to change.
    pub marks: Vec<Millis>,
    /// Stretches of the file that had to be skipped.
    pub damaged: usize,
}

fn unpack<T: DeserializeOwned>(frame: &Frame) -> Option<T> {
    Parts::unpack(&frame.payload, &Parts::default()).and_then(|parts| parts.parse()).ok()
}

impl Recording {
    pub fn open(path: &Path) -> Result<Self> {
        let mut recording = Self::default();
        let newer = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
        for file in File::open(rotated_path(path)).into_iter().chain([newer]) {
            recording.index(&file).with_context(|| format!("cannot read {}", path.display()))?;
            recording.files.push(file);
        }
        ensure!(!recording.chunks.is_empty(), "{} is not a recording, or holds no snapshot yet", path.display());
        recording.chunks.merge_sort_by_key(|chunk| chunk.times[0]);
        recording.audit_view.merge_sort_by_key(|news| news.0);
        recording.orders.merge_sort_by_key(|frame| frame.at);
        recording.alerts.merge_sort_by_key(|change| change.0);
        let actions = recording.audit_view.iter().filter(|news| !news.1.operations.is_empty()).map(|news| news.0);
        let marks: BTreeSet<Millis> = actions.chain(recording.alerts.iter().map(|change| change.0)).collect_ordered();
        recording.marks = marks.into_iter().collect();
        Ok(recording)
    }

    fn index(&mut self, file: &File) -> Result<()> {
        // `sound_while` is the damage count when the last chunk began. Any further damage ends that chunk.
        let mut frames = Frames::new(file, 0)?;
        let mut sound_while = None;
        while let Some(frame) = frames.next()? {
            let version = frame.version;
            let at = frame.at;
            ensure!(version <= FORMAT_VERSION, "it has format {version}, which needs a later Stockroom");
            match (frame.kind, self.chunks.last_mut()) {
                (Some(Kind::Snapshot), _) if frame.nth == 0 => {
                    self.chunks.push(Chunk { file: self.files.len(), offset: frame.offset, times: vec![at] });
                    sound_while = Some(frames.damaged);
                }
                (Some(Kind::Snapshot), Some(chunk))
                    if sound_while == Some(frames.damaged) && usize::from(frame.nth) == chunk.times.len() =>
                {
                    chunk.times.push(at)
                }
                (Some(Kind::Snapshot), _) => sound_while = None,
                (Some(Kind::AuditView), _) => self.audit_view.extend(unpack(&frame).map(|audit_view| (at, audit_view))),
                (Some(Kind::Alerts), _) => {
                    self.alerts.extend(unpack::<Vec<Alert>>(&frame).into_iter().flatten().map(|alert| (at, alert)))
                }
                (Some(Kind::Orders), _) => {
                    self.orders.push(OrdersFrame { at, file: self.files.len(), offset: frame.offset })
                }
                (None, _) => {}
            }
        }
        self.damaged += frames.damaged;
        Ok(())
    }

    fn chunk_at(&self, at: Millis) -> usize {
        self.chunks.partition_point(|chunk| chunk.times[0] <= at).saturating_sub(1)
    }

    pub fn start(&self) -> Millis {
        self.chunks[0].times[0]
    }

    pub fn end(&self) -> Millis {
        self.at_or_before(Millis::MAX)
    }

    /// The time of the snapshot that was on screen then, or of the first.
    pub fn at_or_before(&self, at: Millis) -> Millis {
        let times = &self.chunks[self.chunk_at(at)].times;
        times[times.partition_point(|time| *time <= at).saturating_sub(1)]
    }

    pub fn after(&self, at: Millis) -> Option<Millis> {
        self.chunks[self.chunk_at(at)..].iter().flat_map(|chunk| &chunk.times).copied().find(|time| *time > at)
    }

    /// Visits the snapshots of a span, in order. Those that `wanted` declines by their time are not parsed.
    pub fn each(
        &self,
        (from, to): (Millis, Millis),
        mut wanted: impl FnMut(Millis) -> bool,
        mut visit: impl FnMut(Snapshot),
    ) -> Result<()> {
        for chunk in self.chunks[self.chunk_at(from)..].iter().take_while(|chunk| chunk.times[0] <= to) {
            let mut frames = Frames::new(&self.files[chunk.file], chunk.offset)?;
            let mut parts = Parts::default();
            let mut times = chunk.times.iter().copied().take_while(|at| *at <= to).peekable();
            while let Some(&at) = times.peek() {
                let frame = frames.next()?.context("the recording was cut while it was open")?;
                if frame.kind == Some(Kind::Snapshot) {
                    parts = Parts::unpack(&frame.payload, &parts)?;
                    if at >= from && wanted(at) {
                        visit(parts.parse()?);
                    }
                    times.next();
                }
            }
        }
        Ok(())
    }

    /// The audit view as it was then, with about as many operations and reports as `most` allows.
    fn gather(&self, at: Millis, most: (usize, usize)) -> Option<AuditView> {
        let earlier = &self.audit_view[..self.audit_view.partition_point(|news| news.0 <= at)];
        let mut operations = BTreeMap::new();
        let mut reports = BTreeMap::new();
        for (_, news) in earlier.iter().rev() {
            for operation in &news.operations {
                operations.entry(operation.seq).or_insert(operation);
            }
            reports.extend(news.reports.iter().map(|report| ((report.at, &report.sale), report)));
            if operations.len() >= most.0.saturating_mul(2) {
                break;
            }
        }
        let operations = operations.into_values().rev().take(most.0).map(Arc::clone).collect();
        let reports = reports.into_values().rev().take(most.1).map(Arc::clone).collect();
        Some(AuditView { operations, reports, ..earlier.last()?.1.clone() })
    }

    pub fn audit_view_at(&self, at: Millis) -> Option<AuditView> {
        self.gather(at, (AuditView::OPERATIONS, AuditView::REPORTS))
    }

    /// The latest frame of orders at that time. A recording of an earlier release has none.
    pub fn orders_frame(&self, at: Millis) -> Option<OrdersFrame> {
        self.orders[..self.orders.partition_point(|frame| frame.at <= at)].last().copied()
    }

    pub fn orders(&self, place: OrdersFrame) -> Result<OrderLists> {
        let frame = Frames::new(&self.files[place.file], place.offset)?.next()?;
        frame.as_ref().and_then(unpack).context("the recording was cut while it was open")
    }

    pub fn whole_audit_view(&self) -> AuditView {
        self.gather(Millis::MAX, (usize::MAX, usize::MAX)).unwrap_or_default()
    }

    pub fn checkpoints(&self) -> Vec<Checkpoint> {
        let heads: BTreeSet<&Checkpoint> = self.audit_view.iter().map(|news| &news.1.head).collect_ordered();
        heads.into_iter().cloned().collect()
    }
}
