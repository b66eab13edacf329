//! The scenes in which the agents meet, and the seller bills the buyer.

use serde_json::{Value, json};
use sovr_core::Result;

use super::payments::{record, refusal};
use super::{Client, Story, ensure, text};

/// Enough to need the owner, under the policy that `sovr init` writes.
const PRICE: &str = "0.0006";
const GOODS: &str = "Translation of 12 pages";

pub fn cards(story: &mut Story) -> Result<Value> {
    let seller = introduce(&mut story.seller, &mut story.buyer)?;
    let buyer = introduce(&mut story.buyer, &mut story.seller)?;
    story.tell("buyer", format_args!("adds the seller, {}", text(&seller, "/address")?))?;
    story.tell("seller", format_args!("adds the buyer, {}", text(&buyer, "/address")?))?;
    Ok(json!({"buyer": buyer, "seller": seller}))
}

pub fn billing(story: &mut Story) -> Result<Value> {
    let request = json!({"chain": "btc", "amount": PRICE, "memo": GOODS, "to": "buyer"});
    let invoice = story.seller.call("sovr_invoice_create", request)?;
    ensure(invoice["message"].is_object(), "an invoice on its way", &invoice)?;
    story.tell("seller", format_args!("bills the buyer {PRICE} BTC, end-to-end encrypted"))?;

    let inbox = story.buyer.call("sovr_message_wait", json!({}))?;
    let field = |name| text(&inbox, &format!("/messages/0/invoice/{name}"));
    story.invoice_id = field("invoiceId")?.to_owned();
    ensure(invoice["invoiceId"] == story.invoice_id, "the same invoice in the inbox", &inbox)?;
    let (amount, memo) = (field("amount")?, field("memo")?);
    story.tell("buyer", format_args!("wakes to a signed invoice: {amount} BTC for {memo:?}"))?;
    Ok(invoice)
}

pub fn approval(story: &mut Story) -> Result<Value> {
    story.tell("buyer", "asks to pay it, by its id alone")?;
    let mut payment = json!({"invoiceId": story.invoice_id});
    let held = story.buyer.call("sovr_invoice_pay", payment.clone())?;
    ensure(held["code"] == "APPROVAL_REQUIRED", "a request for approval", &held)?;
    let id = text(&held, "/approvalId")?;
    let waiting = story.stage.owner(&["approvals"])?;
    story.tell("sovr", text(&waiting, "/approvals/0/text")?)?;

    story.approved = story.owner_agrees("Approve this payment?")?;
    let decision = if story.approved { "approve" } else { "deny" };
    story.stage.owner(&[decision, id])?;
    story.tell("owner", format_args!("$ sovr {decision} {id}"))?;

    story.tell("buyer", "calls again with the approval's id")?;
    payment["approvalId"] = id.into();
    let answer = story.buyer.call("sovr_invoice_pay", payment)?;
    if story.approved {
        record(story, &answer)?;
    } else {
        refusal(story, &answer, "APPROVAL_DECLINED")?;
    }
    Ok(answer)
}

pub fn settlement(story: &mut Story) -> Result<Value> {
    let status =
        story.seller.call("sovr_invoice_status", json!({"invoiceId": story.invoice_id}))?;
    ensure(status["settled"] == story.approved, "what the owner decided", &status)?;
    let (state, received) = (text(&status, "/state")?, text(&status, "/received")?);
    story.tell("sovr", format_args!("{state}: {received} BTC is at the invoice's own address"))?;
    Ok(status)
}

/// Hands one agent's card to the other, and gives the new contact.
fn introduce(agent: &mut Client, to: &mut Client) -> Result<Value> {
    let card = agent.call("sovr_contact_card", json!({}))?;
    let mut added = to.call("sovr_contact_add", json!({"card": text(&card, "/card")?}))?;
    ensure(added["contact"]["address"] == card["address"], "a new contact", &added)?;
    Ok(added["contact"].take())
}
