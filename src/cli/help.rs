//! `--help`: the commands grouped by job, an example for each, and all of it in the user's language.

use std::{collections::HashMap, sync::LazyLock};

use clap::{Arg, Command};

use crate::domain::text::language::Language;

const WIDTH: usize = 80;
const NAME_WIDTH: usize = 15;

const GROUPS: [(&str, &[&str]); 8] = [
    ("Get started", &["demo", "attach", "init", "doctor", "completions"]),
    ("Watch a sale", &["status", "alerts", "orders", "trace", "runbook", "watch"]),
    ("Cure an incident", &["replay", "repair", "reconcile", "settle", "set-aside", "reopen", "recover", "decide"]),
    ("Change a sale", &["pause", "resume", "restock", "withdraw", "rebalance", "set", "undo"]),
    ("Run sales with Stockroom", &["sale", "event", "serve", "queue"]),
    ("Work as a team", &["operators", "approvals", "approve", "reject"]),
    ("Review afterwards", &["review", "report", "audit", "findings", "refused"]),
    ("Rehearse", &["drill", "load"]),
];

/// Each is shown in the help of the command that it runs, and in that of the command's group.
pub const EXAMPLES: &[&str] = &[
    "demo --attached",
    "attach",
    "attach suggest",
    "init",
    "doctor",
    "completions bash",
    "status drop",
    "alerts list",
    r#"alerts ack lost drop --reason "looking into it""#,
    r#"alerts silence queue_lag --for 10m --reason "known backlog""#,
    "orders list drop --state lost,unsent",
    "orders show drop A-1042",
    r#"orders save drop --state lost -o lost.csv --reason "for support""#,
    r#"orders sign-off drop --order A-1042 --reason "refunded by hand""#,
    "orders export drop --status paid --output paid.csv",
    r#"orders cancel drop --buyers bots.csv --reason "bots""#,
    r#"orders refund drop --buyers returns.csv --reason "returned""#,
    "trace drop buyer-17",
    "runbook lost",
    "watch --metrics 127.0.0.1:9464",
    r#"replay drop --reason "the consumer crashed""#,
    r#"repair drop --reason "Redis was edited""#,
    "reconcile drop",
    r#"settle 42 --reason "the restock was interrupted""#,
    "set-aside list",
    r#"set-aside retry --all --reason "the writer is upgraded""#,
    r#"set-aside discard --all --reason "another program sent them""#,
    r#"reopen --reason "Redis failed over""#,
    r#"recover --reason "restored from last night's backup""#,
    r#"decide drop --reason "the shop has reported its payments""#,
    r#"pause drop --reason "wrong price""#,
    r#"resume drop --reason "the price is fixed""#,
    r#"restock drop 500 --reason "second pallet""#,
    r#"withdraw drop 20 --reason "damaged""#,
    r#"rebalance drop --reason "one bucket is empty""#,
    r#"set drop max_quantity=2 --reason "two for each buyer""#,
    r#"undo 42 --reason "wrong sale""#,
    r#"sale create drop --stock 1000 --reason "launch""#,
    r#"sale close drop --reason "it is over""#,
    "event list",
    r#"event apply double-11 plan.xlsx --reason "final plan""#,
    "event export double-11 --output plan.xlsx",
    r#"event archive double-11 --reason "it is over""#,
    "serve --roles gateway,relay",
    r#"queue add-partitions 4 --reason "more writers""#,
    "operators list",
    r#"operators enrol duty duty.pub --role operator --reason "new""#,
    r#"operators remove duty --reason "left the team""#,
    r#"operators confirm --reason "checked the list""#,
    r#"operators assign signer finance --reason "event day""#,
    "approvals list",
    r#"approvals set restock=1000 --reason "event day""#,
    r#"approve 42 --reason "counted it too""#,
    r#"reject 42 --reason "wrong sale""#,
    "review event.rec --at 10:03",
    "report drop --output drop.html",
    "audit list --sale drop --limit 20",
    "audit export --output audit.jsonl",
    "audit verify",
    "findings list",
    r#"findings sign-off 12.1 --reason "cured by the replay""#,
    "refused drop",
    "drill backlog",
    "load drop --requests 5000 --rate 500",
];

pub static CHINESE: LazyLock<HashMap<String, String>> =
    LazyLock::new(|| toml::from_str(include_str!("../../locales/zh-CN-help.toml")).unwrap_or_default());

/// The language of the help, which must be known before the command line can be parsed.
pub fn language() -> Language {
    let words = std::env::args_os().filter_map(|word| word.into_string().ok());
    let words: Vec<String> = words.flat_map(|word| Vec::from_iter(word.splitn(2, '=').map(String::from))).collect();
    let asked = words.windows(2).find(|pair| pair[0] == "--language").and_then(|pair| Language::named(&pair[1]));
    asked.or_else(Language::of_locale).unwrap_or_default()
}

pub fn in_language(language: Language) -> impl Fn(&str) -> String {
    move |english| {
        let translation = (language == Language::Chinese).then(|| CHINESE.get(english)).flatten();
        translation.map_or(english, String::as_str).into()
    }
}

/// The help of an argument that many commands share, and that has none of its own.
fn usual_help(arg: &Arg) -> Option<&'static str> {
    Some(match arg.get_id().as_str() {
        "sale" | "sales" => "The sale's id, as `stockroom status` lists it",
        "event" => "The event's name",
        "units" => "How many units",
        "seq" => "The number of the action's record in `stockroom audit list`",
        "rule" => "The alert's rule, as `stockroom alerts list` names it",
        "name" => "The operator's name",
        _ => return None,
    })
}

fn examples(path: &[&str]) -> Vec<String> {
    let runs_it = |example: &&&str| example.split(' ').take(path.len()).eq(path.iter().copied());
    EXAMPLES.iter().filter(runs_it).map(|example| format!("  stockroom {example}")).collect()
}

fn describe(command: Command, path: &[&str], say: &dyn Fn(&str) -> String) -> Command {
    let about = say(&command.get_about().map(ToString::to_string).unwrap_or_default());
    let described = |arg: Arg| {
        let help = arg.get_help().map(ToString::to_string).or(usual_help(&arg).map(Into::into));
        let heading = arg.get_help_heading().unwrap_or(if arg.is_positional() { "Arguments" } else { "Options" });
        let heading = say(heading);
        arg.help(say(&help.unwrap_or_default())).help_heading(heading)
    };
    let examples = if path.is_empty() { examples(&["demo"]) } else { examples(path) };
    let heading = say(if examples.len() > 1 { "Examples:" } else { "Example:" });
    command
        .about(about)
        .mut_args(described)
        .subcommand_help_heading(say("Commands"))
        .help_template(format!("{{about-with-newline}}\n{} {{usage}}\n\n{{all-args}}{{after-help}}", say("Usage:")))
        .after_help(format!("{heading}\n{}", examples.join("\n")))
        .mut_subcommands(|own| {
            let name = own.get_name().to_owned();
            describe(own, &[path, &[name.as_str()]].concat(), say)
        })
}

fn by_job(root: &Command, say: &dyn Fn(&str) -> String) -> String {
    let line = |name: &&str| {
        let about = root.find_subcommand(name).and_then(Command::get_about).map(ToString::to_string);
        let first = format!("{:NAME_WIDTH$}", format!("  {name}"));
        let others = " ".repeat(NAME_WIDTH);
        let layout = textwrap::Options::new(WIDTH).initial_indent(&first).subsequent_indent(&others);
        textwrap::fill(&about.unwrap_or_default(), layout) + "\n"
    };
    GROUPS.map(|(job, names)| format!("{}:\n{}", say(job), String::from_iter(names.iter().map(line)))).join("\n")
}

/// Adds the help to a whole grammar. `say` translates each English text.
pub fn with_help(root: Command, say: &dyn Fn(&str) -> String) -> Command {
    let root = describe(root, &[], say);
    let template = format!(
        "{{about-with-newline}}\n{} {{usage}}\n\n{}\n{}:\n{{options}}{{after-help}}\n\n{}",
        say("Usage:"),
        by_job(&root, say),
        say("Options"),
        say("Run `stockroom COMMAND --help` for a command's options and an example.")
    );
    root.help_template(template)
}
