//! What a collection is.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sovr_core::text::quoted;
use sovr_core::{Error, Result};
use sovr_index::Metric;
use utoipa::ToSchema;

use crate::attribute::check_name;
use crate::embed::Model;
use crate::problem::{inside, ranged, step};
use crate::{AttributeType, Fault, Ttl};

pub(crate) const BLOCK_MS: i64 = 2000;
/// The expiry of an entity without a ttl: the largest integer that every JSON reader keeps exact.
pub(crate) const NEVER: u64 = (1 << 53) - 1;
const MAX_WRITERS: usize = 6500;
const MAX_LABEL_BYTES: usize = 128;
const METRICS: [(Metric, &str, &str); 6] = [
    (Metric::L2, "l2", "<->"),
    (Metric::InnerProduct, "ip", "<#>"),
    (Metric::Cosine, "cosine", "<=>"),
    (Metric::L1, "l1", "<+>"),
    (Metric::Hamming, "hamming", "<~>"),
    (Metric::Jaccard, "jaccard", "<%>"),
];

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Definition {
    pub name: String,
    pub column: Column,
    pub index: IndexSpec,
    pub schema_tag: Option<String>,
    pub membership: Option<String>,
    #[serde(default)]
    pub writers: Vec<String>,
    /// The types that bare values take.
    #[serde(default)]
    pub attributes: BTreeMap<String, AttributeType>,
    pub default_ttl: Option<Ttl>,
    /// The embedding model. Text is embedded only by this one.
    pub model: Option<String>,
    #[serde(default, skip_serializing)]
    pub publish_manifest: bool,
    pub mode: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Column {
    #[serde(rename = "type")]
    pub kind: VectorType,
    pub dimensions: i64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum VectorType {
    Vector,
    Halfvec,
    Bit,
    Sparsevec,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct IndexSpec {
    pub method: String,
    pub opclass: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub with: Option<IndexOptions>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct IndexOptions {
    pub m: Option<i64>,
    pub ef_construction: Option<i64>,
}

impl Definition {
    /// With defaults for all else. `distance` is `l2`, `ip`, `cosine`, `l1`, `hamming` or `jaccard`.
    pub fn new(name: &str, column: Column, distance: &str) -> Self {
        let opclass = format!("{}_{distance}_ops", column.kind.name());
        Self {
            name: name.to_owned(),
            column,
            index: IndexSpec { method: "hnsw".to_owned(), opclass, with: None },
            schema_tag: None,
            membership: None,
            writers: Vec::new(),
            attributes: BTreeMap::new(),
            default_ttl: None,
            model: None,
            publish_manifest: false,
            mode: None,
        }
    }

    pub fn for_text(name: &str, model: Model) -> Self {
        let column = Column { kind: VectorType::Vector, dimensions: model.dimensions.into() };
        Self { model: Some(model.name), ..Self::new(name, column, "cosine") }
    }

    /// Checks every field, and fills in the defaults.
    pub(crate) fn resolve(mut self, block: u64) -> Result<Self> {
        let name = &self.name;
        let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "._-".contains(c);
        if name.len() > 63
            || !name.starts_with(|c: char| c.is_ascii_lowercase())
            || !name.chars().all(plain)
        {
            let hint = "Use a small letter, then up to 62 small letters, digits, dots, dashes or underscores.";
            return Err(invalid(
                "/name",
                format!("{} is not a collection name.", quoted(name)),
                hint,
            ));
        }
        ranged(
            "/column/dimensions",
            Some(self.column.dimensions),
            1..=self.column.kind.max_dimensions(),
            0,
        )?;
        self.metric()?;
        self.index.resolve()?;
        let tag = self.schema_tag.get_or_insert_with(|| format!("arkivector.v1.{name}"));
        for (field, label) in [("/schema_tag", Some(&*tag)), ("/model", self.model.as_ref())] {
            if label.is_some_and(|label| label.len() > MAX_LABEL_BYTES) {
                return Err(invalid(
                    field,
                    format!("It has more than {MAX_LABEL_BYTES} bytes."),
                    "Shorten it.",
                ));
            }
        }
        one_of(
            "/membership",
            self.membership.get_or_insert_with(|| "creator".to_owned()),
            &["creator", "owner", "open"],
        )?;
        one_of("/mode", self.mode.get_or_insert_with(|| "full".to_owned()), &["full", "lite"])?;
        if self.publish_manifest || self.mode.as_deref() == Some("lite") {
            let detail = "This server neither publishes manifests nor has lite mode.";
            return Err(Fault::NotImplemented.error(detail, "Leave them out."));
        }
        self.resolve_writers()?;
        for name in self.attributes.keys() {
            check_name(name).map_err(|why| {
                invalid(
                    &format!("/attributes{}", step(name)),
                    format!("In attributes, {why}."),
                    "Rename it.",
                )
            })?;
        }
        self.default_ttl
            .map(|ttl| ttl.expiry(block))
            .transpose()
            .map_err(inside("/default_ttl"))?;
        Ok(self)
    }

    /// Gives the model back if it may embed text here. `unlabelled` says that there are vectors
    /// of no recorded model.
    pub(crate) fn admit(&self, model: Model, unlabelled: bool) -> Result<Model> {
        let Self { name, column, model: recorded, .. } = self;
        let detail = match recorded {
            Some(recorded) if *recorded != model.name => {
                format!(
                    "The collection {name} holds vectors of {}, and text is embedded by {}.",
                    quoted(recorded),
                    model.name
                )
            }
            _ if column.dimensions != i64::from(model.dimensions)
                || !matches!(column.kind, VectorType::Vector | VectorType::Halfvec) =>
            {
                format!(
                    "The collection {name} is {}({}), and {} gives dense vectors of {}.",
                    column.kind.name(),
                    column.dimensions,
                    model.name,
                    model.dimensions
                )
            }
            None if unlabelled => {
                format!("The collection {name} does not say which model made its vectors.")
            }
            _ => return Ok(model),
        };
        let hint = "Embed the text yourself with that collection's model, and pass vector.";
        Err(Fault::InvalidArgument.error(detail, hint))
    }

    pub(crate) fn is_open(&self) -> bool {
        self.membership.as_deref() == Some("open")
    }

    pub(crate) fn metric(&self) -> Result<Metric> {
        let kind = self.column.kind;
        let choices = kind
            .metrics()
            .map(|(metric, name, _)| (*metric, format!("{}_{name}_ops", kind.name())));
        choose("/index/opclass", &self.index.opclass, choices.collect())
    }

    pub(crate) fn metric_for(&self, operator: &str) -> Result<Metric> {
        let choices =
            self.column.kind.metrics().map(|(metric, _, symbol)| (*metric, (*symbol).to_owned()));
        choose("/operator", operator, choices.collect())
    }

    fn resolve_writers(&mut self) -> Result<()> {
        if self.writers.len() > if self.is_open() { 0 } else { MAX_WRITERS } {
            let hint = format!("List at most {MAX_WRITERS}, and none when membership is open.");
            return Err(invalid(
                "/writers",
                format!("There are {} writers.", self.writers.len()),
                &hint,
            ));
        }
        for (at, writer) in self.writers.iter_mut().enumerate() {
            let address = AttributeType::Addr.parse(writer).map_err(|why| {
                invalid(&format!("/writers/{at}"), format!("The writer {why}."), "Correct it.")
            })?;
            *writer = address.bare().as_str().unwrap_or_default().to_owned();
        }
        Ok(())
    }
}

impl VectorType {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Vector => "vector",
            Self::Halfvec => "halfvec",
            Self::Bit => "bit",
            Self::Sparsevec => "sparsevec",
        }
    }

    pub(crate) const fn max_dimensions(self) -> i64 {
        match self {
            Self::Vector | Self::Halfvec => 16_000,
            Self::Bit => 64_000,
            Self::Sparsevec => 1_000_000_000,
        }
    }

    fn metrics(self) -> std::slice::Iter<'static, (Metric, &'static str, &'static str)> {
        if self == Self::Bit { METRICS[4..].iter() } else { METRICS[..4].iter() }
    }
}

impl IndexSpec {
    fn resolve(&mut self) -> Result<()> {
        one_of("/index/method", &self.method, &["hnsw", "none"])?;
        let IndexOptions { m, ef_construction } = self.with.unwrap_or_default();
        let m = ranged("/index/with/m", m, 2..=100, 16)? as i64;
        let ef =
            ranged("/index/with/ef_construction", ef_construction, 2 * m..=1000, 64.max(2 * m))?
                as i64;
        self.with = (self.method == "hnsw")
            .then_some(IndexOptions { m: Some(m), ef_construction: Some(ef) });
        Ok(())
    }
}

pub(crate) fn one_of(field: &str, given: &str, choices: &[&str]) -> Result<()> {
    choose(field, given, choices.iter().map(|choice| ((), (*choice).to_owned())).collect())
}

fn choose<T: Copy>(field: &str, given: &str, choices: Vec<(T, String)>) -> Result<T> {
    choices.iter().find(|(_, name)| name == given).map(|(value, _)| *value).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|(_, name)| name.as_str()).collect();
        let detail = format!("{} cannot be {} here.", field.trim_start_matches('/'), quoted(given));
        invalid(field, detail, &format!("Use one of: {}.", names.join(", ")))
    })
}

fn invalid(field: &str, detail: String, hint: &str) -> Error {
    Fault::InvalidArgument.at(field, detail, hint)
}
