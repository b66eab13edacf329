//! Values that are gathered to be scrubbed. Nothing gives one out again.

use serde_json::Value;
use sovr_keys::Zeroizing;
use sovr_scrub::{RouteKind, Scrubber};

use crate::Payload;

/// A shorter id is likely to be a user's name, which replies are full of.
const MIN_ID_BYTES: usize = 16;

#[derive(Clone, Default)]
pub(crate) struct Sources {
    values: Vec<Zeroizing<String>>,
    fields: Vec<(String, Value)>,
    /// Whether an item's other fields go only if their names or lengths say that they are secret.
    spares_settings: bool,
}

impl Sources {
    /// For replies that a program parses, and in which a region or a user's name must stay.
    pub fn sparing_settings() -> Self {
        Self { spares_settings: true, ..Self::default() }
    }

    pub fn add_value(&mut self, value: &str) {
        if !self.values.iter().any(|known| **known == value) {
            self.values.push(Zeroizing::new(value.to_owned()));
        }
    }

    /// `is_id` is for one that only says whose the secret is.
    pub fn add_sent(&mut self, value: &str, is_id: bool) {
        if !is_id || value.len() >= MIN_ID_BYTES {
            self.add_value(value);
        }
    }

    /// Its fields count as parts of a secret. One that is its only field has been added as a value.
    pub fn add_item(&mut self, item: &Payload) {
        let fields = item.fields.clone().into_iter().filter(|_| item.fields.len() > 1);
        let fields = match self.spares_settings {
            true => vec![(String::new(), Value::Object(fields.collect()))],
            false => fields.collect(),
        };
        let new = Vec::from_iter(fields.into_iter().filter(|it| !self.fields.contains(it)));
        self.fields.extend(new);
    }

    /// With a route it also withholds new tokens. `is_file` is for a body that may be large and binary.
    pub fn scrubber(&self, route: Option<RouteKind>, is_file: bool) -> Scrubber {
        let fields = self.fields.iter().map(|(name, value)| (name, value));
        Scrubber::of(&self.values, fields, is_file).for_route(route)
    }
}
