//! When an identity was last restored. Each restore has the wallets look at the chain anew.

use serde::{Deserialize, Serialize};
use sovr_core::Result;
use sovr_home::{IdentityDir, files};

const FILE: &str = "restored.json";

#[derive(Serialize, Deserialize)]
struct Mark {
    at: i64,
}

/// For a restore into a folder that is older. Any other makes the folder.
pub fn note_restore(dir: &IdentityDir, at: i64) -> Result<()> {
    files::write_json(&dir.file(FILE), &Mark { at })
}

pub fn restored_at(dir: &IdentityDir) -> Result<Option<i64>> {
    let profile = dir.profile()?;
    if !profile.restored {
        return Ok(None);
    }
    let mark = files::read_json::<Mark>(&dir.file(FILE), "Run `sovr restore` again.")?;
    Ok(Some(mark.map_or(profile.created_at, |mark| mark.at)))
}
