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
    /// Use stockroom.NAME.toml as the config
    #[arg(long, global = true, value_name = "NAME")]
    pub env: Option<String>,
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
    /// Refuse every action that changes something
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
    /// Start with large figures, for a screen on the wall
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
    /// Why you are doing this, for the audit log
    #[arg(long, value_name = "TEXT")]
    pub reason: Reason,
    /// Do not ask for confirmation
    #[arg(long, short)]
    pub yes: bool,
    /// Show the preview, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// An id of your choice. Repeating an action with the same id does not do it twice
    #[arg(long, value_name = "ID")]
    pub op_id: Option<OpId>,
    /// Go ahead without the approval that it needs, and say why
    #[arg(long, value_name = "TEXT")]
    pub emergency: Option<Reason>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Try Stockroom on made-up sales, with nothing to set up
    Demo {
        /// Keep the demo's files here. Other commands can then use --config DIR/stockroom.toml
        #[arg(long)]
        dir: Option<PathBuf>,
        /// Run until stopped, without the console
        #[arg(long)]
        headless: bool,
        /// Send no buyers
        #[arg(long)]
        no_traffic: bool,
        /// Use these Kafka brokers in place of the built-in one
        #[arg(long, value_name = "BROKERS")]
        kafka: Option<String>,
        /// Attach to a made-up shop that loses orders
        #[arg(long, conflicts_with = "kafka")]
        attached: bool,
        /// Run an event of 300 sales in three waves, from a spreadsheet
        #[arg(long, conflicts_with = "attached")]
        event: bool,
        #[command(flatten)]
        look: Look,
    },
    /// Create or upgrade Stockroom's tables and topics
    Init {
        /// Give a ledger that was copied from another deployment an identity of its own
        #[arg(long)]
        new_identity: bool,
        /// Make an empty ledger the replacement for that of the deployment which owns this Redis and topic
        #[arg(long, conflicts_with = "new_identity")]
        join: bool,
    },
    /// Check each connection and setting, and say how to fix it. With --event, check that the event is ready to open
    Doctor {
        #[command(flatten)]
        selection: Selection,
    },
    /// Plan many sales in a spreadsheet, as one event
    #[command(subcommand)]
    Event(EventCommand),
    /// List the orders that are lost or waiting, and act on orders
    #[command(subcommand)]
    Orders(OrdersCommand),
    /// Take orders over HTTP, and carry them to the ledger
    Serve {
        /// The roles that this process takes
        #[arg(long, value_delimiter = ',', default_value = "gateway,relay,writer,keeper", value_parser = role)]
        roles: Vec<Role>,
        /// Listen here, in place of [gateway] listen
        #[arg(long, value_name = "ADDR")]
        listen: Option<std::net::SocketAddr>,
    },
    /// Print each sale's figures, and what is wrong
    Status {
        #[command(flatten)]
        scope: Scope,
    },
    /// Compare Redis with the ledger's rows. No stock changes
    Reconcile {
        #[command(flatten)]
        chosen: Chosen,
        /// List earlier results, and check nothing
        #[arg(long, conflicts_with_all = SELECTORS)]
        history: bool,
        /// Why you are doing this, for the audit log
        #[arg(long, value_name = "TEXT")]
        reason: Option<Reason>,
        /// Check, and store nothing
        #[arg(long)]
        dry_run: bool,
        /// An id of your choice. Repeating an action with the same id does not do it twice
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
    /// Find a buyer's order in Redis, the queue and the ledger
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
    /// Manage who may act, and who is on duty
    #[command(subcommand)]
    Operators(OperatorsCommand),
    /// Set which actions need a second person, and list the requests
    #[command(subcommand)]
    Approvals(ApprovalsCommand),
    /// Approve another person's request, and carry it out
    Approve(OnRequest),
    /// Reject a request, or take back your own
    Reject(OnRequest),
    /// List or sign off the differences that reconcile found
    #[command(subcommand)]
    Findings(FindingsCommand),
    /// Send alerts, record and serve metrics, without a screen
    Watch {
        /// Record to this file, in place of [recorder] path
        #[arg(long, value_name = "PATH")]
        record: Option<PathBuf>,
        /// Serve Prometheus metrics here, at /metrics
        #[arg(long, value_name = "ADDR")]
        metrics: Option<std::net::SocketAddr>,
        /// Send one test message to each destination, and stop
        #[arg(long, conflicts_with_all = ["record", "metrics"])]
        test: bool,
    },
    /// Play a recording back in the console
    Review {
        /// The recording [default: the one in the config]
        path: Option<PathBuf>,
        /// Open at this time
        #[arg(long, value_name = "TIME")]
        at: Option<String>,
        #[command(flatten)]
        look: Look,
    },
    /// Write the report of a sale or an event
    Report(ReportArgs),
    /// List, retry or discard the messages that could not be booked
    #[command(subcommand)]
    SetAside(SetAsideCommand),
    /// Send many buyers to a gateway at once. Their orders are real
    Load(LoadArgs),
    /// Rehearse failures on temporary services
    Drill {
        /// The failures to rehearse [default: all]
        scenarios: Vec<Scenario>,
        /// Use these Kafka brokers in place of the built-in one
        #[arg(long, value_name = "BROKERS")]
        kafka: Option<String>,
    },
    /// Print what to do about an alert
    Runbook {
        /// The alert's rule, such as lost [default: all]
        rule: Option<String>,
    },
    /// Print a shell's completion script
    Completions {
        /// The shell to print it for
        shell: clap_complete::Shell,
    },
}

#[derive(Subcommand)]
pub enum EventCommand {
    /// List each event, with its sales and tags
    List,
    /// Write an event as a file that `event apply` reads
    Export {
        #[arg(value_parser = read_event)]
        event: String,
        /// The file to write: CSV, or a workbook if it ends in .xlsx [default: standard output]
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
        /// Write them to this file, as CSV or with --json as JSON
        #[arg(long, short, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Show what each store holds of an order that is not placed, and its message
    Show {
        sale: SaleId,
        /// The order's id, or its buyer
        id: String,
    },
    /// Write the orders in the ledger as CSV
    Export {
        #[command(flatten)]
        chosen: Chosen,
        /// Only those that are unpaid, paid, released, refunded or refused. Several can be given, with commas
        #[arg(long, value_delimiter = ',', value_parser = booked_status)]
        status: Vec<OrderStatus>,
        /// The file to write [default: standard output]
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
    /// List each rule's value and its thresholds
    List {
        #[command(flatten)]
        scope: Scope,
    },
}

#[derive(Subcommand)]
pub enum AuditCommand {
    /// List the actions, oldest first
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
        /// The file to write [default: standard output]
        #[arg(long, short, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Check that no record was changed or removed, and that all added stock has a record
    Verify {
        /// Check this exported file, and read no store
        #[arg(long, value_name = "FILE")]
        file: Option<PathBuf>,
        /// A record that the log must still hold, from SEQ:HASH, a recording or a report
        #[arg(long)]
        checkpoint: Vec<String>,
    },
}

#[derive(Args)]
pub struct OnRequest {
    /// The request's number in `stockroom approvals list`
    pub id: i64,
    #[command(flatten)]
    pub how: Confirmation,
}

#[derive(Subcommand)]
pub enum OperatorsCommand {
    /// List each operator's role, key and duties
    List,
}

#[derive(Subcommand)]
pub enum ApprovalsCommand {
    /// List what needs approval, and the requests that are waiting
    List,
}

#[derive(Subcommand)]
pub enum FindingsCommand {
    /// List the findings that nobody has signed off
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
    /// The report's format [default: by the output's extension, or else html]
    #[arg(long, ignore_case = true)]
    pub format: Option<Format>,
    /// Draw charts from this recording, and check the audit log against it
    #[arg(long, value_name = "PATH")]
    pub recording: Option<PathBuf>,
    /// The file to write [default: standard output]
    #[arg(long, short, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Use the last stored reconciliation, and read only the ledger
    #[arg(long)]
    pub kept: bool,
}

#[derive(Subcommand)]
pub enum SetAsideCommand {
    /// List the messages that could not be booked, and why
    List,
}

#[derive(Args)]
pub struct LoadArgs {
    /// The sale's id [default: the only sale]
    pub sale: Option<SaleId>,
    /// The gateway [default: the configured one, if it is on this machine]
    #[arg(long)]
    pub url: Option<url::Url>,
    /// How many requests to send
    #[arg(long, value_name = "N", default_value = "10000", value_parser = |typed: &str| parse_count(typed, 1, 10_000_000))]
    pub requests: i64,
    /// How many requests to send each second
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
    /// Go ahead in a production environment
    #[arg(long, short)]
    pub yes: bool,
}

pub fn misplaced_record() -> anyhow::Error {
    anyhow::anyhow!("--record is for the console and for watch")
}
