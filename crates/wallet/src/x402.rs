//! What a seller asks for in a 402 answer, and the header that pays it: x402 versions 2 and 1.
//! There is no I/O here. An error is a sentence for the agent.

use std::collections::BTreeMap;

use alloy_primitives::{Address, B256};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use serde_json::{Value, json};
use sovr_core::Amount;
use sovr_core::text::quoted;

use crate::usdc::address;

pub const DEMAND_HEADER: &str = "payment-required";
/// Version 2's, and version 1's.
pub const PAYMENT_HEADERS: [&str; 2] = ["PAYMENT-SIGNATURE", "X-PAYMENT"];
const SETTLEMENT_HEADERS: [&str; 2] = ["payment-response", "x-payment-response"];
/// What is sent back must fit a header.
const MAX_ECHO_BYTES: usize = 4096;
const DEFAULT_SECONDS: u64 = 60;
/// Version 1 has names where version 2 has chain ids.
const NETWORK_NAMES: [(&str, u64); 8] = [
    ("base", 8453),
    ("base-sepolia", 84532),
    ("ethereum", 1),
    ("sepolia", 11_155_111),
    ("polygon", 137),
    ("polygon-amoy", 80002),
    ("avalanche", 43114),
    ("avalanche-fuji", 43113),
];

#[derive(Debug, Deserialize)]
pub struct Demand {
    #[serde(rename = "x402Version")]
    version: u64,
    #[serde(default)]
    resource: Value,
    accepts: Vec<Value>,
    /// Why the seller refused a payment, in its own words.
    #[serde(default)]
    error: Value,
}

/// One way to pay, on our network and in our token.
#[derive(Debug, Clone)]
pub struct Offer {
    pub to: Address,
    pub amount: Amount,
    pub(crate) seconds: u64,
    /// The name and version under which the token checks signatures.
    pub(crate) domain: (String, String),
    header_name: &'static str,
    /// The payment, less its signature.
    envelope: Value,
}

/// For `fuzz/`: as a header, as a header's content, and as a body.
#[cfg(fuzzing)]
pub fn fuzz_offer(text: &str) {
    let encoded = BASE64_STANDARD.encode(text);
    for demand in [Some(text), Some(&encoded), None].map(|header| Demand::read(header, text)) {
        let _ = demand.and_then(|demand| demand.cheapest(84532, Address::repeat_byte(0x11)));
    }
}

impl Demand {
    pub fn read(header: Option<&str>, body: &str) -> Result<Self, String> {
        let demand: Self = match header {
            Some(header) => {
                decoded(header).ok_or("The seller's PAYMENT-REQUIRED header is broken.")?
            }
            None => {
                serde_json::from_str(body).map_err(|_| "This 402 answer holds no x402 offer.")?
            }
        };
        match demand.version {
            1 | 2 => Ok(demand),
            other => Err(format!("The seller speaks x402 version {other}, and sovr 1 and 2.")),
        }
    }

    pub fn complaint(&self) -> Option<String> {
        self.error.as_str().map(quoted)
    }

    pub(crate) fn cheapest(&self, chain_id: u64, token: Address) -> Result<Offer, String> {
        let offers = self.accepts.iter().map(|entry| self.offer(entry, chain_id, token));
        let cheapest = offers.clone().flatten().min_by_key(|offer| offer.amount);
        cheapest.ok_or_else(|| {
            let faults = Vec::from_iter(offers.filter_map(Result::err).take(3));
            match faults.is_empty() {
                true => "The seller offers no way to pay.".to_owned(),
                false => format!("No offer can be paid: one {}.", faults.join("; one ")),
            }
        })
    }

    fn offer(&self, entry: &Value, chain_id: u64, token: Address) -> Result<Offer, String> {
        let text = |pointer| entry.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
        let (scheme, network, asset) = (text("/scheme"), text("/network"), text("/asset"));
        if network != format!("eip155:{chain_id}") && !NETWORK_NAMES.contains(&(network, chain_id))
        {
            return Err(format!("is on the network {}, not eip155:{chain_id}", quoted(network)));
        }
        if !asset.eq_ignore_ascii_case(&token.to_string()) {
            return Err(format!("is in the token {}, not {token}", quoted(asset)));
        }
        if scheme != "exact" {
            return Err(format!("has the scheme {}, not exact", quoted(scheme)));
        }
        if let method @ [_, ..] = text("/extra/assetTransferMethod").as_bytes()
            && method != b"eip3009"
        {
            return Err("is not paid by an EIP-3009 authorization".to_owned());
        }
        let asked = text(if self.version == 1 { "/maxAmountRequired" } else { "/amount" });
        let amount = asked.parse().ok().filter(|units| *units > 0 && !asked.starts_with('+'));
        let amount = amount.ok_or_else(|| {
            format!("has the amount {}, which is no possible price", quoted(asked))
        })?;
        let to = address::parse(text("/payTo")).map_err(|why| format!("has a payTo that {why}"))?;
        let domain = (text("/extra/name").to_owned(), text("/extra/version").to_owned());
        if domain.0.is_empty() || domain.1.is_empty() {
            return Err("lacks the token's name or version".to_owned());
        }
        let fits = |part: &Value| part.to_string().len() <= MAX_ECHO_BYTES;
        if self.version == 2 && !fits(entry) {
            return Err(format!("has over {MAX_ECHO_BYTES} bytes"));
        }
        let (header_name, mut envelope) = match self.version {
            1 => (
                PAYMENT_HEADERS[1],
                json!({ "x402Version": 1, "scheme": scheme, "network": network }),
            ),
            _ => (PAYMENT_HEADERS[0], json!({ "x402Version": 2, "accepted": entry })),
        };
        if self.version == 2 && self.resource.is_object() && fits(&self.resource) {
            envelope["resource"] = self.resource.clone();
        }
        let seconds = entry["maxTimeoutSeconds"].as_u64().unwrap_or(DEFAULT_SECONDS);
        Ok(Offer { to, amount: Amount(amount), seconds, domain, header_name, envelope })
    }
}

impl Offer {
    pub(crate) fn header(&self, payload: &Value) -> (String, String) {
        let mut payment = self.envelope.clone();
        payment["payload"] = payload.clone();
        (self.header_name.to_owned(), BASE64_STANDARD.encode(payment.to_string()))
    }
}

/// The transaction in which a seller says that it was paid.
pub fn settlement(headers: &BTreeMap<String, String>) -> Option<String> {
    #[derive(Deserialize)]
    struct Settled {
        transaction: B256,
    }
    let header = SETTLEMENT_HEADERS.iter().find_map(|name| headers.get(*name))?;
    decoded(header).map(|Settled { transaction }| transaction.to_string())
}

fn decoded<T: serde::de::DeserializeOwned>(header: &str) -> Option<T> {
    serde_json::from_slice(&BASE64_STANDARD.decode(header).ok()?).ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const TOKEN: Address = Address::repeat_byte(0xab);

    fn entry(changes: &[(&str, Value)]) -> Value {
        let mut entry = json!({
            "scheme": "exact", "network": "eip155:8453", "amount": "10", "asset": TOKEN,
            "payTo": Address::repeat_byte(1), "extra": { "name": "USD Coin", "version": "2" },
        });
        changes.iter().for_each(|(key, value)| entry[key] = value.clone());
        entry
    }

    fn choose(entries: &[Value]) -> Result<Offer, String> {
        let header =
            BASE64_STANDARD.encode(json!({ "x402Version": 2, "accepts": entries }).to_string());
        Demand::read(Some(&header), "")?.cheapest(8453, TOKEN)
    }

    #[test]
    fn the_cheapest_payable_offer_wins() {
        let foreign = entry(&[("amount", json!("1")), ("network", json!("eip155:1"))]);
        let offers = [foreign, entry(&[]), entry(&[("amount", json!("9"))]), json!(7)];
        assert_eq!(choose(&offers).unwrap().amount, Amount(9));
    }

    #[test]
    fn each_fault_of_an_offer_is_named() {
        for (key, value, named) in [
            ("network", json!("base-sepolia"), "network"),
            ("asset", json!(Address::repeat_byte(2)), "token"),
            ("scheme", json!("upto"), "scheme"),
            ("amount", json!("-1"), "price"),
            ("amount", json!("0"), "price"),
            ("amount", json!("0.5"), "price"),
            ("amount", json!("9".repeat(40)), "price"),
            ("payTo", json!(Address::ZERO), "payTo"),
            ("extra", json!({ "assetTransferMethod": "permit2" }), "EIP-3009"),
            ("extra", json!(null), "name"),
            ("padding", json!("x".repeat(5000)), "bytes"),
        ] {
            assert!(choose(&[entry(&[(key, value)])]).unwrap_err().contains(named), "{key}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn an_amount_is_taken_only_as_plain_digits(text in "[-+ .e0-9]{0,22}") {
            if let Ok(offer) = choose(&[entry(&[("amount", json!(text))])]) {
                prop_assert_eq!(offer.amount.0.to_string(), text.trim_start_matches('0'));
            }
        }
    }
}
