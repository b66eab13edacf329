//! Items and profiles. No reply holds a value.

use serde::Deserialize;
use serde_json::{Value, json};
use sovr_core::Result;
use sovr_secrets::{Content, Item, Payload, Profile, Refusal};

use super::{Operator, ok};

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
    let mut data: Data = operator.body()?;
    let (label, content) = data.take_content()?;
    let label = label.ok_or_else(|| {
        Refusal::ValidationError.error("The item has no label.", "Give label, or payload.label.")
    })?;
    let added =
        operator.vault.add_items(data.profile_id.as_deref(), vec![(label, content, data.id)])?;
    Ok(json!({ "id": added.first().map(|item| &item.id) }))
}

pub(super) fn list(operator: Operator) -> Result<Value> {
    operator.page("items", operator.vault.items()?.iter().map(Item::to_wire))
}

pub(super) fn get(operator: Operator) -> Result<Value> {
    Ok(json!({ "item": operator.vault.item(&operator.id)?.to_wire() }))
}

pub(super) fn update(operator: Operator) -> Result<Value> {
    #[derive(Deserialize)]
    struct Update {
        data: Data,
    }
    let Update { mut data } = operator.body()?;
    let (label, content) = data.take_content()?;
    let item = operator.vault.update_item(&operator.id, label, &content, data.content_version)?;
    Ok(json!({ "ok": true, "contentVersion": item.content_version }))
}

pub(super) fn delete(operator: Operator) -> Result<Value> {
    operator.vault.remove_item(&operator.id).map(drop).map(ok)
}

pub(super) fn create_profile(operator: Operator) -> Result<Value> {
    #[derive(Deserialize)]
    struct NewProfile {
        name: String,
    }
    let NewProfile { name } = operator.body()?;
    Ok(json!({ "profile": operator.vault.add_profile(&name)?.to_wire() }))
}

pub(super) fn profiles(operator: Operator) -> Result<Value> {
    operator.page("profiles", operator.vault.profiles()?.iter().rev().map(Profile::to_wire))
}

pub(super) fn profile(operator: Operator) -> Result<Value> {
    Ok(json!({ "profile": operator.vault.profile(&operator.id)?.to_wire() }))
}

pub(super) fn delete_profile(operator: Operator) -> Result<Value> {
    operator.vault.remove_profile(&operator.id).map(ok)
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
            _ => Err(Refusal::ValidationError.error(
                "The content does not fit the storage mode.",
                "server_managed takes payload; zero_knowledge takes encryptedItemKey and ciphertext.",
            )),
        }
    }
}
