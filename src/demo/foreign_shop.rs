//! Somebody else's shop, for Stockroom to attach to: a Lua script, a Redis Stream, and a consumer that can fail.

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, AtomicI64, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Result, bail};
use futures::FutureExt;
use parking_lot::Mutex;
use redis::{Script, Value, cmd};

use super::site::Site;
use crate::{
    clients::{
        redis::Link,
        sql::{Database, sql},
    },
    console::Fault,
    domain::{Units, ids::SaleId, text::language::tr},
};

const STREAM: &str = "shop:orders";
const GROUP: &str = "order-service";
const TICK: Duration = Duration::from_millis(100);
/// Each item's id, name, stock, and buyers per tick.
pub const ITEMS: [(&str, &str, Units, i64); 2] = [("101", "Phone, 128 GB", 50_000, 6), ("102", "限量款手办", 8_000, 1)];
const FIRST_LOSS_AFTER_TICKS: u64 = 50;
const LOST_AT_ONCE: i64 = 3;

static BUY: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("../../lua/demo_shop.lua")));

/// A stream, and its entries with their fields.
type Delivery = Option<Vec<(String, Vec<(String, HashMap<String, String>)>)>>;

pub struct ForeignShop {
    pub site: Site,
    redis: Link,
    database: Database,
    next_buyer: AtomicI64,
    is_stalled: AtomicBool,
    /// The number of messages still to drop, by item.
    to_drop: Mutex<HashMap<String, i64>>,
}

impl ForeignShop {
    pub async fn start(folder: Option<PathBuf>, traffic: bool) -> Result<Arc<Self>> {
        let mappings = toml::toml! {
            [attach]
            sales = "SELECT id, name FROM items"
            free_after = "10s"
            [attach.redis]
            stock = { key = "shop:stock:<sale>" }
            buyers = { key = "shop:buyers:<sale>" }
            [attach.ledger]
            stock = "SELECT stock FROM items WHERE id = <sale>"
            sold = "SELECT COUNT(*) FROM orders WHERE item = <sale>"
            placed = "SELECT buyer FROM orders WHERE item = <sale> AND buyer IN (<buyers>)"
            restock = "UPDATE items SET stock = stock + <units> WHERE id = <sale>"
            [[attach.queues]]
            stream = STREAM
            group = GROUP
            order = { sale = "item", buyer = "user" }
        };
        let site = Site::start(folder, mappings).await?;
        site.stores.migrate_own_database().await?;
        let redis = Link::new(&site.stores.config.redis.topology);
        let database = site.stores.audit.database.clone();
        database.execute(sql("CREATE TABLE items (id INTEGER PRIMARY KEY, name TEXT, stock INTEGER)")).await?;
        database.execute(sql("CREATE TABLE orders (item INTEGER, buyer INTEGER)")).await?;
        database.execute(sql("CREATE UNIQUE INDEX orders_by_buyer ON orders (item, buyer)")).await?;
        for (id, name, stock, _) in ITEMS {
            database.execute(sql("INSERT INTO items VALUES (?, ?, ?)").bind(id).bind(name).bind(stock)).await?;
            redis.query::<Value>(cmd("SET").arg(format!("shop:stock:{id}")).arg(stock)).await?;
        }
        redis.query::<Value>(cmd("XGROUP").arg(&["CREATE", STREAM, GROUP, "0", "MKSTREAM"])).await?;
        let shop = Arc::new(Self {
            site,
            redis,
            database,
            next_buyer: AtomicI64::new(10_001),
            is_stalled: AtomicBool::new(false),
            to_drop: Mutex::default(),
        });
        let running = Arc::downgrade(&shop);
        tokio::spawn(
            async move {
                for tick in 0.. {
                    let Some(shop) = running.upgrade() else { break };
                    shop.tick(tick, traffic)
                        .await
                        .inspect_err(|error| tracing::debug!("the demo's shop: {error:#}"))
                        .ok();
                    drop(shop);
                    tokio::time::sleep(TICK).await;
                }
            }
            .boxed(),
        );
        Ok(shop)
    }

    async fn tick(&self, tick: u64, traffic: bool) -> Result<()> {
        if tick == FIRST_LOSS_AFTER_TICKS && traffic {
            self.to_drop.lock().insert(ITEMS[0].0.into(), LOST_AT_ONCE);
        }
        if !self.is_stalled.load(Relaxed) {
            self.consume().await?;
        }
        for (id, _, _, buyers) in ITEMS.into_iter().filter(|_| traffic) {
            self.accept(id, rand::random_range(0..=2 * buyers), true).await?;
        }
        Ok(())
    }

    async fn accept(&self, item: &str, buyers: i64, sends: bool) -> Result<()> {
        let mut call = BUY.key(format!("shop:stock:{item}"));
        call.key(format!("shop:buyers:{item}"))
            .key(STREAM)
            .arg(item)
            .arg(self.next_buyer.fetch_add(buyers, Relaxed))
            .arg(buyers)
            .arg(sends);
        self.redis.run::<i64>(&call).await.map(drop)
    }

    async fn consume(&self) -> Result<()> {
        let delivery: Delivery = self
            .redis
            .query(cmd("XREADGROUP").arg(&["GROUP", GROUP, "worker-1", "COUNT", "100", "STREAMS", STREAM, ">"]))
            .await?;
        let Some((_, entries)) = delivery.into_iter().flatten().next() else { return Ok(()) };
        let mut transaction = self.database.transaction().await?;
        for (_, fields) in &entries {
            let [item, buyer] = ["item", "user"].map(|name| fields.get(name).map_or("", String::as_str));
            let is_dropped = self.to_drop.lock().get_mut(item).filter(|left| **left > 0).map(|left| *left -= 1);
            let insert = sql("INSERT OR IGNORE INTO orders VALUES (?, ?)").bind(item).bind(buyer);
            if is_dropped.is_none() && transaction.execute(insert).await? > 0 {
                transaction.execute(sql("UPDATE items SET stock = stock - 1 WHERE id = ?").bind(item)).await?;
            }
        }
        transaction.commit().await?;
        let ids: Vec<&String> = entries.iter().map(|(id, _)| id).collect();
        self.redis.query::<Value>(cmd("XACK").arg(STREAM).arg(GROUP).arg(ids)).await.map(drop)
    }

    pub async fn inject(&self, fault: Fault, sale: &SaleId) -> Result<String> {
        Ok(match fault {
            Fault::LoseMessages => {
                self.to_drop.lock().insert(sale.to_string(), LOST_AT_ONCE);
                self.accept(sale.as_str(), LOST_AT_ONCE, true).await?;
                tr!("Fault: the consumer drops 3 orders of {sale}. They count as lost in a few seconds.", sale)
            }
            Fault::StallConsumer if self.is_stalled.fetch_not(Relaxed) => tr!("The consumer is starting again."),
            Fault::StallConsumer => tr!("Fault: the consumer has stopped. The same key starts it again."),
            Fault::EditRedis => {
                self.redis.query::<Value>(cmd("INCRBY").arg(format!("shop:stock:{sale}")).arg(50)).await?;
                tr!("Fault: somebody adds 50 units to {sale} in Redis by hand.", sale)
            }
            Fault::SkipSending => {
                self.accept(sale.as_str(), LOST_AT_ONCE, false).await?;
                tr!("Fault: Redis accepts 3 orders of {sale}, and the shop never sends their messages.", sale)
            }
            Fault::StallWriter | Fault::WipeBucket | Fault::RestoreLedger => bail!("this demo has no such fault"),
        })
    }
}
