//! What a collection is.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sovr_core::Result;
use sovr_core::text::quoted;
use sovr_index::Metric;
use utoipa::ToSchema;

use crate::attribute::check_name;
use crate::embed::Model;
use crate::error::{bad_attribute, inside, invalid, ranged};
use crate::{AttributeType, Fault, Ttl};

/// The expiry of an entity without a ttl: the largest integer that every JSON reader keeps exact.
pub(crate) const NEVER: u64 = (1 << 53) - 1;
const MAX_WRITERS: usize = 6500;
const MAX_LABEL_BYTES: usize = 128;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Definition {
    pub name: String,
    pub column: Column,
    pub index: IndexSpec,
    pub schema_tag: Option<String>,
    pub membership: Option<String>,
    #[serde(default)]
    pub writers: Vec<String>,
    /// Declared types, which apply to values that are given without one.
    #[serde(default)]
    pub attributes: BTreeMap<String, AttributeType>,
    pub default_ttl: Option<Ttl>,
    /// The embedding model. Text is embedded only by this one.
    pub model: Option<String>,
    #[serde(default, skip_serializing)]
    pub publish_manifest: bool,
    pub mode: Option<String>,
}

#[derive(
    Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, ToSchema, derive_more::Display,
)]
#[serde(deny_unknown_fields)]
// As pgvector writes the type, such as `halfvec(384)`.
#[display("{}({dimensions})", kind.name())]
pub struct Column {
    #[serde(rename = "type")]
    pub kind: VectorType,
    pub dimensions: i64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum VectorType {
    #[default]
    Vector,
    Halfvec,
    Bit,
    Sparsevec,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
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
        let index = IndexSpec { method: "hnsw".to_owned(), opclass, with: None };
        Self { name: name.to_owned(), column, index, ..Self::default() }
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
            let detail = format!("{} is not a collection name.", quoted(name));
            return Err(invalid("/name", detail, hint));
        }
        let Column { kind, dimensions } = self.column;
        ranged("/column/dimensions", Some(dimensions), 1..=kind.max_dimensions(), 0)?;
        self.metric()?;
        self.index.resolve()?;
        let tag = self.schema_tag.get_or_insert_with(|| format!("arkivector.v1.{name}"));
        for (field, label) in [("/schema_tag", Some(&*tag)), ("/model", self.model.as_ref())] {
            if label.is_some_and(|label| label.len() > MAX_LABEL_BYTES) {
                let detail = format!("It has more than {MAX_LABEL_BYTES} bytes.");
                return Err(invalid(field, detail, "Shorten it."));
            }
        }
        let membership = self.membership.get_or_insert_with(|| "creator".to_owned());
        one_of("/membership", membership, &["creator", "owner", "open"])?;
        one_of("/mode", self.mode.get_or_insert_with(|| "full".to_owned()), &["full", "lite"])?;
        if self.publish_manifest || self.mode.as_deref() == Some("lite") {
            let detail = "This server neither publishes manifests nor has lite mode.";
            return Err(Fault::NotImplemented.error(detail, "Leave them out."));
        }
        self.resolve_writers()?;
        for name in self.attributes.keys() {
            let refuse = |why| bad_attribute(name, format!("In attributes, {why}."), "Rename it.");
            check_name(name).map_err(refuse)?;
        }
        let expiry = self.default_ttl.map(|ttl| ttl.expiry(block));
        expiry.transpose().map_err(inside("/default_ttl"))?;
        Ok(self)
    }

    /// Returns the model if it may embed text here. `unlabelled` says that there are vectors
    /// of no recorded model.
    pub(crate) fn check_model(&self, model: Model, unlabelled: bool) -> Result<Model> {
        let Self { name, column, model: recorded, .. } = self;
        let Model { name: ours, dimensions } = &model;
        let is_dense = matches!(column.kind, VectorType::Vector | VectorType::Halfvec);
        let detail = match recorded {
            Some(theirs) if theirs != ours => {
                let theirs = quoted(theirs);
                format!(
                    "The collection {name} holds vectors of {theirs}, and text is embedded by {ours}."
                )
            }
            _ if !is_dense || column.dimensions != i64::from(*dimensions) => {
                format!(
                    "The collection {name} is {column}, and {ours} gives dense vectors of {dimensions}."
                )
            }
            None if unlabelled => {
                format!("The collection {name} does not say which model made its vectors.")
            }
            _ => return Ok(model),
        };
        let hint = "Embed the text yourself with that collection's model, and pass vector. A search \
            with mode keyword needs no model.";
        Err(Fault::InvalidArgument.error(detail, hint))
    }

    pub(crate) fn is_open(&self) -> bool {
        self.membership.as_deref() == Some("open")
    }

    pub(crate) fn metric(&self) -> Result<Metric> {
        let kind = self.column.kind;
        let opclass = |metric| format!("{}_{}_ops", kind.name(), spellings(metric).0);
        choose("/index/opclass", &self.index.opclass, kind.metrics(), opclass)
    }

    /// Without an operator, the index's own.
    pub(crate) fn metric_for(&self, operator: Option<&str>) -> Result<Metric> {
        let Some(operator) = operator else { return self.metric() };
        choose("/operator", operator, self.column.kind.metrics(), |it| spellings(it).1.to_owned())
    }

    fn resolve_writers(&mut self) -> Result<()> {
        if self.writers.len() > if self.is_open() { 0 } else { MAX_WRITERS } {
            let hint = format!("List at most {MAX_WRITERS}, and none when membership is open.");
            let detail = format!("There are {} writers.", self.writers.len());
            return Err(invalid("/writers", detail, hint));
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

    fn metrics(self) -> &'static [Metric] {
        use Metric::{Cosine, Hamming, InnerProduct, Jaccard, L1, L2};
        if self == Self::Bit { &[Hamming, Jaccard] } else { &[L2, InnerProduct, Cosine, L1] }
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
    choose(field, given, choices, str::to_owned).map(drop)
}

fn choose<T: Copy>(field: &str, given: &str, all: &[T], name: impl Fn(T) -> String) -> Result<T> {
    all.iter().copied().find(|choice| name(*choice) == given).ok_or_else(|| {
        let names: Vec<_> = all.iter().copied().map(&name).collect();
        let detail = format!("{} cannot be {} here.", field.trim_start_matches('/'), quoted(given));
        invalid(field, detail, format!("Use one of: {}.", names.join(", ")))
    })
}

/// A metric's name in an opclass, and its operator.
pub(crate) fn spellings(metric: Metric) -> (&'static str, &'static str) {
    match metric {
        Metric::L2 => ("l2", "<->"),
        Metric::InnerProduct => ("ip", "<#>"),
        Metric::Cosine => ("cosine", "<=>"),
        Metric::L1 => ("l1", "<+>"),
        Metric::Hamming => ("hamming", "<~>"),
        Metric::Jaccard => ("jaccard", "<%>"),
    }
}
