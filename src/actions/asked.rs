//! A request as it was typed, which may name its sales by event or tag.

use anyhow::Result;

use super::{Request, sales::Sales};
use crate::domain::{ids::SaleId, sale::selection::Selection};

pub enum Asked {
    Whole(Request),
    Of(Selection, Box<dyn FnOnce(Sales) -> Request + Send>),
}

impl Asked {
    /// A request for the named sales, or for those that `selection` finds if it is given.
    pub fn of_sales(named: Vec<SaleId>, selection: Selection, request: fn(Sales) -> Request) -> Result<Self> {
        Ok(match selection.is_empty() {
            true => Self::Whole(request(named.into_iter().collect())),
            false => Self::Of(selection, Box::new(request)),
        })
    }
}

/// An action's command line. Most are the request itself, or convert into it.
pub trait Reads<A> {
    fn asked(self) -> Result<Asked>;
}

impl<A: Into<Request>, T: TryInto<A, Error: Into<anyhow::Error>>> Reads<A> for T {
    fn asked(self) -> Result<Asked> {
        Ok(Asked::Whole(self.try_into().map_err(Into::into)?.into()))
    }
}
