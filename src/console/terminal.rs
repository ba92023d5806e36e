//! Takes the terminal over, and always gives it back.

use std::{
    io::{BufWriter, IsTerminal, Stdout, Write, stdin, stdout},
    mem::ManuallyDrop,
    time::Instant,
};

use anyhow::{Result, ensure};
use crossterm::{
    cursor::Show,
    event::{
        self, DisableBracketedPaste, DisableMouseCapture, EnableBracketedPaste, EnableMouseCapture, MouseEventKind,
    },
    execute,
    style::ResetColor,
    terminal::{Clear, ClearType, EnterAlternateScreen, LeaveAlternateScreen, disable_raw_mode, enable_raw_mode},
};
use ratatui::{Frame, backend::CrosstermBackend};
use rustix::{
    event::{PollFd, PollFlags, poll},
    process::{Signal, getpid, kill_process},
};
use tokio::sync::mpsc::Sender;

use super::messages::Event;

pub fn require_terminal() -> Result<()> {
    ensure!(
        stdin().is_terminal() && stdout().is_terminal(),
        "the console needs a terminal; `stockroom status` prints one snapshot"
    );
    Ok(())
}

fn restore() {
    disable_raw_mode().ok();
    execute!(stdout(), ResetColor, DisableMouseCapture, DisableBracketedPaste, LeaveAlternateScreen, Show).ok();
}

pub struct Terminal {
    /// This is never dropped, because its `drop` panics when the terminal has gone.
    inner: ManuallyDrop<ratatui::Terminal<CrosstermBackend<BufWriter<Stdout>>>>,
    mouse: bool,
}

impl Terminal {
    pub fn take(mouse: bool) -> Result<Self> {
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            restore();
            report(panic);
            // Exit, or a panic in a poller would leave its old figures on screen as if they were live.
            std::process::exit(101);
        }));
        let backend = CrosstermBackend::new(BufWriter::with_capacity(1 << 16, stdout()));
        let mut terminal = Self { inner: ManuallyDrop::new(ratatui::Terminal::new(backend)?), mouse };
        terminal.enter().map(|()| terminal)
    }

    fn enter(&mut self) -> Result<()> {
        enable_raw_mode()?;
        execute!(stdout(), EnterAlternateScreen, EnableBracketedPaste, Clear(ClearType::All))?;
        if self.mouse {
            execute!(stdout(), EnableMouseCapture)?;
        }
        // Both buffers are blank after this, so the next frame is drawn in full.
        self.inner.swap_buffers();
        Ok(())
    }

    pub fn draw(&mut self, render: impl FnOnce(&mut Frame<'_>)) -> Result<()> {
        Ok(self.inner.draw(render).map(drop)?)
    }

    pub fn ring(&self) {
        stdout().write_all(b"\x07").ok();
    }

    /// Returns when the shell has continued the process.
    pub fn suspend(&mut self) -> Result<()> {
        restore();
        kill_process(getpid(), Signal::STOP)?;
        self.enter()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        restore();
    }
}

pub fn forward_input(events: &Sender<Event>) {
    let keys = events.clone();
    let hang_up = events.clone();
    std::thread::spawn(move || {
        while let Ok(input) = event::read() {
            let is_motion = matches!(&input, event::Event::Mouse(mouse) if mouse.kind == MouseEventKind::Moved);
            if !is_motion && keys.blocking_send(Event::Input(input, Instant::now())).is_err() {
                return;
            }
        }
        keys.blocking_send(Event::Quit).ok();
    });
    // When a terminal goes away without SIGHUP, crossterm spins and reports no error.
    std::thread::spawn(move || {
        while poll(&mut [PollFd::new(&stdin(), PollFlags::HUP)], None) == Err(rustix::io::Errno::INTR) {}
        hang_up.blocking_send(Event::Quit).ok();
    });
}
