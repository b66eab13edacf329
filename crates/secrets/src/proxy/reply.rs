//! A site's reply on its way back: scrubbed, and otherwise as it came.

use std::io;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use hyper::body::{Body as _, Incoming};
use hyper::ext::ReasonPhrase;
use hyper::header::{
    ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, HeaderMap, HeaderValue,
    TRANSFER_ENCODING, UPGRADE,
};
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Response, StatusCode};
use sovr_core::{Error, Result};
use sovr_net::guarded::DecodedBody;
use sovr_net::upstream::{self, Body};
use sovr_scrub::{RouteKind, ScrubStream, Scrubber};

use super::admit::Admitted;
use super::{only_with_archives, websocket};
use crate::credential::Head;
use crate::sources::Sources;

/// A reply of a stated length up to this is read whole, and keeps an exact length.
const SMALL_REPLY_BYTES: u64 = 256 << 10;
/// A longer body is no request for a token.
const TOKEN_REQUEST_BYTES: usize = 64 << 10;
/// How gzip, zip, zstd, xz, bzip2, 7z, RAR and LZ4 begin.
const ARCHIVE_STARTS: [&[u8]; 8] = [
    b"\x1f\x8b\x08",
    b"PK\x03\x04",
    b"\x28\xb5\x2f\xfd",
    b"\xfd7zXZ",
    b"BZh91AY",
    b"7z\xbc\xaf",
    b"Rar!\x1a",
    b"\x04\x22\x4d\x18",
];
const LONGEST_START: usize = 7;

/// What the request decides about its reply.
pub(super) struct ReplyRules {
    pub sources: Sources,
    route: Option<RouteKind>,
    has_secret: bool,
    /// Whether it went under a grant whose secret the site sees, and so could echo.
    could_echo: bool,
    passes_archives: bool,
    decodes: bool,
    is_head: bool,
}

struct Scrubbing {
    pieces: BoxStream<'static, io::Result<Bytes>>,
    scrubber: Scrubber,
    stream: ScrubStream,
    /// The body's first bytes, until they show that it is no archive.
    unchecked: Option<Vec<u8>>,
    frames: Option<Frames>,
    cut: BoxFuture<'static, Error>,
    has_ended: bool,
}

/// Follows a stream of AWS's events, each of which begins with its length in four bytes.
#[derive(Default)]
struct Frames {
    length: Vec<u8>,
    left: usize,
}

impl ReplyRules {
    pub fn new(admitted: &Admitted, head: &Head, body: Option<&Bytes>) -> Self {
        let has_secret = admitted.has_secret();
        let body = body
            .filter(|it| it.len() <= TOKEN_REQUEST_BYTES)
            .and_then(|it| str::from_utf8(it).ok());
        let usual = has_secret
            .then(|| RouteKind::of(head.method.as_str(), &head.url, body, false))
            .flatten();
        let could_echo = admitted.rules().any(|rule| !rule.aws().is_some_and(|it| it.is_s3()));
        let accepted = head.headers.get(ACCEPT_ENCODING).and_then(|it| it.to_str().ok());
        Self {
            sources: admitted.sources.clone(),
            route: admitted.rules().fold(usual, |route, rule| rule.tokens_in_reply(route)),
            has_secret,
            could_echo,
            passes_archives: admitted.rules().all(|rule| rule.passes_archives()),
            // A client that did not ask for compression keeps such a body as the file that it is.
            decodes: could_echo
                || (!has_secret
                    && accepted.is_some_and(|it| it.contains("gzip") || it.contains("deflate"))),
            is_head: head.method == Method::HEAD,
        }
    }

    /// Whatever would recode a reply, in a way that cannot be undone here, could hide a secret in it.
    pub fn ask_for_reply(&self, request: &mut HeaderMap) {
        if self.has_secret {
            let is_other_protocol = !request.get(UPGRADE).is_some_and(websocket::is_named);
            let names = ["accept-charset", "a-im", "sec-websocket-extensions"].into_iter();
            names
                .chain(is_other_protocol.then_some("upgrade"))
                .for_each(|name| drop(request.remove(name)));
        }
        let is_known = |coding: &str| {
            matches!(coding.split(';').next().map(str::trim), Some("gzip" | "deflate" | "identity"))
        };
        let is_plain = |it: &HeaderValue| it.to_str().is_ok_and(|it| it.split(',').all(is_known));
        let coding = match request.get_all(ACCEPT_ENCODING).iter().all(is_plain) {
            _ if self.has_secret || self.could_echo => "identity",
            true => return,
            false if self.decodes => "gzip",
            false => "identity",
        };
        request.insert(ACCEPT_ENCODING, HeaderValue::from_static(coding));
    }
}

pub(super) async fn pass_back(
    mut response: Response<Incoming>,
    rules: ReplyRules,
    upgrade: Option<OnUpgrade>,
    cut: BoxFuture<'static, Error>,
) -> Result<Response<Body>> {
    let is_text = is_text(response.headers());
    let mut scrubber = rules.sources.scrubber(rules.route, !is_text);
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        let upgrade = upgrade.ok_or_else(|| broken("it switched protocols unasked"))?;
        if rules.has_secret {
            websocket::relay(
                upgrade,
                &mut response,
                rules.sources.scrubber(rules.route, false),
                cut,
            )?;
        } else {
            upstream::join_upgraded(upgrade, &mut response, cut);
        }
        return Ok(with_clean_headers(response, &scrubber, &rules).map(|_| Body::empty()));
    }
    let (mut parts, body) = with_clean_headers(response, &scrubber, &rules).into_parts();
    if rules.is_head || body.is_end_stream() {
        return Ok(Response::from_parts(parts, Body::empty()));
    }

    let (mut stated, headers) = (body.size_hint().exact(), &mut parts.headers);
    let mut pieces = Body::new(body).into_data_stream().map_err(io::Error::other).boxed();
    match DecodedBody::is_coded(headers) {
        Some(true) if rules.decodes && parts.status != StatusCode::PARTIAL_CONTENT => {
            (pieces, stated) = (DecodedBody::stream(headers, pieces), None);
            headers.remove(CONTENT_ENCODING);
            headers.remove(TRANSFER_ENCODING);
        }
        Some(true) | None if !rules.passes_archives => {
            return Err(only_with_archives("A reply in this coding"));
        }
        _ => {}
    }
    let is = |kind: &str| {
        headers.get(CONTENT_TYPE).is_some_and(|it| it.as_bytes().starts_with(kind.as_bytes()))
    };
    let frames = is("application/vnd.amazon.eventstream").then(Frames::default);
    let is_small = stated.is_some_and(|len| len <= SMALL_REPLY_BYTES) && !is("text/event-stream");
    // Git's lines and AWS's events state their own lengths.
    if frames.is_some()
        || is("application/x-git-")
        || (stated.is_some() && !is_small && !rules.could_echo)
    {
        scrubber = scrubber.keeping_length();
    }
    if rules.could_echo || stated.is_none() {
        headers.remove(CONTENT_LENGTH);
    }
    let (stream, unchecked) = (scrubber.stream(), (!rules.passes_archives).then(Vec::new));
    let mut body = Scrubbing { pieces, scrubber, stream, unchecked, frames, cut, has_ended: false };

    // A stream's head must not wait for its first event. Any other reply can still be refused.
    let mut start = Vec::new();
    while !body.has_ended && (is_small || (body.unchecked.is_some() && !is_text)) {
        start.extend(body.next(is_small).await?);
    }
    if body.has_ended {
        headers.remove(TRANSFER_ENCODING);
        headers.insert(CONTENT_LENGTH, start.len().into());
        return Ok(Response::from_parts(parts, start.into()));
    }
    let rest = stream::try_unfold(body, |mut body| async move {
        if body.has_ended {
            return Ok(None);
        }
        let piece = body.next(false).await.map_err(|error| io::Error::other(error.message))?;
        io::Result::Ok(Some((piece, body)))
    });
    Ok(Response::from_parts(parts, Body::from_stream(stream::iter([Ok(start)]).chain(rest))))
}

impl Scrubbing {
    /// What can be passed on after one more piece, which may be nothing. With `waits`, that is so
    /// until the body ends.
    async fn next(&mut self, waits: bool) -> Result<Vec<u8>> {
        let piece = tokio::select! {
            biased;
            cause = &mut self.cut => return Err(cause),
            piece = self.pieces.try_next() => piece.map_err(|_| broken("it broke off"))?,
        };
        self.has_ended = piece.is_none();
        let mut piece = piece.unwrap_or_default();
        if let Some(mut start) = self.unchecked.take() {
            start.extend_from_slice(&piece);
            if ARCHIVE_STARTS.iter().any(|it| start.starts_with(it)) {
                return Err(only_with_archives("An archive"));
            }
            if !self.has_ended
                && start.len() < LONGEST_START
                && ARCHIVE_STARTS.iter().any(|it| it.starts_with(&start))
            {
                self.unchecked = Some(start);
                return Ok(Vec::new());
            }
            piece = start.into();
        }
        let endless = |_| broken("it has a token without an end");
        let is_whole = self.has_ended || self.frames.as_mut().is_some_and(|it| it.end_with(&piece));
        match is_whole || waits {
            true => self.stream.feed(&piece).map_err(endless)?,
            false => return self.stream.push(&self.scrubber, &piece).map_err(endless),
        }
        Ok(if is_whole { self.stream.finish(&self.scrubber) } else { Vec::new() })
    }
}

impl Frames {
    /// Takes the next piece, and says whether an event ends with it.
    fn end_with(&mut self, mut piece: &[u8]) -> bool {
        while let Some((byte, rest)) = piece.get(self.left..).and_then(<[u8]>::split_first) {
            self.length.push(*byte);
            let length =
                <[u8; 4]>::try_from(&self.length[..]).ok().inspect(|_| self.length.clear());
            (self.left, piece) =
                (length.map_or(0, |it| (u32::from_be_bytes(it) as usize).saturating_sub(4)), rest);
        }
        self.left -= piece.len();
        self.left == 0 && self.length.is_empty()
    }
}

fn with_clean_headers<B>(
    mut response: Response<B>,
    scrubber: &Scrubber,
    rules: &ReplyRules,
) -> Response<B> {
    response.extensions_mut().remove::<ReasonPhrase>();
    let mut clean = HeaderMap::with_capacity(response.headers().len());
    for (name, value) in response.headers() {
        // A cookie that the secret bought is a credential too.
        let is_cookie = rules.has_secret && name.as_str().starts_with("set-cookie");
        if is_cookie || scrubber.scrub(name) != name.as_str() {
            continue;
        }
        let is_framing = [CONTENT_LENGTH, CONTENT_ENCODING, TRANSFER_ENCODING].contains(name)
            && value.len() < 16;
        let scrubbed =
            || HeaderValue::from_bytes(&scrubber.header(name.as_str(), value.as_bytes()).0).ok();
        if let Some(value) = if is_framing { Some(value.clone()) } else { scrubbed() } {
            clean.append(name, value);
        }
    }
    *response.headers_mut() = clean;
    response
}

/// One of no stated type counts.
fn is_text(headers: &HeaderMap) -> bool {
    let Some(stated) = headers.get(CONTENT_TYPE).and_then(|it| it.to_str().ok()) else {
        return true;
    };
    let kind = stated.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
    kind.starts_with("text/")
        || kind.contains("json")
        || ["xml", "urlencoded"].iter().any(|it| kind.ends_with(it))
}

fn broken(why: &str) -> Error {
    let hint = "The site may have acted on the request. Check that before sending it again.";
    Error::unavailable(format!("The reply cannot be passed on: {why}."), hint)
}
