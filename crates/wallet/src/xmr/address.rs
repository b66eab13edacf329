//! Addresses are derived and parsed here, never by the wallet, which would also look names up in DNS.

use monero_address::{AddressType, MoneroAddress};
use monero_ed25519::CompressedPoint;
use sovr_core::text::quoted;
use sovr_core::{Error, Result};
use sovr_keys::Keys;

use super::settings::XmrNetwork;

/// That of an integrated address.
const LONGEST: usize = 106;

/// The main address at index 0, and otherwise a subaddress.
pub fn derive(keys: &Keys, network: XmrNetwork, index: u32) -> Result<String> {
    let public = keys.monero_public_keys(index)?;
    let point = |bytes: [u8; 32]| {
        CompressedPoint::from(bytes).decompress().ok_or_else(|| Error::internal("not a point"))
    };
    let kind = if index == 0 { AddressType::Legacy } else { AddressType::Subaddress };
    Ok(MoneroAddress::new(network.0, kind, point(public.spend)?, point(public.view)?).to_string())
}

/// Whether it can be paid on the named network, or else on any.
pub fn is_valid(text: &str, network: Option<&str>) -> bool {
    let is_meant = |it: XmrNetwork| network.is_none_or(|name| name == it.name());
    XmrNetwork::ALL.into_iter().any(|it| is_meant(it) && parse(text, it).is_ok())
}

pub fn parse(text: &str, network: XmrNetwork) -> Result<String> {
    let address = Some(text.trim())
        .filter(|text| text.len() <= LONGEST && text.is_ascii())
        .and_then(|text| MoneroAddress::from_str_with_unchecked_network(text).ok())
        // The library's own extension, which Monero's wallet cannot pay.
        .filter(|address| !matches!(address.kind(), AddressType::Featured { .. }))
        .ok_or_else(|| {
            Error::invalid(
                format!("{} is not a Monero address, or its checksum is wrong.", quoted(text)),
                "Copy it again: it has 95 characters, or 106 if integrated. OpenAlias is not used.",
            )
        })?;
    if address.network() != network.0 {
        let (theirs, ours) = (XmrNetwork(address.network()).name(), network.name());
        return Err(Error::invalid(
            format!("That is a Monero {theirs} address, and this wallet is on {ours}."),
            format!("Ask the payee for an address on {ours}."),
        ));
    }
    Ok(address.to_string())
}

/// An address's public spend and view keys, in hex.
pub fn keys_of(address: &str) -> Option<String> {
    let address = MoneroAddress::from_str_with_unchecked_network(address).ok()?;
    let keys = [address.spend(), address.view()].map(|key| key.compress().to_bytes());
    Some(hex::encode(keys.concat()))
}

#[cfg(test)]
mod tests;
