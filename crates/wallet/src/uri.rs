//! Payment links: BIP 21 for Bitcoin, EIP-681 for USDC, and Monero's own.

use std::collections::BTreeMap;

use sovr_core::text::{one_of, quoted};
use sovr_core::{Amount, Asset, Error, Result, Unit};

use crate::registry::protocols;
use crate::{EvmToken, evm_address};

/// Suggestions of EIP-681's, which a wallet may pass over.
const GAS_KEYS: [&str; 3] = ["gas", "gaslimit", "gasprice"];

/// What a link asks for. Its address is not checked yet.
#[derive(Debug, PartialEq)]
pub struct Request {
    pub address: String,
    pub amount: Option<Amount>,
}

/// By lower-case key.
type Fields = BTreeMap<String, String>;
/// An error ends a sentence about the link.
type Parsed<T> = Result<T, String>;

impl Request {
    pub fn read(text: &str, chain: Asset, token: Option<EvmToken>) -> Result<Self> {
        let Some((scheme, rest)) = text.split_once(':') else {
            return Ok(Self { address: text.to_owned(), amount: None });
        };
        let schemes = protocols().iter().filter_map(|it| Some((it.link_scheme?, it.asset)));
        let schemes = BTreeMap::from_iter(schemes);
        let Some(meant) = schemes.get(scheme.to_ascii_lowercase().as_str()) else {
            let starts = one_of(schemes.keys().map(|scheme| format!("{scheme}:")));
            return Err(Error::invalid(
                format!("{} is neither an address nor a link that sovr can pay.", quoted(text)),
                format!("Give an address, or a link that starts with {starts}."),
            ));
        };
        if *meant != chain {
            return Err(Error::invalid(
                format!("The link {} is not for {chain}.", quoted(text)),
                format!("Pay it on {meant}."),
            ));
        }
        let rest = rest.strip_prefix("//").unwrap_or(rest);
        let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
        let request = fields(query).and_then(|fields| match token {
            Some(token) => Self::of_token(path, fields, token),
            None => Self::of_coin(path, &fields, chain),
        });
        request.map_err(|why| {
            let coin = chain.unit.ticker;
            let hint =
                format!("Ask the payee for another link, or for an address that takes {coin}.");
            Error::invalid(format!("The link {} {why}.", quoted(text)), hint)
        })
    }

    fn of_coin(address: &str, fields: &Fields, chain: Asset) -> Parsed<Self> {
        if address.is_empty() {
            return Err("names no address on the chain itself".to_owned());
        }
        // Without its payment id, the payee could not tell who has paid.
        let is_required = |key: &&String| key.starts_with("req-") || *key == "tx_payment_id";
        if let Some(key) = fields.keys().find(is_required) {
            return Err(format!("requires {}, which sovr does not support", quoted(key)));
        }
        let text = match (fields.get("amount"), fields.get("tx_amount")) {
            (Some(_), Some(_)) => return Err("has two amounts".to_owned()),
            (one, other) => one.or(other),
        };
        let unit = chain.unit;
        let amount = |text: &String| {
            let unfit =
                |_| format!("has {} in place of an amount of {}", quoted(text), unit.ticker);
            unit.parse_positive(text).map_err(unfit)
        };
        Ok(Self { address: address.to_owned(), amount: text.map(amount).transpose()? })
    }

    fn of_token(path: &str, mut fields: Fields, token: EvmToken) -> Parsed<Self> {
        let (target, function) = path.split_once('/').unwrap_or((path, ""));
        let (target, chain_id) =
            target.split_once('@').map_or((target, None), |(a, b)| (a, Some(b)));
        let has_prefix = target.get(..4).is_some_and(|start| start.eq_ignore_ascii_case("pay-"));
        let target = if has_prefix { &target[4..] } else { target };
        let value = fields.remove("value");
        if function.is_empty() || value.is_some_and(|value| whole_number(&value) != Some(0)) {
            return Err("asks for ETH, not for USDC".to_owned());
        }
        if function != "transfer" {
            return Err(format!("calls {}, which is not a transfer", quoted(function)));
        }
        if let Some(other) = chain_id.filter(|id| whole_number(id) != Some(token.chain_id)) {
            let (other, ours) = (quoted(other), token.chain_id);
            return Err(format!("is for chain {other}, and this wallet is on chain {ours}"));
        }
        if evm_address::parse(target) != Ok(token.contract) {
            return Err(format!("is for another token than this wallet's, {}", token.contract));
        }
        let address = fields.remove("address").ok_or("names no payee")?;
        let amount = |text: String| {
            let amount = whole_number(&text).filter(|amount| *amount > 0).map(Amount::from);
            amount.ok_or_else(|| format!("has {} in place of a count of base units", quoted(&text)))
        };
        let amount = fields.remove("uint256").map(amount).transpose()?;
        // Any other key is the type of a further argument, and so of another function.
        match fields.keys().find(|key| !GAS_KEYS.contains(&key.as_str())) {
            Some(key) => Err(format!("has the field {}, which a transfer has not", quoted(key))),
            None => Ok(Self { address, amount }),
        }
    }
}

fn fields(query: &str) -> Parsed<Fields> {
    // Only in a form is a plus a space.
    let (query, mut fields) = (query.replace('+', "%2B"), Fields::new());
    for (key, value) in url::form_urlencoded::parse(query.as_bytes()) {
        if fields.insert(key.to_ascii_lowercase(), value.into_owned()).is_some() {
            return Err(format!("has the field {} twice", quoted(&key)));
        }
    }
    Ok(fields)
}

/// `2014000`, `2.014e6`, or in hex as some wallets write it. Nothing is rounded.
fn whole_number(text: &str) -> Option<u64> {
    if let Some(digits) = text.strip_prefix("0x") {
        return u64::from_str_radix(digits, 16).ok();
    }
    let text = text.strip_prefix('+').unwrap_or(text);
    let (digits, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let decimals = exponent.parse::<u8>().ok()?.into();
    Unit::new("", decimals).parse(digits).and_then(Amount::to_u64).ok()
}

#[cfg(test)]
mod tests;
