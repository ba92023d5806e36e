//! Lets the simulation choose whose call to a store goes next. In a normal build, taking a turn does nothing.

/// Held until the call, or the SQL session, is over.
pub type Turn = Option<Box<dyn Send + Sync>>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Call {
    Redis,
    Ledger,
    Producer,
    Offsets,
}

#[cfg(feature = "internals")]
type Referee = Box<dyn Fn(Call) -> futures::future::BoxFuture<'static, Box<dyn Send + Sync>>>;

#[cfg(feature = "internals")]
tokio::task_local! {
    pub static REFEREE: Referee;
}

pub async fn turn(_call: Call) -> Turn {
    #[cfg(feature = "internals")]
    if let Ok(granted) = REFEREE.try_with(|referee| referee(_call)) {
        return Some(granted.await);
    }
    None
}
