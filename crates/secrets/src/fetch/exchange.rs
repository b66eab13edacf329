//! Sends a checked request through the guarded client, and reads the answer through a scrubber.

use std::io::Read;
use std::time::Duration;

use reqwest::header::{CONTENT_ENCODING, HeaderValue};
use sovr_core::Result;
use sovr_net::guarded::{Answer, GuardedClient, PrivateAddress, Request};

use super::{Download, FetchResponse, MAX_BODY_BYTES};
use crate::credential::Head;
use crate::{Cut, Scrubber, denied};
use sovr_scrub::Copied;

const TIME_LIMIT: Duration = Duration::from_secs(30);
/// Cookies are credentials too. The rest describe the bytes on the wire, not the body that is shown.
const DROPPED_HEADERS: [&str; 5] =
    ["set-cookie", "set-cookie2", "connection", "keep-alive", "transfer-encoding"];

/// `last_check` is awaited when all else is ready. Errors are not yet scrubbed.
pub(super) async fn exchange(
    client: &GuardedClient,
    Head { method, url, headers }: Head,
    body: Option<&str>,
    last_check: impl Future<Output = Result<()>>,
    scrubber: Scrubber,
    download: Option<Download>,
) -> Result<FetchResponse> {
    let (wait, time_limit) =
        download.as_ref().map_or((TIME_LIMIT, TIME_LIMIT), |it| (it.wait, it.time_limit()));
    let request =
        Request { method, url, headers, body: body.unwrap_or_default().into(), wait, time_limit };
    match client.send(request, last_check, move |answer| read(answer, &scrubber, download)).await {
        Err(error) if error.is(PrivateAddress) => Err(denied(error.message, error.hint)),
        outcome => outcome,
    }
}

/// Blocks until the body has ended. That of a download goes to its receiver.
fn read(answer: Answer, scrubber: &Scrubber, download: Option<Download>) -> FetchResponse {
    let Answer { status, mut headers, mut body } = answer;
    let mut response = FetchResponse { status, untrusted: true, ..FetchResponse::default() };
    if body.has_known_coding() {
        headers.remove(CONTENT_ENCODING);
    }
    let mut tokens_in_headers = 0;
    for name in headers.keys().filter(|name| !DROPPED_HEADERS.contains(&name.as_str())) {
        let values: Vec<_> = headers.get_all(name).iter().map(HeaderValue::as_bytes).collect();
        let (value, tokens) = scrubber.header(name.as_str(), &values.join(&b", "[..]));
        tokens_in_headers += tokens;
        response.headers.insert(scrubber.scrub(name), String::from_utf8_lossy(&value).into_owned());
    }
    let mut bytes = Vec::new();
    let Copied { redacted, tokens, cut } = match download {
        // What cannot be decoded cannot be scrubbed, so it passes only if no secret was sent.
        _ if !body.has_known_coding() && !scrubber.is_empty() => {
            let is_empty = matches!(body.reader().read(&mut [0]), Ok(0));
            Copied { cut: (!is_empty).then_some(Cut::UnknownCoding), ..Copied::default() }
        }
        Some(download) => scrubber.copy(body.reader(), download, Download::MAX_BYTES),
        None => scrubber.copy(body.reader(), &mut bytes, MAX_BODY_BYTES),
    };
    if cut.is_none() {
        body.finish();
    }
    (response.truncated, response.incomplete) = (cut.is_some(), cut);
    response.redacted = (redacted > 0).then_some(redacted);
    response.tokens_withheld = Some(tokens_in_headers + tokens).filter(|count| *count > 0);
    response.set_body(&bytes);
    response
}
