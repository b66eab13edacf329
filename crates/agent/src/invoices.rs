//! Issuing, paying and following invoices.

use std::sync::Arc;

use serde::Serialize;
use sovr_core::{Asset, Code, DAY_MS, Error, Result, format_time};
use sovr_gate::approval::Gated;
use sovr_gate::audit::Event;
use sovr_gate::ledger::Receipt;
use sovr_gate::{Order, Rail};
use sovr_home::clock;
use sovr_messaging::{Card, Draft, Introduction, Kind, Posted};
use sovr_wallet::invoices::{Invoice, MAX_LIFETIME_MS, Search, Settlement};
use sovr_wallet::{InvoiceId, Wallet};

use crate::arguments::{APPROVAL_ID, CHAIN, Format, NETWORK, SEND_ONCE};
use crate::payments::given;
use crate::wallets::in_time;
use crate::{Session, arguments};

const DEFAULT_LIFETIME_MS: i64 = DAY_MS;
const MAX_LIFETIME_SECONDS: u64 = MAX_LIFETIME_MS.unsigned_abs() / 1000;
const DEFAULT_DEPTH: u32 = 1;

arguments! {
    #[derive(Debug)]
    pub struct InvoiceRequest {
        chain: String as CHAIN = "The chain to be paid on.",
        amount: String as Format::Amount = "Whole units, such as \"0.01\".",
        network: Option<String> = NETWORK,
        memo: Option<String> = "What it is for; only the payer sees it.",
        to: Option<String> = "A contact to send it to.",
        expires_in("expiresIn"): Option<u64> = "Seconds; default 86400.",
        idempotency_key("idempotencyKey"): Option<String> = SEND_ONCE,
    }

    #[derive(Debug, Clone)]
    pub struct InvoicePayment {
        invoice_id("invoiceId"): Option<String> = "Of an invoice in your inbox.",
        invoice: Option<String> = "Or the whole signed string.",
        approval_id("approvalId"): Option<String> = APPROVAL_ID,
    }

    /// Names an invoice by its id, or describes a payment by the other fields.
    #[derive(Debug)]
    pub struct InvoiceQuery {
        invoice_id("invoiceId"): Option<String> = "From sovr_invoice_create.",
        chain: Option<String> as CHAIN = "Without invoiceId.",
        amount: Option<String> as Format::Amount = "Without invoiceId: the exact amount.",
        network: Option<String> = NETWORK,
        memo: Option<String> = "Counts only on a chain with memos.",
        from: Option<String> = "The payer's address on the chain.",
        since: Option<u64> = "Only from this time, in ms.",
        min_confirmations("minConfirmations"): Option<u64> = "Default 1.",
    }
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CreatedInvoice {
    #[serde(flatten)]
    summary: Summary,
    address: String,
    uri: Option<String>,
    invoice: String,
    #[serde(flatten)]
    delivery: Option<Delivery>,
    #[serde(skip_serializing_if = "Option::is_none")]
    warning: Option<&'static str>,
}

/// What an invoice asks for, in plain fields.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Summary {
    invoice_id: InvoiceId,
    chain: Asset,
    network: String,
    amount: String,
    memo: Option<String>,
    expires_at: i64,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
enum Delivery {
    Message(Posted),
    NotSent(Error),
}

impl Session {
    /// Once the invoice exists, the answer is a result, even if it cannot be sent.
    pub async fn create_invoice(&self, request: InvoiceRequest) -> Result<CreatedInvoice> {
        let chain: Asset = request.chain.parse()?;
        let amount = chain.unit.parse_positive(&request.amount)?;
        let lifetime = request.expires_in.map_or(Ok(DEFAULT_LIFETIME_MS), lifetime_ms)?;
        let wallet = self.wallets.get(chain, request.network.as_deref())?;
        let payer = match given(request.to) {
            Some(selector) => {
                Some(self.messenger.resolve(Introduction::Peer { selector, pubkey: None }).await?)
            }
            None => None,
        };
        let is_at_risk = wallet.network().mainnet && !self.dir().profile()?.backed_up;
        let warning = is_at_risk.then_some(crate::wallets::NO_BACKUP);

        let (memo, key) = (given(request.memo), request.idempotency_key);
        let invoice = match self.invoice_sent_with(key.clone()).await? {
            Some(Invoice { terms, id, .. })
                if (&terms.network, terms.amount, &terms.memo)
                    != (wallet.network(), amount, &memo) =>
            {
                return Err(Error::new(
                    Code::IdempotencyConflict,
                    format!(
                        "This idempotencyKey has sent invoice {id}, and these arguments differ."
                    ),
                    "Repeat the first call exactly, or use a new key for a new invoice.",
                ));
            }
            Some(first) => first,
            None => {
                let card = &self.messenger.card().await?.signed;
                let invoice =
                    in_time(self.wallets.invoices().issue(&*wallet, amount, memo, lifetime, card))
                        .await?;
                let event = Event::routine("invoice.created")
                    .with("invoiceId", invoice.id.to_string())
                    .with("chain", chain.name)
                    .with("amount", chain.unit.format(amount));
                self.gate.audit(event).await.map(|()| invoice)?
            }
        };
        let delivery = match payer {
            Some(payer) => Some(self.deliver(&invoice, payer, key).await),
            None => None,
        };
        Ok(CreatedInvoice {
            summary: Summary::of(&invoice),
            uri: wallet.uri(&invoice.terms.address, amount),
            address: invoice.terms.address,
            invoice: invoice.signed,
            delivery,
            warning,
        })
    }

    pub async fn pay_invoice(&self, request: InvoicePayment) -> Result<Gated<Receipt>> {
        let sent = async {
            let invoice = self.named_invoice(request.invoice, request.invoice_id).await?;
            if invoice.issuer == *self.keys.address() {
                return Err(Error::invalid(
                    format!("Invoice {} is this identity's own.", invoice.id),
                    "Give it to whoever owes it. sovr_invoice_status shows whether it is paid.",
                ));
            }
            let wallet = self.wallets.closest_to(&invoice.terms.network)?;
            let transfer = invoice.transfer(&*wallet)?;
            let approval_id = given(request.approval_id).map(|id| id.parse()).transpose()?;
            let invoiced_at = Some(invoice.terms.created_at);
            let order = Order { invoiced_at, ..Order::new(transfer, None, approval_id) };
            let rail: Arc<dyn Rail> = wallet.clone();
            if invoice.is_expired(clock::now().wall) {
                let first = self.gate.invoice_payment(&rail, &self.spending, order).await?;
                return first.map(Gated::Done).ok_or_else(|| expired(&invoice));
            }
            let sent = self.send(rail, order).await?;
            // A receipt would pass a guess off as proof.
            if let Gated::Done(Receipt { txid: Some(txid), is_guess: false, .. }) = &sent
                && let Err(error) = self.send_receipt(&*wallet, &invoice, txid).await
            {
                tracing::debug!("No receipt went out. {error}");
            }
            Ok(sent)
        };
        self.logging_refusal(sent.await).await
    }

    pub async fn invoice_status(&self, query: InvoiceQuery) -> Result<Settlement> {
        let depth =
            query.min_confirmations.map_or(DEFAULT_DEPTH, |n| n.try_into().unwrap_or(u32::MAX));
        let chain = query.chain.map(|chain| chain.parse::<Asset>()).transpose()?;
        let invoices = self.wallets.invoices();
        self.gate.audit(Event::routine("invoice.status")).await?;

        if let Some(id) = given(query.invoice_id) {
            let id = id.parse()?;
            let issued = invoices.find(id).await?.ok_or_else(|| not_issued(id))?;
            let wallet = self.wallets.closest_to(&issued.invoice.terms.network)?;
            return in_time(invoices.status(&*wallet, &issued, depth)).await;
        }
        let (Some(chain), Some(amount)) = (chain, query.amount) else {
            let hint = "Give its invoiceId, or else both chain and amount.";
            return Err(Error::invalid("Nothing says which invoice is meant.", hint));
        };
        let wallet = self.wallets.get(chain, query.network.as_deref())?;
        let search = Search {
            amount: chain.unit.parse_positive(&amount)?,
            memo: given(query.memo),
            from: given(query.from).map(|from| wallet.recipient(from.trim())).transpose()?,
            since: query.since.map(|ms| ms.try_into().unwrap_or(i64::MAX)),
            depth,
        };
        in_time(invoices.search(&*wallet, &search)).await
    }

    /// Only a sent invoice can be paid twice by a retry, so the key is that of its message.
    async fn invoice_sent_with(&self, key: Option<String>) -> Result<Option<Invoice>> {
        let Some(key) = key else { return Ok(None) };
        let sent = self.messenger.with(move |mailbox| mailbox.sent_with(&key)).await?;
        sent.filter(|sent| sent.kind == Kind::Invoice)
            .map(|sent| Invoice::check(&sent.text))
            .transpose()
    }

    async fn deliver(
        &self,
        invoice: &Invoice,
        payer: Card,
        idempotency_key: Option<String>,
    ) -> Delivery {
        let draft = Draft { kind: Kind::Invoice, text: invoice.signed.clone(), idempotency_key };
        match self.messenger.post(payer, draft).await {
            Ok(posted) => Delivery::Message(posted.await),
            Err(mut refusal) => {
                refusal.hint += " The invoice is valid, so do not make another: send its string \
                    with sovr_message_send and type invoice.";
                Delivery::NotSent(refusal)
            }
        }
    }

    /// It wakes an issuer that waits for messages. The transfer itself names the invoice, so one
    /// whose card we lack needs none.
    async fn send_receipt(&self, wallet: &dyn Wallet, invoice: &Invoice, txid: &str) -> Result<()> {
        let Some(text) = wallet.payer_receipt(invoice.id, txid)? else { return Ok(()) };
        let known = Introduction::Peer { selector: invoice.issuer.to_string(), pubkey: None };
        let issuer = self.messenger.resolve(known).await?;

        let draft =
            Draft { kind: Kind::Receipt, text, idempotency_key: Some(format!("receipt:{txid}")) };
        self.messenger.post(issuer, draft).await?.await;
        Ok(())
    }

    async fn named_invoice(&self, text: Option<String>, id: Option<String>) -> Result<Invoice> {
        let id = given(id).map(|id| id.parse::<InvoiceId>()).transpose()?;
        let text = match (given(text), id) {
            (Some(text), _) => text,
            (None, Some(id)) => {
                let find = self.messenger.with(move |mailbox| mailbox.labelled(&id.to_string()));
                find.await?.ok_or_else(|| not_received(id))?.text
            }
            (None, None) => {
                let hint = "Give the invoiceId from the inbox, or the whole invoice string.";
                return Err(Error::invalid("Nothing says which invoice to pay.", hint));
            }
        };
        let invoice = Invoice::check(&text)?;
        match id.filter(|id| *id != invoice.id) {
            Some(id) => Err(Error::invalid(
                format!("The invoice's id is {}, and the invoiceId beside it is {id}.", invoice.id),
                "Pass only the one that you mean to pay.",
            )),
            None => Ok(invoice),
        }
    }
}

impl Summary {
    pub(crate) fn of(Invoice { id, terms, .. }: &Invoice) -> Self {
        let chain = terms.network.asset;
        Self {
            invoice_id: *id,
            chain,
            network: terms.network.name.clone(),
            amount: chain.unit.format(terms.amount),
            memo: terms.memo.clone(),
            expires_at: terms.expires_at,
        }
    }
}

fn lifetime_ms(seconds: u64) -> Result<i64> {
    if !(1..=MAX_LIFETIME_SECONDS).contains(&seconds) {
        return Err(Error::invalid(
            format!("expiresIn is {seconds} seconds."),
            format!("Give 1 to {MAX_LIFETIME_SECONDS} seconds, which is 30 days."),
        ));
    }
    Ok(seconds.cast_signed() * 1000)
}

fn expired(invoice: &Invoice) -> Error {
    Error::invalid(
        format!("Invoice {} expired at {}.", invoice.id, format_time(invoice.terms.expires_at)),
        "Nothing was paid. Ask its issuer for a new one.",
    )
}

fn not_issued(id: InvoiceId) -> Error {
    Error::not_found(
        format!("This identity has no record of issuing invoice {id}."),
        "Use an invoiceId from sovr_invoice_create. What you paid is in sovr_payment_history.",
    )
}

fn not_received(id: InvoiceId) -> Error {
    Error::not_found(
        format!("No invoice {id} is in the inbox."),
        "Look with sovr_message_inbox, or pass the whole invoice string as invoice.",
    )
}
