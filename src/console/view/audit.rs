//! The Audit screen: who did what and why, before and after, and the state of the chain.

use super::{dialog::changes, prelude::*};
use crate::{
    domain::accountability::lifecycle::Outcome,
    records::audit::{Operation, Verification},
};

const REPEATS_SHOWN: usize = 3;

pub fn outcome(painter: &Painter<'_>, operation: &Operation) -> Span<'static> {
    match operation.outcome {
        Outcome::Done if operation.emergency.is_some() => {
            styled(tr!("EMERGENCY"), painter.theme.tone(Tone::Critical).reversed())
        }
        Outcome::AwaitingApproval => painter.toned(tr!("waiting"), Tone::Warning),
        Outcome::Done => painter.toned(tr!("done"), Tone::Ok),
        Outcome::Partial => painter.toned(tr!("partial"), Tone::Critical),
        Outcome::Failed => painter.toned(tr!("failed"), Tone::Critical),
        Outcome::Refused => painter.toned(tr!("refused"), Tone::Warning),
        Outcome::InDoubt => painter.toned(tr!("in doubt"), Tone::Critical),
    }
}

fn chain(painter: &Painter<'_>) -> Span<'static> {
    match &painter.state.chain {
        None if painter.state.playback.is_some() => {
            painter.dim(tr!("The log ended at record {seq} at this moment.", seq = painter.state.audit_view.head.seq))
        }
        None => painter.dim(tr!("Checking the chain…")),
        Some(Err(error)) => painter.toned(tr!("The chain could not be checked: {error}", error), Tone::Warning),
        Some(Ok(Verification { problem: Some(problem), .. })) => {
            painter.toned(tr!("✖ The chain is broken: {problem}.", problem), Tone::Critical)
        }
        Some(Ok(Verification { records, head, .. })) => painter.toned(
            tr!(
                "● The chain is intact up to record {records}, hash {head}.",
                records,
                head = head.get(..12).unwrap_or("-")
            ),
            Tone::Ok,
        ),
    }
}

pub fn draw(painter: &mut Painter<'_>, area: Rect) {
    let state = painter.state;
    let rows = painter.state.audit();
    let [status, rest] = Layout::vertical([Length(1), Fill(1)]).areas(area);
    painter.line(status, vec![plain(" "), chain(painter)]);
    let [list, detail_area] = match area.width >= 150 {
        true => Layout::horizontal([Fill(1), Length(area.width / 3)]).areas(rest),
        false => Layout::vertical([Fill(1), Length((rest.height / 2).min(16))]).areas(rest),
    };
    let inside = painter.panel(
        list,
        &tr!("Actions, newest first"),
        painter.stale(&[&state.snapshot().sources.ledger]).or(painter.position(&rows)),
    );
    let columns = [
        figures("#".into(), 0),
        words(tr!("at"), 0),
        prose(tr!("operator"), 0, 8),
        words(tr!("action"), 0),
        prose(tr!("sale"), 0, 12),
        words(tr!("outcome"), 0),
        prose(tr!("approved by"), 2, 8),
        prose(tr!("reason"), 1, 10),
    ];
    painter.table(inside, &columns, &rows, |painter, operation| {
        let heading = &operation.heading;
        let at = plain(text::recent(operation.at, state.snapshot().taken_at));
        let sale = plain(operation.target());
        [
            plain(operation.seq.to_string()),
            at,
            plain(&heading.operator),
            plain(&heading.action),
            sale,
            outcome(painter, operation),
            plain(operation.approved_by.as_deref().unwrap_or("-")),
            plain(&heading.reason),
        ]
    });
    let Some(operation) = rows.chosen() else { return };
    let preview = operation.preview();
    let inside = painter.panel(
        detail_area,
        &tr!("Record {seq}", seq = operation.seq),
        Some(painter.dim(text::local_time(operation.at))),
    );
    let mut lines = wrapped(&operation.result(), inside.width, Style::new().bold());
    if let Some(why) = &operation.emergency {
        let warning = tr!("EMERGENCY, with no second person: {why}", why);
        lines.extend(wrapped(&warning, inside.width, painter.theme.tone(Tone::Critical)));
    }
    let by = operation.author();
    let reason = &operation.heading.reason;
    lines.extend(wrapped(&format!("{by}: {reason}"), inside.width, Style::new()));
    if let (Some(by), Some(at), Some(reason)) =
        (&operation.approved_by, operation.approved_at, &operation.approval_reason)
    {
        let approval = tr!("Approved by {by} at {at}: {reason}", by, at = text::clock(at), reason);
        lines.extend(wrapped(&approval, inside.width, Style::new()));
    }
    for repeat in operation.repeats.iter().rev().take(REPEATS_SHOWN) {
        let said = tr!(
            "Repeated by {by} at {at}: {reason}",
            by = repeat.by,
            at = text::clock(repeat.at),
            reason = repeat.reason
        );
        lines.extend(wrapped(&said, inside.width, Style::new()));
    }
    if operation.sales().nth(1).is_some() {
        lines.extend(
            wrapped(&operation.sales().collect::<Vec<&str>>().join(", "), inside.width, Style::new())
                .into_iter()
                .take(3),
        );
    }
    lines.extend(changes(painter, &preview, 0, inside.width));
    lines.extend(preview.notes().flat_map(|note| wrapped(&note, inside.width, painter.theme.dim)));
    lines.push(painter.dim(format!("op-id {}", operation.heading.op_id)).into());
    painter.lines(inside, lines);
}
