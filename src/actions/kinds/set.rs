//! Changes a sale's rules and limits, or alert thresholds, in every process and console.

use std::{collections::BTreeMap, path::PathBuf};

use chrono::Utc;

use super::{
    Request, alert_marks,
    evidence::Evidence,
    many::{Many, PerSale},
    prelude::*,
};
use crate::domain::{
    Millis,
    accountability::{lifecycle::Outcome, preview::outdated},
    alerts::{
        policy::{AlertSetting, DEFAULT, Note, Notes},
        rules::{MS, known_rule},
    },
    sale::rules::{Assignment, Rules},
    sorting::CollectOrdered,
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Set {
    /// If this is `None`, alert settings apply to all sales.
    pub sale: Option<SaleId>,
    pub rules: Vec<Assignment>,
    pub alerts: Vec<AlertSetting>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub evidence: Option<Box<Evidence>>,
}

#[derive(Serialize, Deserialize)]
pub struct Plan {
    #[serde(flatten)]
    pub(super) way_back: Set,
    /// The keys whose new values allow more, or alert later, than before.
    loosens: Vec<String>,
    /// The sale's unsold units, if they go on sale at a time when they were not. They count as a restock.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    opens: Option<Units>,
}

/// Change rules, limits and alert thresholds
#[derive(clap::Args)]
#[command(
    after_help = "Keys: opens_at, closes_at, pay_within, max_quantity, max_unpersisted, rate.buyer, rate.device, \
    rate.ip, rate.sale, name, event, tags, owner, price, and alert.RULE with .warning, .critical, .hold or .owner"
)]
pub struct Typed {
    /// The sale, unless --all, --event or --tag is given, and then the settings
    #[arg(required = true, value_name = "SALE KEY=VALUE")]
    words: Vec<String>,
    /// Change alert settings for all sales
    #[arg(long, conflicts_with_all = SELECTORS)]
    all: bool,
    #[command(flatten)]
    selection: Selection,
    /// A result of `load --save` that supports the change
    #[arg(long, value_name = "FILE")]
    evidence: Option<PathBuf>,
}

impl Reads<Set> for Typed {
    fn asked(self) -> Result<Asked> {
        let Self { mut words, all, selection, evidence } = self;
        let evidence = evidence.as_deref().map(Evidence::read).transpose()?.map(Box::new);
        if selection.is_empty() {
            let sale = if all { None } else { Some(words.remove(0).parse()?) };
            return Ok(Asked::Whole(Set { evidence, ..Set::read(sale, &words)? }.into()));
        }
        ensure!(words[0].contains('='), "--event and --tag stand in place of a sale: leave out {}", words[0]);
        let set = Set { evidence, ..Set::for_each_sale(&words)? };
        Ok(Many::asked(Chosen { sale: None, selection }, move |sale| set.of_sale(sale)))
    }
}

fn form(focus: &Focus<'_>) -> Result<Form> {
    let sales = focus.sales()?;
    Ok(Form::new(focus.target()?, [blank("KEY=VALUE".into())], move |values| {
        let set = Set::for_each_sale(&[values[0].into()])?;
        Ok(match sales.as_slice() {
            [only] => Request::from(set.of_sale(only.clone())),
            _ => Many::on(Selection::default(), &sales, |sale| set.of_sale(sale)).into(),
        })
    }))
}

fn threshold_form(focus: &Focus<'_>) -> Result<Form> {
    let alert = focus.alert()?.clone();
    let spell = |limit: Option<i64>| {
        limit.map_or("off".into(), |n| if alert.unit == MS { text::exact_span(n) } else { n.to_string() })
    };
    let now = [
        spell(alert.warning),
        spell(alert.critical),
        text::exact_span(alert.hold_ms),
        alert.owner.clone().unwrap_or_default(),
    ];
    let labels = [tr!("Warning above"), tr!("Critical above"), tr!("Hold"), tr!("Owner")];
    Ok(Form::new(alert_marks::target(&alert), labels.into_iter().zip(now.clone()), move |values| {
        let fields = ["warning", "critical", "hold", "owner"].iter().zip(values).zip(&now);
        let changed = fields.filter(|((_, new), old)| *new != old);
        let pairs: Vec<String> =
            changed.map(|((field, value), _)| format!("alert.{}.{field}={value}", alert.rule)).collect();
        ensure!(!pairs.is_empty(), tr!("nothing was changed"));
        Set::read(alert.sale.clone(), &pairs)
    }))
}

async fn way_back(Earlier { request, plan, operation, job }: Earlier<'_, Set>) -> Result<Request> {
    let present = request.current(job).await?;
    let is_as_it_was_left = match operation.outcome {
        Outcome::Partial => request.check_unchanged(&plan.way_back, &present).is_ok(),
        _ => present == *request,
    };
    ensure!(is_as_it_was_left, sentence!("a later change to the same setting conflicts with it"));
    Ok(plan.way_back.clone().into())
}

impl Set {
    pub const THRESHOLD: &Shortcut = &Self::SHORTCUTS[1];

    /// Parses `KEY=VALUE` pairs.
    pub fn read(sale: Option<SaleId>, pairs: &[String]) -> Result<Self> {
        if let Some(sale) = sale {
            return Ok(Self::for_each_sale(pairs)?.of_sale(sale));
        }
        let set = Self::read_pairs(pairs)?;
        ensure!(set.rules.is_empty(), sentence!("rules and limits belong to one sale: name it"));
        Ok(set)
    }

    pub(super) fn of_sale(&self, sale: SaleId) -> Self {
        Self { sale: Some(sale), ..self.clone() }
    }

    fn read_pairs(pairs: &[String]) -> Result<Self> {
        ensure!(!pairs.is_empty(), sentence!("write KEY=VALUE, such as max_quantity=2"));
        let mut set = Self { sale: None, rules: Vec::new(), alerts: Vec::new(), evidence: None };
        for pair in pairs {
            let (key, value) = pair.split_once('=').context(sentence!("write KEY=VALUE, such as max_quantity=2"))?;
            let key = key.trim().to_lowercase();
            match key.strip_prefix("alert.").or(key.strip_prefix("alerts.")) {
                Some(rest) => set.alerts.push(AlertSetting::read(rest, value).context(key.clone())?),
                None => set.rules.push(pair.parse::<Assignment>().context(key)?),
            }
        }
        Ok(set)
    }

    /// Parses settings that any sale can have. `of_sale` fills in the sale afterwards.
    pub(super) fn for_each_sale(pairs: &[String]) -> Result<Self> {
        let set = Self::read_pairs(pairs)?;
        for setting in &set.alerts {
            let rule = &setting.rule;
            ensure!(
                known_rule(rule)?.is_per_sale(),
                sentence!("{rule} is measured over all sales: set it with --all", rule)
            );
        }
        Ok(set)
    }

    /// The same keys, with the values that they have now.
    async fn current(&self, job: &Job<'_>) -> Result<Self> {
        let mut current = self.clone();
        if let Some(id) = self.sale.as_ref().filter(|_| self.rules.is_empty()) {
            job.stores.system.require_sale(id).await?;
        }
        if let Some((id, first)) = self.sale.as_ref().zip(self.rules.first()) {
            let rules = job.stores.native(&first.key)?.ledger.sale(id).await?.sale.rules;
            rules.clone().with(&self.rules)?;
            current = current.with_values_of(&rules)?;
        }
        let notes = Notes::new(&[], &self.stored_notes(job).await?);
        for setting in &mut current.alerts {
            setting.value =
                notes.exactly(&setting.subject(self.sale.as_ref())).map_or(DEFAULT.into(), |note| note.value.clone());
        }
        Ok(current)
    }

    async fn stored_notes(&self, job: &Job<'_>) -> Result<Vec<Note>> {
        if self.alerts.is_empty() {
            Ok(Vec::new())
        } else {
            job.stores.monitoring.alert_notes_for(self.sale.as_ref()).await
        }
    }

    /// Stores the notes, keeping only the last for each key, because one SQL statement cannot write a row twice.
    pub(super) async fn keep_notes(&self, run: &Run<'_>) -> Result<()> {
        let notes = self.notes(&run.author.name, Utc::now().timestamp_millis());
        let notes: BTreeMap<_, Note> = notes.into_iter().map(|note| (note.subject.clone(), note)).collect_ordered();
        if notes.is_empty() {
            return Ok(());
        }
        run.stores.monitoring.keep_alert_notes(&notes.into_values().collect::<Vec<Note>>()).await
    }

    fn with_values_of(mut self, rules: &Rules) -> Result<Self> {
        for assignment in &mut self.rules {
            assignment.value = rules.get(&assignment.key)?;
        }
        Ok(self)
    }

    /// Refuses if a key has neither the value that the preview showed nor, from an earlier run, the new one.
    fn check_unchanged(&self, shown: &Self, present: &Self) -> Result<()> {
        for (((key, new), (_, before)), (_, now)) in self.pairs().zip(shown.pairs()).zip(present.pairs()) {
            ensure!(now == before || now == new, outdated(key.into(), before.into(), now.into()));
        }
        Ok(())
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

    pub(super) async fn loosens(&self, before: &Self, job: &Job<'_>) -> Result<Vec<String>> {
        let rules = self.rules.iter().zip(&before.rules).filter(|(new, old)| new.loosens(old));
        let mut keys: Vec<String> = rules.map(|(new, _)| new.key.clone()).collect();
        let stored = self.stored_notes(job).await?;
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
    const CHANGES: Changes = Changes::Running;
    const SHORTCUTS: &[Shortcut] = &[
        Shortcut::new("set", &["s"], phrase!("set a rule or limit"), form).needing(Offer::Journal),
        Shortcut::new("threshold", &["e"], phrase!("edit thresholds, owner"), threshold_form).hinted(phrase!("edit")),
    ];
    const UNDO: Option<UndoFn<Self>> = Some(|earlier| Box::pin(way_back(earlier)));
    type Arguments = Typed;
    type Plan = Plan;

    fn sales(&self) -> &[SaleId] {
        self.sale.as_slice()
    }

    fn triggers(&self, plan: &Self::Plan) -> Vec<Trigger> {
        let opened = self.sale.clone().zip(plan.opens).map(|(sale, units)| Trigger::Restock(sale, units));
        opened.into_iter().chain((!plan.loosens.is_empty()).then_some(Trigger::Loosening)).collect()
    }

    async fn plan(&self, job: &Job<'_>) -> Result<(Plan, Preview)> {
        let before = Self { evidence: None, ..self.current(job).await? };
        let loosens = self.loosens(&before, job).await?;
        let title = match &self.sale {
            Some(sale) => sentence!("Change the settings of {sale}", sale),
            None => sentence!("Change alert settings for all sales"),
        };
        let changes = before.pairs().zip(self.pairs());
        let mut preview = changes.fold(Preview::new(title), |preview, ((key, old), (_, new))| {
            preview.assuming(key.as_str(), old.as_str()).change(key, old, new)
        });
        if !loosens.is_empty() {
            let sale = self.sale.as_ref().map_or("--all", SaleId::as_str);
            let back =
                before.pairs().map(|(key, value)| format!("{key}={}", shlex::try_quote(&value).unwrap_or_default()));
            let back = format!("set {sale} {}", back.collect::<Vec<String>>().join(" "));
            preview = preview.note(sentence!("This loosens a limit. To reverse it, run undo, or: {back}", back));
        }
        let preview = self.evidence.iter().map(|evidence| evidence.sentence()).fold(preview, Preview::note);
        let mut opens = None;
        let sells_longer = self.rules.iter().zip(&before.rules).any(|(new, old)| new.sells_longer(old));
        if let Some(id) = self.sale.as_ref().filter(|_| sells_longer) {
            opens = Some(job.native()?.ledger.sale(id).await?.sum(|book| book.allotted - book.sold).max(0));
        }
        Ok((Plan { way_back: before, loosens, opens }, preview))
    }

    async fn apply(&self, plan: &Plan, run: &Run<'_>) -> Result<Done> {
        let present = self.current(run).await?;
        self.check_unchanged(&plan.way_back, &present)?;
        // An alert's threshold can also be inherited, from a setting for all sales that has changed since.
        if let Some(key) = self.loosens(&present, run).await?.iter().find(|key| !plan.loosens.contains(key)) {
            bail!(sentence!("it would now loosen {key}, which the preview did not: ask again", key));
        }
        let pairs = self.pairs().map(|(key, value)| format!("{key}={value}")).collect::<Vec<String>>().join(", ");
        let mut is_in_redis = true;
        if let Some(id) = self.sale.as_ref().filter(|_| !self.rules.is_empty()) {
            let stores = run.native()?;
            // Check again under the sale's lock, so that nothing can change between the check and the write.
            let change = |rules: Rules| {
                self.check_unchanged(&plan.way_back, &present.with_values_of(&rules)?)?;
                rules.with(&self.rules)
            };
            let sale = stores.ledger.change_rules(id, change).await?;
            run.work.reached(sentence!("The rules of {id} are set, and its alerts are not.", id));
            is_in_redis = stores.redis.publish_rules(&sale).await.is_ok();
        }
        self.keep_notes(run).await?;
        let not_in_redis = sentence!(" Redis does not have the new rules yet, and gets them from a keeper.");
        Ok(sentence!("Set {pairs}.", pairs).then_if(!is_in_redis, not_in_redis).into())
    }
}

pub type ManySets = Many<Set>;

impl PerSale for Set {
    fn title(sale: Sentence) -> Sentence {
        sentence!("Change the settings of {sale}", sale)
    }
}
