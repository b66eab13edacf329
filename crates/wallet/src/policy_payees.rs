//! Entries of `spending.payees` that no payment can match. The gate cannot tell, since only the
//! chains know their addresses.

use sovr_core::text::quoted;
use sovr_core::{Address, Asset, Network};
use sovr_gate::Policy;

use crate::registry::protocols;

/// [`Policy::warnings`], after those of [`unmatchable_payees`].
pub fn policy_warnings(policy: &Policy, networks: &[Network]) -> Vec<String> {
    [unmatchable_payees(policy, networks), policy.warnings(networks)].concat()
}

/// A warning for each. On a chain that `networks` lacks, an address of any network passes.
pub fn unmatchable_payees(policy: &Policy, networks: &[Network]) -> Vec<String> {
    let mut warnings = Vec::new();
    for (chain, caps) in &policy.spending {
        let network = networks.iter().find(|it| it.asset == *chain).map(|it| it.name.as_str());
        let place = network.map_or(chain.to_string(), |name| format!("{chain} {name}"));
        let entries = caps.payees.iter().flatten();
        warnings.extend(entries.filter(|entry| !can_match(entry, *chain, network)).map(|entry| {
            format!(
                "spending.payees.{chain} has {}, which can never match. Replace it with an \
                 address on {place}, or with the secret1 address of an issuer of invoices.",
                quoted(entry)
            )
        }));
    }
    warnings
}

fn can_match(entry: &str, chain: Asset, network: Option<&str>) -> bool {
    let issuer = entry.to_ascii_lowercase().parse::<Address>();
    let protocol = protocols().iter().find(|protocol| protocol.asset == chain);
    issuer.is_ok_and(|issuer| issuer.as_str().eq_ignore_ascii_case(entry))
        || protocol.is_some_and(|protocol| (protocol.is_address)(entry, network))
}
