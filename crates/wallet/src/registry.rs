//! The chains that this program can pay on. A new one is a module and a line here.

use std::sync::OnceLock;

use sovr_core::Asset;

use crate::{Protocol, btc, scrt, usdc, xmr};

const BUILT_IN: &[Protocol] = &[btc::PROTOCOL, scrt::PROTOCOL, xmr::PROTOCOL, usdc::PROTOCOL];

static REGISTERED: OnceLock<Vec<Protocol>> = OnceLock::new();

/// Registers the built-in chains and `more`, and their assets with them. Until a program has
/// called this, it has no wallet and can read no payment. Only the first call counts.
pub fn register(more: &[Protocol]) {
    REGISTERED.get_or_init(|| {
        let all = [BUILT_IN, more].concat();
        Asset::register(all.iter().map(|protocol| protocol.asset));
        all
    });
}

pub(crate) fn protocols() -> &'static [Protocol] {
    REGISTERED.get().map_or(&[], Vec::as_slice)
}
