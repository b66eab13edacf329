//! For each value of a field, the entries that have it, so that a filter need not visit them all.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::ops::Bound::{self, Excluded, Included, Unbounded};
use std::sync::OnceLock;

use roaring::{MultiOps, RoaringBitmap};

use super::View;
use crate::Scalar;
use crate::attribute::NUMERIC_TYPES;
use crate::filter::{Comparison, Field, Filter, Test};
use crate::store::Record;

const BUILT_IN: [Field; 4] = [Field::Owner, Field::Creator, Field::ExpiresAt, Field::Key];

/// A field is indexed only once a filter names it, so that other fields take no memory.
#[derive(Default)]
pub(super) struct Postings {
    attributes: HashMap<String, OnceLock<ByValue>>,
    built_in: [OnceLock<ByValue>; BUILT_IN.len()],
}

#[derive(Default)]
struct ByValue {
    values: Sorted,
    /// The items of the values that are lists.
    items: Sorted,
}

#[derive(Default)]
struct Sorted(BTreeMap<Scalar, RoaringBitmap>);

impl View {
    pub(super) fn entries_matching(&self, filter: &Filter) -> RoaringBitmap {
        match filter {
            Filter::All(parts) if parts.is_empty() => self.live.clone(),
            Filter::All(parts) => {
                parts.iter().map(|part| self.entries_matching(part)).intersection()
            }
            Filter::Any(parts) => parts.iter().map(|part| self.entries_matching(part)).union(),
            Filter::Not(part) => &self.live - self.entries_matching(part),
            Filter::Leaf(field, test) => {
                let passing = |slot: &OnceLock<ByValue>| {
                    slot.get_or_init(|| self.by_value(field)).passing(test)
                };
                self.postings.slot(field).map(passing).unwrap_or_default()
            }
        }
    }

    fn by_value(&self, field: &Field) -> ByValue {
        let mut made = ByValue::default();
        for at in &self.live {
            if let Some(value) = self.record(at).and_then(|record| field.of(record)) {
                made.add(&value, at);
            }
        }
        made
    }
}

impl Postings {
    pub fn add(&mut self, at: u32, record: &Record) {
        for name in record.attributes.keys() {
            if !self.attributes.contains_key(name) {
                self.attributes.insert(name.clone(), OnceLock::new());
            }
        }
        self.each_made(record, |made, value| made.add(value, at));
    }

    pub fn remove(&mut self, at: u32, record: &Record) {
        self.each_made(record, |made, value| made.remove(value, at));
    }

    /// `None` for an attribute that no entry has had.
    fn slot(&self, field: &Field) -> Option<&OnceLock<ByValue>> {
        match field {
            Field::Attribute(name) => self.attributes.get(name),
            _ => self.built_in.get(BUILT_IN.iter().position(|it| it == field)?),
        }
    }

    fn each_made(&mut self, record: &Record, change: impl Fn(&mut ByValue, &Scalar)) {
        for (name, value) in &record.attributes {
            if let Some(made) = self.attributes.get_mut(name).and_then(OnceLock::get_mut) {
                change(made, value);
            }
        }
        for (field, slot) in BUILT_IN.iter().zip(&mut self.built_in) {
            if let (Some(made), Some(value)) = (slot.get_mut(), field.of(record)) {
                change(made, &value);
            }
        }
    }
}

impl ByValue {
    fn add(&mut self, value: &Scalar, at: u32) {
        self.values.add(value, at);
        if let Scalar::List(items) = value {
            items.iter().for_each(|item| self.items.add(item, at));
        }
    }

    fn remove(&mut self, value: &Scalar, at: u32) {
        self.values.remove(value, at);
        if let Scalar::List(items) = value {
            items.iter().for_each(|item| self.items.remove(item, at));
        }
    }

    fn passing(&self, test: &Test) -> RoaringBitmap {
        let values = self.values.passing(test);
        match test.opposite() {
            // Every list is among the values as an empty one, which passes a `!=`.
            Some(equal) => values - self.items.passing(&equal),
            None if test.looks_at_items() => values | self.items.passing(test),
            None => values,
        }
    }
}

impl Sorted {
    fn add(&mut self, value: &Scalar, at: u32) {
        self.0.entry(key(value).into_owned()).or_default().insert(at);
    }

    fn remove(&mut self, value: &Scalar, at: u32) {
        let key = key(value);
        if self.0.get_mut(&key).is_some_and(|entries| entries.remove(at) && entries.is_empty()) {
            self.0.remove(&key);
        }
    }

    /// Values are sorted by type and then size, so those that pass most tests lie in one run.
    fn passing(&self, test: &Test) -> RoaringBitmap {
        let passes = |(value, _): &(&Scalar, &RoaringBitmap)| test.passes(value);
        let upwards =
            |from: Bound<&Scalar>| self.0.range((from, Unbounded)).take_while(passes).collect();
        let runs: Vec<_> = match test {
            Test::Compare(Comparison::Lt, high) => {
                self.0.range(..high).rev().take_while(passes).collect()
            }
            Test::Compare(Comparison::Lte, high) => {
                self.0.range(..=high).rev().take_while(passes).collect()
            }
            Test::Compare(Comparison::Gt, low) => upwards(Excluded(low)),
            Test::Compare(Comparison::Eq | Comparison::Gte, low) | Test::Between(low, _) => {
                upwards(Included(low))
            }
            Test::StartsWith(prefix) => upwards(Included(&Scalar::Str(prefix.clone()))),
            Test::Within(interval) => {
                let ends = NUMERIC_TYPES.into_iter().filter_map(|kind| interval.ends(kind));
                ends.flat_map(|(low, high)| self.0.range(low..=high)).collect()
            }
            _ => self.0.iter().filter(passes).collect(),
        };
        runs.into_iter().map(|(_, entries)| entries).union()
    }
}

/// No test looks inside bytes, so they all count as one value. So do lists, apart from their items.
fn key(value: &Scalar) -> Cow<'_, Scalar> {
    match value {
        Scalar::Bytes(_) => Cow::Owned(Scalar::Bytes(Vec::new())),
        Scalar::List(_) => Cow::Owned(Scalar::List(Vec::new())),
        _ => Cow::Borrowed(value),
    }
}
