//! The imports that nearly every screen needs.

pub(super) use ratatui::{
    layout::{
        Constraint::{Fill, Length},
        Layout, Rect,
    },
    style::{Color, Style},
    text::{Line, Span},
    widgets::Widget,
};

pub(super) use super::{
    painter::{Painter, bar, flow, mark, per_second, plain, strong, styled, wrapped},
    table::{figures, prose, words},
};
pub(super) use crate::{
    console::state::Target,
    domain::{
        Millis,
        snapshot::{SaleView, Tone, offer::Offer},
        text::{
            self, count, figure,
            language::{say, tr},
        },
    },
};
