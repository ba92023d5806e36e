//! `init` and `serve`.

use std::{net::SocketAddr, time::Duration};

use anyhow::{Result, ensure};

use super::{
    daemon::stop_signal,
    exit::{Exit, usage},
    log, print,
};
use crate::{
    actions::{Actor, schedule},
    domain::{no_answer::NoAnswer, snapshot::process::Role},
    native::{
        init::{Claim, Ready},
        pipeline::{self, Pipeline},
    },
};

const QUEUE_PATIENCE: Duration = Duration::from_millis(500);

pub async fn init(actor: &Actor, claim: Claim, json: bool) -> Result<Exit> {
    ensure!(!actor.read_only, "init is refused in read-only mode");
    if actor.stores.has_own_database() {
        actor.stores.migrate_own_database().await?;
        let address = &*actor.stores.audit.database.address;
        if json {
            print::json(&serde_json::json!({ "audit": address }))?;
        } else {
            print::line(format!("The audit log at {address} is ready. Nothing was created in the attached system."));
        }
        return Ok(Exit::Done);
    }
    let native = actor.stores.native("init")?;
    let Ready { identity, unstamped, partitions, without_changes } = native.init(claim).await?;
    if let Some(why) = unstamped {
        let group = actor.stores.config.kafka.stamp_group();
        print::aside(format!(
            "warning: the topic could not be stamped: {why:#}. Allow the user to read the group {group}."
        ));
    }
    if let Some(halt) = native.halt() {
        print::aside(format!("warning: {halt}"));
    }
    if let Some(why) = &without_changes {
        print::aside(format!(
            "warning: order changes cannot be published: {why:#}. Create the topic, or set [kafka] changes_topic = \"\"."
        ));
    }
    let changes_topic = actor.stores.config.kafka.changes_topic().filter(|_| without_changes.is_none());
    let topic = &actor.stores.config.kafka.topic;
    if json {
        print::json(
            &serde_json::json!({ "topic": topic, "partitions": partitions, "changes_topic": changes_topic, "deployment": identity }),
        )?;
    } else {
        print::line(format!("The ledger's tables are ready, and the topic {topic} has {partitions} partitions."));
        changes_topic.iter().for_each(|topic| print::line(format!("Order changes go to the topic {topic}.")));
        print::line(format!("This deployment is {identity}."));
    }
    Ok(Exit::Done)
}

pub async fn serve(actor: &Actor, roles: &[Role], listen: Option<SocketAddr>) -> Result<Exit> {
    ensure!(!actor.read_only, "serve is refused in read-only mode");
    let native = actor.stores.native("serve").map_err(usage)?;
    log::to_stderr();
    let stores = &actor.stores;
    let stop = stop_signal()?;
    let mut gateway = stores.config.gateway.clone();
    gateway.listen = listen.unwrap_or(gateway.listen);
    let listener = match roles.contains(&Role::Gateway) {
        true => {
            gateway.check().map_err(usage)?;
            Some(pipeline::listen(gateway.listen).await?)
        }
        false => None,
    };
    match tokio::join!(native.ledger.check_format(), native.read_kafka_stamps()).0 {
        Err(error) if error.is::<NoAnswer>() => tracing::warn!("starting without the ledger: {error:#}"),
        other => {
            other?;
            native.identity().await?;
        }
    }
    native.check_regularly().await.ok();
    match native.halt() {
        Some(halt) if halt.is_foreign() => return Err(halt.into()),
        // Do this before the writer's first commit, which would hide that the consumer group's offsets were moved.
        None if roles.contains(&Role::Keeper) => {
            drop(tokio::time::timeout(QUEUE_PATIENCE, pipeline::mark_queue(native)).await)
        }
        _ => {}
    }
    match &listener {
        Some(listener) => tracing::info!("running {roles:?}, listening on {}", listener.local_addr()?),
        None => tracing::info!("running {roles:?}"),
    }
    let pipeline = Pipeline::new(native);
    tokio::select! {
        served = pipeline.serve(roles, listener, &stop) => served?,
        () = schedule::run(stores, native), if roles.contains(&Role::Keeper) => {}
    }
    tracing::info!("stopped");
    Ok(Exit::Done)
}
