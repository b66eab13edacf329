//! A request that may cost money: ask, read the price, pass the gate, and ask again with the payment.

mod answers;
mod report;

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use sovr_core::{Amount, Chain, Code, Error, Id, Result};
use sovr_gate::approval::{Gated, Subject};
use sovr_gate::ledger::Payment;
use sovr_gate::{Order, Purchase, Rail, Sent, Transfer};
use sovr_home::{Cancellation, FileLock, IdentityDir, files};
use sovr_keys::Keys;
use sovr_secrets::{FetchRequest, FetchResponse, PlainFetcher};
use sovr_wallet::Authorization;
use sovr_wallet::x402::{self, Demand, Offer};
use tokio::time::timeout;

use self::answers::Answers;
pub use self::report::{Fetched, PurchaseRecord};
use crate::Session;
use crate::payments::given;
use crate::secrets::Secrets;

const PAYMENT_REQUIRED: u16 = 402;
/// Under the minute after which desktop clients give up on a call.
const TURN_WAIT: Duration = Duration::from_secs(40);
const PAYMENTS_SEARCHED: usize = 2000;
const RETRY: &str = "The seller holds a signed payment, so do not pay another way. Repeating this \
    call sends that same one.";

/// What a session keeps for buying.
pub(crate) struct Market {
    web: PlainFetcher,
    answers: Answers,
}

/// One call on its way.
struct Errand {
    session: Arc<Session>,
    /// `None` if no secret goes with it.
    secrets: Option<Secrets>,
    /// Its approval, if it has one, is for the secret.
    request: FetchRequest,
    purchase: Purchase,
    max_price: Option<Amount>,
    payment_approval: Option<Id>,
}

impl Market {
    pub(crate) fn new(dir: &IdentityDir, keys: &Keys) -> Self {
        Self { web: PlainFetcher::default(), answers: Answers::new(dir, keys) }
    }
}

impl Session {
    /// Once begun it goes on, even if the caller leaves, so that what was paid for is kept.
    pub async fn fetch(
        self: Arc<Self>,
        secrets: &Secrets,
        mut request: FetchRequest,
        max_price: Option<String>,
    ) -> Result<Gated<Fetched>> {
        let max_price = given(max_price).map(|text| Chain::Usdc.unit().parse(&text)).transpose()?;
        let (method, url, particulars) = request.canonical()?;
        let whole = json!([method, url, self.keys.digest(&particulars)?]).to_string();
        let purchase = Purchase { request: self.keys.digest(whole.as_bytes())?, method, url };
        let is_seller =
            self.gate.policy().is_ok_and(|policy| policy.sellers.include(&purchase.url));
        let is_plain = is_seller && !secrets.has_one_for(&request, max_price.is_some()).await?;
        request.idempotency_key = given(request.idempotency_key);
        let secrets = (!is_plain).then(|| secrets.clone());
        let errand =
            Errand { session: self, secrets, request, purchase, max_price, payment_approval: None };
        Cancellation::spawn(errand.run()).await.map_err(Error::internal)?
    }

    /// The latest and the undelivered, newest first, as the chain has them now if it can be asked.
    pub(crate) async fn purchases(&self, limit: usize) -> Result<Vec<PurchaseRecord>> {
        let rail: Arc<dyn Rail> = self.wallets.usdc();
        if let Ok(Err(error)) =
            timeout(TURN_WAIT / 4, self.gate.follow_purchases(&rail, &self.keys)).await
        {
            tracing::debug!("{error}");
        }
        let mut latest =
            self.gate.commit_async(|commit| commit.ledger()?.latest(PAYMENTS_SEARCHED)).await?;
        latest
            .retain(|it| it.transfer.purchase.is_some() && it.transfer.network == *rail.network());
        let shown =
            latest.iter().enumerate().filter(|(at, it)| *at < limit || it.awaits_delivery());
        Ok(shown.map(|(_, payment)| payment.into()).collect())
    }
}

impl Errand {
    async fn run(mut self) -> Result<Gated<Fetched>> {
        let session = self.session.clone();
        let Session { gate, keys, wallets, .. } = &*session;
        let Some(max_price) = self.max_price else {
            return self.ask().await?.try_map(|answer| Ok(self.unpaid(answer)));
        };
        self.ensure_lacks_payment()?;
        let _turn = self.wait_for_turn().await?;
        let (key, named) = (self.request.idempotency_key.clone(), self.request.approval_id);
        if let Some(id) = named {
            let approval = gate.commit_async(move |commit| commit.approval(id)).await?;
            if approval.is_some_and(|it| matches!(it.subject, Subject::Payment { .. })) {
                self.payment_approval = self.request.approval_id.take();
            }
        }
        let rail: Arc<dyn Rail> = wallets.usdc();
        let earlier =
            gate.earlier_purchase(&rail, keys, self.purchase.clone(), key.as_deref(), named);
        if let Some(first) = earlier.await? {
            return self.collect(first, true).await;
        }

        let answer = match self.ask().await? {
            Gated::Done(answer) => answer,
            Gated::NeedsApproval(pending) => return Ok(Gated::NeedsApproval(pending)),
        };
        self.request.approval_id = None;
        let offer = match self.offer_in(&answer) {
            Ok(offer) if answer.status == PAYMENT_REQUIRED && offer.amount <= max_price => offer,
            _ => return Ok(Gated::Done(self.unpaid(answer))),
        };
        let transfer = Transfer {
            purchase: Some(self.purchase.clone()),
            ..Transfer::plain(
                rail.network().clone(),
                rail.recipient(&offer.to.to_string())?,
                offer.amount,
            )
        };
        let order = Order::new(transfer, key, self.payment_approval);
        let sent = session.send(wallets.usdc().checkout(offer), order).await;
        match session.logging_refusal(sent).await? {
            Sent::NeedsApproval(pending) => Ok(Gated::NeedsApproval(pending)),
            Sent::Paid(signed) => {
                self.collect(gate.payment(signed.payment_id).await?, signed.duplicate).await
            }
        }
    }

    /// Gets what a signed purchase pays for. Nothing here can sign.
    async fn collect(&self, payment: Payment, duplicate: bool) -> Result<Gated<Fetched>> {
        let Session { gate, market, .. } = &*self.session;
        let about = |error: Error| error.with("payment", json!(PurchaseRecord::from(&payment)));
        let name = payment.id.to_string();
        if duplicate
            && let Some(first) = market.answers.claim(&name, &self.purchase.request, false).await?
        {
            let payment = match payment.awaits_delivery() {
                true => gate.note_delivery(payment, x402::settlement(&first.headers)).await,
                false => payment,
            };
            return Ok(Gated::Done(Fetched::signed(first, &payment, None)));
        }
        if !payment.awaits_delivery() {
            let message = match payment.stands() {
                true => "This purchase was delivered, and its answer is no longer kept.",
                false => "This purchase's authorization lapsed unused, so nothing was paid.",
            };
            let hint = "To buy it afresh, use a new idempotencyKey and no approvalId.";
            return Err(about(Error::new(Code::NotFound, message, hint)));
        }

        let answer = match self.present(&payment).await {
            Ok(Gated::Done(answer)) => answer,
            Ok(Gated::NeedsApproval(pending)) => return Ok(Gated::NeedsApproval(pending)),
            Err(error) => {
                gate.note_no_delivery(&payment, &error.message).await;
                let hint =
                    if error.code == Code::Unavailable { RETRY.to_owned() } else { error.hint };
                return Err(about(Error { hint, ..error }));
            }
        };
        if !(200..300).contains(&answer.status) {
            let cause = self.refusal_in(&answer, &payment);
            gate.note_no_delivery(&payment, &cause).await;
            return Ok(Gated::Done(Fetched::signed(
                answer,
                &payment,
                Some(format!("{cause} {RETRY}")),
            )));
        }
        market.answers.keep(&name, &self.purchase.request, &answer).await;
        let payment = gate.note_delivery(payment, x402::settlement(&answer.headers)).await;
        Ok(Gated::Done(Fetched::signed(answer, &payment, None)))
    }

    /// The request as the agent wrote it. The vault honours the key of one with a secret.
    async fn ask(&self) -> Result<Gated<FetchResponse>> {
        let answers = &self.session.market.answers;
        let (None, Some(key)) = (&self.secrets, &self.request.idempotency_key) else {
            return self.exchange(self.request.clone()).await;
        };
        let (name, request) =
            (self.session.keys.digest(format!("key/{key}").as_bytes())?, &self.purchase.request);
        // One that only reads can do no harm twice, and so is not held up by a doubt.
        let may_act = !matches!(self.purchase.method.as_str(), "GET" | "HEAD");
        if let Some(first) = answers.claim(&name, request, may_act).await? {
            return Ok(Gated::Done(first));
        }
        let asked = self.exchange(self.request.clone()).await;
        match &asked {
            Ok(Gated::Done(answer)) if answer.status != PAYMENT_REQUIRED => {
                answers.keep(&name, request, answer).await
            }
            Err(error) if error.details.contains_key("outcome") => {}
            _ if may_act => answers.release(&name).await,
            _ => {}
        }
        asked
    }

    async fn present(&self, payment: &Payment) -> Result<Gated<FetchResponse>> {
        let Session { gate, keys, wallets, .. } = &*self.session;
        let signed = gate.authorization(&(wallets.usdc() as Arc<dyn Rail>), keys, payment).await?;
        let authorization =
            Authorization::read(&signed).ok_or_else(|| Error::internal("not a purchase"))?;
        let mut request = FetchRequest { idempotency_key: None, ..self.request.clone() };
        request.headers.get_or_insert_default().extend([authorization.header]);
        self.exchange(request).await
    }

    async fn exchange(&self, request: FetchRequest) -> Result<Gated<FetchResponse>> {
        let Session { gate, market, .. } = &*self.session;
        let Some(secrets) = &self.secrets else {
            let permit = gate.permit_seller(&self.purchase).await?;
            return market.web.fetch(&request, permit).await.map(Gated::Done);
        };
        let answer = secrets.fetch(request).await?;
        answer.try_map(|answer| serde_json::from_value(answer).map_err(Error::internal))
    }

    /// An answer for which nothing is signed, with the reason if it asks for money.
    fn unpaid(&self, answer: FetchResponse) -> Fetched {
        if (300..400).contains(&answer.status) && self.max_price.is_some() {
            return Fetched::unpaid(
                answer,
                None,
                "The seller redirects, and sovr does not follow.",
            );
        }
        if answer.status != PAYMENT_REQUIRED {
            return Fetched::free(answer);
        }
        match self.offer_in(&answer) {
            Err(why) => Fetched::unpaid(answer, None, &why),
            Ok(offer) => {
                let next = match self.max_price {
                    Some(_) => "which is over maxPrice",
                    None => "which a call with maxPrice can pay",
                };
                let why =
                    format!("The price is {}, {next}.", Chain::Usdc.unit().label(offer.amount));
                Fetched::unpaid(answer, Some(&offer), &why)
            }
        }
    }

    fn refusal_in(&self, answer: &FetchResponse, payment: &Payment) -> String {
        let offer = self.offer_in(answer).ok().filter(|it| it.amount > payment.transfer.amount);
        match (offer, demand_in(answer).ok().and_then(|demand| demand.complaint())) {
            (Some(Offer { amount, .. }), _) => {
                format!(
                    "The price rose to {}, and nothing more was signed.",
                    Chain::Usdc.unit().label(amount)
                )
            }
            (None, Some(words)) => format!("The seller refused the payment, saying {words}."),
            (None, None) => {
                format!("The seller answered the payment with status {}.", answer.status)
            }
        }
    }

    fn offer_in(&self, answer: &FetchResponse) -> Result<Offer, String> {
        self.session.wallets.usdc().choose(&demand_in(answer)?)
    }

    fn ensure_lacks_payment(&self) -> Result<()> {
        let mut names = self.request.headers.iter().flatten().map(|(name, _)| name);
        if names
            .any(|name| x402::PAYMENT_HEADERS.iter().any(|ours| ours.eq_ignore_ascii_case(name)))
        {
            return Err(Error::invalid(
                "With maxPrice, sovr adds the payment's header.",
                "Leave it out.",
            ));
        }
        Ok(())
    }

    /// Equal requests go one at a time, so that each knows how the last one ended.
    async fn wait_for_turn(&self) -> Result<FileLock> {
        let folder = self.session.dir().file("purchase-locks");
        files::create_dir(&folder)?;
        let digest = &self.purchase.request;
        let lock = folder.join(digest.get(digest.len() - 3..).unwrap_or(digest));
        timeout(TURN_WAIT, FileLock::wait(&lock)).await.map_err(|_| {
            let message = "An earlier purchase is still under way, so this one was not started.";
            Error::unavailable(message, "Repeat this call unchanged in a moment.")
        })?
    }
}

fn demand_in(answer: &FetchResponse) -> Result<Demand, String> {
    Demand::read(answer.headers.get(x402::DEMAND_HEADER).map(String::as_str), &answer.body)
}
