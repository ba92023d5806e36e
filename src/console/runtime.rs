//! The event loop. Each effect runs on its own task, so that a slow store cannot delay a key press.

use std::{path::PathBuf, sync::Arc};

use anyhow::Result;
use futures::{FutureExt, future::BoxFuture};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::{mpsc, watch},
    task::JoinSet,
};

use super::{
    appearance::Appearance,
    commands::Fault,
    messages::{Effect, Event, Fetched},
    order_table::Listing,
    state::{Session, State},
    terminal::{self, Terminal},
    update::update,
    view,
};
use crate::{
    actions::{Actor, Instruction, Planned, Step, verify_audit},
    domain::{
        accountability::team::Team,
        ids::{OpId, SaleId},
        stock::open_order::OrderLists,
    },
    records::{
        audit::{AuditView, Author},
        recorder::{Moment, Recorder},
    },
    system::observer::{Observer, Wanted},
};

const SET_ASIDE_ROWS: u32 = 50;

pub struct DemoControls {
    /// Names the services that the demo runs on.
    pub banner: String,
    pub inject: Arc<dyn Fn(Fault, SaleId) -> BoxFuture<'static, Result<String>> + Send + Sync>,
}

fn fetched<T>(result: Result<T>) -> Fetched<T> {
    result.map_err(|error| format!("{error:#}"))
}

async fn plan(actor: &Actor, mut instruction: Instruction, op: OpId) -> Result<Planned> {
    if let Instruction::Action(request) = &mut instruction {
        request.find_sales(&actor.stores).await?;
    }
    let op = actor.unfinished(&instruction).await.unwrap_or(op);
    actor.plan(instruction, op).await
}

async fn perform(effect: Effect, actor: Actor, events: mpsc::Sender<Event>) {
    let stores = &actor.stores;
    let event = match effect {
        Effect::Plan(request, op) => Event::Planned(op.clone(), fetched(plan(&actor, request, op).await.map(Box::new))),
        Effect::Run(planned, consent) => {
            let progress = |step: Step| drop(events.try_send(Event::Progress(planned.op.clone(), step)));
            Event::Finished(planned.op.clone(), fetched(actor.run(&planned, &consent, &progress).await))
        }
        Effect::Trace(sale, wanted) => Event::Traced(fetched(stores.system.trace(&sale, &wanted).await.map(Box::new))),
        Effect::ReadJournal(key, epoch, after) => {
            let page = async { stores.native("journal")?.redis.journal_page(&key, epoch, after).await }.await;
            Event::Journal(key, fetched(page.map(|page| page.iter().rev().filter_map(|entry| entry.entry()).collect())))
        }
        Effect::ReadSetAside => {
            let waiting = async { stores.native("set-aside")?.ledger.waiting_messages(None, SET_ASIDE_ROWS).await };
            let Ok(messages) = waiting.await else { return };
            Event::SetAside(messages)
        }
        Effect::ReadMessage(order) => {
            Event::Message(order.name().into(), fetched(stores.system.message_body(&order).await))
        }
        Effect::Verify => Event::Verified(fetched(verify_audit(stores, &[]).await)),
        Effect::FollowOrders(_)
        | Effect::Inject(..)
        | Effect::Seek(_)
        | Effect::Bell
        | Effect::Suspend
        | Effect::Quit => return,
    };
    events.send(event).await.ok();
}

/// Passes on each new list of the sale on screen. It is made searchable here, where no key waits for that.
async fn forward_orders(
    mut wanted: watch::Receiver<Wanted>,
    mut lists: watch::Receiver<Arc<OrderLists>>,
    events: mpsc::Sender<Event>,
) {
    let mut sent = None;
    loop {
        let shown = wanted.borrow_and_update().shown.clone();
        let found = shown.as_ref().and_then(|sale| lists.borrow_and_update().get(sale).cloned());
        let latest = shown
            .clone()
            .zip(found.as_ref().map(|found| found.listed_at))
            .zip(found.as_ref().map(|found| found.unread.clone()));
        if let Some((sale, found)) = shown.zip(found).filter(|_| latest != sent) {
            events.send(Event::Orders(sale, Ok(Listing::new(found).into()))).await.ok();
        }
        sent = latest;
        tokio::select! {
            Ok(()) = wanted.changed() => {}
            Ok(()) = lists.changed() => {}
            else => return,
        }
    }
}

async fn identify(actor: Actor, audit_view: Arc<AuditView>, events: mpsc::Sender<Event>) {
    let event = match actor.author(&audit_view.team, None).await {
        Ok(author) => Event::Operator(author.name),
        Err(error) => Event::Notice(format!("{error:#}")),
    };
    events.send(event).await.ok();
}

pub(super) fn paint(terminal: &mut Terminal, state: &mut State) -> Result<()> {
    let mut targets = Vec::new();
    terminal.draw(|frame| targets = view::draw(frame, state))?;
    state.targets = targets;
    Ok(())
}

pub(super) fn forward_signals(tasks: &mut JoinSet<()>, events: &mpsc::Sender<Event>) -> Result<()> {
    let stop = SignalKind::from_raw(rustix::process::Signal::TSTP.as_raw());
    for kind in [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::hangup(), SignalKind::quit(), stop] {
        let mut signal = signal(kind)?;
        let events = events.clone();
        tasks.spawn(
            async move {
                while signal.recv().await.is_some() {
                    events.send(if kind == stop { Event::Suspend } else { Event::Quit }).await.ok();
                }
            }
            .boxed(),
        );
    }
    Ok(())
}

pub async fn run(
    actor: Actor,
    appearance: Appearance,
    recording: Option<PathBuf>,
    demo: Option<DemoControls>,
) -> Result<()> {
    terminal::require_terminal()?;
    let config = actor.stores.config.clone();
    let (events, mut inbox) = mpsc::channel::<Event>(1_024);
    let session = Session {
        environment: config.environment.name.clone(),
        confirmation_word: config.environment.confirmation_word().map(Into::into),
        operator: Author::login(&Team::default()).name,
        read_only: actor.read_only,
        demo: demo.as_ref().map(|demo| demo.banner.clone()),
    };
    let mut tasks = JoinSet::new();
    forward_signals(&mut tasks, &events)?;
    let mut observer = Observer::for_console(&actor.stores);
    let mut audit_view = observer.follow_audit_view(&actor.stores);
    let mut latest_audit_view = None;
    let (ask_for_orders, orders) = observer.follow_orders(&actor.stores);
    tasks.spawn(forward_orders(ask_for_orders.subscribe(), orders.clone(), events.clone()).boxed());
    if !actor.read_only {
        observer.keep_alerts(&actor.stores);
    }
    let recorder = recording.map(|path| Recorder::start(path, config.recorder.keep.as_u64())).transpose();
    let mut terminal = Terminal::take(appearance.mouse)?;
    let mut state = State::new(appearance, session, observer.snapshots.borrow().clone());
    terminal::forward_input(&events);
    loop {
        paint(&mut terminal, &mut state)?;
        let first = tokio::select! {
            Some(event) = inbox.recv() => event,
            Ok(()) = observer.snapshots.changed() => {
                let snapshot = observer.snapshots.borrow_and_update().clone();
                let on = recorder.as_ref().ok().and_then(Option::as_ref);
                let is_recording = on.is_some_and(|recorder| !recorder.is_standby());
                ask_for_orders.send_if_modified(|asked| std::mem::replace(&mut asked.is_recording, is_recording) != is_recording);
                let moment = Moment { snapshot: snapshot.clone(), audit_view: latest_audit_view.clone(), orders: orders.borrow().clone() };
                // A recording error, such as a full disk, is shown but must not stop the console.
                let failure = recorder.as_ref().err().map(|error| format!("{error:#}"));
                state.note_recorder(on.and_then(|recorder| recorder.record(moment)).or(failure));
                Event::Snapshot(snapshot)
            }
            Ok(()) = audit_view.changed() => {
                let newer = latest_audit_view.insert(audit_view.borrow_and_update().clone().unwrap_or_default()).clone();
                if newer.team.members != state.audit_view.team.members {
                    tasks.spawn(identify(actor.clone(), newer.clone(), events.clone()).boxed());
                }
                Event::AuditView(newer)
            }
        };
        // Handle the other queued events too before drawing the next frame.
        for event in std::iter::once(first).chain(std::iter::from_fn(|| inbox.try_recv().ok()).take(256)) {
            if matches!(event, Event::Finished(..)) {
                observer.hurry();
            }
            for effect in update(&mut state, event) {
                match (effect, &demo) {
                    (Effect::Quit, _) => return Ok(()),
                    (Effect::Suspend, _) => terminal.suspend()?,
                    (Effect::Bell, _) => terminal.ring(),
                    (Effect::FollowOrders(sale), _) => ask_for_orders.send_modify(|asked| asked.shown = sale),
                    (Effect::Inject(fault, sale), Some(demo)) => {
                        let injected = (demo.inject)(fault, sale);
                        let events = events.clone();
                        tasks.spawn(
                            async move {
                                drop(events.send(Event::Notice(fetched(injected.await).unwrap_or_else(|e| e))).await)
                            }
                            .boxed(),
                        );
                    }
                    (effect, _) => drop(tasks.spawn(perform(effect, actor.clone(), events.clone()).boxed())),
                }
            }
        }
        while tasks.try_join_next().is_some() {}
    }
}
