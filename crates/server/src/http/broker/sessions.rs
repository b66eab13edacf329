//! From a key to a session. These routes are open to anyone, and take no bearer.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{Path, State};
use serde::Deserialize;
use serde_json::json;
use sovr_home::clock;
use sovr_secrets::wire::{parse_body, time};
use sovr_secrets::{AgentPublicKey, Proof};

use super::{Reply, Shared, in_vault};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Enrolment {
    bootstrap_token: String,
    public_key: String,
}

pub(super) async fn enroll(State(shared): State<Arc<Shared>>, body: Bytes) -> Reply {
    let Enrolment { bootstrap_token, public_key } = parse_body(&body)?;
    let key = AgentPublicKey::parse(&public_key)?;
    in_vault(&shared, move |vault| {
        let agent = vault.enroll(&bootstrap_token, key)?;
        Ok(json!({ "agent": agent.to_wire(), "enrolledAt": time(clock::now().wall) }))
    })
    .await
}

pub(super) async fn challenge(State(shared): State<Arc<Shared>>, Path(id): Path<String>) -> Reply {
    in_vault(&shared, move |vault| {
        let challenge = vault.challenge(&id)?;
        Ok(json!({
            "agentId": id,
            "challengeId": challenge.id,
            "challenge": challenge.text,
            "expiresAt": time(challenge.expires_at),
        }))
    })
    .await
}

pub(super) async fn exchange(
    State(shared): State<Arc<Shared>>,
    Path(id): Path<String>,
    body: Bytes,
) -> Reply {
    let proof: Proof = parse_body(&body)?;
    in_vault(&shared, move |vault| {
        let token = vault.exchange(&id, &proof)?;
        let session = json!({ "token": token.text.as_str(), "expiresAt": time(token.expires_at) });
        Ok(json!({ "agentId": id, "session": session }))
    })
    .await
}

/// The one route here that needs a session: `agent` is whose it is.
pub(super) async fn revoke(shared: &Shared, agent: String, token: String) -> Reply {
    in_vault(shared, move |vault| {
        vault.revoke_session(&token, Some(&agent)).map(|()| json!({ "ok": true }))
    })
    .await
}
