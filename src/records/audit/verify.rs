//! Checks the log where it lives, and writes and checks its export: JSON Lines, a header and then every record.

use std::io::Write;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::{
    admission::Rulebook,
    chain::{Checkpoint, Record},
    credits,
    log::{Audit, SELECT, head, read},
    walk::{Verification, Walk},
};
use crate::{
    clients::sql::{Row, Session, sql},
    domain::no_answer::NoAnswer,
};

const EXPORT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Header {
    stockroom_audit_export: u32,
    head: Checkpoint,
}

/// Reads the head row. If it was deleted, this returns a default, so that verification goes on and reports it.
async fn claimed_head(session: &mut Session) -> Result<Checkpoint> {
    head(session, "").await.or_else(|error| if error.is::<NoAnswer>() { Err(error) } else { Ok(Checkpoint::default()) })
}

impl Audit {
    pub async fn verify(
        &self,
        checkpoints: &[Checkpoint],
        with_credits: bool,
        rulebook: Rulebook,
    ) -> Result<Verification> {
        let mut session = self.database.snapshot().await?;
        let mut walk = Walk::new(rulebook);
        let all = sql(format!("{SELECT} ORDER BY seq"));
        session.each(all, |row| read(row).map(|record| walk.follow(&record))).await?;
        let mut result = walk.finish(&claimed_head(&mut session).await?, checkpoints);
        if with_credits && result.intact {
            let credits = credits::check(&mut session, &walk.operations, rulebook).await?;
            (result.intact, result.problem) = (credits.unmatched.is_empty(), credits.unmatched.first().cloned());
            result.credits = Some(credits);
        }
        Ok(result)
    }

    pub async fn export(&self, mut out: impl Write + Send) -> Result<Checkpoint> {
        let mut session = self.database.snapshot().await?;
        let header = Header { stockroom_audit_export: EXPORT_VERSION, head: claimed_head(&mut session).await? };
        writeln!(out, "{}", serde_json::to_string(&header)?)?;
        let write = |row: &mut Row| Ok(writeln!(out, "{}", serde_json::to_string(&read(row)?)?)?);
        session.each(sql(format!("{SELECT} ORDER BY seq")), write).await?;
        out.flush()?;
        Ok(header.head)
    }
}

pub fn verify_export(text: &str, checkpoints: &[Checkpoint], rulebook: Rulebook) -> Result<Verification> {
    let mut lines = text.lines().filter(|line| !line.trim().is_empty());
    let header = lines.next().and_then(|line| serde_json::from_slice::<Header>(line.as_bytes()).ok());
    let Header { stockroom_audit_export: version, head } =
        header.context("it does not begin as `stockroom audit export` writes it")?;
    ensure!(version <= EXPORT_VERSION, "it has format {version}, which needs a later Stockroom");
    let mut walk = Walk::new(rulebook);
    for line in lines {
        match serde_json::from_slice::<Record>(line.as_bytes()) {
            Ok(record) => walk.follow(&record),
            Err(_) => walk.fail(walk.result.records + 1, "cannot be read"),
        }
    }
    Ok(walk.finish(&head, checkpoints))
}
