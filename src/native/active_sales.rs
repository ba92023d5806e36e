//! Tracks which sales are active, so that the cost of polling follows activity. Redis reports orders and payments, and
//! the audit log reports actions. Other changes, such as manual edits, are found when the idle sale is next polled.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use anyhow::Result;
use parking_lot::Mutex;

use crate::{
    domain::{
        ids::SaleId,
        no_answer::NoAnswer,
        poll_schedule::{Due, PollSchedule},
    },
    native::{NativeStores, redis::ActivityCursor},
};

const READ_ALL_AT_MOST_EVERY: Duration = Duration::from_secs(5);

pub struct ActiveSales {
    pub ledger: Mutex<PollSchedule>,
    pub redis: Mutex<PollSchedule>,
    activity: Mutex<Option<ActivityCursor>>,
    log_read_to: Mutex<Option<i64>>,
    unannounced_change_at: Mutex<Option<Instant>>,
}

impl ActiveSales {
    pub fn new(turns_per_poll: usize) -> Self {
        let schedule = || Mutex::new(PollSchedule::new(turns_per_poll));
        Self {
            ledger: schedule(),
            redis: schedule(),
            activity: Mutex::default(),
            log_read_to: Mutex::default(),
            unannounced_change_at: Mutex::default(),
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

    /// An idle sale changed without an announcement. Others may have too, so this schedules all sales to be read.
    pub fn note_unannounced_change(&self) {
        let mut at = self.unannounced_change_at.lock();
        if at.is_none_or(|at| at.elapsed() >= READ_ALL_AT_MOST_EVERY) {
            *at = Some(Instant::now());
            self.wake_all();
        }
    }

    /// Marks these sales as active, or all sales if given `None`.
    fn wake_named(&self, sales: Option<&Vec<SaleId>>) {
        sales.map_or_else(|| self.wake_all(), |sales| self.wake(sales));
    }

    /// Returns the sales to poll in Redis: all if the activity stream cannot be read. Fails only on `NoAnswer`.
    pub async fn due_in_redis<T>(
        &self,
        stores: &NativeStores,
        known: &BTreeMap<SaleId, T>,
        is_closed: impl Fn(&T) -> bool,
    ) -> Result<Due> {
        let cursor = self.activity.lock().take();
        match stores.redis.activity(cursor).await {
            Ok((cursor, sales)) => {
                *self.activity.lock() = Some(cursor);
                self.wake_named(sales.as_ref());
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

    /// Returns the sales to poll in the ledger, and whether the audit log has grown.
    pub async fn due_in_ledger<T>(
        &self,
        stores: &NativeStores,
        known: &BTreeMap<SaleId, T>,
        is_closed: impl Fn(&T) -> bool,
    ) -> Result<(Due, bool)> {
        let read_to = self.log_read_to.lock().take();
        let (head, sales) = stores.audit().sales_named_after(read_to).await?;
        *self.log_read_to.lock() = Some(head);
        self.wake_named(sales.as_ref());
        Ok((self.ledger.lock().begin(known, is_closed, Instant::now()), read_to != Some(head)))
    }
}
