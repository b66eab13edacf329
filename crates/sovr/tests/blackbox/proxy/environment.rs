//! What a run's client is given.

use std::io::Write;
use std::net::TcpStream;

use sovr_testkit::{PASSPHRASE, Ran};

use super::{BEARER, DENIED, Fixture, SECRET};
use crate::support::assert_mentions;
use crate::support::project::{in_project, plant};
use crate::support::proxied::{Proxied, is_placeholder};
use crate::support::secrets::{MARK, basic, grant_url, home_with, store};
use crate::support::site::{Message, Site};

#[test]
fn granted_secrets_are_placeholders_plain_values_are_themselves_and_the_rest_is_absent() {
    let variables = format!("KEY={SECRET}\nUNGRANTED={MARK}\nPORT=3000\nTHEME=dark blue");
    let (home, site) = (home_with(&variables), Site::start());
    home.ok(&["secret", "plain", "THEME"]);
    let fields = format!(r#"{{"user": "{MARK}u", "pin": "{MARK}p"}}"#);
    store(&home, &["add", "shop", "--fields"], &fields);
    grant_url(&home, "KEY", &site.url("/"), &[]);
    grant_url(&home, "shop", &site.url("/"), &["--basic", "{user}:{pin}"]);

    let run = Proxied::start(&home, &[]);
    for name in ["KEY", "SHOP_USER", "SHOP_PIN"] {
        assert!(is_placeholder(&run.env[name]), "{name}");
    }
    assert_eq!(run.expand("$PORT, $THEME, $UNGRANTED"), "3000, dark blue, $UNGRANTED");
    let all = format!("{:?}", run.env);
    assert!([SECRET, MARK, PASSPHRASE].iter().all(|it| !all.contains(it)), "{all}");
    assert_mentions(&run.finish(), "There is no jail");
}

#[test]
fn a_placeholder_is_good_for_its_own_run_only() {
    let site = Site::start();
    let first = Fixture::new(site.url("/v1"), &[]);
    let second = Proxied::start(&first.home, &[]);
    assert_ne!(first.run.env["KEY"], second.env["KEY"]);
    let stale = first.run.expand(BEARER);
    assert_mentions(&second.get(&first.url, &[&stale]).refused(DENIED), "from another run");
    assert!(site.seen().is_empty());
    second.get(&first.url, &[BEARER]).ok();
    first.get("").ok();
}

#[test]
fn a_name_in_several_profiles_is_the_default_ones_or_else_needs_a_choice() {
    let (home, site) = (home_with("KEY=key-of-default\nPORT=1000"), Site::start());
    for name in ["dev", "live"] {
        let variables = format!("KEY=key-of-{name}\nTOKEN=token-of-{name}\nLOG_LEVEL=level-{name}");
        store(&home, &["import", "-", "--profile", name], &variables);
    }
    store(&home, &["add", "LONE", "--profile", "dev"], "only-in-dev");
    for label in ["default/KEY", "dev/KEY", "live/KEY", "dev/TOKEN", "live/TOKEN", "LONE"] {
        grant_url(&home, label, &site.url("/"), &[]);
    }
    let sent = |run: &Proxied, name: &str| {
        run.get(&site.url("/"), &[&format!("Authorization: Bearer ${name}")]).ok();
        site.last().headers["authorization"].replace("Bearer ", "")
    };

    let run = Proxied::start(&home, &[]);
    assert_eq!([sent(&run, "KEY"), sent(&run, "LONE")], ["key-of-default", "only-in-dev"]);
    assert_eq!(run.expand("$PORT $TOKEN $LOG_LEVEL"), "1000 $TOKEN $LOG_LEVEL");
    assert_mentions(&run.finish(), "could be TOKEN, so none is. Choose with --profile");

    let run = Proxied::start(&home, &["--profile", "live"]);
    assert_eq!([sent(&run, "KEY"), sent(&run, "TOKEN")], ["key-of-live", "token-of-live"]);
    assert_eq!(run.expand("$PORT $LONE $LOG_LEVEL"), "$PORT $LONE level-live");
}

#[test]
fn the_clients_status_is_the_runs_and_an_unknown_profile_starts_nothing() {
    let home = home_with(&format!("KEY={SECRET}"));
    let run = |profile| {
        let args = ["run", "--no-jail", "--profile", profile, "--", "sh", "-c", "echo ran; exit 7"];
        Ran::of(in_project(&home, "sovr").args(args), "")
    };
    let (known, unknown) = (run("default"), run("misspelt"));
    assert_eq!((known.code, known.stdout.as_str()), (Some(7), "ran\n"));
    assert!(unknown.code != Some(0) && unknown.stdout.is_empty(), "{unknown:?}");
    assert_mentions(&unknown.stderr, "misspelt");
}

#[test]
fn without_a_jail_the_proxy_wants_the_runs_password() {
    let site = Site::start();
    let fixture = Fixture::new(site.url("/v1"), &[]);
    for login in [String::new(), format!("Proxy-Authorization: {}\r\n", basic("sovr:guess"))] {
        let mut stream = TcpStream::connect(fixture.run.login_and_address().1).unwrap();
        let request = format!("GET {} HTTP/1.1\r\n{BEARER}\r\n{login}\r\n", fixture.url);
        stream.write_all(fixture.run.expand(&request).as_bytes()).unwrap();
        Message::read(stream).unwrap().with_status(407);
    }
    assert!(site.seen().is_empty());
    fixture.get("").ok();
    assert!(!site.last().headers.contains_key("proxy-authorization"));
}

#[test]
fn a_run_takes_the_profile_of_the_projects_file_and_a_wrapped_servers_keys_stay_out() {
    let (home, site) = (home_with("KEY=key-of-default"), Site::start());
    let file = plant(&home, "project/.env", "KEY=key-of-shop");
    home.ok(&["secret", "import", file.to_str().unwrap(), "--profile", "shop"]);
    store(&home, &["add", "TRACKER", "--profile", "mcp-tracker"], "key-of-tracker");
    for label in ["default/KEY", "shop/KEY", "mcp-tracker/TRACKER"] {
        grant_url(&home, label, &site.url("/"), &[]);
    }
    let check = || {
        let run = Proxied::start(&home, &[]);
        run.get(&site.url("/"), &[BEARER]).ok();
        assert_eq!(site.last().headers["authorization"], "Bearer key-of-shop");
        assert!(!run.env.contains_key("TRACKER"));
    };
    check();
    std::fs::remove_file(file).unwrap();
    check();
}
