//! The steps in which the buyer pays the seller directly.

use serde_json::{Value, json};
use sovr_core::{Amount, Result, Unit};

use super::{Client, Demo, ensure, text};

const BTC: Unit = sovr_wallet::BTC.0.unit;
const FUNDS: &str = "0.01";
// These straddle the limits in the policy that `sovr init` writes.
const SMALL: &str = "0.0001";
const TOO_LARGE: &str = "0.005";

/// What the demo has paid so far.
#[derive(Default)]
pub struct Sales {
    seller_address: String,
    first_txid: String,
    paid: Amount,
    fees: Amount,
}

pub fn funding(demo: &mut Demo) -> Result<Value> {
    let addresses = demo.seller.call("sovr_wallet_addresses", json!({}))?;
    demo.sales.seller_address = text(&addresses, "/btc/address")?.to_owned();
    demo.home.owner(&["faucet", "buyer", FUNDS])?;
    demo.tell("owner", format_args!("$ sovr faucet buyer {FUNDS}"))?;

    let checked = demo.home.owner(&["policy", "check", "buyer"])?;
    let cap = |key| text(&checked, &format!("/policy/spending/btc/{key}"));
    demo.tell(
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

pub fn small_payment(demo: &mut Demo) -> Result<Value> {
    demo.tell("buyer", format_args!("tips the seller {SMALL} BTC"))?;
    let payment = pay(demo, SMALL)?;
    demo.sales.first_txid = text(&payment, "/txid")?.to_owned();
    record(demo, &payment)?;
    Ok(payment)
}

pub fn retry(demo: &mut Demo) -> Result<Value> {
    demo.tell("buyer", "repeats the call, as clients do after a time-out")?;
    let payment = pay(demo, SMALL)?;
    let same = payment["duplicate"] == true && payment["txid"] == demo.sales.first_txid;
    ensure(same, "the first payment again", &payment)?;
    demo.tell("sovr", format_args!("already paid: the same transaction, {}", txid(&payment)?))?;
    Ok(payment)
}

pub fn over_the_cap(demo: &mut Demo) -> Result<Value> {
    demo.tell("buyer", format_args!("asks to pay {TOO_LARGE} BTC"))?;
    let answer = pay(demo, TOO_LARGE)?;
    refusal(demo, &answer, "POLICY_DENIED")?;
    Ok(answer)
}

pub fn totals(demo: &mut Demo) -> Result<Value> {
    let Sales { paid, fees, .. } = demo.sales;
    let left = BTC.parse(FUNDS)?.minus(paid).minus(fees);
    holds(&mut demo.seller, paid)?;
    holds(&mut demo.buyer, left)?;
    demo.tell("seller", format_args!("has {}", BTC.label(paid)))?;
    demo.tell("buyer", format_args!("has {}, after {} in fees", BTC.label(left), BTC.label(fees)))?;

    let log = demo.home.owner(&["audit", "verify", "buyer"])?;
    ensure(log["entries"].as_u64().is_some_and(|n| n > 0), "entries in the audit log", &log)?;
    demo.tell("owner", "$ sovr audit verify buyer")?;
    demo.tell("sovr", format_args!("{} entries, and the hash chain is intact", log["entries"]))?;
    Ok(log)
}

fn pay(demo: &mut Demo, amount: &str) -> Result<Value> {
    let arguments = json!({"chain": "btc", "to": demo.sales.seller_address, "amount": amount});
    demo.buyer.call("sovr_payment_send", arguments)
}

pub fn record(demo: &mut Demo, payment: &Value) -> Result<()> {
    let sent = payment["state"] == "submitted" || payment["state"] == "confirmed";
    ensure(sent && payment["duplicate"] == false, "a new payment", payment)?;
    let fee = BTC.parse(text(payment, "/fee")?)?;
    demo.sales.paid = demo.sales.paid.plus(BTC.parse(text(payment, "/amount")?)?);
    demo.sales.fees = demo.sales.fees.plus(fee);
    let (txid, fee) = (txid(payment)?, BTC.label(fee));
    demo.tell("sovr", format_args!("paid in transaction {txid}, for a fee of {fee}"))
}

pub fn refusal(demo: &Demo, answer: &Value, code: &str) -> Result<()> {
    ensure(answer["code"] == code, code, answer)?;
    demo.tell("sovr", format_args!("{code}: {}", text(answer, "/message")?))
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
