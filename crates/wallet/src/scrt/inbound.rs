//! The payments that an address has received, each read from a node once. Blocks are final, so
//! what is stored stays true, also when a node has pruned it.
//!
//! Payments are sealed, and their ids and amounts are keyed digests; heights are in the clear.

use rusqlite::{OptionalExtension, Transaction};
use sovr_core::{Address, Amount, Network, Result};
use sovr_home::IdentityDir;
use sovr_home::store::{LazyDatabase, seal, unseal_rows};
use sovr_keys::Keys;

use super::history::PAGE_SIZE;
use super::included::{Included, Page, Payment, confirmations};
use super::lcd::{Node, Search};
use crate::{Inbound, InvoiceId};

const MIGRATIONS: &[&str] = &["
    CREATE TABLE cursors (
        network TEXT PRIMARY KEY, height INTEGER NOT NULL, missing INTEGER NOT NULL,
        lowest INTEGER NOT NULL
    ) STRICT;
    CREATE TABLE transactions (
        network TEXT NOT NULL, name TEXT NOT NULL, PRIMARY KEY (network, name)
    ) STRICT, WITHOUT ROWID;
    CREATE TABLE payments (
        name TEXT PRIMARY KEY, network TEXT NOT NULL, height INTEGER NOT NULL,
        amount TEXT NOT NULL, names_invoice INTEGER NOT NULL, sealed BLOB NOT NULL
    ) STRICT;
    CREATE INDEX by_amount ON payments (network, amount, height);
    CREATE INDEX by_invoice ON payments (network, names_invoice, height);
"];

#[derive(Clone)]
pub struct InboundStore {
    database: LazyDatabase,
    keys: Keys,
    network: String,
}

#[derive(Clone, Copy, Default)]
struct Cursor {
    /// Reading goes on from this block.
    height: u64,
    /// How many transactions the last full read lacked, by the node's own count.
    missing: u64,
    /// The first block that this node had kept.
    lowest: u64,
}

impl InboundStore {
    pub fn new(dir: &IdentityDir, keys: &Keys, network: &Network) -> Self {
        let database = LazyDatabase::new(dir.file("store").join("scrt.db"), MIGRATIONS);
        Self { database, keys: keys.clone(), network: network.to_string() }
    }

    /// Takes one request if nothing is new. Each page is saved, so a cancelled call loses nothing.
    pub async fn catch_up(&self, node: Node<'_>) -> Result<()> {
        let events = format!("transfer.recipient='{}'", self.keys.address());
        let Page { transactions, total } = node.search(Search::newest(&events)).await?;
        let Some(newest) = transactions.first() else { return Ok(()) };
        let mut cursor = self.cursor().await?;
        if cursor.height < newest.height || !self.knows(&newest.txid).await? {
            // A test chain can start afresh under the same id.
            cursor.height = if cursor.height > newest.height { 0 } else { cursor.height };
            cursor = self.read_from(node, &events, cursor).await?;
        }
        // An earlier node may have lacked what this one has.
        let mut missing = total.saturating_sub(self.count().await?);
        let lowest = if missing > 0 { node.lowest_block().await?.unwrap_or(0) } else { u64::MAX };
        if missing > cursor.missing || lowest < cursor.lowest {
            cursor = self.read_from(node, &events, Cursor { height: 0, missing, lowest }).await?;
            missing = total.saturating_sub(self.count().await?);
        }
        if missing < cursor.missing {
            self.keep(Vec::new(), Cursor { missing, ..cursor }).await?;
        }
        Ok(())
    }

    /// The height up to which payments have been read.
    pub async fn height(&self) -> Result<u64> {
        Ok(self.cursor().await?.height)
    }

    /// Those of an amount, or else those whose memo is an invoice's id. Oldest first.
    pub async fn payments(&self, amount: Option<Amount>, tip: u64) -> Result<Vec<Inbound>> {
        let (network, keys) = (self.network.clone(), self.keys.clone());
        let amount = amount.map(|amount| self.digest(&amount.0.to_string())).transpose()?;
        let which =
            if amount.is_some() { "amount = ?2" } else { "names_invoice = 1 AND ?2 IS NULL" };
        let select = format!(
            "SELECT name, sealed FROM payments WHERE network = ?1 AND {which} ORDER BY height"
        );
        let all = self.database.read(move |db| unseal_rows(db, &keys, &select, (network, amount)));
        Ok(all.await?.into_iter().map(|payment: Payment| payment.into_inbound(tip)).collect())
    }

    /// Asks by height and not by page, since pruning moves the pages.
    async fn read_from(&self, node: Node<'_>, events: &str, mut cursor: Cursor) -> Result<Cursor> {
        let (mut page, mut previous) = (1, None);
        loop {
            let search = Search { events, from: Some(cursor.height), page, size: PAGE_SIZE };
            let Page { transactions, total } = node.search(search).await?;
            let is_last = (page * PAGE_SIZE) as u64 >= total;
            let last = transactions.last().map(|tx| (tx.height, tx.txid.clone()));
            if !is_last && (last.is_none() || (page > 1 && last == previous)) {
                return Err(node.blame("repeats or withholds pages of history"));
            }
            match last {
                Some((height, _)) if height > cursor.height => (cursor.height, page) = (height, 1),
                _ => page += 1,
            }
            previous = last;
            self.keep(transactions, cursor).await?;
            if is_last {
                return Ok(cursor);
            }
        }
    }

    /// A power cut loses a page together with its cursor, and the node still has both.
    async fn keep(&self, transactions: Vec<Included>, cursor: Cursor) -> Result<()> {
        let (this, stored) = (self.clone(), |number| i64::try_from(number).unwrap_or(i64::MAX));
        let write = move |db: &Transaction| {
            let Self { keys, network, .. } = &this;
            let mut see = db.prepare_cached("INSERT OR IGNORE INTO transactions VALUES (?, ?)")?;
            let mut add =
                db.prepare_cached("INSERT OR IGNORE INTO payments VALUES (?, ?, ?, ?, ?, ?)")?;
            for tx in transactions {
                let name = this.digest(&tx.txid)?;
                see.execute([network, &name])?;
                for payment in tx.inbound(keys.address()) {
                    let name = format!("scrt/{name}/{}", payment.output);
                    let amount = this.digest(&payment.amount.0.to_string())?;
                    let names_invoice =
                        payment.memo.as_ref().is_some_and(|memo| memo.parse::<InvoiceId>().is_ok());
                    let sealed = seal(keys, &name, &payment)?;
                    add.execute((name, network, stored(tx.height), amount, names_invoice, sealed))?;
                }
            }
            let row =
                (network, stored(cursor.height), stored(cursor.missing), stored(cursor.lowest));
            db.execute("INSERT OR REPLACE INTO cursors VALUES (?, ?, ?, ?)", row)?;
            Ok(())
        };
        self.database.run(move |db| db.write_unsynced(write)).await
    }

    async fn cursor(&self) -> Result<Cursor> {
        let network = self.network.clone();
        let read = self.database.read(move |db| {
            let select = "SELECT height, missing, lowest FROM cursors WHERE network = ?";
            Ok(db.query_row(select, [network], |row| row.try_into()).optional()?)
        });
        let row: (i64, i64, i64) = read.await?.unwrap_or_default();
        let [height, missing, lowest] = <[_; 3]>::from(row).map(i64::unsigned_abs);
        Ok(Cursor { height, missing, lowest })
    }

    async fn knows(&self, txid: &str) -> Result<bool> {
        let select = "SELECT 1 FROM transactions WHERE network = ? AND name = ?";
        let key = [self.network.clone(), self.digest(txid)?];
        self.database.read(move |db| Ok(db.prepare_cached(select)?.exists(key)?)).await
    }

    async fn count(&self) -> Result<u64> {
        let select = "SELECT count(*) FROM transactions WHERE network = ?";
        let key = [self.network.clone()];
        let count = self.database.read(move |db| Ok(db.query_row(select, key, |row| row.get(0))?));
        count.await.map(i64::unsigned_abs)
    }

    fn digest(&self, text: &str) -> Result<String> {
        self.keys.digest(format!("{} inbound {text}", self.network).as_bytes())
    }
}

impl Payment {
    fn into_inbound(self, tip: u64) -> Inbound {
        Inbound {
            txid: self.txid,
            output: self.output,
            amount: self.amount,
            memo: self.memo,
            from: self.from.iter().map(Address::to_string).collect(),
            height: Some(self.height),
            confirmations: confirmations(self.height, tip),
            ts: self.ts,
            ..Inbound::default()
        }
    }
}
