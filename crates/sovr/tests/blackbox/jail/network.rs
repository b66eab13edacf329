//! A jail has a loopback of its own, and leaves it only by the proxy or by a port that is opened.

use std::io::Read;
use std::net::{TcpListener, TcpStream};

use crate::support::jail::{home_of_alice, jailed, ok};
use crate::support::proxy::canned_server;
use crate::support::{assert_mentions, eventually};

fn port_of(url: &str) -> &str {
    url.rsplit(':').next().unwrap()
}

#[test]
#[ignore = "needs bubblewrap"]
fn the_machines_loopback_is_closed_directly_and_by_the_proxy_until_a_port_is_allowed() {
    let (home, (url, requests)) = (home_of_alice(), canned_server("200 OK".into(), "hello".into()));
    let port = port_of(&url);
    let script = format!(
        "refused curl -s {url}
        for host in 127.0.0.1 localhost app.localhost '[::ffff:127.0.0.1]'; do
            curl -sg --noproxy '' http://$host:{port}/
            refused curl -sg --noproxy '' --proxytunnel http://$host:{port}/
        done"
    );
    let said = ok(&home, &["--allow-host", "*"], &script);
    assert_eq!(said.matches("is this machine").count(), 4, "{said}");
    assert!(requests.lock().unwrap().is_empty());

    let allowed = ok(&home, &["--allow-port", port], &format!("curl -s http://localhost:{port}/"));
    assert_eq!(allowed, "hello");
}

#[test]
#[ignore = "needs bubblewrap"]
fn the_proxy_goes_through_the_owners_own_whose_login_stays_outside() {
    let mut home = home_of_alice();
    let (url, requests) = canned_server("200 OK".into(), "from upstream".into());
    for name in ["HTTP_PROXY", "HTTPS_PROXY"] {
        home.set_env(name, url.replace("://", "://owner:planted@"));
    }
    // No resolver is asked about a name whose first part is too long for DNS.
    let host = format!("{}.invalid", "a".repeat(64));
    let script = format!(
        "curl -s http://{host}/page; env
        refused curl -s --max-time 60 https://{host}/"
    );
    let said = ok(&home, &[], &script);
    assert!(said.starts_with("from upstream") && !said.contains("planted"), "{said}");
    let expected =
        [format!("GET http://{host}/page HTTP/1.1"), format!("CONNECT {host}:443 HTTP/1.1")];
    assert_eq!(*requests.lock().unwrap(), expected);
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_published_port_leads_into_the_jail() {
    let home = home_of_alice();
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let serve = format!(
        "perl -MIO::Socket::INET -e '
            $listener = IO::Socket::INET->new(LocalAddr => q({address}), Listen => 1);
            open $mark, q(>listening); alarm 90; $listener->accept->print(q(from the jail))'"
    );
    let flags = ["--publish", &address.port().to_string()];
    let mut child = jailed(&home, &flags, &format!("{serve}; read line")).spawn().unwrap();
    eventually("it listens", || home.scratch("project/listening").exists());
    let mut page = String::new();
    TcpStream::connect(address).unwrap().read_to_string(&mut page).unwrap();
    child.wait().unwrap();
    assert_mentions(&page, "from the jail");
}
