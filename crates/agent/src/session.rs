use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use sovr_core::{Address, Result};
use sovr_gate::{Gate, Policy, Rail, SpendingKeys};
use sovr_home::{IdentityDir, hooks};
use sovr_keys::Keys;
use sovr_messaging::{Mailbox, Messenger, RelaySettings};
use sovr_wallet::{WalletSettings, Wallets};

use crate::purchases::PurchaseClient;
use crate::{ApprovalForms, check_message};

const RECONCILE_EVERY: Duration = Duration::from_secs(30);

/// An unlocked identity. Opening one starts nothing and asks no node.
pub struct Session {
    dir: IdentityDir,
    pub(crate) gate: Gate,
    pub(crate) keys: Keys,
    pub(crate) spending: SpendingKeys,
    pub(crate) settings: WalletSettings,
    pub(crate) wallets: Wallets,
    pub(crate) messenger: Arc<Messenger>,
    pub(crate) purchases: PurchaseClient,
    pub(crate) relay_warnings: Vec<String>,
    #[cfg(feature = "memory")]
    pub(crate) memory: std::sync::OnceLock<sovr_memory::Memory>,
}

/// Safe to share with anyone.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PublicProfile {
    pub address: Address,
    pub messaging_pubkey: String,
    pub name: String,
}

impl Session {
    pub const LINK_FORM: &str = "console-link";

    /// Fails on a malformed policy or wallet file, so that a mistake shows before money moves.
    pub fn open(dir: IdentityDir, spending: SpendingKeys) -> Result<Self> {
        let keys = spending.keys().clone();
        let settings = WalletSettings::load(&dir)?;
        let wallets = Wallets::open(&dir, &keys, &settings)?;
        let relays = RelaySettings::of(&dir)?;
        let relay_warnings = relays.warnings();
        let gate = Gate::new(dir.clone());
        gate.policy()?;
        let messenger =
            Messenger::new(Mailbox::new(gate.clone(), keys.clone(), check_message), relays);
        let inbox = messenger.clone();
        let wallets = wallets.with_receipts(Arc::new(move |label| {
            Ok(inbox.mailbox().labelled(label)?.map(|receipt| receipt.text))
        }));
        let purchases = PurchaseClient::new(&dir, &keys);
        Ok(Self {
            dir,
            gate,
            keys,
            spending,
            settings,
            wallets,
            messenger,
            purchases,
            relay_warnings,
            #[cfg(feature = "memory")]
            memory: Default::default(),
        })
    }

    pub(crate) fn check_settings(dir: &IdentityDir) -> Result<()> {
        WalletSettings::load(dir).and(Policy::load(dir)).and(RelaySettings::of(dir)).map(drop)
    }

    pub(crate) fn dir(&self) -> &IdentityDir {
        &self.dir
    }

    pub fn forms(&self) -> ApprovalForms {
        ApprovalForms(self.gate.clone())
    }

    pub async fn profile(&self) -> Result<PublicProfile> {
        Ok(PublicProfile {
            address: self.keys.address().clone(),
            messaging_pubkey: self.keys.messaging_pubkey().to_owned(),
            name: self.dir().profile()?.name,
        })
    }

    /// Shows `sovr console` that a link comes from a process which has this identity's keys.
    pub fn vouch_for_link(&self, request: &str, link: &str) -> Result<String> {
        sovr_keys::statement::sign(&self.keys, Self::LINK_FORM, &(request, link))
    }

    pub(crate) async fn sign_checkpoint(&self) -> Result<()> {
        let (dir, keys) = (self.dir.clone(), self.keys.clone());
        sovr_home::blocking(move || sovr_gate::audit::Checkpoint::sign(&dir, &keys)).await
    }

    /// Follows open payments and signs the audit log, until the session ends. The first round
    /// recovers whatever a crash left unfinished.
    pub(crate) async fn run_background_work(self: Arc<Self>) {
        let mut last_failure = None;
        loop {
            let mut failure = None;
            for wallet in self.wallets.all() {
                let rail: Arc<dyn Rail> = wallet;
                failure = failure.or(self.gate.reconcile(&rail, &self.spending).await.err());
            }
            failure = failure.or(self.sign_checkpoint().await.err());
            if let Some(error) = failure.as_ref().filter(|_| failure != last_failure) {
                tracing::warn!("Cannot follow up earlier payments, or sign the audit log. {error}");
            }
            last_failure = failure;
            self.follow_chains().await;
            hooks::rest(RECONCILE_EVERY).await;
        }
    }
}
