//! Enrols and removes operators, assigns duties, and sets what needs approval.
//! The record of the outcome is the change itself: the team is stored nowhere else.

use super::prelude::*;
use crate::{
    domain::accountability::team::{
        ASSIGN, CONFIRM, Duty, ENROL, Member, Posting, REMOVE, Removal, SET_APPROVALS, Team, TeamChange,
        ThresholdChange,
    },
    records::audit::{fingerprint, public_key},
};

fn facts(team: &Team) -> Vec<(Sentence, Sentence)> {
    let describe = |member: &Member| member.role.name().then(format!(" {:.19}", fingerprint(&member.key)));
    let members = team.members.iter().map(|member| (member.name.as_str().into(), describe(member)));
    let duties = team.duties.iter().map(|(duty, name)| (duty.name(), name.as_str().into()));
    // The key is wrapped in a list, so that it differs from the name of an operator who is called "restock".
    let thresholds = team.approvals.pairs().map(|(key, value)| (Sentence::list([key], ""), value.into()));
    members.chain(duties).chain(thresholds).collect()
}

/// An action that edits the team. They all plan and apply in the same way.
pub trait TeamEdit: Sync + Serialize + serde::de::DeserializeOwned {
    const COMMAND: &str;
    const KEYS: &[Shortcut] = &[];
    type Typed: clap::Args + Reads<Self>;

    fn change(&self) -> TeamChange;
    /// The preview's title, and the summary once it is done.
    fn words(&self) -> (Sentence, Sentence);
}

impl<T: TeamEdit> Action for T {
    const NAME: &str = T::COMMAND;
    const CHANGES: Changes = Changes::Setup;
    const SHORTCUTS: &[Shortcut] = T::KEYS;
    type Arguments = T::Typed;
    type Plan = ();

    fn role(&self) -> Entitled {
        let is_routine = matches!(self.change(), TeamChange::Assign(posting) if posting.duty != Duty::Signer);
        Entitled::AtLeast(if is_routine { Rank::Operator } else { Rank::Admin })
    }

    fn triggers(&self, (): &()) -> Vec<Trigger> {
        Vec::from_iter((!matches!(self.change(), TeamChange::Assign(_))).then_some(Trigger::TeamChange))
    }

    async fn plan(&self, job: &Job<'_>) -> Result<((), Preview)> {
        let team = job.stores.team().await?;
        let after = team.after(self.change())?;
        let (old, new) = (facts(&team), facts(&after));
        let mut preview = Preview::new(self.words().0);
        let gone = old.iter().filter(|fact| new.iter().all(|kept| kept.0 != fact.0));
        for (what, _) in new.iter().filter(|fact| !old.contains(fact)).chain(gone) {
            let value = |facts: &[(Sentence, Sentence)]| {
                facts.iter().find(|fact| fact.0 == *what).map_or("-".into(), |fact| fact.1.clone())
            };
            preview = preview.assuming(what.clone(), value(&old)).change(what.clone(), value(&old), value(&new));
        }
        if self.change() == TeamChange::Confirm {
            ensure!(team.in_doubt, sentence!("the team is not in doubt"));
            let list = |preview: Preview, (what, value): &(Sentence, Sentence)| {
                preview.assuming(what.clone(), value.clone()).change(what.clone(), value.clone(), value.clone())
            };
            preview = old.iter().fold(preview, list).note(sentence!("First remove anybody who has left the team."));
        }
        let is_first = after.is_enrolled() && !team.is_enrolled();
        Ok(((), preview.note_if(is_first, sentence!("From now on, every action needs an enrolled key."))))
    }

    async fn apply(&self, (): &(), run: &Run<'_>) -> Result<Done> {
        run.work.accounts_for_earlier_runs();
        run.stores.team().await?.after(self.change())?;
        if let (TeamChange::Enrol(_), Some(standby)) = (self.change(), run.stores.system.standby()) {
            standby.note_enrolment().await.ok();
        }
        Ok(Done::with(self.words().1, self))
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Enrol(pub Member);

/// Add an operator, or change their role or key
#[derive(clap::Args)]
#[command(visible_alias = "enroll")]
pub struct TypedEnrol {
    name: String,
    /// An OpenSSH public key, or its file
    public_key: String,
    /// viewer, operator, approver or admin
    #[arg(long, value_parser = |typed: &str| typed.trim().parse::<Rank>().or(Err("the roles are viewer, operator, approver and admin")))]
    role: Rank,
}

impl TryFrom<TypedEnrol> for Enrol {
    type Error = anyhow::Error;

    fn try_from(typed: TypedEnrol) -> Result<Self> {
        Ok(Self(Member { name: typed.name, role: typed.role, key: public_key(&typed.public_key)? }))
    }
}

impl TeamEdit for Enrol {
    const COMMAND: &str = ENROL;
    type Typed = TypedEnrol;

    fn change(&self) -> TeamChange {
        self.0.clone().into()
    }

    fn words(&self) -> (Sentence, Sentence) {
        let Member { name, role, .. } = &self.0;
        (sentence!("Enrol {name}", name), sentence!("Enrolled {name} as {role}.", name, role = role.name()))
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Remove(Removal);

/// Remove an operator. Their records stay valid
#[derive(clap::Args)]
pub struct TypedRemove {
    name: String,
}

impl From<TypedRemove> for Remove {
    fn from(TypedRemove { name }: TypedRemove) -> Self {
        Self(Removal { name })
    }
}

impl TeamEdit for Remove {
    const COMMAND: &str = REMOVE;
    type Typed = TypedRemove;

    fn change(&self) -> TeamChange {
        self.0.clone().into()
    }

    fn words(&self) -> (Sentence, Sentence) {
        (sentence!("Remove {name}", name = self.0.name), sentence!("Removed {name}.", name = self.0.name))
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Assign(Posting);

/// Say who is on duty, who replenishes, or who signs off differences
#[derive(clap::Args)]
pub struct TypedAssign {
    /// duty, replenisher or signer
    #[arg(value_parser = |typed: &str| typed.trim().parse::<Duty>().or(Err("the duties are duty, replenisher and signer")))]
    duty: Duty,
    name: String,
}

impl From<TypedAssign> for Assign {
    fn from(TypedAssign { duty, name }: TypedAssign) -> Self {
        Self(Posting { duty, name })
    }
}

fn duty_form(focus: &Focus<'_>) -> Result<Form> {
    Ok(Form::new("", [(tr!("Name"), focus.operator.into())], |values| {
        Ok(Assign(Posting { duty: Duty::Engineer, name: values[0].into() }))
    }))
}

impl TeamEdit for Assign {
    const COMMAND: &str = ASSIGN;
    const KEYS: &[Shortcut] = &[Shortcut::new("duty", &["d"], phrase!("say who is on duty"), duty_form)];
    type Typed = TypedAssign;

    fn change(&self) -> TeamChange {
        self.0.clone().into()
    }

    fn words(&self) -> (Sentence, Sentence) {
        let Posting { duty, name } = &self.0;
        (sentence!("Assign a duty to {name}", name), duty.name().then(format!(": {name}.")))
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SetApprovals(ThresholdChange);

/// Change which actions need approval
#[derive(clap::Args)]
#[command(
    after_help = "Keys: restock and withdraw (units, or off), repair and loosen (on or off), expires and window (spans)"
)]
pub struct TypedSetApprovals {
    /// The settings, such as restock=1000
    #[arg(required = true, value_name = "KEY=VALUE")]
    settings: Vec<String>,
}

impl From<TypedSetApprovals> for SetApprovals {
    fn from(TypedSetApprovals { settings }: TypedSetApprovals) -> Self {
        Self(ThresholdChange::new(settings))
    }
}

impl TeamEdit for SetApprovals {
    const COMMAND: &str = SET_APPROVALS;
    type Typed = TypedSetApprovals;

    fn change(&self) -> TeamChange {
        self.0.clone().into()
    }

    fn words(&self) -> (Sentence, Sentence) {
        (sentence!("Change what needs approval"), sentence!("Set {pairs}.", pairs = self.0.pairs().join(", ")))
    }
}

/// Confirm the list of operators, after a recovery could not find every audit record
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, clap::Args)]
pub struct Confirm {}

impl TeamEdit for Confirm {
    const COMMAND: &str = CONFIRM;
    const KEYS: &[Shortcut] =
        &[Shortcut::new("confirm-team", &[], phrase!("confirm the team"), |_| Ok(Form::of("", Self {})))
            .needing(Offer::Journal)];
    type Typed = Self;

    fn change(&self) -> TeamChange {
        TeamChange::Confirm
    }

    fn words(&self) -> (Sentence, Sentence) {
        (sentence!("Confirm the team"), sentence!("The team is confirmed."))
    }
}
