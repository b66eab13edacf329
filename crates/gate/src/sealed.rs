//! The private part of a request, as it is kept in records that are otherwise read without keys.

use std::fmt;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use sovr_core::{Error, Result};
use sovr_keys::{Keys, OwnerKey, OwnerPublicKey};

const PLACE: &str = "request";
/// A keyed digest, in hex.
const SALT_BYTES: usize = 64;

/// Two are equal if they hold the same text under the same keys.
#[derive(Clone, Serialize, Deserialize)]
pub struct Sealed {
    /// The SHA-256 of the text behind its keyed digest. It confirms no guess, and yet whoever opens
    /// a copy can check that, even without those keys.
    digest: String,
    /// In base64.
    ciphertext: String,
    /// Known only to the call that sealed it.
    #[serde(skip)]
    salted: Option<Arc<str>>,
}

/// `https://host/path?…`, which is all of a URL that is written in the clear.
pub fn without_query(url: &str) -> String {
    match url.split_once('?') {
        Some((start, query)) if !query.is_empty() => format!("{start}?…"),
        _ => url.to_owned(),
    }
}

impl Sealed {
    pub fn new(keys: &Keys, text: &str) -> Result<Self> {
        let salted = keys.digest(format!("{PLACE}/{text}").as_bytes())? + text;
        Ok(Self {
            digest: hex::encode(Sha256::digest(&salted)),
            ciphertext: BASE64_STANDARD.encode(keys.seal(PLACE, salted.as_bytes())?),
            salted: Some(salted.into()),
        })
    }

    pub fn open(&self, keys: &Keys) -> Result<String> {
        let ciphertext = BASE64_STANDARD.decode(&self.ciphertext).map_err(|_| damaged())?;
        let opened = keys.open(PLACE, &ciphertext);
        self.check(&opened.map_err(|error| if error.is_damage() { damaged() } else { error })?)
    }

    /// Its text, unless it was read from a record.
    pub(crate) fn text(&self) -> Option<&str> {
        self.salted.as_ref()?.get(SALT_BYTES..)
    }

    /// A copy that the owner key opens, in base64.
    pub(crate) fn copy_for(&self, owner: OwnerPublicKey) -> Result<Option<String>> {
        let copy = self.salted.as_ref().map(|salted| owner.encrypt(salted.as_bytes()));
        Ok(copy.transpose()?.map(|copy| BASE64_STANDARD.encode(copy)))
    }

    pub(crate) fn open_copy(&self, copy: &str, key: &OwnerKey) -> Result<String> {
        let opened = BASE64_STANDARD.decode(copy).ok().and_then(|copy| key.decrypt(&copy));
        self.check(&opened.ok_or_else(damaged)?)
    }

    fn check(&self, salted: &[u8]) -> Result<String> {
        let is_it = hex::encode(Sha256::digest(salted)) == self.digest;
        let text = salted.get(SALT_BYTES..).filter(|_| is_it).ok_or_else(damaged)?;
        String::from_utf8(text.to_vec()).map_err(|_| damaged())
    }
}

impl PartialEq for Sealed {
    fn eq(&self, other: &Self) -> bool {
        self.digest == other.digest
    }
}

impl Eq for Sealed {}

impl fmt::Debug for Sealed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { digest, ciphertext: _, salted: _ } = self;
        f.debug_tuple("Sealed").field(digest).finish()
    }
}

pub(crate) fn damaged() -> Error {
    Error::corrupt(
        "The sealed part of the request is damaged, or has been changed.",
        "If it waits for approval, deny it. The agent can ask again.",
    )
}

#[cfg(test)]
mod tests {
    use sovr_keys::Phrase;

    use super::*;

    #[test]
    fn it_confirms_no_guess_and_no_other_text_passes_for_it() {
        let [keys, other] = [(); 2].map(|()| Keys::derive(&Phrase::generate().unwrap()).unwrap());
        let [yes, no] = ["yes", "no"].map(|text| Sealed::new(&keys, text).unwrap());
        assert_eq!(yes, Sealed::new(&keys, "yes").unwrap());
        assert_ne!(yes, Sealed::new(&other, "yes").unwrap());
        assert_eq!(yes.open(&keys).unwrap(), "yes");
        assert!(yes.open(&other).is_err());
        let swapped = Sealed { ciphertext: no.ciphertext.clone(), ..yes.clone() };
        assert!(swapped.open(&keys).is_err());

        let owner = OwnerKey::generate().unwrap();
        let copy = |sealed: &Sealed| sealed.copy_for(owner.public()).unwrap().unwrap();
        assert_eq!(yes.open_copy(&copy(&yes), &owner).unwrap(), "yes");
        assert!(yes.open_copy(&copy(&no), &owner).is_err());
    }
}
