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
