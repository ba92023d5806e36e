//! The command line: it parses arguments and prints tables or JSON.

mod act;
mod args;
mod attach;
mod audit;
mod daemon;
mod event;
mod exit;
mod grammar;
mod help;
mod inspect;
mod log;
mod orders;
mod print;
mod progress;
mod rehearse;
mod report;
mod runbook;
mod serve;
mod status;
mod team;
#[cfg(test)]
mod tests;
mod values;
mod watch;

use std::{io::Write, path::PathBuf};

use anyhow::Result;
use rustix::fs::Mode;

use self::{
    act::act,
    args::{
        AlertsCommand, ApprovalsCommand, AuditCommand, Cli, Command, EventCommand, FindingsCommand, Global, Look,
        OperatorsCommand, ReportArgs, SetAsideCommand,
    },
    exit::{Exit, Usage, usage},
    grammar::Invocation,
};
use crate::{
    actions::{Actor, Decision, Instruction},
    config::{self, Config},
    console,
    domain::{
        sale::selection::{Chosen, Scope},
        text::{
            harmless,
            language::{self, Language},
        },
    },
    native::init::Claim,
    system::Stores,
};

/// Runs the `stockroom` command with this process's arguments, and ends the process.
pub fn main() -> ! {
    // Recordings, exports and databases hold buyers' ids, so every file is created for its owner only.
    rustix::process::umask(Mode::RWXG | Mode::RWXO);
    // With a handler, a write past the limit on a file's size fails and does not end the process.
    signal_hook::flag::register(signal_hook::consts::SIGXFSZ, Default::default()).ok();
    let invocation = grammar::read();
    // The keeper runs actions on a worker thread, so workers get as much stack as the main thread has.
    let runtime = tokio::runtime::Builder::new_multi_thread().thread_stack_size(8 << 20).enable_all().build();
    let result = runtime.map_err(Into::into).and_then(|runtime| {
        let result = runtime.block_on(carry_out(invocation));
        // A call to a store that hangs must not hold up the exit.
        runtime.shutdown_background();
        result
    });
    log::flush();
    let exit = result.unwrap_or_else(|error| {
        let message = format!("{error:#}").split('\n').map(harmless).collect::<Vec<String>>().join("\n");
        writeln!(std::io::stderr(), "stockroom: {message}").ok();
        if error.is::<Usage>() { Exit::BadUsage } else { Exit::Failed }
    });
    exit.end_process()
}

fn find_config(global: &Global) -> Result<Config> {
    global.env.as_deref().map_or_else(|| Config::find(global.config.as_deref()), Config::of_environment).map_err(usage)
}

/// Loads the config, which is optional with `can_do_without`: a recording can be opened on a machine that has none.
fn config_unless(can_do_without: bool, global: &Global) -> Result<Option<Config>> {
    match find_config(global) {
        Err(_) if can_do_without && global.config.is_none() && global.env.is_none() && !Config::exists() => Ok(None),
        found => found.map(Some),
    }
}

fn appearance(mut config: config::Console, look: Look) -> Result<console::Appearance> {
    config.theme = look.theme.unwrap_or(config.theme);
    config.language = look.language.or(config.language);
    config.ascii |= look.ascii;
    console::Appearance::new(&config, look.wall).map_err(usage)
}

async fn open(config: Config, global: &Global) -> Result<Actor> {
    let stores = Stores::new(config).map_err(usage)?;
    // Ignore a failure: reading works without the audit file, and an action reports the error itself.
    stores.open_audit_file().await.ok();
    Ok(Actor::new(&stores, global.read_only, global.key.clone()))
}

async fn carry_out(invocation: Invocation) -> Result<Exit> {
    match invocation {
        Invocation::Action(global, request, how) => {
            let asked = request.map_err(usage)?;
            let actor = open(find_config(&global)?, &global).await?;
            let request = actor.resolve(asked).await?;
            act(&actor, request.into(), how, global.json).await
        }
        Invocation::Other(cli) => run(cli).await,
    }
}

async fn run(Cli { global, look, record, command }: Cli) -> Result<Exit> {
    let json = global.json;
    if record.is_some() && !matches!(command, None | Some(Command::Watch { .. })) {
        return Err(usage(args::misplaced_record()));
    }
    let open = async |config: Config| open(config, &global).await;
    match command {
        Some(Command::Demo { dir, headless, no_traffic, kafka, attached, event, look: own }) => {
            let appearance = if headless { None } else { Some(appearance(config::Console::default(), own.or(look))?) };
            match attached {
                true => rehearse::demo(crate::demo::start_attached(dir, !no_traffic), appearance, &global).await,
                false => rehearse::demo(crate::demo::start(dir, kafka, !no_traffic, event), appearance, &global).await,
            }
        }
        Some(Command::Drill { scenarios, kafka }) => rehearse::drill(scenarios, kafka, json).await,
        Some(Command::Attach { command: Some(_) }) => inspect::suggest(&find_config(&global)?, json).await,
        Some(Command::Attach { command: None }) => {
            language::choose(look.language.or_else(Language::of_locale).unwrap_or_default());
            let of_environment = global.env.as_ref().map(|name| format!("stockroom.{name}.toml").into());
            match attach::attach(of_environment.or(global.config.clone())).await? {
                true => open_console(find_config(&global)?, &global, look, record).await,
                false => Ok(Exit::Done),
            }
        }
        Some(Command::Runbook { rule }) => runbook::show(rule.as_deref()),
        Some(Command::Completions { shell }) => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut grammar::grammar(), "stockroom", &mut script);
            std::io::stdout().write_all(&script).ok();
            Ok(Exit::Done)
        }
        Some(Command::Audit(AuditCommand::Verify { file, checkpoint })) => {
            let actor = if file.is_none() { Some(open(find_config(&global)?).await?) } else { None };
            audit::verify(actor.as_ref(), file.as_deref(), &checkpoint, json).await
        }
        Some(Command::Review { path, at, look: own }) => {
            let config = config_unless(path.is_some(), &global)?;
            let path = path.map(Ok).or(config.as_ref().map(Config::recording)).transpose()?.unwrap_or_default();
            let appearance = appearance(config.map(|config| config.console).unwrap_or_default(), own.or(look))?;
            console::review(&path, at.as_deref(), appearance).await.map(|()| Exit::Done)
        }
        Some(Command::Report(args)) => match config_unless(args.recording.is_some(), &global)? {
            Some(config) => {
                report::report(
                    Some(&open(config).await?.stores),
                    ReportArgs { language: args.language.or(look.language), ..args },
                    json,
                )
                .await
            }
            None => report::report(None, args, json).await,
        },
        Some(Command::Watch { test: true, .. }) => watch::test(&open(find_config(&global)?).await?.stores.config).await,
        Some(Command::Watch { record: own, metrics, .. }) => {
            watch::watch(&open(find_config(&global)?).await?, own.or(record), metrics).await
        }
        Some(command) => on_stores(command, &open(find_config(&global)?).await?, json).await,
        None => open_console(find_config(&global)?, &global, look, record).await,
    }
}

async fn open_console(config: Config, global: &Global, look: Look, record: Option<PathBuf>) -> Result<Exit> {
    let appearance = appearance(config.console.clone(), look)?;
    let recording = watch::recording(&config, record)?;
    console::run(open(config, global).await?, appearance, recording, None).await.map(|()| Exit::Done)
}

async fn on_stores(command: Command, actor: &Actor, json: bool) -> Result<Exit> {
    let stores = &actor.stores;
    match command {
        Command::Init { new_identity: true, .. } => serve::init(actor, Claim::NewIdentity, json).await,
        Command::Init { join, .. } => serve::init(actor, if join { Claim::Join } else { Claim::Own }, json).await,
        Command::Serve { roles, listen } => serve::serve(actor, &roles, listen).await,
        Command::Doctor { selection } => inspect::doctor(stores, selection, json).await,
        Command::Event(EventCommand::List) => event::list(stores, json).await,
        Command::Event(EventCommand::Export { event, output }) => event::export(stores, &event, output).await,
        Command::Orders(args::OrdersCommand::Export { chosen, status, output }) => {
            orders::export(stores, chosen, &status, output, json).await
        }
        Command::Orders(args::OrdersCommand::List { sale, state, output }) => {
            orders::list(stores, &sale, &state, output, json).await
        }
        Command::Orders(args::OrdersCommand::Show { sale, id }) => orders::show(stores, &sale, &id, json).await,
        Command::Status { scope } => status::status(stores, &scope, json).await,
        Command::Alerts(AlertsCommand::List { scope }) => status::alerts(stores, &scope, json).await,
        Command::Trace { sale, buyer } => inspect::trace(stores, &sale, &buyer, json).await,
        Command::Refused { sale } => orders::refused(stores, &sale, json).await,
        Command::Audit(AuditCommand::List { sale, selection, limit }) => {
            audit::list(actor, Scope { sale, selection }, limit, json).await
        }
        Command::Audit(AuditCommand::Export { output }) => audit::export(stores, output).await,
        Command::Operators(OperatorsCommand::List) => team::operators(stores, json).await,
        Command::Approvals(ApprovalsCommand::List) => team::approvals(stores, json).await,
        Command::Findings(FindingsCommand::List { sale, all }) => team::findings(stores, sale, all, json).await,
        Command::SetAside(SetAsideCommand::List) => inspect::set_aside(stores, json).await,
        Command::Reconcile { chosen: Chosen { sale: Some(sale), .. }, history: true, .. } => {
            inspect::reports(stores, &sale, json).await
        }
        Command::Reconcile { chosen, reason, dry_run, op_id, .. } => {
            act::reconcile(actor, chosen, reason, dry_run, op_id, json).await
        }
        Command::Load(args) => rehearse::load(actor, args, json).await,
        Command::Audit(AuditCommand::Verify { .. })
        | Command::Watch { .. }
        | Command::Review { .. }
        | Command::Report(_)
        | Command::Attach { .. }
        | Command::Demo { .. }
        | Command::Drill { .. }
        | Command::Runbook { .. }
        | Command::Completions { .. } => Ok(Exit::BadUsage),
        Command::Approve(on) => {
            act(actor, Instruction::Decision(Decision::on(stores, on.id, true).await?), on.how, json).await
        }
        Command::Reject(on) => {
            act(actor, Instruction::Decision(Decision::on(stores, on.id, false).await?), on.how, json).await
        }
    }
}
