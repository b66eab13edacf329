use std::fmt;
use std::str::FromStr;

use bech32::primitives::decode::CheckedHrpstring;
use bech32::{Bech32, Hrp};
use serde::{Deserialize, Serialize};

use crate::text::quoted;
use crate::{Error, Result};

const PREFIX: Hrp = Hrp::parse_unchecked("secret");

/// An identity's `secret1…` address: checked, lower case, and so safe as a folder name.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Address {
    text: String,
    key_hash: [u8; 20],
}

impl Address {
    #[expect(clippy::expect_used)]
    pub fn from_key_hash(key_hash: [u8; 20]) -> Self {
        let text = bech32::encode::<Bech32>(PREFIX, &key_hash).expect("20 bytes fit in bech32");
        Self { text, key_hash }
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn key_hash(&self) -> [u8; 20] {
        self.key_hash
    }
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let refuse = |why: &str| {
            Error::invalid(
                format!("{} is not a secret1 address: {why}.", quoted(text)),
                "Copy the whole address again.",
            )
        };
        let checked = CheckedHrpstring::new::<Bech32>(text.trim())
            .map_err(|_| refuse("its characters or its checksum are wrong"))?;
        if checked.hrp() != PREFIX {
            return Err(refuse("it has another prefix"));
        }
        let bytes: Vec<u8> = checked.byte_iter().collect();
        bytes.try_into().map(Self::from_key_hash).map_err(|_| refuse("it has the wrong length"))
    }
}

impl TryFrom<String> for Address {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<Address> for String {
    fn from(address: Address) -> Self {
        address.text
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GOOD: &str = "secret1gkle2qetd47g4qlruxu8kx4m97875t66qsgr0p";

    #[test]
    fn normalises_case_and_refuses_everything_else() {
        assert_eq!(GOOD.to_uppercase().parse::<Address>().unwrap().as_str(), GOOD);
        let other_prefix = bech32::encode::<Bech32>(Hrp::parse("cosmos").unwrap(), &[1; 20]);
        let too_long = bech32::encode::<Bech32>(PREFIX, &[1; 32]);
        for bad in ["../x", &GOOD.replace("0p", "0q"), &other_prefix.unwrap(), &too_long.unwrap()] {
            assert!(bad.parse::<Address>().is_err(), "{bad}");
        }
    }
}
