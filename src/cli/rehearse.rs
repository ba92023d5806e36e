//! `demo`, `load` and `drill`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use clap::ValueEnum;
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;

use super::{
    args::{Global, LoadArgs},
    daemon::stop_signal,
    exit::{Exit, usage},
    log, print,
};
use crate::{
    actions::Actor,
    console::{self, Appearance},
    demo::{
        self,
        buyers::{Crowd, Shop},
        drill::{self, Scenario},
        stage::Stage,
    },
    domain::{
        json::indented,
        sale::{Sale, funnel::Funnel},
        text::{self, count},
    },
    records::recorder::Recorder,
    watch::{self, WatchOutputs},
};

pub async fn demo(
    start: impl Future<Output = Result<(demo::Demo, console::DemoControls)>>,
    appearance: Option<Appearance>,
    global: &Global,
) -> Result<Exit> {
    if appearance.is_some() {
        console::require_terminal().context("add --headless to run without the console").map_err(usage)?;
    }
    let stop = stop_signal()?;
    print::aside("Starting Redis, the ledger and the queue...");
    let Some(started) = stop.run_until_cancelled(start).await else { return Ok(Exit::Done) };
    let (demo, controls) = started?;
    let stage = demo.site();
    let recording = stage.stores.config.recording()?;
    if let Some(appearance) = appearance {
        let actor = Actor::new(&stage.stores, global.read_only, global.key.clone());
        console::run(actor, appearance, Some(recording.clone()), Some(controls)).await?;
    } else {
        log::to_stderr();
        let config = stage.config_path();
        let gateway = stage.stores.config.attach.is_none().then_some(stage.stores.config.gateway.listen);
        let recorder = Some(Recorder::start(recording.clone(), stage.stores.config.recorder.keep.as_u64())?);
        if global.json {
            print::json(&json!({ "config": config, "gateway": gateway, "recording": recording }))?;
        } else {
            let gateway = gateway.map(|gateway| format!(" The gateway is at http://{gateway}.")).unwrap_or_default();
            print::line(format!("Ready. {}.{gateway}", controls.banner));
            print::line(format!("Join with: stockroom --config {}", config.display()));
        }
        watch::run(&stage.stores, WatchOutputs { recorder, keeps_alerts: true, ..WatchOutputs::default() }, &stop)
            .await?;
    }
    let (sale, books) = demo.finish().await?;
    let program = std::env::args().next().unwrap_or("stockroom".into());
    let [program, path, books] = [program.into(), recording.clone(), books].map(|path: PathBuf| quoted(&path));
    let say: fn(String) = if global.json { print::aside } else { print::line };
    say(format!("The recording is {}", recording.display()));
    say(format!("Review it:     {program} review {path}"));
    say(format!(
        "Report on it:  {program} report {sale} --config {books} --kept --recording {path} --output report.html"
    ));
    Ok(Exit::Done)
}

fn quoted(path: &Path) -> String {
    shlex::try_quote(&path.to_string_lossy()).unwrap_or_default().into_owned()
}

async fn funnel_of(actor: &Actor, sale: &Sale) -> Option<Funnel> {
    actor.stores.native("load").ok()?.redis.funnels(std::slice::from_ref(sale)).await.ok()?.remove(&sale.id)
}

pub async fn load(actor: &Actor, args: LoadArgs, json: bool) -> Result<Exit> {
    let native = actor.stores.native("load").map_err(usage)?;
    let config = &actor.stores.config;
    ensure!(!actor.read_only, "load is refused in read-only mode");
    ensure!(
        args.yes || !config.environment.is_production(),
        "this is production, and load places real orders: add --yes"
    );
    let shop = Shop::new(&config.gateway, args.url).map_err(usage)?;
    let sale = match &args.sale {
        Some(id) => native.ledger.sale(id).await?.sale,
        None => match <[_; 1]>::try_from(native.ledger.sales().await?.into_values().collect::<Vec<_>>()) {
            Ok([only]) => only.sale,
            Err(_) => return Err(usage(anyhow!("name the sale: `stockroom status` lists them"))),
        },
    };
    shop.check().await?;
    let requests = args.requests as u64;
    let rate = args.rate as f64;
    let crowd = Crowd {
        sale: sale.id.clone(),
        requests,
        rate,
        lasts: args.duration,
        repeats: args.repeats,
        non_payers: args.non_payers,
        surges: false,
    };
    let bar = ProgressBar::new(requests)
        .with_style(ProgressStyle::with_template("{wide_bar} {human_pos}/{human_len} {elapsed}")?);
    let before = funnel_of(actor, &sale).await;
    let tally = crowd.arrive(&shop, &bar, &stop_signal()?).await?;
    bar.finish_and_clear();
    // Gateways store their counts four times a second.
    tokio::time::sleep(std::time::Duration::from_millis(600)).await;
    let funnel = funnel_of(actor, &sale).await.zip(before).map(|(after, before)| after.plus(-1, &before));
    let mut result = serde_json::to_value(&tally)?;
    (result["sale"], result["at"], result["funnel"]) = (json!(sale.id), json!(chrono::Utc::now()), json!(funnel));
    if let Some(path) = &args.save {
        print::save(Some(path), indented(&result)?.as_bytes())?;
    }
    if json {
        return print::json(&result).map(|()| Exit::Done);
    }
    let sent = count(tally.requests);
    let latency = &tally.latency_ms;
    print::line(format!(
        "{sent} requests in {:.1} s, {} a second. Paid: {}.",
        tally.seconds,
        count(tally.rate as i64),
        count(tally.paid)
    ));
    print::line(format!(
        "Latency from the planned arrival, in ms: p50 {:.1}, p90 {:.1}, p99 {:.1}, max {:.1}",
        latency.p50, latency.p90, latency.p99, latency.max
    ));
    print::line("");
    print::table(["answer", ">count"], tally.answers.iter().map(|(status, n)| [status.clone(), count(*n)]));
    if let Some(funnel) = funnel {
        print::line("");
        print::table(
            ["layer", ">passed", ">refused"],
            funnel.layers().map(|(name, layer)| [name.into(), count(layer.passed), count(layer.refused)]),
        );
    }
    Ok(Exit::Done)
}

pub async fn drill(mut scenarios: Vec<Scenario>, kafka: Option<String>, json: bool) -> Result<Exit> {
    if scenarios.is_empty() {
        scenarios = Scenario::value_variants().to_vec();
    }
    let rehearse = async {
        let stage = Stage::start(None, kafka).await?;
        let mut results = Vec::new();
        for scenario in scenarios {
            results.push(
                drill::run(&stage, scenario, &|step| print::aside(format!("{}: {step}", scenario.name()))).await?,
            );
        }
        anyhow::Ok(results)
    };
    let results = stop_signal()?.run_until_cancelled(rehearse).await.context("the drill was interrupted")??;
    if json {
        print::json(&results)?;
    }
    for result in results.iter().filter(|_| !json) {
        print::line("");
        print::line(format!("{}: {}", result.scenario, result.fault));
        for alert in &result.alerts {
            print::line(format!("  alerted    {} after {}", alert.rule, text::span(alert.after_ms)));
        }
        print::line(format!("  diagnosis  {}", result.diagnosis));
        print::line(format!("  cure       {}", result.cure));
        print::line(format!("  books      {}", result.books));
    }
    Ok(Exit::of_check(results.iter().all(|result| result.balanced && !result.alerts.is_empty())))
}
