//! Replaces memory in a build without the `memory` feature: no collections, and no chain to follow.

use sovr_core::{Error, Result};
use sovr_home::Home;
use sovr_home::config::Config;

#[derive(Clone)]
pub struct MemoryService;

pub struct ArkivSettings;

impl MemoryService {
    pub fn open(_: &Home) -> Self {
        Self
    }

    pub fn with_arkiv(_: &Home, _: ArkivSettings) -> Self {
        Self
    }

    pub fn home(&self) -> &Self {
        self
    }

    pub fn chain_info(&self) -> Result<Option<()>> {
        Ok(None)
    }

    pub fn start_following(&self) -> Result<()> {
        Ok(())
    }

    pub async fn is_writable(&self) -> Result<bool> {
        Ok(false)
    }
}

impl ArkivSettings {
    pub fn read(config: &mut Config) -> Result<Self> {
        config.refuse_arkiv().map(|()| Self)
    }
}

pub async fn resync(_: &MemoryService) -> Result<()> {
    Err(Error::missing_feature("arkiv", "--resync"))
}
