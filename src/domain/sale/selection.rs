//! Which sales a command is about.

use serde::{Deserialize, Serialize};

use crate::domain::{
    ids::SaleId,
    sale::labels::{Labels, read_event},
    text::sentence::{Sentence, sentence},
};

/// The flags that stand in place of a sale.
pub const SELECTORS: [&str; 2] = ["event", "tags"];

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize, clap::Args)]
#[serde(default)]
pub struct Selection {
    /// The sales of this event, in place of SALE
    #[arg(long, value_parser = read_event)]
    pub event: Option<String>,
    /// The sales with this tag, in place of SALE. A sale must match every --tag and --event
    #[arg(long = "tag", value_name = "TAG")]
    pub tags: Vec<String>,
}

impl Selection {
    pub fn of_event(event: &str) -> Self {
        Self { event: Some(event.into()), tags: Vec::new() }
    }

    /// An empty selection matches every sale.
    pub fn is_empty(&self) -> bool {
        self.event.is_none() && self.tags.is_empty()
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        (self.event.is_none() || self.event == labels.event) && self.tags.iter().all(|tag| labels.has_tag(tag.trim()))
    }

    pub fn name(&self) -> Sentence {
        let event = self.event.iter().map(|event| sentence!("event {event}", event));
        Sentence::list(event.chain(self.tags.iter().map(|tag| sentence!("tag {tag}", tag))), ", ")
    }

    pub fn matches_nothing(&self) -> Sentence {
        sentence!("no sale has {selection}; `stockroom event list` shows what there is", selection = self.name())
    }
}

/// One sale, some, or all.
#[derive(Debug, Clone, Default, clap::Args)]
pub struct Scope {
    #[arg(conflicts_with_all = SELECTORS)]
    pub sale: Option<SaleId>,
    #[command(flatten)]
    pub selection: Selection,
}

/// One sale or some, and never all for want of an argument.
#[derive(Debug, Clone, clap::Args)]
pub struct Chosen {
    #[arg(conflicts_with_all = SELECTORS, required_unless_present_any = SELECTORS)]
    pub sale: Option<SaleId>,
    #[command(flatten)]
    pub selection: Selection,
}

impl From<Chosen> for Scope {
    fn from(Chosen { sale, selection }: Chosen) -> Self {
        Self { sale, selection }
    }
}

impl Scope {
    pub const ALL: Self = Self { sale: None, selection: Selection { event: None, tags: Vec::new() } };

    pub fn of(sale: Option<&SaleId>) -> Self {
        Self { sale: sale.cloned(), ..Self::ALL }
    }

    pub fn covers(&self, id: &SaleId, labels: &Labels) -> bool {
        self.sale.as_ref().is_none_or(|only| only == id) && self.selection.matches(labels)
    }
}
