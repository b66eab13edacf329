//! The JSON-RPC methods, with the real error codes.

use std::time::UNIX_EPOCH;

use monero_primitives::keccak256;
use serde_json::{Value, json};

use super::wallet::{Coin, FEE, Spend};
use super::{Fault, State};

const STRANGER: &str = "496KnMKCc8N4smgQ8XV1uJYwgonX8de8i814Q5ycq1WTaM7YN6e1ATwabmr6FtRSa7A6sSFnPfMqhZ4FHwrS8vMWJka2snk";
const NOT_RELAYED: (i64, &str) = (-4, "Failed to commit tx.");

type Answer = Result<Value, (i64, &'static str)>;

pub fn answer(state: &mut State, method: &str, params: &Value) -> Answer {
    let result = match method {
        "generate_from_keys" => state.generate(params),
        "open_wallet" => state.open_wallet(params),
        "get_address" if state.has(Fault::OtherWallet) => Ok(json!({"address": STRANGER})),
        _ if !state.open => Err((-13, "No wallet file")),
        "refresh" | "transfer" if state.has(Fault::NoDaemon) => {
            Err((-38, "no connection to daemon"))
        }
        "refresh" | "store" => Ok(json!({})),
        "get_height" => Ok(json!({"height": state.wallet.tip + 1})),
        "get_address" => state.get_address(params),
        "create_address" => Ok(state.create_address(params)),
        "get_balance" => Ok(state.get_balance()),
        "incoming_transfers" => {
            let listed = |coin: &Coin| json!({"amount": coin.amount, "key_image": coin.txid});
            Ok(json!({"transfers": state.unspent().map(listed).collect::<Value>()}))
        }
        "transfer" => state.transfer(params),
        "relay_tx" => state.relay(&params["hex"]),
        "get_transfers" => Ok(state.get_transfers(params)),
        "get_transfer_by_txid" => {
            let found = state.entries().find(|entry| entry["txid"] == params["txid"]);
            found.map(|entry| json!({"transfer": entry})).ok_or((-8, "Transaction not found."))
        }
        _ => Err((-32601, "Method not found")),
    };
    result.map(|mut result| {
        result.as_object_mut().expect("an object").retain(|_, value| *value != json!([]));
        result
    })
}

impl State {
    fn generate(&mut self, params: &Value) -> Answer {
        if self.file.is_some() {
            return Err((-1, "Wallet already exists."));
        }
        self.wallet.addresses = vec![text(&params["address"]).to_owned()];
        (self.file, self.open) = (Some(params.clone()), true);
        Ok(json!({"address": params["address"]}))
    }

    fn open_wallet(&mut self, params: &Value) -> Answer {
        let fits =
            |file: &Value| ["filename", "password"].iter().all(|key| file[key] == params[key]);
        self.open = self.file.as_ref().is_some_and(fits);
        if self.open { Ok(json!({})) } else { Err((-1, "Failed to open wallet")) }
    }

    fn get_address(&self, params: &Value) -> Answer {
        let index = params["address_index"][0].as_u64().expect("an index") as usize;
        let address =
            self.wallet.addresses.get(index).ok_or((-15, "address index is out of bound"))?;
        let address = if self.has(Fault::OtherSubaddress) { STRANGER } else { address };
        let listed = json!([{"address": address, "address_index": index}]);
        Ok(json!({"address": self.wallet.addresses[0], "addresses": listed}))
    }

    fn create_address(&mut self, params: &Value) -> Value {
        let (file, first) = (self.file.as_ref().expect("a wallet"), self.wallet.addresses.len());
        for _ in 0..params["count"].as_u64().unwrap_or(1) {
            self.wallet.add_subaddress(text(&file["spendkey"]), text(&file["viewkey"]));
        }
        json!({"address": self.wallet.addresses[first], "address_index": first})
    }

    fn get_balance(&self) -> Value {
        let pool = self.wallet.coins.iter().filter(|coin| coin.height.is_none());
        let coins: u64 = self.unspent().chain(pool).map(|coin| coin.amount).sum();
        let pending = self.standing().filter(|spend| spend.height.is_none());
        let waits = self.unspent().map(|coin| self.wallet.blocks_to_unlock(coin));
        json!({
            "balance": coins + pending.map(|spend| spend.change).sum::<u64>(),
            "unlocked_balance": self.unlocked().map(|coin| coin.amount).sum::<u64>(),
            "blocks_to_unlock": waits.max().unwrap_or(0),
        })
    }

    /// Reserves nothing, so two in a row pick the same inputs.
    fn transfer(&mut self, params: &Value) -> Answer {
        let destination = &params["destinations"][0];
        let asked = destination["amount"].as_u64().expect("an amount");
        let amount = if self.has(Fault::AlteredAmount) { asked * 2 } else { asked };
        let to = text(&destination["address"]);
        let to = if self.has(Fault::AlteredRecipient) { STRANGER } else { to }.to_owned();
        let fee = self.wallet.fee.unwrap_or(FEE);
        let (mut inputs, mut value) = (Vec::new(), 0);
        for coin in self.unlocked() {
            if value < amount + fee {
                inputs.push(coin.txid.clone());
                value += coin.amount;
            }
        }
        let change = value.checked_sub(amount + fee).ok_or((-37, "not enough unlocked money"))?;
        let txid = hex::encode(keccak256(format!("spend {}", self.wallet.prepared.len())));
        let metadata = hex::encode(format!("secret {txid} {to}"));
        let reply = json!({
            "tx_hash": txid, "amount": amount, "fee": fee,
            "tx_metadata": if params["get_tx_metadata"] == true { metadata.as_str() } else { "" },
            "spent_key_images": {"key_images": inputs},
        });
        let (height, recorded, relayed) = (None, false, json!(metadata));
        let spend = Spend { txid, to, amount, fee, metadata, inputs, change, height, recorded };
        self.wallet.prepared.push(spend);
        if params["do_not_relay"] != true {
            self.relay(&relayed)?;
        }
        Ok(reply)
    }

    fn relay(&mut self, metadata: &Value) -> Answer {
        let spend = self.wallet.prepared.iter().find(|spend| *metadata == spend.metadata).cloned();
        let spend = spend.ok_or((-27, "Failed to parse tx metadata."))?;
        let conflicts = self.wallet.spends.iter().any(|other| {
            other.txid != spend.txid && other.inputs.iter().any(|it| spend.inputs.contains(it))
        });
        if conflicts || self.has(Fault::RejectBroadcast) {
            return Err(NOT_RELAYED);
        }
        let at =
            self.wallet.spends.iter().position(|it| it.txid == spend.txid).unwrap_or_else(|| {
                self.wallet.spends.push(spend.clone());
                self.wallet.spends.len() - 1
            });
        if self.has(Fault::RejectButKeep) {
            return Err(NOT_RELAYED);
        }
        self.wallet.spends[at].recorded = true;
        Ok(json!({"tx_hash": spend.txid}))
    }

    fn get_transfers(&self, params: &Value) -> Value {
        let at = params["subaddr_indices"].as_array();
        let list = |kind: &str| {
            let asked =
                self.entries().filter(|entry| entry["type"] == kind && params[kind] == true);
            let here =
                |entry: &Value| at.is_none_or(|at| at.contains(&entry["subaddr_index"]["minor"]));
            asked.filter(here).collect::<Value>()
        };
        ["in", "out", "pending", "failed", "pool"]
            .into_iter()
            .map(|kind| (kind, list(kind)))
            .collect()
    }

    fn entries(&self) -> impl Iterator<Item = Value> {
        let received = self.wallet.coins.iter().filter(|coin| !coin.is_change).map(|coin| {
            let kind = if coin.height.is_some() { "in" } else { "pool" };
            self.entry(kind, coin)
        });
        let sent = self.wallet.spends.iter().filter(|spend| spend.recorded).map(|spend| {
            let kind = match spend.height {
                Some(_) => "out",
                None if self.has(Fault::PendingFailed) => "failed",
                None => "pending",
            };
            let (txid, amount, height) = (spend.txid.clone(), spend.amount, spend.height);
            let mut entry = self.entry(kind, &Coin { txid, amount, height, ..Coin::default() });
            entry["fee"] = spend.fee.into();
            entry["destinations"] = json!([{"address": spend.to, "amount": amount}]);
            entry
        });
        received.chain(sent)
    }

    fn entry(&self, kind: &str, coin: &Coin) -> Value {
        let mut entry = json!({
            "txid": coin.txid, "type": kind, "amount": coin.amount,
            "height": coin.height.unwrap_or(0),
            "timestamp": UNIX_EPOCH.elapsed().expect("a clock").as_secs(),
            "unlock_time": coin.unlock_time, "locked": self.wallet.blocks_to_unlock(coin) > 0,
            "subaddr_index": {"major": 0, "minor": coin.subaddress},
        });
        if let Some(height) = coin.height {
            entry["confirmations"] = (self.wallet.tip + 1 - height).into();
        }
        entry
    }

    /// The spends whose inputs the wallet takes for gone.
    fn standing(&self) -> impl Iterator<Item = &Spend> {
        let believed = |spend: &&Spend| spend.height.is_some() || !self.has(Fault::PendingFailed);
        self.wallet.spends.iter().filter(|spend| spend.recorded).filter(believed)
    }

    fn unspent(&self) -> impl Iterator<Item = &Coin> {
        let mined = self.wallet.coins.iter().filter(|coin| coin.height.is_some());
        mined.filter(|coin| !self.standing().any(|spend| spend.inputs.contains(&coin.txid)))
    }

    fn unlocked(&self) -> impl Iterator<Item = &Coin> {
        self.unspent().filter(|coin| self.wallet.blocks_to_unlock(coin) == 0)
    }
}

fn text(value: &Value) -> &str {
    value.as_str().expect("a string")
}
