//! `spend-ledger.jsonl`, the only source of truth for spending. Damage never raises what may be
//! spent, and a crash never needs repair by hand.

mod archive;
mod payment;
mod receipt;
mod step;
#[cfg(test)]
mod tests;
mod window;

use std::ops::Range;
use std::path::PathBuf;

use archive::{Archive, Checkpoint};
pub(crate) use payment::{InBlock, Version};
pub use payment::{Payment, State};
pub use receipt::Receipt;
use sovr_core::{Amount, DAY_MS, Error, Id, Moment, Network, Result};
use sovr_home::journal::{self, Flaw, Journal, Link, Position, Stamp};
use sovr_home::{ScopeDir, files, hooks};
use step::Line;
pub(crate) use step::Step;
pub use step::{Cause, GasUse, Obstacle, Payer};
use window::Window;

use crate::Transfer;
use crate::policy::Usage;

pub const LEDGER_FILE: &str = "spend-ledger.jsonl";
/// Old payments move to the archive this many at a time.
const ARCHIVE_BATCH: usize = 64;

/// Reached through [`crate::Commit::ledger`], which holds the lock.
pub struct Ledger {
    path: PathBuf,
    archive: Archive,
    window: Window,
    /// The file's stamp when `window` last matched it.
    stamp: Option<Stamp>,
}

/// For `fuzz/`: reads lines without checking their hash chain.
#[cfg(fuzzing)]
pub fn fuzz_lines(bytes: &[u8]) {
    let mut window = Window::from(Position::start());
    for bytes in bytes.split_inclusive(|byte| *byte == b'\n') {
        let _ = window.end.follow(bytes);
        if let Ok(line) = serde_json::from_slice::<Line>(bytes) {
            let now = line.at;
            window.push(line, bytes, Position::start());
            for payment in &window.payments {
                std::hint::black_box((payment.counts(now), payment.day(), payment.receipt()));
            }
        }
    }
}

impl Ledger {
    /// Starts an empty ledger, in place of any other.
    pub fn create(dir: &ScopeDir, now: Moment) -> Result<()> {
        let path = dir.file(LEDGER_FILE);
        let (line, _) = Position::start().next_line(&Line { at: now, step: Step::Opened })?;
        Archive::new(dir).discard()?;
        files::remove(&journal::mark_path(&path))?;
        files::replace(&path, &line)
    }

    /// Signed payments of the last day or so, and all that are not final, oldest first.
    pub fn payments(&self) -> impl DoubleEndedIterator<Item = &Payment> {
        self.window.payments.iter().filter(|payment| payment.txid.is_some())
    }

    pub fn unresolved(&self) -> impl Iterator<Item = &Payment> {
        self.payments().filter(|payment| payment.is_unresolved())
    }

    pub fn get(&self, id: Id) -> Option<&Payment> {
        self.window.get(id)
    }

    pub fn usage(&self, network: &Network, now: Moment) -> Usage {
        self.usage_without(None, network, now)
    }

    /// Signed payments of any age, newest first.
    pub fn latest(&self, limit: usize) -> Result<Vec<Payment>> {
        let mut latest = Vec::from_iter(self.payments().rev().take(limit).cloned());
        let is_carried = |payment: &&Payment| payment.seq <= self.window.start.seq;
        let recent = latest.len() - latest.iter().filter(is_carried).count();
        latest.extend(self.archive.latest(limit - recent)?);
        latest.sort_by_key(|payment| std::cmp::Reverse(payment.seq));
        latest.truncate(limit);
        Ok(latest)
    }

    /// What the agent paid on each of these days, numbered as by [`Payment::day`].
    pub fn spent_by_day(&self, network: &Network, days: Range<i64>) -> Result<Vec<Amount>> {
        let recent =
            self.payments().filter(|it| it.may_have_paid() && it.transfer.network == *network);
        let recent = recent.filter(|payment| payment.by.is_agent());
        let recent = recent.map(|payment| (payment.day(), payment.transfer.amount));
        let mut spent = Vec::from_iter(days.clone().map(|_| Amount::ZERO));
        for (day, amount) in
            self.archive.spent_by_day(network, days.start)?.into_iter().chain(recent)
        {
            if days.contains(&day) {
                let total = &mut spent[(day - days.start) as usize];
                *total = total.plus(amount);
            }
        }
        Ok(spent)
    }

    pub fn has_used(&self, network: &Network) -> Result<bool> {
        Ok(self.payments().any(|payment| payment.transfer.network == *network)
            || !self.archive.spent_by_day(network, 0)?.is_empty())
    }

    pub fn has_paid(&self, network: &Network, recipient: &str) -> Result<bool> {
        let paid = |payment: &Payment| {
            payment.may_have_paid()
                && payment.transfer.network == *network
                && payment.transfer.to == recipient
        };
        Ok(self.payments().any(paid) || self.archive.has_paid(network, recipient)?)
    }

    /// The payment, however old, that settles or may settle this reference.
    pub fn payment_for(&self, reference: &str) -> Result<Option<Payment>> {
        let settles =
            |payment: &&Payment| payment.may_have_paid() && payment.reference() == Some(reference);
        match self.payments().find(settles) {
            Some(payment) => Ok(Some(payment.clone())),
            None => self.archive.payment_for(reference),
        }
    }

    /// What counts against the daily caps, apart from one payment.
    pub(crate) fn usage_without(&self, id: Option<Id>, network: &Network, now: Moment) -> Usage {
        let others = self.window.payments.iter().filter(|payment| Some(payment.id) != id);
        let others = others.filter(|payment| payment.transfer.network.shares_budget_with(network));
        let fees = others.clone().map(|payment| payment.counted_fee(now)).sum();
        let counted = others.filter(|payment| payment.counts(now));
        Usage { amounts: counted.map(|payment| payment.transfer.amount).sum(), fees }
    }

    /// Payments of any age that were or may still be paid to this transfer's recipient, and have
    /// its amount or its invoice.
    pub(crate) fn resembling(&self, transfer: &Transfer) -> Result<Vec<Payment>> {
        let recent = self.payments().rev().filter(|Payment { transfer: other, .. }| {
            other.to == transfer.to
                && (other.amount == transfer.amount
                    || transfer.invoice_id().is_some_and(|id| other.invoice_id() == Some(id)))
        });
        let mut all = Vec::from_iter(recent.filter(|it| it.transfer.purchase.is_none()).cloned());
        all.extend(self.archive.resembling(transfer, Some(transfer.amount))?);
        all.retain(|Payment { transfer: other, .. }| {
            other.network.shares_budget_with(&transfer.network)
                && (&other.to, &other.purchase) == (&transfer.to, &None)
        });
        all.retain(Payment::may_have_paid);
        Ok(all)
    }

    /// Payments of any age that were or may still be paid to this transfer's recipient and name no
    /// invoice, oldest first.
    pub(crate) fn paid_by_hand(&self, transfer: &Transfer) -> Result<Vec<Payment>> {
        let is_by_hand = |payment: &&Payment| {
            let Transfer { network, to, reference, purchase, .. } = &payment.transfer;
            (network, to, reference, purchase) == (&transfer.network, &transfer.to, &None, &None)
                && payment.may_have_paid()
        };
        let archived = self.archive.resembling(transfer, None)?;
        let mut all = Vec::from_iter(self.payments().chain(&archived).filter(is_by_hand).cloned());
        all.sort_by_key(|payment| payment.seq);
        all.dedup_by_key(|payment| payment.id);
        Ok(all)
    }

    /// Records that a payment which named no invoice counts as paying this one.
    pub(crate) fn attribute(&mut self, now: Moment, id: Id, reference: &str) -> Result<()> {
        if self.get(id).is_none() {
            self.archive.attribute(id, reference)?;
        }
        self.append(now, Step::Attributed { id, reference: reference.to_owned() })
    }

    /// The home's ledger is created when it first pays gas. If the mark file exists without it, the
    /// ledger was lost, and is not created again.
    pub(crate) fn create_if_never_used(dir: &ScopeDir, now: Moment) -> Result<()> {
        let path = dir.file(LEDGER_FILE);
        let absent = |path: &PathBuf| path.try_exists().is_ok_and(|exists| !exists);
        if dir.is_home() && absent(&path) && absent(&journal::mark_path(&path)) {
            Self::create(dir, now)?;
        }
        Ok(())
    }

    pub(crate) fn gas_spent(&self, now: Moment) -> Amount {
        let recent = self.window.gas.iter().filter(|(at, _)| !at.surely_passed(DAY_MS, now));
        recent.map(|(_, fee)| *fee).sum()
    }

    pub(crate) fn new(dir: &ScopeDir) -> Self {
        let window = Window::from(Position::start());
        Self { path: dir.file(LEDGER_FILE), archive: Archive::new(dir), window, stamp: None }
    }

    pub(crate) fn append(&mut self, at: Moment, step: Step) -> Result<()> {
        let written = serde_json::to_value(&step).map_err(Error::internal)?;
        hooks::point(&format!("ledger.{}", written["step"].as_str().unwrap_or_default()))?;
        let file = self.open()?;
        // If anything below fails, the next commit reads the file afresh.
        self.stamp = None;
        let is_signature = step.is_signature();
        let line = Line { at, step };
        let (bytes, end) = file.append(&self.window.end, &line)?;
        // The line is durable, so its step has happened even if the mark cannot be written.
        if is_signature && let Err(error) = file.set_mark(&end) {
            tracing::warn!("{error}");
        }
        self.window.push(line, &bytes, end);
        self.stamp = file.stamp().ok();
        Ok(())
    }

    pub(crate) fn refresh(&mut self, now: Moment) -> Result<()> {
        let file = self.open()?;
        let known = self.stamp.take();
        if known != Some(file.stamp()?) {
            let Window { start, end, .. } = &self.window;
            if known.is_none() || file.digest(start.offset, end.offset)? != self.window.digest() {
                self.window = self.at_checkpoint(&file)?;
            }
            self.read_on(&file)?;
        }
        self.stamp = Some(file.stamp()?);

        // Reserving and signing share one commit, so a reservation found here was left by a crash.
        if let Some(last) = self.window.payments.last().filter(|p| p.state == State::Reserved) {
            self.append(now, Step::Failed { id: last.id })?;
        }
        self.archive_history(&file, now)
    }

    fn open(&self) -> Result<Journal> {
        Journal::open(&self.path)?.ok_or_else(|| self.damaged("is missing"))
    }

    fn at_checkpoint(&self, file: &Journal) -> Result<Window> {
        if let Ok(Some(checkpoint)) = self.archive.checkpoint()
            && file.holds(&checkpoint.position)?
            && let Some(window) = Self::resume(file, checkpoint)?
        {
            return Ok(window);
        }
        self.archive.discard().map(|()| Window::from(Position::start()))
    }

    /// Rebuilds the window at a checkpoint. `None` if one of the lines that it carries is damaged.
    fn resume(
        file: &Journal,
        Checkpoint { position, carried }: Checkpoint,
    ) -> Result<Option<Window>> {
        let mut window = Window::from(position);
        for place in carried {
            let bytes = file.line_before(place.end, place.end.saturating_sub(place.start))?;
            let (Ok(link), Ok(line)) = (Link::of(&bytes), serde_json::from_slice(&bytes)) else {
                return Ok(None);
            };
            window.take_in(line, link.seq, place);
        }
        Ok(Some(window))
    }

    /// Reads the lines that the window lacks, and cuts off a half-written last one.
    fn read_on(&mut self, file: &Journal) -> Result<()> {
        let (mut torn, mut lacks_newline, mut signed_up_to) = (false, false, 0);
        for bytes in file.lines(self.window.end.offset)? {
            let mut bytes = bytes?;
            let number = self.window.end.seq + 1;
            if !bytes.ends_with(b"\n") {
                torn = self.window.end.follow(&bytes).is_err();
                if torn {
                    break;
                }
                lacks_newline = true;
                bytes.push(b'\n');
            }
            let end = self.window.end.follow(&bytes).map_err(|flaw| match flaw {
                Flaw::Newer(version) => Error::newer_format(self.path.display(), version, 1),
                flaw => self.damaged(&format!("is damaged: line {number} {flaw}")),
            })?;
            let line: Line = serde_json::from_slice(&bytes)
                .map_err(|_| self.damaged(&format!("has an unknown step in line {number}")))?;
            if line.step.is_signature() {
                signed_up_to = end.offset;
            }
            self.window.push(line, &bytes, end);
        }
        if lacks_newline {
            file.terminate()?;
        }
        if self.window.end.seq == 0 {
            return Err(self.damaged("is empty"));
        }
        let mark = journal::mark(&self.path);
        if let Some(mark) = &mark
            && !file.holds(mark)?
        {
            return Err(self.damaged(&format!("has lost the signed payment in line {}", mark.seq)));
        }
        // Its writer may have died before the sync, and we are about to send what it signed.
        if signed_up_to > mark.map_or(0, |mark| mark.offset) {
            file.sync()?;
        }
        if torn { file.cut(self.window.end.offset) } else { Ok(()) }
    }

    /// Archives old payments. The checkpoint lists those that still matter, and so can move past
    /// them.
    fn archive_history(&mut self, file: &Journal, now: Moment) -> Result<()> {
        let Window { payments, start, end, .. } = &self.window;
        let old = Vec::from_iter(payments.iter().filter(|payment| payment.is_history(now)));
        let Some(last) = old.last().filter(|_| old.len() >= ARCHIVE_BATCH) else { return Ok(()) };

        let past_both = last.seq.max(start.seq);
        let position = match payments.iter().find(|payment| payment.seq > past_both) {
            Some(kept) => self.position_before(file, kept)?,
            None => end.clone(),
        };
        let kept = payments.iter().filter(|payment| !payment.is_history(now));
        let lines = kept.flat_map(|payment| &payment.open.lines);
        let carried = lines.filter(|place| place.end <= position.offset).cloned().collect();
        let checkpoint = Checkpoint { position, carried };
        self.archive.add(&old, &checkpoint)?;

        let stamp = self.stamp.take();
        self.window = Self::resume(file, checkpoint)?.ok_or_else(|| self.damaged("has changed"))?;
        self.read_on(file)?;
        self.stamp = stamp;
        Ok(())
    }

    fn position_before(&self, file: &Journal, payment: &Payment) -> Result<Position> {
        let place = payment.open.lines.first().cloned().unwrap_or_default();
        let first = Link::of(&file.line_before(place.end, place.end - place.start)?);
        let first = first.map_err(|_| self.damaged("has changed"))?;
        Ok(Position { offset: place.start, seq: first.seq - 1, hash: first.prev_hash })
    }

    fn damaged(&self, how: &str) -> Error {
        Error::corrupt(
            format!("{} {how}, so what has been spent is unknown.", self.path.display()),
            "Spending stays off until the owner restores the file or runs `sovr ledger reset`.",
        )
    }
}
