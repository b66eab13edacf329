#![no_main]

use sovr_fuzz::signed;
use sovr_wallet::invoices::Invoice;

libfuzzer_sys::fuzz_target!(|text: &str| {
    sovr_wallet::register(&[]);
    for invoice in [text, &signed("invoice", text)].map(Invoice::check).into_iter().flatten() {
        sovr_core::format_time(invoice.terms.expires_at);
        assert_eq!(Invoice::check(&invoice.signed).unwrap(), invoice);
    }
});
