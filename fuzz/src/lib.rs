//! What the targets share.

use std::sync::LazyLock;

use sovr_keys::{Keys, Phrase, statement};

static KEYS: LazyLock<Keys> = LazyLock::new(|| {
    Keys::derive(&Phrase::parse(&format!("{}art", "abandon ".repeat(23))).unwrap()).unwrap()
});

/// Anyone can sign anything, so a reader must bear what lies behind a good signature too.
pub fn signed(form: &str, claims: &str) -> String {
    let claims = serde_json::from_str::<serde_json::Value>(claims);
    claims.map(|claims| statement::sign(&KEYS, form, &claims).unwrap()).unwrap_or_default()
}
