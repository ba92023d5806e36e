//! Every role at once, under faults.

use rand::{RngExt, seq::IndexedRandom};

use super::{
    roles::{Job, KINDS_OF_ACTION, ROLES},
    run::Run,
    witness::Backup,
};

const MOST_AT_ONCE: usize = 6;
/// How often each of `ROLES` starts something, before a storm makes some of them rare or busy.
const USUAL_WEIGHTS: [u32; 8] = [30, 12, 16, 14, 14, 8, 1, 5];

impl Run {
    fn fault(&mut self, backup: &mut Backup, may_lose_data: bool) {
        match self.random.random_range(0..40) {
            0..12 if !self.actors.is_empty() => {
                let index = self.random.random_range(0..self.actors.len());
                self.stop(index);
            }
            12..20 if self.network.drop_one(&mut self.random).is_some() => self.count("message dropped"),
            20..30 => self.witness.let_time_pass(),
            30..33 => *backup = self.witness.back_up(),
            33..37 if may_lose_data => {
                self.checkers.is_lossy = true;
                self.witness.roll_back(backup);
                self.count("Redis rolled back");
                self.look();
            }
            39 => {
                self.reader.restart();
                self.count("feed's reader killed");
            }
            37 => {
                self.world.topic.produce(0, &[b"not an entry"]);
                self.network.receive();
                self.count("foreign message");
            }
            38 if self.network.partitions() == 1 && self.random.random_ratio(1, 3) => {
                self.world.act("queue add-partitions 1");
                self.network.follow_partitions(2);
                self.count("action: queue add-partitions");
            }
            _ => {}
        }
    }

    /// All roles at once, with faults. Each storm has its own mix, so that any role can fall far behind.
    pub fn storm(&mut self, turns: usize, may_lose_data: bool) {
        let weights = USUAL_WEIGHTS.map(|usual| usual * [1, 8, 8, 8, 24].choose(&mut self.random).unwrap());
        let roles = Vec::from_iter(ROLES.into_iter().zip(weights));
        let mut backup = self.witness.back_up();
        self.favourite = self.random.random_range(0..KINDS_OF_ACTION);
        for _ in 0..turns {
            if self.random.random_ratio(1, 8) {
                self.fault(&mut backup, may_lose_data);
            }
            let awake = Vec::from_iter((0..self.actors.len()).filter(|index| !self.actors[*index].1.is_frozen));
            let index = match awake.get(self.random.random_range(0..MOST_AT_ONCE)) {
                Some(index) => *index,
                None => {
                    let role = roles.choose_weighted(&mut self.random, |role| role.1).unwrap().0;
                    let Some(job) = role(self) else { continue };
                    self.start(job)
                }
            };
            // Long jobs take several steps in a row, or few of them would end.
            let is_long = matches!(self.actors[index].0, Job::Act(_) | Job::Observe);
            let running = self.actors.len();
            let burst = if is_long { self.random.random_range(1..12) } else { 1 };
            for _ in 0..burst {
                if self.actors.len() == running {
                    self.step(index);
                }
            }
            // A process can stand still for long, and then go on with what it read before.
            for (_, actor) in &mut self.actors {
                actor.is_frozen ^= self.random.random_ratio(1, if actor.is_frozen { 25 } else { 40 });
            }
        }
        while !self.actors.is_empty() {
            let index = self.random.random_range(0..self.actors.len());
            self.step(index);
        }
    }
}
