//! Who is enrolled, what each may do, and who holds which duty. All of it follows from the audit log.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::domain::{
    accountability::approval::Thresholds,
    limits,
    text::language::{phrase, say, tr},
};

/// The keeper, when it acts by itself.
pub const SYSTEM: &str = "system";
/// Marks a login name once people are enrolled, so that it cannot pass for one of them.
pub const LOGIN_PREFIX: &str = "os:";

pub const ENROL: &str = "operators enrol";
pub const REMOVE: &str = "operators remove";
pub const ASSIGN: &str = "operators assign";
pub const SET_APPROVALS: &str = "approvals set";
pub const TEAM_ACTIONS: [&str; 4] = [ENROL, REMOVE, ASSIGN, SET_APPROVALS];
pub const SIGN_OFF: &str = "findings sign-off";

/// An operator's role. Each includes those before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::EnumString)]
#[serde(rename_all = "snake_case")]
#[strum(ascii_case_insensitive)]
pub enum Rank {
    Viewer,
    Operator,
    Approver,
    Admin,
}

impl Rank {
    pub fn name(self) -> &'static str {
        say(match self {
            Self::Viewer => phrase!("viewer"),
            Self::Operator => phrase!("operator"),
            Self::Approver => phrase!("approver"),
            Self::Admin => phrase!("admin"),
        })
    }
}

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
    pub fn name(self) -> &'static str {
        say(match self {
            Self::Engineer => phrase!("on duty"),
            Self::Replenisher => phrase!("replenishes"),
            Self::Signer => phrase!("signs off"),
        })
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
    pub settings: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Team {
    pub members: Vec<Member>,
    pub duties: BTreeMap<Duty, String>,
    pub approvals: Thresholds,
}

fn check_name(name: &str) -> Result<()> {
    let is_plain = !name.contains(|c: char| c.is_control() || c == ':') && name.trim() == name;
    ensure!(
        is_plain && (1..=limits::NAME_CHARS).contains(&name.chars().count()) && !name.eq_ignore_ascii_case(SYSTEM),
        tr!("a name is 1 to 64 characters with no colon, and is not system")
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
        self.member(name).with_context(|| tr!("{name} is not enrolled; `stockroom operators list` says who is", name))
    }

    /// The team once an action is done. Any but a team action leaves it as it is.
    pub fn after(&self, action: &str, request: &Value) -> Result<Self> {
        let mut team = self.clone();
        match action {
            ENROL => team.enrol(Member::deserialize(request)?)?,
            REMOVE => {
                let name = &self.known(&Removal::deserialize(request)?.name)?.name;
                team.members.retain(|member| member.name != *name);
                team.duties.retain(|_, holder| holder != name);
            }
            ASSIGN => {
                let Posting { duty, name } = Posting::deserialize(request)?;
                check_name(&name)?;
                team.duties.insert(duty, if self.is_enrolled() { self.known(&name)?.name.clone() } else { name });
            }
            SET_APPROVALS => {
                ensure!(self.is_enrolled(), tr!("a second person must be verified: enrol operators first"));
                team.approvals = self.approvals.with(&ThresholdChange::deserialize(request)?.settings)?;
            }
            _ => {}
        }
        let has_admin = team.members.iter().any(|member| member.role == Rank::Admin);
        ensure!(has_admin || (!self.is_enrolled() && !team.is_enrolled()), tr!("the team must have an admin"));
        Ok(team)
    }

    fn enrol(&mut self, mut member: Member) -> Result<()> {
        check_name(&member.name)?;
        if let Some(earlier) = self.member(&member.name) {
            member.name = earlier.name.clone();
        }
        self.members.retain(|other| other.name != member.name);
        if let Some(owner) = self.members.iter().find(|other| other.key == member.key) {
            anyhow::bail!(tr!("that key is enrolled already, for {name}", name = owner.name));
        }
        self.members.push(member);
        Ok(())
    }

    pub fn require(&self, operator: &str, needed: Rank, action: &str) -> Result<()> {
        if !self.is_enrolled() {
            return Ok(());
        }
        let member = self.member(operator).with_context(|| {
            tr!("{action} needs an enrolled key: give yours with --key, or add it to ssh-agent", action)
        })?;
        let role = member.role.name();
        let needed_role = needed.name();
        ensure!(
            member.role >= needed,
            tr!(
                "{action} needs the role {needed_role}, and {operator} has {role}",
                action,
                needed_role,
                operator,
                role
            )
        );
        Ok(())
    }

    pub fn permits(&self, operator: &str, action: &str, request: &Value) -> Result<()> {
        let needed = match action {
            "reconcile" | "replay" if operator == SYSTEM => return Ok(()),
            "reconcile" => Rank::Viewer,
            SIGN_OFF if self.duties.get(&Duty::Signer).is_some_and(|signer| signer == operator) => Rank::Viewer,
            SIGN_OFF => Rank::Approver,
            ASSIGN if request["duty"] != "signer" => Rank::Operator,
            _ if TEAM_ACTIONS.contains(&action) => Rank::Admin,
            _ => Rank::Operator,
        };
        self.require(operator, needed, action)
    }

    /// Why a second person must agree, if one must.
    pub fn needs_approval(&self, operator: &str, action: &str, request: &Value, plan: &Value) -> Option<String> {
        if ![ENROL, REMOVE, SET_APPROVALS].contains(&action) {
            return self.approvals.crossed(action, request, plan);
        }
        // Otherwise an admin could enrol a second key of their own, or lift a threshold.
        let has_second = self.members.iter().any(|other| other.name != operator && other.role >= Rank::Approver);
        (self.approvals.any() && has_second).then(|| tr!("it changes who must agree"))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn team() -> Team {
        [("root", "admin"), ("Second", "approver"), ("day", "operator"), ("wall", "viewer")]
            .iter()
            .fold(Team::default(), |team, (name, role)| {
                team.after(ENROL, &json!({ "name": name, "role": role, "key": name })).unwrap()
            })
    }

    #[test]
    fn each_role_may_do_its_own_and_no_more() {
        for (action, allowed) in [("reconcile", 4), ("pause", 3), (SIGN_OFF, 2), (ENROL, 1)] {
            let may = ["root", "Second", "day", "wall", "os:root"].map(|name| team().permits(name, action, &json!({})));
            assert_eq!(may.map(|verdict| verdict.is_ok()), std::array::from_fn(|index| index < allowed), "{action}");
        }
        assert!(team().permits(SYSTEM, "restock", &json!({})).is_err());
    }

    #[test]
    fn a_change_that_would_lock_out_or_confuse_is_refused() {
        for (action, request, cause) in [
            (REMOVE, json!({ "name": "ROOT" }), "must have an admin"),
            (ENROL, json!({ "name": "root", "role": "viewer", "key": "new" }), "must have an admin"),
            (ENROL, json!({ "name": "twin", "role": "approver", "key": "root" }), "enrolled already"),
            (ENROL, json!({ "name": "os:root", "role": "viewer", "key": "new" }), "no colon"),
            (ASSIGN, json!({ "duty": "duty", "name": "nobody" }), "not enrolled"),
        ] {
            assert!(team().after(action, &request).unwrap_err().to_string().contains(cause), "{request}");
        }
    }

    #[test]
    fn a_name_in_another_case_is_the_same_person() {
        let team = team().after(ENROL, &json!({ "name": "second", "role": "viewer", "key": "new" })).unwrap();
        assert_eq!((team.members.len(), team.member("SECOND").unwrap().name.as_str()), (4, "Second"));
    }
}
