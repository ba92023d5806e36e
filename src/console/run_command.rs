//! Carries out a command, however it was given: by key, click or palette.

use strum::VariantArray;
use tui_input::Input;

use super::{
    alert_rows::AlertRow,
    commands::{Command, Control, Screen},
    dialog::{Dialog, Reaction},
    forms,
    messages::Effect,
    state::{Inspected, Overlay, Search, Sort, State, WINDOWS},
};
use crate::{
    actions::{Focus, kinds::Set},
    domain::{Millis, drift::finding::Cure, ids::SaleId, snapshot::Diagnosis, text::language::tr},
};

fn cycle<T: Copy + PartialEq>(all: &[T], current: T, by: isize) -> T {
    let index = all.iter().position(|item| *item == current).unwrap_or(0) as isize;
    all[(index + by).rem_euclid(all.len() as isize) as usize]
}

const VERIFY_EVERY: Millis = 30_000;

impl State {
    pub fn run_command(&mut self, command: Command) -> Option<Effect> {
        match command {
            _ if command.reaches_a_store() && self.playback.is_some() => {
                self.notify(tr!("This is a recording, and no store is reached from it."))
            }
            Command::Freeze if self.playback.is_some() => return self.playback.as_mut()?.toggle().map(Effect::Seek),
            Command::Play(control) => {
                let seek = self.playback.as_mut()?.control(control);
                if control == Control::GoTo {
                    self.overlay = Overlay::GoTo(Input::default());
                }
                return seek.map(Effect::Seek);
            }
            Command::Show(_) | Command::Sort if !self.has(command) => self.notify(match command {
                Command::Show(Screen::Orders) => {
                    tr!("This config cannot name orders. Map [attach.ledger] placed, and the messages or the buyers.")
                }
                _ => tr!("This system has nothing to show there."),
            }),
            Command::Show(screen) => {
                if screen == Screen::Orders && self.screen != screen {
                    self.choose_troubled_sale();
                }
                (self.screen, self.appearance.wall) = (screen, false);
                return if screen == Screen::Audit { self.verify(VERIFY_EVERY) } else { None };
            }
            Command::NextScreen(by) => {
                return self.run_command(Command::Show(cycle(&self.screens(), self.screen, by)));
            }
            Command::Move(by) => self.move_choice(self.screen, by),
            Command::Step(by) if self.screen == Screen::Reconcile => self.show_run(self.run.saturating_add_signed(by)),
            Command::Step(by) => self.move_choice(Screen::Overview, by),
            Command::Open => return self.open_row(),
            Command::Back => {
                // The first press clears the marks, and the second clears the filter.
                let had_marks = match self.screen.list() {
                    Screen::Overview => !std::mem::take(&mut self.marked).is_empty(),
                    Screen::Orders => self.orders.clear_marks(),
                    _ => false,
                };
                if !had_marks {
                    self.filters.remove(&self.screen.list());
                }
                (self.appearance.wall, self.notice) = (false, None);
            }
            Command::Filter => {
                self.overlay =
                    Overlay::Filter(Input::new(self.filters.get(&self.screen.list()).cloned().unwrap_or_default()));
            }
            Command::Mark if self.screen == Screen::Orders => self.orders.toggle_mark(),
            Command::MarkAll if self.screen == Screen::Orders => self.orders.mark_shown(),
            Command::Mark | Command::MarkAll if self.screen.list() != Screen::Overview => {}
            Command::Mark => {
                let sale = self.sales().chosen()?.0.id.clone();
                if !self.marked.remove(&sale) {
                    self.marked.insert(sale);
                }
                self.move_choice(Screen::Overview, 1);
            }
            Command::MarkAll => {
                let shown: Vec<SaleId> = self.sales().items.iter().map(|row| row.0.id.clone()).collect();
                self.marked.extend(shown);
            }
            Command::Find => self.overlay = Overlay::Find(Input::default(), Search::Typing),
            Command::Palette => self.overlay = Overlay::Palette(Input::default(), 0),
            Command::Help => self.overlay = Overlay::Help(0),
            Command::Sort => {
                (self.screen, self.sort) = (Screen::Buckets, cycle(Sort::VARIANTS, self.sort, 1));
                self.move_choice(Screen::Buckets, isize::MIN);
            }
            Command::Freeze => self.frozen = self.frozen.is_none().then(|| (self.live.clone(), self.history.clone())),
            Command::Zoom(by) => self.window = self.window.saturating_add_signed(by).min(WINDOWS.len() - 1),
            Command::Wall => self.appearance.wall ^= true,
            Command::Bell => {
                self.appearance.bell ^= true;
                self.notify(if self.appearance.bell { tr!("The bell is on.") } else { tr!("The bell is off.") });
            }
            Command::Verify => {
                (self.chain, self.verified_at) = (None, self.verified_at.filter(|at| *at == Millis::MAX));
                return self.run_command(Command::Show(Screen::Audit));
            }
            Command::Suspend => return Some(Effect::Suspend),
            Command::Quit => return Some(Effect::Quit),
            Command::Fix => return self.fix(self.snapshot().diagnosis.clone()),
            Command::Act(shortcut) => match forms::open(shortcut, self) {
                Ok(dialog) => self.overlay = Overlay::Dialog(dialog.into()),
                Err(why) => self.notify(why.to_string()),
            },
            Command::Fault(fault) => {
                return self.sale().filter(|_| self.has(command)).map(|sale| Effect::Inject(fault, sale.id.clone()));
            }
        }
        None
    }

    pub fn show_run(&mut self, run: usize) {
        self.run = run.min(self.reports.len().saturating_sub(1));
        self.chosen.remove(&Screen::Reconcile);
    }

    fn preview(&mut self, mut dialog: Dialog, reason: String) -> Option<Effect> {
        let reaction = dialog.submit_with(reason);
        self.overlay = Overlay::Dialog(dialog.into());
        if let Reaction::Do(effect) = reaction { Some(*effect) } else { None }
    }

    fn open_row(&mut self) -> Option<Effect> {
        match self.screen {
            Screen::Event => self.run_command(Command::Show(Screen::Overview)),
            Screen::Overview => {
                let screen = if self.snapshot().has_buckets() { Screen::Buckets } else { Screen::Orders };
                self.run_command(Command::Show(screen))
            }
            Screen::Alerts => match self.alerts().chosen()? {
                AlertRow::Incident(incident) => {
                    let is_curable = incident.ended_at.is_none() && self.playback.is_none();
                    self.fix(is_curable.then(|| incident.diagnosis.clone())?)
                }
                AlertRow::Alert(alert) if alert.sale_count.is_some() => {
                    let filter = format!("rule:{}", alert.rule);
                    self.filters.insert(Screen::Alerts, filter);
                    None
                }
                AlertRow::Alert(_) => self.run_command(Command::Act(Set::THRESHOLD)),
            },
            Screen::Orders => self.open_order(),
            Screen::Reconcile if self.playback.is_none() => {
                let sale = self.report()?.sale.clone();
                let finding = self.findings().chosen()?.1.clone();
                self.preview(
                    forms::remedy(
                        finding.action,
                        finding.free,
                        Focus {
                            sale: Some(&sale),
                            bucket: finding.bucket,
                            units: Some(finding.units),
                            ..Focus::default()
                        },
                    )?,
                    finding.cause().to_string(),
                )
            }
            _ => None,
        }
    }

    /// Opens the selected order's evidence. If the filter matches no order, it is looked for in every store.
    fn open_order(&mut self) -> Option<Effect> {
        let Some((order, found)) = self.orders.chosen().zip(self.orders.found()) else {
            let typed = self.filters.get(&Screen::Orders).filter(|_| self.has(Command::Find))?.clone();
            let (search, effect) = self.search(&typed);
            self.overlay = Overlay::Find(Input::new(typed), search);
            return effect;
        };
        let effect = self.playback.is_none().then(|| Effect::ReadMessage(order.clone().into()));
        let inspected =
            Inspected { order: order.clone(), accepted_at: found.accepted_at(order), body: None, scrolled: 0 };
        self.overlay = Overlay::Evidence(inspected.into());
        effect
    }

    /// Starts to look for a buyer or an order in the selected sale.
    pub fn search(&self, typed: &str) -> (Search, Option<Effect>) {
        match (self.sale(), typed.trim().parse()) {
            (Some(sale), Ok(buyer)) => (Search::Running, Some(Effect::Trace(sale.id.clone(), buyer))),
            (None, _) => (Search::Done(Err(tr!("There is no sale to act on."))), None),
            (_, Err(error)) => (Search::Done(Err(format!("{error}"))), None),
        }
    }

    /// Leads from the banner to its orders, unless the selected sale has lost orders of its own.
    fn choose_troubled_sale(&mut self) {
        let is_troubled = self.sale().is_some_and(|sale| sale.lost > Some(0));
        let Some(sale) = self.snapshot().diagnosis.sale.clone().filter(|_| !is_troubled) else { return };
        self.choose_sale(&sale);
        if self.sale().is_none_or(|chosen| chosen.id != sale) {
            self.filters.remove(&Screen::Overview);
        }
    }

    fn fix(&mut self, diagnosis: Diagnosis) -> Option<Effect> {
        let Some(cure) = diagnosis.action else {
            self.notify(tr!("The console has no cure to run for this. Follow the advice in the text."));
            return None;
        };
        let sale = diagnosis.sale.as_ref();
        let oversold = sale.and_then(|sale| self.snapshot().sale(sale)?.oversold);
        sale.inspect(|sale| self.choose_sale(sale));
        let marked = if matches!(cure, Cure::Replay | Cure::Repair) { diagnosis.sales } else { Vec::new() };
        self.preview(
            forms::remedy(cure, diagnosis.free, Focus { sale, marked, units: oversold, ..Focus::default() })?,
            diagnosis.text,
        )
    }
}
