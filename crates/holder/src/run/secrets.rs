//! Which placeholders a run has.

use std::collections::BTreeSet;

use sovr_core::{Code, Error, Result};
use sovr_home::block_on;
use sovr_owner::secrets::imported::EnvFile;
use sovr_secrets::proxy::{Placeholders, Wanted};
use sovr_secrets::{DEFAULT_PROFILE, SERVER_PROFILES};

use super::Notice;
use super::keys::HolderLink;

/// A vault that is locked or frozen does not stop the client. A `profile` that is not there does.
/// `imported` are the profiles of the project's own files.
pub(super) fn placeholders_for_run(
    holder: &HolderLink,
    profile: Option<String>,
    (env_files, imported): (&[EnvFile], BTreeSet<String>),
    frozen: Option<Error>,
    notices: &mut Vec<Notice>,
) -> Result<Placeholders> {
    let labels = env_files.iter().flat_map(EnvFile::names).map(str::to_owned).collect();
    let wanted = Wanted { profile: profile.clone(), labels };
    let mut placeholders = match frozen.map_or_else(|| block_on(holder.placeholders(&wanted)), Err)
    {
        Err(error)
            if profile.is_none() || !matches!(error.code, Code::NotFound | Code::NotConfigured) =>
        {
            notices.push(Notice::NoSecrets(error));
            Placeholders::default()
        }
        found => found?,
    };
    if let Some(only) = &profile {
        placeholders
            .withdraw_grants(|it| it.profile == *only || it.profile.starts_with(SERVER_PROFILES));
    }
    // The environment must not give a project another key than its own `.env` file does.
    placeholders.all.retain(|it| !env_files.iter().any(|file| file.has_replaced(it)));
    placeholders.profile = profile.unwrap_or_else(|| match Vec::from_iter(&imported)[..] {
        [only] => only.clone(),
        _ if imported.is_empty() || imported.contains(DEFAULT_PROFILE) => {
            DEFAULT_PROFILE.to_owned()
        }
        _ => String::new(),
    });
    let (_, ambiguous) = placeholders.variables();
    notices.extend(
        (!ambiguous.is_empty()).then(|| Notice::Ambiguous(ambiguous.into_iter().collect())),
    );
    Ok(placeholders)
}
