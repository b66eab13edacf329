//! `.sovr` names, which a Secret contract maps to addresses. `docs/scrt.md` defines its messages.

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use sovr_core::text::quoted;
use sovr_core::{Address, Amount, Error, Result};
use sovr_gate::Transfer;

use super::ScrtWallet;
use super::cipher::Cipher;
use super::lcd::{Node, Queried};
use super::settings::CONTRACT_VAR;

const SUFFIX: &str = ".sovr";
const MAX_LABEL: usize = 63;
const REFERENCE: &str = "name:";

/// In lower case, with its suffix. It is plain ASCII, so no other script can imitate one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Name(String);

#[derive(Deserialize)]
struct Resolution {
    /// Must be there, so that the answer of some other contract does not read as "free".
    #[serde(deserialize_with = "Option::deserialize")]
    address: Option<Address>,
}

#[derive(Deserialize)]
struct Price {
    amount: Amount,
}

impl Name {
    /// Whether a recipient is meant as a name, which a link that ends like one is not.
    pub fn is_meant(text: &str) -> bool {
        text.trim().to_ascii_lowercase().ends_with(SUFFIX) && !text.contains(':')
    }

    pub(super) fn registered_by(transfer: &Transfer) -> Option<Self> {
        let (_, name) = transfer.reference.as_deref()?.strip_prefix(REFERENCE)?.rsplit_once(':')?;
        Some(Self(name.to_owned()))
    }
}

impl ScrtWallet {
    /// `None` if nobody has registered it.
    pub async fn resolve(&self, name: &Name) -> Result<Option<Address>> {
        self.query::<Resolution>("resolve", name).await.map(|found| found.address)
    }

    /// What makes the ledger pay for this name at most once.
    pub fn registration_reference(&self, name: &Name) -> Result<String> {
        Ok(format!("{REFERENCE}{}:{}:{name}", self.settings.chain_id, self.contract()?))
    }

    /// The payment that registers a free name. Its memo is for the owner, and stays off the chain.
    pub async fn registration(&self, name: &Name) -> Result<Transfer> {
        if let Some(holder) = self.resolve(name).await? {
            let whose = if holder == *self.keys.address() { "this identity" } else { "another" };
            let message = format!("{name} is already registered to {whose}: {holder}.");
            return Err(Error::invalid(message, "Choose another name."));
        }
        Ok(Transfer {
            network: self.settings.network.clone(),
            to: self.contract()?.to_string(),
            amount: self.query::<Price>("price", name).await?.amount,
            memo: Some(format!("Register the name {name}")),
            reference: Some(self.registration_reference(name)?),
            purchase: None,
        })
    }

    /// That the node has the contract, if one is set, and agrees with the owner's pins.
    pub(super) async fn check_contract(&self, node: Node<'_>) -> Result<()> {
        match self.settings.names_contract {
            Some(_) => self.key_and_code_hash(node).await.map(drop),
            None => Ok(()),
        }
    }

    async fn query<T: DeserializeOwned>(&self, method: &str, name: &Name) -> Result<T> {
        let contract = self.contract()?;
        self.ask(|node| async move {
            let (mut cipher, sealed) = self.seal(node, method, name).await?;
            let forged = || node.blame("sent an answer that the contract did not encrypt");
            match node.query(contract, &sealed).await? {
                Queried::Data(data) => {
                    let json = BASE64_STANDARD.decode(cipher.open(&data).ok_or_else(forged)?);
                    let answer = json.ok().and_then(|json| serde_json::from_slice(&json).ok());
                    answer.ok_or_else(|| not_a_registry(contract, method))
                }
                Queried::Refusal(said) => {
                    let said = cipher.open(&said).ok_or_else(forged)?;
                    let said = node.quote(&String::from_utf8_lossy(&said));
                    let message = format!("The names contract refused {name}, saying {said}.");
                    Err(Error::invalid(message, "Try another name."))
                }
            }
        })
        .await
    }

    pub(super) async fn seal(
        &self,
        node: Node<'_>,
        method: &str,
        name: &Name,
    ) -> Result<(Cipher, Vec<u8>)> {
        let (key, code_hash) = self.key_and_code_hash(node).await?;
        let mut cipher = Cipher::new(key)?;
        let sealed = cipher.seal(code_hash, &json!({method: {"name": name.0}}).to_string())?;
        Ok((cipher, sealed))
    }

    async fn key_and_code_hash(&self, node: Node<'_>) -> Result<([u8; 32], [u8; 32])> {
        let (key, hash) = tokio::try_join!(node.network_key(), node.code_hash(self.contract()?))?;
        let pins = [
            ("networkKey", self.settings.network_key, key),
            ("namesCodeHash", self.settings.names_code_hash, hash),
        ];
        for (setting, pinned, found) in pins {
            if pinned.is_some_and(|pinned| pinned != found) {
                let fault = format!("reports {}, not the pinned {setting}", hex::encode(found));
                let hint = "The node lies, or the value has changed. The owner should check it \
                    elsewhere before changing the pin.";
                return Err(Error::unavailable(node.blame(&fault).message, hint));
            }
        }
        Ok((key, hash))
    }

    fn contract(&self) -> Result<&Address> {
        self.settings.names_contract.as_ref().ok_or_else(|| {
            Error::not_configured(
                "No contract for .sovr names is set.",
                format!("Use a plain address. The owner can name a contract in {CONTRACT_VAR}."),
            )
        })
    }
}

impl FromStr for Name {
    type Err = Error;

    /// The suffix may be left out.
    fn from_str(text: &str) -> Result<Self> {
        let lower = text.trim().to_ascii_lowercase();
        let label = lower.strip_suffix(SUFFIX).unwrap_or(&lower);
        let plain = label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        if !plain || !(1..=MAX_LABEL).contains(&label.len()) || label.trim_matches('-') != label {
            return Err(Error::invalid(
                format!("{} is not a .sovr name.", quoted(text)),
                format!("Use 1 to {MAX_LABEL} of a-z, 0-9 and inner hyphens, as in alice.sovr."),
            ));
        }
        Ok(Self(format!("{label}{SUFFIX}")))
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

fn not_a_registry(contract: &Address, method: &str) -> Error {
    Error::not_configured(
        format!("The contract {contract} does not answer `{method}` as a names contract does."),
        format!("The owner should check {CONTRACT_VAR}."),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_has_one_spelling() {
        for text in ["a-1", "A-1.SOVR", " a-1.sovr\n"] {
            assert_eq!(text.parse::<Name>().unwrap().to_string(), "a-1.sovr");
        }
        for text in ["", ".sovr", "a.b.sovr", "-a", "a-", "a:b", "\u{430}lice", &"a".repeat(64)] {
            assert!(text.parse::<Name>().is_err(), "{text}");
        }
    }
}
