//! What the console reads, and what it keeps between requests.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use sovr_agent::PolicyStatus;
use sovr_core::text::printable;
use sovr_core::{Amount, DAY_MS, HOME_NAME, Id, Network, Result, lock};
use sovr_gate::approval::{ApprovalView, Key, Unsealed};
use sovr_gate::ledger::Payment;
use sovr_gate::{Freeze, Gate, SpendingKeys};
use sovr_home::{Authority, Home, IdentityDir, ScopeDir};
use sovr_keys::Passphrase;
use sovr_wallet::WalletSettings;

use crate::custody;
use crate::status::Overview;

pub(super) const CHART_DAYS: i64 = 14;
const PAYMENTS_SHOWN: usize = 20;
const BALANCES_KEPT: Duration = Duration::from_secs(10);
/// The lifetime of a request for approval.
const UNSEALED_KEPT: Duration = Duration::from_secs(15 * 60);
const FAILURE_KEPT: Duration = Duration::from_secs(30);

/// Reads the home for the pages, and caches what is slow to read. Its methods block.
pub(super) struct HomeReader {
    pub home: Home,
    /// Each remembers how far it has read its ledger.
    gates: Mutex<HashMap<String, Gate>>,
    /// Those of keystores in human custody that the owner has opened here.
    passphrases: Mutex<HashMap<String, Passphrase>>,
    /// The owner's, from a login. By default it opens the keystores too.
    owner_passphrase: Mutex<Option<Passphrase>>,
    /// Held while a keystore opens, which takes 128 MiB.
    opening: Mutex<()>,
    wallets: Mutex<HashMap<String, (Instant, Arc<Overview>)>>,
    /// By request, with its expiry: the page asks far more often than a keystore can be opened.
    unsealed: Mutex<HashMap<Id, (Instant, Result<Unsealed>)>>,
}

/// What can be shown of an identity without keys or a node.
pub(super) struct Agent {
    pub dir: IdentityDir,
    pub name: String,
    pub frozen: Option<Freeze>,
    pub spending: Result<Spending>,
}

pub(super) struct Spending {
    pub status: PolicyStatus,
    /// For each network on which it may spend or lately did, the last days' spending, today last.
    pub days: Vec<(Network, Vec<Amount>)>,
    pub today: i64,
    pub payments: Vec<Payment>,
}

impl HomeReader {
    pub fn new(home: Home) -> Self {
        let (gates, passphrases, owner_passphrase, opening, wallets, unsealed) = Default::default();
        Self { home, gates, passphrases, owner_passphrase, opening, wallets, unsealed }
    }

    pub fn find(&self, selector: &str) -> Result<ScopeDir> {
        match selector {
            HOME_NAME => Ok(self.home.dir()),
            _ => self.home.find(Some(selector)).map(ScopeDir::from),
        }
    }

    pub fn gate(&self, dir: &ScopeDir) -> Gate {
        let mut gates = lock(&self.gates);
        gates.entry(dir.selector().to_owned()).or_insert_with(|| Gate::new(dir.clone())).clone()
    }

    pub fn agent(&self, dir: IdentityDir) -> Agent {
        let spending = WalletSettings::load(&dir).and_then(|settings| {
            let mut networks = settings.networks();
            networks.retain(|network| sovr_agent::is_in_use(&dir, network.asset));
            self.gate(&dir).commit(|commit| {
                let (status, today) =
                    (PolicyStatus::read(commit, &networks)?, commit.now().wall / DAY_MS);
                let (policy, ledger, mut days) = (commit.policy()?, commit.ledger()?, Vec::new());
                for network in networks {
                    let spent = ledger.spent_by_day(&network, today + 1 - CHART_DAYS..today + 1)?;
                    let is_allowed = policy.caps(network.asset).missing_on(&network).is_none();
                    if is_allowed || spent.iter().any(|day| *day != Amount::ZERO) {
                        days.push((network, spent));
                    }
                }
                Ok(Spending { status, days, today, payments: ledger.latest(PAYMENTS_SHOWN)? })
            })
        });
        Agent { name: name_of(&dir), frozen: Freeze::read(&dir), spending, dir }
    }

    /// Addresses and balances, which may take a node's whole time limit.
    pub fn wallets(&self, dir: &IdentityDir) -> Arc<Overview> {
        let kept = lock(&self.wallets).get(dir.selector()).cloned();
        if let Some((_, overview)) = kept.filter(|(read, _)| read.elapsed() < BALANCES_KEPT) {
            return overview;
        }
        let reading = Overview::read_with(dir, || self.keys(dir));
        let overview = Arc::new(tokio::runtime::Handle::current().block_on(reading));
        lock(&self.wallets).insert(dir.selector().to_owned(), (Instant::now(), overview.clone()));
        overview
    }

    pub fn keys(&self, dir: &ScopeDir) -> Result<SpendingKeys> {
        let (_one_at_a_time, typed) =
            (lock(&self.opening), lock(&self.passphrases).get(dir.selector()).cloned());
        SpendingKeys::derive(&match typed {
            Some(passphrase) => dir.open_keystore(&passphrase)?,
            None => {
                custody::open_unattended(dir).map(|opened| opened.phrase).or_else(|refusal| {
                    let owners = lock(&self.owner_passphrase).clone();
                    owners.and_then(|owners| dir.open_keystore(&owners).ok()).ok_or(refusal)
                })?
            }
        })
    }

    pub fn note_login(&self, passphrase: Passphrase) {
        *lock(&self.owner_passphrase) = Some(passphrase).filter(|it| !it.expose().is_empty());
    }

    /// Decrypts a request with the login's owner key, or else the keystore. Hold no commit lock.
    pub fn unseal(&self, view: &mut ApprovalView, authority: &Authority) -> Result<()> {
        if !view.is_sealed() {
            return Ok(());
        }
        if let Some(key) = authority.key(&self.home)?.filter(|_| view.opens_with_owner_key()) {
            return view.unseal(Key::Owner(key)).map(drop);
        }
        lock(&self.unsealed).retain(|_, (until, _)| Instant::now() < *until);
        if let Some((_, earlier)) = lock(&self.unsealed).get(&view.id).cloned() {
            return view.unseal(Key::Earlier(&earlier?)).map(drop);
        }
        let keys = self.keys(&view.keystore(&self.home));
        let opened = keys.and_then(|keys| view.unseal(Key::Keystore(keys.keys())));
        let until = Instant::now() + if opened.is_ok() { UNSEALED_KEPT } else { FAILURE_KEPT };
        lock(&self.unsealed).insert(view.id, (until, opened.clone()));
        opened.map(drop)
    }

    /// Keeps the passphrase for this console alone. No server is unlocked.
    pub fn unlock(&self, dir: &ScopeDir, passphrase: Passphrase) -> Result<()> {
        let _one_at_a_time = lock(&self.opening);
        dir.open_keystore(&passphrase)?;
        lock(&self.passphrases).insert(dir.selector().to_owned(), passphrase);
        lock(&self.wallets).remove(dir.selector());
        lock(&self.unsealed).retain(|_, (_, opened)| opened.is_ok());
        Ok(())
    }

    pub fn lock(&self) {
        lock(&self.passphrases).clear();
        *lock(&self.owner_passphrase) = None;
        lock(&self.wallets).clear();
        lock(&self.unsealed).clear();
    }
}

pub(super) fn name_of(dir: &ScopeDir) -> String {
    dir.profile().map_or_else(|_| dir.selector().to_owned(), |profile| printable(&profile.name, 64))
}
