//! The lines for payments, cancellations and refunds. Whatever queues up during a commit goes together in the next.

use std::{collections::VecDeque, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::reply::Reply;
use crate::{
    domain::text::language::phrase,
    domain::{
        ids::OrderId,
        no_answer::NoAnswer,
        stock::{order::Order, settlement::Settlement},
    },
    ledger::Settled,
    pipeline::{routine::Trouble, sale_cache::SaleCache},
    sql::CHUNK,
    stores::NativeStores,
};

/// A sale keeps to one, as its buckets' locks would put two in turn anyway.
const LINES: usize = 4;
/// With so many waiting, a second batch reads its orders while the first commits.
const SECOND_BATCH_FROM: usize = 64;
const LONGEST_LINE: usize = 16_384;

struct Waiting {
    order: OrderId,
    how: Settlement,
    answer: oneshot::Sender<Option<Order>>,
}

#[derive(Default)]
struct Line {
    waiting: VecDeque<Waiting>,
    /// Batches under way.
    moving: usize,
}

pub struct Desk {
    stores: NativeStores,
    sale_cache: Arc<SaleCache>,
    lines: [Mutex<Line>; LINES],
    trouble: Mutex<Trouble>,
}

impl Desk {
    pub fn new(stores: &NativeStores, sale_cache: &Arc<SaleCache>) -> Self {
        Self {
            stores: stores.clone(),
            sale_cache: sale_cache.clone(),
            lines: Default::default(),
            trouble: Mutex::new(Trouble::new(phrase!("settling orders"))),
        }
    }

    /// The order once its step is committed, or `None` if the ledger lacks it.
    pub async fn join(self: &Arc<Self>, order: &OrderId, how: Settlement) -> Result<Option<Order>, Reply> {
        let place = order.origin().map_or(0, |(sale, _)| sale as usize % LINES);
        let (answer, answered) = oneshot::channel();
        {
            let mut line = self.lines[place].lock();
            if line.waiting.len() >= LONGEST_LINE {
                return Err(Reply::Unavailable("too many requests are waiting for the ledger"));
            }
            line.waiting.push_back(Waiting { order: order.clone(), how, answer });
            if line.moving == 0 || (line.moving == 1 && line.waiting.len() >= SECOND_BATCH_FROM) {
                line.moving += 1;
                tokio::spawn(self.clone().advance(place));
            }
        }
        answered.await.map_err(|_| Reply::LEDGER_DOWN)
    }

    fn next_batch(&self, place: usize) -> Option<Vec<Waiting>> {
        let mut line = self.lines[place].lock();
        let size = line.waiting.len().min(CHUNK);
        // Beside another batch, a few requests are not worth a transaction. That one's task takes them next.
        let goes_on = size >= if line.moving > 1 { SECOND_BATCH_FROM } else { 1 };
        line.moving -= usize::from(!goes_on);
        goes_on.then(|| line.waiting.drain(..size).collect())
    }

    async fn advance(self: Arc<Self>, place: usize) {
        while let Some(batch) = self.next_batch(place) {
            let requests: Vec<(&str, Settlement)> = batch.iter().map(|one| (one.order.as_str(), one.how)).collect();
            let settled = self.stores.witnessed(self.stores.ledger.settle(&requests)).await;
            let is_silent = settled.as_ref().is_err_and(|error| error.is::<NoAnswer>());
            match self.trouble.lock().note(settled) {
                // Apart, so that a slow Redis holds up no other batch.
                Some(settled) => drop(tokio::spawn(self.clone().answer(batch, settled))),
                // Those behind have waited as long, and fail now rather than one timeout after another.
                None if is_silent => self.lines[place].lock().waiting.clear(),
                None => {}
            }
        }
    }

    async fn answer(self: Arc<Self>, batch: Vec<Waiting>, settled: Settled) {
        self.pass_on(&settled).await;
        batch.into_iter().zip(settled.orders).for_each(|(waiting, order)| drop(waiting.answer.send(order)));
    }

    /// So that a buyer can order again at once. What fails here, the keeper delivers.
    pub async fn pass_on(&self, settled: &Settled) {
        settled.sales.iter().for_each(|sale| self.stores.arbiter.announce(sale));
        if !settled.credits.is_empty() {
            self.stores.arbiter.credit(&settled.credits).await.ok();
            settled.credits.iter().for_each(|credit| self.sale_cache.touch(&credit.key));
        }
    }
}
