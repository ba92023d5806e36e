//! Enrols and removes operators, assigns duties, and sets what needs approval.
//! The record of the outcome is the change itself: the team is stored nowhere else.

use anyhow::Result;
use serde_json::{Value, json};

use super::action::{Action, Done, Job, Preview};
use crate::{
    audit::fingerprint,
    domain::{
        accountability::team::{ASSIGN, ENROL, Member, Posting, REMOVE, Removal, SET_APPROVALS, Team, ThresholdChange},
        ids::SaleId,
        text::language::tr,
    },
};

fn facts(team: &Team) -> Vec<(String, String)> {
    let describe = |member: &Member| format!("{} {:.19}", member.role.name(), fingerprint(&member.key));
    let members = team.members.iter().map(|member| (member.name.clone(), describe(member)));
    let duties = team.duties.iter().map(|(duty, name)| (format!("{}:", duty.name()), name.clone()));
    members.chain(duties).chain(team.approvals.pairs().map(|(key, value)| (format!("{key}:"), value))).collect()
}

async fn preview(action: &str, request: &Value, title: String, job: &Job<'_>) -> Result<Preview> {
    let team = job.stores.team().await?;
    let after = team.after(action, request)?;
    let old = facts(&team);
    let mut preview = Preview::new(title);
    let new = facts(&after);
    let gone = old.iter().filter(|fact| new.iter().all(|kept| kept.0 != fact.0));
    for (what, _) in new.iter().filter(|fact| !old.contains(fact)).chain(gone) {
        let [before, after] = [&old, &new].map(|facts| facts.iter().find(|fact| fact.0 == *what));
        let [before, after] = [before, after].map(|fact| fact.map_or("-".into(), |fact| fact.1.clone()));
        preview = preview.change(what.trim_end_matches(':').into(), before, after);
    }
    let is_first = after.is_enrolled() && !team.is_enrolled();
    Ok(preview.note_if(is_first, tr!("From now on, every action needs an enrolled key.")))
}

macro_rules! team_action {
    ($action:ty, $name:expr, |$own:ident| $title:expr, $summary:expr) => {
        impl Action for $action {
            const NAME: &str = $name;
            const ATTACHED: bool = true;
            type Plan = ();

            fn sale(&self) -> Option<&SaleId> {
                None
            }

            async fn plan(&self, job: &Job<'_>) -> Result<((), Preview)> {
                let $own = self;
                Ok(((), preview($name, &json!($own), $title, job).await?))
            }

            async fn apply(&self, (): (), job: &Job<'_>) -> Result<Done> {
                let $own = self;
                let result = json!(self);
                job.stores.team().await?.after($name, &result)?;
                Ok(Done { summary: $summary, result })
            }
        }
    };
}

team_action!(
    Member,
    ENROL,
    |member| tr!("Enrol {name}", name = member.name),
    tr!("Enrolled {name} as {role}.", name = member.name, role = member.role.name())
);
team_action!(
    Removal,
    REMOVE,
    |removal| tr!("Remove {name}", name = removal.name),
    tr!("Removed {name}.", name = removal.name)
);
team_action!(
    Posting,
    ASSIGN,
    |posting| tr!("Assign a duty to {name}", name = posting.name),
    format!("{}: {}.", posting.duty.name(), posting.name)
);
team_action!(
    ThresholdChange,
    SET_APPROVALS,
    |change| tr!("Change what needs approval"),
    tr!("Set {pairs}.", pairs = change.settings.join(", "))
);
