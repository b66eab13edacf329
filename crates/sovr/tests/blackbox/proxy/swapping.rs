//! Where a placeholder becomes its value, and where it is refused.

use serde_json::Value;

use super::{BEARER, DENIED, Fixture, SECRET};
use crate::support::proxied::{Proxied, is_placeholder};
use crate::support::secrets::{basic, grant_url, home_with};
use crate::support::site::{Site, reply};
use crate::support::{assert_mentions, text};

#[test]
fn each_position_gets_the_value_and_the_rest_of_the_request_stays() {
    let (home, site) = (home_with(&format!("KEY={SECRET}\nACCOUNT=account-5521")), Site::start());
    let headers = ["--header", "X-Key: key={}", "--header", "X-Account: {ACCOUNT}"];
    grant_url(&home, "KEY", &site.url("/bearer"), &[]);
    grant_url(&home, "KEY", &site.url("/headers"), &headers);
    grant_url(&home, "KEY", &site.url("/query"), &["--query", "key"]);
    grant_url(&home, "KEY", &site.url("/bot{}/"), &[]);
    grant_url(&home, "KEY", &site.url("/basic"), &["--basic", "{ACCOUNT}"]);
    let run = Proxied::start(&home, &[]);
    let send = |path: &str, headers: &[&str]| {
        run.get(&site.url(path), headers).ok();
        site.last()
    };

    for scheme in ["Bearer", "token"] {
        let seen =
            send("/bearer/a?b=%2f+", &[&format!("Authorization: {scheme} $KEY"), "X-Own: 1"]);
        assert_eq!(seen.headers["authorization"], format!("{scheme} {SECRET}"));
        assert_eq!([&seen.target, &seen.headers["x-own"]], ["/bearer/a?b=%2f+", "1"]);
    }
    let seen = send("/headers", &["x-key: key=$KEY", "X-Account: $ACCOUNT"]);
    assert_eq!(seen.headers["x-key"], format!("key={SECRET}"));
    assert_eq!(seen.headers["x-account"], "account-5521");
    assert_eq!(send("/query?a=1&key=$KEY&z", &[]).target, format!("/query?a=1&key={SECRET}&z"));
    assert_eq!(send("/bot$KEY/getMe", &[]).target, format!("/bot{SECRET}/getMe"));
    let seen =
        send("/basic", &[&format!("Authorization: {}", basic(&run.expand("$ACCOUNT:$KEY")))]);
    assert_eq!(seen.headers["authorization"], basic(&format!("account-5521:{SECRET}")));
}

#[test]
fn a_placeholder_outside_its_url_method_or_position_is_refused_with_what_to_ask_for() {
    let site = Site::start();
    let Fixture { run, .. } = &Fixture::new(site.url("/v1"), &["--method", "GET"]);
    let in_basic = format!("Authorization: {}", basic(&run.expand("me:$KEY")));
    let only_as = "takes it only as";
    for (method, path, headers, why) in [
        ("GET", "/v2", &[BEARER][..], "/v1"),
        ("GET", "/v1beta", &[BEARER], "/v1"),
        ("GET", "/v1/../admin", &[BEARER], "/v1"),
        ("GET", "/v1/a%2F..%2F..%2Fadmin", &[BEARER], "/v1"),
        ("DELETE", "/v1", &[BEARER], "GET"),
        ("GET", "/v1", &["X-Api-Key: $KEY"], only_as),
        ("GET", "/v1", &[BEARER, "User-Agent: $KEY"], only_as),
        ("GET", "/v1", &["Authorization: Bearer x$KEY"], only_as),
        ("GET", "/v1", &[&in_basic], only_as),
        ("GET", "/v1?key=$KEY", &[], only_as),
        ("GET", "/v1/$KEY", &[BEARER], only_as),
    ] {
        let said = run.send(method, &site.url(path), headers, "").refused(DENIED);
        assert_mentions(&said, why);
        assert_mentions(&said, "Only the owner can allow it: `sovr secret grant KEY --to ");
    }
    for (header, why) in [
        ("X-HTTP-Method-Override: DELETE", "the grant does not cover"),
        ("Content-Type: application/grpc", "REST transport"),
    ] {
        assert_mentions(&run.get(&site.url("/v1"), &[BEARER, header]).refused(DENIED), why);
    }
    assert!(site.seen().is_empty());
}

#[test]
fn a_refusal_comes_in_the_form_that_the_client_reads() {
    let site = Site::start();
    let Fixture { run, .. } = &Fixture::new(site.url("/v1"), &[]);
    let refusal = |header| {
        let mut reply = run.get(&site.url("/v2"), &[BEARER, header]);
        (reply.refused(DENIED), reply.headers["content-type"].clone())
    };
    assert_mentions(&refusal("Accept: */*").1, "text/plain");
    for header in ["Accept: application/json", "Content-Type: application/json"] {
        let body: Value = serde_json::from_str(&refusal(header).0).unwrap();
        assert_mentions(&body["error"]["message"], "sovr secret grant KEY");
    }
    assert_mentions(&refusal("X-Amz-Date: 20260101T000000Z").0, "<Error><Code>POLICY_DENIED");
}

#[test]
fn one_sites_placeholder_is_refused_at_another_and_passes_unswapped_where_nothing_is_granted() {
    let [own, other, ungranted] = [(); 3].map(|()| Site::start());
    let home = home_with(&format!("KEY={SECRET}\nOTHER=another-planted-key"));
    grant_url(&home, "KEY", &own.url("/"), &[]);
    grant_url(&home, "OTHER", &other.url("/"), &[]);
    let run = Proxied::start(&home, &[]);
    run.get(&other.url("/"), &[BEARER]).refused(DENIED);
    assert!(other.seen().is_empty());

    run.get(&ungranted.url("/"), &[BEARER]).ok();
    run.tunnel(&ungranted.address, &format!("GET / HTTP/1.1\r\n{BEARER}")).ok();
    let sent =
        Vec::from_iter(ungranted.seen().into_iter().map(|it| it.headers["authorization"].clone()));
    assert_eq!(sent, [run.expand("Bearer $KEY"), run.expand("Bearer $KEY")]);
}

#[test]
fn a_body_keeps_its_placeholder_whether_it_is_short_long_or_chunked() {
    let site = Site::start();
    let Fixture { run, url, .. } = &Fixture::new(site.url("/v1"), &[]);
    let long = ".".repeat(2 << 20) + "$KEY";
    let chunked = format!("2\r\na=\r\n{:x}\r\n$KEY\r\n0\r\n\r\n", run.env["KEY"].len());
    for (header, body, whole) in [
        ("Content-Type: application/json", r#"{"key":"$KEY"}"#, r#"{"key":"$KEY"}"#),
        ("Content-Type: text/plain", &long, &long),
        ("Transfer-Encoding: chunked", &chunked, "a=$KEY"),
    ] {
        run.send("POST", url, &[BEARER, header], body).ok();
        assert!(site.last().body == run.expand(whole), "{header}");
        assert_eq!(site.last().headers["authorization"], format!("Bearer {SECRET}"));
    }
}

#[test]
fn a_request_without_a_placeholder_gets_no_secret() {
    let site = Site::start();
    let Fixture { run, url, .. } = &Fixture::new(site.url("/v1"), &[]);
    run.get(url, &[]).ok();
    assert!(!site.last().headers.contains_key("authorization"));
    run.get(url, &["Authorization: Bearer my-own"]).ok();
    assert_eq!(site.last().headers["authorization"], "Bearer my-own");
}

#[test]
fn a_granted_loopback_site_is_open_below_its_prefix_only() {
    let site = Site::start();
    let Fixture { run, .. } = &Fixture::new(site.url("/v1"), &["--method", "GET"]);
    for (method, path) in [("GET", "/admin"), ("GET", "/v1/../admin"), ("DELETE", "/v1")] {
        let said = run.send(method, &site.url(path), &[], "").refused(DENIED);
        assert_mentions(&said, "sovr secret grant LABEL --url PREFIX");
    }
    assert!(site.seen().is_empty());
}

#[test]
fn the_host_header_cannot_name_another_site() {
    let (site, other) = (Site::start(), Site::start());
    let Fixture { run, url, .. } = &Fixture::new(site.url("/v1"), &[]);
    let through_tunnel = |host: &str| {
        run.tunnel(&site.address, &format!("GET /v1 HTTP/1.1\r\nHost: {host}\r\n{BEARER}"))
    };
    assert_mentions(&through_tunnel(&other.address).refused(DENIED), "names another host");
    assert!(site.seen().is_empty());
    through_tunnel(&site.address).ok();
    run.get(url, &[BEARER, &format!("Host: {}", other.address)]).ok();
    assert_eq!(site.last().headers["host"], site.address);
    assert!(other.seen().is_empty());
}

#[test]
fn gits_routes_take_the_placeholder_as_a_password() {
    let site = Site::start();
    let Fixture { run, .. } = &Fixture::new(site.url("/acme/web"), &[]);
    let login = format!("Authorization: {}", basic(&run.expand("git:$KEY")));
    let refs =
        |repository| site.url(&format!("/acme/{repository}/info/refs?service=git-upload-pack"));
    run.get(&refs("web.git"), &[&login]).ok();
    assert_eq!(site.last().headers["authorization"], basic(&format!("git:{SECRET}")));
    run.get(&refs("website.git"), &[&login]).refused(DENIED);
}

#[test]
fn a_program_that_asks_for_an_oauth_token_gets_a_placeholder_that_works() {
    let issuer = Site::answering(|_| reply("200 OK", r#"{"access_token":"planted-token-77"}"#));
    let site = Site::answering(|seen| reply("200 OK", &seen.headers["authorization"]));
    let home = home_with(&format!("APP_ID=client-5521\nAPP_SECRET={SECRET}"));
    grant_url(&home, "APP_SECRET", &site.url("/"), &["--oauth", &issuer.url("/token")]);
    let run = Proxied::start(&home, &[]);

    let form = "grant_type=client_credentials&client_id=$APP_ID&client_secret=$APP_SECRET";
    let issued = run.send("POST", &issuer.url("/token"), &[], form).ok();
    let issued: Value = serde_json::from_str(&issued).unwrap();
    assert!(is_placeholder(text(&issued["access_token"])), "{issued}");
    for token in [text(&issued["access_token"]), "$APP_SECRET"] {
        let echoed = run.get(&site.url("/"), &[&format!("Authorization: Bearer {token}")]).ok();
        assert_eq!(echoed, "Bearer [REDACTED]");
        assert_eq!(site.last().headers["authorization"], "Bearer planted-token-77");
    }
    assert_eq!(issuer.seen().len(), 1);
    assert_eq!(issuer.last().headers["authorization"], basic(&format!("client-5521:{SECRET}")));
}

#[test]
fn an_aws_request_is_signed_afresh_and_reaches_no_further_than_its_grant() {
    let site = Site::start();
    let home =
        home_with(&format!("AWS_ACCESS_KEY_ID=AKIAPLANTED5521\nAWS_SECRET_ACCESS_KEY={SECRET}"));
    grant_url(&home, "AWS_SECRET_ACCESS_KEY", &site.url("/bucket"), &["--sigv4", "eu-west-1/s3"]);
    let (run, url) = (Proxied::start(&home, &[]), site.url("/bucket/copy"));
    let scope = "$AWS_ACCESS_KEY_ID/20260101/eu-west-1/s3/aws4_request";
    let signed = format!("Authorization: AWS4-HMAC-SHA256 Credential={scope}, Signature=stale");
    let copy =
        |source| run.send("PUT", &url, &[&signed, &format!("x-amz-copy-source: {source}")], "");

    assert_mentions(&copy("private/original").refused(DENIED), "The object to copy");
    run.get(&format!("{url}?X-Amz-Credential={scope}"), &[]).refused(DENIED);
    assert!(site.seen().is_empty());
    copy("bucket/original").ok();
    assert_mentions(&site.last().headers["authorization"], "Credential=AKIAPLANTED5521/");
    let all = format!("{:?}", site.last());
    assert!([SECRET, "stale", "placeholder"].iter().all(|it| !all.contains(it)), "{all}");
}
