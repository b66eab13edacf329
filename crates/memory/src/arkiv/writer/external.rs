//! Prepare and submit, for clients that sign for themselves and pay their own gas.

use alloy_primitives::B256;
use serde_json::json;
use sovr_core::Result;
use sovr_evm::{Signed, Tag};
use sovr_home::blocking;

use super::plan::{Intent, Planner};
use super::requests::{Waiting, to_strings};
use super::{ensure_writer, rejected};
use crate::api::{Prepare, Prepared, PreparedFees, PreparedTransaction, Submit, Submitted};
use crate::arkiv::Arkiv;
use crate::arkiv::abi::{self, ARKIV};
use crate::arkiv::node::misbehaved;
use crate::attribute::as_key;
use crate::error::{counted, inside, invalid};
use crate::patch::MAX_ENTITIES;
use crate::{AttributeType, Definition, Fault, Scalar};

const AUDIT_ACTION: &str = "arkiv.submitted";
const MAX_TRANSACTIONS: usize = 256;
/// Twice what the largest entity takes, in hex.
const MAX_TRANSACTION_DIGITS: usize = 600_000;

impl Arkiv {
    /// Plans an upsert for another signer. Nothing is signed or sent.
    pub async fn prepare(self, name: String, request: Prepare) -> Result<Prepared> {
        counted("/entities", request.entities.len(), MAX_ENTITIES)?;
        let Ok(Scalar::Addr(from)) = AttributeType::Addr.parse(&request.from) else {
            let hint = "Give 0x and 40 hex digits.";
            return Err(invalid("/from", "from is not an address.", hint));
        };
        let (chain, collection) = (&self.chain, self.writable(&name).await?);
        let (definition, chain_id) = (&collection.definition, chain.id());
        ensure_writer(definition, from)?;
        self.call.guard().check_async().await?;
        let intent = Intent::Upsert(self.patches(&collection, request.entities).await?);

        let next = chain.node.nonce(from, Tag::Pending).await?;
        // What is unmined may create one of these ids, and a lookup would not see it.
        if next > chain.node.nonce(from, Tag::Latest).await? {
            let detail = format!("A transaction from {from} is not mined yet.");
            return Err(Fault::NotReady.error(detail, "Prepare again once it is."));
        }
        let head = chain.node.head().await?.number;
        let found = chain.look_up(definition, &intent.references(), head).await?;
        let found = found.ok_or_else(|| misbehaved("answered a query from an earlier block"))?;
        let entity_nonce = chain.node.entity_nonce(from).await?;
        let (results, changes) =
            Planner { definition, chain_id, from, entity_nonce, found }.plan(&intent)?;
        // Estimating gas shows the entities to the node, so a freeze is checked first.
        self.call.guard().check_async().await?;
        let drafts = chain.draft(from, &changes).await?;
        let (fees, source) = chain.fees().await;

        let (max, tip) = (format!("{:#x}", fees.max), format!("{:#x}", fees.tip));
        let unsigned =
            drafts.iter().zip(next..=u64::MAX).map(|(draft, nonce)| PreparedTransaction {
                kind: 2,
                chain_id,
                from: from.to_string(),
                to: ARKIV.to_string(),
                data: draft.data.to_string(),
                value: "0x0",
                nonce,
                gas: chain.transaction(draft, nonce, fees).gas_limit,
                gas_estimate: draft.gas_estimate,
                max_fee_per_gas: max.clone(),
                max_priority_fee_per_gas: tip.clone(),
            });
        let transactions = unsigned.collect();
        let fees = PreparedFees { max_fee_per_gas: max, max_priority_fee_per_gas: tip, source };
        Ok(Prepared { chain_id, from: from.to_string(), fees, transactions, results })
    }

    /// Checks every transaction before it sends any. A repeat is harmless, as the chain mines the
    /// same bytes only once.
    pub async fn submit(self, name: String, request: Submit) -> Result<Submitted> {
        let waiting =
            Waiting::read(&self.call, request.wait.as_deref(), request.timeout_ms, 600_000)?;
        let (chain, collection) = (&self.chain, self.writable(&name).await?);
        let chain_id = chain.id();
        let transactions = blocking(move || request.read(&collection.definition, chain_id)).await?;
        let hashes: Vec<B256> = transactions.iter().map(|(hash, _)| *hash).collect();

        let send = async {
            for (at, (_, signed)) in transactions.iter().enumerate() {
                let Some(signed) = signed else { continue };
                let (caller, from) = (self.call.caller.clone(), signed.from.to_string());
                let permit =
                    chain.gate.permit_client_broadcast(AUDIT_ACTION, caller, from, signed.into());
                let failure = match chain.broadcast(permit.await?).await {
                    Ok(true) => continue,
                    Ok(false) => misbehaved("did not say whether it took a transaction"),
                    Err(refusal) => rejected(refusal),
                };
                return Err(failure.with("tx_hashes", json!(hashes[..at])));
            }
            Ok(())
        };
        waiting.bound(&[], send).await?;
        let tx_hashes = to_strings(&hashes);
        if !waiting.for_receipt {
            return Ok(Submitted { tx_hashes, block_number: None, created_keys: Vec::new() });
        }
        let mined = waiting.bound(&hashes, chain.watch(&transactions)).await?;
        self.await_index(&name, &mined, waiting).await?;
        let created_keys = to_strings(&mined.created);
        Ok(Submitted { tx_hashes, block_number: Some(mined.block), created_keys })
    }
}

impl Submit {
    fn read(self, definition: &Definition, chain_id: u64) -> Result<Vec<(B256, Option<Signed>)>> {
        let (field, items, are_hashes) = match (self.signed_transactions, self.tx_hashes) {
            (Some(signed), None) => ("/signed_transactions", signed, false),
            (None, Some(hashes)) => ("/tx_hashes", hashes, true),
            _ => {
                let detail = "It is unclear which transactions are meant.";
                let hint = "Give one of signed_transactions and tx_hashes.";
                return Err(invalid("/signed_transactions", detail, hint));
            }
        };
        counted(field, items.len(), MAX_TRANSACTIONS)?;
        let read = |text: &str| {
            if are_hashes {
                let hint = "Give 0x and 64 hex digits.";
                let wrong = || Fault::InvalidArgument.error("This is not a hash.", hint);
                return Ok((as_key(text).ok_or_else(wrong)?, None));
            }
            let signed = read_signed(text, chain_id).map_err(|fault| {
                let hint = "Sign a prepared transaction just as it is.";
                Fault::InvalidArgument.error(format!("The transaction {fault}."), hint)
            })?;
            ensure_writer(definition, signed.from)?;
            Ok((signed.hash(), Some(signed)))
        };
        let placed = items.iter().enumerate();
        placed.map(|(at, text)| read(text).map_err(inside(format!("{field}/{at}")))).collect()
    }
}

fn read_signed(text: &str, chain_id: u64) -> Result<Signed, &'static str> {
    if text.len() > MAX_TRANSACTION_DIGITS {
        return Err("has more than 300,000 bytes");
    }
    let signed = Signed::decode(text.parse().map_err(|_| "is not hex")?)?;
    match &signed.transaction {
        call if call.chain_id != chain_id => Err("is for another chain"),
        call if call.to != ARKIV.into() => Err("does not go to Arkiv's address"),
        call if !call.value.is_zero() => Err("carries a value"),
        call if !abi::is_execute(&call.input) => Err("is not a call of execute"),
        _ => Ok(signed),
    }
}
