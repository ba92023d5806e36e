//! Checks each connection and setting, and says how to fix what is wrong.

mod deployment;

use crate::{
    domain::checks::{Check, Checks, Grade},
    native::{NativeStores, redis::Server},
};

fn judge_server(checks: &mut Checks, server: &Server) {
    let Server { address, version, eviction_policy, .. } = server;
    let mut numbers = version.split([' ', '.']).filter_map(|part| part.parse::<u32>().ok());
    let too_old = (numbers.next(), numbers.next()) < (Some(6), Some(2));
    checks.judge(
        "version",
        format!("{version} at {address}"),
        too_old.then_some((Grade::Problem, "Upgrade to Redis 6.2 or later.")),
    );
    if !server.is_primary {
        checks.judge(
            "role",
            format!("{address} is a replica"),
            Some((Grade::Problem, "Point [redis] at the primary.")),
        );
    }
    let fix = "Set maxmemory-policy to noeviction: any other can drop stock and buyers.";
    checks.judge(
        "eviction policy",
        eviction_policy.clone(),
        (eviction_policy != "noeviction").then_some((Grade::Problem, fix)),
    );
    let found = format!("appendonly {}, replicas {}", if server.append_only { "yes" } else { "no" }, server.replicas);
    let fix = "Set appendonly yes. Without it, a restart loses accepted orders that the relay has not published.";
    checks.judge("persistence", found, (!server.append_only).then_some((Grade::Warning, fix)));
}

async fn redis(stores: &NativeStores) -> Vec<Check> {
    let mut checks = Checks("redis", Vec::new());
    let redis = &stores.redis;
    let fix = "Check [redis]: the address, the user and password, and rediss:// for TLS.";
    if checks.attempt("connection", redis.now().await, |_| redis.address().into(), fix).is_none() {
        return checks.1;
    }
    let fix = "Allow the user its keys (~stockroom:*, or the [redis] prefix) and +@read +@write +@scripting +@connection +info +time.";
    checks.attempt("permissions", redis.check_rights().await, |()| "scripts can read and write".into(), fix);
    match redis.servers().await {
        Ok(servers) => servers.iter().for_each(|server| {
            judge_server(&mut checks, server);
            if server.replicas < stores.config.redis.wait_replicas {
                let found = format!("{} has {}", server.address, server.replicas);
                checks.judge(
                    "replicas",
                    found,
                    Some((Grade::Problem, "Add replicas, or lower [redis] wait_replicas.")),
                );
            }
        }),
        Err(error) => checks.judge("settings", format!("{error:#}"), Some((Grade::Problem, fix))),
    }
    checks.clock(redis.now()).await;
    checks.1
}

async fn ledger(stores: &NativeStores) -> Vec<Check> {
    let mut checks = Checks("ledger", Vec::new());
    let ledger = &stores.ledger;
    let found = |version: &String| format!("{version} at {}", ledger.database.address);
    if checks
        .attempt(
            "connection",
            ledger.server_version().await,
            found,
            "Check [ledger] url, and that the database exists.",
        )
        .is_none()
    {
        return checks.1;
    }
    let format = ledger.check_format().await;
    if checks.attempt("tables", format, |format| format!("format {format}"), "Run `stockroom init`.").is_some() {
        let fix = "Grant SELECT, INSERT and UPDATE on the stockroom_ tables.";
        checks.attempt("permissions", ledger.check_rights().await, |()| "can read and write every table".into(), fix);
    }
    if let Ok(setting) = ledger.unsafe_durability().await {
        let fault =
            setting.is_some().then_some((Grade::Warning, "Turn it on: a crash could lose orders that were placed."));
        checks.judge(
            "durability",
            setting.map_or("commits are flushed".into(), |name| format!("{name} is off")),
            fault,
        );
    }
    checks.clock(ledger.database.now()).await;
    checks.1
}

async fn queue(stores: &NativeStores) -> Vec<Check> {
    let mut checks = Checks("kafka", Vec::new());
    let queue = &stores.queue;
    let fix = "Check [kafka] brokers and [kafka.properties]. `stockroom init` creates the topic.";
    let found =
        |all: &Vec<_>| format!("{} with {} partitions at {}", queue.config.topic, all.len(), queue.config.brokers);
    let Some(placements) = checks.attempt("topic", queue.placements().await, found, fix) else { return checks.1 };
    let leaderless = placements.iter().filter(|placement| !placement.has_leader).count();
    if leaderless > 0 {
        checks.judge(
            "leaders",
            format!("partitions without one: {leaderless}"),
            Some((Grade::Problem, "Bring their brokers back.")),
        );
    }
    if let Some(changes) = queue.of_changes() {
        let placements = changes.placements().await;
        let fault = placements
            .is_err()
            .then_some((Grade::Warning, "Run `stockroom init`, or set [kafka] changes_topic to \"\" to publish none."));
        let found = placements.map_or_else(
            |error| format!("{error:#}"),
            |all| format!("{} with {} partitions", changes.config.topic, all.len()),
        );
        checks.judge("changes topic", found, fault);
    }
    let fix = "Allow the user to describe and read the group and the topic.";
    checks.attempt(
        "permissions",
        queue.read().await,
        |_| format!("can read the offsets of {}", queue.config.group),
        fix,
    );
    let copies = placements.iter().map(|placement| placement.replicas).min().unwrap_or(0);
    let fix =
        "Use 3 replicas in production. Replay recovers lost messages, but a broker that is down stalls the ledger.";
    checks.judge("replication", format!("replicas {copies}"), (copies < 2).then_some((Grade::Warning, fix)));
    let settings = queue.topic_settings().await.unwrap_or_default();
    match settings.get("cleanup.policy") {
        Some(policy) => {
            let fix = "Set cleanup.policy to delete: compaction keeps only each bucket's last message.";
            checks.judge("cleanup policy", policy.clone(), policy.contains("compact").then_some((Grade::Problem, fix)));
        }
        None => checks.judge(
            "settings",
            "cannot be read".into(),
            Some((Grade::Warning, "Allow the user to describe the topic's configs.")),
        ),
    }
    deployment::judge_retention(&mut checks, stores, &settings).await;
    checks.1
}

pub async fn examine(stores: &NativeStores) -> Vec<Check> {
    let (redis, ledger, queue, deployment) =
        tokio::join!(redis(stores), ledger(stores), queue(stores), deployment::examine(stores));
    [redis, ledger, queue, deployment].into_iter().flatten().collect()
}
