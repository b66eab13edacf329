//! Whether the owner's relays can be reached, without keys and without leaving anything there.

use std::path::Path;

use futures_util::future::join_all;
use sovr_core::{Error, Result};
use sovr_home::files;

use super::dial::{NamedBy, dial};
use super::settings::{Place, RelaySettings};

impl RelaySettings {
    /// Tries each relay, side by side, and gives its name with what came of it.
    pub async fn probe(&self) -> Vec<(String, Result<()>)> {
        let probes = self.places.iter().map(|place| async move {
            match place {
                Place::Folder { name, path } => (name.clone(), is_usable(path)),
                Place::Server(url) => (url.to_string(), dial(url, NamedBy::Owner).await.map(drop)),
            }
        });
        join_all(probes).await
    }
}

/// A missing folder is made at its first use, so the nearest one that exists is judged.
fn is_usable(folder: &Path) -> Result<()> {
    let nearest = folder.ancestors().find(|path| path.exists()).unwrap_or(folder);
    let unusable = |error: Error| Error {
        hint: "Give SOVR_RELAY_URL a folder that this user can write to.".to_owned(),
        ..error
    };
    files::ensure_writable(nearest).map_err(unusable)
}
