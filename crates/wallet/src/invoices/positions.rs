//! Which position, and so which address, a new invoice gets.
//!
//! A restored wallet searches only so far past the last address that was paid. Invoices stay well
//! short of that, which leaves a reserve. After a restore, all the usual positions may belong to
//! forgotten invoices, so new ones take the reserve until one of them is paid.

use std::collections::HashSet;

use rusqlite::{OptionalExtension, Transaction};
use sovr_core::{Code, Error, Network, Result, format_time};
use sovr_home::store::LazyDatabase;
use sovr_home::{clock, hooks};

use super::store::InvoiceStore;
use super::{InvoiceId, Invoices, Issued};
use crate::restored::restored_at;
use crate::{Positions, Wallet};

/// How many unpaid invoices are looked up on the chain before a new one is refused.
const MAX_RECHECKED: u32 = 8;
const MAX_OPEN: u32 = 200;
const RESERVE: u32 = 49;

/// Positions up to `last` may have been given out before the restore.
const MIGRATIONS: &[&str] = &["
    CREATE TABLE skipped (
        network TEXT PRIMARY KEY, restored_at INTEGER NOT NULL, last INTEGER NOT NULL
    ) STRICT;
"];

/// Where the next invoice goes.
pub(super) struct Placement {
    pub position: u32,
    /// The expired invoice that gives its place up.
    pub replaces: Option<InvoiceId>,
    /// Whether another invoice may have had the same address.
    pub reused: bool,
}

/// What bounds the choice.
#[derive(Debug, Clone, Copy)]
struct Bounds {
    /// How far past `last_paid` an invoice usually goes.
    usual: u32,
    last_paid: u32,
    /// The first that the chain shows no payment at or after.
    first_free: u32,
    /// The last that a restore has made us skip.
    skipped: Option<u32>,
}

impl Invoices {
    pub(super) async fn place_invoice(&self, wallet: &dyn Wallet) -> Result<Placement> {
        let (network, now) = (wallet.network(), clock::now().wall);
        self.ensure_few_are_open(wallet, now).await?;
        if let Some(placement) = self.fresh_placement(wallet).await? {
            return Ok(placement);
        }
        // Some may have been paid without anyone asking.
        wallet.balance(&[]).await?;
        if let Some(placement) = self.fresh_placement(wallet).await? {
            return Ok(placement);
        }
        // Only past the last one that was paid, so that its payment makes room for fresh ones.
        let bounds = self.bounds(wallet).await?;
        for issued in self.store.expired(network, now, bounds.first_free).await? {
            self.status(wallet, &issued, 1).await?;
            if let Some(placement) = self.fresh_placement(wallet).await? {
                return Ok(placement);
            }
            if wallet.positions().await?.first_free <= issued.position {
                let replaces = Some(issued.invoice.id);
                return Ok(Placement { position: issued.position, replaces, reused: true });
            }
        }
        let taken = self.store.positions(network, bounds.last_paid).await?;
        match bounds.skipped_position(&taken) {
            Some(position) => Ok(Placement { position, replaces: None, reused: true }),
            None => {
                let count = format!("The last {} invoices", taken.len());
                Err(too_many(&count, network, self.store.open(network, now).await?.1))
            }
        }
    }

    /// Each open invoice is a request to the node for each block.
    async fn ensure_few_are_open(&self, wallet: &dyn Wallet, now: i64) -> Result<()> {
        let network = wallet.network();
        let (open, first_expiry) = self.store.open(network, now).await?;
        if open < MAX_OPEN {
            return Ok(());
        }
        for issued in self.store.unchecked(network, now).await? {
            self.status(wallet, &issued, 1).await?;
            if self.store.open(network, now).await?.0 < MAX_OPEN {
                return Ok(());
            }
        }
        Err(too_many(&format!("{MAX_OPEN} invoices"), network, first_expiry))
    }

    async fn fresh_placement(&self, wallet: &dyn Wallet) -> Result<Option<Placement>> {
        let bounds = self.bounds(wallet).await?;
        let taken = self.store.positions(wallet.network(), bounds.last_paid).await?;
        let position = bounds.fresh_position(&taken, u32::from_le_bytes(sovr_keys::random()?));
        Ok(position.map(|position| Placement { position, replaces: None, reused: false }))
    }

    async fn bounds(&self, wallet: &dyn Wallet) -> Result<Bounds> {
        let Positions { first_free, last_paid, max_unpaid } = wallet.positions().await?;
        let bounds =
            Bounds { usual: hooks::addresses(max_unpaid), last_paid, first_free, skipped: None };
        let Some(restored_at) = restored_at(&self.dir)? else { return Ok(bounds) };
        let network = wallet.network().to_string();
        let decide = move |db: &Transaction| {
            let select = "SELECT restored_at, last FROM skipped WHERE network = ?";
            let before: Option<(i64, u32)> =
                db.query_row(select, [&network], |row| row.try_into()).optional()?;
            if let Some((_, last)) = before.filter(|(at, _)| *at == restored_at) {
                return Ok(last);
            }
            let last = Bounds { skipped: before.map(|(_, last)| last), ..bounds }.last_given_out();
            let insert = "INSERT OR REPLACE INTO skipped VALUES (?, ?, ?)";
            Ok(db.execute(insert, (&network, restored_at, last)).map(|_| last)?)
        };
        let database = LazyDatabase::new(self.dir.file("store").join("positions.db"), MIGRATIONS);
        Ok(Bounds { skipped: Some(database.run(move |db| db.write(decide)).await?), ..bounds })
    }
}

impl Bounds {
    /// The furthest that an invoice can be.
    fn last_given_out(self) -> u32 {
        let usual = self.last_paid.saturating_add(self.usual);
        let reserve = hooks::addresses(RESERVE);
        self.skipped.map_or(usual, |skipped| skipped.clamp(usual - reserve, usual) + reserve)
    }

    /// One that no invoice has had. `taken` has ours, past the last that was paid.
    fn fresh_position(self, taken: &HashSet<u32>, random: u32) -> Option<u32> {
        let first = self.first_free.max(self.skipped.unwrap_or(0) + 1);
        let next = taken.iter().map(|position| position + 1).fold(first, u32::max);
        if next <= self.last_paid.saturating_add(self.usual) {
            return Some(next);
        }
        // At random, since the same words or archive may have been restored before.
        let last = self.last_given_out().min(self.skipped? + hooks::addresses(RESERVE));
        let free: Vec<_> = (first..=last).filter(|position| !taken.contains(position)).collect();
        free.get((random as usize).checked_rem(free.len())?).copied()
    }

    /// The furthest, which is the least likely to be in use, and makes the most room once it is paid.
    fn skipped_position(self, taken: &HashSet<u32>) -> Option<u32> {
        let last = self.skipped?.min(self.last_given_out());
        (self.first_free..=last).rfind(|position| !taken.contains(position))
    }
}

impl InvoiceStore {
    async fn positions(&self, network: &Network, after: u32) -> Result<HashSet<u32>> {
        let network = network.to_string();
        let select = "SELECT position FROM invoices WHERE network = ? AND position > ?";
        let query = move |db: &Transaction| {
            let mut select = db.prepare_cached(select)?;
            Ok(select.query_map((network, after), |row| row.get(0))?.collect::<Result<_, _>>()?)
        };
        self.database.read(query).await
    }

    /// How many invoices can still be paid and have not been, and the earliest expiry among them.
    async fn open(&self, network: &Network, now: i64) -> Result<(u32, i64)> {
        let network = network.to_string();
        let select = "SELECT count(*), coalesce(min(expires_at), ?2) FROM invoices
                      WHERE network = ?1 AND standing = 'unpaid' AND expires_at > ?2";
        let values = (network, now);
        self.database.read(move |db| Ok(db.query_row(select, values, |row| row.try_into())?)).await
    }

    /// The open ones that have gone longest without a check.
    async fn unchecked(&self, network: &Network, now: i64) -> Result<Vec<Issued>> {
        let clause = "network = ? AND standing = 'unpaid' AND expires_at > ?
                      ORDER BY checked_at, position LIMIT ?";
        self.select(clause, (network.to_string(), now, MAX_RECHECKED)).await
    }

    /// Those from a position on that expired longest ago.
    async fn expired(&self, network: &Network, now: i64, from: u32) -> Result<Vec<Issued>> {
        let clause = "network = ? AND standing = 'unpaid' AND expires_at <= ? AND position >= ?
                      ORDER BY expires_at, position LIMIT ?";
        self.select(clause, (network.to_string(), now, from, MAX_RECHECKED)).await
    }
}

fn too_many(invoices: &str, network: &Network, first_expiry: i64) -> Error {
    let soonest = format_time(first_expiry);
    Error::new(
        Code::RateLimited,
        format!("{invoices} on {network} are unpaid, which is the limit."),
        format!(
            "Check those that were paid with sovr_invoice_status, or wait for one to expire. \
             The earliest expiry is {soonest}."
        ),
    )
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 64, rng_seed: RngSeed::Fixed(250), failure_persistence: None, ..Default::default()
        })]

        /// Each restore is from an archive that was made as the life before it began to issue.
        #[test]
        fn no_fresh_position_was_given_out_before_or_lies_past_the_gap(
            lives in prop::collection::vec(prop::collection::vec((0..120u32, any::<u32>()), 0..4), 1..5),
        ) {
            let mut bounds = Bounds { usual: 200, last_paid: 0, first_free: 1, skipped: None };
            let mut given_out = HashSet::new();
            for bursts in lives {
                let mut taken = HashSet::new();
                for (count, random) in bursts {
                    for number in 0..count {
                        let fresh = bounds.fresh_position(&taken, random.wrapping_mul(number));
                        prop_assert!(fresh.is_none_or(|it| !given_out.contains(&it)));
                        let Some(position) = fresh.or(bounds.skipped_position(&taken)) else { break };
                        prop_assert!((bounds.first_free..bounds.last_paid + 250).contains(&position));
                        given_out.insert(position);
                        taken.insert(position);
                    }
                    let mut open = Vec::from_iter(given_out.iter().filter(|it| **it > bounds.last_paid));
                    open.sort();
                    if let Some(paid) = open.get(random as usize % 300) {
                        (bounds.last_paid, bounds.first_free) = (**paid, **paid + 1);
                    }
                }
                bounds.skipped = Some(bounds.last_given_out());
            }
        }
    }
}
