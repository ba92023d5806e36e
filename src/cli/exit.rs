//! Exit codes, and errors that are the caller's fault.

use std::{fmt, io::Write};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Done = 0,
    Failed = 1,
    BadUsage = 2,
    /// The check ran and found a problem.
    Found = 3,
}

impl Exit {
    pub fn of_check(healthy: bool) -> Self {
        if healthy { Self::Done } else { Self::Found }
    }

    /// Skips the C libraries' exit handlers, which free what librdkafka's threads still use.
    /// Those threads cannot be waited for: with the broker down, they may never end.
    pub fn end_process(self) -> ! {
        std::io::stdout().flush().ok();
        signal_hook::low_level::exit(self as i32)
    }
}

#[derive(Debug)]
pub struct Usage(anyhow::Error);

pub fn usage(error: anyhow::Error) -> anyhow::Error {
    Usage(error).into()
}

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#}", self.0)
    }
}

impl std::error::Error for Usage {}
