//! Getting what a signed purchase pays for. Nothing here can sign.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use sovr_core::{Code, Error, Id, OutcomeUnknown, Result};
use sovr_gate::Rail;
use sovr_gate::approval::Gated;
use sovr_gate::ledger::Payment;
use sovr_home::{Cancellation, FileLock, blocking, clock, files, hooks};
use sovr_secrets::{Download, FetchRequest, FetchResponse, MAX_BODY_BYTES};
use sovr_wallet::x402::Settlement;
use sovr_wallet::{Authorization, USDC};
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout_at};

use super::spool::Spool;
use super::unpaid::nothing_kept;
use super::{Fetched, PAYMENT_REQUIRED, PurchaseFlow, PurchaseRecord, requirements_in};
use crate::Session;
use crate::approval::try_gated;
use crate::delivery_guard::DeliveryGuard;
use crate::purchases::goods::{Arrival, Goods};

/// Counted from the start of a call, which must be answered within 50 s.
const DELIVERY_WAIT: Duration = Duration::from_secs(45);
/// A seller that settles at the last moment still has to answer.
const SETTLING_TIME: Duration = Duration::from_secs(30);
/// How long an equal request with another key waits. After that it counts as a repeat of this one.
const TURN_LIMIT: Duration = Duration::from_secs(30);
/// Comes before a seller's own words. They may repeat the request, and so are not logged.
const SAYING: &str = ", saying";
const RETRY: &str = "The seller holds a signed payment, so do not pay another way. Repeating this \
    call sends that same one.";

/// A task that goes on even if its call ends, or the identity is locked.
pub(super) struct Delivery {
    payment: Payment,
    is_repeat: bool,
    /// Held while equal requests are to wait for this one's outcome.
    turn: Option<FileLock>,
    answer_by: Instant,
    task: JoinHandle<Result<Gated<Collected>>>,
}

enum Collected {
    /// Another call's paid request is still running.
    UnderWay,
    Arrived {
        arrival: Box<Arrival>,
        payment: Box<Payment>,
        is_new: bool,
        is_kept: bool,
    },
    /// Releases before the folder of purchases kept only the text of an answer.
    Text(Box<Fetched>),
}

impl Delivery {
    /// Only the call that has just signed passes its lock as `turn`. Any other is a repeat.
    pub fn start(
        flow: Arc<PurchaseFlow>,
        payment: Payment,
        turn: Option<FileLock>,
        guard: DeliveryGuard,
    ) -> Self {
        let answer_by = match setting("SOVR_TEST_DELIVERY_MS") {
            Some(wait) => Instant::now() + wait,
            None => flow.called_at + DELIVERY_WAIT,
        };
        let (id, known) = (payment.id, payment.clone());
        let task = tokio::spawn(async move {
            let _guard = guard;
            let collected = flow.collect(id, answer_by).await;
            collected.map_err(|error| error.with("payment", json!(PurchaseRecord::from(&known))))
        });
        Self { payment, is_repeat: turn.is_none(), turn, answer_by, task }
    }

    /// Waits for as long as the call can.
    pub async fn report(mut self, flow: &PurchaseFlow) -> Result<Gated<Fetched>> {
        let turn_ends = self.answer_by.min(Instant::now() + TURN_LIMIT);
        let mut ended = timeout_at(turn_ends, &mut self.task).await;
        if ended.is_err() {
            self.turn = None;
            ended = timeout_at(self.answer_by, &mut self.task).await;
        }
        let collected = match ended {
            Ok(ended) => try_gated!(ended.map_err(Error::internal)??),
            Err(_) => Collected::UnderWay,
        };
        Ok(Gated::Done(match collected {
            Collected::UnderWay => Fetched::under_way(&self.payment, &flow.session.keys),
            Collected::Text(fetched) => *fetched,
            Collected::Arrived { arrival, payment, is_new, is_kept } => {
                let is_duplicate = self.is_repeat && !is_new;
                flow.show(self.payment.id, Some(&payment), *arrival, is_duplicate, is_kept).await?
            }
        }))
    }
}

impl PurchaseFlow {
    pub(super) async fn has_goods(&self) -> Result<bool> {
        let Session { keys, purchases, .. } = &*self.session;
        let id = purchases.goods.find(&self.purchase.request, self.key.clone()).await?;
        let Some(id) = id else { return Ok(false) };
        let kept = purchases.goods.get(id, &Goods::sealer(keys, id)?).await?;
        Ok(kept.is_some_and(|(arrival, _)| arrival.failure.is_none()))
    }

    /// A piece of what this same call bought. It asks neither the seller nor the gate for anything.
    pub(super) async fn read_on(&self) -> Result<Fetched> {
        let Session { gate, keys, purchases, .. } = &*self.session;
        let id = purchases.goods.find(&self.purchase.request, self.key.clone()).await?;
        let id = id.ok_or_else(nothing_kept)?;
        let (arrival, _) =
            purchases.goods.get(id, &Goods::sealer(keys, id)?).await?.ok_or_else(|| {
                let hint = "Repeat the call without offset, which does not pay again.";
                Error::not_found("This purchase has had no answer yet.", hint)
            })?;
        // After a day, a settled payment is only in the ledger's archive.
        let payment = gate.payment(id).await.ok();
        self.show(id, payment.as_ref(), arrival, !self.portion.needs_kept(), true).await
    }

    async fn collect(&self, id: Id, answer_by: Instant) -> Result<Gated<Collected>> {
        let Session { gate, keys, purchases, .. } = &*self.session;
        let sealer = Goods::sealer(keys, id)?;
        files::create_dir(purchases.goods.folder())?;
        let lock = purchases.goods.lock_of(id);
        let Ok(held) = timeout_at(answer_by, FileLock::wait(&lock)).await else {
            return Ok(Gated::Done(Collected::UnderWay));
        };
        let _held = held?;
        purchases.goods.expect(id, &self.purchase.request, self.key.clone()).await;
        let mut payment = gate.payment(id).await?;

        // A stored failure is reported once before the request is sent again.
        let earlier = purchases.goods.get(id, &sealer).await?;
        let earlier = earlier.filter(|(it, is_shown)| it.failure.is_none() || !is_shown);
        let (is_new, mut is_kept) = (earlier.is_none(), true);
        let arrival = match earlier {
            Some((arrival, _)) => arrival,
            None if !payment.awaits_delivery() => return self.kept_as_text(&payment).await,
            None => try_gated!(self.present(&payment).await?),
        };
        if is_new {
            let kept = purchases.goods.keep(id, &self.purchase.request, &arrival, &sealer).await;
            is_kept = kept.inspect_err(|error| tracing::warn!("{error}")).is_ok();
        }
        match (&arrival.failure, &arrival.answer) {
            (Some(cause), _) if is_new => {
                let cause = cause.split(SAYING).next().unwrap_or_default();
                gate.note_no_delivery(&payment, cause).await;
            }
            (None, Some((head, _))) if is_kept => {
                if payment.awaits_delivery() {
                    payment =
                        gate.note_delivery(payment, Settlement::read(&head.headers).txid).await;
                }
                // Later calls find the stored answer, and need no lock.
                std::fs::remove_file(&lock).ok();
            }
            _ => {}
        }
        let (arrival, payment) = (arrival.into(), payment.into());
        Ok(Gated::Done(Collected::Arrived { arrival, payment, is_new, is_kept }))
    }

    async fn kept_as_text(&self, payment: &Payment) -> Result<Gated<Collected>> {
        let (answers, name) = (&self.session.purchases.answers, payment.id.to_string());
        if let Some(first) = answers.claim(&name, &self.purchase.request, false).await? {
            let fetched =
                self.with_unfiled(Fetched::default().paid_by(payment.into()), first).await?;
            return Ok(Gated::Done(Collected::Text(fetched.into())));
        }
        let message = match payment.may_have_paid() {
            true => "This purchase was delivered, and its answer is no longer kept.",
            false => "This purchase's authorization lapsed unused, so nothing was paid.",
        };
        let hint = "To buy it afresh, use a new idempotencyKey and no approvalId.";
        Err(Error::not_found(message, hint))
    }

    /// Sends the paid request. It is an error only if the seller has seen nothing of it.
    async fn present(&self, payment: &Payment) -> Result<Gated<Arrival>> {
        let (answer, failure) = match self.download(payment).await {
            Ok(sent) => {
                let (mut head, spool) = try_gated!(sent);
                let (head, body, start) = blocking(move || {
                    let body = spool.finish(&mut head);
                    let wanted = if head.status == PAYMENT_REQUIRED { MAX_BODY_BYTES } else { 0 };
                    let start = body.read(0, wanted).unwrap_or_default();
                    Ok((head, body, start))
                })
                .await?;
                // Sellers settle the payment for any status that is not an error.
                let failure = (!(200..400).contains(&head.status)).then(|| {
                    let body = String::from_utf8_lossy(&start).into_owned();
                    self.refusal_in(&FetchResponse { body, ..head.clone() }, payment)
                });
                (Some((head, body)), failure)
            }
            Err(error) if error.is(OutcomeUnknown) => (None, Some(error.message)),
            Err(error) => {
                self.session.gate.note_no_delivery(payment, &error.message).await;
                let is_passing = error.code == Code::Unavailable;
                let hint = if is_passing { RETRY.to_owned() } else { error.hint };
                return Err(Error { hint, ..error });
            }
        };
        Ok(Gated::Done(Arrival { answer, failure, at: clock::now().wall }))
    }

    async fn download(&self, payment: &Payment) -> Result<Gated<(FetchResponse, Spool)>> {
        let Session { gate, keys, wallets, purchases, .. } = &*self.session;
        let rail: Arc<dyn Rail> = wallets.closest_to(&payment.transfer.network)?;
        let permit = gate.authorization(&rail, keys, payment).await?;
        let authorization = Authorization::release(permit)?;
        let wait = authorization.time_left() + SETTLING_TIME;
        let (download, pieces) = Download::channel(setting("SOVR_TEST_SELLER_MS").unwrap_or(wait));
        let mut request = FetchRequest { idempotency_key: None, ..self.request.clone() };
        request.headers.get_or_insert_default().extend([authorization.header]);
        let (head, spool) = tokio::join!(
            self.exchange(request, Some(download)),
            Spool::fill(purchases.goods.folder().to_owned(), payment.id, pieces),
        );
        head?.try_map(|head| Ok((head, spool?)))
    }

    fn refusal_in(&self, answer: &FetchResponse, payment: &Payment) -> String {
        if let Some(offer) =
            self.offer_in(answer).ok().filter(|it| it.amount > payment.transfer.amount)
        {
            let price = USDC.unit.label(offer.amount);
            return format!("The price rose to {price}, and nothing more was signed.");
        }
        let complaint =
            requirements_in(answer).ok().and_then(|requirements| requirements.complaint());
        match (Settlement::read(&answer.headers).error_reason, complaint) {
            (Some(reason), _) => {
                format!("The seller could not settle the payment{SAYING} {reason:?}.")
            }
            (None, Some(words)) => format!("The seller refused the payment{SAYING} {words}."),
            (None, None) => {
                format!("The seller answered the payment with status {}.", answer.status)
            }
        }
    }

    async fn show(
        &self,
        id: Id,
        payment: Option<&Payment>,
        arrival: Arrival,
        is_duplicate: bool,
        is_kept: bool,
    ) -> Result<Fetched> {
        let (goods, portion) = (&self.session.purchases.goods, self.portion);
        let kept_until = is_kept.then(|| arrival.kept_until());
        let Arrival { answer, failure, .. } = arrival;
        let record = payment.map(|payment| {
            let said = answer.as_ref().map(|(head, _)| Settlement::read(&head.headers));
            let note = failure.map(|cause| format!("{cause} {RETRY}"));
            PurchaseRecord::whole(payment, &self.session.keys)
                .explained(note, said.and_then(|it| it.error_reason))
        });
        let mut fetched = record.into_iter().fold(Fetched::default(), Fetched::paid_by);
        if !is_kept {
            fetched.add_note("sovr could not store this outcome, so it will not be given again.");
        }
        let shown = match answer {
            None => Ok(fetched),
            Some((mut head, body)) => {
                head.duplicate = is_duplicate;
                blocking(move || fetched.with_kept((head, body), kept_until, portion)).await
            }
        };
        // Noted even if its file is gone. Otherwise a call with a new key could never buy it again.
        if !Cancellation::current().is_cancelled() {
            goods.note_shown(id).await;
        }
        shown
    }
}

fn setting(name: &str) -> Option<Duration> {
    hooks::setting(name).and_then(|ms| ms.parse().ok()).map(Duration::from_millis)
}
