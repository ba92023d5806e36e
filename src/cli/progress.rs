//! Shows how far an action has got, on standard error.

use indicatif::{ProgressBar, ProgressStyle};
use parking_lot::Mutex;

use super::print;
use crate::actions::Step;

/// The bar is drawn only on a terminal.
#[derive(Default)]
pub struct Progress(Mutex<Option<ProgressBar>>);

impl Progress {
    /// Updates the progress bar, and ignores text steps.
    pub fn count(&self, step: Step) {
        if let Step::Through(..) = step {
            self.show(step);
        }
    }

    pub fn show(&self, step: Step) {
        match step {
            Step::Doing(what) => print::aside(format!("{what}...")),
            Step::Through(_, ..=1) => {}
            Step::Through(sales, of) => {
                let style = || {
                    ProgressStyle::with_template("{wide_bar} {human_pos}/{human_len} sales")
                        .unwrap_or(ProgressStyle::default_bar())
                };
                let mut bar = self.0.lock();
                let bar = bar.get_or_insert_with(|| ProgressBar::new(of as u64).with_style(style()));
                bar.set_position(bar.position().max(sales as u64));
            }
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.0.get_mut().iter().for_each(ProgressBar::finish_and_clear);
    }
}
