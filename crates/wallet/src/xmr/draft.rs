//! Having the wallet prepare a payment, a sweep or a cancellation, and checking what it made.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use sovr_core::{Amount, Error, Network, Result};
use sovr_gate::{Draft, Transfer};

use super::funds::{Coins, Funds};
use super::rpc::{NOT_ENOUGH_MONEY, NOT_ENOUGH_UNLOCKED, NOT_POSSIBLE, Rpc, TOO_LARGE};
use super::tx::{Swept, WalletTx};
use crate::XMR;

/// The wallet, once no earlier payment is in the way of a new one.
pub struct Drafter<'a> {
    rpc: &'a Rpc,
    funds: Funds,
    /// The payments whose inputs the wallet has set aside.
    reserved: Vec<WalletTx>,
}

impl<'a> Drafter<'a> {
    /// The wallet reserves inputs only once its daemon has taken a transaction.
    pub async fn new(rpc: &'a Rpc, mut in_flight: Vec<WalletTx>) -> Result<Self> {
        if !in_flight.is_empty() {
            let coins = Coins::read(rpc).await?;
            if let Some(earlier) = in_flight.iter().find(|it| coins.offers_inputs_of(it)) {
                return Err(blocked_by(earlier));
            }
            // Where only some are free, another transaction has taken this one's place.
            in_flight.retain(|earlier| !coins.has_an_input_of(earlier));
        }
        Ok(Self { rpc, funds: Funds::read(rpc).await?, reserved: in_flight })
    }

    pub async fn payment(self, transfer: &Transfer) -> Result<Draft> {
        let Transfer { to, amount, .. } = transfer;
        let params = json!({"destinations": [{"address": to, "amount": amount.to_u64()?}]});
        let prepared: WalletTx = self.prepare("transfer", params, *amount).await?;
        if !prepared.names_recipient(to) {
            return Err(not_as_requested(self.rpc));
        }
        self.check(transfer.clone(), prepared)
    }

    /// All that is unlocked, from every subaddress.
    pub async fn sweep(self, network: &Network, to: &str) -> Result<(Amount, Draft)> {
        let params = json!({"address": to, "subaddr_indices_all": true});
        let swept: Swept = self.prepare("sweep_all", params, Amount(1)).await?;
        if swept.tx_hash_list.len() > 1 {
            return Err(too_large());
        }
        let prepared = swept.into_last().ok_or_else(|| not_as_requested(self.rpc))?;
        let (amount, locked) = (Amount::from(prepared.amount), self.funds.locked());
        if locked.amount != Amount::ZERO {
            let (left, blocks) = (XMR.unit.label(locked.amount), locked.blocks);
            tracing::warn!("{left} is locked for {blocks} more blocks, and stays in the wallet.");
        }
        let transfer = Transfer::plain(network.clone(), to.to_owned(), amount);
        Ok((amount, self.check(transfer, prepared)?))
    }

    async fn prepare<T: DeserializeOwned>(
        &self,
        method: &str,
        params: Value,
        least: Amount,
    ) -> Result<T> {
        if !self.funds.could_cover(least) {
            return Err(self.funds.too_little_for(least));
        }
        self.rpc.attempt(method, without_relay(params)).await?.map_err(|refusal| {
            match refusal.code {
                NOT_ENOUGH_MONEY | NOT_ENOUGH_UNLOCKED | NOT_POSSIBLE => {
                    self.funds.too_little_for(least)
                }
                TOO_LARGE => too_large(),
                _ => self.rpc.refused(method, &refusal),
            }
        })
    }

    fn check(&self, transfer: Transfer, prepared: WalletTx) -> Result<Draft> {
        if !prepared.pays(&transfer.to, transfer.amount) {
            return Err(not_as_requested(self.rpc));
        }
        let conflicts = |earlier: &&WalletTx| prepared.inputs().iter().any(|it| earlier.spends(it));
        match self.reserved.iter().find(conflicts) {
            Some(earlier) => Err(blocked_by(earlier)),
            None => prepared.into_draft(transfer),
        }
    }
}

/// Spends one coin that every version spends back to `me`, so that none can be mined with it.
pub async fn cancellation(
    rpc: &Rpc,
    me: &str,
    transfer: &Transfer,
    versions: &[WalletTx],
) -> Result<Draft> {
    let first = versions.first().filter(|it| it.pays(&transfer.to, transfer.amount));
    let first = first.ok_or_else(|| Error::internal("a payment differs from its transaction"))?;
    let coins = Coins::read(rpc).await?;
    let key_image = coins.largest_shared_by(versions).ok_or_else(|| {
        Error::invalid(
            format!(
                "The wallet counts the coins of {} as spent, and Monero's nodes replace no \
                 transaction that they hold.",
                first.tx_hash
            ),
            "Wait for a block. If the node has dropped it, the wallet frees the coins within \
             ten minutes, and then it can be cancelled.",
        )
    })?;
    let params = without_relay(json!({"address": me, "key_image": key_image}));
    let mut prepared: WalletTx = rpc.call("sweep_single", params).await?;
    if prepared.inputs() != [key_image] || !prepared.pays(me, Amount::from(prepared.amount)) {
        return Err(not_as_requested(rpc));
    }
    prepared.cancels = true;
    prepared.into_draft(transfer.clone())
}

fn without_relay(mut params: Value) -> Value {
    params["account_index"] = 0.into();
    params["do_not_relay"] = true.into();
    params["get_tx_metadata"] = true.into();
    params
}

fn not_as_requested(rpc: &Rpc) -> Error {
    rpc.url().blame("prepared something other than this payment; none was sent")
}

fn too_large() -> Error {
    Error::invalid(
        "This amount needs more coins than one Monero transaction can hold.",
        "Send it in smaller parts.",
    )
}

fn blocked_by(earlier: &WalletTx) -> Error {
    Error::unavailable(
        format!(
            "The network has not taken the Monero transaction {}, and a new one could spend the \
             same coins, so none was made.",
            earlier.tx_hash
        ),
        "sovr keeps sending that one. If it stays refused, the owner finds it with \
         `sovr payment list` and ends it with `sovr payment cancel`. Then repeat this call.",
    )
}
