use std::collections::BTreeMap;

/// About an hour.
pub const TARGET_BLOCKS: u32 = 6;
/// Above the worst congestion that Bitcoin has seen. Below it, the owner's fee budget decides.
const MAX_SAT_PER_VB: f64 = 5_000.0;
/// Quiet test networks often have no estimate.
const TEST_SAT_PER_VB: u64 = 2;

/// The rate to pay, in whole satoshis per virtual byte. The error says what the node did wrong.
pub fn rate(estimates: &BTreeMap<u32, f64>, mainnet: bool) -> Result<u64, String> {
    let usable = estimates.iter().filter(|(_, rate)| **rate > 0.0);
    match usable.min_by_key(|(target, _)| target.abs_diff(TARGET_BLOCKS)) {
        Some((_, rate)) if *rate > MAX_SAT_PER_VB => Err(format!(
            "estimates a fee of {rate:?} sat/vB, over the limit of {MAX_SAT_PER_VB} sat/vB"
        )),
        Some((_, rate)) => Ok(rate.ceil() as u64),
        None if mainnet => Err("has no fee estimate".to_owned()),
        None => Ok(TEST_SAT_PER_VB),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(estimates: &[(u32, f64)], mainnet: bool) -> Option<u64> {
        rate(&estimates.iter().copied().collect(), mainnet).ok()
    }

    #[test]
    fn takes_the_nearest_target_and_rounds_up() {
        assert_eq!(chosen(&[(1, 90.0), (6, 12.01), (144, 1.0)], true), Some(13));
        assert_eq!(chosen(&[(144, 3.0), (504, 2.0), (1008, 1.0)], true), Some(3));
        assert_eq!(chosen(&[(5, 8.0), (7, 4.0)], true), Some(8));
        assert_eq!(chosen(&[(6, 0.1)], true), Some(1));
    }

    #[test]
    fn guesses_only_with_play_money() {
        for useless in [&[][..], &[(6, f64::NAN)], &[(6, -1.0)], &[(6, 0.0)]] {
            assert_eq!((chosen(useless, true), chosen(useless, false)), (None, Some(2)));
        }
    }

    #[test]
    fn refuses_a_wild_estimate() {
        assert_eq!(chosen(&[(6, 5_000.0)], false), Some(5_000));
        for wild in [5_000.1, 50_000.0, 1e300, f64::INFINITY] {
            assert_eq!(chosen(&[(6, wild)], false), None);
        }
    }
}
