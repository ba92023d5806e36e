//! Which half messages their producers have committed or rolled back.
//!
//! The broker moves its own offset past them only once a minute. Until then, an order that was rolled back would seem
//! to be queued. So this reads the broker's record of the decisions.

use std::collections::BTreeSet;

use anyhow::Result;

use super::{RocketTopic, routes::Place};
use crate::{
    attached::{
        model::observation::{Offset, Range},
        queues::message::{Content, Message},
    },
    domain::queue::lag::Partition,
};

pub const HALF: &str = "RMQ_SYS_TRANS_HALF_TOPIC";
/// Each message here lists the offsets of decided half messages. RocketMQ 4 does not let a client read it.
pub const DECISIONS: &str = "RMQ_SYS_TRANS_OP_HALF_TOPIC";
/// The group whose offsets say how far the broker has checked both topics.
const CHECKER: &str = "CID_RMQ_SYS_TRANS";
const DECISIONS_AT_ONCE: usize = 4_096;

/// What has been read of one broker's decisions since its last check.
#[derive(Debug, Clone)]
pub struct Decisions {
    /// The offset at which that check stopped.
    checked: i64,
    first_undecided: i64,
    decided_later: BTreeSet<i64>,
    /// The next message to read in `DECISIONS`.
    next: i64,
}

impl Decisions {
    /// Carries on with what is `known`, unless the broker has checked again or has lost messages.
    fn resume(known: Option<Self>, half: &Partition, record: &Partition) -> Self {
        let [checked, next] = [half, record].map(|topic| topic.committed.max(topic.start).unwrap_or(0));
        let still_holds = |known: &Self| known.checked == checked && Some(known.next) <= record.end;
        known.filter(still_holds).unwrap_or(Self {
            checked,
            first_undecided: checked,
            decided_later: BTreeSet::new(),
            next,
        })
    }

    fn note(&mut self, list: &str) {
        let offsets = list.split(',').filter_map(|offset| offset.parse::<i64>().ok());
        self.decided_later.extend(offsets.filter(|offset| *offset >= self.first_undecided));
        while self.decided_later.remove(&self.first_undecided) {
            self.first_undecided += 1;
        }
    }
}

impl RocketTopic {
    /// Reads each broker's half messages, with the first undecided one as the commit.
    pub(super) async fn half_messages(&self, own: &[Place]) -> Result<Vec<(Place, Partition)>> {
        let mut all = self.system_topic(own, HALF, CHECKER).await?;
        let undecided = all.iter_mut().filter(|(_, half)| half.backlog() > Some(0));
        for (place, half) in undecided {
            let read = self.system_topic(std::slice::from_ref(place), DECISIONS, CHECKER).await?;
            let Some((place, record)) = read.first() else {
                self.decisions.lock().remove(&place.broker);
                continue;
            };
            let mut decisions = Decisions::resume(self.decisions.lock().get(&place.broker).cloned(), half, record);
            let [from, to] = [decisions.next, record.end.unwrap_or(0)].map(Offset::at);
            let page = self.page_of(place, &Range { partition: place.name(), from, to }, DECISIONS_AT_ONCE).await?;
            for Message { content, .. } in &page.messages {
                if let Content::RocketMq { body, .. } = content {
                    decisions.note(&String::from_utf8_lossy(body));
                }
            }
            decisions.next = page.next.number();
            *half = Partition::new(0, half.end.min(Some(decisions.first_undecided)), half.start, half.end);
            self.decisions.lock().insert(place.broker.clone(), decisions);
        }
        Ok(all)
    }

    /// Whether some of a broker's half messages may be decided, although they come after the first undecided one.
    pub(super) fn hides_decisions(&self, broker: &str) -> bool {
        self.decisions.lock().get(broker).is_none_or(|decisions| !decisions.decided_later.is_empty())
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
        let mut decisions = Decisions::resume(None, &topic(10, 20), &topic(3, 5));
        decisions.note("9,11,10,13,");
        assert_eq!(decisions.first_undecided, 12);
        decisions.note("12");
        assert_eq!((decisions.first_undecided, decisions.decided_later.len()), (14, 0));
    }

    #[test]
    fn decisions_are_read_again_after_a_check_or_a_loss_of_messages() {
        let known = Decisions { checked: 10, first_undecided: 14, decided_later: BTreeSet::new(), next: 5 };
        let resumed = |half, record| {
            let decisions = Decisions::resume(Some(known.clone()), &half, &record);
            (decisions.first_undecided, decisions.next)
        };
        assert_eq!(resumed(topic(10, 20), topic(3, 6)), (14, 5));
        assert_eq!(resumed(topic(12, 20), topic(4, 6)), (12, 4));
        assert_eq!(resumed(topic(10, 12), topic(3, 4)), (10, 3));
    }
}
