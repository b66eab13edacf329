//! Values that are gathered to be scrubbed. Nothing gives one out again.

use sovr_keys::Zeroizing;
use sovr_scrub::{RouteKind, Scrubber};

use crate::Payload;

#[derive(Clone, Default)]
pub(crate) struct Sources {
    values: Vec<Zeroizing<String>>,
    items: Vec<Payload>,
}

impl Sources {
    pub fn add_value(&mut self, value: &str) {
        if !self.values.iter().any(|known| **known == value) {
            self.values.push(Zeroizing::new(value.to_owned()));
        }
    }

    /// Its fields count as parts of a secret, unless it has only one.
    pub fn add_item(&mut self, item: &Payload) {
        match item.value(None) {
            Ok(only) if item.fields.len() == 1 => self.add_value(only),
            _ if self.items.contains(item) => {}
            _ => self.items.push(item.clone()),
        }
    }

    /// With a route it also withholds new tokens. `is_file` is for a body that may be large and binary.
    pub fn scrubber(&self, route: Option<RouteKind>, is_file: bool) -> Scrubber {
        Scrubber::of(&self.values, self.items.iter().flat_map(|item| &item.fields), is_file)
            .for_route(route)
    }
}
