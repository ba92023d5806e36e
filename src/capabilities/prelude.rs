//! The imports that a system needs to implement a cure.

pub(crate) use anyhow::{Context, Result, bail, ensure};
pub(crate) use async_trait::async_trait;

pub(crate) use crate::{
    capabilities::work::{Done, SystemPlan, Work},
    domain::{
        BucketNo, Units,
        accountability::preview::Preview,
        ids::{OpId, SaleId},
        text::{
            self,
            language::tr,
            sentence::{Sentence, sentence},
        },
    },
};
