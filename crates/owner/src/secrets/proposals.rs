//! The grants that sovr proposes for secrets with well-known names.

use serde::Serialize;
use sovr_core::Result;
use sovr_secrets::{Item, Target, VaultAdmin};

use super::services::Service;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Proposal {
    pub id: String,
    pub label: String,
    pub service: String,
    /// A line for each URL.
    pub grants: Vec<String>,
}

/// For those of `items` that have no URL grant yet, and whatever else their service needs.
pub fn propose(vault: &VaultAdmin, items: &[&Item]) -> Result<Vec<Proposal>> {
    let (services, grants) = (Service::all()?, vault.grants()?);
    let proposal = |item: &&Item| {
        let service = services.iter().find(|it| it.has_variable(&item.label))?;
        let target = Target::Item(item.id.clone());
        let is_granted = grants.iter().any(|it| {
            it.url_rule().is_some()
                && [&item.id, &item.profile_id].iter().any(|id| *id == it.target.id())
        });
        let works =
            service.grants().iter().all(|(spec, _)| vault.url_rule(spec, &target, false).is_ok());
        (works && !is_granted).then(|| Proposal {
            id: item.id.clone(),
            label: item.label.clone(),
            service: service.name.clone(),
            grants: service.summary(),
        })
    };
    Ok(items.iter().filter_map(proposal).collect())
}
