//! Replaces the driver in a build without the `postgres` feature. A home can still name a database,
//! and every use of it fails as if it were down. So the home never falls back to the old data in
//! its folder, and a freeze still stops this machine.

use sovr_core::{Code, Error, Result};

use super::{Cell, Schema};
use crate::store::StoreError;

#[derive(Debug, Clone, derive_more::Display)]
#[display("PostgreSQL")]
pub struct Postgres(());

/// There is never one, so the code that takes one compiles and cannot run.
pub enum Session {}

pub trait ToSql {}
impl<T> ToSql for T {}

pub fn has_password(url: &str) -> bool {
    url.contains("password=")
        || url.rsplit_once('@').is_some_and(|it| it.0.matches(':').count() > 1)
}

impl Postgres {
    pub fn new(_url: &str) -> Result<Self> {
        Ok(Self(()))
    }

    pub fn session<T>(&self, _: &Schema, _: impl FnOnce(&Session) -> Result<T>) -> Result<T> {
        Err(missing())
    }

    pub fn failure(&self, _: impl Into<StoreError>) -> Error {
        missing()
    }

    pub(crate) fn locked<T>(&self, _: impl FnOnce() -> Result<T>) -> Result<T> {
        Err(missing())
    }

    pub(crate) fn url_without_password(&self) -> Option<&str> {
        None
    }
}

impl Session {
    pub fn cells(&self, _: &str) -> Result<Vec<Vec<Cell>>> {
        match *self {}
    }

    pub fn column<T>(&self, _: &str, _: &[&(dyn ToSql + Sync)]) -> Result<Vec<T>> {
        match *self {}
    }

    pub fn pairs<A, B>(&self, _: &str, _: &[&(dyn ToSql + Sync)]) -> Result<Vec<(A, B)>> {
        match *self {}
    }

    pub fn execute(&self, _: &str, _: &[&(dyn ToSql + Sync)]) -> Result<u64> {
        match *self {}
    }

    pub fn transaction<T>(&self, _: impl FnOnce() -> Result<T>) -> Result<T> {
        match *self {}
    }
}

/// Not `NotConfigured`, which callers take to mean that the home has no vault.
fn missing() -> Error {
    Error { code: Code::Unavailable, ..Error::missing_feature("postgres", "this home's database") }
}
