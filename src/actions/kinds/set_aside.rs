//! Retries or discards messages that the writer could not book.

use super::prelude::*;

const MOST_AT_ONCE: u32 = 10_000;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, clap::Args)]
pub struct Messages {
    /// The message's id in `stockroom set-aside list`
    #[arg(required_unless_present = "all")]
    id: Option<String>,
    /// All messages that are set aside
    #[arg(long, conflicts_with = "id")]
    #[serde(skip)]
    all: bool,
}

/// Try to book them again
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, clap::Args)]
#[serde(transparent)]
pub struct Retry {
    #[command(flatten)]
    messages: Messages,
}

/// Discard them for good
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, clap::Args)]
#[serde(transparent)]
pub struct Discard {
    #[command(flatten)]
    messages: Messages,
}

fn form<R: Into<super::Request> + 'static>(request: fn(Messages) -> R) -> Result<Form> {
    Ok(Form::new("", [blank(tr!("Id, or blank for all"))], move |values| {
        let id = optional(values[0]).map(Into::into);
        Ok(request(Messages { all: id.is_none(), id }))
    }))
}

async fn plan(job: &Job<'_>, id: Option<&str>, title: Sentence) -> Result<(Vec<String>, Preview)> {
    let stores = job.native()?;
    let messages = stores.ledger.waiting_messages(id, MOST_AT_ONCE).await?;
    ensure!(!messages.is_empty(), sentence!("no such message is set aside; `stockroom set-aside list` shows them"));
    let preview =
        Preview::new(title).count(sentence!("set aside"), Some(messages.len() as i64), -(messages.len() as i64));
    let examples = messages.iter().take(3).map(|message| format!("{}: {}", message.id, message.cause).into());
    let preview = examples.fold(preview, Preview::note);
    Ok((messages.into_iter().map(|message| message.id).collect(), preview))
}

fn booked(n: usize) -> Sentence {
    sentence!("Messages booked: {n}.", n)
}

fn discarded(n: usize) -> Sentence {
    sentence!("Messages discarded: {n}. The ledger keeps their bytes.", n)
}

impl Action for Retry {
    const NAME: &str = "set-aside retry";
    const CHANGES: Changes = Changes::Running;
    const SHORTCUTS: &[Shortcut] =
        &[Shortcut::new("retry", &["T"], phrase!("retry what is set aside"), |_| form(|messages| Self { messages }))
            .hinted(phrase!("retry"))
            .needing(Offer::SetAside)];
    type Arguments = Self;
    type Plan = Vec<String>;

    async fn plan(&self, job: &Job<'_>) -> Result<(Vec<String>, Preview)> {
        plan(job, self.messages.id.as_deref(), sentence!("Book messages that were set aside")).await
    }

    async fn apply(&self, ids: &Vec<String>, run: &Run<'_>) -> Result<Done> {
        let stores = run.native()?;
        let mut causes = Vec::new();
        for (tried, id) in (1..).zip(ids) {
            causes.extend(stores.guarded_commit(stores.ledger.retry_message(id)).await?);
            if tried > causes.len() {
                run.work.reached(booked(tried - causes.len()));
            }
        }
        match causes.first() {
            Some(cause) => {
                bail!(sentence!(
                    "{n} of {all} still cannot be booked: {cause}",
                    n = causes.len(),
                    all = ids.len(),
                    cause
                ))
            }
            None => Ok(booked(ids.len()).into()),
        }
    }
}

impl Action for Discard {
    const NAME: &str = "set-aside discard";
    const CHANGES: Changes = Changes::Running;
    const SHORTCUTS: &[Shortcut] = &[Shortcut::new("discard", &["D"], phrase!("discard what is set aside"), |_| {
        form(|messages| Self { messages })
    })
    .hinted(phrase!("discard"))
    .needing(Offer::SetAside)];
    type Arguments = Self;
    type Plan = Vec<String>;

    async fn plan(&self, job: &Job<'_>) -> Result<(Vec<String>, Preview)> {
        plan(job, self.messages.id.as_deref(), sentence!("Discard messages that were set aside")).await
    }

    async fn apply(&self, ids: &Vec<String>, run: &Run<'_>) -> Result<Done> {
        let stores = run.native()?;
        for (n, id) in (1..).zip(ids) {
            stores.ledger.discard_message(id).await?;
            run.work.reached(discarded(n));
        }
        Ok(discarded(ids.len()).into())
    }
}
