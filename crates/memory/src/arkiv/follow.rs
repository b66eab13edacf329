//! Beginning to follow a collection, and checking or refreshing its mirror.

use alloy_primitives::B256;
use sovr_core::text::quoted;
use sovr_core::{Error, Result};

use super::follower::{Follower, read_member};
use super::membership::Membership;
use super::{Arkiv, Chain, manifest, not_on_chain};
use crate::api::{Collection, Follow};
use crate::attribute::as_key;
use crate::backing::Storage;
use crate::error::{inside, invalid};
use crate::store::{CollectionRow, Following, StoreTx, SyncState};
use crate::{Definition, Fault};

impl Arkiv {
    /// Sends nothing to the chain. The collection can be read once its bootstrap is done.
    pub async fn follow(self, request: Follow) -> Result<Collection> {
        let Self { chain, call } = self;
        let (definition, manifest_key) = chain.definition_for(request).await?;
        let following =
            Some(Following { chain_id: chain.id(), manifest_key, ..Following::default() });
        let name = definition.name.clone();
        let add = move |tx: &StoreTx| {
            let added = tx.add_collection(&definition)?;
            tx.save_collection(&CollectionRow { block: 0, following, ..added })
        };
        chain.mirror.run(move |sqlite| call.write_once(&sqlite.store, add)).await?;
        chain.mirror.describe(name).await.inspect(|_| chain.wake_followers.send_replace(()))
    }

    /// Brings one mirror up to the chain's present head.
    pub async fn catch_up(self, name: &str) -> Result<()> {
        let mut follower = Follower::new(self.chain, name.to_owned());
        // In a task, so that a caller who leaves cannot free the lock in the middle of a commit.
        tokio::spawn(async move { follower.advance().await }).await.map_err(Error::internal)?
    }

    /// Whether the node has this entity just as the mirror does.
    pub async fn verify(self, name: String, reference: String) -> Result<bool> {
        if !self.chain.mirror.is_followed(&name).await? {
            return Err(not_on_chain(&name));
        }
        let look = move |tx: &StoreTx| {
            let collection = tx.readable(&name)?;
            Ok((tx.referenced(&collection, &reference)?, collection.definition))
        };
        let (mirrored, definition) = self.chain.mirror.read(look).await?;
        let entity = self.chain.node.entity(mirrored.record.key).await?;
        let member = entity.filter(|entity| Membership::of(&definition).admits(entity));
        Ok(member.and_then(|it| read_member(&it, definition.column).stored) == Some(mirrored))
    }

    pub(crate) async fn resync(self) -> Result<()> {
        let reset = |tx: &StoreTx| {
            for mut collection in tx.followed()? {
                tx.forget_history(&collection)?;
                if let Some(following) = &mut collection.following {
                    following.state = SyncState::Init;
                }
                tx.save_collection(&collection)?;
            }
            Ok(())
        };
        self.chain.mirror.run(move |sqlite| sqlite.store.write(reset)).await
    }
}

impl Chain {
    async fn definition_for(&self, request: Follow) -> Result<(Definition, Option<B256>)> {
        match request {
            Follow { definition: Some(mut definition), manifest_key: None, name: None } => {
                if definition.writers.is_empty() && !definition.is_open() {
                    definition.writers.extend(self.signer().map(|signer| signer.to_string()));
                }
                Ok((self.resolve(definition).await.map_err(inside("/definition"))?, None))
            }
            Follow { definition: None, manifest_key: Some(key), name } => {
                let key = as_key(&key).ok_or_else(|| {
                    let detail = format!("{} is not a key.", quoted(&key));
                    invalid("/manifest_key", detail, "Give 0x and 64 hex digits.")
                })?;
                let entity = self.node.entity(key).await?.ok_or_else(|| {
                    let detail = format!("The chain has no entity {key}.");
                    Fault::EntityNotFound.at("/manifest_key", detail, "It may have expired.")
                })?;
                // Its own name gives it its default tag, whatever it is called here.
                let published = self.resolve(manifest::definition(&entity)?).await?;
                let name = name.unwrap_or_else(|| published.name.clone());
                Ok((self.resolve(Definition { name, ..published }).await?, Some(key)))
            }
            _ => Err(invalid(
                "/definition",
                "It is unclear which collection is meant.",
                "Give a definition alone, or a manifest_key and perhaps a name.",
            )),
        }
    }

    async fn resolve(&self, definition: Definition) -> Result<Definition> {
        let block = match definition.default_ttl.and_then(|ttl| ttl.expires_at_block) {
            Some(_) => self.node.head().await?.number,
            None => 0,
        };
        let definition = definition.resolve(block)?;
        if definition.writers.is_empty() && !definition.is_open() {
            let hint = "List their addresses, make the membership open, or set ARKIV_PRIVATE_KEY.";
            return Err(invalid("/writers", "There are no writers.", hint));
        }
        Ok(definition)
    }
}
