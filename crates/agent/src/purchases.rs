//! What a session keeps for buying: its HTTP client, sellers' unpaid answers, and what was bought.

mod answers;
pub(crate) mod goods;

use rusqlite::Transaction;
use sovr_home::IdentityDir;
use sovr_home::store::{LazyDatabase, StoreResult};
use sovr_keys::Keys;
use sovr_secrets::PlainFetcher;

use self::answers::Answers;
use self::goods::Goods;

pub(crate) struct PurchaseClient {
    pub web: PlainFetcher,
    pub answers: Answers,
    pub goods: Goods,
}

impl PurchaseClient {
    pub fn new(dir: &IdentityDir, keys: &Keys) -> Self {
        let (answers, goods) = (Answers::new(dir, keys), Goods::new(dir));
        Self { web: PlainFetcher::default(), answers, goods }
    }
}

/// An unsynced write whose failure must not keep the answer from the buyer.
async fn write_or_warn(
    database: &LazyDatabase,
    write: impl FnOnce(&Transaction) -> StoreResult<()> + Send + 'static,
) {
    let written = database.run(move |db| db.write_unsynced(write)).await;
    written.unwrap_or_else(|error| tracing::warn!("{error}"));
}
