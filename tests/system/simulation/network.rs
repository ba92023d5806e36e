//! What lies between Kafka and the writers. It hands messages over late, twice, out of order or never.

use std::{collections::BTreeMap, time::Duration};

use rand::{RngExt, rngs::StdRng, seq::IteratorRandom};
use rdkafka::{
    Message as _,
    consumer::{BaseConsumer, CommitMode, Consumer},
    message::Headers,
};
use stockroom::internals::Message;

use super::witness::Journaled;
use crate::harness::kafka::{PATIENCE, Topic};

pub struct Network {
    topic: Topic,
    consumer: BaseConsumer,
    /// Commits wait behind a fetch on the same connection.
    clerk: BaseConsumer,
    ends: Vec<i64>,
    committed: Vec<i64>,
    /// Every message so far, and by index those that no writer is done with.
    all: Vec<Message>,
    pending: BTreeMap<usize, bool>,
    pub dropped: Vec<Journaled>,
    /// What a writer leaves with its commits.
    pub stamp: String,
}

impl Network {
    pub fn new(topic: &Topic) -> Self {
        let client = || topic.settings().set("fetch.wait.max.ms", "200").create().unwrap();
        let (all, pending, dropped, ends, committed, stamp) = Default::default();
        let mut network = Self {
            topic: topic.clone(),
            consumer: client(),
            clerk: client(),
            ends,
            committed,
            all,
            pending,
            dropped,
            stamp,
        };
        network.follow_partitions(1);
        network
    }

    pub fn partitions(&self) -> usize {
        self.ends.len()
    }

    pub fn follow_partitions(&mut self, count: usize) {
        self.ends.resize(count, 0);
        self.clerk.fetch_metadata(Some(&self.topic.name), PATIENCE).unwrap();
        self.consumer.fetch_metadata(Some(&self.topic.name), PATIENCE).unwrap();
        self.consumer.assign(&self.topic.offsets((0..).zip(self.ends.iter().copied()))).unwrap();
    }

    /// Takes in what was published, in an order that does not depend on its partitions. Returns its entries.
    pub fn receive(&mut self) -> Vec<Journaled> {
        let end =
            |partition: usize| self.clerk.fetch_watermarks(&self.topic.name, partition as i32, PATIENCE).unwrap().1;
        let ends: Vec<i64> = (0..self.ends.len()).map(end).collect();
        let mut new: Vec<Message> = Vec::new();
        while self.ends != ends {
            let message = self.consumer.poll(Duration::from_secs(60)).unwrap().unwrap();
            let partition = message.partition();
            let offset = message.offset();
            self.ends[partition as usize] = offset + 1;
            let sender =
                message.headers().map(|headers| String::from_utf8(headers.get(0).value.unwrap().into()).unwrap());
            new.push(Message { partition, offset, sender, payload: message.payload().unwrap().into() });
        }
        new.sort_by_cached_key(|message| Journaled::read(&message.payload).map(|entry| entry.position));
        self.pending.extend((self.all.len()..).take(new.len()).map(|index| (index, false)));
        let entries = new.iter().filter_map(|message| Journaled::read(&message.payload)).collect();
        self.all.extend(new);
        entries
    }

    pub fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    fn free(&self) -> impl Iterator<Item = usize> {
        self.pending.iter().filter(|(_, taken)| !**taken).map(|(index, _)| *index)
    }

    fn hand_over(&mut self, indexes: Vec<usize>) -> (Vec<usize>, Vec<Message>) {
        let messages = indexes.iter().map(|index| self.all[*index].clone()).collect();
        indexes.iter().for_each(|index| _ = self.pending.entry(*index).and_modify(|taken| *taken = true));
        (indexes, messages)
    }

    pub fn take_all(&mut self) -> (Vec<usize>, Vec<Message>) {
        self.hand_over(self.free().collect())
    }

    /// A few in any order, some of them perhaps delivered long ago.
    pub fn take_some(&mut self, random: &mut StdRng) -> (Vec<usize>, Vec<Message>) {
        let fresh = random.random_range(1..12);
        let repeats = random.random_range(0..3);
        let mut indexes = self.free().sample(random, fresh);
        for index in (0..self.all.len()).sample(random, repeats) {
            indexes.insert(random.random_range(0..=indexes.len()), index);
        }
        self.hand_over(indexes)
    }

    pub fn give_back(&mut self, indexes: &[usize]) {
        indexes.iter().for_each(|index| _ = self.pending.entry(*index).and_modify(|taken| *taken = false));
    }

    pub fn drop_one(&mut self, random: &mut StdRng) -> Option<&Journaled> {
        let index = self.free().choose(random)?;
        self.dropped.push(Journaled::read(&self.all[index].payload)?);
        self.commit(&[index]);
        self.dropped.last()
    }

    /// The group's offsets stop at the first message that is still to be booked.
    pub fn commit(&mut self, indexes: &[usize]) {
        indexes.iter().for_each(|index| _ = self.pending.remove(index));
        let mut offsets = self.ends.clone();
        for Message { partition, offset, .. } in self.pending.keys().map(|index| &self.all[*index]) {
            offsets[*partition as usize] = offsets[*partition as usize].min(*offset);
        }
        if offsets != self.committed {
            let commits = self.topic.offsets((0..).zip(offsets.iter().copied()));
            commits.elements().iter_mut().for_each(|commit| commit.set_metadata(&self.stamp));
            self.clerk.commit(&commits, CommitMode::Sync).unwrap();
            self.committed = offsets;
        }
    }
}
