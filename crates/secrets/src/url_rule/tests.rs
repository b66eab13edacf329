use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn for_get(url: &str) -> UrlRule {
    UrlSpec { url: url.into(), methods: vec!["get".into()], ..UrlSpec::default() }
        .to_rule()
        .unwrap()
}

#[test]
fn only_what_is_really_below_the_prefix_is_admitted() {
    let rule = for_get("https://api.example.com/v1/");
    let admits = |url| normalise_url(url).is_ok_and(|url| rule.admits("GET", &url).is_ok());
    for url in ["https://API.example.com:443/v1", "https://api.example.com/v2/../v1/a?to=/../b#c"] {
        assert!(admits(url), "{url}");
    }
    for url in [
        "http://api.example.com/v1/a",
        "https://api.example.com:8443/v1/a",
        "https://api.example.com.evil.example/v1/a",
        "https://api.example.com@evil.example/v1/a",
        "https://evil.example\\@api.example.com/v1/a",
        "https://api.example.com/v1x",
        "https://api.example.com/v1/a?%5Fmethod=DELETE",
        "https://api.example.com/v1/../admin",
        "https://api.example.com/v1/%2E%2e/admin",
        "https://api.example.com/v1/a/..%2F..%2Fadmin",
        "https://api.example.com/v1/..;/admin",
        "https://api.example.com/v1/%252e%252e/admin",
        "https://api.example.com/v1\\..\\admin",
    ] {
        assert!(!admits(url), "{url}");
    }
    assert!(rule.admits("POST", rule.prefix()).is_err());
}

#[test]
fn only_needless_escapes_in_the_path_are_decoded() {
    let url = normalise_url("https://a.example//%61%7E%2f%25%zz%?q=%61").unwrap();
    assert_eq!(url.as_str(), "https://a.example//a~%2f%25%zz%?q=%61");
}

#[test]
fn every_respelling_resembles_its_rule() {
    let rule = for_get("https://a.example/v1/admin");
    let loosely_matches = |method, path| {
        rule.loosely_matches(method, &normalise_url(&format!("https://a.example{path}")).unwrap())
    };
    for path in [
        "//v1//ADMIN/x",
        "/v1%2fadmin",
        "/v1%5Cadmin",
        "/v1/%2561dmin",
        "/v1/%25252561dmin",
        "/v1/%%36%31dmin",
        "/v1;a/.;/admin;b/x",
        "/v1;a%2fb/admin",
        "/v1/open/..;/admin",
        "/v1/admin.json",
        "/v1/admin%20",
    ] {
        assert!(loosely_matches("GET", path), "{path}");
    }
    assert!(
        loosely_matches("HEAD", "/v1/admin") && loosely_matches("POST", "/v1/admin?_method=GET")
    );
    for path in ["/v1", "/v1/administer", "/v1/open/admin", "/v1/open/a%2fb"] {
        assert!(!loosely_matches("GET", path), "{path}");
    }
    assert!(!loosely_matches("POST", "/v1/admin"));
    assert!(!rule.loosely_matches("GET", &normalise_url("https://b.example/v1/admin").unwrap()));
}

#[test]
fn a_rule_of_version_1_keeps_its_header() {
    let stored = |value: &str| {
        let rule = serde_json::json!({
            "prefix": "https://a.example/", "methods": ["GET"], "header_name": "Authorization", "header_value": value,
        });
        serde_json::from_value::<UrlRule>(rule).unwrap()
    };
    assert_eq!(stored("Bearer {}"), for_get("https://a.example"));
    let [Position::Header { value, .. }] = &stored("Key {name}={}").positions[..] else { panic!() };
    assert_eq!(*value.render(|_| Ok::<_, ()>("v")).unwrap(), "Key {name}=v");
}

/// Where a server ends up that decodes a path so many times, and only then resolves it.
fn resolved(path: &str, decodings: usize) -> Vec<String> {
    let decode = |path: String, _| percent_decode_str(&path).decode_utf8_lossy().into_owned();
    let mut segments = Vec::new();
    for segment in (0..decodings).fold(path.to_owned(), decode).split(['/', '\\']) {
        match segment.split(';').next().unwrap() {
            "" | "." => {}
            ".." => drop(segments.pop()),
            name => segments.push(name.to_owned()),
        }
    }
    segments
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 512, rng_seed: RngSeed::Fixed(19), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn no_reading_of_an_admitted_url_leaves_the_prefix(
        rest in r"(/|\\|\.\.?|%2[eEfF5]|%5c|%|2e|2f|;|a|api|v4|\.git|/info/refs){0,8}",
    ) {
        let (rule, Ok(url)) = (for_get("https://a.example/api/v4"), normalise_url(&format!("https://a.example/api/v4{rest}"))) else { return Ok(()) };
        for decodings in (0..6).filter(|_| rule.admits("GET", &url).is_ok()) {
            let segments = resolved(url.path(), decodings);
            prop_assert!(segments[0] == "api" && ["v4", "v4.git"].contains(&segments[1].as_str()), "{}", url);
            prop_assert!(rule.loosely_matches("GET", &url), "{}", url);
        }
    }

    #[test]
    fn names_with_encoded_slashes_are_admitted(names in vec("[a-z][a-z.]{0,5}(%2F[a-z]{1,5}){0,2}", 1..4)) {
        let url = normalise_url(&format!("https://a.example/api/v4/{}", names.join("/"))).unwrap();
        prop_assert_eq!(for_get("https://a.example/api/v4").admits("GET", &url), Ok(()));
    }

    #[test]
    fn a_grant_is_refused_or_sends_its_value_and_is_stored_whole(
        end in r"(/|\{\}|\{|\?|k=|&|a){0,5}", headers in vec(r"(X-A|Authorization|Host)?:? ?(Basic |\{\}|\{a\}|\{|b){0,3}", 0..3),
        basic in proptest::option::of(r"(u|:|\{\}){0,3}"),
    ) {
        let spec = UrlSpec { url: format!("https://a.example{end}"), headers, basic, ..UrlSpec::default() };
        let Ok(rule) = spec.to_rule() else { return Ok(()) };
        prop_assert!(rule.values().next().is_some() && rule.prefix.query().is_none());
        prop_assert_eq!(serde_json::from_value::<UrlRule>(serde_json::json!(rule)).unwrap(), rule);
    }
}
