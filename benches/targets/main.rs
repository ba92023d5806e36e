//! Measures the release build against its targets. docs/performance.md has the method.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod attached;
mod attached_event;
mod audit;
mod console;
mod deduct;
mod event;
mod gateway;
#[allow(dead_code, unused_imports)]
#[path = "../../tests/system/harness/mod.rs"]
mod harness;
mod large;
mod last_release;
mod orders;
mod recording;
mod recover;
mod replay;
mod rig;
mod shop;
mod soak;
mod table;
mod writer;

use table::Table;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Benchmark = (&'static str, fn(&mut Table));

const BENCHMARKS: &[Benchmark] = &[
    ("deduct", deduct::measure),
    ("writer", writer::measure),
    ("http", gateway::to_ledger),
    ("sold-out", gateway::sold_out),
    ("left", gateway::left),
    ("paying", shop::paying),
    ("expiring", shop::expiring),
    ("feed", shop::with_feed),
    ("consoles", gateway::with_consoles),
    ("large", large::measure),
    ("orders", orders::measure),
    ("replay", replay::measure),
    ("recover", recover::measure),
    ("recording", recording::measure),
    ("event", event::measure),
    ("first-order", event::first_order),
    ("audit", audit::measure),
    ("findings", attached::findings),
    ("following", attached::following),
    ("watching", attached::watching),
    ("many-sales", attached_event::many_sales),
    ("many-buyers", attached_event::many_buyers),
];
/// Each of these adds a quarter of an hour, to build the last release or to run.
const ONLY_BY_NAME: [Benchmark; 4] = [
    ("last-release", last_release::measure),
    ("idle-release", last_release::idle_console),
    ("attached-release", attached::against_release),
    ("soak", soak::measure),
];

fn main() {
    let all = || BENCHMARKS.iter().copied().chain(ONLY_BY_NAME);
    let find = |name: String| {
        let unknown = || panic!("there is no {name}: choose from {:?}", Vec::from_iter(all().map(|known| known.0)));
        all().find(|known| known.0 == name).unwrap_or_else(unknown)
    };
    let named: Vec<Benchmark> = std::env::args().skip(1).filter(|word| !word.starts_with("--")).map(find).collect();
    let mut table = Table::default();
    for (name, measure) in if named.is_empty() { BENCHMARKS } else { &named } {
        eprintln!("Measuring {name}");
        measure(&mut table);
    }
    table.print();
}
