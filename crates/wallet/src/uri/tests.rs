use alloy_primitives::address;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::{BTC, SCRT, USDC, XMR};

const TOKEN: EvmToken =
    EvmToken { chain_id: 8453, contract: address!("0x833589fCD6eDb6E08f4c7C32D4f71b54bdA02913") };

/// `$T` stands for the token's contract.
fn read(chain: Asset, link: &str) -> Result<Request> {
    crate::register(&[]);
    Request::read(
        &link.replace("$T", &TOKEN.contract.to_string()),
        chain,
        (chain == USDC).then_some(TOKEN),
    )
}

fn to_payee(amount: Option<u64>) -> Result<Request> {
    Ok(Request { address: "payee".to_owned(), amount: amount.map(Amount::from) })
}

#[test]
fn links_are_read_as_wallets_write_them() {
    for (chain, link, amount) in [
        (SCRT, "payee", None),
        (BTC, "bitcoin:payee", None),
        (BTC, "BITCOIN:payee?AMOUNT=20.3&label=Luke%20Jr&lightning=x", Some(2_030_000_000)),
        (BTC, "bitcoin://payee?%61mount=0%2E0001&message=a%26amount%3D9&", Some(10_000)),
        (XMR, "monero:payee?tx_amount=0.5&tx_description=rent", Some(500_000_000_000)),
        (USDC, "ethereum:$T/transfer?address=payee", None),
        (USDC, "ethereum:pay-$T@8453/transfer?address=payee&uint256=2.014e6", Some(2_014_000)),
        (USDC, "Ethereum:$T@0x2105/transfer?uint256=1E+6&address=payee", Some(1_000_000)),
        (USDC, "ethereum:$T/transfer?address=payee&uint256=7&value=0&gasLimit=9", Some(7)),
    ] {
        assert_eq!(read(chain, link), to_payee(amount), "{link}");
    }
}

#[test]
fn a_link_that_asks_for_anything_else_is_refused_with_the_cause() {
    let zeros = "0".repeat(39);
    for (chain, link, cause) in [
        (BTC, "lightning:lnbc1", "neither"),
        (SCRT, "bitcoin:payee", "not for scrt"),
        (BTC, "bitcoin:?lno=lno1", "no address"),
        (BTC, "bitcoin:payee?REQ%2Dpop=x", "requires \"req-pop\""),
        (BTC, "bitcoin:payee?amount=1&Amount=2", "twice"),
        (BTC, "bitcoin:payee?amount=1e-4", "in place of"),
        (BTC, "bitcoin:payee?amount=0.000000001", "in place of"),
        (BTC, "bitcoin:payee?amount=", "in place of"),
        (XMR, "monero:payee?tx_payment_id=00", "requires"),
        (XMR, "monero:payee?tx_amount=1&amount=2", "two amounts"),
        (USDC, "ethereum:payee@8453?value=2e18", "ETH"),
        (USDC, "ethereum:$T/transfer?address=payee&value=1", "ETH"),
        (USDC, "ethereum:$T/approve?address=payee&uint256=1", "approve"),
        (USDC, "ethereum:$T@1/transfer?address=payee", "chain 8453"),
        (USDC, "ethereum:$T@/transfer?address=payee", "chain 8453"),
        (USDC, &format!("ethereum:0x{zeros}1/transfer?address=payee"), "another token"),
        (USDC, "ethereum:$T/transfer?uint256=1", "no payee"),
        (USDC, "ethereum:$T/transfer?address=payee&address=other", "twice"),
        (USDC, "ethereum:$T/transfer?address=payee&bytes=00", "bytes"),
        (USDC, "ethereum:$T/transfer?address=payee&uint256=1.5", "base units"),
        (USDC, "ethereum:$T/transfer?address=payee&uint256=-1", "base units"),
        (USDC, "ethereum:$T/transfer?address=payee&uint256=2e19", "base units"),
    ] {
        let error = read(chain, link).unwrap_err();
        assert!(error.message.contains(cause), "{link}: {error}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn no_label_or_notation_changes_the_amount(amount in 1u64.., label: String, decimals in 0usize..30) {
        let label: String = url::form_urlencoded::byte_serialize(label.as_bytes()).collect();
        let [btc, xmr] = [BTC, XMR].map(|chain| chain.unit.format(amount.into()));
        let digits = Unit::new("", decimals).format(amount.into());
        for (chain, link) in [
            (BTC, format!("bitcoin:payee?label={label}&amount={btc}")),
            (XMR, format!("monero:payee?tx_amount={xmr}&tx_description={label}")),
            (USDC, format!("ethereum:$T/transfer?address=payee&uint256={digits}e{decimals}")),
        ] {
            prop_assert_eq!(read(chain, &link), to_payee(Some(amount)));
        }
    }

    #[test]
    fn any_text_is_read_or_refused_without_control_characters(
        link in "(bitcoin|ethereum|monero):(pay-|\\$T|/transfer|\\?|&|=|@|%|%1b|amount|address|uint256|e|[0-9.]|é|\\n){0,12}",
    ) {
        for chain in [BTC, SCRT, XMR, USDC] {
            match read(chain, &link) {
                Ok(request) => prop_assert_ne!(request.amount, Some(Amount::ZERO)),
                Err(error) => prop_assert!(!error.message.contains(char::is_control)),
            }
        }
    }
}
