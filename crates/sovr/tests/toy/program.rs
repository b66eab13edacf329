//! `sovr` with one more chain, for the tests. No release builds it.

mod chain;

fn main() -> std::process::ExitCode {
    sovr_wallet::register(&[chain::PROTOCOL]);
    sovr::run::<sovr::Sovr>()
}
