//! Turns a mapping into the key of one sale, bucket, buyer or order, in the form in which the shop writes it.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use anyhow::Result;
use parking_lot::Mutex;

use super::{
    AttachedStores,
    figures::{Figure, Listed},
    redis::{Form, Location},
};
use crate::{
    config::{
        attach::{Place, Serializer},
        template::{Placeholder, Template},
    },
    domain::BucketNo,
};

/// For many sales, a mapping that has no key in any form is not tried again for this long.
const PROBE_EVERY: Duration = Duration::from_secs(2);
const MANY_SALES: usize = 16;

enum Probed {
    Found(Form),
    NothingAt(Instant),
}

/// What is known of each mapping's form.
#[derive(Default)]
pub struct Forms(Mutex<HashMap<Place, Probed>>);

impl Forms {
    fn known(&self, place: &Place) -> Option<Form> {
        match self.0.lock().get(place)? {
            Probed::Found(form) => Some(*form),
            Probed::NothingAt(_) => None,
        }
    }

    fn note(&self, place: &Place, probed: Probed) {
        self.0.lock().insert(place.clone(), probed);
    }

    fn was_just_probed(&self, place: &Place) -> bool {
        matches!(self.0.lock().get(place), Some(Probed::NothingAt(at)) if at.elapsed() < PROBE_EVERY)
    }
}

/// What a key belongs to.
#[derive(Clone, Copy)]
pub struct Owner<'a> {
    pub sale: &'a Listed,
    pub bucket: BucketNo,
    pub buyer: &'a str,
    pub order: &'a str,
}

impl<'a> Owner<'a> {
    pub fn of(sale: &'a Listed) -> Self {
        Self { sale, bucket: 0, buyer: "", order: "" }
    }

    pub fn fill(&self, template: &Template) -> Figure<String> {
        template.try_fill(|placeholder| match placeholder {
            Placeholder::Column(name) => self.sale.columns.text(name),
            Placeholder::Sale => Ok(self.sale.id.to_string()),
            Placeholder::Buyer => Ok(self.buyer.into()),
            Placeholder::Order => Ok(self.order.into()),
            _ => Ok(self.bucket.to_string()),
        })
    }
}

impl AttachedStores {
    pub fn spot_of(&self, place: &Place, owner: Owner<'_>) -> Figure<Location> {
        let usual = if self.config.redis.serializer == Serializer::Java { Form::JAVA } else { Form::default() };
        Ok(Location {
            key: owner.fill(&place.key)?,
            field: place.field.as_ref().map(|field| owner.fill(field)).transpose()?,
            form: self.forms.known(place).unwrap_or(usual),
        })
    }

    pub fn spot(&self, place: &Place, sale: &Listed, bucket: BucketNo) -> Figure<Location> {
        self.spot_of(place, Owner { bucket, ..Owner::of(sale) })
    }

    /// Learns a mapping's form from the first of these keys that exists in any form.
    pub async fn detect_form_of(&self, place: &Place, owners: &[Owner<'_>]) -> Result<()> {
        if self.forms.known(place).is_some() {
            return Ok(());
        }
        for form in Form::all(place.field.is_some()) {
            let spots = owners.iter().filter_map(|owner| self.spot_of(place, *owner).ok());
            let spots: Vec<Location> = spots.map(|spot| Location { form, ..spot }).collect();
            let found = self.redis.exist(&spots).await?;
            if found.contains(&Ok(true)) {
                self.forms.note(place, Probed::Found(form));
                return Ok(());
            }
            // A user who may read only the mapped names cannot have a shop that writes others.
            if form.key.is_some() && found.iter().any(Result::is_err) {
                self.forms.note(place, Probed::Found(Form::default()));
                return Ok(());
            }
        }
        self.forms.note(place, Probed::NothingAt(Instant::now()));
        Ok(())
    }

    pub async fn detect_form(&self, place: &Place, sales: &[Listed]) -> Result<()> {
        if self.forms.known(place).is_some() || (sales.len() > MANY_SALES && self.forms.was_just_probed(place)) {
            return Ok(());
        }
        self.detect_form_of(place, &sales.iter().map(Owner::of).collect::<Vec<Owner<'_>>>()).await
    }
}
