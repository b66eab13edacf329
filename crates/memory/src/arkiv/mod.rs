//! Collections on the Arkiv chain. A follower mirrors each into the local store, from which it is
//! read like any other.

mod abi;
mod follow;
mod follower;
mod layout;
mod manifest;
mod membership;
mod node;
mod settings;
#[cfg(test)]
mod vectors;
mod writer;

use std::sync::{Arc, OnceLock};

use alloy_primitives::Address;
use sovr_core::{Error, Result};
use sovr_home::Home;

use self::follower::Followers;
use self::node::Node;
pub use self::settings::{ServerSettings, Settings};
use self::writer::Books;
pub use self::writer::{Prepare, Prepared, Submit, Submitted};
use crate::memory::Shared;
use crate::store::Desk;
use crate::{Fault, Memory};

/// A memory's way to the chain. The settings are read at its first use.
#[derive(Default)]
pub(crate) struct Link {
    /// A private memory has none, and so can never reach the chain.
    home: Option<Home>,
    chain: OnceLock<Option<Arc<Chain>>>,
}

pub(crate) struct Chain {
    pub settings: Settings,
    pub node: Node,
    pub home: Home,
    followers: Followers,
    books: Books,
}

/// The chain that a server is set up for.
pub struct ChainInfo {
    pub chain_id: u64,
    pub signer: Option<Address>,
}

impl Link {
    pub fn of(home: &Home) -> Self {
        Self { home: Some(home.clone()), chain: OnceLock::new() }
    }

    fn chain(&self) -> Result<Option<Arc<Chain>>> {
        match (self.chain.get(), &self.home) {
            (Some(chain), _) => Ok(chain.clone()),
            (None, Some(home)) => Ok(self.configure(Settings::load(home, None)?)),
            (None, None) => Ok(None),
        }
    }

    fn configure(&self, settings: Settings) -> Option<Arc<Chain>> {
        let home = self.home.clone().filter(|_| settings.uses_chain);
        let connect = |home| {
            let (node, followers) = (Node::new(&settings.arkiv), Followers::default());
            Arc::new(Chain { settings, node, books: Books::of(&home), home, followers })
        };
        self.chain.get_or_init(|| home.map(connect)).clone()
    }
}

impl Chain {
    pub fn signer(&self) -> Option<Address> {
        self.settings.private_key.as_ref().map(sovr_evm::address_of)
    }
}

impl Memory {
    /// Before its first use, and in place of the home's own settings.
    pub fn configure(&self, settings: Settings) {
        self.0.arkiv.configure(settings);
    }

    /// `None` if no collection can be on a chain here.
    pub fn chain_info(&self) -> Result<Option<ChainInfo>> {
        let chain = self.0.arkiv.chain()?.filter(|_| self.0.postgres.is_none());
        Ok(chain.map(|chain| ChainInfo {
            chain_id: chain.settings.arkiv.chain_id,
            signer: chain.signer(),
        }))
    }

    pub fn require_chain(&self) -> Result<()> {
        self.0.chain().map(drop)
    }

    /// False where there is a chain, but neither a signer nor a local collection.
    pub async fn is_writable(&self) -> Result<bool> {
        if self.chain_info()?.is_none_or(|chain| chain.signer.is_some()) {
            return Ok(true);
        }
        let any_local = |desk: &Desk| Ok(desk.names()?.len() > desk.followed()?.len());
        self.run(move |shared| shared.store.read(any_local)).await
    }
}

impl Shared {
    pub fn chain(&self) -> Result<Arc<Chain>> {
        if self.postgres.is_some() {
            let detail = "A server on PostgreSQL has no collections on Arkiv.";
            return Err(Fault::NotImplemented.error(detail, "Use a server without --database-url."));
        }
        self.arkiv.chain()?.ok_or_else(no_chain)
    }
}

fn no_chain() -> Error {
    Fault::NotImplemented.error(
        "This needs the Arkiv chain, and none is set up.",
        "The owner can set ARKIVECTOR_ARKIV_RPC_URLS, or arkiv.rpc_urls in sovr-arkiv.toml.",
    )
}

fn not_on_chain(name: &str) -> Error {
    let detail = format!("This needs a chain, and the collection {name} is local.");
    Fault::NotImplemented.error(detail, "Use it on a collection that is on Arkiv.")
}
