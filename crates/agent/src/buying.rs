//! A request that may cost money: ask, read the price, pass the gate, and ask again with the payment.

mod answers;
mod delivery;
mod goods;
mod kept;
mod media;
mod portion;
mod report;
mod spool;
mod under_way;
mod unpaid;

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use sovr_core::{Amount, Chain, Error, Result};
use sovr_gate::approval::{Gated, Subject};
use sovr_gate::ledger::Payment;
use sovr_gate::{Order, Purchase, Rail, Sent, Transfer};
use sovr_home::{Cancellation, FileLock, IdentityDir, files};
use sovr_keys::Keys;
use sovr_secrets::{Download, FetchRequest, FetchResponse, PlainFetcher};
use sovr_wallet::x402::{self, Demand, Offer};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use self::answers::Answers;
use self::delivery::Delivery;
use self::goods::Goods;
pub use self::goods::{has_bought_files, remove_bought_files};
pub(crate) use self::kept::Reader;
pub use self::media::Image;
pub use self::portion::Portion;
pub use self::report::{Fetched, PurchaseRecord};
pub(crate) use self::under_way::UnderWay;
use crate::Session;
use crate::payments::given;
use crate::secrets::Secrets;

const PAYMENT_REQUIRED: u16 = 402;
/// From the start of a call. Later, nothing is signed for it.
const SIGNING_LIMIT: Duration = Duration::from_secs(47);
/// Time for a commit that began within that limit to end.
const CALL_LIMIT: Duration = Duration::from_secs(49);
const RECONCILE_LIMIT: Duration = Duration::from_secs(10);
const CLEAN_UP_EVERY: Duration = Duration::from_secs(3600);
const PAYMENTS_SEARCHED: usize = 2000;

/// What a call says beside its request.
#[derive(Debug, Clone)]
pub struct FetchOptions {
    pub max_price: Option<String>,
    pub portion: Portion,
    pub called_at: std::time::Instant,
}

/// What a session keeps for buying.
pub(crate) struct Market {
    web: PlainFetcher,
    answers: Answers,
    goods: Goods,
}

/// One call on its way.
struct Errand {
    session: Arc<Session>,
    secrets: Secrets,
    /// Whether one of those goes with it.
    has_secret: bool,
    /// Its approval, if it has one, is for the secret.
    request: FetchRequest,
    purchase: Purchase,
    max_price: Option<Amount>,
    /// The idempotency key's digest.
    key: Option<String>,
    portion: Portion,
    called_at: Instant,
}

/// How far a call with a `maxPrice` gets before anyone waits for a seller's work.
enum Ordered {
    Unsigned(Box<Gated<Fetched>>),
    Signed(Arc<Errand>, Box<Delivery>),
}

impl Market {
    pub(crate) fn new(dir: &IdentityDir, keys: &Keys) -> Self {
        Self {
            web: PlainFetcher::default(),
            answers: Answers::new(dir, keys),
            goods: Goods::new(dir),
        }
    }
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
        let max_price = given(max_price).map(|text| Chain::Usdc.unit().parse(&text)).transpose()?;
        let (method, url, particulars) = request.canonical()?;
        let whole = json!([method, url, self.keys.digest(&particulars)?]).to_string();
        let purchase =
            Purchase::new(&self.keys, method, &url, self.keys.digest(whole.as_bytes())?)?;
        request.idempotency_key = given(request.idempotency_key);
        let key = request.idempotency_key.as_ref().map(|key| self.keys.digest(key.as_bytes()));
        let (key, called_at) = (key.transpose()?, Instant::from_std(called_at));
        let mut errand = Errand {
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
            let has_goods = errand.has_goods().await?;
            if portion.needs_kept()
                && !(has_goods && max_price.is_some())
                && let Some(piece) = secrets.read_on(&errand.request, portion).await?
            {
                return Ok(Gated::Done(piece));
            }
            if has_goods && !portion.needs_kept() {
                errand.forget_unpaid().await;
            }
            if has_goods || portion.needs_kept() {
                return errand.read_on().await.map(Gated::Done);
            }
            errand.portion = portion.without_offset();
        }
        let policy = errand.session.gate.policy();
        let is_seller = policy.is_ok_and(|policy| policy.sellers.include(&errand.purchase.url));
        errand.has_secret =
            !is_seller || secrets.has_one_for(&errand.request, max_price.is_some()).await?;
        let Some(max_price) = max_price else {
            let asking = async move {
                match errand.ask().await? {
                    Gated::Done(answer) => errand.unpaid(answer).await,
                    Gated::NeedsApproval(pending) => Ok(Gated::NeedsApproval(pending)),
                }
            };
            return Cancellation::spawn(asking).await.map_err(Error::internal)?;
        };

        let call = Cancellation::current();
        let is_over = move || call.is_cancelled() || called_at.elapsed() > SIGNING_LIMIT;
        let ordering = tokio::spawn(Cancellation::watch(is_over, errand.order(max_price)));
        let ordered = timeout_at(called_at + CALL_LIMIT, ordering).await.map_err(|_| {
            let message = "The seller, the node or an earlier purchase is taking too long.";
            Error::unavailable(message, "Repeat this call unchanged, which never pays twice.")
        })?;
        match ordered.map_err(Error::internal)?? {
            Ordered::Unsigned(outcome) => Ok(*outcome),
            Ordered::Signed(errand, delivery) => {
                errand.forget_unpaid().await;
                delivery.report(&errand).await
            }
        }
    }

    /// Runs until the session ends.
    pub(crate) async fn remove_old_purchases(self: Arc<Self>) {
        loop {
            self.market.goods.remove_old().await.unwrap_or_else(|error| tracing::warn!("{error}"));
            sleep(CLEAN_UP_EVERY).await;
        }
    }

    /// The latest and the undelivered, newest first, as the chain has them now if it can be asked.
    pub(crate) async fn purchases(&self, limit: usize) -> Result<Vec<PurchaseRecord>> {
        let rail: Arc<dyn Rail> = self.wallets.usdc();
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

impl Errand {
    async fn order(mut self, max_price: Amount) -> Result<Ordered> {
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
        let rail: Arc<dyn Rail> = wallets.usdc();
        let earlier = gate
            .earlier_purchase(&rail, keys, self.purchase.clone(), key.as_deref(), named)
            .await?;
        let earlier = match earlier {
            None => self.uncollected().await?,
            known => known,
        };
        if let Some(first) = earlier {
            Cancellation::ensure_wanted()?;
            return Ok(self.deliver(first, None, UnderWay::begin().await));
        }

        let answer = match self.ask().await? {
            Gated::Done(answer) => answer,
            Gated::NeedsApproval(pending) => {
                return Ok(Ordered::Unsigned(Gated::NeedsApproval(pending).into()));
            }
        };
        self.request.approval_id = None;
        let offer = match self.offer_in(&answer) {
            Ok(offer) if answer.status == PAYMENT_REQUIRED && offer.amount <= max_price => offer,
            _ => return Ok(Ordered::Unsigned(self.unpaid(answer).await?.into())),
        };
        let transfer = Transfer {
            purchase: Some(self.purchase.clone()),
            ..Transfer::plain(
                rail.network().clone(),
                rail.recipient(&offer.to.to_string())?,
                offer.amount,
            )
        };
        let order = Order::new(transfer, key, approval_id);
        let sent = session.send(wallets.usdc().checkout(offer), order).await;
        match session.logging_refusal(sent).await? {
            Sent::NeedsApproval(pending) => {
                Ok(Ordered::Unsigned(Gated::NeedsApproval(pending).into()))
            }
            Sent::Paid(signed) => {
                let under_way = UnderWay::begin().await;
                let payment = gate.payment(signed.payment_id).await?;
                Ok(self.deliver(payment, (!signed.duplicate).then_some(turn), under_way))
            }
        }
    }

    /// A buyer that never saw its goods may come back much later, and with another key.
    async fn uncollected(&self) -> Result<Option<Payment>> {
        let (Session { gate, market, .. }, key) = (&*self.session, self.key.clone());
        let waiting = market.goods.uncollected(&self.purchase.request, key.is_none()).await?;
        let waiting = match waiting {
            None => market.goods.under_way(&self.purchase.request).await?,
            known => known,
        };
        let Some(id) = waiting else { return Ok(None) };
        gate.commit_async(move |commit| {
            let first = commit.ledger()?.get(id).cloned();
            Ok(first.inspect(|first| commit.note_repeat(first, key)))
        })
        .await
    }

    fn deliver(self, payment: Payment, turn: Option<FileLock>, under_way: UnderWay) -> Ordered {
        let errand = Arc::new(self);
        Ordered::Signed(errand.clone(), Delivery::start(errand, payment, turn, under_way).into())
    }

    /// The request as the agent wrote it. The vault honours the key of one with a secret.
    async fn ask(&self) -> Result<Gated<FetchResponse>> {
        let answers = &self.session.market.answers;
        let (false, Some(key)) = (self.has_secret, &self.request.idempotency_key) else {
            return self.exchange(self.request.clone(), None).await;
        };
        let (name, request) =
            (self.session.keys.digest(format!("key/{key}").as_bytes())?, &self.purchase.request);
        // One that only reads can do no harm twice, and so is not held up by a doubt.
        let may_act = !matches!(self.purchase.method.as_str(), "GET" | "HEAD");
        if let Some(first) = answers.claim(&name, request, may_act).await? {
            return Ok(Gated::Done(first));
        }
        let asked = self.exchange(self.request.clone(), None).await;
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

    async fn exchange(
        &self,
        request: FetchRequest,
        download: Option<Download>,
    ) -> Result<Gated<FetchResponse>> {
        let Session { gate, market, .. } = &*self.session;
        if !self.has_secret {
            let permit = gate.permit_seller(&self.purchase).await?;
            return market.web.fetch(&request, permit, download).await.map(Gated::Done);
        }
        self.secrets.fetch_into(request, download).await
    }

    /// An answer for which nothing is signed, with the reason if it asks for money.
    async fn unpaid(&self, answer: FetchResponse) -> Result<Gated<Fetched>> {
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
                    let price = Chain::Usdc.unit().label(offer.amount);
                    let why = format!("The price is {price}{when}, {next}.");
                    Fetched::unpaid(&answer, Some(&offer), &why)
                }
            },
            _ => Fetched::default(),
        };
        self.with_unfiled(report, answer).await.map(Gated::Done)
    }

    /// Adds an answer that is not among the purchases.
    async fn with_unfiled(&self, report: Fetched, answer: FetchResponse) -> Result<Fetched> {
        let reader = async {
            let mut reader = self.secrets.reader(self.has_secret).await?;
            reader.keys.push(self.session.keys.clone());
            Ok(reader)
        };
        report.with_unpaid(&self.request, answer, reader, self.portion).await
    }

    /// From here on, an offset is one in what was bought.
    async fn forget_unpaid(&self) {
        if let Ok(reader) = self.secrets.reader(false).await {
            reader.forget(Some(&self.request));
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
        timeout_at(self.called_at + SIGNING_LIMIT, FileLock::wait(&lock)).await.map_err(|_| {
            let message = "An earlier purchase is still under way, so this one was not started.";
            Error::unavailable(message, "Repeat this call unchanged in a moment.")
        })?
    }
}

fn demand_in(answer: &FetchResponse) -> Result<Demand, String> {
    Demand::read(answer.headers.get(x402::DEMAND_HEADER).map(String::as_str), &answer.body)
}
