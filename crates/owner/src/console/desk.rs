//! What the console reads, and what it keeps between requests.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use sovr_agent::PolicyStatus;
use sovr_core::text::printable;
use sovr_core::{Amount, DAY_MS, Id, Network, Result};
use sovr_gate::approval::{ApprovalView, Key, Unsealed};
use sovr_gate::ledger::Payment;
use sovr_gate::{Freeze, Gate};
use sovr_home::{COMMONS, Home, IdentityDir};
use sovr_keys::{Keys, Passphrase};
use sovr_wallet::WalletSettings;

use crate::status::Overview;
use crate::{Authority, custody};

pub(super) const CHART_DAYS: i64 = 14;
const PAYMENTS_SHOWN: usize = 20;
const BALANCES_KEPT: Duration = Duration::from_secs(10);
/// As long as a request lasts.
const UNSEALED_KEPT: Duration = Duration::from_secs(15 * 60);
const FAILURE_KEPT: Duration = Duration::from_secs(30);

/// Its methods block.
pub(super) struct Desk {
    pub home: Home,
    /// Each remembers how far it has read its ledger.
    gates: Mutex<HashMap<String, Gate>>,
    /// Of keystores in human custody that the owner has opened here.
    passphrases: Mutex<HashMap<String, Passphrase>>,
    /// Held while a keystore opens, which takes 128 MiB.
    opening: Mutex<()>,
    wallets: Mutex<HashMap<String, (Instant, Arc<Overview>)>>,
    /// By request, and until when, since the page asks far more often than a keystore can open.
    unsealed: Mutex<HashMap<Id, (Instant, Result<Unsealed>)>>,
}

/// All that takes neither keys nor a node.
pub(super) struct Agent {
    pub dir: IdentityDir,
    pub name: String,
    pub frozen: Option<Freeze>,
    pub books: Result<Books>,
}

pub(super) struct Books {
    pub status: PolicyStatus,
    /// For each network on which it may spend or lately did, the last days' spending, today last.
    pub days: Vec<(Network, Vec<Amount>)>,
    pub today: i64,
    pub payments: Vec<Payment>,
}

impl Desk {
    pub fn new(home: Home) -> Self {
        let (gates, passphrases, opening, wallets, unsealed) = Default::default();
        Self { home, gates, passphrases, opening, wallets, unsealed }
    }

    pub fn find(&self, selector: &str) -> Result<IdentityDir> {
        if selector == COMMONS { Ok(self.home.commons()) } else { self.home.find(Some(selector)) }
    }

    pub fn gate(&self, dir: &IdentityDir) -> Gate {
        let mut gates = held(&self.gates);
        gates.entry(dir.selector().to_owned()).or_insert_with(|| Gate::new(dir.clone())).clone()
    }

    pub fn agent(&self, dir: IdentityDir) -> Agent {
        let books = WalletSettings::load(&dir).and_then(|settings| {
            let mut networks = settings.networks();
            networks.retain(|network| sovr_agent::is_in_use(&dir, network.chain));
            self.gate(&dir).commit(|commit| {
                let (status, today) =
                    (PolicyStatus::read(commit, &networks)?, commit.now.wall / DAY_MS);
                let (policy, ledger, mut days) = (commit.policy()?, commit.ledger()?, Vec::new());
                for network in networks {
                    let spent = ledger.spent_by_day(&network, today + 1 - CHART_DAYS..today + 1)?;
                    let is_allowed = policy.caps(network.chain).missing_on(&network).is_none();
                    if is_allowed || spent.iter().any(|day| *day != Amount::ZERO) {
                        days.push((network, spent));
                    }
                }
                Ok(Books { status, days, today, payments: ledger.latest(PAYMENTS_SHOWN)? })
            })
        });
        Agent { name: name_of(&dir), frozen: Freeze::read(&dir), books, dir }
    }

    /// Addresses and balances, which may take a node's whole time limit.
    pub fn wallets(&self, dir: &IdentityDir) -> Arc<Overview> {
        let kept = held(&self.wallets).get(dir.selector()).cloned();
        if let Some((_, overview)) = kept.filter(|(read, _)| read.elapsed() < BALANCES_KEPT) {
            return overview;
        }
        let reading = Overview::read_with(dir, || self.keys(dir));
        let overview = Arc::new(tokio::runtime::Handle::current().block_on(reading));
        held(&self.wallets).insert(dir.selector().to_owned(), (Instant::now(), overview.clone()));
        overview
    }

    pub fn keys(&self, dir: &IdentityDir) -> Result<Keys> {
        let (_one_at_a_time, typed) =
            (held(&self.opening), held(&self.passphrases).get(dir.selector()).cloned());
        Keys::derive(&match typed {
            Some(passphrase) => dir.open_keystore(&passphrase)?,
            None => custody::open_unattended(dir)?.phrase,
        })
    }

    /// By the login's owner key, or else by the keystore. No lock may be held.
    pub fn unseal(&self, view: &mut ApprovalView, authority: &Authority) -> Result<()> {
        if !view.is_sealed() {
            return Ok(());
        }
        if let Some(key) = authority.key(&self.home)?.filter(|_| view.opens_with_owner_key()) {
            return view.unseal(Key::Owner(key)).map(drop);
        }
        held(&self.unsealed).retain(|_, (until, _)| Instant::now() < *until);
        if let Some((_, earlier)) = held(&self.unsealed).get(&view.id).cloned() {
            return view.unseal(Key::Earlier(&earlier?)).map(drop);
        }
        let keys = self.keys(&view.keystore(&self.home));
        let opened = keys.and_then(|keys| view.unseal(Key::Keystore(&keys)));
        let until = Instant::now() + if opened.is_ok() { UNSEALED_KEPT } else { FAILURE_KEPT };
        held(&self.unsealed).insert(view.id, (until, opened.clone()));
        opened.map(drop)
    }

    /// For this console alone. No server is unlocked.
    pub fn unlock(&self, dir: &IdentityDir, passphrase: Passphrase) -> Result<()> {
        let _one_at_a_time = held(&self.opening);
        dir.open_keystore(&passphrase)?;
        held(&self.passphrases).insert(dir.selector().to_owned(), passphrase);
        held(&self.wallets).remove(dir.selector());
        held(&self.unsealed).retain(|_, (_, opened)| opened.is_ok());
        Ok(())
    }

    pub fn lock(&self) {
        held(&self.passphrases).clear();
        held(&self.wallets).clear();
        held(&self.unsealed).clear();
    }
}

pub(super) fn name_of(dir: &IdentityDir) -> String {
    dir.profile().map_or_else(|_| dir.selector().to_owned(), |profile| printable(&profile.name, 64))
}

fn held<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
