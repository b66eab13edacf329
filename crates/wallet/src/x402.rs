//! What a seller asks for in a 402 answer, and the header that pays it: x402 versions 2 and 1.
//! There is no I/O here. An error is a sentence for the agent.

use std::collections::BTreeMap;

use alloy_primitives::{Address, B256};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sovr_core::Amount;
use sovr_core::text::{one_of, printable, quoted};

use crate::{EvmToken, evm_address};

pub const REQUIRED_HEADER: &str = "payment-required";
/// Version 2's, and version 1's.
pub const PAYMENT_HEADERS: [&str; 2] = ["PAYMENT-SIGNATURE", "X-PAYMENT"];
const SETTLEMENT_HEADERS: [&str; 2] = ["payment-response", "x-payment-response"];
/// What is sent back must fit a header.
const MAX_ECHO_BYTES: usize = 4096;
const MAX_DESCRIPTION_CHARS: usize = 500;
const MAX_SCHEMA_BYTES: usize = 3000;
const MAX_REASON_CHARS: usize = 200;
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
pub struct Requirements {
    #[serde(rename = "x402Version")]
    version: u64,
    #[serde(default)]
    resource: Value,
    accepts: Vec<Value>,
    /// Why the seller refused a payment, in its own words.
    #[serde(default)]
    error: Value,
    #[serde(default)]
    extensions: Value,
}

/// The seller's description of what it sells, cut to a safe length.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Listing {
    #[serde(skip_serializing_if = "Option::is_none")]
    description: Option<String>,
    /// One that is too long comes as the start of its text.
    #[serde(skip_serializing_if = "Option::is_none")]
    input_schema: Option<Value>,
    truncated: bool,
    untrusted: bool,
}

/// What a seller says became of a payment.
#[derive(Debug, Default, PartialEq)]
pub struct Settlement {
    pub txid: Option<String>,
    pub error_reason: Option<String>,
}

/// One way to pay, in a token of ours.
#[derive(Debug, Clone)]
pub struct Offer {
    pub to: Address,
    pub amount: Amount,
    /// Whether the seller takes the money before it does the work.
    pub is_upfront: bool,
    pub(crate) token: EvmToken,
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
    for requirements in
        [Some(text), Some(&encoded), None].map(|header| Requirements::read(header, text))
    {
        let token = EvmToken { chain_id: 84532, contract: Address::repeat_byte(0x11) };
        let _ = requirements.map(|it| (it.listing(), it.cheapest(&[token])));
    }
}

impl Requirements {
    pub fn read(header: Option<&str>, body: &str) -> Result<Self, String> {
        let requirements: Self = match header {
            Some(text) => decoded(text).ok_or("The seller's PAYMENT-REQUIRED header is broken."),
            None => serde_json::from_str(body).map_err(|_| "This 402 answer holds no x402 offer."),
        }?;
        match requirements.version {
            1 | 2 => Ok(requirements),
            other => Err(format!("The seller speaks x402 version {other}, and sovr 1 and 2.")),
        }
    }

    pub fn complaint(&self) -> Option<String> {
        self.error.as_str().map(quoted)
    }

    /// Version 2 has it beside the offers, and version 1 in each.
    pub fn listing(&self) -> Option<Listing> {
        let in_offer = |pointer: &str| self.accepts.iter().find_map(|entry| entry.pointer(pointer));
        let description = self.resource.get("description").or_else(|| in_offer("/description"));
        let description = description.and_then(Value::as_str).filter(|text| !text.is_empty());
        let schema = (self.extensions.pointer("/bazaar/schema/properties/input"))
            .or_else(|| self.extensions.pointer("/bazaar/info/input"))
            .or_else(|| in_offer("/outputSchema/input"))
            .filter(|schema| schema.is_object());
        let long_schema = schema.map(Value::to_string).filter(|text| text.len() > MAX_SCHEMA_BYTES);
        let start = |text: &String| json!(text[..text.floor_char_boundary(MAX_SCHEMA_BYTES)]);
        (description.is_some() || schema.is_some()).then(|| Listing {
            description: description.map(|text| printable(text, MAX_DESCRIPTION_CHARS)),
            input_schema: long_schema.as_ref().map(start).or_else(|| schema.cloned()),
            truncated: long_schema.is_some()
                || description.is_some_and(|text| text.chars().count() > MAX_DESCRIPTION_CHARS),
            untrusted: true,
        })
    }

    /// One that charges before delivery is taken only if there is no other. Among equals, the
    /// earlier token of `ours` is.
    pub(crate) fn cheapest(&self, ours: &[EvmToken]) -> Result<Offer, String> {
        let offers = self.accepts.iter().map(|entry| self.offer(entry, ours));
        let rank = |it: &Offer| {
            (it.is_upfront, it.amount, ours.iter().position(|token| *token == it.token))
        };
        let cheapest = offers.clone().flatten().min_by_key(rank);
        cheapest.ok_or_else(|| {
            let faults = Vec::from_iter(offers.filter_map(Result::err).take(3));
            match faults.is_empty() {
                true => "The seller offers no way to pay.".to_owned(),
                false => format!("No offer can be paid: one {}.", faults.join("; one ")),
            }
        })
    }

    fn offer(&self, entry: &Value, ours: &[EvmToken]) -> Result<Offer, String> {
        let text = |pointer| entry.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
        let (scheme, network, asset) = (text("/scheme"), text("/network"), text("/asset"));
        let id = |token: &EvmToken| format!("eip155:{}", token.chain_id);
        let is_named =
            |it: &&EvmToken| network == id(it) || NETWORK_NAMES.contains(&(network, it.chain_id));
        let token = *ours.iter().find(is_named).ok_or_else(|| {
            format!("is on the network {}, not {}", quoted(network), one_of(ours.iter().map(id)))
        })?;
        if !asset.eq_ignore_ascii_case(&token.contract.to_string()) {
            return Err(format!("is in the token {}, not {}", quoted(asset), token.contract));
        }
        if scheme != "exact" {
            return Err(format!("has the scheme {}, not exact", quoted(scheme)));
        }
        let extra = |name: &str| &entry["extra"][name];
        if !extra("assetTransferMethod").is_null() && extra("assetTransferMethod") != "eip3009" {
            return Err("is not paid by an EIP-3009 authorization".to_owned());
        }
        let contract = text("/extra/verifyingContract");
        if !extra("verifyingContract").is_null() && !contract.eq_ignore_ascii_case(asset) {
            return Err(format!("is signed for the contract {}, not the token", quoted(contract)));
        }
        let is_upfront = match text("/extra/paymentFlow") {
            "upfront" => true,
            flow if flow == "authorization" || extra("paymentFlow").is_null() => false,
            flow => return Err(format!("has the unknown payment flow {}", quoted(flow))),
        };
        let asked = text(if self.version == 1 { "/maxAmountRequired" } else { "/amount" });
        let amount =
            asked.parse::<u64>().ok().filter(|units| *units > 0 && !asked.starts_with('+'));
        let amount = amount.map(Amount::from).ok_or_else(|| {
            format!("has the amount {}, which is no possible price", quoted(asked))
        })?;
        let to =
            evm_address::parse(text("/payTo")).map_err(|why| format!("has a payTo that {why}"))?;
        let domain = (text("/extra/name").to_owned(), text("/extra/version").to_owned());
        if domain.0.is_empty() || domain.1.is_empty() {
            return Err("lacks the token's name or version".to_owned());
        }
        let fits = |part: &Value| part.to_string().len() <= MAX_ECHO_BYTES;
        if self.version == 2 && !fits(entry) {
            return Err(format!("has over {MAX_ECHO_BYTES} bytes"));
        }
        let [current, legacy] = PAYMENT_HEADERS;
        let (header_name, mut envelope) = match self.version {
            1 => (legacy, json!({ "x402Version": 1, "scheme": scheme, "network": network })),
            _ => (current, json!({ "x402Version": 2, "accepted": entry })),
        };
        if self.version == 2 && self.resource.is_object() && fits(&self.resource) {
            envelope["resource"] = self.resource.clone();
        }
        let seconds = entry["maxTimeoutSeconds"].as_u64().unwrap_or(DEFAULT_SECONDS);
        Ok(Offer { to, amount, is_upfront, token, seconds, domain, header_name, envelope })
    }
}

impl Offer {
    pub(crate) fn header(&self, payload: &Value) -> (String, String) {
        let mut payment = self.envelope.clone();
        payment["payload"] = payload.clone();
        (self.header_name.to_owned(), BASE64_STANDARD.encode(payment.to_string()))
    }
}

impl Settlement {
    pub fn read(headers: &BTreeMap<String, String>) -> Self {
        let header = SETTLEMENT_HEADERS.iter().find_map(|name| headers.get(*name));
        let said: Value = header.and_then(|header| decoded(header)).unwrap_or_default();
        let txid =
            B256::deserialize(&said["transaction"]).ok().filter(|_| said["success"] != false);
        Self {
            txid: txid.map(|txid| txid.to_string()),
            error_reason: said["errorReason"].as_str().map(|it| printable(it, MAX_REASON_CHARS)),
        }
    }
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
        Requirements::read(Some(&header), "")?
            .cheapest(&[EvmToken { chain_id: 8453, contract: TOKEN }])
    }

    #[test]
    fn the_cheapest_payable_offer_wins() {
        let foreign = entry(&[("amount", json!("1")), ("network", json!("eip155:1"))]);
        let offers = [foreign, entry(&[]), entry(&[("amount", json!("9"))]), json!(7)];
        assert_eq!(choose(&offers).unwrap().amount, Amount(9));
    }

    #[test]
    fn an_offer_that_charges_first_or_is_for_another_contract_gives_way() {
        let cheap = |key: &str, value: Value| {
            let extra = json!({ "name": "USD Coin", "version": "2", key: value });
            entry(&[("amount", json!("1")), ("extra", extra)])
        };
        let upfront = cheap("paymentFlow", json!("upfront"));
        for first in [upfront.clone(), cheap("verifyingContract", json!(Address::repeat_byte(2)))] {
            assert_eq!(choose(&[first, entry(&[])]).unwrap().amount, Amount(10));
        }
        assert!(choose(&[upfront]).unwrap().is_upfront);
        for plain in
            [cheap("paymentFlow", json!("authorization")), cheap("verifyingContract", json!(TOKEN))]
        {
            assert!(!choose(&[plain]).unwrap().is_upfront);
        }
    }

    #[test]
    fn a_listing_is_bounded_and_says_so() {
        let listing = |requirements: Value| {
            json!(Requirements::read(None, &requirements.to_string()).unwrap().listing())
        };
        let (input, long) = (json!({ "method": "GET" }), "é".repeat(9000));
        let offer = json!({ "description": "a\nb", "outputSchema": { "input": input } });
        assert_eq!(
            listing(json!({ "x402Version": 1, "accepts": [offer] })),
            json!({ "description": "a\\nb", "inputSchema": input, "truncated": false, "untrusted": true })
        );
        let cut = listing(json!({
            "x402Version": 2, "accepts": [], "resource": { "description": long },
            "extensions": { "bazaar": { "info": { "input": { "about": long } } } },
        }));
        assert!(cut["truncated"] == true && cut.to_string().len() < 4200, "{cut}");
    }

    #[test]
    fn a_failed_settlement_has_a_reason_and_no_txid() {
        let said =
            json!({ "success": false, "errorReason": "reverted", "transaction": B256::ZERO });
        let headers = [("payment-response".to_owned(), BASE64_STANDARD.encode(said.to_string()))];
        let expected = Settlement { txid: None, error_reason: Some("reverted".to_owned()) };
        assert_eq!(Settlement::read(&headers.into()), expected);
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
            ("extra", json!({ "assetTransferMethod": 7 }), "EIP-3009"),
            ("extra", json!({ "paymentFlow": "escrow" }), "flow"),
            ("extra", json!({ "paymentFlow": 7 }), "flow"),
            ("extra", json!({ "verifyingContract": Address::repeat_byte(2) }), "contract"),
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
