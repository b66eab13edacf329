//! Entities as JSON objects, one on each line or all in an array. Other fields are attributes, and
//! a null is an absent field.

use std::collections::{BTreeMap, HashSet};
use std::iter::from_fn;

use serde::de::DeserializeOwned;
use serde_json::Number;
use sovr_core::text::{printable, quoted};
use sovr_core::{Error, Result};

use super::lines::Lines;
use super::{Entries, Field, Location};
use crate::Definition;
use crate::api::{EntityInput, Raw};

type Object = BTreeMap<String, Option<Raw>>;

const SHAPE: &str = r#"Give objects such as {"id": "a", "document": "Some text"}, one on each line or all in an array."#;

/// Objects that may each take several lines, or share one.
struct Objects {
    lines: Lines,
    /// Where the array began, until it ends.
    array: Option<Location>,
    needs_comma: bool,
}

/// Unless `spans_lines` is set, only an array's objects may.
pub(super) fn entries(
    mut lines: Lines,
    definition: Definition,
    spans_lines: bool,
) -> Result<Entries> {
    let read = move |next: Result<(Location, String)>| {
        let (place, json) = next?;
        let entity = entity(&json, &definition).map_err(|error| place.locate(error))?;
        Ok((place, entity))
    };
    if lines.peek()? == Some(b'[') || spans_lines {
        let mut objects = Objects { lines, array: None, needs_comma: false };
        return Ok(Box::new(from_fn(move || objects.read().transpose()).map(read)));
    }
    let next_line = move || {
        let line = lines.find(|line| !line.as_ref().is_ok_and(|line| line.trim().is_empty()))?;
        Some(line.map(|line| (lines.place.clone(), line)))
    };
    Ok(Box::new(from_fn(next_line).map(read)))
}

impl Objects {
    fn read(&mut self) -> Result<Option<(Location, String)>> {
        loop {
            let (next, place) = (self.lines.peek()?, self.lines.next_place());
            match (next, &self.array) {
                (None, None) => return Ok(None),
                (None, Some(start)) => {
                    return Err(start.refuse("The array is never closed.", "End it with ]."));
                }
                (Some(b'['), None) => self.array = Some(place),
                (Some(b']'), Some(_)) => (self.array, self.needs_comma) = (None, false),
                (Some(b','), _) if self.needs_comma => self.needs_comma = false,
                (Some(b'{'), _) if !self.needs_comma => {
                    self.needs_comma = self.array.is_some();
                    return self.lines.json_object().map(|json| Some((place, json)));
                }
                _ => {
                    let wanted = if self.needs_comma { "a comma or ]" } else { "an object" };
                    let message = format!("The JSON is malformed: {wanted} is expected.");
                    return Err(place.refuse(message, SHAPE));
                }
            }
            self.lines.skip_byte();
        }
    }
}

fn entity(json: &str, definition: &Definition) -> Result<EntityInput> {
    let (mut entity, mut seen) = (EntityInput::default(), HashSet::new());
    for (name, value) in present(read("The entity", json)?) {
        let (field, json) = (Field::named(&name, definition), value.get());
        let what = format!("The field {}", quoted(&name));
        if !seen.insert(field.clone()) {
            return Err(Error::invalid(format!("{what} means the same as another."), "Keep one."));
        }
        match field {
            Field::Id if json.parse::<Number>().is_ok() => entity.id = json.to_owned(),
            Field::Id => entity.id = read(&what, json)?,
            Field::Document => entity.document = Some(read(&what, json)?),
            Field::Vector => entity.vector = Some(value),
            Field::VectorBytes => entity.vector_bytes = Some(read(&what, json)?),
            Field::Attribute(name) => match name.as_str() {
                "ttl" => entity.ttl = Some(read(&what, json)?),
                "attributes" => entity.attributes.extend(present(read(&what, json)?)),
                _ => entity.attributes.extend([(name, value)]),
            },
        }
    }
    if !seen.contains(&Field::Id) {
        return Err(Error::invalid("The entity has no id.", SHAPE));
    }
    Ok(entity)
}

fn present(object: Object) -> impl Iterator<Item = (String, Raw)> {
    object.into_iter().filter_map(|(name, value)| Some((name, value?)))
}

fn read<T: DeserializeOwned>(what: &str, json: &str) -> Result<T> {
    serde_json::from_str(json).map_err(|cause| {
        let cause = printable(&cause.to_string().replace("line 1 column", "column"), 200);
        Error::invalid(format!("{what} is malformed: {cause}."), SHAPE)
    })
}
