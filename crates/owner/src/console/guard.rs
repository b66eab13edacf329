//! What every request passes: Host and Origin checks, a login, and a strict content policy.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;

use super::Shared;
use super::layout::notice;

const HEADERS: [(HeaderName, &str); 5] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; \
         img-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    ),
    (header::CACHE_CONTROL, "no-store"),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    // With no-referrer, a browser would send our own forms with a null Origin.
    (header::REFERRER_POLICY, "same-origin"),
    (HeaderName::from_static("cross-origin-opener-policy"), "same-origin"),
];

pub(super) async fn same_site(
    State(shared): State<Arc<Shared>>,
    request: Request,
    next: Next,
) -> Response {
    let is_reading = matches!(*request.method(), Method::GET | Method::HEAD);
    let mut response = if shared.admits(request.headers(), is_reading) {
        next.run(request).await
    } else {
        let advice =
            "Use the link that `sovr console` printed. Behind a proxy, start it with --url.";
        notice(StatusCode::FORBIDDEN, "This request came from another site", advice)
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

pub(super) async fn logged_in(
    State(shared): State<Arc<Shared>>,
    mut request: Request,
    next: Next,
) -> Response {
    shared.forget_ended_logins();
    let Some(login) = shared.logins.find(request.headers(), &shared.cookie_name()) else {
        return not_logged_in();
    };
    request.extensions_mut().insert(login);
    next.run(request).await
}

pub(super) fn not_logged_in() -> Response {
    let advice = "Run `sovr console` in a terminal, and open the link that it prints. Give your \
                  passphrase to no page that you reached in another way.";
    notice(StatusCode::UNAUTHORIZED, "You are not logged in", advice)
}

impl Shared {
    /// Cookies ignore ports, so two consoles need two names.
    pub(super) fn cookie_name(&self) -> String {
        format!("sovr-console-{}", self.address.port())
    }

    fn admits(&self, headers: &HeaderMap, is_reading: bool) -> bool {
        let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
        let local = [self.address.to_string(), format!("localhost:{}", self.address.port())];
        let mut origins = local.map(|host| format!("http://{host}")).to_vec();
        origins.extend(sovr_core::lock(&self.public).clone());
        let is_ours = |host: &str| {
            origins.iter().any(|it| {
                it.split_once("://").is_some_and(|(_, ours)| ours.eq_ignore_ascii_case(host))
            })
        };
        text(header::HOST).is_some_and(is_ours)
            && text(header::ORIGIN)
                .map_or(is_reading, |origin| origins.iter().any(|it| it == origin))
    }
}
