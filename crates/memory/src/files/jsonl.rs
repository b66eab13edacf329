//! JSON Lines: an entity on each line. Other fields are attributes, and a null is an absent field.

use std::collections::{BTreeMap, HashSet};

use serde::de::DeserializeOwned;
use serde_json::Number;
use sovr_core::text::{printable, quoted};
use sovr_core::{Error, Result};

use super::lines::Lines;
use super::{Entries, Field};
use crate::Definition;
use crate::api::{EntityInput, Raw};

type Object = BTreeMap<String, Option<Raw>>;

const SHAPE: &str = r#"Put one object on each line, such as {"id": "a", "document": "Some text"}."#;

pub(super) fn entries(mut lines: Lines, definition: Definition) -> Entries {
    Box::new(std::iter::from_fn(move || {
        let line = lines.find(|line| !line.as_ref().is_ok_and(|line| line.trim().is_empty()))?;
        let place = lines.place.clone();
        let entity = |line: String| entity(&line, &definition).map_err(|error| place.locate(error));
        Some(line.and_then(entity).map(|entity| (place, entity)))
    }))
}

fn entity(line: &str, definition: &Definition) -> Result<EntityInput> {
    let (mut entity, mut seen) = (EntityInput::default(), HashSet::new());
    for (name, value) in present(read("The line", line)?) {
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
