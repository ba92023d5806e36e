//! The event loop for reviewing a recording. It connects to no store.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use anyhow::Result;
use tokio::{sync::mpsc, task::JoinSet, time::timeout};

use super::{
    appearance::Appearance,
    messages::{Effect, Event},
    player::Player,
    runtime::{forward_signals, paint},
    terminal::{self, Terminal},
    update::update,
};
use crate::{domain::text::language::tr, records::recorder::Recording};

const FRAME: Duration = Duration::from_millis(100);

pub async fn review(path: &Path, at: Option<&str>, appearance: Appearance) -> Result<()> {
    let (mut player, mut state) = Player::open(Recording::open(path)?, appearance)?;
    if let (Some(typed), Some(playback)) = (at, &state.playback) {
        let seek = playback.seek_to(typed, state.live.taken_at)?;
        player.seek(&mut state, seek)?;
    }
    terminal::require_terminal()?;
    let (events, mut inbox) = mpsc::channel::<Event>(1_024);
    let mut tasks = JoinSet::new();
    forward_signals(&mut tasks, &events)?;
    let mut terminal = Terminal::take(state.appearance.mouse)?;
    terminal::forward_input(&events);
    loop {
        let began = Instant::now();
        let playing = state.playback.as_ref().is_some_and(|playback| playback.playing);
        paint(&mut terminal, &mut state)?;
        let event = if playing { timeout(FRAME, inbox.recv()).await.ok().flatten() } else { inbox.recv().await };
        let passed = if playing { began.elapsed() } else { Duration::ZERO };
        for effect in event.map(|event| update(&mut state, event)).unwrap_or_default() {
            match effect {
                Effect::Quit => return Ok(()),
                Effect::Suspend => terminal.suspend()?,
                Effect::Seek(seek) => player.seek(&mut state, seek)?,
                _ => {}
            }
        }
        player.play(&mut state, passed)?;
        let bucket = state.sale().zip(state.buckets().chosen()).map(|(sale, bucket)| sale.id.bucket(bucket.bucket));
        state.journal = bucket.map(|bucket| (bucket, Err(tr!("A recording does not hold the journal."))));
    }
}
