//! A file of buyers: a table with a `buyer` column, or a bare list with one id on each line.

use std::{collections::BTreeSet, path::Path};

use anyhow::{Context, Result, ensure};

use super::{
    columns::Column,
    grid::Grid,
    reading::Reading,
    table::{BadRows, TITLE_LINES, check_are_shown, headings},
    values,
};
use crate::domain::{
    ids::Buyer,
    limits,
    sorting::CollectOrdered,
    text::{self, sentence::sentence},
};

/// The line of the heading `buyer`, and its column.
fn heading(grid: &Grid, reading: &Reading) -> Option<(usize, usize)> {
    grid.iter().take(TITLE_LINES).find_map(|(line, cells)| {
        let named = headings(cells, reading)
            .filter_map(|(place, _, named)| Some((named.filter(|named| named.0 == Column::Buyer)?.1, place)));
        // The heading `buyer` wins over its aliases. Among equals, the leftmost column wins.
        named.min_by_key(|(is_own, place)| (!is_own, *place)).map(|(_, place)| (*line, place))
    })
}

fn column(grid: &Grid, (heading, place): (usize, usize)) -> Result<BTreeSet<Buyer>> {
    let mut bad = BadRows::default();
    let cells = grid.range(heading + 1..).filter_map(|(line, cells)| Some((*line, cells.get(&place)?)));
    let buyers = cells
        .filter_map(|(line, cell)| values::buyer(cell).map_err(|why| bad.add(line, "buyer", &why)).ok())
        .collect_ordered();
    bad.check().map(|()| buyers)
}

fn find(path: &Path, reading: &Reading) -> Result<BTreeSet<Buyer>> {
    let mut candidates = Vec::new();
    reading.each_candidate(path, |candidate| {
        let is_headed =
            candidate.sheet.is_none() && candidate.grid.as_ref().is_ok_and(|grid| heading(grid, reading).is_some());
        candidates.push(candidate);
        is_headed
    })?;
    let grids =
        || candidates.iter().filter_map(|candidate| Some((candidate.sheet.as_ref(), candidate.grid.as_ref().ok()?)));
    let mut found: Vec<_> = grids().filter_map(|(sheet, grid)| Some((sheet, grid, heading(grid, reading)?))).collect();
    if found.is_empty() {
        let is_list = |grid: &Grid| grid.values().all(|cells| cells.keys().eq([&0]));
        ensure!(
            grids().all(|(_, grid)| is_list(grid)),
            sentence!("it has several columns, and none has the heading buyer")
        );
        found.extend(grids().filter(|(_, grid)| !grid.is_empty()).map(|(sheet, grid)| (sheet, grid, (0, 0))));
    }
    let names: Vec<&String> = found.iter().filter_map(|found| found.0).collect();
    ensure!(
        names.len() < 2,
        sentence!("the sheets {names} all have the columns: choose one with --sheet", names = text::some_of(names))
    );
    match found.first() {
        Some((sheet, grid, heading)) => {
            let hidden = candidates
                .iter()
                .filter(|candidate| candidate.sheet.as_ref() == *sheet)
                .flat_map(|candidate| &candidate.hidden);
            check_are_shown(hidden.copied().filter(|line| *line > heading.0 && grid.contains_key(line)))?;
            column(grid, *heading)
        }
        None => candidates.into_iter().try_for_each(|candidate| candidate.grid.map(drop)).map(|()| BTreeSet::new()),
    }
}

pub fn buyers(path: &Path, reading: &Reading) -> Result<BTreeSet<Buyer>> {
    let checked = find(path, reading).and_then(|buyers| {
        let most = text::count(limits::ORDERS_PER_OPERATION as i64);
        ensure!(!buyers.is_empty(), sentence!("it names no buyer"));
        ensure!(
            buyers.len() <= limits::ORDERS_PER_OPERATION,
            sentence!("it has more than {most} buyers, which is the limit", most)
        );
        Ok(buyers)
    });
    checked.with_context(|| path.display().to_string())
}
