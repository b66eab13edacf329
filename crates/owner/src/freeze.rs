//! Freezing and unfreezing an identity or the home.

use serde::Serialize;
use sovr_agent::api_key_store::KEYS_FILE;
use sovr_core::{Error, Result, Scope};
use sovr_gate::approval::{Approval, Subject};
use sovr_gate::audit::Event;
use sovr_gate::ledger::Receipt;
use sovr_gate::{FREEZE_FILE, Freeze, Gate};
use sovr_home::{Authority, Home, ScopeDir, files};

/// How far a freeze got. Its steps can fail one by one, and the owner must learn which held.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FreezeReport {
    /// Or `@home`.
    pub address: String,
    pub frozen: bool,
    pub wiped: bool,
    /// Whether the owner has ever seen the recovery words.
    pub backed_up: bool,
    /// Signed, and not yet confirmed.
    pub beyond_recall: Vec<Receipt>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Error>,
}

/// Whether a server may be writing collections here, even if the home has no identity or vault.
pub fn is_served(home: &Home) -> bool {
    ["store", KEYS_FILE].iter().any(|name| home.root().join(name).exists())
}

pub fn freeze(dir: &ScopeDir, reason: &str) -> FreezeReport {
    let (beyond_recall, error) = match Gate::new(dir.clone()).freeze(reason) {
        Ok(payments) => (payments, None),
        Err(error) => (Vec::new(), Some(error)),
    };
    let error = error.or(void_secret_approvals_elsewhere(dir).err());
    FreezeReport {
        address: dir.selector().to_owned(),
        frozen: matches!(Freeze::find(dir), Ok(Some(_))),
        wiped: false,
        backed_up: dir.profile().is_ok_and(|profile| profile.backed_up),
        beyond_recall,
        error,
    }
}

/// An identity's approvals for secrets are at its own gate, and a keypair agent's at the home's, so
/// a freeze must void some at other gates too. If one gate fails, the others are still done.
fn void_secret_approvals_elsewhere(frozen: &ScopeDir) -> Result<()> {
    let home = frozen.home();
    let others = match frozen.scope() {
        Scope::Home => home.identities()?.into_iter().map(ScopeDir::from).collect(),
        Scope::Identity(_) => vec![home.dir()],
    };
    let is_stopped = |approval: &Approval| {
        matches!(&approval.subject, Subject::Secret { secret }
            if frozen.is_home() || secret.acts_as.as_ref() == frozen.scope().address())
    };
    let mut outcome =
        if frozen.is_home() { sovr_secrets::remove_shared_answers(home) } else { Ok(()) };
    for dir in others {
        outcome = outcome.and(Gate::new(dir).commit(|commit| commit.void_approvals_of(is_stopped)));
    }
    outcome
}

impl FreezeReport {
    /// Deletes the keystore, once that is on record.
    pub fn wipe(&mut self, dir: &ScopeDir) {
        let outcome = Gate::new(dir.clone()).commit(|commit| {
            commit.audit(Event::new("owner.wipe").with("backedUp", self.backed_up))?;
            dir.wipe_keystore()
        });
        self.wiped = outcome.is_ok();
        self.error = outcome.err().or(self.error.take());
    }
}

/// Ends a freeze, and says whether there was one. Either way, denials are counted afresh.
pub fn unfreeze(dir: &ScopeDir, authority: &Authority) -> Result<bool> {
    let key = authority.key(dir.home())?;
    if Freeze::find(dir)?.is_some() {
        void_secret_approvals_elsewhere(dir)?;
    }
    Gate::new(dir.clone()).commit(|commit| {
        let was_frozen = Freeze::find(dir)?.is_some();
        commit.audit(Event::new("owner.unfreeze").with("wasFrozen", was_frozen))?;
        commit.forget_denials()?;
        if was_frozen {
            // A sentinel that was made by hand, or just before a crash, has voided nothing.
            commit.void_approvals_everywhere()?;
            key.into_iter().try_for_each(|key| Freeze::issue_run_token(dir, key))?;
            dir.remove(FREEZE_FILE)?;
            // With a database, this machine may have a sentinel of its own too.
            files::remove(&dir.file(FREEZE_FILE))?;
        }
        Ok(was_frozen)
    })
}
