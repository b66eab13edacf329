//! What a request may not have beside its secret, and what an approval of it is bound to.

use hyper::header::{CONTENT_ENCODING, CONTENT_TYPE, HeaderValue, UPGRADE};
use memchr::memmem;
use sovr_core::Result;
use sovr_core::text::quoted;

use super::{only_with_archives, websocket};
use crate::credential::{Head, check_aws_request};
use crate::fetch::{DIVERTING_HEADERS, is_among, overrides_method};
use crate::url_rule::WEBSOCKET;
use crate::{UrlRule, denied};

/// Clients fill these anew when they send the same request again, so no approval is bound to them.
const CHANGING_HEADERS: [&str; 24] = [
    "accept-encoding",
    "amz-sdk-",
    "b3",
    "baggage",
    "connection",
    "content-length",
    "date",
    "expect",
    "host",
    "idempotency-key",
    "request-id",
    "sec-websocket-key",
    "sentry-trace",
    "traceparent",
    "tracestate",
    "transfer-encoding",
    "user-agent",
    "x-amz-date",
    "x-amzn-trace-id",
    "x-b3-",
    "x-datadog-",
    "x-request-id",
    "x-stainless-",
    "x-stripe-client-",
];
/// Takes the place of a multipart body's random boundary.
const BOUNDARY: &str = "{boundary}";

/// The method by which grants judge it.
pub(super) fn method_of(head: &Head) -> &str {
    let is_websocket =
        head.method == "GET" && head.headers.get(UPGRADE).is_some_and(websocket::is_named);
    if is_websocket { WEBSOCKET } else { head.method.as_str() }
}

/// Refuses what could lead past the grant, or split a reply. `form` is a body that could name another method.
pub(super) fn check(head: &Head, form: Option<&[u8]>, rule: &UrlRule) -> Result<()> {
    let has = |names: &[&str]| {
        head.headers.keys().find(|it| *it != "host" && is_among(names, it.as_str()))
    };
    if let Some(name) = has(&DIVERTING_HEADERS) {
        let message = format!(
            "The header {} could send the request somewhere that the grant does not cover.",
            quoted(name.as_str())
        );
        return Err(denied(message, "Leave it out."));
    }
    if head.method == WEBSOCKET {
        return Err(denied("No grant covers that method.", "Open a WebSocket with GET."));
    }
    if !rule.passes_archives() && has(&["range", "request-range"]).is_some() {
        return Err(only_with_archives("A range of a reply"));
    }
    let is_hidden = head.headers.contains_key(CONTENT_ENCODING) && has_type(head, &["form"]);
    if form.is_some_and(|form| is_hidden || overrides_method(&String::from_utf8_lossy(form))) {
        let message = "The body has a field _method, which a server could take for the real method, or is a compressed form.";
        return Err(denied(message, "Use that method itself, and send a form plain."));
    }
    rule.aws().map_or(Ok(()), |_| check_aws_request(head, rule.prefix()))
}

/// Whether a server could read fields from its body.
pub(super) fn may_be_form(head: &Head) -> bool {
    let is_untyped = head.headers.get(CONTENT_TYPE).is_none_or(HeaderValue::is_empty);
    head.method == "POST" && (is_untyped || has_type(head, &["form", "multipart", "json"]))
}

/// The same for a request that its client sends again.
pub(super) fn particulars(head: &Head, body: &[u8]) -> Vec<u8> {
    let all = head.particulars(|name| !is_among(&CHANGING_HEADERS, name), body);
    let stated = head.headers.get(CONTENT_TYPE).map(HeaderValue::to_str).and_then(|it| it.ok());
    let boundary = stated.and_then(|it| it.strip_prefix("multipart/form-data; boundary="));
    let is_random = |it: &&str| it.len() >= 16 && memmem::find(&all, BOUNDARY.as_bytes()).is_none();
    let Some(boundary) = boundary.filter(is_random) else { return all };
    // Only where it is a boundary, so that the owner reads the rest as it is sent.
    let is_boundary =
        |at: &usize| [&b"\n--"[..], b"; boundary="].iter().any(|it| all[..*at].ends_with(it));
    let (mut same, mut done) = (Vec::with_capacity(all.len()), 0);
    for at in memmem::find_iter(&all, boundary).filter(is_boundary) {
        same.extend([&all[done..at], BOUNDARY.as_bytes()].concat());
        done = at + boundary.len();
    }
    same.extend(&all[done..]);
    same
}

fn has_type(head: &Head, words: &[&str]) -> bool {
    let mut stated =
        head.headers.get_all(CONTENT_TYPE).iter().map(|it| it.as_bytes().to_ascii_lowercase());
    stated.any(|it| words.iter().any(|word| memmem::find(&it, word.as_bytes()).is_some()))
}
