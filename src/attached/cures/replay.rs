//! Sends lost orders' messages again, and runs the team's statement that does so for their outbox.

use std::time::{Duration, Instant};

use super::{held_back, lease::Lease, scope, unsaved};
use crate::{
    attached::{
        AttachedStores,
        collect::now,
        figures::Listed,
        model::{Aim, Model, Outcome, Replay, Resend, Scope},
        shard::Access,
    },
    capabilities::{
        cures::{CureRequest, Replayable},
        prelude::*,
    },
    config::statement::Statement,
    domain::sorting::MergeSort,
};

const SETTING: &str = "[attach.outbox] replay";

/// The batch size. The rows of a batch are looked up in one go, just before its messages are sent.
const AT_ONCE: usize = 100;
/// The time a consumer gets to process and commit resent messages. If it takes longer, it is behind or not running.
const CONSUMED_WITHIN: Duration = Duration::from_secs(7);

/// What a replay has done so far.
#[derive(Debug, Clone, Default, serde::Serialize)]
struct Resent {
    /// The outbox rows that were marked to be sent again.
    rows: i64,
    messages: i64,
    /// The resent orders that got a row within a short wait.
    placed: i64,
    waiting: i64,
    /// The dead letters that an earlier run had sent, and not removed.
    removed: i64,
}

impl Resent {
    fn done(&self) -> Done {
        let Self { rows, messages, placed, waiting, removed } = *self;
        let parts = [
            (messages > 0).then(|| sentence!("Messages sent again: {n}.", n = text::count(messages))),
            (placed > 0).then(|| sentence!("Placed since, each once: {n}.", n = text::count(placed))),
            (waiting > 0).then(|| sentence!("Still waiting for the consumer: {n}.", n = text::count(waiting))),
            (rows > 0).then(|| sentence!("Outbox rows marked to be sent again: {rows}.", rows)),
            (removed > 0)
                .then(|| sentence!("Dead letters removed, as their orders are placed: {n}.", n = text::count(removed))),
            (rows + messages + removed == 0).then(|| sentence!("There was nothing to send again.")),
        ];
        Done::with(Sentence::list(parts.into_iter().flatten(), " "), self)
    }
}

impl AttachedStores {
    fn resends_messages(&self) -> bool {
        self.config.reads_orders() && self.config.ledger.placed.is_some()
    }

    /// Returns the rows that it changed, or would have. `so_far` is told after each shard that changed some.
    async fn replay_outbox(
        &self,
        statement: &Statement,
        sale: &Listed,
        commit: bool,
        so_far: impl Fn(i64),
    ) -> Result<i64> {
        let mut rows = 0;
        for (transaction, changed) in self.change(statement, sale, 0, 0).await.context(SETTING)? {
            transaction.end(commit).await?;
            rows += changed as i64;
            if changed > 0 {
                so_far(rows);
            }
        }
        Ok(rows)
    }

    async fn preview_outbox(
        &self,
        statement: &Statement,
        sale: &Listed,
        read_only: bool,
        preview: Preview,
    ) -> Result<Preview> {
        let rows = match statement.counting(self.dialect()) {
            Some(query) => self.count(&query, sale).await.context(SETTING)?,
            None => {
                // This statement cannot be turned into a count, so the preview runs it and rolls back.
                ensure!(!read_only, sentence!("{action} is refused in read-only mode", action = "replay"));
                self.replay_outbox(statement, sale, false, |_| {}).await?
            }
        };
        Ok(preview.count(sentence!("rows to send again"), Some(rows), -rows).note_if(
            !statement.is_by_sale(self.dialect()),
            sentence!("The statement names no sale, so it covers all of them."),
        ))
    }

    /// Plans the replay. A preview fails if the model cannot tell which orders are lost.
    async fn examine_for_replay(&self, id: &SaleId, scope: &Scope) -> Result<Replay> {
        let since = self.examine(std::slice::from_ref(id), Aim::Cure, self.deadline()).await?;
        let model = self.model.lock();
        let assessment = model.assess(id, Some(since), now());
        // A run sends only what its preview named, and the model holds back each of those that it cannot judge.
        let is_planned = scope.previewed.is_some();
        match assessment.doubts.into_iter().next().filter(|_| assessment.lost.is_none() && !is_planned) {
            Some(why) => bail!(sentence!("Stockroom cannot tell what is safe, because {why}.", why)),
            None => Ok(model.plan_replay(id, scope, now())),
        }
    }

    async fn resend(&self, sale: &Listed, resend: &Resend) -> Result<()> {
        let Resend { message: position, name, .. } = resend;
        let message = self.fetch_message(position, resend.digest).await?;
        let message = message.with_context(|| sentence!("the queue no longer holds the message of {name}", name))?;
        self.clear_guards(sale, resend).await?;
        self.log(position.queue)?.1.resend(&position.partition, &message, resend.singles_out).await?;
        for held in &resend.taken_over {
            self.acknowledge(held).await?;
        }
        Ok(())
    }

    /// Counts each order's rows, leaving out those of its buyer's earlier orders.
    async fn rows_of(&self, sale: &Listed, orders: &[Resend]) -> Result<Vec<u32>> {
        let rows =
            self.rows(sale, orders.iter().map(|resend| resend.slot.0.clone()).collect(), Access::Read).await?.counts;
        Ok(orders.iter().map(|Resend { slot: (key, earlier), .. }| rows[key].saturating_sub(*earlier)).collect())
    }

    async fn send_again(
        &self,
        sale: &Listed,
        orders: &[Resend],
        lease: &Lease,
        so_far: &(impl Fn(&Resent) + Sync),
    ) -> Result<Vec<Resend>> {
        let mut sent = Vec::new();
        for some in orders.chunks(AT_ONCE) {
            let began_at = now();
            let before = sent.len();
            // A run that is killed between publishing a message and removing it leaves two, so moves are noted first.
            let is_move = |resend: &Resend| self.config.queues[resend.message.queue].is_moved_from();
            let moves: Vec<Resend> = some.iter().filter(|resend| is_move(resend)).cloned().collect();
            if !moves.is_empty() {
                self.model.lock().note_resent(&sale.id, &moves, began_at);
                ensure!(self.save_notes().await, unsaved());
            }
            let send = async {
                for (resend, _) in some.iter().zip(self.rows_of(sale, some).await?).filter(|(_, rows)| *rows == 0) {
                    lease.check()?;
                    self.resend(sale, resend).await?;
                    sent.push(resend.clone());
                    so_far(&Resent { messages: sent.len() as i64, ..Resent::default() });
                }
                anyhow::Ok(())
            };
            let result = send.await;
            self.release_queues().await;
            let copies: Vec<Resend> = sent[before..].iter().filter(|resend| !is_move(resend)).cloned().collect();
            self.model.lock().note_resent(&sale.id, &copies, began_at);
            self.save_notes().await;
            result?;
        }
        Ok(sent)
    }

    /// The number of lines in the order's message. `placed` may give a row for each, even if two are of the same sale.
    async fn lines_of(&self, resend: &Resend) -> usize {
        let message = self.fetch_message(&resend.message, resend.digest).await.ok().flatten();
        let log = self.log(resend.message.queue).ok();
        let lines = log.zip(message).map_or(0, |((reader, _), message)| reader.count_lines(&message));
        lines.max(1 + resend.other_sales.len())
    }

    /// Waits a little for what was sent to be placed. Fails if any was dropped again, or booked twice.
    async fn check_replay(&self, sale: &Listed, sent: &[Resend], resent: &mut Resent) -> Result<()> {
        let consumed_by = Instant::now() + CONSUMED_WITHIN;
        let outcomes = |model: &Model| -> Vec<Outcome> {
            sent.iter().map(|resend| model.outcome(&sale.id, &resend.slot)).collect()
        };
        let is_over = |model: &Model, _: &_| {
            let outcomes = outcomes(model);
            !outcomes.contains(&Outcome::Undecided)
                && (Instant::now() >= consumed_by || !outcomes.contains(&Outcome::Waiting))
        };
        let deadline = consumed_by + 2 * self.config.grace.min(Duration::from_secs(30));
        // The messages are already sent, so a failure to track them is ignored.
        self.collect_until(std::slice::from_ref(&sale.id), Aim::Outcome, deadline, is_over).await.ok();
        let rows = self.rows_of(sale, sent).await.unwrap_or_default();
        let outcomes = outcomes(&self.model.lock());
        let mut twice = Vec::new();
        let mut dropped = Vec::new();
        for (index, resend) in sent.iter().enumerate() {
            match (rows.get(index), outcomes[index]) {
                (Some(rows @ 2..), _) if *rows as usize > self.lines_of(resend).await => twice.push(&resend.name),
                (Some(1..), _) => resent.placed += 1,
                (_, Outcome::DroppedAgain) => dropped.push(&resend.name),
                _ => resent.waiting += 1,
            }
        }
        ensure!(
            twice.is_empty(),
            sentence!(
                "These orders now have more than one row: {names}. Check in the shop whether they were booked twice.",
                names = text::some_of(twice)
            )
        );
        ensure!(
            dropped.is_empty(),
            sentence!(
                "The consumer dropped these again: {names}. Read its log, or give them up with repair --free.",
                names = text::some_of(dropped)
            )
        );
        Ok(())
    }
}

#[async_trait]
impl Replayable for AttachedStores {
    /// The plan is a sorted list of the orders to resend, each named by its id or else its buyer.
    async fn plan_replay(&self, request: &CureRequest<'_>, read_only: bool) -> Result<(SystemPlan, Preview)> {
        let id = request.sale;
        let scope = &scope(request, None);
        let mut preview = Preview::new(sentence!("Send the lost orders of {sale} again", sale = id));
        ensure!(
            self.resends_messages() || (self.config.outbox.replay.is_some() && scope.orders.is_empty()),
            sentence!(
                "this config cannot replay: set [attach.outbox] replay, or [attach.ledger] placed and a queue's order"
            )
        );
        let sale = self.sale(id).await?;
        if let Some(statement) = self.config.outbox.replay.as_ref().filter(|_| scope.orders.is_empty()) {
            preview = self.preview_outbox(statement, &sale, read_only, preview).await?;
        }
        if !self.resends_messages() {
            return Ok((SystemPlan::of([""; 0]), preview));
        }
        let Replay { send, held, leftovers } = self.examine_for_replay(id, scope).await?;
        let assessment = self.model.lock().assess(id, None, now());
        let rests_on_counters = send.iter().any(|resend| resend.rests_on_counters);
        let mut names: Vec<String> = send.into_iter().map(|resend| resend.name).collect();
        names.merge_sort();
        let preview = preview
            .count(sentence!("lost orders"), assessment.lost, -(names.len() as i64))
            .note_if(
                !names.is_empty(),
                sentence!("The messages of these orders are sent again: {names}.", names = text::some_of(&names)),
            )
            .note_if(
                !names.is_empty(),
                sentence!("An order that has a row by then, or a message on its way, is not sent."),
            )
            .note_if(
                rests_on_counters,
                sentence!("Only the stock in Redis shows that the shop did not delete them on purpose."),
            )
            .note_if(
                !names.is_empty() && !self.config.redis.clear_before_replay.is_empty(),
                sentence!("The consumer's guard against repeats is cleared for each order, just before it is sent."),
            )
            .note_if(
                !leftovers.is_empty(),
                sentence!(
                    "Dead letters that an earlier replay had already sent are removed: {n}.",
                    n = text::count(leftovers.len() as i64)
                ),
            )
            .note_if(
                assessment.unsent > 0,
                sentence!(
                    "Lost orders that have no message to send: {n}. A repair frees them.",
                    n = text::count(assessment.unsent)
                ),
            );
        Ok((SystemPlan::of(&names), held.iter().fold(preview, |preview, held| preview.note(held.sentence()))))
    }

    /// Resends the planned orders that are still lost. Fails afterwards if any were held back.
    async fn replay(&self, request: &CureRequest<'_>, plan: &SystemPlan, work: &Work<'_>) -> Result<Done> {
        let id = request.sale;
        let so_far = |resent: &Resent| work.reached(resent.done());
        let sale = self.sale(id).await?;
        let scope = scope(request, Some(plan.read::<Option<Vec<String>>>()?.unwrap_or_default()));
        let mut sales = vec![id.clone()];
        if self.resends_messages() {
            // A replay of another sale could send the same message.
            sales.extend(
                self.examine_for_replay(id, &scope).await?.send.into_iter().flat_map(|resend| resend.other_sales),
            );
        }
        let send = async |lease: &Lease| {
            let mut resent = Resent::default();
            let mut replay = Replay::default();
            if self.resends_messages() {
                replay = self.examine_for_replay(id, &scope).await?;
                for leftover in &replay.leftovers {
                    self.acknowledge(leftover).await?;
                    resent.removed += 1;
                }
                self.release_queues().await;
                replay.send.retain(|resend| resend.other_sales.iter().all(|other| sales.contains(other)));
                replay.send = self.send_again(&sale, &replay.send, lease, &so_far).await?;
                resent.messages = replay.send.len() as i64;
            }
            if let Some(statement) = self.config.outbox.replay.as_ref().filter(|_| scope.orders.is_empty()) {
                lease.check()?;
                resent.rows = self
                    .replay_outbox(statement, &sale, true, |rows| so_far(&Resent { rows, ..resent.clone() }))
                    .await?;
            }
            Ok((replay, resent))
        };
        let (Replay { send, held, .. }, mut resent) = self.leased(&sales, send).await?;
        if !send.is_empty() {
            let checked = self.check_replay(&sale, &send, &mut resent).await;
            so_far(&resent);
            checked?;
        }
        held_back(&held).map_or(Ok(resent.done()), |why| Err(why.into()))
    }
}
