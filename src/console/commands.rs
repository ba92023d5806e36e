//! The table of all commands, including each action's. It feeds the keys, the hint bar, the help and the palette.

use std::sync::LazyLock;

use crate::{
    actions::{Action, Decision, Request, Shortcut},
    domain::text::language::{phrase, say},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, strum::VariantArray)]
pub enum Screen {
    Event,
    Overview,
    Buckets,
    Queue,
    Alerts,
    Reconcile,
    Audit,
    Orders,
}

/// A fault that can be injected into the demo.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    LoseMessages,
    StallWriter,
    EditRedis,
    WipeBucket,
    RestoreLedger,
    StallConsumer,
    SkipSending,
}

impl Fault {
    /// Whether the demo can inject it. The attached shop has no journal.
    pub fn fits(self, has_journal: bool) -> bool {
        match self {
            Self::LoseMessages | Self::EditRedis => true,
            Self::StallWriter | Self::WipeBucket | Self::RestoreLedger => has_journal,
            Self::StallConsumer | Self::SkipSending => !has_journal,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Command {
    Show(Screen),
    NextScreen(isize),
    /// Moves the selection down by this many rows.
    Move(isize),
    /// Moves to the next sale, or on the Reconcile screen to the next run.
    Step(isize),
    Open,
    Back,
    Filter,
    Mark,
    MarkAll,
    Find,
    Palette,
    Help,
    Sort,
    Freeze,
    Zoom(isize),
    Wall,
    Bell,
    Verify,
    Suspend,
    Quit,
    Fix,
    Act(&'static Shortcut),
    Fault(Fault),
    Play(Control),
}

impl Command {
    pub fn reaches_a_store(self) -> bool {
        matches!(self, Self::Act(_) | Self::Fix | Self::Find | Self::Verify)
    }
}

/// A playback control for a recording. An argument of 1 goes forward, and -1 goes back.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Control {
    Speed(isize),
    Snapshot(isize),
    Mark(isize),
    GoTo,
}

#[derive(Clone, Copy)]
pub struct Entry {
    pub command: Command,
    /// The name in the palette and in `[console.keys]`.
    pub name: &'static str,
    pub keys: &'static [&'static str],
    /// The label in the hint bar.
    short: &'static str,
    about: &'static str,
}

impl Entry {
    pub fn short(&self) -> &'static str {
        say(self.short)
    }

    pub fn about(&self) -> &'static str {
        say(self.about)
    }
}

const fn entry(
    command: Command,
    name: &'static str,
    keys: &'static [&'static str],
    short: &'static str,
    about: &'static str,
) -> Entry {
    Entry { command, name, keys, short, about }
}

const fn plain(command: Command, name: &'static str, keys: &'static [&'static str], about: &'static str) -> Entry {
    entry(command, name, keys, about, about)
}

use Command::{Fault as Suffer, Move, NextScreen, Play, Show, Step, Zoom};

#[rustfmt::skip]
const BEFORE_ACTIONS: &[Entry] = &[
    plain(Show(Screen::Event), "event", &["0"], phrase!("Event")),
    plain(Show(Screen::Overview), "overview", &["1"], phrase!("Overview")),
    plain(Show(Screen::Buckets), "buckets", &["2"], phrase!("Buckets")),
    plain(Show(Screen::Queue), "queue", &["3"], phrase!("Queue")),
    plain(Show(Screen::Alerts), "alerts", &["4"], phrase!("Alerts")),
    plain(Show(Screen::Reconcile), "findings", &["5"], phrase!("Reconcile")),
    plain(Show(Screen::Audit), "audit", &["6"], phrase!("Audit")),
    plain(Show(Screen::Orders), "orders", &["7"], phrase!("Orders")),
    plain(NextScreen(1), "next-screen", &["tab"], phrase!("next screen")),
    plain(NextScreen(-1), "previous-screen", &["backtab"], phrase!("previous screen")),
    plain(Move(1), "down", &["down", "j"], phrase!("next row")),
    plain(Move(-1), "up", &["up", "k"], phrase!("previous row")),
    plain(Move(10), "page-down", &["pagedown", "ctrl-d"], phrase!("ten rows down")),
    plain(Move(-10), "page-up", &["pageup", "ctrl-u"], phrase!("ten rows up")),
    plain(Move(isize::MIN), "first", &["home", "g"], phrase!("first row")),
    plain(Move(isize::MAX), "last", &["end", "G"], phrase!("last row")),
    entry(Step(1), "next", &["right", "l"], phrase!("next"), phrase!("next sale or run")),
    plain(Step(-1), "previous", &["left", "h"], phrase!("previous sale or run")),
    entry(Command::Open, "open", &["enter"], phrase!("details"), phrase!("open the row")),
    plain(Command::Back, "back", &["esc"], phrase!("close, clear the filter")),
    entry(Command::Filter, "filter", &["/"], phrase!("filter"), phrase!("filter the rows")),
    entry(Command::Mark, "mark", &["M"], phrase!("mark"), phrase!("mark the row")),
    plain(Command::MarkAll, "mark-all", &["*"], phrase!("mark all that are shown")),
    entry(Command::Find, "find", &["f"], phrase!("find"), phrase!("find a buyer or order")),
    entry(Command::Sort, "sort", &["O"], phrase!("sort"), phrase!("sort the buckets")),
    entry(Command::Freeze, "freeze", &["space"], phrase!("freeze"), phrase!("freeze the figures")),
    plain(Zoom(-1), "zoom-in", &["+", "="], phrase!("shorter time window")),
    plain(Zoom(1), "zoom-out", &["-"], phrase!("longer time window")),
    plain(Command::Wall, "wall", &["W"], phrase!("wall mode")),
    plain(Command::Bell, "bell", &["B"], phrase!("bell on or off")),
    entry(Command::Verify, "verify", &["v"], phrase!("verify"), phrase!("verify the audit chain")),
    plain(Command::Palette, "commands", &[":"], phrase!("commands")),
    plain(Command::Help, "help", &["?"], phrase!("help")),
    plain(Command::Suspend, "suspend", &["ctrl-z"], phrase!("suspend")),
    plain(Command::Quit, "quit", &["q"], phrase!("quit")),
    entry(Command::Fix, "fix", &["x"], phrase!("fix it"), phrase!("preview the advised cure")),
];

#[rustfmt::skip]
const AFTER_ACTIONS: &[Entry] = &[
    plain(Play(Control::Speed(1)), "faster", &[">"], phrase!("faster")),
    plain(Play(Control::Speed(-1)), "slower", &["<"], phrase!("slower")),
    entry(Play(Control::Snapshot(1)), "step", &["."], phrase!("step"), phrase!("one snapshot on")),
    plain(Play(Control::Snapshot(-1)), "step-back", &[","], phrase!("one snapshot back")),
    entry(Play(Control::Mark(1)), "next-event", &["]"], phrase!("next event"), phrase!("next alert or action")),
    entry(Play(Control::Mark(-1)), "previous-event", &["["], phrase!("previous"), phrase!("previous alert or action")),
    entry(Play(Control::GoTo), "go-to", &["t"], phrase!("go to"), phrase!("go to a time")),
    plain(Suffer(Fault::LoseMessages), "lose-messages", &["L"], phrase!("lose orders")),
    plain(Suffer(Fault::StallWriter), "stall-writer", &["S"], phrase!("writer on/off")),
    plain(Suffer(Fault::StallConsumer), "stall-consumer", &["S"], phrase!("consumer on/off")),
    plain(Suffer(Fault::EditRedis), "edit-redis", &["E"], phrase!("edit Redis")),
    plain(Suffer(Fault::WipeBucket), "wipe-bucket", &["F"], phrase!("wipe bucket")),
    plain(Suffer(Fault::SkipSending), "skip-sending", &["F"], phrase!("skip sending")),
    plain(Suffer(Fault::RestoreLedger), "restore-ledger", &["K"], phrase!("restore backup")),
];

pub static COMMANDS: LazyLock<Vec<Entry>> = LazyLock::new(|| {
    let shortcuts = Request::SHORTCUTS.iter().copied().flatten().chain([Decision::APPROVE, Decision::REJECT]);
    let actions = shortcuts.map(|own| entry(Command::Act(own), own.name, own.keys, own.short, own.about));
    BEFORE_ACTIONS.iter().copied().chain(actions).chain(AFTER_ACTIONS.iter().copied()).collect()
});

/// An action's first shortcut.
pub fn shortcut<A: Action>() -> &'static Shortcut {
    &A::SHORTCUTS[0]
}

pub fn act<A: Action>() -> Command {
    Command::Act(shortcut::<A>())
}

impl Command {
    pub fn entry(self) -> &'static Entry {
        COMMANDS.iter().find(|entry| entry.command == self).unwrap_or(&COMMANDS[0])
    }
}

impl Screen {
    /// Returns the screen whose rows, selection and filter this screen uses.
    pub fn list(self) -> Self {
        if self == Self::Event { Self::Overview } else { self }
    }

    /// Returns the commands for this screen's hint bar, most useful first.
    pub fn hints(self) -> Vec<Command> {
        use Command::{Filter, Find, Freeze, Open, Sort, Verify, Wall};

        use crate::actions::kinds::*;
        match self {
            Self::Event => vec![
                Filter,
                Command::Mark,
                act::<Pause>(),
                act::<Resume>(),
                act::<Reconcile>(),
                act::<Replay>(),
                act::<ApplyEvent>(),
                Wall,
            ],
            Self::Overview => {
                vec![act::<Restock>(), act::<Replay>(), act::<Reconcile>(), act::<Pause>(), Find, Filter, Freeze, Wall]
            }
            Self::Buckets => {
                vec![Sort, act::<Rebalance>(), act::<Repair>(), Step(1), act::<Restock>(), act::<Withdraw>(), Filter]
            }
            Self::Queue => vec![act::<Replay>(), act::<Retry>(), act::<Discard>(), act::<AddPartitions>(), Freeze],
            Self::Alerts => vec![act::<Ack>(), act::<Silence>(), Command::Act(Set::THRESHOLD), Filter, Command::Bell],
            Self::Reconcile => vec![act::<Reconcile>(), Open, act::<SignOff>(), Step(1), Filter, Find],
            Self::Audit => vec![Filter, act::<Undo>(), act::<Settle>(), Verify],
            Self::Orders => vec![
                act::<Replay>(),
                Command::Act(Repair::FREEING),
                act::<SignOffOrders>(),
                act::<SaveOrders>(),
                Command::Mark,
                Filter,
                Step(1),
            ],
        }
    }
}
