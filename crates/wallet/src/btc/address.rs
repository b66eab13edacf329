//! What can be paid, and how much: checks that need no node.

use bitcoin::AddressType::{P2pkh, P2sh, P2tr, P2wpkh, P2wsh};
use bitcoin::{Address, TxOut};
use sovr_core::text::quoted;
use sovr_core::{Amount, Error, Result};

use super::label;
use super::settings::BtcNetwork;

/// Whether it can be paid on the named network, or else on any.
pub fn is_valid(text: &str, network: Option<&str>) -> bool {
    let is_meant = |it: BtcNetwork| network.is_none_or(|name| name == it.name);
    BtcNetwork::ALL.into_iter().any(|it| is_meant(it) && parse(text, it).is_ok())
}

pub fn parse(text: &str, network: BtcNetwork) -> Result<Address> {
    let refuse = |why: &str| {
        let start = match network.params {
            bitcoin::Network::Bitcoin => "bc1",
            bitcoin::Network::Regtest => "bcrt1",
            _ => "tb1",
        };
        Error::invalid(
            format!("{} is not an address to pay on btc {}: {why}.", quoted(text), network.name),
            format!("Give the whole address and nothing else. Most here start with {start}."),
        )
    };
    let address = text.trim().parse::<Address<_>>();
    let address = address.map_err(|_| refuse("its characters or its checksum are wrong"))?;
    let address = address.require_network(network.params);
    let address = address.map_err(|_| refuse("it belongs to another network"))?;
    match address.address_type() {
        Some(P2pkh | P2sh | P2wpkh | P2wsh | P2tr) => Ok(address),
        _ => Err(refuse("anyone could take coins sent to an address of this kind")),
    }
}

/// An output that nodes will relay.
pub fn output(to: &str, amount: Amount, network: BtcNetwork) -> Result<TxOut> {
    let script_pubkey = parse(to, network)?.script_pubkey();
    let (value, least) =
        (bitcoin::Amount::from_sat(amount.to_u64()?), script_pubkey.minimal_non_dust());
    if value < least {
        return Err(Error::invalid(
            format!("{} is dust, which Bitcoin nodes do not relay.", label(value)),
            format!("Send at least {} to this address.", label(least)),
        ));
    }
    if value > bitcoin::Amount::MAX_MONEY {
        return Err(Error::invalid(
            format!("{} is more than will ever exist.", label(value)),
            "Give the amount in BTC, not in satoshis.",
        ));
    }
    Ok(TxOut { value, script_pubkey })
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::{PAYEE, network};
    use super::*;

    #[test]
    fn an_address_has_one_spelling() {
        let shouted = format!(" {}\n", PAYEE.to_uppercase());
        assert_eq!(parse(&shouted, network("regtest")).unwrap().to_string(), PAYEE);
    }

    #[test]
    fn refusals_name_the_cause() {
        for (text, cause) in [
            (PAYEE, "another network"),
            ("bc1qcr8te4kr609gcawutmrza0j4xv80jy8z306fyv", "checksum"),
            ("", "characters"),
            ("bc1zw508d6qejxtdg4y5r3zarvaryvaxxpcs", "anyone could take"),
        ] {
            let error = parse(text, network("mainnet")).unwrap_err();
            assert!(error.message.contains(cause), "{error}");
        }
    }

    #[test]
    fn dust_depends_on_the_kind_of_address() {
        let passes = |to, sats| output(to, Amount(sats), network("regtest")).is_ok();
        let legacy = "mipcBbFg9gMiCh81Kj8tqqdgoZub1ZJRfn";
        assert_eq!(
            [293, 294, u64::MAX.into(), (1 << 64) + 294].map(|sats| passes(PAYEE, sats)),
            [false, true, false, false]
        );
        assert_eq!([545, 546].map(|sats| passes(legacy, sats)), [false, true]);
    }
}
