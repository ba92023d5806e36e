//! Reads and damages the stores with plain SQL and Redis commands. It shares no code with the product.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde_json::Value;
use sqlx::{AnyConnection, AssertSqlSafe, Row, any::AnyRow};

use crate::harness::{
    World, block,
    databases::{self, text},
};

const PARTS: [&str; 5] = ["state", "buyers", "journal", "applied", "unbooked"];
/// Puts the two times that a bucket keeps far ahead, so that they stand still, or at 0, so that they have passed.
const SET_TIMES: &str = "for _, field in ipairs({'wanted_at', 'held_until'}) do
    if (tonumber(redis.call('HGET', KEYS[1], field)) or 0) > 0 then redis.call('HSET', KEYS[1], field, ARGV[1]) end
end";
const FAR_AHEAD: i64 = 1 << 50;

#[derive(Debug, Clone)]
pub struct Journaled {
    pub id: String,
    /// Bucket, epoch and seq.
    pub position: [i64; 3],
    pub change: Value,
}

impl Journaled {
    pub fn read(payload: &[u8]) -> Option<Self> {
        let mut entry: Value = serde_json::from_slice(payload).ok()?;
        let position = ["bucket", "epoch", "seq"].map(|field| entry[field].as_i64().unwrap());
        Some(Self { id: entry["id"].as_str()?.into(), position, change: entry["change"].take() })
    }

    /// Each order's id, buyer and quantity.
    pub fn orders(&self) -> Vec<(String, String, i64)> {
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let orders = self.change["deduct"].as_array().into_iter().flatten();
        orders.map(|order| (text(&order[0]), text(&order[1]), order[2].as_i64().unwrap())).collect()
    }
}

#[derive(Debug, Default)]
pub struct Bucket {
    pub state: HashMap<String, i64>,
    pub journal: Vec<Journaled>,
}

#[derive(Debug, Clone)]
pub struct Order {
    pub buyer: String,
    pub quantity: i64,
    pub status: String,
    pub key: String,
    pub refund: String,
    pub credit: String,
}

impl Order {
    pub fn is_live(&self) -> bool {
        self.status == "unpaid" || self.status == "paid"
    }
}

#[derive(Debug)]
pub struct Credit {
    pub id: String,
    pub kind: String,
    pub cause: String,
    pub bucket: i64,
    pub epoch: i64,
    pub units: i64,
}

#[derive(Debug, Default)]
pub struct Rows {
    pub orders: BTreeMap<String, Order>,
    pub credits: Vec<Credit>,
    pub entries: HashSet<String>,
    /// By bucket, the units that left by a withdrawal or a transfer.
    pub given_up: HashMap<i64, i64>,
    pub epochs: Vec<i64>,
}

/// Every key of every bucket, as DUMP gives it.
pub type Backup = Vec<Option<Vec<u8>>>;

pub struct Witness {
    redis: redis::Connection,
    ledger: AnyConnection,
    buckets: i64,
}

pub fn key(bucket: i64, part: &str) -> String {
    format!("stockroom:{{drop:{bucket}}}:{part}")
}

impl Witness {
    pub fn new(world: &World, buckets: i64) -> Self {
        let redis = redis::Client::open(world.redis.url()).unwrap().get_connection().unwrap();
        Self { redis, ledger: databases::connect(&world.ledger).unwrap(), buckets }
    }

    pub fn sql(&mut self, statement: &str) {
        databases::execute(&mut self.ledger, statement);
    }

    fn select(&mut self, query: &str) -> Vec<AnyRow> {
        block(sqlx::query(AssertSqlSafe(query)).fetch_all(&mut self.ledger)).unwrap()
    }

    pub fn rows(&mut self) -> Rows {
        let mut rows = Rows::default();
        for row in
            self.select("SELECT order_id, buyer, quantity, status, order_key, refund, credit_id FROM stockroom_orders")
        {
            let [id, buyer, status, key, refund, credit] = [0, 1, 3, 4, 5, 6].map(|column| text(&row, column));
            let status = if refund.is_empty() { status } else { "refunded".into() };
            rows.orders.insert(id, Order { buyer, quantity: row.get(2), status, key, refund, credit });
        }
        for row in self.select("SELECT kind, cause, bucket, epoch, units, credit_id FROM stockroom_credits") {
            let kind = text(&row, 0);
            let cause = text(&row, 1);
            rows.credits.push(Credit {
                id: text(&row, 5),
                kind,
                cause,
                bucket: row.get(2),
                epoch: row.get(3),
                units: row.get(4),
            });
        }
        for row in self.select("SELECT entry_id, kind, bucket, booked FROM stockroom_movements") {
            rows.entries.insert(text(&row, 0));
            if ["withdraw", "transfer"].contains(&text(&row, 1).as_str()) {
                *rows.given_up.entry(row.get(2)).or_default() += row.get::<i64, _>(3);
            }
        }
        rows.epochs =
            self.select("SELECT epoch FROM stockroom_buckets ORDER BY bucket").iter().map(|row| row.get(0)).collect();
        rows
    }

    fn set_times(&mut self, to: i64) {
        for bucket in 0..self.buckets {
            redis::cmd("EVAL").arg(SET_TIMES).arg(1).arg(key(bucket, "state")).arg(to).exec(&mut self.redis).unwrap();
        }
    }

    /// Ends what waits on Redis's or the database's clock: holds, demand, and the pause before a credit is sent again.
    pub fn let_time_pass(&mut self) {
        self.set_times(0);
        self.sql("UPDATE stockroom_credits SET tried_at = 0 WHERE state = 'pending'");
    }

    pub fn buckets(&mut self) -> Vec<Bucket> {
        self.set_times(FAR_AHEAD);
        let read = |bucket: i64| {
            let mut both = redis::pipe();
            both.hgetall(key(bucket, "state")).xrange_all(key(bucket, "journal"));
            let (state, journal): (_, Vec<(String, HashMap<String, String>)>) = both.query(&mut self.redis).unwrap();
            let entry = |(_, fields): &(String, HashMap<String, String>)| Journaled::read(fields["entry"].as_bytes());
            Bucket { state, journal: journal.iter().filter_map(entry).collect() }
        };
        (0..self.buckets).map(read).collect()
    }

    fn keys(&self) -> Vec<String> {
        (0..self.buckets).flat_map(|bucket| PARTS.map(|part| key(bucket, part))).collect()
    }

    pub fn back_up(&mut self) -> Backup {
        self.keys().iter().map(|key| redis::cmd("DUMP").arg(key).query(&mut self.redis).unwrap()).collect()
    }

    pub fn roll_back(&mut self, backup: &Backup) {
        redis::cmd("DEL").arg(self.keys()).exec(&mut self.redis).unwrap();
        for (key, dump) in self.keys().iter().zip(backup).filter(|pair| pair.1.is_some()) {
            redis::cmd("RESTORE").arg(key).arg(0).arg(dump).exec(&mut self.redis).unwrap();
        }
    }

    pub fn wipe(&mut self, bucket: i64) {
        redis::cmd("DEL").arg(&PARTS.map(|part| key(bucket, part))).exec(&mut self.redis).unwrap();
    }
}
