//! Follows which sales stir, so that polling costs what the activity does. Redis tells of orders and payments, and the
//! audit log of actions. What neither tells of, such as an edit by hand, is found when the sale's turn comes.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use anyhow::Result;
use parking_lot::Mutex;

use crate::{
    arbiter::ActivityCursor,
    audit::Audit,
    domain::{
        ids::SaleId,
        no_answer::NoAnswer,
        rota::{Due, Rota},
    },
    stores::NativeStores,
};

const SURPRISED_EVERY: Duration = Duration::from_secs(5);

pub struct Attention {
    pub ledger: Mutex<Rota>,
    pub redis: Mutex<Rota>,
    activity: Mutex<Option<ActivityCursor>>,
    log_read_to: Mutex<Option<i64>>,
    surprised_at: Mutex<Option<Instant>>,
}

impl Attention {
    pub fn new(turns_per_poll: usize) -> Self {
        let rota = || Mutex::new(Rota::new(turns_per_poll));
        Self {
            ledger: rota(),
            redis: rota(),
            activity: Mutex::default(),
            log_read_to: Mutex::default(),
            surprised_at: Mutex::default(),
        }
    }

    pub fn wake<'a>(&self, sales: impl IntoIterator<Item = &'a SaleId>) {
        let now = Instant::now();
        for sale in sales {
            self.ledger.lock().wake(sale, now);
            self.redis.lock().wake(sale, now);
        }
    }

    pub fn wake_all(&self) {
        self.ledger.lock().wake_all();
        self.redis.lock().wake_all();
    }

    /// A sleeping sale has changed unannounced, so others may have.
    pub fn be_surprised(&self) {
        let mut at = self.surprised_at.lock();
        if at.is_none_or(|at| at.elapsed() >= SURPRISED_EVERY) {
            *at = Some(Instant::now());
            self.wake_all();
        }
    }

    /// `None` stands for all.
    fn hear(&self, sales: Option<&Vec<SaleId>>) {
        sales.map_or_else(|| self.wake_all(), |sales| self.wake(sales));
    }

    /// While Redis cannot tell, every sale counts as stirring. A broken stream alone fails no poll.
    pub async fn due_in_redis<T>(
        &self,
        stores: &NativeStores,
        known: &BTreeMap<SaleId, T>,
        is_closed: impl Fn(&T) -> bool,
    ) -> Result<Due> {
        let cursor = self.activity.lock().take();
        match stores.arbiter.activity(cursor).await {
            Ok((cursor, sales)) => {
                *self.activity.lock() = Some(cursor);
                self.hear(sales.as_ref());
            }
            Err(error) => {
                self.wake_all();
                if error.is::<NoAnswer>() {
                    return Err(error);
                }
            }
        }
        Ok(self.redis.lock().begin(known, is_closed, Instant::now()))
    }

    /// With whether the audit log has grown.
    pub async fn due_in_ledger<T>(
        &self,
        stores: &NativeStores,
        known: &BTreeMap<SaleId, T>,
        is_closed: impl Fn(&T) -> bool,
    ) -> Result<(Due, bool)> {
        let read_to = self.log_read_to.lock().take();
        let (head, sales) = Audit { database: stores.ledger.database.clone() }.sales_named_after(read_to).await?;
        *self.log_read_to.lock() = Some(head);
        self.hear(sales.as_ref());
        Ok((self.ledger.lock().begin(known, is_closed, Instant::now()), read_to != Some(head)))
    }
}
