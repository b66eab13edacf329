//! Addresses as people and sellers write them.

use alloy_primitives::Address;

/// Mixed case is a checksum (EIP-55), and must hold. The error ends a sentence about the text.
pub fn parse(text: &str) -> Result<Address, &'static str> {
    let malformed = "is not 0x and 40 hex digits";
    let digits = text.strip_prefix("0x").filter(|digits| digits.len() == 40).ok_or(malformed)?;
    let address: Address = digits.parse().map_err(|_| malformed)?;
    let is_mixed = digits.contains(char::is_uppercase) && digits.contains(char::is_lowercase);
    if is_mixed && address.to_string() != text {
        return Err("has a wrong checksum, so a character is mistyped");
    }
    if address.is_zero() { Err("is the zero address") } else { Ok(address) }
}
