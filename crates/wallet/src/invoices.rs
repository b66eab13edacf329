//! Invoices, for every chain. `signed` is what a payer gets, `matching` decides from plain data,
//! and `book` remembers. A chain only implements [`Payee`].

mod book;
mod matching;
mod payee;
mod positions;
mod signed;

use std::sync::Arc;
use std::time::Duration;

use sovr_core::{Amount, Result};
use sovr_gate::Transfer;
use sovr_home::{FileLock, IdentityDir, blocking, clock};
use sovr_keys::Keys;
use tokio::time::timeout;

use self::book::Book;
use self::matching::Start;
pub use self::matching::{Issued, Search, Settlement};
pub use self::payee::{Inbound, Look, Marking, Payee, Received};
use self::positions::Room;
pub use self::signed::{Invoice, InvoiceId, Terms};
use crate::{PayerReceipt, Wallet};

/// An invoice can be made while the node is away.
const START_WAIT: Duration = Duration::from_secs(3);

/// The invoices that an identity has issued.
#[derive(Clone)]
pub struct Invoices {
    dir: IdentityDir,
    keys: Keys,
    book: Book,
    pub(crate) receipts: Receipts,
}

/// Finds the text of a [`PayerReceipt`] by its label. It blocks.
pub type Receipts = Arc<dyn Fn(&str) -> Result<Option<String>> + Send + Sync>;

impl Invoices {
    pub(crate) fn new(dir: &IdentityDir, keys: &Keys) -> Self {
        Self {
            dir: dir.clone(),
            keys: keys.clone(),
            book: Book::new(dir, keys),
            receipts: Arc::new(|_| Ok(None)),
        }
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

        let lock = self.dir.file(&format!("{}-invoices.lock", network.chain));
        let _only_issuer = FileLock::wait(&lock).await?;
        let Room { position, replaces, reused } = self.room(wallet).await?;
        let created_at = clock::now().wall;
        let expires_at = created_at.saturating_add(lifetime_ms);
        let address = wallet.invoice_address(position, expires_at).await?;
        let before = timeout(START_WAIT, wallet.received(Look::At(position))).await;
        let start = before.ok().and_then(Result::ok).as_ref().map(Start::after);

        let card = (wallet.marking() == Marking::Amount).then(|| card.to_owned());
        let nonce = sovr_keys::random_id()?;
        let terms = Terms { network, address, amount, memo, created_at, expires_at, nonce, card };
        let invoice = Invoice::sign(&self.keys, terms)?;
        self.book
            .add(&Issued { invoice: invoice.clone(), position, start, reused }, replaces)
            .await?;
        Ok(invoice)
    }

    pub async fn find(&self, id: InvoiceId) -> Result<Option<Issued>> {
        self.book.find(id).await
    }

    /// Asks the chain every time, so a payment that was replaced or reorganised stops counting.
    pub async fn status(
        &self,
        wallet: &dyn Wallet,
        issued: &Issued,
        depth: u32,
    ) -> Result<Settlement> {
        issued.invoice.ensure_on(wallet.network())?;
        let marking = wallet.marking();
        let mut payments = wallet.received(issued.look(marking)).await?.payments;
        payments.retain(|payment| issued.accepts(payment, marking));
        if marking == Marking::Amount {
            payments = self.with_receipts(payments).await?;
        }
        let now = clock::now().wall;
        let claims = self.book.claim(&issued.invoice, payments, marking, now).await?;
        Ok(Settlement::of(&issued.invoice, &claims, marking, depth, now))
    }

    /// Looks for a payment that no invoice has claimed, and claims nothing itself.
    pub async fn search(&self, wallet: &dyn Wallet, search: &Search) -> Result<Settlement> {
        let payments = wallet.received(Look::For(search.amount)).await?.payments;
        let mut unclaimed = self.book.unclaimed(wallet.network(), payments).await?;
        // The chain carries an invoice's id, and the caller knows the memo that it made it with.
        for payment in
            unclaimed.iter_mut().filter(|it| it.amount == search.amount && it.memo != search.memo)
        {
            if let Some(id) = payment.memo.as_ref().and_then(|memo| memo.parse().ok())
                && let Some(issued) = self.book.find(id).await?
            {
                payment.memo = issued.invoice.terms.memo;
            }
        }
        Ok(search.among(&unclaimed, wallet.network().chain, wallet.marking()))
    }

    async fn with_receipts(&self, mut payments: Vec<Inbound>) -> Result<Vec<Inbound>> {
        let receipts = self.receipts.clone();
        blocking(move || {
            for Inbound { txid, from, memo, .. } in &mut payments {
                let text = receipts(&PayerReceipt::label_of(txid, &from.concat()))?;
                *memo =
                    text.as_deref().and_then(PayerReceipt::check).map(|it| it.invoice.to_string());
            }
            Ok(payments)
        })
        .await
    }
}
