//! An action's dialog: form, preview, confirmation, progress and result. Its target is fixed when it opens.

use anyhow::Context;
use crossterm::event::{KeyCode, KeyEvent};
use tui_input::{Input, InputRequest, backend::crossterm::to_input_request};

use super::messages::{Effect, Fetched};
use crate::{
    actions::{Build, Consent, Form, Planned, Receipt, Step},
    domain::{
        accountability::lifecycle::Outcome,
        ids::{OpId, Reason},
        sorting::MergeSort,
        text::language::tr,
    },
    records::audit::{Results, SaleResult},
};

const LONGEST_INPUT: usize = 2_000;

pub fn edit(input: &mut Input, key: KeyEvent) {
    match to_input_request(&crossterm::event::Event::Key(key)) {
        Some(InputRequest::InsertChar(c)) => paste(input, c.encode_utf8(&mut [0; 4])),
        Some(request) => drop(input.handle(request)),
        None => {}
    }
}

/// Line breaks become spaces, so a paste can never press Enter.
pub fn paste(input: &mut Input, text: &str) {
    let room = LONGEST_INPUT.saturating_sub(input.value().chars().count());
    for c in text.trim_end_matches(['\r', '\n']).chars().take(room) {
        input.handle(InputRequest::InsertChar(if c.is_control() { ' ' } else { c }));
    }
}

pub enum Stage {
    /// Holds the error from the last attempt, if any.
    Editing(Option<String>),
    Planning,
    /// Holds what has been typed of the confirmation word.
    Confirming(Box<Planned>, Input),
    Running(Box<Planned>, Step),
    Finished(Box<Planned>, Fetched<Receipt>),
}

pub struct Dialog {
    pub title: String,
    /// The form's fields. The last one is the reason.
    pub fields: Vec<(String, Input)>,
    pub focus: usize,
    risk_field: Option<usize>,
    pub stage: Stage,
    pub op: OpId,
    /// The rows of the preview that have been scrolled past.
    pub scrolled: usize,
    /// The result for each sale in an action on many sales, with unfinished ones first.
    pub results: Vec<SaleResult>,
    /// Whether the form has an emergency field, before the reason, that says why it cannot wait for approval.
    is_emergency: bool,
    build: Build,
}

pub enum Reaction {
    Stay,
    Do(Box<Effect>),
    Close,
}

impl Dialog {
    pub fn new(title: String, Form { fields, build, risk_field, .. }: Form) -> Self {
        let fields =
            fields.into_iter().chain([(tr!("Reason"), String::new())]).map(|(label, value)| (label, Input::new(value)));
        Self {
            title,
            fields: fields.collect(),
            focus: usize::from(risk_field == Some(0)),
            risk_field,
            stage: Stage::Editing(None),
            op: OpId::random(),
            scrolled: 0,
            results: Vec::new(),
            is_emergency: false,
            build,
        }
    }

    pub fn reason(&self) -> &str {
        self.fields.last().map_or("", |field| field.1.value().trim())
    }

    pub fn consent(&self) -> Consent {
        let emergency = self.is_emergency.then(|| self.fields[self.fields.len() - 2].1.value().trim().into());
        Consent { reason: self.reason().into(), emergency }
    }

    fn scroll(&mut self, by: usize) {
        let rows = match &self.stage {
            Stage::Confirming(planned, _) => planned.preview.change_count(),
            _ => self.results.len(),
        };
        self.scrolled = (self.scrolled + by).min(rows.saturating_sub(1));
    }

    fn declare_emergency(&mut self) {
        (self.focus, self.stage) = (self.fields.len() - 1, Stage::Editing(None));
        self.fields.insert(self.focus, (tr!("Why it cannot wait"), Input::default()));
        self.is_emergency = true;
    }

    /// Goes straight to the preview.
    pub fn submit_with(&mut self, reason: String) -> Reaction {
        self.focus = self.fields.len() - 1;
        self.fields[self.focus].1 = Input::new(reason);
        self.submit()
    }

    fn submit(&mut self) -> Reaction {
        let values: Vec<&str> = self.fields.iter().map(|field| field.1.value().trim()).collect();
        let own_fields = values.len() - 1 - usize::from(self.is_emergency);
        let checked = (self.build)(&values[..own_fields]).and_then(|instruction| {
            if !(instruction.only_looks() && self.reason().is_empty()) {
                let emergency = self.consent().emergency.map(|why| why.parse::<Reason>());
                emergency.transpose().context(tr!("Why it cannot wait"))?;
                self.reason().parse::<Reason>()?;
            }
            Ok(instruction)
        });
        match checked {
            Ok(instruction) => {
                (self.stage, self.op) = (Stage::Planning, OpId::random());
                return Reaction::Do(Effect::Plan(instruction, self.op.clone()).into());
            }
            Err(error) => self.stage = Stage::Editing(Some(format!("{error:#}"))),
        }
        Reaction::Stay
    }

    fn run(&mut self, planned: Box<Planned>) -> Reaction {
        self.stage = Stage::Running(planned.clone(), Step::Doing(tr!("recording the intent")));
        Reaction::Do(Effect::Run(planned, self.consent()).into())
    }

    /// `typed` is false for a key that came too fast after another to be a person's.
    pub fn key(&mut self, key: KeyEvent, typed: bool, word: Option<&str>) -> Reaction {
        let last = self.fields.len() - 1;
        match (&mut self.stage, key.code) {
            (_, KeyCode::Esc) => return Reaction::Close,
            (Stage::Editing(_), KeyCode::Enter) if self.focus == last => return self.submit(),
            (Stage::Editing(_), KeyCode::Enter) => {
                self.focus += 1 + usize::from(self.risk_field == Some(self.focus + 1))
            }
            (Stage::Editing(_), KeyCode::Tab | KeyCode::Down) => self.focus = (self.focus + 1) % (last + 1),
            (Stage::Editing(_), KeyCode::BackTab | KeyCode::Up) => self.focus = (self.focus + last) % (last + 1),
            (Stage::Editing(_), _) => edit(&mut self.fields[self.focus].1, key),
            (Stage::Confirming(..) | Stage::Finished(..), KeyCode::Up) => {
                self.scrolled = self.scrolled.saturating_sub(1)
            }
            (Stage::Confirming(..) | Stage::Finished(..), KeyCode::PageUp) => {
                self.scrolled = self.scrolled.saturating_sub(10)
            }
            (Stage::Confirming(..) | Stage::Finished(..), KeyCode::Down) => self.scroll(1),
            (Stage::Confirming(..) | Stage::Finished(..), KeyCode::PageDown) => self.scroll(10),
            (Stage::Confirming(..), KeyCode::Tab | KeyCode::BackTab) => self.stage = Stage::Editing(None),
            (Stage::Confirming(planned, _), KeyCode::Char('!'))
                if planned.needs_approval.is_some() && !self.is_emergency =>
            {
                self.declare_emergency()
            }
            (Stage::Confirming(planned, input), code) => {
                let word = word.filter(|_| !planned.instruction.only_looks());
                match (word, code) {
                    (Some(word), KeyCode::Enter) if typed && input.value().trim().eq_ignore_ascii_case(word) => {}
                    (Some(_), _) => return (edit(input, key), Reaction::Stay).1,
                    (None, KeyCode::Char('y' | 'Y')) if typed => {}
                    (None, KeyCode::Char('n' | 'N' | 'q')) => return Reaction::Close,
                    (None, _) => return Reaction::Stay,
                }
                let planned = planned.clone();
                return self.run(planned);
            }
            (Stage::Finished(planned, Err(_)), KeyCode::Char('r')) if typed => {
                let planned = planned.clone();
                return self.run(planned);
            }
            (Stage::Finished(..), KeyCode::Enter) | (_, KeyCode::Char('q')) => return Reaction::Close,
            _ => {}
        }
        Reaction::Stay
    }

    pub fn paste(&mut self, text: &str) {
        if let Stage::Editing(_) = self.stage {
            paste(&mut self.fields[self.focus].1, text);
        }
    }

    pub fn planned(&mut self, planned: Fetched<Box<Planned>>) {
        // The plan may resume an interrupted operation, so use its id.
        planned.iter().for_each(|planned| self.op = planned.op.clone());
        self.scrolled = 0;
        self.stage = planned
            .map_or_else(|error| Stage::Editing(Some(error)), |planned| Stage::Confirming(planned, Input::default()));
    }

    pub fn finished(&mut self, result: Fetched<Receipt>) {
        self.scrolled = 0;
        self.results = result.as_ref().map(|receipt| Results::of(&receipt.done.result).results).unwrap_or_default();
        self.results.merge_sort_by(|a, b| {
            (a.outcome == Outcome::Done).cmp(&(b.outcome == Outcome::Done)).then(a.sale.natural(&b.sale))
        });
        // A partial outcome is treated as a failure, so that it can be retried.
        let result = result.and_then(|receipt| match receipt.outcome {
            Outcome::Partial => Err(receipt.done.summary.to_string()),
            _ => Ok(receipt),
        });
        if let Stage::Running(planned, _) = &self.stage {
            self.stage = Stage::Finished(planned.clone(), result);
        }
    }
}
