//! The checks that ask nodes.

use futures_util::future::join_all;
use sovr_agent::is_in_use;
use sovr_core::Error;
use sovr_core::text::printable;
use sovr_home::IdentityDir;
use sovr_home::settings::WALLET_FILE;
use sovr_keys::{Keys, Phrase};
use sovr_wallet::{Probe, Wallet, WalletSettings, Wallets};

use super::Finding;
use crate::payments::OpenPayments;

/// A ledger that cannot be read has a finding of its own.
pub async fn payments(dir: &IdentityDir, keys: Option<&Keys>) -> Vec<Finding> {
    const CHECK: &str = "payments";
    let Ok(open) = OpenPayments::read(dir, keys).await else { return Vec::new() };
    let stuck = open.unresolved().filter_map(|payment| {
        let (id, what, why) = (payment.id, payment.transfer.summary(), &payment.obstacle()?.why);
        let message = printable(&format!("Payment {id} of {what} is stuck. {why}"), 2000);
        Some(Finding::problem(CHECK, Error::unavailable(message, payment.remedy()?)))
    });
    stuck.chain(open.warnings.iter().map(|warning| Finding::warning(CHECK, warning))).collect()
}

pub async fn chains(
    dir: &IdentityDir,
    settings: &WalletSettings,
    keys: Option<Keys>,
) -> Vec<Finding> {
    let has_keys = keys.is_some();
    // A probe tells a node nothing about the wallet, so throwaway keys can replace locked ones.
    let keys = keys.map_or_else(|| Keys::derive(&Phrase::generate()?), Ok);
    let wallets = match keys.and_then(|keys| Wallets::open(dir, &keys, settings)) {
        Ok(wallets) => wallets.all(),
        Err(error) => return vec![Finding::problem("settings", error)],
    };
    let probed = join_all(wallets.iter().map(|wallet| chain(dir, wallet.as_ref(), has_keys))).await;
    let probed: Vec<_> = probed.into_iter().flatten().collect();

    let mut warnings = settings.warnings();
    warnings.retain(|warning| probed.iter().all(|finding| finding.message != *warning));
    let mut findings: Vec<_> =
        warnings.into_iter().map(|warning| Finding::warning("settings", warning)).collect();
    findings.extend(shared_settings(dir));
    if findings.is_empty() {
        findings.push(Finding::ok("settings", "Valid."));
    }
    findings.extend(probed);
    findings
}

/// A shared file that cannot be read has a finding of its own.
fn shared_settings(dir: &IdentityDir) -> Option<Finding> {
    let conflicts = WalletSettings::conflicts(dir).ok().filter(|it| !it.is_empty())?;
    let (shared, own) = (dir.home().dir().file(WALLET_FILE), dir.file(WALLET_FILE));
    let message = format!(
        "{} is only for new identities, and this one keeps its own settings: {}.",
        shared.display(),
        printable(&conflicts.join("; "), 2000)
    );
    let hint = format!("To use them here, put them in {}.", own.display());
    Some(Finding::warning("settings", message).advise(hint))
}

async fn chain(dir: &IdentityDir, wallet: &dyn Wallet, has_keys: bool) -> Vec<Finding> {
    let (chain, network) = (wallet.network().asset, &wallet.network().name);
    let check = chain.0.name;
    if !is_in_use(dir, chain) {
        let message = format!("{network}; not checked, as neither policy nor settings name it.");
        return vec![Finding::ok(check, message)];
    }
    if let Some(signer) = wallet.external_signer().filter(|_| !has_keys) {
        let message = format!("{signer} was not checked, since that takes this identity's keys.");
        let hint = "Run this again with SOVR_PASSPHRASE set.";
        return vec![Finding::warning(check, message).advise(hint)];
    }

    let mut findings = Vec::new();
    for Probe { endpoint, outcome, warnings } in wallet.probe().await {
        let outcome = outcome.map(|()| format!("{network}, served by {endpoint}."));
        findings.push(Finding::of(check, outcome));
        findings.extend(warnings.into_iter().map(|warning| Finding::warning(check, warning)));
    }
    if findings.is_empty() {
        let message = format!("{network}, with no endpoint: it has an address, and cannot pay.");
        findings
            .push(Finding::warning(check, message).advise("Name an endpoint in sovr-wallet.json."));
    }
    findings
}
