//! What to say while there is no incident: that all is well, or that it is not known yet.

use crate::domain::{
    Units,
    drift::finding::Verdict,
    snapshot::{Diagnosis, Snapshot, Tone, offer::Offer},
    text::{
        self,
        language::{say, tr},
    },
};

fn unknown(text: String) -> Diagnosis {
    Diagnosis { text, ..Diagnosis::default() }
}

fn unread(snapshot: &Snapshot) -> Option<Diagnosis> {
    if let Some((name, _)) = snapshot.sources.named().iter().find(|source| !source.1.is_up()) {
        return Some(unknown(tr!("Waiting for {name}.", name = say(name))));
    }
    if let Some((sale, why)) = snapshot.sales.iter().find_map(|sale| Some((sale, sale.unread.first()?))) {
        return Some(unknown(tr!("There is no verdict yet: {why}.", why)).about(&sale.id));
    }
    let sale = snapshot.sales.iter().find(|sale| sale.verdict == Verdict::Incomplete && snapshot.can_judge())?;
    let text = match sale.shut_buckets() {
        _ if sale.estimate => {
            tr!(
                "Redis and the ledger differ, which orders in flight may explain. There is nothing to do: a difference that lasts raises an alert."
            )
        }
        0 => tr!("Some of the stock is still loading, or could not be read. Wait for the next readings."),
        _ => tr!("The stock is being loaded or repaired. If that was interrupted, run repair."),
    };
    Some(unknown(text).about(&sale.id))
}

fn by_estimate(snapshot: &Snapshot) -> String {
    let in_flight: Units = snapshot.sales.iter().filter_map(|sale| sale.in_flight).sum();
    let verdict = match in_flight {
        0 => tr!("Redis and the ledger agree (estimate)."),
        _ => {
            tr!(
                "Redis and the ledger agree, allowing for {units} in flight (estimate).",
                units = text::units(in_flight)
            )
        }
    };
    let mapping = snapshot.sales.iter().find_map(|sale| sale.to_prove.as_ref());
    verdict + &mapping.map(|mapping| tr!(" To be certain, add {mapping} to the config.", mapping)).unwrap_or_default()
}

pub fn diagnose(snapshot: &Snapshot) -> Diagnosis {
    unread(snapshot).unwrap_or_else(|| {
        let text = match snapshot.sales.is_empty() {
            true if !snapshot.offers(Offer::Journal) => tr!("No sale to show."),
            true => tr!("No sales yet. Start one with `stockroom sale create`."),
            false if !snapshot.can_judge() => tr!(
                "No alert is firing. Redis is not compared with the ledger, because the config does not map the ledger's stock."
            ),
            false if snapshot.sales.iter().any(|sale| sale.estimate) => by_estimate(snapshot),
            false => tr!("Every unit is accounted for."),
        };
        Diagnosis { tone: Tone::Ok, text, ..Diagnosis::default() }
    })
}
