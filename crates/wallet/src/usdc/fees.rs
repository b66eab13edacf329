//! The current price of gas, and what a replacement offers.

use sovr_core::Result;
use sovr_evm::Fees;
use sovr_gate::Urgency;

use super::UsdcWallet;

/// A transaction with a low tip gets this long to be mined as it is.
const PATIENCE_MS: i64 = 30_000;

#[derive(Debug, Clone, Copy)]
pub struct FeeMarket {
    /// The next block's.
    base: u128,
    /// What a new transaction offers.
    pub usual: Fees,
}

impl UsdcWallet {
    pub(super) async fn market(&self) -> Result<FeeMarket> {
        let rpc = &self.token.rpc;
        let usual = match rpc.recent_fees(10, 50.0).await? {
            Some(fees) => fees,
            None => rpc.gas_price().await.map(|price| Fees { tip: price, max: price })?,
        };
        Ok(FeeMarket { base: (usual.max - usual.tip) / 2, usual })
    }
}

impl FeeMarket {
    /// Whether no block can take a transaction with these fees.
    pub fn has_passed(self, fees: Fees) -> bool {
        fees.max < self.base
    }

    pub fn calls_for_more(self, fees: Fees, urgency: Urgency) -> bool {
        let is_outbid = fees.tip.min(fees.max.saturating_sub(self.base)) < self.usual.tip;
        match urgency {
            Urgency::Owner => true,
            Urgency::Waited(ms) => self.has_passed(fees) || (is_outbid && ms >= PATIENCE_MS),
            Urgency::Refused => self.has_passed(fees) || is_outbid,
        }
    }

    /// The usual offer, brought down to `ceiling` as far as it would still be taken and mined.
    pub fn replacing(self, old: Fees, ceiling: u128) -> Fees {
        // Nodes want a tenth more of both.
        let step = |fee: u128| fee.saturating_add(fee / 10).saturating_add(1);
        let tip = self.usual.tip.max(step(old.tip));
        let least = step(old.max).max(self.base.saturating_add(self.usual.tip)).max(tip);
        let generous = self.base.saturating_mul(2).saturating_add(tip);
        Fees { tip, max: generous.min(ceiling).max(least) }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn market(base: u128, tip: u128) -> FeeMarket {
        FeeMarket { base, usual: Fees { tip, max: 2 * base + tip } }
    }

    #[test]
    fn a_fee_rises_only_when_others_pay_more() {
        let offered = market(100, 10).usual;
        let urgencies = [Urgency::Waited(0), Urgency::Waited(PATIENCE_MS), Urgency::Refused];
        let rises = |base, tip| urgencies.map(|it| market(base, tip).calls_for_more(offered, it));
        assert_eq!(rises(200, 10), [false; 3]);
        assert_eq!(rises(100, 11), [false, true, true]);
        assert_eq!(rises(211, 0), [true; 3]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_replacement_is_taken_and_mined_and_passes_the_ceiling_only_if_it_must(
            (old_base, old_tip) in (0..500u128, 0..50u128),
            (base, tip) in (0..2000u128, 0..200u128),
            ceiling in 0..5000u128,
        ) {
            let (old, now) = (market(old_base, old_tip).usual, market(base, tip));
            let new = now.replacing(old, ceiling);
            prop_assert!(new.tip * 10 > old.tip * 11 && new.max * 10 > old.max * 11);
            prop_assert!(new.tip <= new.max && !now.calls_for_more(new, Urgency::Refused));
            prop_assert!(new.max <= ceiling || new == now.replacing(old, 0));
        }
    }
}
