//! Trouble with a whole store: it is down, it is another deployment's, or it went back in time.

use super::found::Found;
use crate::domain::{
    accountability::team,
    drift::finding::Cure,
    snapshot::{Cause, Diagnosis, Doubt, Health, Snapshot, incident::SOURCE_DOWN},
    text::{
        self,
        language::{say, tr},
    },
};

pub fn halted(snapshot: &Snapshot) -> Option<Found> {
    let halt = snapshot.halt.as_ref().filter(|_| snapshot.sources.ledger.is_up())?;
    Some(Found::everywhere(match halt.is_foreign() {
        true => Diagnosis::critical(Cause::ForeignStore, halt.to_string()),
        false => Diagnosis::critical(Cause::LedgerWentBack, halt.to_string()).cured_by(Cure::Recover),
    }))
}

pub fn undecided(snapshot: &Snapshot) -> Option<Found> {
    let doubts = Some(&snapshot.doubts).filter(|doubts| !doubts.is_empty())?;
    let text = tr!(
        "{sales}: The ledger was recovered, but some of its data could not be found. {doubts} Have the shop tell Stockroom again which orders were paid. Then run decide, which lets unpaid orders expire again.",
        sales = text::some_of(doubts.iter().map(|doubt| &doubt.sale)),
        doubts = Doubt::sentence(doubts)
    );
    Some(Found::everywhere(Diagnosis::warning(Cause::Undecided, text).cured_by(Cure::Decide)))
}

pub fn team_in_doubt(snapshot: &Snapshot) -> Option<Found> {
    let diagnosis = || Diagnosis::warning(Cause::TeamInDoubt, team::in_doubt().to_string());
    snapshot.team_in_doubt.then(|| Found::everywhere(diagnosis()))
}

pub fn down(snapshot: &Snapshot) -> Option<Found> {
    let down: Vec<_> = snapshot.sources.named().into_iter().filter(|source| source.1.state == Health::Down).collect();
    let ledger = &snapshot.sources.ledger;
    let (cause, text) = match down.as_slice() {
        [] => return None,
        [_] if ledger.silent && ledger.age_ms.is_some() => {
            let span = text::span(ledger.age_ms.unwrap_or(0));
            let text =
                tr!("The ledger is slow: it has not answered for {span}. Check the database's locks and load.", span);
            (Cause::SlowLedger, text)
        }
        [(name, source)] => {
            let text = tr!(
                "Cannot read {name}, so its figures are out of date. Run `stockroom doctor`. The error is: {error}",
                name = say(name),
                error = source.error.clone().unwrap_or_default()
            );
            (Cause::SourceDown, text)
        }
        _ => {
            let text = tr!(
                "Cannot read {names}, so the figures are out of date. Run `stockroom doctor`, and check this machine's network.",
                names = down.iter().map(|source| say(source.0)).collect::<Vec<&str>>().join(", ")
            );
            (Cause::SourceDown, text)
        }
    };
    Some(Found::everywhere(Diagnosis::critical(cause, text)).named(SOURCE_DOWN))
}
