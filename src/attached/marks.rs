//! Marks that a shop leaves in Redis: a sold-out flag, a buyer's own key, or a consumer's guard against repeats. A mark
//! is a key, a field of a hash, or a member of a set.

use anyhow::Result;

use super::{
    java,
    model::observation::Mark,
    redis::{Location, Redis, decoded},
};
use crate::domain::text::{self, sentence::Sentence};

/// A larger number is an id or a time. The script that lowers a count has the same limit.
const MOST_PER_BUYER: i64 = 1_000;

/// Reads a key's or a field's value. A counter that is back at zero, or a flag that says false, is no mark.
pub fn mark_of(value: &[u8]) -> Option<Mark> {
    let Some(value) = java::text(value) else { return Some(Mark::Other) };
    match text::whole_number(&value) {
        Some(..=0) => None,
        Some(number @ ..=MOST_PER_BUYER) => Some(Mark::Number(number as u16)),
        _ => (!text::unquoted(&value).eq_ignore_ascii_case("false")).then_some(Mark::Other),
    }
}

fn are_found(marks: Vec<Result<Option<Mark>, Sentence>>) -> Vec<Result<bool, Sentence>> {
    marks.into_iter().map(|mark| Ok(mark?.is_some())).collect()
}

impl Redis {
    pub async fn marks(&self, spots: &[Location]) -> Result<Vec<Result<Option<Mark>, Sentence>>> {
        self.find(spots, mark_of).await
    }

    pub async fn are_marked(&self, spots: &[Location]) -> Result<Vec<Result<bool, Sentence>>> {
        self.marks(spots).await.map(are_found)
    }

    pub async fn exist(&self, spots: &[Location]) -> Result<Vec<Result<bool, Sentence>>> {
        self.find(spots, |_| Some(Mark::Member)).await.map(are_found)
    }

    async fn find(
        &self,
        spots: &[Location],
        read_value: fn(&[u8]) -> Option<Mark>,
    ) -> Result<Vec<Result<Option<Mark>, Sentence>>> {
        let member = |is_there: bool| is_there.then_some(Mark::Member);
        let plan = |(spot, kind): (&Location, Result<String, Sentence>)| match (kind.as_deref(), &spot.field) {
            (Ok("string"), None) => Ok("GET"),
            (Ok("hash"), Some(_)) => Ok("HGET"),
            (Ok("set"), Some(_)) => Ok("SISMEMBER"),
            (Ok("zset"), Some(_)) => Ok("ZSCORE"),
            _ => Err(kind.map(|kind| kind != "none" && spot.field.is_none())),
        };
        let plans: Vec<_> = spots.iter().zip(self.types(spots).await?).map(plan).collect();
        let commands = spots.iter().zip(&plans).filter_map(|(spot, plan)| Some(spot.command(plan.as_ref().ok()?)));
        let mut answers = self.link.batch(commands.collect()).await?.into_iter();
        let read = |plan: Result<&str, Result<bool, Sentence>>| {
            let name = match plan {
                Ok(name) => name,
                Err(known) => return known.map(member),
            };
            let answer = answers.next().unwrap_or(Ok(redis::Value::Nil));
            match name {
                "SISMEMBER" => decoded(answer).map(member),
                "ZSCORE" => decoded(answer).map(|score: Option<f64>| member(score.is_some())),
                _ => decoded(answer).map(|value: Option<Vec<u8>>| read_value(&value?)),
            }
        };
        Ok(plans.into_iter().map(read).collect())
    }

    pub async fn clear(&self, spot: &Location) -> Result<()> {
        let name = match self.link.query::<String>(&spot.on_key("TYPE")).await?.as_str() {
            "none" => return Ok(()),
            _ if spot.field.is_none() => "DEL",
            "set" => "SREM",
            "zset" => "ZREM",
            _ => "HDEL",
        };
        self.link.query::<i64>(&spot.command(name)).await.map(drop)
    }
}
