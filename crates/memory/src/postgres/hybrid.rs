//! Search by words and vectors together. The database finds and measures the candidates, and
//! `ranking.rs` scores them.
//!
//! An entity's `terms` map each of its terms to its count, and `length` is its number of words.

use std::collections::HashMap;

use alloy_primitives::B256;
use serde_json::json;
use sovr_core::Result;
use sovr_home::postgres::tokio_postgres::Row;
use sovr_home::postgres::{Client, GenericClient};
use sovr_index::{LEAD_WEIGHT, Similarity, Vector};

use super::catalog::CollectionRow;
use super::condition::Bindings;
use super::connection::{Connection, cell};
use super::entities::slices;
use super::search::Task;
use super::wire::Wire;
use crate::include::Include;
use crate::ranking::{B, Fusion, K1, Keywords, TextQuery, Weights, depth};
use crate::store::Record;
use crate::words::Analyzer;

/// Entities of version 0.1 are given their terms this many at a time.
const INDEXING_BATCH: usize = 100;

impl Connection<Client> {
    /// Gives terms and times to the entities that were stored without them.
    pub async fn index_words(&mut self, collection: &CollectionRow) -> Result<()> {
        let (entities, columns) = (collection.entities(), collection.columns(Include::WHOLE));
        let lacking = format!("FROM {entities} e WHERE length IS NULL");
        while !self.query(&format!("SELECT 1 {lacking} LIMIT 1"), &[]).await?.is_empty() {
            let tx = self.begin().await?;
            tx.lock_collection(&collection.definition.name).await?;
            let rows = tx
                .query(&format!("SELECT {columns} {lacking} LIMIT {INDEXING_BATCH}"), &[])
                .await?;
            let all = rows.iter().map(|row| collection.stored(row)).collect::<Result<Vec<_>>>()?;
            tx.put_rows(collection, &all).await?;
            tx.commit().await?;
        }
        Ok(())
    }
}

impl<C: GenericClient> Connection<C> {
    /// The candidates and their scores, best first and then by key. `nearest` are those by vector.
    pub(super) async fn fused(
        &self,
        task: &Task<'_>,
        text: &TextQuery,
        nearest: Vec<B256>,
    ) -> Result<(Vec<(B256, f32)>, Weights)> {
        let (weights, mean_length) = self.weights(task, text).await?;
        let mut keywords = self.keywords(task, text, &weights, mean_length, &nearest).await?;
        let fusion = Fusion::new(text, &weights, keywords.values().copied());
        for key in nearest {
            keywords.entry(key).or_default();
        }
        let keys = Vec::from_iter(keywords.keys().copied());
        let similarities = match &text.embedding {
            Some(embedding) => self.similarities(task.collection, &embedding.vector, &keys).await?,
            None => HashMap::new(),
        };
        let mut ranked = Vec::from_iter(keywords.into_iter().map(|(key, words)| {
            let relevance = fusion.relevance(words, similarities.get(&key).copied());
            (key, fusion.shown(relevance + words.identifiers))
        }));
        ranked.sort_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0)));
        Ok((ranked, weights))
    }

    /// And the mean length of a document.
    async fn weights(&self, task: &Task<'_>, text: &TextQuery) -> Result<(Weights, f32)> {
        let entities = task.collection.entities();
        let select = format!(
            "SELECT count(*), coalesce(avg(length), 0)::real, ARRAY(
                SELECT (SELECT count(*) FROM {entities} WHERE terms ? term AND expires_at > $2)
                FROM unnest($1::text[]) WITH ORDINALITY wanted (term, place) ORDER BY place)
            FROM {entities} WHERE length >= 0 AND expires_at > $2"
        );
        let terms = Vec::from_iter(text.terms.iter().map(|term| term.text.as_str()));
        let rows = self.query(&select, &[&terms, &task.block.cast_signed()]).await?;
        let row = rows.first().ok_or_else(|| task.collection.damaged())?;
        let frequencies = cell::<Vec<i64>>(row, 2)?.into_iter().map(i64::unsigned_abs);
        Ok((Weights::new(text, cell::<i64>(row, 0)?.unsigned_abs(), frequencies), cell(row, 1)?))
    }

    /// Of the best by words, and of those of `nearest` that have any of them.
    async fn keywords(
        &self,
        task: &Task<'_>,
        text: &TextQuery,
        weights: &Weights,
        mean_length: f32,
        nearest: &[B256],
    ) -> Result<HashMap<B256, Keywords>> {
        let weighted = text.terms.iter().zip(&weights.terms).map(|(term, weight)| {
            json!({ "term": term.text, "bm25": weight.bm25, "identifiers": weight.identifiers })
        });
        let mut bindings = Bindings::default();
        let wanted = bindings.bind(Wire::jsonb(&weighted.collect()));
        let also = bindings.bind(Wire::jsonb(&nearest.iter().map(hex::encode).collect()));
        let select = format!(
            "WITH scored AS (
                SELECT key, sum(identifiers)::real AS identifiers, sum(bm25)::real AS matched,
                    sum(bm25 * uses * ({K1} + 1) / (uses + {K1} * (1 - {B} + {B} * length / {mean}::real)))::real AS bm25
                FROM jsonb_to_recordset({wanted}::jsonb) wanted (term text, bm25 real, identifiers real),
                LATERAL (SELECT key, length, (terms -> term)::real AS uses FROM {entities}
                    WHERE terms ? term AND {allowed} OFFSET 0) found
                GROUP BY key)
            (SELECT * FROM scored ORDER BY bm25 + 1000 * identifiers DESC, key LIMIT {depth}) UNION
            SELECT * FROM scored WHERE key IN (SELECT decode(jsonb_array_elements_text({also}::jsonb), 'hex'))",
            mean = mean_length.max(1.0),
            entities = task.collection.entities(),
            allowed = task.allowed(&mut bindings),
            depth = depth(task.query.offset + task.query.k),
        );
        let read = |row: &Row| {
            let keywords = Keywords {
                identifiers: cell(row, 1)?,
                matched: cell(row, 2)?,
                bm25: cell(row, 3)?,
            };
            Ok((task.collection.key(row)?, keywords))
        };
        self.query(&select, &bindings.params()).await?.iter().map(read).collect()
    }

    async fn similarities(
        &self,
        collection: &CollectionRow,
        query: &[f32],
        keys: &[B256],
    ) -> Result<HashMap<B256, Similarity>> {
        let lead = " + sum(embedding::vector) FILTER (WHERE position = 0)"
            .repeat(usize::from(LEAD_WEIGHT - 1));
        let select = format!(
            "SELECT key, min(embedding::vector <=> $1), (sum(embedding::vector){lead}) <=> $1
            FROM {} WHERE key = ANY($2) GROUP BY key",
            collection.passages()
        );
        let query = Wire::vector(&Vector::F32(query.to_vec()));
        // pgvector's distance from a zero vector is NaN.
        let cosine = |distance: f64| if distance.is_nan() { 0.0 } else { (1.0 - distance) as f32 };
        let read = |row: &Row| {
            let (best_passage, whole) = (cosine(cell(row, 1)?), cosine(cell(row, 2)?));
            Ok((collection.key(row)?, Similarity { best_passage, whole }))
        };
        self.query(&select, &[&query, &slices(keys)]).await?.iter().map(read).collect()
    }
}

/// The columns `terms` and `length` of each entity. Without a document, its length is -1.
pub(super) fn terms_and_lengths(all: Vec<(Record, Option<String>)>) -> (Vec<Wire>, Vec<i32>) {
    let mut analyzer = Analyzer::default();
    let columns = |(record, document): (Record, Option<String>)| {
        let mut counts = HashMap::<String, u32>::new();
        let mut count = |term: &str| *counts.entry(term.to_owned()).or_default() += 1;
        let length = document.map(|document| analyzer.entity(&record, &document, &mut count));
        (Wire::jsonb(&json!(counts)), length.map_or(-1, u32::cast_signed))
    };
    all.into_iter().map(columns).unzip()
}
