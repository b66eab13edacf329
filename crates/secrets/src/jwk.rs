//! Ed25519 keys as JSON Web Keys (RFC 8037). No error quotes any part of a key.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ed25519_dalek::{Signature, Signer, SigningKey, VerifyingKey};
use serde::{Deserialize, Serialize};
use sovr_core::{Error, Result};
use sovr_keys::Zeroizing;

use crate::{Refusal, invalid};

const MAX_JWK_BYTES: usize = 1024;

/// A keypair agent's private key.
pub struct AgentKey(SigningKey);

/// It serialises as a string that holds the JWK, which is how the broker's routes carry it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct AgentPublicKey(VerifyingKey);

/// Other members, such as those that WebCrypto adds, are ignored.
#[derive(Deserialize)]
struct Jwk<'a> {
    kty: &'a str,
    crv: &'a str,
    x: &'a str,
    d: Option<&'a str>,
}

impl AgentKey {
    pub fn generate() -> Result<Self> {
        Ok(Self(SigningKey::from_bytes(&Zeroizing::new(sovr_keys::random()?))))
    }

    pub fn parse(text: &str) -> Result<Self> {
        let jwk = Jwk::parse(text)?;
        let seed = jwk.d.ok_or_else(|| malformed("has no d, so it is only a public key"))?;
        let seed = decode(seed).ok_or_else(|| malformed("has no 32 bytes of base64url in d"))?;
        let key = Self(SigningKey::from_bytes(&seed));
        if key.public() != jwk.public()? {
            return Err(malformed("has an x that does not belong to its d"));
        }
        Ok(key)
    }

    pub fn to_json(&self) -> Zeroizing<String> {
        let d = Zeroizing::new(URL_SAFE_NO_PAD.encode(self.0.as_bytes()));
        let x = URL_SAFE_NO_PAD.encode(self.0.verifying_key());
        Zeroizing::new(
            [r#"{"kty":"OKP","crv":"Ed25519","x":""#, &x, r#"","d":""#, &d, "\"}"].concat(),
        )
    }

    pub fn public(&self) -> AgentPublicKey {
        AgentPublicKey(self.0.verifying_key())
    }

    /// Signs the whole text, prefix included, and gives base64url.
    pub fn sign(&self, challenge: &str) -> String {
        URL_SAFE_NO_PAD.encode(self.0.sign(challenge.as_bytes()).to_bytes())
    }
}

impl AgentPublicKey {
    pub fn parse(text: &str) -> Result<Self> {
        let jwk = Jwk::parse(text)?;
        if jwk.d.is_some() {
            return Refusal::ValidationError.fail(
                "This is a private key, which must stay with its agent.",
                "Give only kty, crv and x. If it has crossed a network, make a new key.",
            );
        }
        jwk.public()
    }

    pub fn to_json(&self) -> String {
        format!(r#"{{"kty":"OKP","crv":"Ed25519","x":"{}"}}"#, URL_SAFE_NO_PAD.encode(self.0))
    }

    #[must_use]
    pub fn verifies(&self, challenge: &str, signature: &str) -> bool {
        decode(signature).is_some_and(|bytes| {
            self.0.verify_strict(challenge.as_bytes(), &Signature::from_bytes(&bytes)).is_ok()
        })
    }
}

impl TryFrom<String> for AgentPublicKey {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        Self::parse(&text)
    }
}

impl From<AgentPublicKey> for String {
    fn from(key: AgentPublicKey) -> Self {
        key.to_json()
    }
}

impl<'a> Jwk<'a> {
    fn parse(text: &'a str) -> Result<Self> {
        let text = text.trim_start_matches('\u{feff}').trim();
        if text.starts_with("-----BEGIN") {
            return Err(malformed("is PEM, not a JWK"));
        }
        if text.len() > MAX_JWK_BYTES {
            return Err(malformed(&format!("is longer than the limit of {MAX_JWK_BYTES} bytes")));
        }
        let jwk: Self = serde_json::from_str(text)
            .map_err(|_| malformed("is not a JSON object with kty, crv and x"))?;
        if (jwk.kty, jwk.crv) != ("OKP", "Ed25519") {
            return Err(malformed("is not an Ed25519 key"));
        }
        Ok(jwk)
    }

    fn public(&self) -> Result<AgentPublicKey> {
        let key = decode(self.x).and_then(|bytes| VerifyingKey::from_bytes(&bytes).ok());
        key.filter(|key| !key.is_weak())
            .map(AgentPublicKey)
            .ok_or_else(|| malformed("has no sound public key in x"))
    }
}

fn decode<const N: usize>(text: &str) -> Option<Zeroizing<[u8; N]>> {
    let bytes = Zeroizing::new(URL_SAFE_NO_PAD.decode(text.trim_end_matches('=')).ok()?);
    bytes.as_slice().try_into().ok().map(Zeroizing::new)
}

fn malformed(flaw: &str) -> Error {
    invalid(
        format!("The key {flaw}."),
        "Use a JWK with kty OKP and crv Ed25519, such as `sovr agent add` makes.",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    const D: &str = "AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8";
    const X: &str = "A6EHv_POEL4dcN0Y50vAmWfk1jCbpQ1fHdyGZBJVMbg";
    const CHALLENGE: &str = "abc_ICEiIyQlJicoKSorLC0uLzAxMjM0NTY3ODk6Ozw9Pj8";
    const SIGNATURE: &str =
        "qZsd2tx2gTvylBDCPKPLB6IskcHOdGHXa490cx9wVnckgXqoZTKd0ndlcJ20WWkZsr1lp3aTi9dsobD8i61sDg";

    fn exported() -> String {
        format!(
            "\u{feff}{{\"ext\":true,\"crv\":\"Ed25519\",\"d\":\"{D}\",\r\n\"x\":\"{X}\",\"kty\":\"OKP\"}}\r\n"
        )
    }

    #[test]
    fn signs_as_webcrypto_does() {
        let key = AgentKey::parse(&AgentKey::parse(&exported()).unwrap().to_json()).unwrap();
        assert_eq!(key.sign(CHALLENGE), SIGNATURE);
        let public = AgentPublicKey::parse(&key.public().to_json()).unwrap();
        assert!(public.verifies(CHALLENGE, SIGNATURE));
        assert!(public.verifies(CHALLENGE, &format!("{SIGNATURE}==")));
        assert!(!public.verifies(&CHALLENGE[4..], SIGNATURE));
        assert!(!public.verifies(CHALLENGE, &SIGNATURE[1..]));
    }

    #[test]
    fn a_malformed_key_is_refused_without_its_value() {
        let (good, other) = (exported(), AgentKey::generate().unwrap());
        for (text, cause) in [
            (good.replace("Ed25519", "X25519"), "not an Ed25519"),
            (good.replace(D, &D[..40]), "32 bytes"),
            (good.replace(D, &D.replace("AAEC", "AAED")), "does not belong"),
            (other.public().to_json(), "only a public key"),
            (format!("-----BEGIN PRIVATE KEY-----\n{D}"), "PEM"),
            (format!("\"{D}\""), "not a JSON object"),
        ] {
            let error = AgentKey::parse(&text).err().unwrap().to_string();
            assert!(error.contains(cause) && !error.contains(&D[8..24]), "{error}");
        }
        assert!(AgentPublicKey::parse(&good).unwrap_err().message.contains("private key"));
        let identity_point =
            format!(r#"{{"kty":"OKP","crv":"Ed25519","x":"AQ{}"}}"#, "A".repeat(41));
        assert!(AgentPublicKey::parse(&identity_point).is_err());
    }
}
