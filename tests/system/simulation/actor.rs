//! A piece of the product's own work, which goes on one call to a store at a time and can be ended between any two.

use std::{
    future::poll_fn,
    sync::{Arc, Mutex},
    task::Poll,
    time::Duration,
};

use futures::{FutureExt, channel::oneshot, future::LocalBoxFuture};
use stockroom::internals::{Call, REFEREE};
use tokio::{runtime::Runtime, task::unconstrained, time::advance};

/// How far the clock moves when the chosen actor is asleep.
const TICK: Duration = Duration::from_millis(250);

type Permit = Box<dyn Send + Sync>;

#[derive(Default)]
struct Gate {
    waiting: Mutex<Vec<(Call, oneshot::Sender<Permit>)>>,
    /// Each call that is under way holds a clone.
    permit: Arc<()>,
}

impl Gate {
    fn is_busy(&self) -> bool {
        Arc::strong_count(&self.permit) > 1
    }

    /// A call made within another, as within a transaction, is part of that one.
    fn ask(&self, store: Call) -> oneshot::Receiver<Permit> {
        let (grant, granted) = oneshot::channel::<Permit>();
        if self.is_busy() {
            grant.send(Box::new(self.permit.clone())).ok();
        } else {
            self.waiting.lock().unwrap().push((store, grant));
        }
        granted
    }
}

/// A runtime whose timers move only when an actor is woken. Tokio leaves its clock alone while a blocking task runs.
pub fn frozen_runtime() -> (std::sync::mpsc::Sender<()>, Runtime) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().start_paused(true).build().unwrap();
    let (running, ended) = std::sync::mpsc::channel::<()>();
    runtime.spawn_blocking(move || ended.recv());
    (running, runtime)
}

pub struct Actor<T> {
    gate: Arc<Gate>,
    work: LocalBoxFuture<'static, T>,
    started: bool,
    pub is_frozen: bool,
}

impl<T> Actor<T> {
    pub fn new(work: impl Future<Output = T> + 'static) -> Self {
        let gate = Arc::<Gate>::default();
        let asking = gate.clone();
        let referee = move |store: Call| asking.ask(store).map(Result::unwrap).boxed();
        Self {
            gate,
            work: unconstrained(REFEREE.scope(Box::new(referee), work)).boxed_local(),
            started: false,
            is_frozen: false,
        }
    }

    /// Runs until nothing of it is under way.
    async fn settle(&mut self) -> Option<T> {
        poll_fn(|context| {
            // Combinators hand control back now and then with work left to do.
            for _ in 0..4 {
                if let Poll::Ready(result) = self.work.as_mut().poll(context) {
                    return Poll::Ready(Some(result));
                }
                if self.gate.is_busy() {
                    return Poll::Pending;
                }
            }
            Poll::Ready(None)
        })
        .await
    }

    /// Lets one of its waiting calls through. Returns where that went, and the result if the work has ended.
    pub async fn step(&mut self, choice: usize) -> (Option<Call>, Option<T>) {
        if !std::mem::replace(&mut self.started, true)
            && let Some(result) = self.settle().await
        {
            return (None, Some(result));
        }
        let chosen = {
            let mut waiting = self.gate.waiting.lock().unwrap();
            waiting.retain(|(_, grant)| !grant.is_canceled());
            choice.checked_rem(waiting.len()).map(|index| waiting.remove(index))
        };
        let Some((store, grant)) = chosen else {
            advance(TICK).await;
            return (None, self.settle().await);
        };
        grant.send(Box::new(self.gate.permit.clone())).ok();
        (Some(store), self.settle().await)
    }
}
