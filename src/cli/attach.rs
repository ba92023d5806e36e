//! `stockroom attach`: asks for a shop's addresses, goes through the drafted mappings, and writes the config.

use std::{
    io::IsTerminal,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use crossterm::{
    cursor::MoveToPreviousLine,
    execute,
    terminal::{self, Clear, ClearType},
};
use dialoguer::{Confirm, Input, Password, Select};
use unicode_width::UnicodeWidthStr;

use super::{exit::usage, print};
use crate::{
    attached::{Draft, Line, suggest},
    clients::file,
    config::{self, Config, attach::Attach},
    domain::{
        checks::{Check, Grade},
        snapshot::offer::Offer,
        text::{harmless, language::tr},
    },
    system::Stores,
};

fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

fn ask(prompt: String, usual: &str) -> Result<String> {
    let prompt = format!("{prompt} [{usual}]");
    let typed = Input::<String>::new().with_prompt(&prompt).report(false).allow_empty(true).interact_text()?;
    // A URL may hold a password, and the prompt clears only the last row of an answer that wrapped.
    let rows_above = format!("{prompt}: {typed}").width().saturating_sub(1) / usize::from(terminal::size()?.0.max(1));
    if let Ok(rows_above @ 1..) = u16::try_from(rows_above) {
        execute!(std::io::stderr(), MoveToPreviousLine(rows_above), Clear(ClearType::FromCursorDown))?;
    }
    Ok(Some(typed.trim()).filter(|typed| !typed.is_empty()).unwrap_or(usual).into())
}

fn ask_secret(prompt: String) -> Result<Option<String>> {
    let typed = Password::new().with_prompt(prompt).allow_empty_password(true).report(false).interact()?;
    Ok(Some(typed).filter(|typed| !typed.is_empty()))
}

/// Asks for a URL, and for its password unless it has one.
fn ask_url(prompt: String, usual: &str) -> Result<String> {
    let typed = ask(prompt.clone(), usual)?;
    let parsed = url::Url::parse(typed.strip_prefix("jdbc:").unwrap_or(&typed));
    let Some(mut url) = parsed.ok().filter(|url| url.has_host() && url.scheme() != "sqlite") else {
        return Ok(typed);
    };
    if url.password().is_none() {
        let password = ask_secret(tr!("Its password, or Enter for none"))?;
        url.set_password(password.map(|password| password.replace('%', "%25")).as_deref()).ok();
    }
    print::aside(format!("{prompt}: {}", config::secret::Secret::from(url.to_string()).address()));
    Ok(url.into())
}

fn ask_broker() -> Result<String> {
    let kinds = [tr!("A Redis stream, or none"), "Kafka".into(), "RocketMQ".into(), "RabbitMQ".into()];
    let kind =
        Select::new().with_prompt(tr!("The queue that carries the orders")).items(&kinds).default(0).interact()?;
    Ok(match kind {
        1 => format!("\n[kafka]\nbrokers = {}\n", quoted(&ask(tr!("Kafka's brokers"), "127.0.0.1:9092")?)),
        2 => {
            let mut table = format!(
                "\n[rocketmq]\nname_servers = {}\n",
                quoted(&ask(tr!("RocketMQ's name servers"), "127.0.0.1:9876")?)
            );
            if let Some(access_key) = ask_secret(tr!("Its access key, or Enter for none"))? {
                let secret_key = ask_secret(tr!("Its secret key"))?.unwrap_or_default();
                table += &format!("access_key = {}\nsecret_key = {}\n", quoted(&access_key), quoted(&secret_key));
            }
            table
        }
        3 => {
            let url = ask_url(tr!("RabbitMQ's URL"), "amqp://guest@127.0.0.1:5672/%2f")?;
            let host = url::Url::parse(&url).ok().and_then(|url| url.host_str().map(String::from)).unwrap_or_default();
            let management = ask(tr!("The URL of its management API"), &format!("http://{host}:15672"))?;
            format!("\n[rabbitmq]\nurl = {}\nmanagement = {}\n", quoted(&url), quoted(&management))
        }
        _ => String::new(),
    })
}

fn ask_addresses() -> Result<String> {
    let redis = ask_url(tr!("Redis's URL"), "redis://127.0.0.1:6379")?;
    print::aside(tr!("A database's URL starts with mysql://, postgres:// or sqlite://."));
    let ledger = ask_url(tr!("The database's URL"), "mysql://root@127.0.0.1:3306/shop")?;
    Ok(format!("[redis]\nurl = {}\n\n[ledger]\nurl = {}\n{}", quoted(&redis), quoted(&ledger), ask_broker()?))
}

async fn draft_for(addresses: &str, path: &Path) -> Result<Draft> {
    let config = Config::parse(addresses, path)?;
    print::aside(tr!("Sampling the stores. This only reads, and takes up to a minute."));
    suggest(&config).await
}

/// Returns the config's addresses and the draft for them. It asks again until the stores answer.
async fn connect(path: &Path) -> Result<(String, Draft)> {
    if path.exists() {
        let addresses = config::file::read_text(path)?;
        let path_shown = path.display();
        ensure!(
            Config::parse(&addresses, path)?.attach.is_none(),
            usage(anyhow::anyhow!(tr!(
                "{path_shown} already has [attach]. To start again, name a new file with --config.",
                path_shown
            )))
        );
        let prompt = tr!("Use the addresses in {path_shown}, and add the shop's mappings to it?", path_shown);
        ensure!(
            Confirm::new().with_prompt(prompt).interact()?,
            tr!("Nothing was written. Name a new file with --config.")
        );
        return draft_for(&addresses, path).await.map(|draft| (addresses, draft));
    }
    loop {
        let addresses = ask_addresses()?;
        match draft_for(&addresses, path).await {
            Ok(draft) => return Ok((addresses, draft)),
            Err(error) => print::aside(tr!("That did not work: {error}", error = format!("{error:#}"))),
        }
    }
}

/// Runs the checks of `doctor` on the draft as it stands.
async fn check(addresses: &str, draft: &mut Draft, path: &Path) -> Result<(Config, Vec<Check>)> {
    draft.write();
    let config = Config::parse(&format!("{addresses}{}", draft.config), path)?;
    let checks = Stores::new(config.clone())?.system.check_setup().await;
    Ok((config, checks))
}

fn show(check: &Check) {
    print::aside(format!("  {} {} {}: {}", <&str>::from(check.state), check.store, check.check, check.found));
}

/// Asks about one line. Returns whether the user changed its text.
fn review(line: &mut Line) -> Result<bool> {
    print::aside("");
    [line.table].into_iter().chain(line.text.lines()).for_each(print::aside);
    textwrap::wrap(&line.why.to_string(), 76).iter().for_each(|part| print::aside(format!("  {part}")));
    let mut choices = vec![tr!("Use it"), tr!("Change it")];
    choices.extend((!line.is_required()).then(|| tr!("Leave it out")));
    let usual = if line.confirmed { 0 } else { choices.len() - 1 };
    let choice = Select::new().items(&choices).default(usual).interact()?;
    print::aside(format!("  > {}", choices[choice]));
    line.confirmed = choice != 2;
    if choice == 1 {
        let edit = |text: &str| {
            Input::<String>::new().with_prompt(tr!("Edit")).with_initial_text(text).allow_empty(true).interact_text()
        };
        line.text = line.text.lines().map(edit).collect::<Result<Vec<String>, _>>()?.join("\n");
        line.why = tr!("This was written by hand.").into();
    }
    Ok(choice == 1)
}

/// Goes through the lines. A changed one is tried at once, and asked about again with what it gave.
async fn review_all(addresses: &str, draft: &mut Draft, path: &Path) -> Result<()> {
    for index in 0..draft.lines.len() {
        while review(&mut draft.lines[index])? {
            if draft.lines.iter().any(|line| line.is_required() && !line.confirmed) {
                break;
            }
            let Line { table, text, .. } = draft.lines[index].clone();
            let is_about_it = |check: &&Check| match table.contains("queues") {
                true => check.store == "queue",
                false => text.starts_with(check.check) && (table.contains(check.store) || check.check == "sales"),
            };
            match check(addresses, draft, path).await {
                Ok((_, checks)) => checks.iter().filter(is_about_it).for_each(show),
                Err(error) => print::aside(format!("  {error:#}")),
            }
        }
    }
    Ok(())
}

/// What Stockroom can see, name and cure with these mappings, and the one mapping that would add most.
fn abilities(attach: &Attach) -> [String; 4] {
    let offers = attach.offers();
    let list = |all: &[(Offer, String)]| {
        let offered: Vec<&str> =
            all.iter().filter(|(offer, _)| offers.contains(offer)).map(|(_, text)| text.as_str()).collect();
        if offered.is_empty() { tr!("nothing yet") } else { offered.join(", ") }
    };
    let sees = list(&[
        (Offer::RedisStock, tr!("the stock in Redis")),
        (Offer::MissingStock, tr!("whether the ledger agrees")),
        (Offer::Sold, tr!("the units sold")),
        (Offer::Queue, tr!("the queue's backlog")),
        (Offer::DeadLetters, tr!("its dead letters")),
    ]);
    let names = list(&[(Offer::Lost, tr!("each order that is lost"))]);
    let cures = list(&[
        (Offer::Replay, "replay".into()),
        (Offer::Repair, "repair".into()),
        (Offer::Withdraw, "restock".into()),
        (Offer::Pause, "pause".into()),
    ]);
    let has_dead_letters = attach.queues.iter().any(|queue| queue.is_dead_letters);
    let next = match attach.lacks_for_proof() {
        Some(mapping) => tr!("Add {mapping} next. Without it, a verdict under load is only an estimate.", mapping),
        None if attach.redis.buyers.is_none() => {
            tr!("Add [attach.redis] buyers next, if Redis has them. It names the orders that were never sent.")
        }
        None if !offers.contains(&Offer::Replay) && has_dead_letters => {
            tr!("Add the order of the dead-letter queue next. A replay can then send its messages back.")
        }
        None if attach.ledger.restock.is_none() => {
            tr!("Add [attach.ledger] restock next. It lets you add and withdraw stock.")
        }
        None => tr!("No further mapping would add much."),
    };
    [
        tr!("Stockroom can now see: {sees}.", sees),
        tr!("It can name: {names}.", names),
        tr!("It can cure with: {cures}.", cures),
        next,
    ]
}

/// Replaces the file in one step, so that an interruption leaves the addresses that were in it.
fn save(path: &Path, text: &str) -> Result<()> {
    let path = path.canonicalize().unwrap_or_else(|_| path.into());
    file::Draft::holding(&path, format!("{text}\n").as_bytes())?.finish()
}

/// Returns whether the user wants to open the console.
pub async fn attach(path: Option<PathBuf>) -> Result<bool> {
    ensure!(
        std::io::stdin().is_terminal() && std::io::stderr().is_terminal(),
        usage(anyhow::anyhow!(
            "attach asks questions, and needs a terminal. `stockroom attach suggest` prints a draft without one"
        ))
    );
    let path = path.unwrap_or(config::FILE_NAME.into());
    let (addresses, mut draft) = connect(&path).await?;
    draft.unread.iter().for_each(|why| print::aside(harmless(why)));
    let (config, checks) = loop {
        review_all(&addresses, &mut draft, &path).await?;
        match check(&addresses, &mut draft, &path).await {
            Ok(checked) => break checked,
            Err(error) => print::aside(tr!("That did not work: {error}", error = format!("{error:#}"))),
        }
    };
    save(&path, &format!("{addresses}{}", draft.config)).with_context(|| format!("cannot write {}", path.display()))?;
    print::aside("");
    print::aside(tr!("Wrote {path}, which only you can read.", path = path.display()));
    checks.iter().filter(|check| check.state != Grade::Ok).for_each(show);
    let abilities = config.attach.iter().flat_map(abilities);
    abilities.for_each(|text| textwrap::wrap(&text, 78).iter().for_each(print::aside));
    Ok(Confirm::new().with_prompt(tr!("Open the console?")).default(true).interact()?)
}
