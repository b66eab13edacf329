//! Chains: building, signing and following transactions.
