//! Everything that the console shows.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Instant,
};

use chrono::{DateTime, Utc};
use ratatui::layout::Rect;
use tui_input::Input;

use super::{
    appearance::Appearance,
    commands::{Command, Screen},
    dialog::Dialog,
    history::History,
    messages::Fetched,
    order_table::OrderTable,
    playback::Playback,
};
use crate::{
    console::messages::Effect,
    domain::{
        Millis,
        drift::finding::Report,
        ids::{BucketKey, SaleId},
        snapshot::Snapshot,
        stock::{entry::Entry, open_order::OpenOrder},
        trace::Trace,
    },
    native::ledger::SetAside,
    records::audit::{AuditView, Operation, Verification},
};

pub const WINDOWS: [Millis; 5] = [30_000, 120_000, 300_000, 900_000, 3_600_000];

/// The operator and the environment of this console session.
#[derive(Default)]
pub struct Session {
    pub environment: Option<String>,
    /// The word that must be typed to confirm an action. It is set in production.
    pub confirmation_word: Option<String>,
    pub operator: String,
    pub read_only: bool,
    /// Names the services that the demo runs on. It is set only in the demo.
    pub demo: Option<String>,
}

#[derive(Default)]
pub enum Overlay {
    #[default]
    None,
    /// Holds the number of lines scrolled past.
    Help(usize),
    /// Holds the typed text and the index of the selected match.
    Palette(Input, usize),
    Filter(Input),
    GoTo(Input),
    Find(Input, Search),
    Dialog(Box<Dialog>),
    Evidence(Box<Inspected>),
}

/// An order as it was when its evidence was opened.
pub struct Inspected {
    pub order: OpenOrder,
    pub accepted_at: DateTime<Utc>,
    /// It is `None` while the message is being read.
    pub body: Option<Fetched<Option<String>>>,
    pub scrolled: usize,
}

pub enum Search {
    Typing,
    Running,
    Done(Fetched<Box<Trace>>),
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, strum::VariantArray)]
pub enum Sort {
    #[default]
    Number,
    Emptiest,
    Fullest,
    InFlight,
    Worst,
}

/// What a click lands on.
#[derive(Debug, Clone)]
pub enum Target {
    Command(Command),
    Row(Screen, String),
    Run(usize),
    /// An index into the orders that are shown.
    Order(usize),
}

pub struct State {
    pub appearance: Appearance,
    pub session: Session,
    pub live: Arc<Snapshot>,
    pub frozen: Option<(Arc<Snapshot>, History)>,
    pub history: History,
    pub screen: Screen,
    pub overlay: Overlay,
    /// Each screen's selected row, stored by key so that the selection follows the row when rows move.
    pub chosen: HashMap<Screen, String>,
    pub filters: HashMap<Screen, String>,
    /// The sales that an action on many sales applies to.
    pub marked: BTreeSet<SaleId>,
    /// Until the first sales arrive or a key is pressed, the console may still choose the screen.
    pub is_opening: bool,
    pub sort: Sort,
    /// An index into `WINDOWS`.
    pub window: usize,
    /// An index into `reports`.
    pub run: usize,
    pub audit_view: Arc<AuditView>,
    /// The audit view's reports, plus any that was not stored.
    pub reports: Vec<Arc<Report>>,
    /// This is set only while reviewing a recording.
    pub playback: Option<Playback>,
    pub recorder_trouble: Option<String>,
    pub set_aside: Vec<SetAside>,
    pub orders: OrderTable,
    /// The sale whose orders the observer has been asked for.
    pub followed: Option<SaleId>,
    pub journal: Option<(BucketKey, Fetched<Vec<Entry>>)>,
    pub reading_journal: bool,
    pub chain: Option<Fetched<Verification>>,
    /// When the last verification ended. `Millis::MAX` while one runs.
    pub verified_at: Option<Millis>,
    /// The current notice, and the time when it was raised.
    pub notice: Option<(String, Millis)>,
    pub targets: Vec<(Rect, Target)>,
    pub last_key_at: Option<Instant>,
}

impl State {
    pub fn new(appearance: Appearance, session: Session, live: Arc<Snapshot>) -> Self {
        Self {
            appearance,
            session,
            live,
            frozen: None,
            history: History::default(),
            screen: Screen::Overview,
            overlay: Overlay::None,
            chosen: HashMap::new(),
            filters: HashMap::new(),
            marked: BTreeSet::new(),
            is_opening: true,
            sort: Sort::default(),
            window: 1,
            run: 0,
            audit_view: Arc::default(),
            playback: None,
            recorder_trouble: None,
            reports: Vec::new(),
            set_aside: Vec::new(),
            orders: OrderTable::default(),
            followed: None,
            journal: None,
            reading_journal: false,
            chain: None,
            verified_at: None,
            notice: None,
            targets: Vec::new(),
            last_key_at: None,
        }
    }

    pub fn snapshot(&self) -> &Snapshot {
        self.frozen.as_ref().map_or(&self.live, |frozen| &frozen.0)
    }

    /// Returns the history up to the snapshot on screen.
    pub fn past(&self) -> &History {
        self.frozen.as_ref().map_or(&self.history, |frozen| &frozen.1)
    }

    /// Newest first.
    pub fn operations(&self) -> impl Iterator<Item = &Operation> {
        self.audit_view.operations.iter().map(AsRef::as_ref)
    }

    pub fn now(&self) -> Millis {
        self.snapshot().taken_at.timestamp_millis()
    }

    /// Verifies the audit log unless that was done recently. It reads the whole log, so not every visit should start one.
    pub fn verify(&mut self, unless_within: Millis) -> Option<Effect> {
        let is_due =
            self.verified_at.is_none_or(|at| self.live.taken_at.timestamp_millis().saturating_sub(at) >= unless_within);
        is_due.then(|| self.verified_at = Some(Millis::MAX)).map(|()| Effect::Verify)
    }

    pub fn notify(&mut self, notice: String) {
        self.notice = Some((notice, self.live.taken_at.timestamp_millis()));
    }

    pub fn note_recorder(&mut self, trouble: Option<String>) {
        if let Some(news) = trouble.clone().filter(|_| trouble != self.recorder_trouble) {
            self.notify(news);
        }
        self.recorder_trouble = trouble;
    }

    pub fn choose_sale(&mut self, sale: &SaleId) {
        self.chosen.insert(Screen::Overview, sale.to_string());
    }
}
