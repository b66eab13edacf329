//! The gate says what happened. The sender that the program gave its [`sovr_home::Home`] delivers it.

use sovr_core::Id;
use sovr_core::net::parse_http_url;
use sovr_home::{Notice, consoles};

use crate::Commit;

impl Commit<'_> {
    /// `what` continues a sentence about the identity. Nothing waits for the delivery.
    pub(crate) fn notify(&self, title: &'static str, what: &str, request: Option<Id>) {
        let dir = self.dir();
        let (text, link) = (format!("{} {what}.", dir.label()), self.console_link(request));
        self.has_told_owner.set((dir.home().send_notice)(dir, Notice { title, text, link }));
    }

    /// To one request, or else to the first page. It holds no secret, and logs nobody in.
    pub(crate) fn console_link(&self, request: Option<Id>) -> String {
        let named = self.policy().ok().and_then(|it| parse_http_url(it.console_url.as_ref()?).ok());
        let console = match named {
            Some(url) => url.origin().ascii_serialization() + url.path().trim_end_matches('/'),
            None => {
                let address = self.dir().home().console_address();
                format!("http://{}", address.unwrap_or(consoles::USUAL_ADDRESS))
            }
        };
        request.map_or_else(|| format!("{console}/"), |id| format!("{console}/requests/{id}"))
    }
}
