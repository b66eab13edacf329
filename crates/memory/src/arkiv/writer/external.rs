//! Prepare and submit, for clients that sign for themselves and pay their own gas.

use alloy_primitives::B256;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sovr_core::Result;
use sovr_evm::{Signed, Tag};
use sovr_gate::audit::Event;
use utoipa::ToSchema;

use super::plan::{Planner, Wanted};
use super::requests::{Waiting, texts};
use super::{ensure_writer, rejected};
use crate::api::{EntityInput, Written};
use crate::arkiv::abi::{self, ARKIV};
use crate::arkiv::node::{misbehaved, rpc_error};
use crate::patch::MAX_ENTITIES;
use crate::problem::{counted, inside};
use crate::reads::as_key;
use crate::{AttributeType, Definition, Fault, Memory, Scalar};

const MAX_TRANSACTIONS: usize = 256;
/// Twice what the largest entity takes, in hex.
const MAX_TRANSACTION_DIGITS: usize = 600_000;

#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Prepare {
    pub entities: Vec<EntityInput>,
    /// The address that will sign.
    pub from: String,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Prepared {
    pub chain_id: u64,
    pub from: String,
    pub fees: PreparedFees,
    pub transactions: Vec<PreparedTransaction>,
    /// A new entity's key holds if no other create from that address comes first.
    pub results: Vec<Written>,
}

/// Wei per unit of gas, in hex.
#[derive(Debug, Serialize, ToSchema)]
pub struct PreparedFees {
    pub max_fee_per_gas: String,
    pub max_priority_fee_per_gas: String,
    /// `fee_history`, `gas_price` or `static`.
    pub source: &'static str,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct PreparedTransaction {
    #[serde(rename = "type")]
    pub kind: u8,
    pub chain_id: u64,
    pub from: String,
    pub to: String,
    pub data: String,
    pub value: &'static str,
    pub nonce: u64,
    pub gas: u64,
    pub gas_estimate: u64,
    pub max_fee_per_gas: String,
    pub max_priority_fee_per_gas: String,
}

/// Exactly one of `signed_transactions` and `tx_hashes`.
#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Submit {
    pub signed_transactions: Option<Vec<String>>,
    /// Of transactions that the client has sent itself.
    pub tx_hashes: Option<Vec<String>>,
    pub wait: Option<String>,
    pub timeout_ms: Option<i64>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Submitted {
    pub tx_hashes: Vec<String>,
    pub block_number: Option<u64>,
    pub created_keys: Vec<String>,
}

impl Memory {
    /// Plans an upsert for another signer. Nothing is signed or sent.
    pub async fn prepare(&self, name: String, request: Prepare) -> Result<Prepared> {
        counted("/entities", request.entities.len(), MAX_ENTITIES)?;
        let Ok(Scalar::Addr(from)) = AttributeType::Addr.parse(&request.from) else {
            let hint = "Give 0x and 40 hex digits.";
            return Err(Fault::InvalidArgument.at("/from", "from is not an address.", hint));
        };
        let (writer, shelf) = self.writer_for(&name).await?;
        let (definition, chain_id) = (&shelf.definition, writer.chain_id());
        ensure_writer(definition, from)?;
        self.guard().check_async().await?;
        let wanted = Wanted::Upsert(self.patches(&writer, &shelf, request.entities).await?);

        let next = writer.rpc().await.nonce(from, Tag::Pending).await.map_err(rpc_error)?;
        // What is unmined may create one of these ids, and a lookup would not see it.
        if next > writer.rpc().await.nonce(from, Tag::Latest).await.map_err(rpc_error)? {
            let detail = format!("A transaction from {from} is not mined yet.");
            return Err(Fault::NotReady.error(detail, "Prepare again once it is."));
        }
        let head = writer.0.node.head().await?.number;
        let found = writer.look_up(definition, &wanted.references(), head).await?;
        let found = found.ok_or_else(|| misbehaved("answered a query from an earlier block"))?;
        let entity_nonce = writer.entity_nonce(from).await?;
        let (results, changes) =
            Planner { definition, chain_id, from, entity_nonce, found }.plan(&wanted)?;
        // Estimating shows the entities to the node.
        self.guard().check_async().await?;
        let drafts = writer.draft(from, &changes).await?;
        let (fees, source) = writer.fees().await;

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
                gas: writer.transaction(draft, nonce, fees).gas,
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
    pub async fn submit(&self, name: String, request: Submit) -> Result<Submitted> {
        let waiting = Waiting::read(request.wait.as_deref(), request.timeout_ms, 600_000)?;
        let (writer, shelf) = self.writer_for(&name).await?;
        let chain_id = writer.chain_id();
        let transactions = self.run(move |_| request.read(&shelf.definition, chain_id)).await?;
        let hashes: Vec<B256> = transactions.iter().map(|(hash, _)| *hash).collect();

        let send = async {
            for (at, (hash, signed)) in transactions.iter().enumerate() {
                let Some(signed) = signed else { continue };
                let event = Event::new("arkiv.submitted").with("txHash", hash.to_string());
                let event = event.with("from", signed.from.to_string());
                let guard = self.guard();
                let log = writer
                    .gate()
                    .commit_async(move |commit| guard.check().and_then(|()| commit.audit(event)));
                log.await?;
                let failure = match writer.broadcast(signed).await {
                    Ok(true) => continue,
                    Ok(false) => misbehaved("did not say whether it took a transaction"),
                    Err(refusal) => rejected(refusal),
                };
                return Err(failure.with("tx_hashes", json!(hashes[..at])));
            }
            Ok(())
        };
        waiting.bound(&[], send).await?;
        let tx_hashes = texts(&hashes);
        if !waiting.for_receipt {
            return Ok(Submitted { tx_hashes, block_number: None, created_keys: Vec::new() });
        }
        let mined = waiting.bound(&hashes, writer.watch(&transactions)).await?;
        self.await_index(&name, &mined, waiting).await?;
        Ok(Submitted {
            tx_hashes,
            block_number: Some(mined.block),
            created_keys: texts(&mined.created),
        })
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
                return Err(Fault::InvalidArgument.at("/signed_transactions", detail, hint));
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
        call if call.to != ARKIV => Err("does not go to Arkiv's address"),
        call if !call.value.is_zero() => Err("carries a value"),
        call if !abi::is_execute(&call.data) => Err("is not a call of execute"),
        _ => Ok(signed),
    }
}
