//! Drives the model as the real collectors and cures do, in the same order, on stores in memory.

use std::collections::HashMap;

use super::stores::{Ledger, Message, Partition, Stores};
use crate::{
    attached::model::{
        Aim, Focus, Freed, Key, Model, Repair, Replay, Shop,
        notes::{Ending, Note},
        observation::{self, *},
    },
    config::attach::{Broker, Identity},
    domain::{Millis, ids::SaleId},
};

/// The index of the queue of dead letters, in a shop that has one.
const DEAD_LETTERS: usize = 1;

/// Whatever changes the stores as time passes.
pub trait World {
    fn stores(&mut self) -> &mut Stores;
    fn pass(&mut self, span: Millis);
}

pub struct Collector {
    pub model: Model,
    shop: Shop,
    /// The notes that Redis and the audit database would hold.
    notes: Vec<Note>,
}

fn sighting((offset, message): (usize, &Message)) -> MessageSummary {
    MessageSummary {
        offset: Offset::at(offset as i64),
        sent_at: Some(message.sent_at),
        due_at: None,
        digest: crc32fast::hash(format!("{:?}", message.order).as_bytes()),
        content: if message.is_other_event { Content::OtherEvent } else { Content::Order }(message.order.clone()),
    }
}

fn position(partition: usize, offset: usize) -> Position {
    Position { queue: 0, partition: partition.to_string(), offset: Offset::at(offset as i64) }
}

fn place(position: &Position) -> (usize, usize) {
    (position.partition.parse().unwrap(), position.offset.number() as usize)
}

fn acknowledge(stores: &mut Stores, position: &Position) {
    let (partition, offset) = place(position);
    match position.queue {
        DEAD_LETTERS => drop(stores.dead_letters.remove(&partition)),
        _ => drop(stores.partitions[partition].pending.remove(&offset)),
    }
}

fn listed(stores: &Stores) -> impl Iterator<Item = (usize, &Partition)> {
    stores.partitions.iter().enumerate().filter(|(_, partition)| !partition.is_unlisted)
}

fn snapshot(stores: &Stores) -> Ledger {
    stores.replica.as_ref().map_or(&stores.ledger, |(replica, _)| replica).clone()
}

fn count_rows(stores: &Stores, ledger: &Ledger, sale: &SaleId, key: &Key) -> u32 {
    ledger.of(sale).filter(|row| row.has(key) && !stores.ids_differ).count() as u32
}

impl Collector {
    pub fn new(shop: Shop) -> Self {
        Self { model: Model::new(shop.clone()), shop, notes: Vec::new() }
    }

    /// Simulates a restart, with the checkpoint (same machine) or with only the notes (another machine).
    pub fn restart(&mut self, has_checkpoint: bool, now: Millis) {
        let memory = serde_json::to_string(&self.model.memory(now)).unwrap();
        self.notes.extend(self.model.take_unsaved());
        self.model = Model::new(self.shop.clone());
        self.model
            .remember(if has_checkpoint { serde_json::from_str(&memory).unwrap() } else { Default::default() }, now);
        let notes = serde_json::to_string(&self.notes).unwrap();
        self.model.learn(serde_json::from_str(&notes).unwrap(), now);
    }

    fn is_followed(&self) -> bool {
        self.shop.follows_messages()
    }

    fn extents(&self, stores: &Stores) -> Vec<Extent> {
        let extent = |(index, partition): (usize, &Partition)| {
            let pending = partition.pending.iter().map(|(offset, pending)| {
                let idle = stores.now - pending.delivered_at;
                let consumer_idle = if pending.is_consumer_alive { 0 } else { idle };
                (Offset::at(*offset as i64), Delivery { idle, consumer_idle, count: pending.count })
            });
            let end = Offset::at(partition.messages.len() as i64);
            let is_stream = self.shop.queues[0].broker == Broker::Stream;
            Extent {
                partition: index.to_string(),
                broker: (!is_stream).then(|| format!("broker-{index}")),
                passed: Offset::at(partition.passed as i64),
                pending: is_stream.then(|| pending.collect()),
                end,
                deleted_up_to: if stores.is_redis_6 || partition.messages.iter().any(|message| message.is_deleted) {
                    end
                } else {
                    Offset::default()
                },
                purpose: if partition.is_half { Purpose::Delay } else { Purpose::Delivery },
                decided_within: partition.is_half.then_some(130_000),
                decided: if stores.hides_decisions { Default::default() } else { partition.decided.clone() },
                hides_decisions: stores.hides_decisions,
                server: is_stream.then(|| stores.redis_restarts.to_string()),
                ..Extent::default()
            }
        };
        listed(stores).map(extent).collect()
    }

    fn dead_extents(stores: &Stores) -> Vec<Extent> {
        let purpose = Purpose::DeadLetters;
        let extent =
            |name: &usize| Extent { partition: name.to_string(), purpose, end: Offset::at(1), ..Extent::default() };
        stores.dead_letters.keys().map(extent).collect()
    }

    fn read_dead_letters(&mut self, stores: &Stores) {
        let batch = |(extent, letter): (Extent, &Message)| {
            let is_new = self.model.unread(DEAD_LETTERS, &extent).from < extent.end;
            Batch { messages: is_new.then(|| sighting((0, letter))).into_iter().collect(), next: extent.end, extent }
        };
        let batches = Self::dead_extents(stores).into_iter().zip(stores.dead_letters.values()).map(batch).collect();
        self.model.observe(Observation::Messages { queue: DEAD_LETTERS, batches }, stores.now);
    }

    fn read_queue(&mut self, stores: &Stores) {
        if self.shop.queues.len() > DEAD_LETTERS {
            self.read_dead_letters(stores);
        }
        if !self.is_followed() {
            let backlog = stores.partitions.iter().map(Partition::backlog).sum();
            let depth = Depth { backlog, is_complete: true, has_consumers: true, ..Depth::default() };
            return self.model.observe(Observation::Depth { queue: 0, depth }, stores.now);
        }
        let batch = |(extent, (_, partition)): (Extent, (usize, &Partition))| {
            let from = self.model.unread(0, &extent).from.number() as usize;
            let new = partition.messages.iter().enumerate().skip(from).filter(|(_, message)| !message.is_deleted);
            Batch { messages: new.map(sighting).collect(), next: extent.end, extent }
        };
        let batches = self.extents(stores).into_iter().zip(listed(stores)).map(batch).collect();
        self.model.observe(Observation::Messages { queue: 0, batches }, stores.now);
    }

    fn messages_of<'a>(stores: &'a Stores, sale: &'a SaleId) -> impl Iterator<Item = (Position, (usize, &'a Message))> {
        let all = listed(stores).flat_map(|(index, partition)| {
            partition
                .messages
                .iter()
                .enumerate()
                .map(move |(offset, message)| (position(index, offset), (offset, message)))
        });
        let orders = all.filter(|(_, (_, message))| !message.is_deleted && !message.is_other_event);
        orders.filter(|(_, (_, message))| message.order.lines.iter().any(|line| line.0 == *sale))
    }

    fn history(&self, stores: &Stores, sale: &SaleId) -> History {
        let ledger = snapshot(stores);
        let mut by_key: HashMap<Key, Vec<(Position, MessageSummary)>> = HashMap::new();
        let mut first_orders = HashMap::new();
        let mut has_repeats = false;
        for (position, message) in Self::messages_of(stores, sale) {
            let Placement { id, buyer, .. } = &message.1.order;
            has_repeats |= *first_orders.entry(buyer.clone()).or_insert(id) != id && buyer.is_some();
            let key = match self.shop.identity() {
                Identity::Order => Key::Order(id.clone().unwrap()),
                Identity::Buyer => Key::Buyer(buyer.clone().unwrap()),
            };
            by_key.entry(key).or_default().push((position, sighting(message)));
        }
        by_key.retain(|key, messages| {
            messages.sort_by_key(|(_, sighting)| sighting.sent_at);
            let rows = count_rows(stores, &ledger, sale, key);
            has_repeats |= matches!(key, Key::Buyer(_)) && rows > 1;
            rows < if let Key::Order(_) = key { 1 } else { messages.len() as u32 }
        });
        let mut earlier_buyers = self.model.suspects(sale);
        earlier_buyers.retain(|buyer| first_orders.contains_key(&Some(buyer.clone())));
        History {
            unmatched: by_key.into_iter().collect(),
            earlier_buyers,
            buyers: Some(first_orders.len() as i64),
            has_repeats,
            cost: 5,
        }
    }

    fn scan(&self, stores: &Stores, ledger: &Ledger, sale: &SaleId, seeks_forgotten: bool) -> Scan {
        let is_by_messages = self.shop.identity() == Identity::Order && !self.shop.lists_buyers;
        let sees_cancelled = self.shop.placed_by == Some(Identity::Buyer);
        let mut known: HashMap<&String, u32> = HashMap::new();
        match is_by_messages {
            true => known.extend(
                Self::messages_of(stores, sale)
                    .filter_map(|(_, (_, message))| Some((message.order.buyer.as_ref()?, 1))),
            ),
            false => (ledger.of(sale).filter(|row| (row.units > 0 || sees_cancelled) && !stores.ids_differ))
                .for_each(|row| *known.entry(&row.buyer).or_default() += 1),
        }
        let in_redis = stores.redis.buyers.get(sale).cloned().unwrap_or_default();
        let listing = ledger.of(sale).filter(|row| {
            seeks_forgotten
                && !self.shop.has_key_for_each_buyer
                && !is_by_messages
                && (row.units > 0 || !self.shop.lists_buyers)
        });
        let count_of = |buyer: &String| stores.redis.counts.as_ref()?.get(&(sale.clone(), buyer.clone())).copied();
        let mut forgotten: HashMap<String, i64> = HashMap::new();
        listing.for_each(|row| *forgotten.entry(row.buyer.clone()).or_default() += 1);
        let mut counts = Counts { listed_rows: forgotten.values().sum(), ..Counts::default() };
        for buyer in in_redis.iter().filter(|_| !is_by_messages) {
            let mark = count_of(buyer).map_or(Mark::Member, |count| Mark::Number(count as u16));
            counts.add(buyer, mark, known.get(buyer).map_or(0, |rows| (*rows).into()));
            let lacks = forgotten.remove(buyer).zip(count_of(buyer)).map(|(rows, count)| rows - count);
            counts.too_low.extend(lacks.filter(|lacks| *lacks > 0).map(|lacks| (buyer.clone(), lacks)));
        }
        Scan {
            with_row: in_redis.iter().filter(|buyer| known.contains_key(buyer)).count() as i64,
            without_row: in_redis.iter().filter(|buyer| !known.contains_key(buyer)).cloned().collect(),
            is_by_messages,
            forgotten,
            counts,
            has_sought_forgotten: seeks_forgotten,
            repeated: in_redis.iter().filter(|buyer| known.get(buyer) > Some(&1)).cloned().collect(),
            unread: None,
            cost: 20,
        }
    }

    fn safeguards(stores: &Stores, lost: HashMap<SaleId, Vec<Key>>) -> Safeguards {
        let keys = lost.into_iter().flat_map(|(sale, keys)| keys.into_iter().map(move |key| (sale.clone(), key)));
        let held = keys.filter(|(sale, key)| stores.uncommitted.iter().any(|row| row.sale == *sale && row.has(key)));
        Safeguards {
            at: stores.now,
            has_unique_key: stores.has_unique_key,
            queues: vec![ResendAudience { other_groups: stores.other_groups.clone(), ..ResendAudience::default() }],
            writers: if stores.replica.is_some() { Writers::Unknown } else { Writers::Holding(held.collect()) },
        }
    }

    /// Runs a round while the shop keeps running. Returns whether a verdict waits for the next round.
    pub fn round(&mut self, world: &mut impl World, focus: &HashMap<SaleId, Focus>) -> bool {
        let stores = world.stores();
        if stores.is_down {
            self.model.observe(Observation::Down("it is down".into()), stores.now);
            return false;
        }
        let sales: Vec<SaleId> = stores.ledger.total.keys().cloned().collect();
        self.model.observe(Observation::Sales(sales.clone()), stores.now);
        if !self.model.has_caught_up() {
            self.read_queue(stores);
        }
        let questions = self.model.questions(focus, false, stores.now);
        let is_gone = |at: &&Position| {
            stores.partitions[place(at).0].messages.get(place(at).1).is_none_or(|message| message.is_deleted)
        };
        let gone = questions.verify.iter().filter(is_gone).cloned().collect();
        self.model.observe(Observation::Deleted { asked: questions.verify, gone }, stores.now);
        for sale in questions.history {
            self.model.observe(Observation::History { history: self.history(stores, &sale), sale }, stores.now);
        }
        if let Some(lost) = questions.safeguards {
            let all = stores.partitions.iter().flat_map(|one| &one.messages).chain(stores.dead_letters.values());
            let events = all.filter(|one| one.is_other_event).map(|one| (one.sent_at, one.order.clone()));
            self.model.observe(Observation::OtherEvents(Some(events.collect())), stores.now);
            self.model.observe(Observation::Safeguards(Self::safeguards(stores, lost)), stores.now);
        }
        if !self.is_followed() {
            self.read_queue(stores);
        }

        let ledger = snapshot(stores);
        let replica = stores.replica.as_ref().map(|(_, at)| Replica { name: "standby".into(), has_passed: Some(*at) });
        let mut read = observation::Stores { at: stores.now, replica, ..Default::default() };
        for sale in &questions.ledger {
            let by_rows = |figure| Some(figure).filter(|_| stores.maps_rows);
            let column = Some(vec![ledger.column[sale]]);
            let figures = InLedger {
                column,
                total: by_rows(ledger.total[sale]),
                sold: by_rows(ledger.sold(sale)),
                ..InLedger::default()
            };
            read.ledger.insert(sale.clone(), figures);
        }
        world.pass(10);
        let stores = world.stores();
        if self.is_followed() {
            self.model.observe(Observation::Positions { queue: 0, extents: self.extents(stores) }, stores.now);
        }
        if self.shop.queues.len() > DEAD_LETTERS {
            self.model.observe(
                Observation::Positions { queue: DEAD_LETTERS, extents: Self::dead_extents(stores) },
                stores.now,
            );
        }
        world.pass(5);
        let stores = world.stores();
        for sale in sales {
            let stock = stores.redis.stock.get(&sale).copied().or(stores.redis.deletes_at_zero.then_some(0));
            let buyers = (self.shop.has_buyers && !self.shop.has_key_for_each_buyer)
                .then(|| stores.redis.buyers.get(&sale).map_or(0, |buyers| buyers.len() as i64));
            let missing = stock.is_none().then(|| "Redis key stock: it is missing".into());
            let collection = match () {
                () if stores.redis.counts.is_some() => Collection::Hash,
                () if stores.redis.sorts_buyers => Collection::SortedSet,
                () => Collection::Set,
            };
            let buyers_are_in = (buyers > Some(0)).then_some(collection);
            let behind_flag = stock.filter(|_| stores.redis.flagged.contains(&sale)).unwrap_or(0).max(0);
            read.redis.insert(
                sale,
                InRedis { buckets: vec![stock], missing, buyers, buyers_are_in, behind_flag, ..InRedis::default() },
            );
        }
        world.pass(5);
        self.read_queue(world.stores());
        world.pass(10);
        let stores = world.stores();
        for (sale, lookup) in self.model.lookups(&read.ledger.keys().cloned().collect(), stores.now) {
            let count = |key: Key| {
                let is_askable =
                    self.shop.lists_buyers || matches!(key, Key::Order(_)) || self.shop.identity() == Identity::Buyer;
                // The ledger's `buyers` leaves cancelled orders out, and `placed` does not.
                let is_listed = self.shop.identity() == Identity::Buyer
                    || matches!(key, Key::Order(_))
                    || ledger.of(&sale).any(|row| row.has(&key) && row.units > 0);
                let count = if is_askable && is_listed { count_rows(stores, &ledger, &sale, &key) } else { 0 };
                (key, count)
            };
            read.rows
                .insert(sale.clone(), Rows { counts: lookup.rows.into_iter().map(count).collect(), has_strays: false });
            let holds =
                |buyer: String| (buyer.clone(), stores.redis.buyers.get(&sale).is_some_and(|all| all.contains(&buyer)));
            read.markers.insert(sale.clone(), lookup.buyers.into_iter().map(holds).collect());
        }
        for (sale, seeks_forgotten) in questions.scans {
            read.scans.insert(sale.clone(), self.scan(stores, &ledger, &sale, seeks_forgotten));
        }
        self.model.observe(Observation::Stores(read), stores.now);
        questions.is_urgent
    }

    /// Runs rounds for `span`, as a console does.
    pub fn watch(&mut self, world: &mut impl World, span: Millis) {
        let until = world.stores().now + span;
        while world.stores().now < until {
            let is_urgent = self.round(world, &HashMap::new());
            world.pass(if is_urgent { 200 } else { 500 });
        }
    }

    /// Runs rounds until there is a verdict, as a command does. Returns the time that the verdict applies to.
    pub fn examine(&mut self, world: &mut impl World, sale: &SaleId, aim: Aim) -> Millis {
        let focus = Focus { since: world.stores().now, aim };
        loop {
            self.round(world, &HashMap::from([(sale.clone(), focus)]));
            let Stores { now, is_down, .. } = *world.stores();
            if is_down || self.model.is_settled(sale, &focus, now) || now - focus.since > 32_000 {
                return focus.since;
            }
            world.pass(200);
        }
    }

    /// Returns the messages that it sent. If it is killed, that is between publishing a dead letter and removing it.
    pub fn replay(&mut self, stores: &mut Stores, sale: &SaleId, replay: &Replay, is_killed: bool) -> Vec<Message> {
        replay.leftovers.iter().for_each(|leftover| acknowledge(stores, leftover));
        self.model.note_resent(sale, &replay.send, stores.now);
        let mut sent = Vec::new();
        for resend in &replay.send {
            let (partition, offset) = place(&resend.message);
            let is_move = resend.message.queue == DEAD_LETTERS;
            let message =
                if is_move { &stores.dead_letters[&partition] } else { &stores.partitions[partition].messages[offset] };
            sent.push(Message { sent_at: stores.now, ..message.clone() });
            stores.partitions[if is_move { 0 } else { partition }].messages.extend(sent.last().cloned());
            if is_move && is_killed {
                self.restart(false, stores.now);
                break;
            }
            resend
                .taken_over
                .iter()
                .chain(is_move.then_some(&resend.message))
                .for_each(|held| acknowledge(stores, held));
        }
        sent
    }

    pub fn repair(&mut self, stores: &mut Stores, sale: &SaleId, repair: &Repair) {
        repair.restore.iter().for_each(|(buyer, orders)| _ = stores.redis.count(sale, buyer, *orders));
        for Freed { buyer, repeat_buyer, .. } in &repair.free {
            buyer.iter().for_each(|buyer| _ = stores.redis.count(sale, buyer, -i64::MAX));
            repeat_buyer.iter().for_each(|buyer| _ = stores.redis.count(sale, buyer, -1));
        }
        let buyers = stores.redis.buyers.entry(sale.clone()).or_default();
        buyers.extend(repair.restore.iter().map(|(buyer, _)| buyer.clone()));
        repair.free.iter().filter_map(|freed| freed.buyer.as_ref()).for_each(|buyer| _ = buyers.remove(buyer));
        for held in
            repair.acknowledge.iter().map(|(_, held)| held).chain(repair.free.iter().flat_map(|freed| &freed.held))
        {
            acknowledge(stores, held);
        }
        let slots: Vec<_> = repair.free.iter().map(|freed| freed.slot.clone()).collect();
        self.model.end(sale, &slots, Ending::Freed, stores.now);
        stores.redis.flagged.remove(sale);
        if repair.loads || (stores.redis.deletes_at_zero && repair.change > 0) {
            stores.redis.stock.entry(sale.clone()).or_default();
        }
        stores.redis.stock.entry(sale.clone()).and_modify(|stock| *stock = (*stock + repair.change).max(0.min(*stock)));
        if !repair.is_nothing() {
            repair.events().for_each(|event| self.model.record(Note::new(Some(sale), stores.now, event)));
        }
    }
}
