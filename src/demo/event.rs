//! The demo's event: 300 sales in three waves, from a spreadsheet that stays in its folder to be edited.

use std::{fs, io::Write, time::Duration};

use anyhow::Result;
use chrono::Utc;

use super::{
    TRAFFIC_LASTS,
    buyers::Crowd,
    site::{EVENT_FILE, RESTOCK_FILE},
    stage::Stage,
};
use crate::{
    actions::{
        Actor,
        kinds::{ApplyEvent, Many, Reconcile},
    },
    capabilities::Archived,
    domain::{
        drift::finding::Occasion,
        ids::OpId,
        sale::selection::Selection,
        text::{self, zone::Zone},
    },
    sheet,
};

const EVENT: &str = "double-11";
pub const SELECTOR: &str = "--event double-11";
const SALES: usize = 300;
/// Seconds until each wave opens.
const WAVES: [u64; 3] = [10, 120, 300];
/// A tag, its team, an item and its price.
const RANGES: [(&str, &str, &str, &str); 5] = [
    ("phones", "electronics", "Phone", "499.00"),
    ("audio", "electronics", "Earbuds", "59.90"),
    ("shoes", "fashion", "Sneaker", "89.00"),
    ("kitchen", "home", "Kettle", "24.50"),
    ("toys", "home", "限量款手办", "139.00"),
];

fn save(stage: &Stage, name: &str, table: csv::Writer<Vec<u8>>) -> Result<()> {
    Ok(fs::File::create(stage.path(name))?.write_all(&table.into_inner()?)?)
}

/// Returns each sale's buyers, with when they start to come.
pub async fn set_up(stage: &Stage) -> Result<Vec<(Duration, Crowd)>> {
    let now = Utc::now();
    let time = |after: Duration| text::local(now + after).format("%Y-%m-%d %H:%M:%S").to_string();
    let [mut event, mut restock] = [(); 2].map(|()| csv::Writer::from_writer(Vec::new()));
    event.write_record([
        "sale",
        "name",
        "stock",
        "buckets",
        "opens_at",
        "closes_at",
        "pay_within",
        "tags",
        "owner",
        "price",
    ])?;
    restock.write_record(["sale", "units"])?;
    let mut crowds = Vec::new();
    for n in 1..=SALES {
        let wave = (n - 1) * WAVES.len() / SALES;
        let opens_in = Duration::from_secs(WAVES[wave]);
        let (tag, owner, item, price) = RANGES[n % RANGES.len()];
        let id = format!("sku-{n}");
        let stock = 40 + n * 37 % 23 * 20;
        let [name, tags] = [format!("{item} {n}"), format!("wave{},{tag}", wave + 1)];
        event.write_record([
            &id,
            &name,
            &stock.to_string(),
            "4",
            &time(opens_in),
            &time(TRAFFIC_LASTS),
            "30s",
            &tags,
            owner,
            price,
        ])?;
        if n % 10 == 0 {
            restock.write_record([id.as_str(), "100"])?;
        }
        // A few sales draw most of the buyers.
        let rate = if n % 25 == 3 { 4.0 } else { 0.05 + (n * 13 % 7) as f64 * 0.04 };
        let crowd = Crowd {
            sale: id.parse()?,
            requests: 2_000,
            rate,
            lasts: TRAFFIC_LASTS,
            repeats: 0.1,
            non_payers: 0.25,
            surges: true,
        };
        crowds.push((opens_in + Duration::from_millis(n as u64 % 100 * 50), crowd));
    }
    save(stage, EVENT_FILE, event)?;
    save(stage, RESTOCK_FILE, restock)?;
    let request = ApplyEvent::of_file(EVENT, &stage.path(EVENT_FILE), &sheet::Reading::default(), Zone::default())?;
    stage.actor().run_unconfirmed(request, OpId::random(), "a rehearsal").await?;
    Ok(crowds)
}

pub async fn check(stage: &Stage) -> Result<()> {
    let selection = Selection::of_event(EVENT);
    let sales = stage.stores.select(&selection, Archived::No).await?;
    let each = sales.into_iter().map(|(sale, _)| Reconcile { sale, occasion: Occasion::Scheduled }).collect();
    Actor::of_keeper(&stage.stores)
        .run_unconfirmed(Many::of(selection, each), OpId::random(), "the demo ends")
        .await
        .map(drop)
}
