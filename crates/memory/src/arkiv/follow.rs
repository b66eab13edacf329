//! Beginning to follow a collection, and waiting for its mirror.

use std::time::Duration;

use alloy_primitives::B256;
use sovr_core::text::quoted;
use sovr_core::{Error, Result};
use tokio::time::{Instant, sleep};

use super::follower::{Follower, read_member};
use super::membership::Membership;
use super::{Chain, manifest, not_on_chain};
use crate::api::{Collection, Follow};
use crate::problem::{block_late, inside, name_taken};
use crate::reads::as_key;
use crate::store::{Desk, Following, SyncState};
use crate::{Definition, Fault, Idempotency, Memory, PRIVATE_COLLECTION};

const MIRROR_POLL: Duration = Duration::from_millis(20);
/// How often a caller who waits has the follower ask the node.
const HURRY_INTERVAL: Duration = Duration::from_millis(250);

impl Memory {
    /// Sends nothing to the chain. The collection can be read once its bootstrap is done.
    pub async fn follow(
        &self,
        request: Follow,
        idempotency: Option<Idempotency>,
    ) -> Result<Collection> {
        let chain = self.0.chain()?;
        let (definition, manifest_key) = chain.definition_for(request).await?;
        let following = Following::new(chain.settings.arkiv.chain_id, manifest_key);
        let guard = self.guard();
        let followed = self.run(move |shared| {
            guard.write(&shared.store, |desk| {
                let add = || {
                    let name = &definition.name;
                    if name == PRIVATE_COLLECTION || desk.find_shelf(name)?.is_some() {
                        return Err(name_taken(name).into());
                    }
                    let mut shelf = desk.add_shelf(&definition)?;
                    (shelf.block, shelf.following) = (0, Some(following));
                    desk.save_shelf(&shelf)
                };
                desk.once(idempotency.as_ref(), add)?;
                shared.describe(desk, desk.shelf(&definition.name)?)
            })
        });
        followed.await.inspect(|_| self.hurry())
    }

    /// Keeps every mirror up to date from now on. Without a chain, it does nothing.
    pub fn start_following(&self) -> Result<()> {
        if self.chain_info()?.is_some() {
            self.0.chain()?.followers.start(self);
        }
        Ok(())
    }

    /// Has every mirror filled afresh.
    pub async fn resync(&self) -> Result<()> {
        self.0.chain()?;
        self.run(|shared| {
            shared.store.write(|desk| {
                for mut shelf in desk.followed()? {
                    desk.forget_history(&shelf)?;
                    shelf.set_state(SyncState::Init);
                    desk.save_shelf(&shelf)?;
                }
                Ok(())
            })
        })
        .await
    }

    pub async fn is_followed(&self, name: &str) -> Result<bool> {
        if self.0.postgres.is_some() {
            return Ok(false);
        }
        let name = name.to_owned();
        let look = move |desk: &Desk| Ok(desk.shelf(&name)?.following.is_some());
        self.run(move |shared| shared.store.read(look)).await
    }

    /// Brings one mirror up to the chain's present head.
    pub async fn catch_up(&self, name: &str) -> Result<()> {
        let mut follower = Follower::new(self.clone(), self.0.chain()?, name.to_owned());
        // In a task, so that a caller who leaves cannot free the lock in the middle of a commit.
        tokio::spawn(async move { follower.advance().await }).await.map_err(Error::internal)?
    }

    /// Waits until a mirror serves reads that reflect this block.
    pub(crate) async fn await_block(
        &self,
        name: &str,
        wanted: u64,
        deadline: Instant,
    ) -> Result<()> {
        let mut hurry_at = Instant::now();
        loop {
            let name = name.to_owned();
            let shelf = self.run(move |shared| shared.store.read(|desk| desk.shelf(&name))).await?;
            if shelf.block >= wanted && shelf.state().serves_reads() {
                return Ok(());
            }
            if Instant::now() >= deadline {
                return Err(block_late(wanted, shelf.block));
            }
            if Instant::now() >= hurry_at {
                self.start_following()?;
                self.hurry();
                hurry_at = Instant::now() + HURRY_INTERVAL;
            }
            sleep(MIRROR_POLL).await;
        }
    }

    /// Whether the node has this entity just as the mirror does.
    pub async fn verify(&self, name: String, reference: String) -> Result<bool> {
        if !self.is_followed(&name).await? {
            return Err(not_on_chain(&name));
        }
        let look = move |desk: &Desk| {
            let shelf = desk.served(&name)?;
            Ok((desk.referenced(&shelf, &reference)?, shelf.definition))
        };
        let (mirrored, definition) = self.run(move |shared| shared.store.read(look)).await?;
        let membership = Membership::of(&definition);
        let entity = self.0.chain()?.node.entity(mirrored.record.key).await?;
        let member = entity.filter(|entity| membership.admits(entity));
        Ok(member
            .is_some_and(|entity| read_member(&entity, definition.column).stored == Some(mirrored)))
    }

    fn hurry(&self) {
        if let Ok(chain) = self.0.chain() {
            chain.followers.hurry();
        }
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
                    Fault::InvalidArgument.at("/manifest_key", detail, "Give 0x and 64 hex digits.")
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
            _ => Err(Fault::InvalidArgument.at(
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
            return Err(Fault::InvalidArgument.at("/writers", "There are no writers.", hint));
        }
        Ok(definition)
    }
}
