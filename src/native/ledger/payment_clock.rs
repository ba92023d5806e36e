//! The clock that payment deadlines run on. It stands still while no keeper can reach the ledger.

use anyhow::Result;

use super::Ledger;
use crate::{
    clients::sql::{Session, sql},
    domain::Millis,
};

/// The most that the payment clock advances between two calls of `beat`, however long the gap.
const LONGEST_BEAT: Millis = 1_000;

async fn read_clocks(session: &mut Session, lock: &str) -> Result<(Millis, Millis)> {
    let query = sql(format!("SELECT {{now}}, elapsed, beat_at FROM stockroom_clock WHERE id = 1 {lock}"));
    let (now, elapsed, beat_at) = session.one(query, |row| Ok((row.int()?, row.int()?, row.int()?))).await?;
    Ok((now, elapsed + (now - beat_at).clamp(0, LONGEST_BEAT)))
}

/// The database's clock and the payment clock.
pub async fn clocks(session: &mut Session) -> Result<(Millis, Millis)> {
    read_clocks(session, "").await
}

impl Ledger {
    /// Advances the payment clock, and returns its reading.
    pub async fn beat(&self) -> Result<Millis> {
        let mut session = self.database.transaction().await?;
        let (now, elapsed) = read_clocks(&mut session, "{lock}").await?;
        session
            .execute(sql("UPDATE stockroom_clock SET elapsed = ?, beat_at = ? WHERE id = 1").bind(elapsed).bind(now))
            .await?;
        session.commit().await?;
        Ok(elapsed)
    }
}
