//! An answer that was not paid for: whole if it fits, and otherwise kept, to be read in pieces.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use sha2::{Digest, Sha256};
use sovr_core::{Error, Result};
use sovr_gate::approval::Gated;
use sovr_home::blocking;
use sovr_secrets::{Cut, FetchRequest, FetchResponse};

use super::{Fetched, Portion, media};
use crate::approval::try_gated;
use crate::purchases::goods::{Body, KEPT_DAYS, Place};
use crate::secrets::{Reader, Secrets};

impl Secrets {
    /// `sovr_fetch` for a caller that cannot buy.
    pub async fn fetch_portion(
        &self,
        request: FetchRequest,
        portion: Portion,
    ) -> Result<Gated<Fetched>> {
        if portion.needs_kept() {
            let piece = self.read_on(&request, portion).await?;
            return piece.map(Gated::Done).ok_or_else(nothing_kept);
        }
        let answer = try_gated!(self.fetch(request.clone(), None).await?);
        let (reader, portion) = (self.reader(true), portion.without_offset());
        Fetched::default().with_unpaid(&request, answer, reader, portion).await.map(Gated::Done)
    }

    /// A piece of this caller's latest long answer to the request. The site is sent nothing.
    pub(super) async fn read_on(
        &self,
        request: &FetchRequest,
        portion: Portion,
    ) -> Result<Option<Fetched>> {
        let reader = self.reader(false).await?;
        let Some((answer, until)) = reader.find(request).await? else { return Ok(None) };
        self.ensure_broker_agrees().await.inspect_err(|_| reader.forget(None))?;
        let answer = FetchResponse { duplicate: false, ..answer };
        blocking(move || Fetched::default().with_kept(split(answer)?, Some(until), portion))
            .await
            .map(Some)
    }
}

impl Fetched {
    /// `reader` is awaited only if the answer must be kept.
    pub(super) async fn with_unpaid(
        mut self,
        request: &FetchRequest,
        answer: FetchResponse,
        reader: impl Future<Output = Result<Reader>>,
        portion: Portion,
    ) -> Result<Self> {
        if self.add_whole(&answer, portion) {
            return Ok(self);
        }
        // The site has acted, so a failure here must not keep the start from the caller.
        let until = async { reader.await?.keep(request, answer.clone()).await }.await;
        if let Err(error) = &until {
            self.add_note(&format!("The rest could not be kept. {}", error.message));
        }
        let mut first =
            blocking(move || self.with_kept(split(answer)?, until.ok(), portion)).await?;
        if let Some(head) = first.answer.as_mut().filter(|_| !portion.is_for_model()) {
            head.incomplete = Some(Cut::TooLong);
        }
        Ok(first)
    }
}

pub(super) fn nothing_kept() -> Error {
    Error::not_found(
        format!(
            "No answer to these arguments is kept, and a call with an offset sends nothing. An \
             unpaid one goes after an hour, a lock, a freeze, a restart or many newer ones. A \
             purchase stays for {KEPT_DAYS} days, for a caller with the wallet tools."
        ),
        "To read on, repeat the first call exactly, adding only offset. Without offset the request \
         is sent again, unless its idempotencyKey has been used.",
    )
}

/// Separates the body from the rest, as for a stored purchase.
fn split(mut head: FetchResponse) -> Result<(FetchResponse, Body)> {
    let (text, base64) = (std::mem::take(&mut head.body), head.body_base64.take());
    let is_text = base64.is_none();
    let bytes = match base64 {
        Some(base64) => BASE64_STANDARD.decode(base64).map_err(Error::internal)?,
        None => text.into_bytes(),
    };
    let label = head.headers.get("content-type").map(String::as_str);
    let body = Body {
        size: bytes.len(),
        sha256: hex::encode(Sha256::digest(&bytes)),
        content_type: media::kind(&bytes, is_text, label).0,
        is_text,
        place: Place::Memory(bytes),
        folder: Default::default(),
    };
    Ok((head, body))
}
