//! The log of a command that runs until it is stopped. A thread of its own writes it, so a full disk or a reader that
//! has stalled loses lines, and never holds up the work.

use std::{
    fs::File,
    io::{self, Write},
    os::fd::AsFd,
    sync::{
        OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
        mpsc::{Receiver, Sender, SyncSender, channel, sync_channel},
    },
    time::Duration,
};

use tracing_subscriber::{filter::Targets, fmt, prelude::*};

use crate::domain::text::harmless;

const LINES_WAITING: usize = 4_096;
const LAST_LINES_WITHIN: Duration = Duration::from_millis(300);

enum Item {
    Line(String),
    /// Its sender is dropped once every earlier line has been written.
    Flush(Sender<()>),
}

static QUEUE: OnceLock<SyncSender<Item>> = OnceLock::new();
static LINES_LOST: AtomicU64 = AtomicU64::new(0);

/// The formatter writes each event to this in one call.
struct Queued;

impl Write for Queued {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let line = harmless(String::from_utf8_lossy(event).trim_end()) + "\n";
        if QUEUE.get().is_some_and(|queue| queue.try_send(Item::Line(line)).is_err()) {
            LINES_LOST.fetch_add(1, Relaxed);
        }
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn write_lines(items: Receiver<Item>, mut out: File) {
    for item in items {
        match item {
            Item::Flush(done) => drop(done),
            Item::Line(line) => {
                let lost = LINES_LOST.swap(0, Relaxed);
                let note =
                    if lost > 0 { format!("Log lines that could not be written: {lost}.\n") } else { String::new() };
                if out.write_all((note + &line).as_bytes()).is_err() {
                    LINES_LOST.fetch_add(lost + 1, Relaxed);
                }
            }
        }
    }
}

pub fn to_stderr() {
    // The thread gets its own descriptor, so that it never blocks while it holds the lock on `stderr()`.
    let Ok(out) = io::stderr().as_fd().try_clone_to_owned() else { return };
    let (queue, items) = sync_channel(LINES_WAITING);
    QUEUE.get_or_init(|| queue);
    std::thread::spawn(move || write_lines(items, out.into()));
    // The client libraries' debug output can hold credentials, so only this crate's level can be raised.
    let level =
        std::env::var("STOCKROOM_LOG").ok().and_then(|level| level.parse().ok()).unwrap_or(tracing::Level::INFO);
    let lines = fmt::layer().with_target(false).with_writer(|| Queued);
    tracing_subscriber::registry().with(Targets::new().with_target("stockroom", level)).with(lines).init();
}

/// Gives the waiting lines a moment to be written.
pub fn flush() {
    let (done, finished) = channel();
    if QUEUE.get().is_some_and(|queue| queue.try_send(Item::Flush(done)).is_ok()) {
        finished.recv_timeout(LAST_LINES_WITHIN).ok();
    }
}
