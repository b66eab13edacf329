//! The real values, for a command of the owner's.

use std::collections::BTreeMap;

use sovr_core::text::quoted;
use sovr_core::{Error, Result};
use sovr_keys::Zeroizing;
use sovr_secrets::{DEFAULT_PROFILE, OwnerVault, variable_of};

/// Linux starts no program with a longer variable.
const MAX_VARIABLE_BYTES: usize = (128 << 10) - 2;

#[derive(Default)]
pub struct Environment {
    pub variables: BTreeMap<String, Zeroizing<String>>,
    /// The labels of the items that no variable can or may hold.
    pub left_out: Vec<String>,
}

/// A variable for each text of each item in the profile, once the log has them.
pub fn environment(
    vault: &OwnerVault,
    profile: Option<&str>,
    program: &str,
) -> Result<Environment> {
    let (profiles, name) = (vault.profiles()?, profile.unwrap_or(DEFAULT_PROFILE));
    let (profile, mut items) = (vault.profile(name)?, vault.items()?);
    items.retain(|item| item.profile_id == profile.id);
    if items.is_empty() {
        let names = Vec::from_iter(profiles.iter().map(|it| quoted(&it.name))).join(", ");
        let hint = format!("Import some, or give --profile one of {names}.");
        return Err(Error::not_found(
            format!("The profile {} has no secrets.", quoted(name)),
            hint,
        ));
    }
    let mut environment = Environment::default();
    for (item, content) in
        vault.reveal_to(program, &Vec::from_iter(items.iter().map(|it| it.id.as_str())))?
    {
        let texts =
            Vec::from_iter(content.payload().into_iter().flat_map(|payload| payload.texts()));
        let mut is_whole = !texts.is_empty();
        for (field, value) in &texts {
            let fits = |name: &String| {
                !value.contains('\0') && name.len() + value.len() <= MAX_VARIABLE_BYTES
            };
            let Some(name) = variable_of(&item.label, field, texts.len()).filter(fits) else {
                is_whole = false;
                continue;
            };
            if environment
                .variables
                .insert(name.clone(), Zeroizing::new((*value).to_owned()))
                .is_some()
            {
                let message = format!("Two secrets of this profile would both be {name}.");
                return Err(Error::invalid(message, "Store one under another label."));
            }
        }
        environment.left_out.extend((!is_whole).then_some(item.label));
    }
    Ok(environment)
}
