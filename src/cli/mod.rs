//! Arguments in, tables or JSON out.

mod act;
mod args;
mod audit;
mod daemon;
mod exit;
mod inspect;
mod print;
mod rehearse;
mod report;
mod serve;
mod status;
mod team;
mod values;
mod watch;

use std::io::Write;

use anyhow::{Result, anyhow};
use clap::{CommandFactory, Parser};

use self::{
    act::act,
    args::{
        AlertsCommand, ApprovalsCommand, AuditCommand, Cli, Command, FindingsCommand, Global, Look, OperatorsCommand,
        QueueCommand, SaleCommand, SetAsideCommand,
    },
    exit::{Exit, Usage, usage},
};
use crate::{
    actions::{
        Actor, {self},
    },
    config::{
        Config, {self},
    },
    console,
    domain::{
        BucketNo,
        accountability::team::{Member, Posting, Removal, ThresholdChange},
        text::harmless,
    },
    stores::Stores,
};

/// Runs the `stockroom` command with this process's arguments, and ends the process.
pub fn main() -> ! {
    let cli = Cli::parse();
    let result = tokio::runtime::Runtime::new().map_err(Into::into).and_then(|runtime| {
        let result = runtime.block_on(run(cli));
        // A call to a store that hangs must not hold up the exit.
        runtime.shutdown_background();
        result
    });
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

/// A recording can be opened on a machine that has no config.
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

async fn run(Cli { global, look, record, command }: Cli) -> Result<Exit> {
    let json = global.json;
    if record.is_some() && !matches!(command, None | Some(Command::Watch { .. })) {
        return Err(usage(anyhow!("--record is for the console and for watch")));
    }
    let open = async |config: Config| {
        let stores = Stores::new(config).map_err(usage)?;
        // Looking works without it, and an action says what is wrong.
        stores.open_audit_file().await.ok();
        anyhow::Ok(Actor::new(&stores, global.read_only, global.key.clone()))
    };
    match command {
        Some(Command::Demo { dir, headless, no_traffic, kafka, look: own }) => {
            let appearance = if headless { None } else { Some(appearance(config::Console::default(), own.or(look))?) };
            rehearse::demo(dir, kafka, !no_traffic, appearance, &global).await
        }
        Some(Command::Drill { scenarios, kafka }) => rehearse::drill(scenarios, kafka, json).await,
        Some(Command::Attach(_)) => inspect::suggest(&find_config(&global)?, json).await,
        Some(Command::Completions { shell }) => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "stockroom", &mut script);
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
            Some(config) => report::report(Some(&open(config).await?.stores), args, json).await,
            None => report::report(None, args, json).await,
        },
        Some(Command::Watch { test: true, .. }) => watch::test(&open(find_config(&global)?).await?.stores.config).await,
        Some(Command::Watch { record: own, metrics, .. }) => {
            watch::watch(&open(find_config(&global)?).await?, own.or(record), metrics).await
        }
        Some(command) => on_stores(command, &open(find_config(&global)?).await?, json).await,
        None => {
            let config = find_config(&global)?;
            let appearance = appearance(config.console.clone(), look)?;
            let recording = watch::recording(&config, record)?;
            console::run(open(config).await?, appearance, recording, None).await.map(|()| Exit::Done)
        }
    }
}

async fn on_stores(command: Command, actor: &Actor, json: bool) -> Result<Exit> {
    let stores = &actor.stores;
    let sale_of = async |seq: i64| {
        anyhow::Ok(stores.audit.operation(seq).await?.and_then(|earlier| earlier.heading.sale?.parse().ok()))
    };
    let (request, how): (actions::Request, _) = match command {
        Command::Init => return serve::init(actor, json).await,
        Command::Serve { roles, listen } => return serve::serve(actor, &roles, listen).await,
        Command::Doctor => return inspect::doctor(stores, json).await,
        Command::Status { sale } => return status::status(stores, sale.as_ref(), json).await,
        Command::Alerts(AlertsCommand::List { sale }) => return status::alerts(stores, sale.as_ref(), json).await,
        Command::Trace { sale, buyer } => return inspect::trace(stores, &sale, &buyer, json).await,
        Command::Refused { sale } => return inspect::refused(stores, &sale, json).await,
        Command::Audit(AuditCommand::List { sale, limit }) => {
            return audit::list(actor, sale, limit, json).await;
        }
        Command::Audit(AuditCommand::Export { output }) => return audit::export(stores, output).await,
        Command::Operators(OperatorsCommand::List) => return team::operators(stores, json).await,
        Command::Approvals(ApprovalsCommand::List) => return team::approvals(stores, json).await,
        Command::Findings(FindingsCommand::List { sale, all }) => return team::findings(stores, sale, all, json).await,
        Command::SetAside(SetAsideCommand::List) => return inspect::set_aside(stores, json).await,
        Command::Reconcile { sale, history: true, .. } => return inspect::reports(stores, &sale, json).await,
        Command::Reconcile { sale, reason, dry_run, op_id, .. } => {
            return act::reconcile(actor, sale, reason, dry_run, op_id, json).await;
        }
        Command::Load(args) => return rehearse::load(actor, args, json).await,
        Command::Audit(AuditCommand::Verify { .. })
        | Command::Watch { .. }
        | Command::Review { .. }
        | Command::Report(_)
        | Command::Attach(_)
        | Command::Demo { .. }
        | Command::Drill { .. }
        | Command::Completions { .. } => {
            return Ok(Exit::BadUsage);
        }

        Command::Sale(SaleCommand::Create { id, stock, buckets, pay_within, opens_at, closes_at, set, how }) => {
            let rules = [pay_within, opens_at, closes_at].into_iter().flatten().chain(set).collect();
            (actions::Create { sale: id, stock, buckets: buckets as BucketNo, rules }.into(), how)
        }
        Command::Sale(SaleCommand::Close(on)) => (actions::Close { sale: on.sale }.into(), on.how),
        Command::Restock(args::OnStock { target: on, units }) => {
            (actions::Restock { sale: on.sale, units, bucket: on.bucket }.into(), on.how)
        }
        Command::Withdraw(args::OnStock { target: on, units }) => {
            (actions::Withdraw { sale: on.sale, units, bucket: on.bucket }.into(), on.how)
        }
        Command::Rebalance(on) => (actions::Rebalance { sale: on.sale, bucket: on.bucket }.into(), on.how),
        Command::Replay(on) => (actions::Replay { sale: on.sale }.into(), on.how),
        Command::Repair(on) => (actions::Repair { sale: on.sale, bucket: on.bucket }.into(), on.how),
        Command::Pause(on) => (actions::Pause { sale: on.sale }.into(), on.how),
        Command::Resume(on) => (actions::Resume { sale: on.sale }.into(), on.how),
        Command::Set { mut words, all, evidence, how } => {
            let sale = if all {
                None
            } else {
                Some(words.remove(0).parse().map_err(|error| usage(anyhow::Error::new(error)))?)
            };
            let evidence = evidence.as_deref().map(actions::Evidence::read).transpose().map_err(usage)?.map(Box::new);
            (actions::Set { evidence, ..actions::Set::read(sale, &words).map_err(usage)? }.into(), how)
        }
        Command::Undo { seq, how } => (actions::Undo { seq, sale: sale_of(seq).await? }.into(), how),
        Command::Settle { seq, ledger_has_it, redis_has_it, how } => {
            (actions::Settle { seq, sale: sale_of(seq).await?, ledger_has_it, redis_has_it }.into(), how)
        }
        Command::Approve(on) => {
            (actions::Decision { seq: on.id, sale: sale_of(on.id).await?, approves: true }.into(), on.how)
        }
        Command::Reject(on) => {
            (actions::Decision { seq: on.id, sale: sale_of(on.id).await?, approves: false }.into(), on.how)
        }
        Command::Operators(OperatorsCommand::Enrol { name, public_key, role, how }) => {
            (Member { name, role, key: crate::audit::public_key(&public_key).map_err(usage)? }.into(), how)
        }
        Command::Operators(OperatorsCommand::Remove { name, how }) => (Removal { name }.into(), how),
        Command::Operators(OperatorsCommand::Assign { duty, name, how }) => (Posting { duty, name }.into(), how),
        Command::Approvals(ApprovalsCommand::Set { settings, how }) => (ThresholdChange { settings }.into(), how),
        Command::Findings(FindingsCommand::SignOff { id, how }) => {
            let case = stores.audit.cases().await?.into_iter().find(|case| case.id == id);
            (actions::SignOff { id, sale: case.and_then(|case| case.sale.parse().ok()) }.into(), how)
        }
        Command::Alerts(AlertsCommand::Ack(on)) => (actions::Ack { rule: on.rule, sale: on.sale }.into(), on.how),
        Command::Alerts(AlertsCommand::Silence { alert: on, lasts_ms }) => {
            (actions::Silence { rule: on.rule, sale: on.sale, lasts_ms }.into(), on.how)
        }
        Command::SetAside(SetAsideCommand::Retry(on)) => (actions::Retry { id: on.id }.into(), on.how),
        Command::SetAside(SetAsideCommand::Discard(on)) => (actions::Discard { id: on.id }.into(), on.how),
        Command::Queue(QueueCommand::AddPartitions { count, how }) => (actions::AddPartitions { count }.into(), how),
    };
    act(actor, request, how, json).await
}
