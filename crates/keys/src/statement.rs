//! Signed claims, each one string that survives being copied. Spending keys sign them, but only
//! over text that starts with `sovr-`, as no chain's transaction does.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use monero_primitives::keccak256;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use sovr_core::{Address, Error, Result};

use crate::keys::address_of;
use crate::secp256k1::RECOVERY_OFFSET;
use crate::{IDENTITY_PATH, Keys, recover};

pub const RECEIPT_PREFIX: &str = "sovr-receipt.1.";
const VERSION: u64 = 1;
const MAX_BYTES: usize = 4096;

pub struct Checked<T> {
    pub signer: Address,
    /// The statement without what copying added to it.
    pub signed: String,
    pub claims: T,
}

#[derive(Serialize, Deserialize)]
struct Payload<T> {
    v: u64,
    by: Address,
    is: T,
}

/// Gives `sovr-FORM.PAYLOAD.SIGNATURE`, by the key behind the identity's address. `form` names the
/// kind of statement, so that none passes for another.
pub fn sign(keys: &Keys, form: &str, claims: &impl Serialize) -> Result<String> {
    let payload = Payload { v: VERSION, by: keys.address().clone(), is: claims };
    let payload = serde_json::to_vec(&payload).map_err(Error::internal)?;
    let body = format!("sovr-{form}.{}", BASE64.encode(payload));
    let [pair @ .., v] =
        keys.signing_key(IDENTITY_PATH)?.sign_recoverable(Sha256::digest(&body).into());
    Ok(format!("{body}.{}", BASE64.encode([&[v - RECOVERY_OFFSET], &pair[..]].concat())))
}

/// Gives `sovr-receipt.1.CLAIM.SIGNATURE`, by the EVM key at `path`. All before the last dot is
/// signed as a personal message (EIP-191), which any wallet can do.
pub fn sign_receipt(keys: &Keys, path: &str, claim: &str) -> Result<String> {
    let body = format!("{RECEIPT_PREFIX}{claim}");
    let digest = keccak256(format!("\x19Ethereum Signed Message:\n{}{body}", body.len()));
    Ok(format!("{body}.0x{}", hex::encode(keys.signing_key(path)?.sign_recoverable(digest))))
}

/// Line breaks, and quotes around the whole, make no difference.
pub fn check<T: DeserializeOwned>(form: &str, text: &str) -> Result<Checked<T>> {
    let refuse = |why: &str| {
        Error::invalid(
            format!("This is not a valid {form}: {why}."),
            format!("Pass the whole {form} exactly as its maker gave it, or ask for it again."),
        )
    };
    if text.len() > MAX_BYTES {
        return Err(refuse(&format!("it is longer than {MAX_BYTES} bytes")));
    }
    let signed: String = text.trim().trim_matches(['"', '\'', '`']).split_whitespace().collect();
    let prefix = format!("sovr-{form}.");
    let rest = signed
        .strip_prefix(&prefix)
        .ok_or_else(|| refuse(&format!("it does not start with {prefix}")))?;
    let damaged = || refuse("it is cut short or damaged");
    let (payload, signature) = rest.split_once('.').ok_or_else(damaged)?;
    let signer = signer(&format!("{prefix}{payload}"), signature);
    let payload = BASE64.decode(payload).map_err(|_| damaged())?;
    let Payload { v, by, is: IgnoredAny } =
        serde_json::from_slice(&payload).map_err(|_| damaged())?;
    if v != VERSION {
        return Err(refuse(&format!("it has format version {v}, and this sovr reads {VERSION}")));
    }
    if signer.as_ref() != Some(&by) {
        return Err(refuse(&format!("it is altered, or was not signed by {by}")));
    }
    let Payload { is: claims, .. } =
        serde_json::from_slice(&payload).map_err(|_| refuse("its fields are wrong"))?;
    Ok(Checked { signer: by, signed, claims })
}

fn signer(body: &str, signature: &str) -> Option<Address> {
    let bytes = BASE64.decode(signature).ok()?;
    let (id, pair) = bytes.split_first()?;
    let signature = [pair, &[id.checked_add(RECOVERY_OFFSET)?]].concat().try_into().ok()?;
    recover(Sha256::digest(body).into(), &signature).as_ref().map(address_of)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Phrase;

    #[test]
    fn copying_changes_nothing_and_every_other_change_is_refused() {
        let keys = Keys::derive(&Phrase::generate().unwrap()).unwrap();
        let signed = sign(&keys, "note", &"pay 1").unwrap();
        let copied = format!(" `{}\r\n  {}`\n", &signed[..40], &signed[40..]);
        let checked = check::<String>("note", &copied).unwrap();
        assert_eq!(
            (&checked.signer, &checked.signed, &*checked.claims),
            (keys.address(), &signed, "pay 1")
        );

        assert!(check::<String>("card", &signed.replace("note", "card")).is_err());
        for at in 0..signed.len() {
            let other = if &signed[at..=at] == "A" { "B" } else { "A" };
            let altered = format!("{}{other}{}", &signed[..at], &signed[at + 1..]);
            assert!(check::<String>("note", &altered).is_err(), "{altered}");
            assert!(check::<String>("note", &signed[..at]).is_err());
        }
    }
}
