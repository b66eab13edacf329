//! A request that may cost money: ask, read the price, pass the gate, and ask again with the payment.

mod delivery;
mod media;
mod portion;
mod report;
mod spool;
mod unpaid;

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use sovr_core::{Amount, Error, OutcomeUnknown, Result};
use sovr_gate::approval::{Gated, Subject};
use sovr_gate::ledger::Payment;
use sovr_gate::{Order, Purchase, Rail, Transfer};
use sovr_home::{Cancellation, FileLock, files};
use sovr_secrets::{Download, FetchRequest, FetchResponse};
use sovr_wallet::USDC;
use sovr_wallet::x402::{self, Offer, Requirements};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use self::delivery::Delivery;
pub use self::media::Image;
pub use self::portion::Portion;
pub use self::report::{Fetched, PurchaseRecord};
use crate::Session;
use crate::approval::try_gated;
use crate::delivery_guard::DeliveryGuard;
use crate::payments::given;
use crate::secrets::Secrets;

const PAYMENT_REQUIRED: u16 = 402;
/// Nothing is signed for a call that began longer ago than this.
const SIGNING_LIMIT: Duration = Duration::from_secs(47);
/// Leaves a commit that began just within the signing limit time to end.
const CALL_LIMIT: Duration = Duration::from_secs(49);
const RECONCILE_LIMIT: Duration = Duration::from_secs(10);
const CLEAN_UP_EVERY: Duration = Duration::from_secs(3600);
const PAYMENTS_SEARCHED: usize = 2000;

/// The arguments of `sovr_fetch` that are no part of the HTTP request.
#[derive(Debug, Clone)]
pub struct FetchOptions {
    pub max_price: Option<String>,
    pub portion: Portion,
    pub called_at: std::time::Instant,
}

/// The state of one `sovr_fetch` call.
struct PurchaseFlow {
    session: Arc<Session>,
    secrets: Secrets,
    /// Whether a secret is added to the request.
    has_secret: bool,
    /// Once the order is placed, an approval id that is left in it is for the secret.
    request: FetchRequest,
    purchase: Purchase,
    max_price: Option<Amount>,
    /// The idempotency key's digest.
    key: Option<String>,
    portion: Portion,
    called_at: Instant,
}

/// The outcome of a call with a `maxPrice`, up to where it waits for the seller to deliver.
enum Ordered {
    Unsigned(Box<Fetched>),
    Signed(Arc<PurchaseFlow>, Box<Delivery>),
}

impl Session {
    /// Once it has signed it goes on, even if the caller leaves, so that what was paid for is kept.
    pub async fn fetch(
        self: Arc<Self>,
        secrets: &Secrets,
        mut request: FetchRequest,
        options: FetchOptions,
    ) -> Result<Gated<Fetched>> {
        let FetchOptions { max_price, portion, called_at } = options;
        let max_price = given(max_price).map(|text| USDC.unit.parse(&text)).transpose()?;
        let (method, url, particulars) = request.canonical()?;
        let whole = json!([method, url, self.keys.digest(&particulars)?]).to_string();
        let purchase =
            Purchase::new(&self.keys, method, &url, self.keys.digest(whole.as_bytes())?)?;
        request.idempotency_key = given(request.idempotency_key);
        let key = request.idempotency_key.as_ref().map(|key| self.keys.digest(key.as_bytes()));
        let (key, called_at) = (key.transpose()?, Instant::from_std(called_at));
        let mut flow = PurchaseFlow {
            session: self,
            secrets: secrets.clone(),
            has_secret: false,
            request,
            purchase,
            max_price,
            key,
            portion,
            called_at,
        };
        if portion.reads_on() {
            let has_goods = flow.has_goods().await?;
            if portion.needs_kept()
                && !(has_goods && max_price.is_some())
                && let Some(piece) = secrets.read_on(&flow.request, portion).await?
            {
                return Ok(Gated::Done(piece));
            }
            if has_goods && !portion.needs_kept() {
                flow.forget_unpaid().await;
            }
            if has_goods || portion.needs_kept() {
                return flow.read_on().await.map(Gated::Done);
            }
            flow.portion = portion.without_offset();
        }
        let policy = flow.session.gate.policy();
        let is_seller = policy.is_ok_and(|policy| policy.sellers.include(&flow.purchase.url));
        flow.has_secret =
            !is_seller || secrets.has_one_for(&flow.request, max_price.is_some()).await?;
        let Some(max_price) = max_price else {
            let asking =
                async move { flow.unpaid(try_gated!(flow.ask().await?)).await.map(Gated::Done) };
            return Cancellation::spawn(asking).await.map_err(Error::internal)?;
        };

        let call = Cancellation::current();
        let is_over = move || call.is_cancelled() || called_at.elapsed() > SIGNING_LIMIT;
        let ordering = tokio::spawn(Cancellation::watch(is_over, flow.order(max_price)));
        let ordered = timeout_at(called_at + CALL_LIMIT, ordering).await.map_err(|_| {
            let message = "The seller, the node or an earlier purchase is taking too long.";
            Error::unavailable(message, "Repeat this call unchanged, which never pays twice.")
        })?;
        match try_gated!(ordered.map_err(Error::internal)??) {
            Ordered::Unsigned(answer) => Ok(Gated::Done(*answer)),
            Ordered::Signed(flow, delivery) => {
                flow.forget_unpaid().await;
                delivery.report(&flow).await
            }
        }
    }

    /// Runs until the session ends.
    pub(crate) async fn remove_old_purchases(self: Arc<Self>) {
        loop {
            let removed = self.purchases.goods.remove_old().await;
            removed.unwrap_or_else(|error| tracing::warn!("{error}"));
            sleep(CLEAN_UP_EVERY).await;
        }
    }

    /// The latest and the undelivered, newest first, as the chain has them now if it can be asked.
    pub(crate) async fn purchases(
        &self,
        rail: Arc<dyn Rail>,
        limit: usize,
    ) -> Result<Vec<PurchaseRecord>> {
        if let Ok(Err(error)) =
            timeout(RECONCILE_LIMIT, self.gate.follow_purchases(&rail, &self.keys)).await
        {
            tracing::debug!("{error}");
        }
        let mut latest =
            self.gate.commit_async(|commit| commit.ledger()?.latest(PAYMENTS_SEARCHED)).await?;
        latest
            .retain(|it| it.transfer.purchase.is_some() && it.transfer.network == *rail.network());
        let shown =
            latest.iter().enumerate().filter(|(at, it)| *at < limit || it.awaits_delivery());
        Ok(shown.map(|(_, payment)| PurchaseRecord::whole(payment, &self.keys)).collect())
    }
}

impl PurchaseFlow {
    async fn order(mut self, max_price: Amount) -> Result<Gated<Ordered>> {
        let session = self.session.clone();
        let Session { gate, keys, wallets, .. } = &*session;
        self.ensure_lacks_payment()?;
        let turn = self.wait_for_turn().await?;
        let (key, named) = (self.request.idempotency_key.clone(), self.request.approval_id);
        let mut approval_id = None;
        if let Some(id) = named {
            let approval = gate.commit_async(move |commit| commit.approval(id)).await?;
            if approval.is_some_and(|it| matches!(it.subject, Subject::Payment { .. })) {
                approval_id = self.request.approval_id.take();
            }
        }
        let rails =
            Vec::from_iter(wallets.matching(USDC, None)?.into_iter().map(|it| it as Arc<dyn Rail>));
        let earlier = gate
            .earlier_purchase(&rails, keys, self.purchase.clone(), key.as_deref(), named)
            .await?;
        let earlier = match earlier {
            None => self.uncollected().await?,
            known => known,
        };
        if let Some(first) = earlier {
            Cancellation::ensure_wanted()?;
            return Ok(Gated::Done(self.deliver(first, None, DeliveryGuard::begin().await)));
        }

        let answer = try_gated!(self.ask().await?);
        self.request.approval_id = None;
        let offer = match self.offer_in(&answer) {
            Ok(offer) if answer.status == PAYMENT_REQUIRED && offer.amount <= max_price => offer,
            _ => return Ok(Gated::Done(Ordered::Unsigned(self.unpaid(answer).await?.into()))),
        };
        let (to, amount) = (offer.to.to_string(), offer.amount);
        let rail = wallets.checkout(offer)?;
        let plain = Transfer::plain(rail.network().clone(), rail.recipient(&to)?, amount);
        let transfer = Transfer { purchase: Some(self.purchase.clone()), ..plain };
        let order = Order::new(transfer, key, approval_id);
        let sent = session.send(rail, order).await;
        let signed = try_gated!(session.logging_refusal(sent).await?);
        let guard = DeliveryGuard::begin().await;
        let payment = gate.payment(signed.payment_id).await?;
        Ok(Gated::Done(self.deliver(payment, (!signed.duplicate).then_some(turn), guard)))
    }

    /// A buyer that never saw its goods may come back much later, and with another key.
    async fn uncollected(&self) -> Result<Option<Payment>> {
        let (Session { gate, purchases, .. }, key) = (&*self.session, self.key.clone());
        let waiting = purchases.goods.uncollected(&self.purchase.request, key.is_none()).await?;
        let waiting = match waiting {
            None => purchases.goods.under_way(&self.purchase.request).await?,
            known => known,
        };
        let Some(id) = waiting else { return Ok(None) };
        gate.commit_async(move |commit| {
            let first = commit.ledger()?.get(id).cloned();
            Ok(first.inspect(|first| commit.note_repeat(first, key)))
        })
        .await
    }

    fn deliver(self, payment: Payment, turn: Option<FileLock>, guard: DeliveryGuard) -> Ordered {
        let flow = Arc::new(self);
        Ordered::Signed(flow.clone(), Delivery::start(flow, payment, turn, guard).into())
    }

    /// Sends the request without a payment, once for each idempotency key. If it has a secret, the
    /// vault sees to that.
    async fn ask(&self) -> Result<Gated<FetchResponse>> {
        let answers = &self.session.purchases.answers;
        let (false, Some(key)) = (self.has_secret, &self.request.idempotency_key) else {
            return self.exchange(self.request.clone(), None).await;
        };
        let (name, request) =
            (self.session.keys.digest(format!("key/{key}").as_bytes())?, &self.purchase.request);
        // A request that only reads is safe to repeat, even if the first outcome is unknown.
        let may_act = !matches!(self.purchase.method.as_str(), "GET" | "HEAD");
        if let Some(first) = answers.claim(&name, request, may_act).await? {
            return Ok(Gated::Done(first));
        }
        let asked = self.exchange(self.request.clone(), None).await;
        match &asked {
            Ok(Gated::Done(answer)) if answer.status != PAYMENT_REQUIRED => {
                answers.keep(&name, request, answer).await
            }
            Err(error) if error.is(OutcomeUnknown) => {}
            _ if may_act => answers.release(&name).await,
            _ => {}
        }
        asked
    }

    async fn exchange(
        &self,
        request: FetchRequest,
        download: Option<Download>,
    ) -> Result<Gated<FetchResponse>> {
        let Session { gate, purchases, .. } = &*self.session;
        if !self.has_secret {
            let permit = gate.permit_seller(&self.purchase, request.canonical()?).await?;
            return purchases.web.fetch(&request, permit, download).await.map(Gated::Done);
        }
        self.secrets.fetch(request, download).await
    }

    /// An answer for which nothing is signed, with the reason if it asks for money.
    async fn unpaid(&self, answer: FetchResponse) -> Result<Fetched> {
        let report = match answer.status {
            300..400 if self.max_price.is_some() => {
                Fetched::unpaid(&answer, None, "The seller redirects, and sovr does not follow.")
            }
            PAYMENT_REQUIRED => match self.offer_in(&answer) {
                Err(why) => Fetched::unpaid(&answer, None, &why),
                Ok(offer) => {
                    let next = match self.max_price {
                        Some(_) => "which is over maxPrice",
                        None => "which a call with maxPrice can pay",
                    };
                    let when = if offer.is_upfront { ", charged before delivery" } else { "" };
                    let price = USDC.unit.label(offer.amount);
                    let why = format!("The price is {price}{when}, {next}.");
                    Fetched::unpaid(&answer, Some(&offer), &why)
                }
            },
            _ => Fetched::default(),
        };
        self.with_unfiled(report, answer).await
    }

    /// Adds an answer that is not stored with the purchases.
    async fn with_unfiled(&self, report: Fetched, answer: FetchResponse) -> Result<Fetched> {
        let reader = async {
            let mut reader = self.secrets.reader(self.has_secret).await?;
            reader.keys.push(self.session.keys.clone());
            Ok(reader)
        };
        report.with_unpaid(&self.request, answer, reader, self.portion).await
    }

    /// Drops any unpaid answer to this request, so that an offset refers to what was bought.
    async fn forget_unpaid(&self) {
        if let Ok(reader) = self.secrets.reader(false).await {
            reader.forget(Some(&self.request));
        }
    }

    fn offer_in(&self, answer: &FetchResponse) -> Result<Offer, String> {
        self.session.wallets.choose_offer(&requirements_in(answer)?)
    }

    fn ensure_lacks_payment(&self) -> Result<()> {
        let is_ours =
            |name: &str| x402::PAYMENT_HEADERS.iter().any(|it| it.eq_ignore_ascii_case(name));
        if self.request.headers.iter().flatten().any(|(name, _)| is_ours(name)) {
            let message = "With maxPrice, sovr adds the payment's header.";
            return Err(Error::invalid(message, "Leave it out."));
        }
        Ok(())
    }

    /// Equal requests go one at a time, so that each knows how the last one ended.
    async fn wait_for_turn(&self) -> Result<FileLock> {
        let folder = self.session.dir().file("purchase-locks");
        files::create_dir(&folder)?;
        let digest = &self.purchase.request;
        let lock = folder.join(digest.get(digest.len() - 3..).unwrap_or(digest));
        timeout_at(self.called_at + SIGNING_LIMIT, FileLock::wait(&lock)).await.map_err(|_| {
            let message = "An earlier purchase is still under way, so this one was not started.";
            Error::unavailable(message, "Repeat this call unchanged in a moment.")
        })?
    }
}

fn requirements_in(answer: &FetchResponse) -> Result<Requirements, String> {
    Requirements::read(answer.headers.get(x402::REQUIRED_HEADER).map(String::as_str), &answer.body)
}
