//! Stores the alert episodes that each process saw, and the heartbeats of `watch` processes.

use anyhow::Result;
use sha2::{Digest, Sha256};

use super::Monitoring;
use crate::{
    clients::sql::{Arg, CHUNK, Row, args, sql},
    domain::{
        alerts::episodes::Episode,
        ids::{OpId, SaleId},
        snapshot::watcher::{FORGOTTEN_AFTER, Watcher},
    },
};

fn row_id(parts: &impl serde::Serialize) -> Result<String> {
    Ok(hex::encode(Sha256::digest(serde_json::to_vec(parts)?)))
}

impl Monitoring {
    pub async fn keep_episodes(&self, observer: &OpId, episodes: Vec<&Episode>) -> Result<()> {
        let row = |episode: &Episode| {
            let id = row_id(&(observer, episode.subject(), episode.fired_at))?;
            Ok(args![id, episode.sale.as_ref().map_or("", SaleId::as_str), serde_json::to_string(episode)?])
        };
        let rows: Vec<Vec<Arg>> = episodes.into_iter().map(row).collect::<Result<_>>()?;
        self.database.session().await?.upsert("stockroom_alert_log (id, sale_id, episode)", 1, rows).await
    }

    /// The episodes of these sales and of the whole system.
    pub async fn episodes(&self, sales: &[SaleId]) -> Result<Vec<Episode>> {
        let subjects: Vec<&str> = sales.iter().map(SaleId::as_str).chain([""]).collect();
        let mut episodes = Vec::new();
        for some in subjects.chunks(CHUNK) {
            let query =
                sql("SELECT episode FROM stockroom_alert_log WHERE sale_id IN (..)").among(some.iter().copied());
            episodes.extend(self.database.all(query, Row::json::<Episode>).await?);
        }
        Ok(episodes)
    }

    pub async fn report_watcher(&self, watcher: &Watcher) -> Result<()> {
        let destinations: Vec<&String> = watcher.deliveries.iter().map(|delivery| &delivery.destination).collect();
        let mut session = self.database.session().await?;
        let row = args![row_id(&(&watcher.host, destinations))?, session.now().await?, serde_json::to_string(watcher)?];
        session.upsert("stockroom_watchers (id, beat_at, state)", 1, vec![row]).await
    }

    pub async fn watchers(&self) -> Result<Vec<Watcher>> {
        let query = sql(
            "SELECT {now} - beat_at AS silent_ms, state FROM stockroom_watchers WHERE beat_at > {now} - ? ORDER BY id",
        );
        let read = |row: &mut Row| Ok(Watcher { silent_ms: row.at("silent_ms")?.int()?, ..row.at("state")?.json()? });
        self.database.all(query.bind(FORGOTTEN_AFTER), read).await
    }
}
