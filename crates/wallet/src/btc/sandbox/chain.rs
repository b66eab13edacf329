//! The play chain's tables and rules. Every query uses an index, so history does not slow it.

use std::collections::HashSet;

use bitcoin::consensus::{Decodable, deserialize, serialize};
use bitcoin::constants::genesis_block;
use bitcoin::hashes::Hash;
use bitcoin::{BlockHash, OutPoint, Script, Transaction, TxIn, TxOut, Txid, absolute, transaction};
use rusqlite::types::Type;
use rusqlite::{Connection, OptionalExtension, Row, params};
use sovr_core::Error;
use sovr_home::clock;
use sovr_home::store::StoreResult;

use crate::btc::node::{ListedTx, Page, Status};
use crate::btc::settings::BtcNetwork;
use crate::btc::{total, witness};

const PAGE: usize = 100;

/// Txids, transactions and outputs are stored in Bitcoin's own encoding.
pub const MIGRATIONS: &[&str] = &["
    CREATE TABLE blocks (
        height INTEGER PRIMARY KEY, time INTEGER NOT NULL,
        txid BLOB NOT NULL UNIQUE, tx BLOB NOT NULL
    ) STRICT;
    CREATE TABLE coins (
        txid BLOB NOT NULL, vout INTEGER NOT NULL, script BLOB NOT NULL, output BLOB NOT NULL,
        spender BLOB, PRIMARY KEY (txid, vout)
    ) STRICT;
    CREATE INDEX unspent ON coins (script) WHERE spender IS NULL;
    CREATE TABLE activity (
        script BLOB NOT NULL, height INTEGER NOT NULL, PRIMARY KEY (script, height)
    ) STRICT, WITHOUT ROWID;
"];

#[derive(Clone, Copy)]
pub struct Chain<'a>(pub &'a Connection);

struct Coin {
    output: TxOut,
    is_spent: bool,
}

impl Chain<'_> {
    /// Makes a coin from nothing. Its input is random, so that no two gifts share a txid.
    pub fn mint(self, gift: TxOut) -> StoreResult<Txid> {
        let previous_output = OutPoint::new(Txid::from_byte_array(sovr_keys::random()?), 0);
        let tx = Transaction {
            version: transaction::Version::TWO,
            lock_time: absolute::LockTime::ZERO,
            input: vec![TxIn { previous_output, ..TxIn::default() }],
            output: vec![gift],
        };
        self.mine(&tx, &[])?;
        Ok(tx.compute_txid())
    }

    /// Mines a valid transaction. One that is already mined passes again.
    pub fn submit(self, tx: &Transaction) -> StoreResult<()> {
        if self.find(tx.compute_txid())?.is_some() {
            return Ok(());
        }
        let coins = tx.input.iter().map(|input| self.coin(input.previous_output));
        let spent = judge(tx, coins.collect::<StoreResult<_>>()?).map_err(|reason| {
            let message = format!("The sandbox chain refused the transaction: {reason}.");
            Error::invalid(message, "Nothing was paid by it.")
        })?;
        self.mine(tx, &spent)
    }

    pub fn tip(self) -> StoreResult<u32> {
        Ok(self.0.query_row("SELECT coalesce(max(height), 0) FROM blocks", [], |row| row.get(0))?)
    }

    pub fn find(self, txid: Txid) -> StoreResult<Option<(Transaction, Status)>> {
        let mut select =
            self.0.prepare_cached("SELECT height, time, txid, tx FROM blocks WHERE txid = ?")?;
        Ok(select.query_row([serialize(&txid)], mined).optional()?)
    }

    fn coin(self, OutPoint { txid, vout }: OutPoint) -> StoreResult<Option<Coin>> {
        let sql = "SELECT output, spender IS NOT NULL FROM coins WHERE txid = ? AND vout = ?";
        let read = |row: &Row| Ok(Coin { output: decoded(row, 0)?, is_spent: row.get(1)? });
        let coin = self.0.prepare_cached(sql)?.query_row((serialize(&txid), vout), read);
        Ok(coin.optional()?)
    }

    pub fn block_hash(self, height: u32) -> StoreResult<Option<BlockHash>> {
        if height == 0 {
            return Ok(Some(genesis_block(BtcNetwork::SANDBOX.params).block_hash()));
        }
        let mut select = self.0.prepare_cached("SELECT txid FROM blocks WHERE height = ?")?;
        Ok(select.query_row([height], |row| decoded(row, 0)).optional()?)
    }

    pub fn page(self, script: &Script, after: Option<Txid>) -> StoreResult<Page> {
        let after = after.map(|txid| self.find(txid)).transpose()?.flatten();
        let below = after.and_then(|(_, status)| status.height()).unwrap_or(u32::MAX);
        let mut select = self.0.prepare_cached(
            "SELECT height, time, txid, tx FROM activity JOIN blocks USING (height)
             WHERE script = ? AND activity.height < ? ORDER BY activity.height DESC",
        )?;
        let rows = select.query_map(params![script.as_bytes(), below], mined)?;
        let summaries = rows.take(PAGE).map(|row| {
            let (tx, status) = row?;
            let spent = |input: &TxIn| Ok(self.coin(input.previous_output)?.map(|c| c.output));
            let spent = tx.input.iter().map(spent).collect::<StoreResult<_>>()?;
            Ok(ListedTx { txid: tx.compute_txid(), tx, spent, status })
        });
        let summaries = summaries.collect::<StoreResult<Vec<_>>>()?;
        Ok(Page { is_last: summaries.len() < PAGE, summaries })
    }

    fn mine(self, tx: &Transaction, spent: &[TxOut]) -> StoreResult<()> {
        let (txid, height) = (serialize(&tx.compute_txid()), self.tip()? + 1);
        let time = u32::try_from(clock::now().wall / 1000).unwrap_or_default();
        let block = params![height, time, txid, serialize(tx)];
        self.0.execute("INSERT INTO blocks VALUES (?, ?, ?, ?)", block)?;
        for TxIn { previous_output: coin, .. } in &tx.input {
            let spend = params![txid, serialize(&coin.txid), coin.vout];
            self.0.execute("UPDATE coins SET spender = ? WHERE txid = ? AND vout = ?", spend)?;
        }
        for (vout, output) in (0u32..).zip(&tx.output) {
            let coin = params![txid, vout, output.script_pubkey.as_bytes(), serialize(output)];
            self.0.execute("INSERT INTO coins VALUES (?, ?, ?, ?, NULL)", coin)?;
        }
        for output in spent.iter().chain(&tx.output) {
            let activity = params![output.script_pubkey.as_bytes(), height];
            self.0.execute("INSERT OR IGNORE INTO activity VALUES (?, ?)", activity)?;
        }
        Ok(())
    }
}

/// The outputs that a valid transaction spends, given what the chain has for each input.
fn judge(tx: &Transaction, coins: Vec<Option<Coin>>) -> Result<Vec<TxOut>, String> {
    if tx.input.is_empty() || tx.output.is_empty() {
        return Err("it needs an input and an output".to_owned());
    }
    let (mut spent, mut seen) = (Vec::new(), HashSet::new());
    for (input, coin) in tx.input.iter().zip(coins) {
        let outpoint = input.previous_output;
        let coin = coin.ok_or_else(|| format!("the coin {outpoint} does not exist"))?;
        if coin.is_spent || !seen.insert(outpoint) {
            return Err(format!("the coin {outpoint} is already spent"));
        }
        spent.push(coin.output);
    }
    if let Some(index) = (0..spent.len()).find(|index| !witness::is_signed(tx, *index, &spent)) {
        return Err(format!("the signature for {} is wrong", tx.input[index].previous_output));
    }
    if tx.output.iter().any(|output| output.value < output.script_pubkey.minimal_non_dust()) {
        return Err("an output is dust".to_owned());
    }
    let value = |outputs: &[TxOut]| total(outputs.iter().map(|output| output.value)).to_sat();
    match value(&spent).checked_sub(value(&tx.output)) {
        None => Err("it pays out more than it spends".to_owned()),
        Some(fee) if fee < tx.vsize() as u64 => Err("its fee is under 1 sat/vB".to_owned()),
        Some(_) => Ok(spent),
    }
}

/// From height, time, txid and transaction. A block has the hash of its one transaction.
fn mined(row: &Row) -> rusqlite::Result<(Transaction, Status)> {
    let status = Status::Mined { height: row.get(0)?, time: row.get(1)?, block: decoded(row, 2)? };
    Ok((decoded(row, 3)?, status))
}

fn decoded<T: Decodable>(row: &Row, column: usize) -> rusqlite::Result<T> {
    deserialize(&row.get::<_, Vec<u8>>(column)?).map_err(|cause| {
        rusqlite::Error::FromSqlConversionFailure(column, Type::Blob, cause.into())
    })
}
