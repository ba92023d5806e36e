//! Rehearsals on embedded services: the demo, load and drills. Every figure comes from the real pipeline.

pub mod buyers;
pub mod drill;
mod event;
mod foreign_shop;
mod services;
mod site;
pub mod stage;

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::Result;
use futures::{FutureExt, future::join_all};
use tokio::time::timeout;

use self::{
    buyers::{Crowd, Shop},
    foreign_shop::ForeignShop,
    site::Site,
    stage::Stage,
};
use crate::{
    actions::{Actor, kinds::Reconcile},
    console::{DemoControls, Fault},
    domain::{
        drift::finding::Occasion,
        ids::{BucketKey, OpId, SaleId},
        text::language::tr,
    },
};

const LAST_CHECK_WITHIN: Duration = Duration::from_secs(3);
const LEDGER_TAIL: Duration = Duration::from_secs(2);
const TRAFFIC_LASTS: Duration = Duration::from_secs(30 * 60);

/// A sale's id, stock, buckets, and arrivals a second.
const SALES: [(&str, i64, u16, f64); 3] =
    [("console-drop", 20_000, 8, 60.0), ("sneaker-41", 500, 4, 25.0), ("限量款手办", 6_000, 16, 6.0)];

/// A demo that runs until it is dropped.
pub enum Demo {
    Native(Arc<Stage>),
    Event(Arc<Stage>),
    Attached(Arc<ForeignShop>),
}

impl Demo {
    pub fn site(&self) -> &Site {
        match self {
            Self::Native(stage) | Self::Event(stage) => &stage.site,
            Self::Attached(shop) => &shop.site,
        }
    }

    /// Reconciles a last time, so that a report has a verdict. Returns what to report on, and a config for its ledger.
    pub async fn finish(&self) -> Result<(&'static str, PathBuf)> {
        if let Self::Event(stage) = self {
            timeout(LAST_CHECK_WITHIN * 4, event::check(stage)).await.ok();
            return Ok((event::SELECTOR, stage.preserve()?));
        }
        let sales = match self {
            Self::Native(_) | Self::Event(_) => SALES.map(|(id, ..)| id).to_vec(),
            Self::Attached(_) => foreign_shop::ITEMS.map(|(id, ..)| id).to_vec(),
        };
        let actor = Actor::of_keeper(&self.site().stores);
        let config = self.site().preserve()?;
        let check = async |id: &&str| {
            let request = Reconcile { sale: id.parse()?, occasion: Occasion::Scheduled };
            actor.run_unconfirmed(request, OpId::random(), "the demo ends").await
        };
        timeout(LAST_CHECK_WITHIN, join_all(sales.iter().map(check))).await.ok();
        Ok((sales[0], config))
    }
}

pub async fn start_attached(folder: Option<PathBuf>, traffic: bool) -> Result<(Demo, DemoControls)> {
    let shop = ForeignShop::start(folder, traffic).await?;
    shop.site.publish_config()?;
    let target = Arc::downgrade(&shop);
    let inject = move |fault: Fault, sale: SaleId| {
        let shop = target.upgrade();
        async move { shop.ok_or_else(|| anyhow::anyhow!("the demo has stopped"))?.inject(fault, &sale).await }.boxed()
    };
    Ok((
        Demo::Attached(shop),
        DemoControls { banner: tr!("attached to a shop that loses orders"), inject: Arc::new(inject) },
    ))
}

pub async fn start(
    folder: Option<PathBuf>,
    brokers: Option<String>,
    traffic: bool,
    is_event: bool,
) -> Result<(Demo, DemoControls)> {
    let stage = Arc::new(Stage::start(folder, brokers).await?);
    let mut crowds = Vec::new();
    if is_event {
        crowds = event::set_up(&stage).await?;
    }
    for (id, stock, buckets, rate) in SALES.into_iter().filter(|_| !is_event) {
        let sale =
            stage.create_sale(id, stock, buckets, &[if traffic { "pay_within=30s" } else { "pay_within=15m" }]).await?;
        crowds.push((
            Duration::ZERO,
            Crowd { sale, requests: 200_000, rate, lasts: TRAFFIC_LASTS, repeats: 0.1, non_payers: 0.25, surges: true },
        ));
    }
    stage.settle().await?;
    stage.publish_config()?;
    let shop = Shop::new(&stage.stores.config.gateway, None)?;
    crowds.into_iter().filter(|_| traffic).for_each(|(after, crowd)| crowd.spawn_after(after, &shop, &stage.stop));

    let banner = match stage.built_in {
        Some(_) => tr!("Kafka is librdkafka's built-in cluster"),
        None => tr!("Kafka is real"),
    };
    let target = Arc::downgrade(&stage);
    let inject = move |fault: Fault, sale: SaleId| {
        let stage = target.upgrade();
        async move { inject(&*stage.ok_or_else(|| anyhow::anyhow!("the demo has stopped"))?, fault, sale.bucket(0)).await }.boxed()
    };
    Ok((
        if is_event { Demo::Event(stage) } else { Demo::Native(stage) },
        DemoControls { banner, inject: Arc::new(inject) },
    ))
}

async fn inject(stage: &Stage, fault: Fault, bucket: BucketKey) -> Result<String> {
    let sale = &bucket.sale;
    Ok(match fault {
        Fault::LoseMessages => {
            stage.lose_messages(sale, 10);
            tr!("Fault: the next 10 messages of {sale} are lost on the way to Kafka.", sale)
        }
        Fault::StallWriter if stage.toggle_writer() => tr!("The writer is starting again."),
        Fault::StallWriter => tr!("Fault: the writer has stopped. The same key starts it again."),
        Fault::EditRedis => {
            stage.native.redis.edit_stock(&bucket, 50).await?;
            tr!("Fault: somebody adds 50 units to {sale} in Redis by hand.", sale)
        }
        Fault::RestoreLedger => {
            stage.lose_ledger_tail(LEDGER_TAIL).await?;
            tr!("Fault: the ledger was restored from a backup of two seconds ago.")
        }
        Fault::WipeBucket => {
            stage.native.redis.wipe(&bucket).await?;
            tr!("Fault: Redis lost bucket 0 of {sale}.", sale)
        }
        Fault::StallConsumer | Fault::SkipSending => anyhow::bail!("this demo has no such fault"),
    })
}
