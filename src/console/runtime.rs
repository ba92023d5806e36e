//! The event loop, and the effects, each on a task of its own so that no store can hold up a key.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use futures::future::BoxFuture;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::{Notify, mpsc},
    task::JoinSet,
    time::timeout,
};

use super::{
    appearance::Appearance,
    commands::Fault,
    messages::{Effect, Event, Fetched},
    state::{Session, State},
    terminal::{self, Terminal},
    update::update,
    view,
};
use crate::{actions::Desk, domain::ids::SaleId, observe::Observer, stores::Stores, trace};

const AUDIT_ROWS: u32 = 1_000;
const REPORTS: u32 = 100;
const SET_ASIDE_ROWS: u32 = 50;

pub struct DemoControls {
    /// What the demo runs on.
    pub banner: String,
    pub inject: Arc<dyn Fn(Fault, SaleId) -> BoxFuture<'static, Result<String>> + Send + Sync>,
}

fn fetched<T>(result: Result<T>) -> Fetched<T> {
    result.map_err(|error| format!("{error:#}"))
}

async fn perform(effect: Effect, desk: Desk, events: mpsc::Sender<Event>) {
    let stores = &desk.stores;
    let event = match effect {
        Effect::Plan(request, op) => Event::Planned(op.clone(), fetched(desk.plan(request, op).await.map(Box::new))),
        Effect::Run(planned, reason) => {
            let progress = |step: String| drop(events.try_send(Event::Progress(planned.op.clone(), step)));
            Event::Finished(planned.op.clone(), fetched(desk.run(&planned, &reason, &progress).await))
        }
        Effect::Trace(sale, wanted) => Event::Traced(fetched(trace::find(stores, &sale, &wanted).await.map(Box::new))),
        Effect::ReadJournal(key, epoch, after) => {
            let page = stores.arbiter.journal_page(&key, epoch, after).await;
            Event::Journal(key, fetched(page.map(|page| page.iter().rev().filter_map(|entry| entry.entry()).collect())))
        }
        Effect::ReadSetAside => {
            Event::SetAside(stores.ledger.waiting_messages(None, SET_ASIDE_ROWS).await.unwrap_or_default())
        }
        Effect::Verify => Event::Verified(fetched(stores.audit.verify().await)),
        Effect::Inject(..) | Effect::Bell | Effect::Suspend | Effect::Quit => return,
    };
    events.send(event).await.ok();
}

/// Reads the audit log and the reports again whenever the log has grown.
async fn follow_records(stores: Stores, hurry: Arc<Notify>, events: mpsc::Sender<Event>) {
    let mut shown = None;
    loop {
        let read = async {
            let head = Some(stores.audit.head().await?);
            if head != shown {
                let mut operations = stores.audit.list(Some(AUDIT_ROWS)).await?;
                operations.reverse();
                events.send(Event::Records(operations, stores.ledger.reports(None, REPORTS).await?)).await.ok();
            }
            anyhow::Ok(head)
        };
        shown = read.await.unwrap_or(shown);
        timeout(Duration::from_secs(1), hurry.notified()).await.ok();
    }
}

fn forward_signals(tasks: &mut JoinSet<()>, events: &mpsc::Sender<Event>) -> Result<()> {
    let stop = SignalKind::from_raw(rustix::process::Signal::TSTP.as_raw());
    for kind in [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::hangup(), SignalKind::quit(), stop] {
        let (mut signal, events) = (signal(kind)?, events.clone());
        tasks.spawn(async move {
            while signal.recv().await.is_some() {
                events.send(if kind == stop { Event::Suspend } else { Event::Quit }).await.ok();
            }
        });
    }
    Ok(())
}

pub async fn run(desk: Desk, appearance: Appearance, demo: Option<DemoControls>) -> Result<()> {
    terminal::require_terminal()?;
    let (config, (events, mut inbox)) = (desk.stores.config.clone(), mpsc::channel::<Event>(1_024));
    let session = Session {
        environment: config.environment.name.clone(),
        confirmation_word: config.environment.confirmation_word().map(Into::into),
        operator: desk.operator.clone(),
        read_only: desk.read_only,
        demo: demo.as_ref().map(|demo| demo.banner.clone()),
    };
    let (mut tasks, records_due) = (JoinSet::new(), Arc::new(Notify::new()));
    forward_signals(&mut tasks, &events)?;
    tasks.spawn(follow_records(desk.stores.clone(), records_due.clone(), events.clone()));
    let mut observer = Observer::start(&desk.stores, config.console.refresh);
    let mut terminal = Terminal::take(appearance.mouse)?;
    let mut state = State::new(appearance, session, observer.snapshots.borrow().clone());
    terminal::forward_input(&events);
    loop {
        let mut targets = Vec::new();
        terminal.draw(|frame| targets = view::draw(frame, &state))?;
        state.targets = targets;
        let first = tokio::select! {
            Some(event) = inbox.recv() => event,
            Ok(()) = observer.snapshots.changed() => Event::Snapshot(observer.snapshots.borrow_and_update().clone()),
        };
        // Whatever else has queued up shares the next frame.
        for event in std::iter::once(first).chain(std::iter::from_fn(|| inbox.try_recv().ok()).take(256)) {
            if matches!(event, Event::Finished(..)) {
                observer.hurry();
                records_due.notify_one();
            }
            for effect in update(&mut state, event) {
                match (effect, &demo) {
                    (Effect::Quit, _) => return Ok(()),
                    (Effect::Suspend, _) => terminal.suspend()?,
                    (Effect::Bell, _) => terminal.ring(),
                    (Effect::Inject(fault, sale), Some(demo)) => {
                        let (injected, events) = ((demo.inject)(fault, sale), events.clone());
                        tasks.spawn(async move {
                            drop(events.send(Event::Notice(fetched(injected.await).unwrap_or_else(|e| e))).await)
                        });
                    }
                    (effect, _) => drop(tasks.spawn(perform(effect, desk.clone(), events.clone()))),
                }
            }
        }
        while tasks.try_join_next().is_some() {}
    }
}
