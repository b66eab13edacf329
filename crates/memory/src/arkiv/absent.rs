//! Stands in for `arkiv.rs` in a build without the feature `arkiv`. Whatever needs the chain fails
//! with an error that names the feature, and mirrors that another build made stay as they are.

use std::sync::Arc;

use sovr_core::Result;
use sovr_home::Home;
use sovr_home::config::Config;

use crate::api::{ChainInfo, Collection, Follow, Prepare, Prepared, Submit, Submitted};
use crate::backing::Backing;
use crate::call::Call;
use crate::error::arkiv_not_built;
use crate::sqlite::Sqlite;

/// It has no values, so none of its methods can be called.
pub enum Arkiv {}

pub struct ArkivSettings;

/// Holds the home whose settings have not been checked yet.
#[derive(Default)]
pub(crate) struct LazyChain(Option<Home>);

impl ArkivSettings {
    pub fn read(config: &mut Config) -> Result<Self> {
        config.refuse_arkiv().map(|()| Self)
    }
}

impl LazyChain {
    pub fn new(home: &Home, _: &Sqlite, settings: Option<ArkivSettings>) -> Self {
        Self(settings.is_none().then(|| home.clone()))
    }

    pub fn open(&self, _: &Call) -> Result<Arkiv> {
        Err(arkiv_not_built())
    }

    pub fn info(&self) -> Result<Option<ChainInfo>> {
        Ok(None)
    }

    pub fn follow_now(&self) -> Result<()> {
        self.0.iter().try_for_each(|home| Config::load_own(home, ArkivSettings::read).map(drop))
    }
}

impl Arkiv {
    pub async fn follow(self, _: Follow) -> Result<Collection> {
        match self {}
    }

    pub async fn catch_up(self, _: &str) -> Result<()> {
        match self {}
    }

    pub async fn verify(self, _: String, _: String) -> Result<bool> {
        match self {}
    }

    pub async fn prepare(self, _: String, _: Prepare) -> Result<Prepared> {
        match self {}
    }

    pub async fn submit(self, _: String, _: Submit) -> Result<Submitted> {
        match self {}
    }

    pub(crate) async fn resync(self) -> Result<()> {
        match self {}
    }

    pub(crate) fn into_backing(self) -> Arc<dyn Backing> {
        match self {}
    }
}
