//! Issued invoices, and the payments that each has claimed. Terms are sealed, and ids and outputs
//! are keyed digests; positions and times are in the clear.

use std::collections::HashSet;

use rusqlite::{OptionalExtension, Transaction, params};
use sovr_core::{Network, Result};
use sovr_home::IdentityDir;
use sovr_home::store::{LazyDatabase, StoreResult, seal, unseal};
use sovr_keys::Keys;

use super::evidence::Evidence;
use super::matching::Claim;
use super::{Inbound, Invoice, InvoiceId, Issued};

/// The primary key of `claims` is what keeps one output from settling two invoices.
const MIGRATIONS: &[&str] = &["
    CREATE TABLE invoices (
        name TEXT PRIMARY KEY, network TEXT NOT NULL, position INTEGER NOT NULL,
        expires_at INTEGER NOT NULL, checked_at INTEGER NOT NULL DEFAULT 0,
        standing TEXT NOT NULL DEFAULT 'unpaid' CHECK (standing IN ('unpaid', 'paid', 'replaced')),
        sealed BLOB NOT NULL
    ) STRICT;
    CREATE INDEX by_position ON invoices (network, position);
    CREATE INDEX by_standing ON invoices (network, standing, expires_at);
    CREATE TABLE claims (
        output TEXT PRIMARY KEY, invoice TEXT NOT NULL REFERENCES invoices,
        first_seen INTEGER NOT NULL
    ) STRICT;
"];

#[derive(Clone)]
pub struct Book {
    pub(super) database: LazyDatabase,
    pub(super) keys: Keys,
}

impl Book {
    pub fn new(dir: &IdentityDir, keys: &Keys) -> Self {
        let path = dir.file("store").join("invoices.db");
        Self { database: LazyDatabase::new(path, MIGRATIONS), keys: keys.clone() }
    }

    /// The invoice that it `replaces` no longer counts as unpaid.
    pub async fn add(&self, issued: &Issued, replaces: Option<InvoiceId>) -> Result<()> {
        let Invoice { id, terms, .. } = &issued.invoice;
        let name = self.name(*id)?;
        let sealed = seal(&self.keys, &name, issued)?;
        let row = (name, terms.network.to_string(), issued.position, terms.expires_at, sealed);
        let replaced = replaces.map(|id| self.name(id)).transpose()?;
        let write = move |db: &Transaction| {
            db.execute("UPDATE invoices SET standing = 'replaced' WHERE name = ?", [replaced])?;
            db.execute(
                "INSERT INTO invoices (name, network, position, expires_at, sealed)
                 VALUES (?, ?, ?, ?, ?)",
                row,
            )?;
            Ok(())
        };
        self.database.run(move |db| db.write(write)).await
    }

    pub async fn find(&self, id: InvoiceId) -> Result<Option<Issued>> {
        let (name, keys) = (self.name(id)?, self.keys.clone());
        self.read(move |db| {
            let select = "SELECT sealed FROM invoices WHERE name = ?";
            let sealed =
                db.query_row(select, [&name], |row| row.get::<_, Vec<u8>>(0)).optional()?;
            Ok(sealed.map(|sealed| unseal(&keys, &name, &sealed)).transpose()?)
        })
        .await
    }

    pub async fn has_any(&self, network: &Network) -> Result<bool> {
        let network = network.to_string();
        let select = "SELECT EXISTS (SELECT 1 FROM invoices WHERE network = ?)";
        self.read(move |db| Ok(db.query_row(select, [network], |row| row.get(0))?)).await
    }

    /// Every invoice on a network, or those at one position.
    pub async fn all(&self, network: &Network, position: Option<u32>) -> Result<Vec<Issued>> {
        let (network, keys) = (network.to_string(), self.keys.clone());
        self.read(move |db| {
            let mut select = db.prepare_cached(
                "SELECT name, sealed FROM invoices WHERE network = ? AND position BETWEEN ? AND ?",
            )?;
            let wanted = (network, position.unwrap_or(0), position.unwrap_or(u32::MAX));
            let rows = select.query_map(wanted, |row| <(String, Vec<u8>)>::try_from(row))?;
            rows.map(|row| Ok(row.map(|(name, sealed)| unseal(&keys, &name, &sealed))??)).collect()
        })
        .await
    }

    /// Gives the invoice what the evidence allows. Returns the payments that are now its own, and
    /// those that may be.
    pub async fn claim(
        &self,
        invoice: &Invoice,
        payments: Vec<(Inbound, Evidence)>,
        now: i64,
    ) -> Result<(Vec<Claim>, Vec<Inbound>)> {
        let (name, network) = (self.name(invoice.id)?, &invoice.terms.network);
        let (mut seen, mut outputs) = (HashSet::new(), Vec::new());
        // Each output once, however often a node listed it.
        for (payment, evidence) in payments.into_iter().filter(|it| seen.insert(it.0.name())) {
            outputs.push((self.output(network, &payment)?, payment, evidence));
        }
        let changes_nothing_lasting = outputs.is_empty();
        let write = move |db: &Transaction| {
            let (mut claims, mut candidates) = (Vec::new(), Vec::new());
            for (output, payment, evidence) in outputs {
                let claim = claimant(db, &output)?;
                let first_seen = claim.as_ref().map_or(now, |(_, first_seen)| *first_seen);
                match (evidence, claim.map(|(by, _)| by == name)) {
                    (Evidence::Open, _) | (Evidence::Shared, None) => candidates.push(payment),
                    (_, Some(true)) => claims.push(Claim { payment, first_seen }),
                    (Evidence::Decisive, _) | (Evidence::Sole, None) => {
                        let insert = "INSERT OR REPLACE INTO claims VALUES (?, ?, ?)";
                        db.execute(insert, params![output, name, first_seen])?;
                        claims.push(Claim { payment, first_seen });
                    }
                    (Evidence::Sole | Evidence::Shared, Some(false)) => {}
                }
            }
            // Its address is in use either way.
            let mut arrived = claims.iter().map(|claim| &claim.payment).chain(&candidates);
            db.execute(
                "UPDATE invoices SET checked_at = ?, standing = iif(?, 'paid', 'unpaid')
                 WHERE name = ? AND standing != 'replaced'",
                params![now, arrived.any(|payment| payment.height.is_some()), name],
            )?;
            Ok((claims, candidates))
        };
        self.database
            .run(
                move |db| {
                    if changes_nothing_lasting { db.write_unsynced(write) } else { db.write(write) }
                },
            )
            .await
    }

    pub async fn unclaimed(&self, network: &Network, all: Vec<Inbound>) -> Result<Vec<Inbound>> {
        let named = all.into_iter().map(|payment| Ok((self.output(network, &payment)?, payment)));
        let all: Vec<_> = named.collect::<Result<_>>()?;
        self.read(move |db| {
            let mut unclaimed = Vec::new();
            for (output, payment) in all {
                if claimant(db, &output)?.is_none() {
                    unclaimed.push(payment);
                }
            }
            Ok(unclaimed)
        })
        .await
    }

    fn name(&self, id: InvoiceId) -> Result<String> {
        Ok(format!("invoices/{}", self.keys.digest(id.to_string().as_bytes())?))
    }

    fn output(&self, network: &Network, payment: &Inbound) -> Result<String> {
        self.keys.digest(format!("{network} {}", payment.name()).as_bytes())
    }

    pub(super) async fn read<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Transaction) -> StoreResult<T> + Send + 'static,
    ) -> Result<T> {
        self.database.run(move |db| db.read(query)).await
    }
}

/// The invoice that has claimed an output, and when.
fn claimant(db: &Transaction, output: &str) -> StoreResult<Option<(String, i64)>> {
    let mut select =
        db.prepare_cached("SELECT invoice, first_seen FROM claims WHERE output = ?")?;
    Ok(select.query_row([output], |row| row.try_into()).optional()?)
}
