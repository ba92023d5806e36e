//! Changes a sale's rules and limits, or alert thresholds, in every process and console.

use anyhow::{Context, Result, ensure};
use chrono::Utc;
use serde::{Deserialize, Serialize};

use super::{
    action::{Action, Done, Job, Preview},
    evidence::Evidence,
};
use crate::domain::{
    Millis,
    alerts::{
        policy::{AlertSetting, DEFAULT, Note, Notes},
        rules::known_rule,
    },
    ids::SaleId,
    sale::rules::Assignment,
    text::language::tr,
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Set {
    /// Without one, alert settings apply to all sales.
    pub sale: Option<SaleId>,
    pub rules: Vec<Assignment>,
    pub alerts: Vec<AlertSetting>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub evidence: Option<Box<Evidence>>,
}

#[derive(Serialize, Deserialize)]
pub struct Plan {
    #[serde(flatten)]
    way_back: Set,
    /// The keys that let more through, or alert later, than before.
    loosens: Vec<String>,
}

impl Set {
    /// From `KEY=VALUE` pairs as typed.
    pub fn read(sale: Option<SaleId>, pairs: &[String]) -> Result<Self> {
        ensure!(!pairs.is_empty(), tr!("write KEY=VALUE, such as max_quantity=2"));
        let mut set = Self { sale, rules: Vec::new(), alerts: Vec::new(), evidence: None };
        for pair in pairs {
            let (key, value) = pair.split_once('=').context(tr!("write KEY=VALUE, such as max_quantity=2"))?;
            let key = key.trim().to_lowercase();
            match key.strip_prefix("alert.").or(key.strip_prefix("alerts.")) {
                Some(rest) => set.alerts.push(AlertSetting::read(rest, value).context(key.clone())?),
                None => set.rules.push(pair.parse::<Assignment>().context(key)?),
            }
        }
        ensure!(set.sale.is_some() || set.rules.is_empty(), tr!("rules and limits belong to one sale: name it"));
        for setting in set.alerts.iter().filter(|_| set.sale.is_some()) {
            let rule = &setting.rule;
            ensure!(known_rule(rule)?.is_per_sale(), tr!("{rule} is measured over all sales: set it with --all", rule));
        }
        Ok(set)
    }

    /// The same keys, with the values that they have now.
    pub async fn current(&self, job: &Job<'_>) -> Result<Self> {
        let mut current = self.clone();
        if let Some(id) = &self.sale {
            job.stores.require_sale(id).await?;
        }
        if let Some((id, first)) = self.sale.as_ref().zip(self.rules.first()) {
            job.stores.require_native(&first.key)?;
            let rules = job.stores.ledger.sale(id).await?.sale.rules;
            rules.clone().with(&self.rules)?;
            for assignment in &mut current.rules {
                assignment.value = rules.get(&assignment.key)?;
            }
        }
        let notes = Notes::new(&[], &job.stores.ledger.alert_notes().await?);
        for setting in &mut current.alerts {
            setting.value =
                notes.exactly(&setting.subject(self.sale.as_ref())).map_or(DEFAULT.into(), |note| note.value.clone());
        }
        Ok(current)
    }

    fn notes(&self, by: &str, at: Millis) -> Vec<Note> {
        let note = |setting: &AlertSetting| Note {
            subject: setting.subject(self.sale.as_ref()),
            value: setting.value.clone(),
            by: by.into(),
            at,
        };
        self.alerts.iter().map(note).collect()
    }

    async fn loosens(&self, before: &Self, job: &Job<'_>) -> Result<Vec<String>> {
        let rules = self.rules.iter().zip(&before.rules).filter(|(new, old)| new.loosens(old));
        let mut keys: Vec<String> = rules.map(|(new, _)| new.key.clone()).collect();
        let stored = job.stores.ledger.alert_notes().await?;
        let added = self.notes("", Millis::MAX);
        let configured = &job.stores.config.alerts;
        let old = Notes::new(configured, &stored);
        let new = Notes::new(configured, stored.iter().chain(&added));
        for setting in &self.alerts {
            let rule = known_rule(&setting.rule)?;
            let sale = self.sale.as_ref();
            keys.extend(new.policy(rule, sale).is_looser_than(&old.policy(rule, sale)).then(|| setting.key()));
        }
        Ok(keys)
    }

    fn pairs(&self) -> impl Iterator<Item = (String, String)> {
        let rules = self.rules.iter().map(|rule| (rule.key.clone(), rule.value.clone()));
        rules.chain(self.alerts.iter().map(|setting| (setting.key(), setting.value.clone())))
    }
}

impl Action for Set {
    const NAME: &str = "set";
    const ATTACHED: bool = true;
    type Plan = Plan;

    fn sale(&self) -> Option<&SaleId> {
        self.sale.as_ref()
    }

    async fn plan(&self, job: &Job<'_>) -> Result<(Plan, Preview)> {
        let before = Self { evidence: None, ..self.current(job).await? };
        let loosens = self.loosens(&before, job).await?;
        let title = match &self.sale {
            Some(sale) => tr!("Change the settings of {sale}", sale),
            None => tr!("Change alert settings for all sales"),
        };
        let changes = before.pairs().zip(self.pairs());
        let mut preview =
            changes.fold(Preview::new(title), |preview, ((key, old), (_, new))| preview.change(key, old, new));
        if !loosens.is_empty() {
            let sale = self.sale.as_ref().map_or("--all", SaleId::as_str);
            let back = before.pairs().map(|(key, value)| format!("{key}={}", value.replace(' ', "")));
            let back = format!("set {sale} {}", back.collect::<Vec<String>>().join(" "));
            preview.notes.push(tr!("This loosens a limit. The way back is undo, or: {back}", back));
        }
        preview.notes.extend(self.evidence.as_deref().map(Evidence::sentence));
        Ok((Plan { way_back: before, loosens }, preview))
    }

    async fn apply(&self, _: Plan, job: &Job<'_>) -> Result<Done> {
        if let Some(id) = self.sale.as_ref().filter(|_| !self.rules.is_empty()) {
            let sale = job.stores.ledger.change_rules(id, |rules| rules.with(&self.rules)).await?;
            // If Redis is down, the keeper copies them when it is back.
            job.stores.arbiter.publish_rules(&sale).await.ok();
        }
        for note in self.notes(&job.author.name, Utc::now().timestamp_millis()) {
            job.stores.ledger.keep_alert_notes(&[note]).await?;
        }
        let pairs = self.pairs().map(|(key, value)| format!("{key}={value}")).collect::<Vec<String>>().join(", ");
        Ok(tr!("Set {pairs}.", pairs).into())
    }
}
