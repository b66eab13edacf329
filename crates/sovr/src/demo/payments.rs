//! The scenes in which the buyer pays the seller directly.

use serde_json::{Value, json};
use sovr_core::{Amount, Chain, Result, Unit};

use super::{Client, Story, ensure, text};

const BTC: Unit = Chain::Btc.unit();
const FUNDS: &str = "0.01";
// These straddle the limits in the policy that `sovr init` writes.
const SMALL: &str = "0.0001";
const TOO_LARGE: &str = "0.005";

/// What the story has paid so far.
#[derive(Default)]
pub struct Sales {
    seller_address: String,
    first_txid: String,
    paid: Amount,
    fees: Amount,
}

pub fn funding(story: &mut Story) -> Result<Value> {
    let addresses = story.seller.call("sovr_wallet_addresses", json!({}))?;
    story.sales.seller_address = text(&addresses, "/btc/address")?.to_owned();
    story.stage.owner(&["faucet", "buyer", FUNDS])?;
    story.tell("owner", format_args!("$ sovr faucet buyer {FUNDS}"))?;

    let checked = story.stage.owner(&["policy", "check", "buyer"])?;
    let cap = |key| text(&checked, &format!("/policy/spending/btc/{key}"));
    story.tell(
        "policy",
        format_args!(
            "at most {} BTC a payment and {} BTC a day; ask the owner from {} BTC",
            cap("perTxMax")?,
            cap("dailyMax")?,
            cap("requireHumanAbove")?
        ),
    )?;
    Ok(checked)
}

pub fn small_payment(story: &mut Story) -> Result<Value> {
    story.tell("buyer", format_args!("tips the seller {SMALL} BTC"))?;
    let payment = pay(story, SMALL)?;
    story.sales.first_txid = text(&payment, "/txid")?.to_owned();
    record(story, &payment)?;
    Ok(payment)
}

pub fn retry(story: &mut Story) -> Result<Value> {
    story.tell("buyer", "repeats the call, as clients do after a time-out")?;
    let payment = pay(story, SMALL)?;
    let same = payment["duplicate"] == true && payment["txid"] == story.sales.first_txid;
    ensure(same, "the first payment again", &payment)?;
    story.tell("sovr", format_args!("already paid: the same transaction, {}", txid(&payment)?))?;
    Ok(payment)
}

pub fn over_the_cap(story: &mut Story) -> Result<Value> {
    story.tell("buyer", format_args!("asks to pay {TOO_LARGE} BTC"))?;
    let answer = pay(story, TOO_LARGE)?;
    refusal(story, &answer, "POLICY_DENIED")?;
    Ok(answer)
}

pub fn books(story: &mut Story) -> Result<Value> {
    let Sales { paid, fees, .. } = story.sales;
    let left = BTC.parse(FUNDS)?.minus(paid).minus(fees);
    holds(&mut story.seller, paid)?;
    holds(&mut story.buyer, left)?;
    story.tell("seller", format_args!("has {}", BTC.label(paid)))?;
    story.tell(
        "buyer",
        format_args!("has {}, after {} in fees", BTC.label(left), BTC.label(fees)),
    )?;

    let log = story.stage.owner(&["audit", "verify", "buyer"])?;
    ensure(log["entries"].as_u64().is_some_and(|n| n > 0), "entries in the audit log", &log)?;
    story.tell("owner", "$ sovr audit verify buyer")?;
    story.tell("sovr", format_args!("{} entries, and the hash chain is intact", log["entries"]))?;
    Ok(log)
}

fn pay(story: &mut Story, amount: &str) -> Result<Value> {
    let arguments = json!({"chain": "btc", "to": story.sales.seller_address, "amount": amount});
    story.buyer.call("sovr_payment_send", arguments)
}

pub fn record(story: &mut Story, payment: &Value) -> Result<()> {
    let sent = payment["state"] == "submitted" || payment["state"] == "confirmed";
    ensure(sent && payment["duplicate"] == false, "a new payment", payment)?;
    let fee = BTC.parse(text(payment, "/fee")?)?;
    story.sales.paid = story.sales.paid.plus(BTC.parse(text(payment, "/amount")?)?);
    story.sales.fees = story.sales.fees.plus(fee);
    let (txid, fee) = (txid(payment)?, BTC.label(fee));
    story.tell("sovr", format_args!("paid in transaction {txid}, for a fee of {fee}"))
}

pub fn refusal(story: &Story, answer: &Value, code: &str) -> Result<()> {
    ensure(answer["code"] == code, code, answer)?;
    story.tell("sovr", format_args!("{code}: {}", text(answer, "/message")?))
}

fn holds(agent: &mut Client, expected: Amount) -> Result<()> {
    let balance = agent.call("sovr_wallet_balance", json!({"chain": "btc"}))?;
    let part = |pointer| BTC.parse(text(&balance, pointer)?);
    let total = part("/confirmed")?.plus(part("/unconfirmed")?);
    ensure(total == expected, &format!("a balance of {}", BTC.label(expected)), &balance)
}

fn txid(payment: &Value) -> Result<String> {
    Ok(format!("{:.12}…", text(payment, "/txid")?))
}
