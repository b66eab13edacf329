//! Adding keypair agents, and the files that hold their keys.

use std::path::{Path, PathBuf};

use sovr_agent::api_key_store::ApiKeyStore;
use sovr_core::{Error, Result};
use sovr_home::{Home, files};
use sovr_secrets::{AgentKey, AgentPublicKey, KeypairAgent, OwnerVault, Token, VaultAdmin};
use sovr_server::api_keys::{ApiScope, Rights};

use crate::api_keys;

const KEYS: &str = "agents";

/// Gives a bootstrap token if the agent has no key yet. From now on `sovr serve` lets no stranger in.
pub fn add(home: &Home, vault: &OwnerVault, agent: &KeypairAgent) -> Result<Option<Token>> {
    api_keys::require(home)?;
    vault.add_agent(agent)
}

/// Says what its sessions may do at `POST /mcp`, and as whom.
pub fn entitle(
    home: &Home,
    agent: &mut KeypairAgent,
    scopes: Vec<ApiScope>,
    identity: Option<&str>,
) -> Result<()> {
    if scopes.contains(&ApiScope::Operator) {
        return Err(Error::invalid(
            "An agent cannot be the operator, since it could grant itself anything.",
            "Make a key for that: `sovr key add NAME --scopes operator`.",
        ));
    }
    // An agent's secrets are granted to the agent, so they alone need no identity.
    let others = scopes.iter().copied().filter(|scope| *scope != ApiScope::Secrets).collect();
    agent.identity =
        Rights::new(&ApiKeyStore::new(home), &agent.id, others, identity, false)?.identity;
    let held = ApiScope::ALL.into_iter().filter(|scope| scopes.contains(scope));
    agent.scopes = held.map(|scope| scope.name().to_owned()).collect();
    Ok(())
}

/// Gives the path of the new key's private half, which is kept only if the agent is.
pub fn add_with_new_key(
    home: &Home,
    vault: &OwnerVault,
    agent: &mut KeypairAgent,
) -> Result<PathBuf> {
    let (key, path) = (AgentKey::generate()?, key_path(home, &agent.id));
    files::create_dir(&home.root().join(KEYS))?;
    files::replace(&path, key.to_json().as_bytes())?;
    agent.public_key = Some(key.public());
    add(home, vault, agent).or_else(|error| files::remove(&path).and(Err(error)))?;
    Ok(path)
}

pub fn read_public_key(path: &Path) -> Result<AgentPublicKey> {
    let missing =
        || Error::invalid(format!("There is no file {}.", path.display()), "Check its path.");
    AgentPublicKey::parse(&files::read_text(path)?.ok_or_else(missing)?)
}

/// Its sessions and grants end, and its key file goes if it is still in the home.
pub fn revoke(home: &Home, vault: &VaultAdmin, id: &str) -> Result<()> {
    let id = vault.agent(id)?.id;
    vault.revoke_agent(&id)?;
    files::remove(&key_path(home, &id)).map(drop)
}

fn key_path(home: &Home, id: &str) -> PathBuf {
    home.root().join(KEYS).join(format!("{id}.ed25519.jwk"))
}
