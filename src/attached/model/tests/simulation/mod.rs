//! Each seed generates a shop and its faults. An operator does whatever the model advises, and nothing else.

mod checks;
mod design;
mod faults;
mod operator;
mod shop;

use std::{
    collections::BTreeSet,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use rand::RngExt;
use strum::VariantArray;

use self::{
    design::{Draws, GRACE},
    faults::Fault,
    shop::DrawnShop,
};
use super::collector::{Collector, World};
use crate::domain::{
    Millis,
    drift::finding::{Cure, Finding, Kind},
    ids::SaleId,
};

const QUICK_SEEDS: &str = "0-150";
const RUSH_EVERY: u64 = 9;
const BLIND_AFTER: Millis = 15_000;

struct Run {
    shop: DrawnShop,
    stockroom: Collector,
    faults: Vec<Fault>,
    /// The orders that have been listed as lost or unsent, by sale and by name.
    named: BTreeSet<(SaleId, String)>,
    has_shown_shortfall: bool,
    has_freed_shortfall: bool,
    doubted_since: Option<Millis>,
    is_operator_away: bool,
    /// Units that an edit added, which a replay need not wait for.
    edited: i64,
    cures: usize,
    cured_at: Millis,
}

impl Run {
    fn now(&self) -> Millis {
        self.shop.stores.now
    }

    fn look(&mut self) {
        let now = self.now();
        let mut doubts = Vec::new();
        for sale in self.shop.sales.clone() {
            self.stockroom.model.orders(&sale, self.now()).iter().for_each(|listed| self.check_listed(listed));
            let assessment = self.stockroom.model.assess(&sale, None, self.now());
            let is_booking = assessment.not_booking.is_none_or(|span| span < BLIND_AFTER);
            assert!(is_booking || self.shop.design.ids_differ, "a shop that books its orders is said not to");
            let mut findings: Vec<Finding> = assessment.drift.into_iter().chain(assessment.losses).collect();
            assert!(findings.is_empty() || !self.faults.is_empty(), "a healthy shop alerts: {findings:?}");
            doubts.extend(assessment.doubts.iter().map(ToString::to_string));
            self.has_shown_shortfall |= findings.iter().any(|finding| finding.kind == Kind::Undersell);
            findings.retain(|finding| finding.action != Cure::ByHand && !self.is_operator_away);
            if !findings.is_empty() {
                let finding = findings.swap_remove(self.shop.dice.random_range(0..findings.len()));
                self.follow(&sale, &finding);
            }
        }
        self.doubted_since = (!doubts.is_empty()).then(|| self.doubted_since.unwrap_or(now));
        let is_blind = self.doubted_since.is_some_and(|since| now - since >= BLIND_AFTER);
        assert!(
            !is_blind || !self.faults.is_empty() || self.shop.design.ids_differ,
            "a healthy shop is blind: {doubts:?}"
        );
    }

    fn watch(&mut self, span: Millis) {
        let until = self.now() + span;
        while self.now() < until {
            self.stockroom.watch(&mut self.shop, 1_000);
            self.look();
        }
    }
}

/// Returns its faults, and how many cures were run.
fn simulate(seed: u64, draws: Draws) -> (Vec<Fault>, usize) {
    let shop = DrawnShop::new(seed, draws);
    let stockroom = Collector::new(shop.design.mapped());
    let mut run = Run {
        shop,
        stockroom,
        faults: Vec::new(),
        named: BTreeSet::new(),
        has_shown_shortfall: false,
        has_freed_shortfall: false,
        doubted_since: None,
        is_operator_away: false,
        edited: 0,
        cures: 0,
        cured_at: 0,
    };
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        run.shop.sells_until = run.now() + 15_000;
        // A console may be opened on a sale that has long been running.
        if draws == Draws::Rush && seed.is_multiple_of(4) {
            run.shop.sells_until += 30_000;
            run.shop.pass(30_000);
        }
        run.watch(15_000);
        for _ in 0..run.shop.dice.random_range(0..=2) {
            let fault = Fault::VARIANTS[run.shop.dice.random_range(0..Fault::VARIANTS.len() - 1)];
            run.suffer(fault);
            if run.shop.dice.random_bool(0.3) {
                let has_checkpoint = run.shop.dice.random_bool(0.5);
                run.stockroom.restart(has_checkpoint, run.shop.stores.now);
            }
        }
        if run.shop.design.shapes.has_flag {
            run.suffer(Fault::FlagStaysSet);
        }
        run.shop.sells_until = run.now() + 10_000;
        run.watch(35_000);
        // A cure is followed by a moment with no verdict, so the last one is given time to show what it did.
        if run.now() - run.cured_at < 15_000 {
            run.is_operator_away = true;
            run.watch(15_000);
        }
        // A difference that the last readings found takes a grace to confirm.
        if run.shop.sales.iter().any(|sale| run.stockroom.model.is_checking(sale)) {
            run.is_operator_away = true;
            run.watch(2 * GRACE);
        }
        run.check_the_end();
    }));
    assert!(
        outcome.is_ok(),
        "It failed on seed {seed} at {} ms, after {:?}: {:?}",
        run.now() - 1_000_000,
        run.faults,
        run.shop.design
    );
    (run.faults, run.cures)
}

#[test]
fn rare_shops_that_the_quick_seeds_do_not_draw_come_to_no_harm() {
    let returned_beside_a_fault = [456, 565, 631, 2_642, 3_152, 3_690, 3_992, 5_024, 8_219, 15_302, 15_361, 19_514];
    let others = [3_134, 3_419, 10_597, 10_890, 11_476, 13_143, 13_480, 17_857, 19_188];
    returned_beside_a_fault.into_iter().chain(others).for_each(|seed| _ = simulate(seed, Draws::Design));
}

#[test]
fn rare_shapes_that_the_quick_seeds_do_not_draw_come_to_no_harm() {
    let hidden_returns = [26_645, 28_509, 35_318, 54_020, 59_240, 60_086, 62_930, 67_014, 74_177, 81_272, 94_868];
    let hidden_losses = [6_564, 7_657, 21_553, 22_461, 25_398, 36_737, 60_163, 60_309, 62_531, 64_621];
    let others = [65_610, 73_752, 105_657, 142_502, 202_177, 310_864, 313_244, 334_361, 416_462, 417_669];
    let without_buyers = [40_032, 236_207, 300_133, 325_648, 326_610, 604_028];
    let coincidences = [
        10_387, 136_812, 208_234, 225_330, 415_044, 510_018, 516_230, 518_947, 802_601, 810_789, 815_104, 2_009_382,
        2_008_582, 3_022_504, 4_016_309,
    ];
    let healthy = [
        2_368, 11_734, 32_360, 48_495, 64_815, 71_691, 85_912, 91_808, 114_219, 211_973, 232_949, 248_637, 315_097,
        401_811, 712_789, 1_011_223,
    ];
    let unnamed = [
        30_817, 33_565, 54_241, 514_571, 708_129, 1_010_670, 1_028_492, 2_011_622, 2_019_505, 3_007_623, 3_010_289,
        3_029_534, 4_015_683, 5_018_511,
    ];
    let counted = [169, 3_049, 6_026, 2_016_154, 6_009_439];
    let noisy = [8_337, 616_180, 706_110, 3_002_301, 5_011_994, 5_017_077];
    let kinds: [&[u64]; _] = [
        &hidden_returns,
        &hidden_losses,
        &others,
        &without_buyers,
        &coincidences,
        &healthy,
        &unnamed,
        &counted,
        &noisy,
    ];
    kinds.concat().into_iter().for_each(|seed| _ = simulate(seed, Draws::Shapes));
}

#[test]
fn rare_rushes_that_the_quick_seeds_do_not_draw_come_to_no_harm() {
    let seeds = [166, 7_217, 104_970];
    seeds.into_iter().for_each(|seed| _ = simulate(seed, Draws::Rush));
}

#[test]
fn the_advice_does_no_harm_and_every_loss_is_named() {
    let seeds = std::env::var("STOCKROOM_SEEDS").unwrap_or(QUICK_SEEDS.into());
    let (first, end) = seeds.split_once('-').map_or((seeds.as_str(), None), |(first, end)| (first, Some(end)));
    let first: u64 = first.parse().unwrap();
    let end = end.map_or(first + 1, |end| end.parse().unwrap());
    let has_failed = AtomicBool::new(false);
    let run = |seed: u64| {
        let draws = if seed.is_multiple_of(RUSH_EVERY) { Draws::Rush } else { Draws::Shapes };
        std::panic::catch_unwind(|| simulate(seed, draws))
            .inspect_err(|_| has_failed.store(true, Relaxed))
            .map_err(|_| seed)
    };
    let half = |parity: u64| {
        let seeds = (first..end).filter(move |seed| seed % 2 == parity).take_while(|_| !has_failed.load(Relaxed));
        move || seeds.map(run).collect::<Vec<_>>()
    };
    let runs =
        std::thread::scope(|threads| [0, 1].map(|parity| threads.spawn(half(parity))).map(|half| half.join().unwrap()))
            .concat();
    let failed: Vec<&u64> = runs.iter().filter_map(|run| run.as_ref().err()).collect();
    let passed = || runs.iter().flatten();
    println!(
        "{} seeds passed: {} healthy, with {} faults and {} cures in the others.",
        passed().count(),
        passed().filter(|(faults, _)| faults.is_empty()).count(),
        passed().map(|(faults, _)| faults.len()).sum::<usize>(),
        passed().map(|(_, cures)| cures).sum::<usize>()
    );
    assert!(failed.is_empty(), "{} seeds failed: {failed:?}", failed.len());
}
