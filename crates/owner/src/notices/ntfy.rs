//! Posts a notice in ntfy's form.

use std::time::Duration;

use sovr_core::{Code, Error, Result};
use sovr_home::Notice;
use sovr_net::{Endpoint, NodeUrl};

/// Long enough to wait out ntfy's rate limit, which allows a request every five seconds.
const TIME_LIMIT: Duration = Duration::from_secs(10);
const ADD_LOGIN: &str =
    " Put a login in the URL, as in https://USER:PASSWORD@HOST/TOPIC or https://:TOKEN@HOST/TOPIC.";
const MEND_URL: &str = " For ntfy, the URL is https://HOST/TOPIC, with no slash at its end.";

pub(super) async fn post(url: &NodeUrl, notice: &Notice) -> Result<()> {
    let link = notice.link.as_str();
    let (endpoint, text) = (Endpoint::new(url.clone()), format!("{}\n{link}", notice.text));
    let plain = ("Content-Type", "text/plain; charset=utf-8");
    let headers = [plain, ("Title", notice.title), ("Click", link), ("Priority", "high")];
    let posted = tokio::time::timeout(TIME_LIMIT, endpoint.post_with(&headers, &text)).await;
    let status = posted.map_err(|_| url.blame("did not answer in time"))??.status;
    let (code, advice) = match status.as_u16() {
        200..300 => return Ok(()),
        429 | 500..600 => (Code::Unavailable, ""),
        401 | 403 => (Code::NotConfigured, ADD_LOGIN),
        400 | 404 => (Code::NotConfigured, MEND_URL),
        _ => (Code::NotConfigured, ""),
    };
    Err(Error::new(code, format!("{url} answered {status}.{advice}"), ""))
}
