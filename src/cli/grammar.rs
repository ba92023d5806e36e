//! Joins the actions' own subcommands to the rest of the grammar, and reads a command line.

use anyhow::Result;
use clap::{ArgMatches, Args, Command, CommandFactory, FromArgMatches};

use super::{
    args::{Cli, Confirmation, Global, misplaced_record},
    help,
};
use crate::actions::{Asked, Request, Subcommand};

/// The command groups that contain only actions, each with its help text.
const GROUPS: [(&str, &str); 2] =
    [("sale", "Create or close a sale"), ("queue", "Change the Kafka topic that carries the orders")];

pub enum Invocation {
    /// The request is an error if its arguments make no sense together.
    Action(Global, Result<Asked>, Confirmation),
    Other(Cli),
}

/// Returns the generated subcommands. `reconcile` is defined in `args`, as it needs no reason and also lists stored reports.
fn actions() -> impl Iterator<Item = &'static Subcommand> {
    let written_out = Cli::command();
    Request::SUBCOMMANDS
        .iter()
        .filter(move |action| action.is_own && written_out.find_subcommand(action.name).is_none())
}

pub fn grammar() -> Command {
    let group = |(name, about)| Command::new(name).about(about).subcommand_required(true).arg_required_else_help(true);
    actions().fold(Cli::command().subcommands(GROUPS.map(group)), |root, action| {
        let own = |name: &'static str| Confirmation::augment_args((action.grammar)(Command::new(name)));
        match action.name.split_once(' ') {
            Some((group, name)) => root.mut_subcommand(group, |group| group.subcommand(own(name))),
            None => root.subcommand(own(action.name)),
        }
    })
}

fn matches_of<'a>(action: &Subcommand, all: &'a ArgMatches) -> Option<&'a ArgMatches> {
    action
        .name
        .split(' ')
        .try_fold(all, |matches, word| matches.subcommand().filter(|found| found.0 == word).map(|found| found.1))
}

/// Parses the command line. If it is invalid, this exits the process, as clap does.
pub fn read() -> Invocation {
    let mut grammar = grammar();
    // Asking for help counts as an error too, so a command that runs does not pay for building the help.
    let with_help = |_| help::with_help(self::grammar(), &help::in_language(help::language())).get_matches();
    let all = grammar.try_get_matches_from_mut(std::env::args_os()).unwrap_or_else(with_help);
    let read = || match actions().find_map(|action| Some((action, matches_of(action, &all)?))) {
        Some((action, own)) => {
            let request = match all.contains_id("record") {
                true => Err(misplaced_record()),
                false => (action.read)(own),
            };
            Ok(Invocation::Action(Global::from_arg_matches(&all)?, request, Confirmation::from_arg_matches(own)?))
        }
        None => Cli::from_arg_matches(&all).map(Invocation::Other),
    };
    read().unwrap_or_else(|error| error.format(&mut grammar).exit())
}
