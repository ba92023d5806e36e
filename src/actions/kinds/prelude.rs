//! What nearly every action needs.

pub use anyhow::{Context, Result, bail, ensure};
pub use serde::{Deserialize, Serialize};

pub(crate) use crate::{
    actions::{
        action::{Action, Changes, Earlier, Systems, WayBack},
        asked::{Asked, Reads},
        form::{Focus, Form, Shortcut, blank, optional, read_units},
        job::{Done, Job, Run},
        sales::Sales,
    },
    attached::AttachedStores,
    audit::Operation,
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
    stores::{NativeStores, Stores, System},
};
