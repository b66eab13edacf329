//! The JSON-RPC methods, with the real error codes.

use std::time::UNIX_EPOCH;

use serde_json::{Value, json};

use super::wallet::{Coin, Spend};
use super::{Fault, State};

pub const STRANGER: &str = "496KnMKCc8N4smgQ8XV1uJYwgonX8de8i814Q5ycq1WTaM7YN6e1ATwabmr6FtRSa7A6sSFnPfMqhZ4FHwrS8vMWJka2snk";

pub type Answer = Result<Value, (i64, &'static str)>;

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
        "incoming_transfers" => Ok(state.incoming_transfers(params)),
        "rescan_blockchain" => {
            state.wallet.scan();
            Ok(json!({}))
        }
        "set_attribute" => {
            state.attributes.insert(text(&params["key"]).to_owned(), params["value"].clone());
            Ok(json!({}))
        }
        "get_attribute" => {
            let found = state.attributes.get(text(&params["key"]));
            found.map(|value| json!({"value": value})).ok_or((-45, "Attribute not found."))
        }
        "transfer" => state.transfer(params),
        "sweep_single" => state.sweep_single(params),
        "sweep_all" => state.sweep_all(params),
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
        if self.wallet.addresses.is_empty() {
            self.wallet.addresses.push(text(&params["address"]).to_owned());
        }
        self.wallet.scan();
        (self.file, self.open) = (Some(params.clone()), true);
        Ok(json!({"address": params["address"]}))
    }

    fn open_wallet(&mut self, params: &Value) -> Answer {
        let fits =
            |file: &Value| ["filename", "password"].iter().all(|key| file[key] == params[key]);
        self.open = self.file.as_ref().is_some_and(fits);
        if self.open { Ok(json!({})) } else { Err((-1, "Failed to open wallet")) }
    }

    fn get_address(&mut self, params: &Value) -> Answer {
        let index = params["address_index"][0].as_u64().expect("an index") as usize;
        if index > self.wallet.last_subaddress {
            return Err((-15, "address index is out of bound"));
        }
        let address = &self.subaddress(index);
        let address = if self.has(Fault::OtherSubaddress) { STRANGER } else { address };
        let listed = json!([{"address": address, "address_index": index}]);
        Ok(json!({"address": self.wallet.addresses[0], "addresses": listed}))
    }

    fn create_address(&mut self, params: &Value) -> Value {
        let first = self.wallet.last_subaddress + 1;
        self.wallet.last_subaddress += params["count"].as_u64().unwrap_or(1) as usize;
        json!({"address": self.subaddress(first), "address_index": first})
    }

    fn subaddress(&mut self, index: usize) -> String {
        let file = self.file.as_ref().expect("a wallet");
        while self.wallet.addresses.len() <= index {
            self.wallet.add_subaddress(text(&file["spendkey"]), text(&file["viewkey"]));
        }
        self.wallet.addresses[index].clone()
    }

    fn incoming_transfers(&self, params: &Value) -> Value {
        let mined = self.wallet.seen().filter(|coin| coin.height.is_some());
        let asked = mined.filter(|coin| match text(&params["transfer_type"]) {
            "available" => !self.is_spent(coin),
            "unavailable" => self.is_spent(coin),
            _ => true,
        });
        let listed = |coin: &Coin| json!({"amount": coin.amount, "key_image": coin.txid});
        json!({"transfers": asked.map(listed).collect::<Value>()})
    }

    fn get_balance(&self) -> Value {
        let pool = self.wallet.seen().filter(|coin| coin.height.is_none());
        let coins: u64 = self.unspent().chain(pool).map(|coin| coin.amount).sum();
        let pending = self.standing().filter(|spend| spend.height.is_none());
        let waits = self.unspent().map(|coin| self.wallet.blocks_to_unlock(coin));
        json!({
            "balance": coins + pending.map(|spend| spend.change).sum::<u64>(),
            "unlocked_balance": self.unlocked().map(|coin| coin.amount).sum::<u64>(),
            "blocks_to_unlock": waits.max().unwrap_or(0),
        })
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
        let received = self.wallet.seen().filter(|coin| !coin.is_change).map(|coin| {
            let kind = if coin.height.is_some() { "in" } else { "pool" };
            self.entry(kind, coin)
        });
        let known = self.wallet.spends.iter().filter(|it| it.recorded || it.height.is_some());
        let sent = known.map(|spend| {
            let kind = match spend.height {
                Some(_) => "out",
                None if spend.dropped || self.has(Fault::PendingFailed) => "failed",
                None => "pending",
            };
            let (txid, height) = (spend.txid.clone(), spend.height);
            let amount = if self.wallet.index_of(&spend.to).is_some() { 0 } else { spend.amount };
            let mut entry = self.entry(kind, &Coin { txid, amount, height, ..Coin::default() });
            entry["fee"] = spend.fee.into();
            if spend.recorded {
                entry["destinations"] = json!([{"address": spend.to, "amount": spend.amount}]);
            }
            entry
        });
        received.chain(sent)
    }

    fn entry(&self, kind: &str, coin: &Coin) -> Value {
        let mut entry = json!({
            "txid": coin.txid, "type": kind, "amount": coin.amount,
            "height": coin.height.unwrap_or(0),
            "timestamp": UNIX_EPOCH.elapsed().expect("a clock").as_secs() + self.wallet.ahead,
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
        let is_pending = |it: &Spend| it.recorded && !it.dropped && !self.has(Fault::PendingFailed);
        self.wallet.spends.iter().filter(move |spend| spend.height.is_some() || is_pending(spend))
    }

    fn is_spent(&self, coin: &Coin) -> bool {
        self.standing().any(|spend| spend.inputs.contains(&coin.txid))
    }

    fn unspent(&self) -> impl Iterator<Item = &Coin> {
        self.wallet.seen().filter(|coin| coin.height.is_some() && !self.is_spent(coin))
    }

    pub(super) fn unlocked(&self) -> impl Iterator<Item = &Coin> {
        self.unspent().filter(|coin| self.wallet.blocks_to_unlock(coin) == 0)
    }
}

pub fn text(value: &Value) -> &str {
    value.as_str().expect("a string")
}
