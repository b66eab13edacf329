//! Collections on the Arkiv chain. A follower mirrors each into SQLite, from which it is read like
//! any other.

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

use std::sync::{Arc, Once, OnceLock};

use alloy_primitives::Address;
use sovr_core::{Error, Result};
use sovr_gate::Gate;
use sovr_home::Home;
use sovr_home::config::Config;
use tokio::sync::watch;

use self::node::Node;
pub use self::settings::ArkivSettings;
use self::writer::Outbox;
use crate::Fault;
use crate::api::ChainInfo;
use crate::backing::Backing;
use crate::call::Call;
use crate::sqlite::Sqlite;

/// The chain, for one caller.
pub struct Arkiv {
    chain: Arc<Chain>,
    call: Call,
}

/// The home's chain, whose settings are read at its first use.
#[derive(Default)]
pub(crate) struct LazyChain {
    /// A private memory has none, and so can never reach the chain.
    home: Option<(Home, Sqlite)>,
    chain: OnceLock<Option<Arc<Chain>>>,
}

struct Chain {
    settings: ArkivSettings,
    node: Node,
    home: Home,
    mirror: Sqlite,
    followers_started: Once,
    /// Cuts every follower's pause short.
    wake_followers: watch::Sender<()>,
    gate: Gate,
    outbox: Outbox,
}

impl Arkiv {
    pub(crate) fn into_backing(self) -> Arc<dyn Backing> {
        Arc::new(self)
    }
}

impl LazyChain {
    pub fn new(home: &Home, mirror: &Sqlite, settings: Option<ArkivSettings>) -> Self {
        let chain = settings.map(|settings| Chain::new(home, mirror, settings).into());
        Self { home: Some((home.clone(), mirror.clone())), chain: chain.unwrap_or_default() }
    }

    pub fn open(&self, call: &Call) -> Result<Arkiv> {
        if self.home.as_ref().is_some_and(|(home, _)| home.database().is_some()) {
            let detail = "A server on PostgreSQL has no collections on Arkiv.";
            return Err(Fault::NotImplemented.error(detail, "Use a server without --database-url."));
        }
        Ok(Arkiv { chain: self.get()?.ok_or_else(no_chain)?.clone(), call: call.clone() })
    }

    pub fn info(&self) -> Result<Option<ChainInfo>> {
        let info = |chain: &Arc<Chain>| ChainInfo { chain_id: chain.id(), signer: chain.signer() };
        Ok(self.get()?.map(info))
    }

    pub fn follow_now(&self) -> Result<()> {
        self.get()?.into_iter().for_each(Chain::follow_now);
        Ok(())
    }

    fn get(&self) -> Result<Option<&Arc<Chain>>> {
        if let (None, Some((home, mirror))) = (self.chain.get(), &self.home) {
            let settings = Config::load_own(home, ArkivSettings::read)?;
            self.chain.get_or_init(|| Chain::new(home, mirror, settings));
        }
        Ok(self.chain.get().and_then(Option::as_ref))
    }
}

impl Chain {
    /// `None` unless the owner has set up a chain, and the home is in files.
    fn new(home: &Home, mirror: &Sqlite, settings: ArkivSettings) -> Option<Arc<Self>> {
        (settings.uses_chain && home.database().is_none()).then(|| {
            Arc::new(Self {
                node: Node::new(&settings.arkiv),
                settings,
                home: home.clone(),
                mirror: mirror.clone(),
                followers_started: Once::new(),
                wake_followers: watch::Sender::new(()),
                gate: Gate::new(home.dir()),
                outbox: Outbox::at(home.root().join("store/arkiv-outbox.db")),
            })
        })
    }

    fn id(&self) -> u64 {
        self.settings.arkiv.chain_id
    }

    fn signer(&self) -> Option<Address> {
        self.settings.private_key.as_ref().map(|key| sovr_evm::address_of(&key.public_key()))
    }

    /// Starts the followers if they do not run yet, and has each ask the node at once.
    fn follow_now(self: &Arc<Self>) {
        self.followers_started.call_once(|| {
            tokio::spawn(follower::supervise(self.clone()));
            tokio::spawn(writer::watch_outbox(self.clone()));
        });
        self.wake_followers.send_replace(());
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
