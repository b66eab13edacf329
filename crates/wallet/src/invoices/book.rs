//! Issued invoices, and the payments that each has claimed. Terms are sealed, and ids and outputs
//! are keyed digests; positions and times are in the clear.

use rusqlite::{OptionalExtension, Transaction, params};
use sovr_core::{Network, Result};
use sovr_home::IdentityDir;
use sovr_home::store::{LazyDatabase, StoreResult, seal, unseal};
use sovr_keys::Keys;

use super::matching::Claim;
use super::{Inbound, Invoice, InvoiceId, Issued, Marking};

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

    /// The invoice that it `replaces` can claim nothing more.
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

    /// Gives the invoice those of `payments` that are free, and returns those that are now its own.
    pub async fn claim(
        &self,
        invoice: &Invoice,
        payments: Vec<Inbound>,
        marking: Marking,
        now: i64,
    ) -> Result<Vec<Claim>> {
        let name = self.name(invoice.id)?;
        let payments = self.named(&invoice.terms.network, payments)?;
        let (changes_nothing_lasting, id) = (payments.is_empty(), invoice.id);
        let write = move |db: &Transaction| {
            let (mut claims, mut free) = (Vec::new(), Vec::new());
            for (output, payment) in payments {
                match claimant(db, &output)? {
                    Some((by, first_seen)) if by == name => {
                        claims.push(Claim { payment, first_seen })
                    }
                    Some(_) => {}
                    None => free.push((output, payment)),
                }
            }
            let select = "SELECT standing = 'replaced' FROM invoices WHERE name = ?";
            if db.query_row(select, [&name], |row| row.get(0))? {
                free.clear();
            } else if marking == Marking::Amount {
                // Its own by a receipt, or else one that no receipt gives to another.
                let mut spare = claims.is_empty() && !free.iter().any(|(_, it)| it.names(id));
                free.retain(|(_, it)| {
                    it.names(id) || (it.memo.is_none() && std::mem::take(&mut spare))
                });
            }
            for (output, payment) in free {
                db.execute("INSERT INTO claims VALUES (?, ?, ?)", params![output, name, now])?;
                claims.push(Claim { payment, first_seen: now });
            }
            let mined = claims.iter().any(|claim| claim.payment.height.is_some());
            db.execute(
                "UPDATE invoices SET checked_at = ?, standing = iif(?, 'paid', 'unpaid')
                 WHERE name = ? AND standing != 'replaced'",
                params![now, mined, name],
            )?;
            Ok(claims)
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
        let all = self.named(network, all)?;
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

    /// Each output once, however often a node listed it.
    fn named(&self, network: &Network, payments: Vec<Inbound>) -> Result<Vec<(String, Inbound)>> {
        let mut seen = std::collections::HashSet::new();
        let name = |payment: Inbound| {
            Ok((self.keys.digest(format!("{network} {}", payment.name()).as_bytes())?, payment))
        };
        payments.into_iter().filter(|payment| seen.insert(payment.name())).map(name).collect()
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
