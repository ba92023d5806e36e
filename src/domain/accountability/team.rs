//! Who is enrolled, what each may do, and who holds which duty. All of it follows from the audit log.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    rank::Rank,
    terms::{Entitled, Trigger},
};
use crate::domain::{
    accountability::approval::Thresholds,
    limits,
    text::sentence::{Sentence, sentence},
};

/// The operator name that the keeper uses when it acts automatically.
pub const SYSTEM: &str = "system";
/// Marks a login name once people are enrolled, so that it cannot pass for one of them.
pub const LOGIN_PREFIX: &str = "os:";

pub const ENROL: &str = "operators enrol";
pub const REMOVE: &str = "operators remove";
pub const ASSIGN: &str = "operators assign";
pub const SET_APPROVALS: &str = "approvals set";
pub const CONFIRM: &str = "operators confirm";
pub const TEAM_ACTIONS: [&str; 5] = [ENROL, REMOVE, ASSIGN, SET_APPROVALS, CONFIRM];
/// The action whose plan can put the team in doubt, by the key `doubts_team`.
pub const RECOVER: &str = "recover";
pub const SIGN_OFF: &str = "findings sign-off";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::EnumString)]
#[serde(rename_all = "snake_case")]
#[strum(ascii_case_insensitive)]
pub enum Duty {
    #[serde(rename = "duty")]
    #[strum(serialize = "duty")]
    Engineer,
    Replenisher,
    Signer,
}

impl Duty {
    pub fn name(self) -> Sentence {
        match self {
            Self::Engineer => sentence!("on duty"),
            Self::Replenisher => sentence!("replenishes"),
            Self::Signer => sentence!("signs off"),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub name: String,
    pub role: Rank,
    /// An OpenSSH public key, without its comment.
    pub key: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Removal {
    pub name: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Posting {
    pub duty: Duty,
    pub name: String,
}

/// `KEY=VALUE` pairs for `Thresholds::with`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ThresholdChange {
    settings: Vec<String>,
    /// These are stored separately, because an older Stockroom drops the whole change if `settings` has an unknown key.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    later_settings: Vec<String>,
}

impl ThresholdChange {
    pub fn new(pairs: Vec<String>) -> Self {
        let (later_settings, settings) =
            pairs.into_iter().partition(|pair| pair.trim().to_lowercase().starts_with("window"));
        Self { settings, later_settings }
    }

    pub fn pairs(&self) -> Vec<String> {
        [self.settings.as_slice(), &self.later_settings].concat()
    }
}

#[derive(Debug, Clone, PartialEq, derive_more::From)]
pub enum TeamChange {
    Enrol(Member),
    Remove(Removal),
    Assign(Posting),
    SetApprovals(ThresholdChange),
    Confirm,
}

impl TeamChange {
    /// Parses a team change from an audit record. Returns `None` for any other action.
    pub fn stored(action: &str, request: &Value) -> Result<Option<Self>> {
        Ok(Some(match action {
            ENROL => Member::deserialize(request)?.into(),
            REMOVE => Removal::deserialize(request)?.into(),
            ASSIGN => Posting::deserialize(request)?.into(),
            SET_APPROVALS => ThresholdChange::deserialize(request)?.into(),
            CONFIRM => Self::Confirm,
            _ => return Ok(None),
        }))
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Team {
    pub members: Vec<Member>,
    pub duties: BTreeMap<Duty, String>,
    pub approvals: Thresholds,
    /// A recovery found audit records missing, and one of them may have changed the team.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub in_doubt: bool,
}

pub fn in_doubt() -> Sentence {
    sentence!(
        "Audit records were lost, so the list of operators may include somebody who was removed. An admin must check that list, and run `operators confirm`."
    )
}

fn check_name(name: &str) -> Result<()> {
    let is_plain = !name.contains(|c: char| c.is_control() || c == ':') && name.trim() == name;
    ensure!(
        is_plain && (1..=limits::NAME_CHARS).contains(&name.chars().count()) && !name.eq_ignore_ascii_case(SYSTEM),
        sentence!("a name is 1 to 64 characters with no colon, and is not system")
    );
    Ok(())
}

impl Team {
    pub fn is_enrolled(&self) -> bool {
        !self.members.is_empty()
    }

    pub fn member(&self, name: &str) -> Option<&Member> {
        self.members.iter().find(|member| member.name.to_lowercase() == name.to_lowercase())
    }

    fn known(&self, name: &str) -> Result<&Member> {
        self.member(name)
            .with_context(|| sentence!("{name} is not enrolled; `stockroom operators list` says who is", name))
    }

    pub fn after(&self, change: TeamChange) -> Result<Self> {
        let mut team = self.clone();
        match change {
            TeamChange::Enrol(member) => team.enrol(member)?,
            TeamChange::Remove(removal) => {
                let name = &self.known(&removal.name)?.name;
                team.members.retain(|member| member.name != *name);
                team.duties.retain(|_, holder| holder != name);
            }
            TeamChange::Assign(Posting { duty, name }) => {
                check_name(&name)?;
                team.duties.insert(duty, if self.is_enrolled() { self.known(&name)?.name.clone() } else { name });
            }
            TeamChange::Confirm => team.in_doubt = false,
            TeamChange::SetApprovals(change) => {
                ensure!(self.is_enrolled(), sentence!("a second person must be verified: enrol operators first"));
                team.approvals = self.approvals.with(&change.pairs())?;
            }
        }
        let has_admin = team.members.iter().any(|member| member.role == Rank::Admin);
        ensure!(has_admin || (!self.is_enrolled() && !team.is_enrolled()), sentence!("the team must have an admin"));
        Ok(team)
    }

    fn enrol(&mut self, mut member: Member) -> Result<()> {
        check_name(&member.name)?;
        if let Some(earlier) = self.member(&member.name) {
            member.name = earlier.name.clone();
        }
        self.members.retain(|other| other.name != member.name);
        if let Some(owner) = self.members.iter().find(|other| other.key == member.key) {
            anyhow::bail!(sentence!("that key is enrolled already, for {name}", name = owner.name));
        }
        self.members.push(member);
        Ok(())
    }

    pub fn require(&self, operator: &str, needed: Rank, action: &str) -> Result<()> {
        if !self.is_enrolled() {
            return Ok(());
        }
        let member = self.member(operator).with_context(|| {
            sentence!("{action} needs an enrolled key: give yours with --key, or add it to ssh-agent", action)
        })?;
        let role = member.role.name();
        let needed_role = needed.name();
        ensure!(
            member.role >= needed,
            sentence!(
                "{action} needs the role {needed_role}, and {operator} has {role}",
                action,
                needed_role,
                operator,
                role
            )
        );
        Ok(())
    }

    pub fn permits(&self, operator: &str, role: Entitled, action: &str) -> Result<()> {
        let is_signer = self.duties.get(&Duty::Signer).is_some_and(|signer| signer == operator);
        let needed = match role {
            Entitled::OrKeeper(_) if operator == SYSTEM => return Ok(()),
            Entitled::OrSigner(_) if is_signer => Rank::Viewer,
            Entitled::AtLeast(rank) | Entitled::OrKeeper(rank) | Entitled::OrSigner(rank) => rank,
        };
        self.require(operator, needed, action)
    }

    /// Why a second person must agree, if one must. `unapproved` is what the operator did within the window.
    pub fn needs_approval(&self, operator: &str, triggers: &[Trigger], unapproved: &[Trigger]) -> Option<Sentence> {
        // Otherwise an admin could enrol a second key of their own, or lift a threshold.
        let has_second = self.members.iter().any(|other| other.name != operator && other.role >= Rank::Approver);
        if triggers.contains(&Trigger::TeamChange) && self.approvals.any() && has_second {
            return Some(sentence!("it changes who must agree"));
        }
        self.approvals.crossed(triggers, unapproved)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn enrol(name: &str, role: Rank, key: &str) -> TeamChange {
        Member { name: name.into(), role, key: key.into() }.into()
    }

    fn team() -> Team {
        [("root", Rank::Admin), ("Second", Rank::Approver), ("day", Rank::Operator), ("wall", Rank::Viewer)]
            .into_iter()
            .fold(Team::default(), |team, (name, role)| team.after(enrol(name, role, name)).unwrap())
    }

    #[test]
    fn each_role_may_do_its_own_and_no_more() {
        for (rank, allowed) in [(Rank::Viewer, 4), (Rank::Operator, 3), (Rank::Approver, 2), (Rank::Admin, 1)] {
            let names = ["root", "Second", "day", "wall", "os:root", SYSTEM];
            let may = names.map(|name| team().permits(name, Entitled::AtLeast(rank), "it").is_ok());
            assert_eq!(may, std::array::from_fn(|index| index < allowed), "{rank:?}");
        }
        assert!(team().permits(SYSTEM, Entitled::OrKeeper(Rank::Operator), "it").is_ok());
    }

    #[test]
    fn a_change_that_would_lock_out_or_confuse_is_refused() {
        for (change, cause) in [
            (Removal { name: "ROOT".into() }.into(), "must have an admin"),
            (enrol("root", Rank::Viewer, "new"), "must have an admin"),
            (enrol("twin", Rank::Approver, "root"), "enrolled already"),
            (enrol("os:root", Rank::Viewer, "new"), "no colon"),
            (Posting { duty: Duty::Engineer, name: "nobody".into() }.into(), "not enrolled"),
        ] {
            assert!(team().after(change).unwrap_err().to_string().contains(cause), "{cause}");
        }
    }

    #[test]
    fn a_name_in_another_case_is_the_same_person() {
        let team = team().after(enrol("second", Rank::Viewer, "new")).unwrap();
        assert_eq!((team.members.len(), team.member("SECOND").unwrap().name.as_str()), (4, "Second"));
    }
}
