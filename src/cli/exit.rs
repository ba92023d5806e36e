//! Exit codes, and errors that are the caller's fault.

use std::fmt;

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
