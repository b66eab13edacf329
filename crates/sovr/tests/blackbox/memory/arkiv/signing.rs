//! Prepare and submit, for clients that keep their own key.

use serde_json::{Value, json};
use sovr_testkit::arkiv::Fault;

use super::{Notes, PARTNER, STRANGER, note};
use crate::support::with;

fn prepared() -> (Notes, Value) {
    let notes = Notes::with(&[("ARKIVECTOR_WRITE_SIGNER_KIND", "none")]);
    let request = json!({ "entities": [note("cat")], "from": PARTNER.address().to_string() });
    let prepared = notes.post("entities:prepare", request).ok();
    (notes, prepared)
}

#[test]
fn a_client_signs_what_was_prepared() {
    let (notes, prepared) = prepared();
    assert!(notes.node.mined().is_empty());
    assert_eq!(prepared["fees"]["source"], "fee_history");
    let signed = PARTNER.sign(&prepared["transactions"][0]);
    let request = json!({ "signed_transactions": [signed], "wait": "indexed" });
    let submitted = notes.post("entities:submit", request.clone()).ok();
    let cat = notes.get("cat").ok()["entity"].take();
    assert_eq!(cat["owner"], PARTNER.address().to_string());
    assert_eq!(cat["key"], prepared["results"][0]["key"]);
    assert_eq!(submitted["created_keys"], json!([cat["key"]]));

    assert_eq!(notes.post("entities:submit", request).ok(), submitted);
    let by_hash = json!({ "tx_hashes": submitted["tx_hashes"] });
    assert_eq!(notes.post("entities:submit", by_hash).ok(), submitted);
    assert_eq!(notes.chain_ids(), ["cat"]);
}

#[test]
fn nothing_is_prepared_while_an_earlier_transaction_is_unmined() {
    let (notes, prepared) = prepared();
    notes.node.inject(Fault::Stalled);
    let signed = PARTNER.sign(&prepared["transactions"][0]);
    notes
        .post("entities:submit", json!({ "signed_transactions": [signed], "wait": "none" }))
        .expect(202);
    let request = json!({ "entities": [note("cat")], "from": PARTNER.address().to_string() });
    assert_eq!(
        notes.post("entities:prepare", request).refused(503, "not_ready")["retryable"],
        true
    );
}

#[test]
fn one_unfit_transaction_stops_them_all() {
    let (notes, prepared) = prepared();
    let good = &prepared["transactions"][0];
    let submit = |second: String| {
        notes
            .post("entities:submit", json!({ "signed_transactions": [PARTNER.sign(good), second] }))
    };
    let elsewhere = STRANGER.address().to_string();
    for (field, value) in
        [("chain_id", "0x1"), ("to", &elsewhere), ("value", "0x1"), ("data", "0x")]
    {
        submit(PARTNER.sign(&with(good.clone(), field, value))).refused(422, "invalid_argument");
    }
    submit("0x02c0".into()).refused(422, "invalid_argument");
    submit(STRANGER.sign(good)).refused(403, "forbidden");
    assert_eq!(notes.node.calls("eth_sendRawTransaction"), 0);
}

#[test]
fn a_transaction_that_fails_in_its_block_is_not_a_success() {
    let (notes, prepared) = prepared();
    let starved = PARTNER.sign(&with(prepared["transactions"][0].clone(), "gas", 50_000));
    let request = json!({ "signed_transactions": [starved] });
    notes.post("entities:submit", request).refused(409, "tx_reverted");
}
