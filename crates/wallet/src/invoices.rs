//! Invoices, for every chain. `signed` is what a payer gets, `evidence` and `matching` decide
//! from plain data, and `store` remembers. A chain only implements [`crate::Payee`].

mod evidence;
mod matching;
mod positions;
mod receipt;
mod signed;
mod store;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use sovr_core::{Amount, DAY_MS, Marking, Network, Result};
use sovr_gate::Transfer;
use sovr_home::{FileLock, IdentityDir, blocking, clock};
use sovr_keys::Keys;
use tokio::time::timeout;

use self::evidence::Evidence;
use self::matching::{Baseline, Timing};
pub use self::matching::{Issued, Search, Settlement};
use self::positions::Placement;
pub use self::receipt::PayerReceipt;
pub use self::signed::{Invoice, Terms};
use self::store::InvoiceStore;
use crate::restored::restored_at;
use crate::{Filter, Gaps, Inbound, InvoiceId, Received, Wallet};

/// The longest that an invoice of ours can be open.
pub const MAX_LIFETIME_MS: i64 = 30 * DAY_MS;
/// An invoice can be made while the node is away.
const START_WAIT: Duration = Duration::from_secs(3);

/// The invoices that an identity has issued.
#[derive(Clone)]
pub struct Invoices {
    dir: IdentityDir,
    keys: Keys,
    store: InvoiceStore,
    pub(crate) receipts: Receipts,
}

/// Finds the text of a [`PayerReceipt`] by its label. It blocks.
pub type Receipts = Arc<dyn Fn(&str) -> Result<Option<String>> + Send + Sync>;

impl Invoices {
    pub(crate) fn new(dir: &IdentityDir, keys: &Keys) -> Self {
        let store = InvoiceStore::new(dir, keys);
        Self { dir: dir.clone(), keys: keys.clone(), store, receipts: Arc::new(|_| Ok(None)) }
    }

    /// The invoice is on disk, and its address watched, before anyone can see it.
    pub async fn issue(
        &self,
        wallet: &dyn Wallet,
        amount: Amount,
        memo: Option<String>,
        lifetime_ms: i64,
        card: &str,
    ) -> Result<Invoice> {
        let network = wallet.network().clone();
        signed::check_memo(memo.as_deref())?;
        let to = wallet.address()?;
        wallet.check(&Transfer::plain(network.clone(), to, amount))?;

        let lock = self.dir.file(&format!("{}-invoices.lock", network.asset));
        let _only_issuer = FileLock::wait(&lock).await?;
        // Where all invoices share one address, none takes up room.
        let Placement { position, replaces, reused } = match network.asset.marking {
            Marking::Address => self.place_invoice(wallet).await?,
            Marking::Memo | Marking::Amount => {
                Placement { position: 1, replaces: None, reused: false }
            }
        };
        let created_at = clock::now().wall;
        let expires_at = created_at.saturating_add(lifetime_ms);
        let address = wallet.invoice_address(position, expires_at).await?;
        wallet.expect(position, amount).await?;
        let before = timeout(START_WAIT, wallet.received(Filter::At(position))).await;
        let whole = before.ok().and_then(Result::ok).filter(|it| it.gaps.partial.is_none());
        let start = whole.as_ref().map(Baseline::after);

        let card = (network.asset.marking == Marking::Amount).then(|| card.to_owned());
        let nonce = sovr_keys::random_id()?;
        let terms = Terms { network, address, amount, memo, created_at, expires_at, nonce, card };
        let invoice = Invoice::sign(&self.keys, terms)?;
        let issued = Issued { invoice, position, start, reused };
        self.store.add(&issued, replaces).await?;
        Ok(issued.invoice)
    }

    pub async fn find(&self, id: InvoiceId) -> Result<Option<Issued>> {
        self.store.find(id).await
    }

    pub async fn has_used(&self, network: &Network) -> Result<bool> {
        self.store.has_any(network).await
    }

    /// Asks the chain every time, so a payment that was replaced or reorganised stops counting.
    pub async fn status(
        &self,
        wallet: &dyn Wallet,
        issued: &Issued,
        depth: u32,
    ) -> Result<Settlement> {
        issued.invoice.ensure_on(wallet.network())?;
        let (invoice, marking) = (&issued.invoice, wallet.network().asset.marking);
        let Received { payments, gaps, .. } = wallet.received(issued.filter()).await?;
        let payments = match marking {
            Marking::Address if payments.is_empty() => Vec::new(),
            Marking::Address => {
                let sharing = self.store.all(wallet.network(), Some(issued.position)).await?;
                evidence::by_address(issued, &sharing, payments)
            }
            Marking::Memo => evidence::by_name(invoice.id, &payments),
            Marking::Amount => self.by_name_or_amount(issued, payments, &gaps).await?,
        };
        let now = clock::now().wall;
        let (claims, candidates) = self.store.claim(invoice, payments, now).await?;
        let settlement = Settlement::of(invoice, &claims, depth, now);
        Ok(settlement.with_candidates(&candidates).with_partial(gaps.partial))
    }

    /// Looks for a payment that no invoice has claimed, and claims nothing itself.
    pub async fn search(&self, wallet: &dyn Wallet, search: &Search) -> Result<Settlement> {
        let (network, marking) = (wallet.network(), wallet.network().asset.marking);
        let Received { mut payments, gaps, .. } =
            wallet.received(Filter::For(search.amount)).await?;
        payments.retain(|it| it.amount == search.amount && !gaps.unread.contains(&it.txid));
        let mut unclaimed = self.store.unclaimed(network, payments).await?;
        if marking == Marking::Amount {
            unclaimed = self.with_receipts(unclaimed, Vec::new()).await?;
        }
        let mut fitting = Vec::new();
        for mut payment in unclaimed {
            // The chain carries an invoice's id, and the caller knows the memo that it made it with.
            if let Some(id) = payment.invoice().filter(|_| payment.memo != search.memo) {
                let terms = self.store.find(id).await?.map(|issued| issued.invoice.terms);
                match terms {
                    Some(terms) if search.describes(&terms) => payment.memo = terms.memo,
                    None if marking == Marking::Memo => {}
                    _ => continue,
                }
            }
            fitting.push(payment);
        }
        Ok(search.best_match(&fitting, network.asset).with_partial(gaps.partial))
    }

    async fn by_name_or_amount(
        &self,
        issued: &Issued,
        mut payments: Vec<Inbound>,
        gaps: &Gaps,
    ) -> Result<Vec<(Inbound, Evidence)>> {
        let Invoice { id, terms, .. } = &issued.invoice;
        payments.retain(|it| it.amount == terms.amount || it.memo.is_some());
        let is_possible = |it: &Inbound| {
            it.memo.is_none() && issued.timing(it, Marking::Amount) != Timing::Earlier
        };
        if !payments.iter().any(is_possible) {
            return Ok(evidence::by_name(*id, &payments));
        }
        let mut alike = self.store.all(&terms.network, None).await?;
        alike.retain(|other| other.invoice.terms.amount == terms.amount);
        let payments = self.with_receipts(payments, alike.clone()).await?;

        let unread = payments.iter().filter(|it| gaps.unread.contains(&it.txid));
        let mut doubtful: HashSet<_> = unread.map(Inbound::name).collect();
        // A restore may have forgotten an invoice of the same amount.
        if let Some(restored_at) = restored_at(&self.dir)? {
            let mut soon = payments.clone();
            soon.retain(|it| it.ts < Some(restored_at + MAX_LIFETIME_MS));
            let unclaimed = self.store.unclaimed(&terms.network, soon).await?;
            doubtful.extend(unclaimed.iter().map(Inbound::name));
        }
        Ok(evidence::by_amount(issued, &alike, &payments, &doubtful))
    }

    /// A payer's receipt names the invoice of a payment that does not, unless that came before it.
    async fn with_receipts(
        &self,
        mut payments: Vec<Inbound>,
        invoices: Vec<Issued>,
    ) -> Result<Vec<Inbound>> {
        let receipts = self.receipts.clone();
        blocking(move || {
            for payment in payments.iter_mut().filter(|it| it.memo.is_none()) {
                let text =
                    receipts(&PayerReceipt::label_of(&payment.txid, &payment.from.concat()))?;
                let Some(receipt) = text.as_deref().and_then(PayerReceipt::check) else { continue };
                let named = invoices.iter().find(|it| it.invoice.id == receipt.invoice);
                if named.is_none_or(|it| it.timing(payment, Marking::Amount) != Timing::Earlier) {
                    payment.memo = Some(receipt.invoice.to_string());
                }
            }
            Ok(payments)
        })
        .await
    }
}
