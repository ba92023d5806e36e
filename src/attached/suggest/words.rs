//! What the names in a shop hint at. A name proposes a candidate or breaks a tie, and the data decides.

pub type Words = &'static [&'static str];

pub const STOCK: Words = &["stock", "inventory", "remain", "surplus", "avail", "left", "quota", "kucun"];
pub const AMOUNT: Words = &["count", "num", "qty", "quantity", "amount", "units", "seats", "capacity"];
pub const TOTAL: Words = &["total", "initial", "init", "origin", "capacity"];
pub const SALE: Words = &["seckill", "kill", "flash", "miaosha", "promo", "activity", "sale", "deal", "ticket"];
pub const ITEM: Words = &["voucher", "sku", "goods", "item", "product", "coupon", "sale", "ticket", "promo", "sid"];
pub const ORDER: Words = &["order", "purchase", "booking", "reservation", "killed", "trade"];
pub const BUYER: Words = &["user", "buyer", "customer", "member", "uid", "account"];
pub const BOUGHT: Words = &["bought", "purchase", "buyer", "order", "limit", "user", "success"];
pub const UNITS: Words = crate::attached::queues::reader::QUANTITY_FIELDS;
pub const STATUS: Words = &["status", "state"];
pub const KIND: Words = &["type", "event", "action", "op", "kind", "tags"];
pub const SOLD_OUT: Words = &["over", "soldout", "sellout", "empty", "finished", "exhausted"];
pub const PAUSE: Words = &["suspend", "pause", "switch"];
pub const GUARD: Words = &["processed", "seen", "dedup", "idempot", "consumed", "handled"];
pub const OUTBOX: Words = &["outbox", "localmessage"];
/// A table or a consumer group that follows the orders, and does not write them.
pub const BYSTANDER: Words =
    &["log", "history", "audit", "archive", "stat", "stats", "analytic", "report", "mail", "sms"];
/// A queue of what happens to an order after it is placed.
pub const LATER: Words = &[
    "cancel", "timeout", "expir", "delay", "close", "pay", "paid", "refund", "notif", "release", "rollback", "revert",
];
pub const DEAD: Words = &["dead", "dlq", "dlx", "dlt", "parking"];
/// A key that comes and goes for a buyer, and does not mean that they have bought.
pub const PASSING: Words = &["token", "path", "lock", "rate", "result", "captcha", "verify", "session", "access"];
/// A column that is never read.
pub const PRIVATE: Words =
    &["pass", "pwd", "secret", "token", "salt", "hash", "phone", "mobile", "mail", "address", "card", "credential"];
pub const TIME: Words = &["time", "date", "at", "ts", "version", "price"];
pub const CANCELLED: Words = &[
    "cancel",
    "expire",
    "refunded",
    "closed",
    "timeout",
    "fail",
    "void",
    "取消",
    "已退款",
    "过期",
    "過期",
    "超时",
    "关闭",
    "失败",
    "作废",
];

/// The words of a name in lower case, whether it is written with separators or in camel case.
fn split(name: &str) -> Vec<String> {
    let mut words = vec![String::new()];
    let mut previous = ' ';
    for letter in name.chars() {
        if !letter.is_alphabetic() || (letter.is_uppercase() && previous.is_lowercase()) {
            words.push(String::new());
        }
        words
            .last_mut()
            .into_iter()
            .filter(|_| letter.is_alphabetic())
            .for_each(|word| word.extend(letter.to_lowercase()));
        previous = letter;
    }
    words.retain(|word| !word.is_empty());
    words
}

/// A short word must stand alone, so that "account" is no "count" and "status" no "stat".
pub fn has(name: &str, wanted: Words) -> bool {
    const STANDS_ALONE: Words =
        &["count", "stat", "over", "left", "init", "rate", "path", "lock", "seen", "time", "date"];
    let words = split(name);
    let joined = words.concat();
    wanted.iter().any(|word| match word.len() <= 3 || STANDS_ALONE.contains(word) {
        true => words.iter().any(|found| found == word || found.strip_suffix('s') == Some(word)),
        false => joined.contains(word),
    })
}

pub fn camel_case(name: &str) -> String {
    let capital =
        |word: String| word.chars().take(1).flat_map(char::to_uppercase).chain(word.chars().skip(1)).collect();
    let mut words = split(name).into_iter();
    words.next().into_iter().chain(words.map(capital)).collect()
}

pub fn is_id(name: &str) -> bool {
    split(name).last().is_some_and(|last| {
        ["code", "sku", "no", "sn", "key", "number"].contains(&last.as_str())
            || (last.ends_with("id") && last != "paid")
    })
}

/// How well a column or a path in a message names `column` of `table`, from 0 to 2.
pub fn likeness(name: &str, table: &str, column: &str) -> i64 {
    let steps: Vec<&str> = name.split('.').filter(|step| *step != "*").collect();
    let last = |count: usize| split(&steps[steps.len().saturating_sub(count)..].join("_")).concat();
    let column = split(column).concat();
    let table = split(table.trim_end_matches("<table>")).concat();
    let is_of_table = |stem: &str| stem.len() > 2 && table.trim_end_matches('s').ends_with(stem.trim_end_matches('s'));
    let names_it = |name: String| name == column || name.strip_suffix(&column).is_some_and(is_of_table);
    match () {
        () if (names_it(last(1)) && (last(1) != "id" || steps.len() == 1)) || names_it(last(2)) => 2,
        () => i64::from(last(1).strip_suffix(&column).is_some_and(|stem| stem.len() > 2 && table.contains(stem))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_is_found_in_any_spelling_and_not_inside_another() {
        assert_eq!(["Account:a", "discount", "goodsCount:1"].map(|key| has(key, AMOUNT)), [false, false, true]);
        assert_eq!(["sale:SOLD_OUT:7", "overview"].map(|key| has(key, SOLD_OUT)), [true, false]);
        let named = ["ticketTypeId", "ticket_type.id", "ticket_id", "event_id", "user.id"];
        assert_eq!(named.map(|name| likeness(name, "tb_ticket_types", "id")), [2, 2, 1, 0, 0]);
    }
}
