//! The gate says what happened. The sender that the program gave its [`sovr_home::Home`] delivers it.

use sovr_home::Notice;

use crate::Commit;

impl Commit<'_> {
    /// `what` continues a sentence about the identity. Nothing waits for the delivery.
    pub(crate) fn notify(&self, title: &'static str, what: &str) {
        let dir = self.dir();
        (dir.home().send_notice)(dir, Notice { title, text: format!("{} {what}.", dir.label()) });
    }
}
