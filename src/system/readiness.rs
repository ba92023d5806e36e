//! Checks whether an event is ready to start selling.

use std::time::Duration;

use anyhow::Context;
use strum::VariantArray;
use tokio::{net::TcpStream, time::timeout};

use crate::{
    capabilities::Archived,
    config::notify::Destination,
    domain::{
        checks::{Check, Checks, Grade},
        drift::finding::Verdict,
        ids::SaleId,
        sale::{
            Phase,
            selection::{Scope, Selection},
        },
        snapshot::{SaleView, Snapshot, Tone, offer::Offer, process::Role, watcher},
        text,
    },
    system::Stores,
};

const CONNECT_WITHIN: Duration = Duration::from_secs(3);

/// Adds a check that passes unless some sales have the fault.
fn of_all(
    checks: &mut Checks,
    check: &'static str,
    snapshot: &Snapshot,
    has_fault: impl Fn(&SaleView) -> bool,
    (grade, what, fix): (Grade, &str, &'static str),
) {
    let faulty: Vec<&SaleId> = snapshot.sales.iter().filter(|sale| has_fault(sale)).map(|sale| &sale.id).collect();
    match faulty.len() {
        0 => checks.judge(check, format!("all of {}", text::sales(snapshot.sales.len())), None),
        n => checks.judge(check, format!("{} {what}: {}", text::sales(n), text::some_of(faulty)), Some((grade, fix))),
    }
}

fn sales(checks: &mut Checks, snapshot: &Snapshot) {
    use Grade::{Problem, Warning};
    let is_cold = |sale: &SaleView| sale.redis_stock.is_none() || sale.shut_buckets() > 0;
    of_all(
        checks,
        "warm",
        snapshot,
        is_cold,
        (Problem, "not loaded in Redis", "Apply the file again if that was cut off, and otherwise run repair."),
    );
    let is_off = |sale: &SaleView| {
        sale.verdict != Verdict::Balanced || sale.lost > Some(0) || sale.primary_changed == Some(true)
    };
    of_all(
        checks,
        "balanced",
        snapshot,
        is_off,
        (Problem, "not known to balance", "Run reconcile, and then the remedy that it names."),
    );
    let is_held = |sale: &SaleView| matches!(sale.phase, Phase::Paused | Phase::Closed) || sale.redis_stock == Some(0);
    of_all(
        checks,
        "able to sell",
        snapshot,
        is_held,
        (Warning, "paused, closed or empty", "Resume or restock them, unless that is meant."),
    );
    let is_owned = |sale: &SaleView| {
        let mut alerts = snapshot.alerts.iter().filter(|alert| alert.sale.as_ref() == Some(&sale.id));
        sale.labels.owner.is_some() || alerts.all(|alert| alert.owner.is_some())
    };
    of_all(checks, "owners", snapshot, |sale| !is_owned(sale), (Problem, "with no owner", "Fill in the owner column."));
}

fn pipeline(checks: &mut Checks, snapshot: &Snapshot) {
    if snapshot.offers(Offer::Roles) {
        let missing = Role::VARIANTS.iter().filter(|role| snapshot.running(**role).unwrap_or(0) == 0);
        let missing: Vec<String> = missing.map(|role| format!("{role:?}").to_lowercase()).collect();
        let fault = (!missing.is_empty()).then_some((Grade::Problem, "Start `stockroom serve`."));
        checks.judge(
            "roles",
            fault.map_or("all four run".into(), |_| format!("not running: {}", missing.join(", "))),
            fault,
        );
    }
    let fault = match snapshot.diagnosis.tone {
        Tone::Ok => None,
        Tone::Warning => Some((Grade::Warning, "Open the console.")),
        Tone::Unknown | Tone::Critical => Some((Grade::Problem, "Open the console.")),
    };
    checks.judge("alerts", snapshot.diagnosis.text.clone(), fault);
}

/// Opens a connection but sends nothing, so that nobody is paged.
async fn reach(destination: &Destination) -> anyhow::Result<()> {
    let url = url::Url::parse(destination.url.0.expose())?;
    let address = format!("{}:{}", url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or_default());
    Ok(timeout(CONNECT_WITHIN, TcpStream::connect(address)).await?.map(drop)?)
}

async fn paging(checks: &mut Checks, snapshot: &Snapshot, destinations: &[Destination]) {
    let watchers = snapshot.watchers.as_deref().unwrap_or_default();
    let is_paging = watchers.iter().any(|watcher| watcher.is_running() && !watcher.deliveries.is_empty());
    let start = "Start `stockroom watch` with a [[notify]] table.";
    match (watcher::failing(watchers).next(), is_paging) {
        (Some(failing), _) => {
            let found = format!("{}: {}", failing.destination, failing.error.clone().unwrap_or_default());
            checks.judge("paging", found, Some((Grade::Problem, "Mend it, and run `stockroom watch --test`.")));
        }
        (None, true) => checks.judge("paging", "a watch runs".into(), None),
        (None, false) if destinations.is_empty() => {
            checks.judge("paging", "nobody would be paged".into(), Some((Grade::Warning, start)))
        }
        (None, false) => checks.judge("paging", "no watch runs".into(), Some((Grade::Problem, start))),
    }
    let reached = futures::future::join_all(destinations.iter().map(reach)).await;
    for (destination, reached) in destinations.iter().zip(reached) {
        let name = destination.name();
        let fix = "Check its url. `stockroom watch --test` sends a real message, also through a proxy.";
        let reached = reached.with_context(|| format!("{name} cannot be reached"));
        checks.attempt("paging", reached, |()| format!("{name} takes connections"), fix);
    }
    if !destinations.is_empty() {
        let is_unheard =
            |sale: &SaleView| !destinations.iter().any(|destination| destination.serves(sale.labels.owner.as_deref()));
        of_all(
            checks,
            "routed",
            snapshot,
            is_unheard,
            (Grade::Problem, "whose alerts go nowhere", "Add their owner to a [[notify]] table."),
        );
    }
}

/// Runs the event's checks. Clocks are not checked here, because the stores' own checks cover them.
pub async fn readiness(stores: &Stores, selection: Selection) -> Vec<Check> {
    let mut checks = Checks("event", Vec::new());
    let found = stores.select(&selection, Archived::No).await;
    let count = |sales: &Vec<_>| format!("{} with {}", text::sales(sales.len()), selection.name());
    if checks.attempt("sales", found, count, "Run `stockroom event apply`.").is_some() {
        let snapshot = stores.snapshot(&Scope { sale: None, selection }).await;
        sales(&mut checks, &snapshot);
        pipeline(&mut checks, &snapshot);
        paging(&mut checks, &snapshot, &stores.config.notify).await;
    }
    checks.1
}
