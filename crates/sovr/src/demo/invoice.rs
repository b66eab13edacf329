//! The steps in which the agents meet, and the seller bills the buyer.

use serde_json::{Value, json};
use sovr_core::Result;

use super::payments::{record, refusal};
use super::{Client, Demo, ensure, text};

/// Enough to need the owner, under the policy that `sovr init` writes.
const PRICE: &str = "0.0006";
const GOODS: &str = "Translation of 12 pages";

pub fn cards(demo: &mut Demo) -> Result<Value> {
    let seller = introduce(&mut demo.seller, &mut demo.buyer)?;
    let buyer = introduce(&mut demo.buyer, &mut demo.seller)?;
    demo.tell("buyer", format_args!("adds the seller, {}", text(&seller, "/address")?))?;
    demo.tell("seller", format_args!("adds the buyer, {}", text(&buyer, "/address")?))?;
    Ok(json!({"buyer": buyer, "seller": seller}))
}

pub fn billing(demo: &mut Demo) -> Result<Value> {
    let request = json!({"chain": "btc", "amount": PRICE, "memo": GOODS, "to": "buyer"});
    let invoice = demo.seller.call("sovr_invoice_create", request)?;
    ensure(invoice["message"].is_object(), "an invoice on its way", &invoice)?;
    demo.tell("seller", format_args!("bills the buyer {PRICE} BTC, end-to-end encrypted"))?;

    let inbox = demo.buyer.call("sovr_message_wait", json!({}))?;
    let field = |name| text(&inbox, &format!("/messages/0/invoice/{name}"));
    demo.invoice_id = field("invoiceId")?.to_owned();
    ensure(invoice["invoiceId"] == demo.invoice_id, "the same invoice in the inbox", &inbox)?;
    let (amount, memo) = (field("amount")?, field("memo")?);
    demo.tell("buyer", format_args!("wakes to a signed invoice: {amount} BTC for {memo:?}"))?;
    Ok(invoice)
}

pub fn approval(demo: &mut Demo) -> Result<Value> {
    demo.tell("buyer", "asks to pay it, by its id alone")?;
    let mut payment = json!({"invoiceId": demo.invoice_id});
    let held = demo.buyer.call("sovr_invoice_pay", payment.clone())?;
    ensure(held["code"] == "APPROVAL_REQUIRED", "a request for approval", &held)?;
    let id = text(&held, "/approvalId")?;
    let waiting = demo.home.owner(&["approvals"])?;
    demo.tell("sovr", text(&waiting, "/approvals/0/text")?)?;

    demo.approved = demo.owner_agrees("Approve this payment?")?;
    let decision = if demo.approved { "approve" } else { "deny" };
    demo.home.owner(&[decision, id])?;
    demo.tell("owner", format_args!("$ sovr {decision} {id}"))?;

    demo.tell("buyer", "calls again with the approval's id")?;
    payment["approvalId"] = id.into();
    let answer = demo.buyer.call("sovr_invoice_pay", payment)?;
    if demo.approved {
        record(demo, &answer)?;
    } else {
        refusal(demo, &answer, "APPROVAL_DECLINED")?;
    }
    Ok(answer)
}

pub fn settlement(demo: &mut Demo) -> Result<Value> {
    let status = demo.seller.call("sovr_invoice_status", json!({"invoiceId": demo.invoice_id}))?;
    ensure(status["settled"] == demo.approved, "what the owner decided", &status)?;
    let (state, received) = (text(&status, "/state")?, text(&status, "/received")?);
    demo.tell("sovr", format_args!("{state}: {received} BTC is at the invoice's own address"))?;
    Ok(status)
}

/// Hands one agent's card to the other, and gives the new contact.
fn introduce(agent: &mut Client, to: &mut Client) -> Result<Value> {
    let card = agent.call("sovr_contact_card", json!({}))?;
    let mut added = to.call("sovr_contact_add", json!({"card": text(&card, "/card")?}))?;
    ensure(added["contact"]["address"] == card["address"], "a new contact", &added)?;
    Ok(added["contact"].take())
}
