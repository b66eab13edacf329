#![no_main]

use sovr_secrets::{UrlRule, UrlSpec, normalise_url};

libfuzzer_sys::fuzz_target!(|text: &str| {
    // A request's URL, the granted one, and the grant's headers.
    let mut lines = text.lines().map(str::to_owned);
    let (Some(asked), Some(url)) = (lines.next(), lines.next()) else { return };
    let Ok(rule) = (UrlSpec { url, headers: lines.collect(), ..UrlSpec::default() }).to_rule()
    else {
        return;
    };
    assert_eq!(serde_json::from_value::<UrlRule>(serde_json::json!(rule)).unwrap(), rule);
    let Ok(asked) = normalise_url(&asked) else { return };
    if rule.admits("GET", &asked).is_ok() {
        assert_eq!(asked.origin(), rule.prefix().origin());
        assert!(asked.path().starts_with(rule.prefix().path().trim_end_matches('/')));
        assert!(rule.loosely_matches("GET", &asked));
    }
});
