//! Text with gaps for secret values.

use serde::{Deserialize, Serialize};
use sovr_core::Result;
use sovr_core::text::quoted;
use sovr_keys::Zeroizing;

use crate::invalid;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Template(Vec<Piece>);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Piece {
    Text(String),
    Value(ValueRef),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ValueRef {
    /// The granted value, `{}`.
    Own,
    /// Of the granted item.
    Field(String),
    /// Another item, by its id.
    Item(String),
}

/// What a name in braces stands for.
pub(crate) type Names<'a> = &'a dyn Fn(&str) -> Option<ValueRef>;

impl Template {
    /// `{}` is `own`. Braces around anything but a name stand for themselves.
    pub fn parse(mut rest: &str, own: &ValueRef, names: Names) -> Result<Self> {
        let (mut pieces, mut text) = (Vec::new(), String::new());
        while let Some((before, inside)) = rest.split_once('{') {
            text.push_str(before);
            let is_name =
                |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
            let Some((name, after)) = inside.split_once('}').filter(|(name, _)| is_name(name))
            else {
                text.push('{');
                rest = inside;
                continue;
            };
            let value = if name.is_empty() { Some(own.clone()) } else { names(name) };
            let value = value.ok_or_else(|| {
                let message = format!(
                    "{} is no field of this secret, nor another secret beside it.",
                    quoted(name)
                );
                invalid(message, "Write {} for the secret itself, or store the other one first.")
            })?;
            pieces.extend([Piece::Text(std::mem::take(&mut text)), Piece::Value(value)]);
            rest = after;
        }
        pieces.push(Piece::Text(text + rest));
        Ok(Self::of(pieces))
    }

    pub fn around(before: &str, value: &ValueRef, after: &str) -> Self {
        Self::of(vec![
            Piece::Text(before.into()),
            Piece::Value(value.clone()),
            Piece::Text(after.into()),
        ])
    }

    pub fn values(&self) -> impl Iterator<Item = &ValueRef> {
        self.0.iter().filter_map(|piece| if let Piece::Value(it) = piece { Some(it) } else { None })
    }

    pub fn render<'a, E>(
        &self,
        text_of: impl Fn(&ValueRef) -> Result<&'a str, E>,
    ) -> Result<Zeroizing<String>, E> {
        let texts = self.0.iter().map(|piece| match piece {
            Piece::Text(text) => Ok(text.as_str()),
            Piece::Value(value) => text_of(value),
        });
        Ok(Zeroizing::new(texts.collect::<Result<Vec<_>, E>>()?.concat()))
    }

    fn of(mut pieces: Vec<Piece>) -> Self {
        pieces.retain(|piece| !matches!(piece, Piece::Text(text) if text.is_empty()));
        Self(pieces)
    }
}

impl From<ValueRef> for Template {
    fn from(value: ValueRef) -> Self {
        Self(vec![Piece::Value(value)])
    }
}
