//! The author of an audit record.

use std::{fmt, path::PathBuf};

use anyhow::Result;

use super::{chain::Draft, entry::Entry, keys::Signer, operation::Heading};
use crate::domain::accountability::team::{LOGIN_PREFIX, Member, SYSTEM, Team};

#[derive(Clone, Default)]
pub struct Author {
    pub name: String,
    pub(super) signer: Option<Signer>,
}

impl fmt::Debug for Author {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl PartialEq for Author {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Author {
    pub fn system() -> Self {
        Self { name: SYSTEM.into(), signer: None }
    }

    /// The user who is logged in, unverified.
    pub fn login(team: &Team) -> Self {
        let login = whoami::username().unwrap_or_else(|_| format!("uid {}", rustix::process::getuid().as_raw()));
        Self { name: if team.is_enrolled() { format!("{LOGIN_PREFIX}{login}") } else { login }, signer: None }
    }

    /// The first of `members` whose key is in `file`, or without a file, in ssh-agent.
    pub async fn among(members: &[Member], file: Option<&PathBuf>) -> Result<Option<Self>> {
        if members.is_empty() {
            return Ok(None);
        }
        let owned = |signer: Signer| {
            let name = members.iter().find(|member| member.key == signer.key)?.name.clone();
            Some(Self { name, signer: Some(signer) })
        };
        Ok(Signer::available(file).await?.into_iter().find_map(owned))
    }

    pub fn is_verified(&self) -> bool {
        self.signer.is_some()
    }

    pub async fn draft(&self, heading: &Heading, entry: &Entry, anchor: String) -> Result<Draft> {
        let Heading { action, sale, op_id, reason, .. } = heading.clone();
        let mut draft = Draft {
            operator: self.name.clone(),
            action,
            sale: sale.unwrap_or_default(),
            op_id,
            reason,
            outcome: entry.word().into(),
            detail: serde_json::to_string(&entry.detail)?,
            anchor,
            signature: String::new(),
        };
        if let Some(signer) = &self.signer {
            draft.signature = signer.sign(&draft.message()).await?;
        }
        Ok(draft)
    }
}

#[cfg(test)]
impl Author {
    /// An author with a key made from `seed`, or with no key.
    pub fn for_test(name: &str, seed: Option<u8>) -> Self {
        Self { name: name.into(), signer: seed.map(Signer::from_seed) }
    }

    pub fn key(&self) -> &str {
        &self.signer.as_ref().unwrap().key
    }
}
