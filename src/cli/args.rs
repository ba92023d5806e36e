//! The command line's grammar, apart from the actions, which declare their own.

use std::{path::PathBuf, time::Duration};

use clap::{Args, Parser, Subcommand};

use super::values::{booked_status, language, percent, role, up_to_an_hour};
use crate::{
    demo::drill::Scenario,
    domain::{
        ids::{Buyer, OpId, Reason, SaleId},
        sale::{
            labels::read_event,
            selection::{Chosen, SELECTORS, Scope, Selection},
        },
        snapshot::process::Role,
        stock::{open_order::State, order::OrderStatus},
        text::parse_count,
    },
    report::Format,
};

/// The war-room console for flash sales. With no command, it opens the console.
#[derive(Parser)]
#[command(name = "stockroom", version, allow_negative_numbers = true)]
pub struct Cli {
    #[command(flatten)]
    pub global: Global,
    #[command(flatten)]
    pub look: Look,
    /// Record to this file, in place of [recorder] path
    #[arg(long, value_name = "PATH")]
    pub record: Option<PathBuf>,
    #[command(subcommand)]
    pub command: Option<Command>,
}

#[derive(Args)]
#[command(next_help_heading = "Global options")]
pub struct Global {
    /// The config file [default: ./stockroom.toml, then the user's config folder]
    #[arg(long, global = true, env = "STOCKROOM_CONFIG", value_name = "FILE", hide_env_values = true)]
    pub config: Option<PathBuf>,
    /// A named environment: use stockroom.NAME.toml in place of --config
    #[arg(long, global = true, value_name = "NAME")]
    pub env: Option<String>,
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
    /// Refuse every action
    #[arg(long, global = true)]
    pub read_only: bool,
    /// Your SSH key, once operators are enrolled [default: ssh-agent]
    #[arg(long, global = true, env = "STOCKROOM_KEY", value_name = "FILE", hide_env_values = true)]
    pub key: Option<PathBuf>,
}

#[derive(Args)]
#[command(next_help_heading = "Console options")]
pub struct Look {
    /// dark, light, high-contrast, colour-blind, terminal, or a theme file
    #[arg(long)]
    pub theme: Option<String>,
    /// en or zh-CN [default: from the locale]
    #[arg(long, value_parser = language)]
    pub language: Option<crate::domain::text::language::Language>,
    /// Draw with ASCII only
    #[arg(long)]
    pub ascii: bool,
    /// Start with large figures, for a wall
    #[arg(long)]
    pub wall: bool,
}

impl Look {
    /// These may stand before a command or after it.
    pub fn or(self, other: Self) -> Self {
        let theme = self.theme.or(other.theme);
        let language = self.language.or(other.language);
        Self { theme, language, ascii: self.ascii || other.ascii, wall: self.wall || other.wall }
    }
}

#[derive(Args)]
pub struct Confirmation {
    /// Why, for the audit log
    #[arg(long, value_name = "TEXT")]
    pub reason: Reason,
    /// Do not ask
    #[arg(long, short)]
    pub yes: bool,
    /// Show the preview, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Repeating an action with the same id changes nothing
    #[arg(long, value_name = "ID")]
    pub op_id: Option<OpId>,
    /// Go ahead without the approval that it needs, and say why
    #[arg(long, value_name = "TEXT")]
    pub emergency: Option<Reason>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run sales on embedded services, with buyers and the console
    Demo {
        /// Keep the files here. Other commands join with --config DIR/stockroom.toml
        #[arg(long)]
        dir: Option<PathBuf>,
        /// No console: run until stopped
        #[arg(long)]
        headless: bool,
        /// No buyers
        #[arg(long)]
        no_traffic: bool,
        /// Use these brokers in place of librdkafka's built-in cluster
        #[arg(long, value_name = "BROKERS")]
        kafka: Option<String>,
        /// Attach to somebody else's shop, which loses orders
        #[arg(long, conflicts_with = "kafka")]
        attached: bool,
        /// Run an event of 300 sales in three waves, from a spreadsheet
        #[arg(long, conflicts_with = "attached")]
        event: bool,
        #[command(flatten)]
        look: Look,
    },
    /// Create or migrate the tables and the topics, and stamp the stores as this deployment's
    Init {
        /// The ledger is a copy of another deployment's: give it an identity of its own
        #[arg(long)]
        new_identity: bool,
        /// The ledger has no identity, and replaces that of the deployment whose Redis and topic these are
        #[arg(long, conflicts_with = "new_identity")]
        join: bool,
    },
    /// Check each connection and setting, and say how to fix it. With --event, say whether that is ready to open
    Doctor {
        #[command(flatten)]
        selection: Selection,
    },
    /// Many sales, planned in a spreadsheet
    #[command(subcommand)]
    Event(EventCommand),
    /// List, export, cancel or refund orders
    #[command(subcommand)]
    Orders(OrdersCommand),
    /// Run the sale pipeline
    Serve {
        #[arg(long, value_delimiter = ',', default_value = "gateway,relay,writer,keeper", value_parser = role)]
        roles: Vec<Role>,
        /// In place of [gateway] listen
        #[arg(long, value_name = "ADDR")]
        listen: Option<std::net::SocketAddr>,
    },
    /// Print one snapshot
    Status {
        #[command(flatten)]
        scope: Scope,
    },
    /// Find drift. No stock changes
    Reconcile {
        #[command(flatten)]
        chosen: Chosen,
        /// List the kept results instead
        #[arg(long, conflicts_with_all = SELECTORS)]
        history: bool,
        #[arg(long, value_name = "TEXT")]
        reason: Option<Reason>,
        /// Check, and store nothing
        #[arg(long)]
        dry_run: bool,
        #[arg(long, value_name = "ID")]
        op_id: Option<OpId>,
        #[arg(long, short, hide = true)]
        yes: bool,
    },
    /// Set up the config for a shop that you already run, and open the console
    Attach {
        #[command(subcommand)]
        command: Option<AttachCommand>,
    },
    /// Follow one buyer's order through Redis, Kafka and the ledger
    Trace {
        sale: SaleId,
        /// A buyer id or an order id
        buyer: Buyer,
    },
    /// Print as CSV the orders that were accepted and then refused
    Refused { sale: SaleId },
    /// List, acknowledge or silence alerts
    #[command(subcommand)]
    Alerts(AlertsCommand),
    /// Read, export or verify the audit log
    #[command(subcommand)]
    Audit(AuditCommand),
    /// Who is enrolled, and who holds which duty
    #[command(subcommand)]
    Operators(OperatorsCommand),
    /// What needs a second person, and what is waiting for one
    #[command(subcommand)]
    Approvals(ApprovalsCommand),
    /// Agree to someone's request, and carry it out
    Approve(OnRequest),
    /// Turn a request down, or take back your own
    Reject(OnRequest),
    /// What reconciliations found, and who signed it off
    #[command(subcommand)]
    Findings(FindingsCommand),
    /// With no screen: evaluate alerts, notify, record and serve metrics
    Watch {
        /// In place of [recorder] path
        #[arg(long, value_name = "PATH")]
        record: Option<PathBuf>,
        /// Serve Prometheus metrics here, at /metrics
        #[arg(long, value_name = "ADDR")]
        metrics: Option<std::net::SocketAddr>,
        /// Send one test message to each destination, and stop
        #[arg(long, conflicts_with_all = ["record", "metrics"])]
        test: bool,
    },
    /// Open a recording in the console. It needs no store
    Review {
        /// [default: the configured recording]
        path: Option<PathBuf>,
        /// Open at this time
        #[arg(long, value_name = "TIME")]
        at: Option<String>,
        #[command(flatten)]
        look: Look,
    },
    /// Write the report of a sale or an event
    Report(ReportArgs),
    /// Messages that the writer could not book
    #[command(subcommand)]
    SetAside(SetAsideCommand),
    /// Send a spike of buyers to a gateway. Their orders are real
    Load(LoadArgs),
    /// Rehearse failures on services of its own
    Drill {
        /// [default: all]
        scenarios: Vec<Scenario>,
        /// Use these brokers in place of librdkafka's built-in cluster
        #[arg(long, value_name = "BROKERS")]
        kafka: Option<String>,
    },
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

#[derive(Subcommand)]
pub enum EventCommand {
    /// Each event, with its sales and tags
    List,
    /// Write an event as a file that `event apply` reads
    Export {
        #[arg(value_parser = read_event)]
        event: String,
        /// CSV, or a workbook if it ends in .xlsx [default: standard output]
        #[arg(long, short, value_name = "FILE")]
        output: Option<PathBuf>,
    },
}

#[derive(Subcommand)]
pub enum OrdersCommand {
    /// List the orders that are not placed, worst first
    List {
        sale: SaleId,
        /// Only those in this state. Several can be given, with commas
        #[arg(long, value_delimiter = ',', ignore_case = true)]
        state: Vec<State>,
        /// Write them to this file, as CSV unless with --json
        #[arg(long, short, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Write the orders as CSV, of any size
    Export {
        #[command(flatten)]
        chosen: Chosen,
        /// Only those that are unpaid, paid, released, refunded or refused. Several can be given, with commas
        #[arg(long, value_delimiter = ',', value_parser = booked_status)]
        status: Vec<OrderStatus>,
        /// [default: standard output]
        #[arg(long, short, value_name = "FILE")]
        output: Option<PathBuf>,
    },
}

#[derive(Subcommand)]
pub enum AttachCommand {
    /// Print a draft [attach] table, with the mappings that the stores' data confirms
    Suggest,
}

#[derive(Subcommand)]
pub enum AlertsCommand {
    /// Each rule's value against its thresholds
    List {
        #[command(flatten)]
        scope: Scope,
    },
}

#[derive(Subcommand)]
pub enum AuditCommand {
    /// The actions, oldest first
    List {
        #[arg(long, conflicts_with_all = SELECTORS)]
        sale: Option<SaleId>,
        #[command(flatten)]
        selection: Selection,
        /// Only the latest N
        #[arg(long, value_name = "N")]
        limit: Option<usize>,
    },
    /// Write every record, so that it can be verified elsewhere
    Export {
        /// [default: standard output]
        #[arg(long, short, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Check the chain, the signatures and the ledger's credits
    Verify {
        /// Check this export, with no store
        #[arg(long, value_name = "FILE")]
        file: Option<PathBuf>,
        /// The log must still hold this: SEQ:HASH, a recording or a report
        #[arg(long)]
        checkpoint: Vec<String>,
    },
}

#[derive(Args)]
pub struct OnRequest {
    /// The request's audit record
    pub id: i64,
    #[command(flatten)]
    pub how: Confirmation,
}

#[derive(Subcommand)]
pub enum OperatorsCommand {
    /// Each operator's role, key and duties
    List,
}

#[derive(Subcommand)]
pub enum ApprovalsCommand {
    /// The thresholds, and the requests that are waiting
    List,
}

#[derive(Subcommand)]
pub enum FindingsCommand {
    /// The open findings
    List {
        sale: Option<SaleId>,
        /// Also those that are signed off
        #[arg(long)]
        all: bool,
    },
}

#[derive(Args)]
pub struct ReportArgs {
    #[command(flatten)]
    pub chosen: Chosen,
    /// en or zh-CN, for HTML and Markdown [default: as the console]
    #[arg(long, value_parser = language)]
    pub language: Option<crate::domain::text::language::Language>,
    /// [default: by the output's extension, or else html]
    #[arg(long, ignore_case = true)]
    pub format: Option<Format>,
    /// Draw the charts from this recording, and hold the log against its checkpoints
    #[arg(long, value_name = "PATH")]
    pub recording: Option<PathBuf>,
    /// [default: standard output]
    #[arg(long, short, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Give the last kept reconciliation's verdict, and read only the ledger
    #[arg(long)]
    pub kept: bool,
}

#[derive(Subcommand)]
pub enum SetAsideCommand {
    /// The messages that are waiting, and why
    List,
}

#[derive(Args)]
pub struct LoadArgs {
    /// [default: the only sale]
    pub sale: Option<SaleId>,
    /// The gateway [default: the configured one, if it is on this machine]
    #[arg(long)]
    pub url: Option<url::Url>,
    #[arg(long, value_name = "N", default_value = "10000", value_parser = |typed: &str| parse_count(typed, 1, 10_000_000))]
    pub requests: i64,
    /// Arrivals a second
    #[arg(long, value_name = "N", default_value = "2000", value_parser = |typed: &str| parse_count(typed, 1, 1_000_000))]
    pub rate: i64,
    /// Stop after this long, at most 1h
    #[arg(long, value_name = "SPAN", default_value = "60s", value_parser = up_to_an_hour)]
    pub duration: Duration,
    /// Percent of requests that are a buyer clicking again
    #[arg(long, value_name = "PERCENT", default_value = "10", value_parser = percent)]
    pub repeats: f64,
    /// Percent of accepted buyers who never pay
    #[arg(long, value_name = "PERCENT", default_value = "20", value_parser = percent)]
    pub non_payers: f64,
    /// Save the result, for `set --evidence`
    #[arg(long, value_name = "FILE")]
    pub save: Option<PathBuf>,
    /// Needed in a production environment
    #[arg(long, short)]
    pub yes: bool,
}

pub fn misplaced_record() -> anyhow::Error {
    anyhow::anyhow!("--record is for the console and for watch")
}
