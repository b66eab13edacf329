//! Items and profiles. No reply holds a value.

use serde::Deserialize;
use serde_json::{Value, json};
use sovr_core::Result;
use sovr_secrets::{Content, Payload, Profile, Refusal};
use sovr_server::abadge::{ORGANIZATION_ID, parse_body, time};

use super::Operator;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Data {
    #[serde(default)]
    storage_mode: StorageMode,
    id: Option<String>,
    label: Option<String>,
    profile_id: Option<String>,
    content_version: Option<u32>,
    payload: Option<Payload>,
    encrypted_item_key: Option<String>,
    ciphertext: Option<String>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum StorageMode {
    #[default]
    ServerManaged,
    ZeroKnowledge,
}

pub(super) fn create(operator: Operator) -> Result<Value> {
    let mut data: Data = parse_body(&operator.body)?;
    let (label, content) = data.take_content()?;
    let label = label.ok_or_else(|| {
        Refusal::ValidationError.error("The item has no label.", "Give label, or payload.label.")
    })?;
    let item = operator.vault.add_item(data.profile_id.as_deref(), label, &content, data.id)?;
    Ok(json!({ "id": item.id }))
}

pub(super) fn update(operator: Operator) -> Result<Value> {
    #[derive(Deserialize)]
    struct Update {
        data: Data,
    }
    let Update { mut data } = parse_body(&operator.body)?;
    let (label, content) = data.take_content()?;
    let item = operator.vault.update_item(&operator.id, label, &content, data.content_version)?;
    Ok(json!({ "ok": true, "contentVersion": item.content_version }))
}

pub(super) fn create_profile(operator: Operator) -> Result<Value> {
    #[derive(Deserialize)]
    struct NewProfile {
        name: String,
    }
    let NewProfile { name } = parse_body(&operator.body)?;
    Ok(json!({ "profile": profile_json(&operator.vault.add_profile(&name)?) }))
}

pub(super) fn profiles(operator: Operator) -> Result<Value> {
    operator.page("profiles", operator.vault.profiles()?.iter().rev().map(profile_json))
}

pub(super) fn profile(operator: Operator) -> Result<Value> {
    Ok(json!({ "profile": profile_json(&operator.vault.profile(&operator.id)?) }))
}

fn profile_json(profile: &Profile) -> Value {
    json!({
        "id": profile.id,
        "organizationId": ORGANIZATION_ID,
        "name": profile.name,
        "externalId": profile.name,
        "createdAt": time(profile.created_at),
    })
}

impl Data {
    /// With the label, if there is one.
    fn take_content(&mut self) -> Result<(Option<String>, Content)> {
        let (label, sealed) =
            (self.label.take(), (self.encrypted_item_key.take(), self.ciphertext.take()));
        match (self.storage_mode, self.payload.take(), sealed) {
            (StorageMode::ServerManaged, Some(payload), (None, None)) => {
                Ok((label.or_else(|| payload.label.clone()), Content::ServerManaged(payload)))
            }
            (StorageMode::ZeroKnowledge, None, (Some(encrypted_item_key), Some(ciphertext))) => {
                Ok((label, Content::ZeroKnowledge { encrypted_item_key, ciphertext }))
            }
            _ => Refusal::ValidationError.fail(
                "The content does not fit the storage mode.",
                "server_managed takes payload; zero_knowledge takes encryptedItemKey and ciphertext.",
            ),
        }
    }
}
