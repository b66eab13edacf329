//! JSON Lines that import back to the same entities.

use std::collections::BTreeMap;

use serde::Serialize;
use sovr_core::{Error, Result};

use crate::api::{Entity, Scroll};
use crate::collection::NEVER;
use crate::{Memory, Scalar, Ttl};

const PAGE: i64 = 500;

#[derive(Serialize)]
struct Line {
    id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    document: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    vector_bytes: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    attributes: BTreeMap<String, Scalar>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ttl: Option<Ttl>,
}

impl Memory {
    /// Gives `write` each page of lines, and how many entities there have been so far.
    pub async fn export(
        &self,
        name: &str,
        mut write: impl FnMut(&str, usize) -> Result<()>,
    ) -> Result<usize> {
        let (mut cursor, mut done) = (None, 0);
        loop {
            let include = Some(["attributes", "document", "vector"].map(String::from).into());
            let request = Scroll { cursor, include, limit: Some(PAGE), ..Scroll::default() };
            let page = self.scroll(name.to_owned(), request).await?;
            done += page.entities.len();
            let line = |entity| serde_json::to_string(&Line::of(entity)).map(|json| json + "\n");
            let lines: Result<String, _> = page.entities.into_iter().map(line).collect();
            write(&lines.map_err(Error::internal)?, done)?;
            cursor = page.next_cursor;
            if cursor.is_none() {
                return Ok(done);
            }
        }
    }
}

impl Line {
    fn of(entity: Entity) -> Self {
        let expires_at_block = Some(entity.expires_at_block).filter(|end| *end != NEVER);
        Self {
            id: entity.id.unwrap_or_else(|| entity.key.trim_start_matches("0x").to_owned()),
            document: entity.document,
            // An embedded document has a vector for each passage, so it is embedded again.
            vector_bytes: entity.vector_bytes.filter(|_| !entity.embedded),
            attributes: entity.attributes.unwrap_or_default(),
            ttl: expires_at_block.map(|_| Ttl { expires_at_block, ..Ttl::default() }),
        }
    }
}
