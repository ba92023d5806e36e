//! The grammar against its help, and the manual against the code.

use std::{cell::RefCell, collections::BTreeSet, path::Path};

use clap::Command;
use regex::Regex;

use super::{grammar::grammar, help};
use crate::domain::{alerts::rules::RULES, text::language::Language};

/// Every command, with the words that run it.
fn commands(command: &Command, path: &str) -> Vec<(String, Command)> {
    let own = |sub: &Command| {
        let path = format!("{path} {}", sub.get_name()).trim().to_owned();
        [(path.clone(), sub.clone())].into_iter().chain(commands(sub, &path))
    };
    command.get_subcommands().flat_map(own).collect()
}

fn in_english() -> Command {
    help::with_help(grammar(), &help::in_language(Language::English))
}

fn page(name: &str) -> String {
    std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(name)).unwrap()
}

fn pages() -> Vec<String> {
    let docs = std::fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("docs")).unwrap();
    let names = docs.map(|entry| format!("docs/{}", entry.unwrap().file_name().display()));
    names.filter(|name| name.ends_with(".md")).chain(["README.md".into(), "CHANGELOG.md".into()]).collect()
}

#[test]
fn the_grammar_is_consistent() {
    in_english().debug_assert();
}

#[test]
fn the_help_lists_every_command_under_one_job() {
    let shown = in_english().render_help().to_string();
    for command in grammar().get_subcommands() {
        let rows = shown.lines().filter(|line| line.starts_with(&format!("  {} ", command.get_name())));
        assert_eq!(rows.count(), 1, "{}\n{shown}", command.get_name());
    }
}

#[test]
fn every_command_explains_its_arguments_and_has_an_example_that_parses() {
    for (path, command) in commands(&in_english(), "") {
        assert!(command.get_after_help().unwrap().to_string().contains(&format!("stockroom {path}")), "{path}");
        for arg in command.get_arguments().filter(|arg| !arg.is_hide_set()) {
            assert!(arg.get_help().unwrap().to_string().len() > 5, "{path}: {}", arg.get_id());
        }
    }
    // These read the file that they name as they are parsed.
    for example in help::EXAMPLES.iter().filter(|example| !example.starts_with("operators enrol")) {
        let words = shlex::split(&format!("stockroom {example}")).unwrap();
        assert_eq!(grammar().try_get_matches_from(words).err().map(|error| error.to_string()), None, "{example}");
    }
}

#[test]
fn all_of_the_help_has_a_translation() {
    let asked = RefCell::new(BTreeSet::new());
    let note = |english: &str| {
        asked.borrow_mut().insert(english.to_owned());
        english.to_owned()
    };
    help::with_help(grammar(), &note);
    asked.borrow_mut().remove("");
    let translated: BTreeSet<String> = help::CHINESE.keys().cloned().collect();
    assert_eq!(Vec::from_iter(asked.borrow().symmetric_difference(&translated)), Vec::<&String>::new());
}

#[test]
fn the_manual_has_every_command() {
    let manual = page("docs/commands.md");
    let runs = commands(&grammar(), "").into_iter().filter(|(_, command)| !command.is_subcommand_required_set());
    let missing: Vec<String> =
        runs.map(|(path, _)| path).filter(|path| !manual.contains(&format!("`{path}"))).collect();
    assert_eq!(missing, Vec::<String>::new());
}

#[test]
fn every_command_line_in_the_manual_has_its_command_and_flags() {
    let mut root = grammar();
    root.build();
    let line = Regex::new(r"(?m)(?:^|`|&& )stockroom ([^`#&|>\n]*)").unwrap();
    for name in pages().into_iter().filter(|name| name != "CHANGELOG.md") {
        for typed in line.captures_iter(&page(&name)) {
            let mut command = &root;
            let words = shlex::split(&typed[1]).unwrap_or_default();
            for (index, word) in words.iter().enumerate() {
                let flag = word.strip_prefix("--").map(|flag| flag.split('=').next());
                match (flag, command.find_subcommand(word)) {
                    (Some(flag), _) => assert!(
                        command.get_arguments().any(|arg| arg.get_long() == flag),
                        "{name}: {word} in {}",
                        &typed[0]
                    ),
                    (None, Some(sub)) => command = sub,
                    (None, None) => assert!(index > 0 || word.to_uppercase() == *word, "{name}: {}", &typed[0]),
                }
            }
        }
    }
}

#[test]
fn the_manual_has_a_row_for_every_alert_and_no_other() {
    let manual = page("docs/configuration.md");
    let section = manual.split("\n## ").find(|section| section.starts_with("Alerts")).unwrap();
    let row = Regex::new(r"(?m)^\| `(\w+)` \|").unwrap();
    let listed: BTreeSet<String> = row.captures_iter(section).map(|row| row[1].to_owned()).collect();
    assert_eq!(listed, RULES.iter().map(|rule| rule.name.to_owned()).collect());
}

/// A config refuses a key that it does not know by listing those that it does, so it can be asked for them.
#[test]
fn the_manual_has_every_config_key() {
    let manual: String =
        ["configuration", "attach", "watch", "queues"].map(|name| page(&format!("docs/{name}.md"))).concat();
    let quoted = Regex::new(r"`(\w+)`").unwrap();
    let mut tables = vec![String::new()];
    let mut keys = 0;
    while let Some(table) = tables.pop() {
        let probes = [format!("[{table}]\nno_such_key = 1"), format!("[[{table}]]\nno_such_key = 1")];
        let probes = if table.is_empty() { vec!["no_such_key = 1".into()] } else { probes.into() };
        let errors = probes.iter().filter_map(|probe| toml::from_str::<crate::config::Config>(probe).err());
        let known = errors.filter_map(|error| {
            Some(error.message().split_once("unknown field `no_such_key`, expected")?.1.to_owned())
        });
        for key in quoted.captures_iter(&known.collect::<String>()) {
            let named = Regex::new(&format!(r"(?m)[`\[.]{0}[`\]. ]|\b{0}(\.\w+)? *=|\] {0}\b", &key[1])).unwrap();
            assert!(named.is_match(&manual), "the manual lacks {} in [{table}]", &key[1]);
            tables.push(format!("{table}.{}", &key[1]).trim_start_matches('.').into());
            keys += 1;
        }
    }
    assert!(keys > 80, "only {keys} keys were found");
}

#[test]
fn every_link_in_the_manual_leads_somewhere() {
    let link = Regex::new(r"\]\(([^)#]*)(?:#([^)]*))?\)").unwrap();
    let anchor = |heading: &str| -> String {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.chars().filter(|c| c.is_alphanumeric() || "-_".contains(*c)).collect()
    };
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    for name in pages() {
        for found in link.captures_iter(&page(&name)).filter(|found| !found[1].contains("://")) {
            let target =
                if found[1].is_empty() { root.join(&name) } else { root.join(&name).with_file_name(&found[1]) };
            assert!(target.exists(), "{name}: {}", &found[0]);
            let Some(wanted) = found.get(2) else { continue };
            let text = std::fs::read_to_string(target).unwrap();
            let mut headings = text.lines().filter(|line| line.starts_with('#'));
            assert!(headings.any(|heading| anchor(heading) == wanted.as_str()), "{name}: {}", &found[0]);
        }
    }
}
