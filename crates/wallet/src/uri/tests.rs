use alloy_primitives::address;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const TOKEN: Token =
    Token { chain_id: 8453, contract: address!("0x833589fCD6eDb6E08f4c7C32D4f71b54bdA02913") };

/// `$T` stands for the token's contract.
fn read(chain: Chain, link: &str) -> Result<Request> {
    Request::read(&link.replace("$T", &TOKEN.contract.to_string()), chain, TOKEN)
}

fn to_payee(amount: Option<u64>) -> Result<Request> {
    Ok(Request { address: "payee".to_owned(), amount: amount.map(Amount) })
}

#[test]
fn links_are_read_as_wallets_write_them() {
    for (chain, link, amount) in [
        (Chain::Scrt, "payee", None),
        (Chain::Btc, "bitcoin:payee", None),
        (Chain::Btc, "BITCOIN:payee?AMOUNT=20.3&label=Luke%20Jr&lightning=x", Some(2_030_000_000)),
        (Chain::Btc, "bitcoin://payee?%61mount=0%2E0001&message=a%26amount%3D9&", Some(10_000)),
        (Chain::Xmr, "monero:payee?tx_amount=0.5&tx_description=rent", Some(500_000_000_000)),
        (Chain::Usdc, "ethereum:$T/transfer?address=payee", None),
        (
            Chain::Usdc,
            "ethereum:pay-$T@8453/transfer?address=payee&uint256=2.014e6",
            Some(2_014_000),
        ),
        (Chain::Usdc, "Ethereum:$T@0x2105/transfer?uint256=1E+6&address=payee", Some(1_000_000)),
        (Chain::Usdc, "ethereum:$T/transfer?address=payee&uint256=7&value=0&gasLimit=9", Some(7)),
    ] {
        assert_eq!(read(chain, link), to_payee(amount), "{link}");
    }
}

#[test]
fn a_link_that_asks_for_anything_else_is_refused_with_the_cause() {
    let zeros = "0".repeat(39);
    for (chain, link, cause) in [
        (Chain::Btc, "lightning:lnbc1", "neither"),
        (Chain::Scrt, "bitcoin:payee", "not for scrt"),
        (Chain::Btc, "bitcoin:?lno=lno1", "no address"),
        (Chain::Btc, "bitcoin:payee?REQ%2Dpop=x", "requires \"req-pop\""),
        (Chain::Btc, "bitcoin:payee?amount=1&Amount=2", "twice"),
        (Chain::Btc, "bitcoin:payee?amount=1e-4", "in place of"),
        (Chain::Btc, "bitcoin:payee?amount=0.000000001", "in place of"),
        (Chain::Btc, "bitcoin:payee?amount=", "in place of"),
        (Chain::Xmr, "monero:payee?tx_payment_id=00", "requires"),
        (Chain::Xmr, "monero:payee?tx_amount=1&amount=2", "two amounts"),
        (Chain::Usdc, "ethereum:payee@8453?value=2e18", "ETH"),
        (Chain::Usdc, "ethereum:$T/transfer?address=payee&value=1", "ETH"),
        (Chain::Usdc, "ethereum:$T/approve?address=payee&uint256=1", "approve"),
        (Chain::Usdc, "ethereum:$T@1/transfer?address=payee", "chain 8453"),
        (Chain::Usdc, "ethereum:$T@/transfer?address=payee", "chain 8453"),
        (Chain::Usdc, &format!("ethereum:0x{zeros}1/transfer?address=payee"), "another token"),
        (Chain::Usdc, "ethereum:$T/transfer?uint256=1", "no payee"),
        (Chain::Usdc, "ethereum:$T/transfer?address=payee&address=other", "twice"),
        (Chain::Usdc, "ethereum:$T/transfer?address=payee&bytes=00", "bytes"),
        (Chain::Usdc, "ethereum:$T/transfer?address=payee&uint256=1.5", "base units"),
        (Chain::Usdc, "ethereum:$T/transfer?address=payee&uint256=-1", "base units"),
        (Chain::Usdc, "ethereum:$T/transfer?address=payee&uint256=2e19", "base units"),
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
        let [btc, xmr] = [Chain::Btc, Chain::Xmr].map(|chain| chain.unit().format(Amount(amount)));
        let digits = Unit { ticker: "", decimals }.format(Amount(amount));
        for (chain, link) in [
            (Chain::Btc, format!("bitcoin:payee?label={label}&amount={btc}")),
            (Chain::Xmr, format!("monero:payee?tx_amount={xmr}&tx_description={label}")),
            (Chain::Usdc, format!("ethereum:$T/transfer?address=payee&uint256={digits}e{decimals}")),
        ] {
            prop_assert_eq!(read(chain, &link), to_payee(Some(amount)));
        }
    }

    #[test]
    fn any_text_is_read_or_refused_without_control_characters(
        link in "(bitcoin|ethereum|monero):(pay-|\\$T|/transfer|\\?|&|=|@|%|%1b|amount|address|uint256|e|[0-9.]|é|\\n){0,12}",
    ) {
        for chain in Chain::ALL {
            match read(chain, &link) {
                Ok(request) => prop_assert_ne!(request.amount, Some(Amount::ZERO)),
                Err(error) => prop_assert!(!error.message.contains(char::is_control)),
            }
        }
    }
}
