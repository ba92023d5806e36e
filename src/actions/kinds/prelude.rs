//! The imports that nearly every action needs.

pub use anyhow::{Context, Result, bail, ensure};
pub use serde::{Deserialize, Serialize};

pub(crate) use crate::{
    actions::{
        action::{Action, Changes, Earlier, UndoFn},
        asked::{Asked, Reads},
        form::{Focus, Form, Shortcut, blank, optional, read_units},
        job::{Job, Run},
        sales::Sales,
    },
    capabilities::work::{Done, SystemPlan},
    domain::{
        BucketNo, Units,
        accountability::{
            preview::Preview,
            rank::Rank,
            terms::{Allowance, Entitled, Trigger, Urgency},
        },
        ids::SaleId,
        sale::{
            check_bucket,
            selection::{Chosen, SELECTORS, Selection},
        },
        snapshot::offer::Offer,
        text::{
            self,
            language::{phrase, tr},
            sentence::{Sentence, sentence},
        },
    },
    native::NativeStores,
    records::audit::Operation,
    system::Stores,
};
