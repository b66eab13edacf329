//! The interface of collections in PostgreSQL. No home selects it yet.

use std::sync::Arc;

use alloy_primitives::B256;
use serde_json::value::RawValue;
use sovr_core::Result;
use sovr_home::Home;

use crate::api::*;
use crate::embed::Embedder;
use crate::include::Include;
use crate::query::Asked;
use crate::{Definition, Idempotency, Ttl};

pub(crate) enum Collections {}

impl Collections {
    pub fn of(_: &Home, _: &Arc<dyn Embedder>) -> Option<Self> {
        None
    }

    pub async fn upsert(
        &self,
        _: &str,
        _: Vec<EntityInput>,
        _: Option<Idempotency>,
    ) -> Result<Upserted> {
        match *self {}
    }

    pub async fn delete(&self, _: &str, _: &Selection, _: Option<Idempotency>) -> Result<Affected> {
        match *self {}
    }

    pub async fn extend(
        &self,
        _: &str,
        _: &Selection,
        _: Ttl,
        _: Option<Idempotency>,
    ) -> Result<Affected> {
        match *self {}
    }

    pub async fn get(&self, _: &str, _: &str, _: Include) -> Result<Found> {
        match *self {}
    }

    pub async fn scroll(
        &self,
        _: &str,
        _: (Option<&RawValue>, Option<&str>),
        _: Option<B256>,
        _: usize,
        _: Include,
    ) -> Result<Scrolled> {
        match *self {}
    }

    pub async fn count(&self, _: &str, _: (Option<&RawValue>, Option<&str>)) -> Result<Counted> {
        match *self {}
    }

    pub async fn check_model(&self, _: &str) -> Result<()> {
        match *self {}
    }

    pub async fn search(&self, _: &str, _: &Asked) -> Result<Searched> {
        match *self {}
    }

    pub async fn search_batch(&self, _: &str, _: &[Asked]) -> Result<SearchedBatch> {
        match *self {}
    }

    pub async fn list(&self) -> Result<Vec<Collection>> {
        match *self {}
    }

    pub async fn describe(&self, _: &str) -> Result<Collection> {
        match *self {}
    }

    pub async fn create(&self, _: Definition, _: Option<Idempotency>) -> Result<Collection> {
        match *self {}
    }

    pub async fn remove(&self, _: &str, _: Option<Idempotency>) -> Result<()> {
        match *self {}
    }

    pub async fn block(&self, _: &str) -> Result<u64> {
        match *self {}
    }
}
