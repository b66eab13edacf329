//! The methods that build and relay transactions. Building reserves nothing, so two in a row pick
//! the same inputs.

use monero_address::MoneroAddress;
use monero_primitives::keccak256;
use serde_json::{Value, json};

use super::methods::{Answer, STRANGER, text};
use super::wallet::{Coin, Spend};
use super::{Fault, State};

const NOT_RELAYED: (i64, &str) = (-4, "Failed to commit tx.");
const TOO_LITTLE: (i64, &str) = (-37, "not enough unlocked money");

impl State {
    pub(super) fn transfer(&mut self, params: &Value) -> Answer {
        let destination = &params["destinations"][0];
        let asked = destination["amount"].as_u64().expect("an amount");
        let amount = if self.has(Fault::AlteredAmount) { asked * 2 } else { asked };
        let needed = amount + self.wallet.going_fee();
        let mut value = 0;
        let inputs = self.inputs(|coin| {
            let is_needed = value < needed;
            value += coin.amount;
            is_needed
        });
        self.prepare(params, text(&destination["address"]), inputs, Some(amount))
    }

    pub(super) fn sweep_single(&mut self, params: &Value) -> Answer {
        let inputs = self.inputs(|coin| params["key_image"] == coin.txid);
        if inputs.is_empty() {
            return Err((-1, "No outputs found"));
        }
        self.prepare(params, text(&params["address"]), inputs, None)
    }

    /// Unless it is told otherwise, it empties only one subaddress.
    pub(super) fn sweep_all(&mut self, params: &Value) -> Answer {
        let one = self.unlocked().next().map(|coin| coin.subaddress);
        let takes_all = params["subaddr_indices_all"] == true;
        let inputs = self.inputs(|coin| takes_all || Some(coin.subaddress) == one);
        let reply = self.prepare(params, text(&params["address"]), inputs, None)?;
        let fields = reply.as_object().expect("an object").iter();
        Ok(fields.map(|(key, value)| (format!("{key}_list"), json!([value]))).collect())
    }

    pub(super) fn relay(&mut self, metadata: &Value) -> Answer {
        let spend = self.wallet.prepared.iter().find(|spend| *metadata == spend.metadata).cloned();
        let spend = spend.ok_or((-27, "Failed to parse tx metadata."))?;
        let (same, others): (Vec<_>, Vec<_>) = self
            .wallet
            .spends
            .iter()
            .filter(|it| !it.dropped)
            .partition(|it| it.txid == spend.txid);
        let conflicts = others.iter().flat_map(|it| &it.inputs).any(|it| spend.inputs.contains(it));
        let is_underpriced = same.is_empty() && spend.fee < self.wallet.going_fee();
        if conflicts || is_underpriced || self.has(Fault::RejectBroadcast) {
            return Err(NOT_RELAYED);
        }
        let at =
            self.wallet.spends.iter().position(|it| it.txid == spend.txid).unwrap_or_else(|| {
                self.wallet.spends.push(spend.clone());
                self.wallet.spends.len() - 1
            });
        self.wallet.spends[at].dropped = false;
        if self.has(Fault::RejectButKeep) {
            return Err(NOT_RELAYED);
        }
        self.wallet.spends[at].recorded = true;
        Ok(json!({"tx_hash": spend.txid}))
    }

    /// Key images and amounts.
    fn inputs(&self, mut is_wanted: impl FnMut(&Coin) -> bool) -> Vec<(String, u64)> {
        let wanted = self.unlocked().filter(|coin| is_wanted(coin));
        wanted.map(|coin| (coin.txid.clone(), coin.amount)).collect()
    }

    /// Without an amount it sweeps, and the metadata then has the recipient only as its keys.
    fn prepare(
        &mut self,
        params: &Value,
        to: &str,
        inputs: Vec<(String, u64)>,
        amount: Option<u64>,
    ) -> Answer {
        let to = if self.has(Fault::AlteredRecipient) { STRANGER } else { to }.to_owned();
        let (inputs, values): (Vec<_>, Vec<_>) = inputs.into_iter().unzip();
        let fee = self.wallet.going_fee();
        let spendable = values.iter().sum::<u64>().checked_sub(fee).ok_or(TOO_LITTLE)?;
        let spelled = amount.map(|_| to.as_str()).unwrap_or_default();
        let amount = amount.unwrap_or(spendable);
        let rest = spendable.checked_sub(amount).ok_or(TOO_LITTLE)?;
        let change = if self.wallet.index_of(&to).is_some() { spendable } else { rest };

        let txid = hex::encode(keccak256(format!("spend {}", self.wallet.prepared.len())));
        let address = MoneroAddress::from_str_with_unchecked_network(&to).expect("an address");
        let keys = [address.spend(), address.view()].map(|key| key.compress().to_bytes());
        let metadata =
            hex::encode(format!("secret {txid} {spelled}")) + &hex::encode(keys.concat());
        let reply = json!({
            "tx_hash": txid, "amount": amount, "fee": fee,
            "tx_metadata": if params["get_tx_metadata"] == true { metadata.as_str() } else { "" },
            "spent_key_images": {"key_images": inputs},
        });
        let relayed = json!(metadata);
        let spend = Spend { txid, to, amount, fee, metadata, inputs, change, ..Spend::default() };
        self.wallet.prepared.push(spend);
        if params["do_not_relay"] != true {
            self.relay(&relayed)?;
        }
        Ok(reply)
    }
}
