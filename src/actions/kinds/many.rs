//! Runs an action on many sales, as one operation with one approval.

use futures::{FutureExt, future::BoxFuture};
use serde_json::json;

use super::prelude::*;
use crate::{
    actions::{
        Request,
        each::{Part, apply_each, plan_each},
    },
    domain::{accountability::lifecycle::Outcome, sorting::MergeSort},
};

/// An action on one sale that can also be requested for many sales.
pub trait PerSale: Action + Clone + Send + 'static {
    /// How many of each sale's changes the preview lists.
    const ROWS: usize = usize::MAX;
    /// The outcomes that a repeat resumes. An action that adds to a value must not start over after a partial run.
    const UNFINISHED: &[Outcome] = &[Outcome::InDoubt];

    fn title(sales: Sentence) -> Sentence;

    /// Fails if this system cannot run the action on many sales.
    fn check(_job: &Job<'_>) -> Result<()> {
        Ok(())
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Many<A> {
    #[serde(flatten)]
    sales: Sales,
    /// How the sales were selected, unless they were picked one by one.
    #[serde(default)]
    selection: Selection,
    /// One request per sale, in the order of `sales`.
    pub each: Vec<A>,
}

/// It has no command line of its own.
#[derive(clap::Args)]
pub struct NoArguments {}

impl<A: PerSale> From<NoArguments> for Many<A> {
    fn from(_: NoArguments) -> Self {
        Self::of(Selection::default(), Vec::new())
    }
}

impl<A: PerSale> Many<A> {
    /// Each request must name exactly one sale, and no two may name the same sale.
    pub fn of(selection: Selection, mut each: Vec<A>) -> Self {
        each.merge_sort_by(|a, b| a.sales().cmp(b.sales()));
        Self { sales: each.iter().flat_map(|one| one.sales()).cloned().collect(), selection, each }
    }

    pub fn on(selection: Selection, sales: &Sales, one: impl Fn(SaleId) -> A) -> Self {
        Self::of(selection, sales.as_slice().iter().cloned().map(one).collect())
    }
}

impl<A: PerSale + Into<Request>> Many<A>
where
    Self: Into<Request>,
{
    /// Builds the request from the command line.
    pub fn asked(chosen: Chosen, one: impl Fn(SaleId) -> A + Send + 'static) -> Asked {
        let Chosen { sale, selection } = chosen;
        match sale {
            Some(sale) => Asked::Whole(one(sale).into()),
            None => Asked::Of(selection.clone(), Box::new(move |sales| Self::on(selection, &sales, one).into())),
        }
    }

    /// Builds the console form for the marked sales, or else for the selected one.
    pub fn form(focus: &Focus<'_>, one: fn(SaleId) -> A) -> Result<Form> {
        match focus.marked() {
            Some(sales) => Ok(Form::of(focus.target()?, Self::on(Selection::default(), &sales, one))),
            None => Form::on_sale(focus, one),
        }
    }
}

struct One<'a, A: Action> {
    sale: &'a SaleId,
    request: &'a A,
    plan: &'a A::Plan,
}

impl<A: Action> Part for One<'_, A> {
    fn sale(&self) -> &SaleId {
        self.sale
    }

    fn apply<'a>(&'a self, run: &'a Run<'a>) -> BoxFuture<'a, Result<Done>> {
        self.request.apply(self.plan, run).boxed()
    }
}

/// Builds the undo request for the sales on which the operation took effect.
async fn way_back<A: PerSale>(Earlier { request: many, plan, operation, job }: Earlier<'_, Many<A>>) -> Result<Request>
where
    Many<A>: Into<Request>,
{
    let parts = operation.parts();
    let mut ways = Vec::new();
    for ((sale, request), plan) in many.sales.as_slice().iter().zip(&many.each).zip(plan) {
        if let Some((undo, operation)) = A::UNDO.zip(parts.get(sale).filter(|part| part.took_effect())) {
            ways.push((sale, undo(Earlier { request, plan, operation, job })));
        }
    }
    let sales: Vec<&SaleId> = ways.iter().map(|way| way.0).collect();
    let each = plan_each(ways).await?;
    let name = each.first().context(sentence!("it changed no sale"))?.name();
    Request::stored(name, &json!({ "sales": sales, "each": each }))
}

impl<A: PerSale> Action for Many<A>
where
    Self: Into<Request>,
{
    const NAME: &'static str = A::NAME;
    const CHANGES: Changes = A::CHANGES;
    const URGENCY: Urgency = A::URGENCY;
    const UNDO: Option<UndoFn<Self>> =
        if A::UNDO.is_some() { Some(|earlier| Box::pin(way_back(earlier))) } else { None };
    const RESUMES: &'static [Outcome] = A::UNFINISHED;
    const IS_MANY: bool = true;

    type Arguments = NoArguments;
    type Plan = Vec<A::Plan>;

    fn sales(&self) -> &[SaleId] {
        self.sales.as_slice()
    }

    fn role(&self) -> Entitled {
        self.each.first().map_or(Entitled::AtLeast(Rank::Operator), A::role)
    }

    fn triggers(&self, plans: &Self::Plan) -> Vec<Trigger> {
        self.each.iter().zip(plans).flat_map(|(one, plan)| one.triggers(plan)).collect()
    }

    fn credits(&self, plans: &Self::Plan) -> Vec<Allowance> {
        self.each.iter().zip(plans).flat_map(|(one, plan)| one.credits(plan)).collect()
    }

    async fn plan(&self, job: &Job<'_>) -> Result<(Self::Plan, Preview)> {
        A::check(job)?;
        let sales = self.sales();
        ensure!(self.each.iter().flat_map(A::sales).eq(sales), "its requests are not one for each of its sales");
        let plans = sales.iter().zip(&self.each).map(|(sale, one)| (sale, one.plan(job).boxed())).collect();
        let (plans, previews): (Vec<A::Plan>, Vec<Preview>) = plan_each(plans).await?.into_iter().unzip();
        let mut previews: Vec<(SaleId, Preview)> = sales.iter().cloned().zip(previews).collect();
        previews.merge_sort_by(|a, b| a.0.natural(&b.0));
        let how = Sentence::Joined(vec![" (".into(), self.selection.name(), ")".into()]);
        let title = A::title(text::sales(sales.len()).then_if(!self.selection.is_empty(), how));
        Ok((plans, Preview::new(title).of_each(previews, A::ROWS)))
    }

    async fn apply(&self, plans: &Self::Plan, run: &Run<'_>) -> Result<Done> {
        let all = self.sales().iter().zip(&self.each).zip(plans);
        let parts: Vec<One<'_, A>> = all.map(|((sale, request), plan)| One { sale, request, plan }).collect();
        apply_each(run, &parts).await
    }
}
