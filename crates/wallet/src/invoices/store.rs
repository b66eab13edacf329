//! Issued invoices, and the payments that each has claimed. Terms are sealed, and ids and outputs
//! are keyed digests; positions and times are in the clear.

use std::collections::HashSet;

use rusqlite::{OptionalExtension, Params, Transaction, params};
use sovr_core::{Network, Result};
use sovr_home::IdentityDir;
use sovr_home::store::{LazyDatabase, StoreResult, seal, unseal_rows};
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
pub struct InvoiceStore {
    pub(super) database: LazyDatabase,
    keys: Keys,
}

impl InvoiceStore {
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
        Ok(self.select("name = ?", [self.name(id)?]).await?.pop())
    }

    pub async fn has_any(&self, network: &Network) -> Result<bool> {
        let network = network.to_string();
        let select = "SELECT EXISTS (SELECT 1 FROM invoices WHERE network = ?)";
        self.database.read(move |db| Ok(db.query_row(select, [network], |row| row.get(0))?)).await
    }

    /// Every invoice on a network, or those at one position.
    pub async fn all(&self, network: &Network, position: Option<u32>) -> Result<Vec<Issued>> {
        let wanted = (network.to_string(), position.unwrap_or(0), position.unwrap_or(u32::MAX));
        self.select("network = ? AND position BETWEEN ? AND ?", wanted).await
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
        let is_routine = outputs.is_empty();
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
            .run(move |db| if is_routine { db.write_unsynced(write) } else { db.write(write) })
            .await
    }

    pub async fn unclaimed(&self, network: &Network, all: Vec<Inbound>) -> Result<Vec<Inbound>> {
        let named = all.into_iter().map(|payment| Ok((self.output(network, &payment)?, payment)));
        let all: Vec<_> = named.collect::<Result<_>>()?;
        let query = move |db: &Transaction| {
            let claimed = all.into_iter().map(|(output, it)| Ok((claimant(db, &output)?, it)));
            claimed.collect::<StoreResult<Vec<_>>>()
        };
        let claimed = self.database.read(query).await?.into_iter();
        Ok(claimed.filter_map(|(claim, payment)| claim.is_none().then_some(payment)).collect())
    }

    fn name(&self, id: InvoiceId) -> Result<String> {
        Ok(format!("invoices/{}", self.keys.digest(id.to_string().as_bytes())?))
    }

    fn output(&self, network: &Network, payment: &Inbound) -> Result<String> {
        self.keys.digest(format!("{network} {}", payment.name()).as_bytes())
    }

    pub(super) async fn select(
        &self,
        clause: &str,
        values: impl Params + Send + 'static,
    ) -> Result<Vec<Issued>> {
        let (keys, select) =
            (self.keys.clone(), format!("SELECT name, sealed FROM invoices WHERE {clause}"));
        self.database.read(move |db| unseal_rows(db, &keys, &select, values)).await
    }
}

/// The invoice that has claimed an output, and when.
fn claimant(db: &Transaction, output: &str) -> StoreResult<Option<(String, i64)>> {
    let mut select =
        db.prepare_cached("SELECT invoice, first_seen FROM claims WHERE output = ?")?;
    Ok(select.query_row([output], |row| row.try_into()).optional()?)
}
