//! Finds the table and columns that a user's query searches. A unique key on those columns rules out a second row.

use sqlparser::ast::{BinaryOperator, Expr, Ident, InTarget, SelectItem, SetExpr, TableFactor};

#[derive(Debug, Clone, PartialEq)]
pub struct Search {
    /// The table name as the query wrote it, with its schema and quotes.
    pub written: String,
    pub schema: Option<String>,
    pub table: String,
    /// The columns that must equal a placeholder, in lower case.
    pub columns: Vec<String>,
    /// The column of this table that the query returns first, in lower case.
    pub selected: Option<String>,
}

/// A column that a condition compares with a placeholder.
struct Bound<'a> {
    qualifier: Option<&'a Ident>,
    column: &'a Ident,
    is_list: bool,
}

fn column(expression: &Expr, is_list: bool) -> Option<Bound<'_>> {
    match expression {
        Expr::Identifier(column) => Some(Bound { qualifier: None, column, is_list }),
        Expr::CompoundIdentifier(parts) => {
            Some(Bound { qualifier: parts.iter().rev().nth(1), column: parts.last()?, is_list })
        }
        _ => None,
    }
}

fn bound<'a>(condition: &'a Expr, is_slot: &dyn Fn(&Expr) -> bool) -> Vec<Bound<'a>> {
    match condition {
        Expr::Nested(inner) => bound(inner, is_slot),
        Expr::BinaryOp { left, op: BinaryOperator::And, right } => {
            [left, right].into_iter().flat_map(|side| bound(side, is_slot)).collect()
        }
        Expr::BinaryOp { left, op: BinaryOperator::Eq, right } if is_slot(left) != is_slot(right) => {
            column(if is_slot(left) { right } else { left }, false).into_iter().collect()
        }
        Expr::In { expr, target: InTarget::List(list), negated: false, .. } if list.iter().all(is_slot) => {
            column(expr, true).into_iter().collect()
        }
        _ => Vec::new(),
    }
}

/// What marks the table that a query searches.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum By {
    /// A column that is compared with a list of ids. Another table's key says nothing of a second row.
    Ids,
    /// The first column that is compared with any placeholder.
    Sale,
}

/// Returns one search for each part of a UNION.
pub fn of(query: &SetExpr, by: By, is_slot: &dyn Fn(&Expr) -> bool) -> Option<Vec<Search>> {
    let select = match query {
        SetExpr::SetOperation { left, right, .. } => {
            return Some([of(left, by, is_slot)?, of(right, by, is_slot)?].concat());
        }
        SetExpr::Query(inner) => return of(&inner.body, by, is_slot),
        SetExpr::Select(select) => select,
        _ => return None,
    };
    let bound = bound(select.selection.as_ref()?, is_slot);
    let qualifier = bound.iter().find(|bound| bound.is_list || by == By::Sale)?.qualifier;
    let tables: Vec<&TableFactor> = (select.from.iter())
        .flat_map(|from| [&from.relation].into_iter().chain(from.joins.iter().map(|join| &join.relation)))
        .collect();
    let selected = match select.projection.first()? {
        SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => column(expr, false),
        _ => None,
    };
    tables.iter().find_map(|table| {
        let TableFactor::Table { name, alias, .. } = table else { return None };
        let parts: Vec<&Ident> = name.0.iter().filter_map(|part| part.as_ident()).collect();
        let known_as = alias.as_ref().map(|alias| &alias.name).or(parts.last().copied())?;
        let is_ours = |qualifier: Option<&Ident>| {
            qualifier.map_or(tables.len() == 1, |qualifier| qualifier.value.eq_ignore_ascii_case(&known_as.value))
        };
        let own_name = |bound: &Bound<'_>| is_ours(bound.qualifier).then(|| bound.column.value.to_lowercase());
        let search = Search {
            written: name.to_string(),
            schema: parts.iter().rev().nth(1).map(|schema| schema.value.clone()),
            table: parts.last()?.value.clone(),
            columns: bound.iter().filter_map(own_name).collect(),
            selected: selected.as_ref().and_then(own_name),
        };
        is_ours(qualifier).then(|| vec![search])
    })
}

#[cfg(test)]
mod tests {
    use super::By;
    use crate::config::{dialect::Dialect, statement::Statement};

    fn searched(sql: &str, by: By) -> Option<String> {
        let searches = Statement::from(sql.to_owned()).searches(by, Dialect::MySql)?;
        Some(searches.iter().map(|search| format!("{}({})", search.table, search.columns.join(","))).collect())
    }

    #[test]
    fn only_columns_that_must_equal_a_placeholder_count() {
        for (sql, wanted) in [
            (
                "SELECT u FROM `shop`.`Orders` WHERE (Item = '<sale>') AND u IN (<buyers>) AND s = 1",
                Some("Orders(item,u)"),
            ),
            (
                "SELECT o.id FROM lines l JOIN orders o ON o.id = l.o WHERE l.sku = <sale> AND o.id IN (<orders>)",
                Some("orders(id)"),
            ),
            (
                "SELECT id FROM a WHERE id IN (<orders>) UNION ALL SELECT n FROM b WHERE n IN (<orders>)",
                Some("a(id)b(n)"),
            ),
            (
                "SELECT o.u FROM items i JOIN orders o ON o.item = i.id WHERE i.id = <sale> AND LOWER(o.u) IN (<buyers>)",
                None,
            ),
            ("SELECT u FROM orders WHERE item = <sale> OR u IN (<buyers>)", None),
            ("SELECT u FROM orders WHERE LOWER(u) IN (<buyers>)", None),
        ] {
            assert_eq!(searched(sql, By::Ids).as_deref(), wanted, "{sql}");
        }
        let sold = "SELECT SUM(n) FROM orders WHERE item = <sale> AND s <> 4";
        assert_eq!(searched(sold, By::Sale).as_deref(), Some("orders(item)"));
    }

    #[test]
    fn only_a_plain_column_of_the_searched_table_counts_as_selected() {
        let selected = |what: &str| {
            let sql = format!("SELECT {what} FROM orders o JOIN users u ON u.id = o.u WHERE o.item = <sale>");
            Statement::from(sql).searches(By::Sale, Dialect::MySql).unwrap().remove(0).selected
        };
        assert_eq!(["DISTINCT o.U AS buyer", "u.name", "LOWER(o.u)"].map(selected), [Some("u".into()), None, None]);
    }
}
