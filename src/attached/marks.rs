//! Marks that a shop leaves in Redis: a sold-out flag, a buyer's own key, or a consumer's guard against repeats. A mark
//! is a key, a field of a hash, or a member of a set.

use anyhow::Result;

use super::{
    java,
    redis::{Location, Redis, decoded},
};
use crate::domain::text::{self, sentence::Sentence};

/// A counter that is back at zero, or a flag that says false, is no mark.
fn is_set(value: &[u8]) -> bool {
    java::text(value).is_none_or(|value| {
        !text::unquoted(&value).eq_ignore_ascii_case("false") && text::whole_number(&value).is_none_or(|n| n > 0)
    })
}

impl Redis {
    pub async fn are_marked(&self, spots: &[Location]) -> Result<Vec<Result<bool, Sentence>>> {
        self.find(spots, is_set).await
    }

    pub async fn exist(&self, spots: &[Location]) -> Result<Vec<Result<bool, Sentence>>> {
        self.find(spots, |_| true).await
    }

    async fn find(&self, spots: &[Location], counts: fn(&[u8]) -> bool) -> Result<Vec<Result<bool, Sentence>>> {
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
                Err(known) => return known,
            };
            let answer = answers.next().unwrap_or(Ok(redis::Value::Nil));
            match name {
                "SISMEMBER" => decoded(answer),
                "ZSCORE" => decoded(answer).map(|score: Option<f64>| score.is_some()),
                _ => decoded(answer).map(|value: Option<Vec<u8>>| value.is_some_and(|value| counts(&value))),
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
