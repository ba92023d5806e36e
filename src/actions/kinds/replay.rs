//! Resends orders that were accepted but have not reached the ledger.

use super::{
    many::{Many, PerSale},
    narrowing::Narrowing,
    prelude::*,
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Replay {
    pub sale: SaleId,
    #[serde(flatten)]
    pub narrowing: Narrowing,
}

/// Send lost orders again, so that the ledger gets them
#[derive(clap::Args)]
pub struct Typed {
    #[command(flatten)]
    chosen: Chosen,
    #[command(flatten)]
    narrowing: Narrowing,
}

impl Reads<Replay> for Typed {
    fn asked(self) -> Result<Asked> {
        Ok(Many::asked(self.chosen, move |sale| Replay { sale, narrowing: self.narrowing.clone() }))
    }
}

fn form(focus: &Focus<'_>) -> Result<Form> {
    Narrowing::picked_form(focus, |sale, narrowing| Replay { sale, narrowing })
        .unwrap_or_else(|| Many::form(focus, Replay::of))
}

fn narrowed_form(focus: &Focus<'_>) -> Result<Form> {
    Narrowing::typed_form(focus, Vec::new(), |sale, narrowing, _| Ok(Replay { sale, narrowing }))
}

impl Replay {
    pub fn of(sale: SaleId) -> Self {
        Self { sale, narrowing: Narrowing::default() }
    }
}

impl Action for Replay {
    const NAME: &str = "replay";
    const CHANGES: Changes = Changes::Running;
    const SHORTCUTS: &[Shortcut] = &[
        Shortcut::new("replay", &["o"], phrase!("send lost orders again"), form)
            .hinted(phrase!("replay"))
            .needing(Offer::Replay),
        Shortcut::new("replay-orders", &[], phrase!("replay orders by id"), narrowed_form).needing(Offer::ReplayOrders),
    ];
    type Arguments = Typed;
    type Plan = SystemPlan;

    fn sales(&self) -> &[SaleId] {
        std::slice::from_ref(&self.sale)
    }

    fn role(&self) -> Entitled {
        Entitled::OrKeeper(Rank::Operator)
    }

    async fn plan(&self, job: &Job<'_>) -> Result<(Self::Plan, Preview)> {
        let (plan, preview) =
            job.stores.system.plan_replay(&self.narrowing.request(&self.sale)?, job.read_only).await?;
        Ok((plan, self.narrowing.noted_in(preview)))
    }

    async fn apply(&self, plan: &SystemPlan, run: &Run<'_>) -> Result<Done> {
        run.stores.system.replay(&self.narrowing.request(&self.sale)?, plan, &run.work).await
    }
}

pub type ManyReplays = Many<Replay>;

impl PerSale for Replay {
    fn title(sale: Sentence) -> Sentence {
        sentence!("Replay for {sale}", sale)
    }
}
