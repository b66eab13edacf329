//! `sovr_identity_status`, which answers in every state and reports trouble as warnings.

use std::collections::BTreeMap;

use serde::Serialize;
use sovr_core::{Address, Error, Network, Result};
use sovr_gate::Freeze;
use sovr_gate::policy::Mode;
use sovr_home::{Home, IdentityDir, Profile};
use sovr_keys::Custody;
use sovr_messaging::RelayStatus;
use sovr_wallet::WalletKey;

use crate::wallets::NO_BACKUP;
use crate::{ClientUser, Protection, Session};

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    unlocked: bool,
    /// The identity that this server holds, locked or not.
    address: Option<Address>,
    name: Option<String>,
    custody: Option<Custody>,
    auto_unlock: Option<bool>,
    autonomy_mode: Option<Mode>,
    frozen: bool,
    freeze_reason: Option<String>,
    frozen_identities: Vec<Address>,
    relay: Option<RelayReport>,
    identities: Vec<Listed>,
    policy: Option<serde_json::Value>,
    networks: BTreeMap<WalletKey, String>,
    protection: Protection,
    protection_note: &'static str,
    warnings: Vec<String>,
}

#[derive(Debug, Serialize)]
struct RelayReport {
    /// Whether any is.
    connected: bool,
    relays: Vec<RelayStatus>,
    /// Why messages wait.
    waiting: Vec<String>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct Listed {
    address: Address,
    name: Option<String>,
    custody: Option<Custody>,
    auto_unlock: bool,
    frozen: bool,
}

impl Status {
    pub(crate) fn read(
        home: &Home,
        held: Option<&IdentityDir>,
        session: Option<&Session>,
        unlock_failure: Option<&Error>,
        caller: ClientUser,
    ) -> Result<Self> {
        let protection = Protection::of(home, caller);
        let mut status = Self {
            protection,
            protection_note: protection.note(),
            unlocked: session.is_some(),
            ..Self::default()
        };
        status.warnings.extend(unlock_failure.map(Error::to_string));
        let networks = session.map(|session| session.settings.networks()).unwrap_or_default();

        for dir in home.identities()? {
            let profile =
                dir.profile().map_err(|error| status.warnings.push(error.to_string())).ok();
            let freeze = Freeze::read(&dir);
            if held.is_some_and(|held| held.address() == dir.address()) {
                status.address = Some(dir.address().clone());
                status.frozen = freeze.is_some();
                status.freeze_reason = freeze.as_ref().map(|freeze| freeze.reason.clone());
                if let Some(profile) = &profile {
                    status.name = Some(profile.name.clone());
                    status.custody = Some(profile.custody);
                    status.auto_unlock = Some(profile.auto_unlock);
                    status.warnings.extend(Self::key_warnings(profile, &networks));
                }
            }
            status.frozen_identities.extend(freeze.as_ref().map(|_| dir.address().clone()));
            status.identities.push(Listed {
                address: dir.address().clone(),
                custody: profile.as_ref().map(|profile| profile.custody),
                auto_unlock: profile.as_ref().is_some_and(|profile| profile.auto_unlock),
                name: profile.map(|profile| profile.name),
                frozen: freeze.is_some(),
            });
        }
        if let Some(session) = session {
            match session.gate.policy() {
                Ok(policy) => {
                    status.autonomy_mode = Some(policy.mode);
                    let mut report = policy.report();
                    if caller == ClientUser::Jailed {
                        report["approvalPrompt"] = false.into();
                    }
                    status.policy = Some(report);
                    status.warnings.extend(sovr_wallet::policy_warnings(&policy, &networks));
                }
                Err(error) => status.warnings.push(error.to_string()),
            }
            status.warnings.extend(session.settings.warnings());
            status.warnings.extend(session.relay_warnings.iter().cloned());
            let relays = session.messenger.relay_status();
            status.relay = Some(RelayReport {
                connected: relays.iter().any(|relay| relay.connected),
                relays,
                waiting: session.messenger.delays(),
            });
            status.networks =
                networks.iter().map(|it| (WalletKey::of(it, &networks), it.name.clone())).collect();
        }
        Ok(status)
    }

    /// What puts this identity's keys at risk.
    pub fn key_warnings(profile: &Profile, networks: &[Network]) -> Vec<String> {
        let mut warnings = Vec::new();
        if profile.passphrase_seen_by_model {
            warnings.push(
                "The passphrase has passed through a model, and may be in a transcript. The owner \
                 should change it with `sovr passwd`."
                    .to_owned(),
            );
        }
        if !profile.backed_up && networks.iter().any(|network| network.mainnet) {
            warnings.push(NO_BACKUP.to_owned());
        }
        warnings
    }
}
