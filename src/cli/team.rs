//! Lists the operators, the requests that wait for them, and the findings that they must sign off.

use anyhow::Result;
use serde_json::{Value, json};

use super::{exit::Exit, print};
use crate::{
    domain::{
        accountability::{lifecycle::Outcome, team::in_doubt},
        ids::SaleId,
        text::{count, local_time},
    },
    records::audit::fingerprint,
    system::Stores,
};

pub async fn operators(stores: &Stores, json: bool) -> Result<Exit> {
    let team = stores.team().await?;
    if json {
        let described = team.members.iter().map(|member| {
            json!({ "name": member.name, "role": member.role, "key": member.key, "fingerprint": fingerprint(&member.key) })
        });
        print::json(
            &json!({ "operators": described.collect::<Vec<Value>>(), "duties": team.duties, "in_doubt": team.in_doubt }),
        )?;
        return Ok(Exit::Done);
    }
    if team.is_enrolled() {
        let rows = team.members.iter().map(|m| [m.name.clone(), m.role.name().to_string(), fingerprint(&m.key)]);
        print::table(["operator", "role", "key"], rows);
    } else {
        print::line("Nobody is enrolled, so everyone acts under their login, unverified.");
    }
    if team.in_doubt {
        print::line(in_doubt().to_string());
    }
    team.duties.iter().for_each(|(duty, name)| print::line(format!("{}: {name}", duty.name())));
    Ok(Exit::Done)
}

pub async fn approvals(stores: &Stores, json: bool) -> Result<Exit> {
    let thresholds = stores.team().await?.approvals;
    let mut waiting = stores.audit.list(None).await?;
    waiting.retain(|operation| operation.outcome == Outcome::AwaitingApproval);
    if json {
        return print::json(&json!({ "thresholds": thresholds, "waiting": waiting })).map(|()| Exit::Done);
    }
    print::line(format!("Thresholds: {}", thresholds.pairs().map(|(key, value)| format!("{key}={value}")).join(" ")));
    print::listing(&waiting, false, [">id", "operator", "request", "reason", "expires"], |request| {
        let expires = request.expires_at.map(local_time).unwrap_or_default();
        [
            request.seq.to_string(),
            request.author(),
            request.title().to_string(),
            request.heading.reason.clone(),
            expires,
        ]
    })
}

pub async fn findings(stores: &Stores, sale: Option<SaleId>, all: bool, json: bool) -> Result<Exit> {
    let mut cases = stores.audit.cases().await?;
    cases.retain(|case| (all || case.is_open()) && sale.as_ref().is_none_or(|sale| case.sale == sale.as_str()));
    print::listing(&cases, json, ["id", "found", "sale", "kind", ">bucket", ">units", "signed off", "cause"], |case| {
        [
            case.id.clone(),
            local_time(case.found_at),
            case.sale.clone(),
            case.finding.kind.name().to_string(),
            case.finding.bucket.map_or("-".into(), |bucket| bucket.to_string()),
            count(case.finding.units),
            case.signed_off.as_ref().map_or("open".into(), |signing| signing.by.clone()),
            case.finding.cause().to_string(),
        ]
    })
}
