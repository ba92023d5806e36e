//! Which half messages their producers have committed or rolled back.
//!
//! The broker moves its own offset past them only once a minute. Until then, an order that was rolled back would seem
//! to be queued. So this reads the broker's record of the decisions.

use anyhow::Result;
use rangemap::RangeSet;
use serde::Deserialize;

use super::{
    RocketTopic,
    remoting::{Request, ask},
    routes::Place,
    stored,
};
use crate::{
    attached::queues::message::{Content, Message},
    domain::{no_answer::NoAnswer, queue::lag::Partition},
};

pub const HALF: &str = "RMQ_SYS_TRANS_HALF_TOPIC";
/// Each message here lists the offsets of decided half messages.
const DECISIONS: &str = "RMQ_SYS_TRANS_OP_HALF_TOPIC";
/// The group whose offsets say how far the broker has checked both topics.
const CHECKER: &str = "CID_RMQ_SYS_TRANS";
/// The most messages that one reading takes from `DECISIONS`. The rest wait for the next.
const DECISIONS_AT_ONCE: i64 = 4_096;
/// The requests for this many fit into a connection's buffers, so neither side waits for the other to read.
const VIEWS_AT_ONCE: usize = 256;

/// What has been read of one broker's decisions.
#[derive(Debug, Clone, Default)]
pub struct Decisions {
    /// The offset at which the broker's last check stopped.
    checked: i64,
    /// The offsets of the decided half messages, from `checked` on.
    pub decided: RangeSet<i64>,
    /// The next message to read in `DECISIONS`.
    next: i64,
    pub has_caught_up: bool,
}

impl Decisions {
    /// Carries on from what has been read, unless the broker has lost messages since.
    fn resume(self, half: &Partition, record: &Partition) -> Self {
        let checked = half.first_unread();
        let still_holds = self.checked <= checked && Some(self.next) <= record.end;
        let Self { mut decided, next, .. } = if still_holds { self } else { Self::default() };
        decided.remove(i64::MIN..checked);
        Self { checked, decided, next: next.max(record.first_unread()), has_caught_up: false }
    }

    fn note(&mut self, list: &str) {
        let offsets = list.split(',').filter_map(|offset| offset.parse::<i64>().ok());
        let unchecked = offsets.filter(|offset| (self.checked..i64::MAX).contains(offset));
        self.decided.extend(unchecked.map(|offset| offset..offset + 1));
    }

    fn first_undecided(&self) -> i64 {
        self.decided.get(&self.checked).map_or(self.checked, |run| run.end)
    }
}

impl RocketTopic {
    /// Reads each broker's half messages, with the first undecided one as the commit.
    pub(super) async fn half_messages(&self, own: &[Place]) -> Result<Vec<(Place, Partition)>> {
        let mut all = self.system_topic(own, HALF, CHECKER).await?;
        for (place, half) in all.iter_mut().filter(|(_, half)| half.backlog() > Some(0)) {
            match self.read_decisions(place, half).await {
                Ok(decisions) => {
                    *half = Partition::new(0, half.end.min(Some(decisions.first_undecided())), half.start, half.end);
                    self.decisions.lock().insert(place.broker.clone(), decisions);
                }
                Err(error) if error.is::<NoAnswer>() => return Err(error),
                // The broker has refused, for example for lack of permission. Its decisions then count as hidden.
                Err(_) => drop(self.decisions.lock().remove(&place.broker)),
            }
        }
        Ok(all)
    }

    pub(super) fn decisions_of(&self, broker: &str) -> Decisions {
        self.decisions.lock().get(broker).cloned().unwrap_or_default()
    }

    async fn read_decisions(&self, broker: &Place, half: &Partition) -> Result<Decisions> {
        let place = Place { topic: DECISIONS.into(), ..broker.clone() };
        let record = self.partitions(std::slice::from_ref(&place), CHECKER).await?.pop().unwrap_or_default();
        let mut decisions = self.decisions_of(&place.broker).resume(half, &record);
        let end = record.end.unwrap_or(0);
        for Message { offset, content, .. } in self.view(&place, decisions.next, end).await? {
            if let Content::RocketMq { body, .. } = content {
                decisions.note(&String::from_utf8_lossy(&body));
            }
            decisions.next = offset.number() + 1;
        }
        Ok(Decisions { has_caught_up: decisions.next >= end, ..decisions })
    }

    /// Looks messages up in the queue's index and reads each from the commit log, as `mqadmin queryCq` and
    /// `queryMsgById` do. They cannot be pulled, because RocketMQ 4 never registers `DECISIONS` as a topic.
    async fn view(&self, place: &Place, from: i64, to: i64) -> Result<Vec<Message>> {
        #[derive(Deserialize)]
        struct Index {
            #[serde(rename = "queueData")]
            entries: Vec<Entry>,
        }
        #[derive(Deserialize)]
        struct Entry {
            #[serde(rename = "physicOffset")]
            in_commit_log: i64,
        }
        let mut messages = Vec::new();
        if from >= to {
            return Ok(messages);
        }
        let request = place.request(ask::INDEX).with("index", from).with("count", (to - from).min(DECISIONS_AT_ONCE));
        let index: Index = self.remoting.call(&place.address, request).await?.succeeded()?.json()?;
        for entries in index.entries.chunks(VIEWS_AT_ONCE) {
            let view = |entry: &Entry| place.request(ask::VIEW).with("offset", entry.in_commit_log);
            let views: Vec<Request> = entries.iter().map(view).collect();
            for response in self.remoting.call_all(&place.address, &views).await? {
                messages.extend(stored::messages(&response.succeeded()?.body)?);
            }
        }
        Ok(messages)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn topic(committed: i64, end: i64) -> Partition {
        Partition::new(0, Some(committed), Some(0), Some(end))
    }

    #[test]
    fn an_undecided_half_message_is_not_passed_by_later_decisions() {
        let mut decisions = Decisions::default().resume(&topic(10, 20), &topic(3, 5));
        decisions.note("9,11,10,13,");
        assert_eq!((decisions.first_undecided(), &decisions.decided), (12, &RangeSet::from([10..12, 13..14])));
        decisions.note("12");
        assert_eq!(decisions.first_undecided(), 14);
    }

    #[test]
    fn decisions_outlast_a_check_and_are_read_again_after_a_loss_of_messages() {
        let known = Decisions { checked: 10, decided: [10..14, 16..18].into(), next: 5, has_caught_up: true };
        let resumed = |half, record| {
            let decisions = known.clone().resume(&half, &record);
            (decisions.first_undecided(), decisions.next)
        };
        assert_eq!(resumed(topic(10, 20), topic(3, 6)), (14, 5));
        assert_eq!(resumed(topic(16, 20), topic(4, 6)), (18, 5));
        assert_eq!(resumed(topic(30, 40), topic(25, 26)), (30, 25));
        assert_eq!(resumed(topic(10, 12), topic(3, 4)), (10, 3));
        assert_eq!(resumed(topic(8, 20), topic(3, 6)), (8, 3));
    }
}
