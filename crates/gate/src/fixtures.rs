//! Assets for the tests, since the real ones are declared by the wallets above this crate.

use sovr_core::{Amount, Asset, AssetSpec, Expiry, Marking, Unit};

const COIN: AssetSpec = AssetSpec {
    name: "btc",
    unit: Unit::within_u64("BTC", 8),
    fee_unit: Unit::within_u64("BTC", 8),
    default_fee_max: Amount(10_000),
    default_daily_fee_max: Amount(50_000),
    marking: Marking::Address,
    expiry: Expiry::Verified,
    credentials: &[],
};

const ALL: [Asset; 4] = [
    Asset(&COIN),
    Asset(&AssetSpec { name: "scrt", expiry: Expiry::Unverified, ..COIN }),
    Asset(&AssetSpec { name: "xmr", unit: Unit::within_u64("XMR", 12), ..COIN }),
    Asset(&AssetSpec { name: "usdc", fee_unit: Unit::new("ETH", 18), ..COIN }),
];

pub fn register() {
    Asset::register(ALL);
}

pub fn asset(name: &str) -> Asset {
    register();
    name.parse().unwrap()
}
