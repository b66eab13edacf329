//! Which position, and so which address, a new invoice gets.

use sovr_core::{Chain, Code, Error, Network, Result, format_time};
use sovr_home::clock;
use sovr_home::store::unseal;

use super::book::Book;
use super::{InvoiceId, Invoices, Issued};
use crate::Wallet;

/// How many unpaid invoices are looked up on the chain before a new one is refused.
const MAX_RECHECKED: u32 = 8;

/// A restored wallet stops searching after 250 unused addresses, or 199 on Monero.
fn max_unpaid(chain: Chain) -> u32 {
    if chain == Chain::Xmr { 199 } else { 200 }
}

/// Where the next invoice goes.
pub(super) struct Room {
    pub position: u32,
    /// The expired invoice that gives its place up.
    pub replaces: Option<InvoiceId>,
    /// Whether another invoice may have had the same address.
    pub reused: bool,
}

impl Invoices {
    pub(super) async fn room(&self, wallet: &dyn Wallet) -> Result<Room> {
        let network = wallet.network();
        let first_free = wallet.first_free_position().await?;
        let position = self.book.next_position(network).await?.max(first_free);
        let fresh = Room { position, replaces: None, reused: false };
        let limit = max_unpaid(network.chain);
        let (unpaid, first_expiry) = self.book.backlog(network).await?;
        if unpaid < limit {
            return Ok(fresh);
        }
        // Some may have been paid without anyone asking.
        let now = clock::now().wall;
        for issued in self.book.unpaid(network, now, MAX_RECHECKED).await? {
            let untouched = self.status(wallet, &issued, 1).await?.txid.is_none();
            if self.book.backlog(network).await?.0 < limit {
                return Ok(fresh);
            }
            if untouched && issued.invoice.is_expired(now) {
                return Ok(Room {
                    position: issued.position,
                    replaces: Some(issued.invoice.id),
                    reused: true,
                });
            }
        }
        let soonest = format_time(first_expiry);
        Err(Error::new(
            Code::RateLimited,
            format!("{limit} invoices on {network} are unpaid, which is the limit."),
            format!(
                "Check those that were paid with sovr_invoice_status, or wait for one to expire. \
                 The earliest expiry is {soonest}."
            ),
        ))
    }
}

impl Book {
    async fn next_position(&self, network: &Network) -> Result<u32> {
        let network = network.to_string();
        let select = "SELECT coalesce(max(position), 0) + 1 FROM invoices WHERE network = ?";
        self.read(move |db| Ok(db.query_row(select, [network], |row| row.get(0))?)).await
    }

    /// How many invoices have had no payment in a block, and the earliest expiry among them.
    async fn backlog(&self, network: &Network) -> Result<(u32, i64)> {
        let network = network.to_string();
        let select = "SELECT count(*), coalesce(min(expires_at), 0) FROM invoices
                      WHERE network = ? AND standing = 'unpaid'";
        self.read(move |db| Ok(db.query_row(select, [network], |row| row.try_into())?)).await
    }

    /// The longest expired first, and then those that have gone longest without a check.
    async fn unpaid(&self, network: &Network, now: i64, limit: u32) -> Result<Vec<Issued>> {
        let (network, keys) = (network.to_string(), self.keys.clone());
        self.read(move |db| {
            let mut select = db.prepare_cached(
                "SELECT name, sealed FROM invoices WHERE network = ? AND standing = 'unpaid'
                 ORDER BY min(expires_at, ?), checked_at, position LIMIT ?",
            )?;
            let rows = select.query_map((network, now, limit), |row| row.try_into())?;
            let open = |row: rusqlite::Result<(String, Vec<u8>)>| {
                let (name, sealed) = row?;
                Ok(unseal(&keys, &name, &sealed)?)
            };
            rows.map(open).collect()
        })
        .await
    }
}
