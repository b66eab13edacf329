//! How logins to a running console are listed and ended.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::json;

use crate::support::console::Browser;
use crate::support::owner::{OWNER_PASSPHRASE, guarded, owner};
use crate::support::{POLICY, World, assert_mentions, eventually, text};

const NEW_PASSPHRASE: &str = "the owner's second one";
const IPHONE: &str = "Mozilla/5.0 (iPhone; CPU iPhone OS 18_1 like Mac OS X) AppleWebKit/605.1.15 Version/18.1 Mobile/15E148 Safari/604.1";

#[test]
fn a_new_passphrase_ends_logins_their_keys_and_unused_links() {
    let mut world = guarded(POLICY);
    let (browser, mut unused) = (logged_in(&world), Browser::open(&world, &[]));
    let held =
        File::open(world.home.path().join(format!("run/logins/{}.login", ids(&world)[0]))).unwrap();
    assert!(held.try_lock().is_err());

    world.home.set_env("SOVR_NEW_PASSPHRASE", NEW_PASSPHRASE);
    owner(&world.home, &["owner", "passwd"]);
    assert!(ids(&world).is_empty());
    eventually("the console drops the login and its key, unasked", || held.try_lock().is_ok());
    assert_eq!([browser.client.get("/").status, browser.act("freeze-all", "").status], [401, 401]);
    assert_eq!(unused.log_in(NEW_PASSPHRASE), 403);
    assert_eq!(Browser::open(&world, &[]).log_in(NEW_PASSPHRASE), 200);
}

#[test]
fn a_new_owner_key_ends_logins_and_unused_links() {
    let world = World::new(POLICY);
    let (browser, mut unused) = (logged_in(&world), Browser::open(&world, &[]));
    owner(&world.home, &["owner", "init"]);
    assert_eq!(browser.client.get("/").status, 401);
    assert_eq!(unused.log_in(OWNER_PASSPHRASE), 403);
}

#[test]
fn a_passphrase_that_was_changed_on_another_machine_ends_logins_too() {
    let mut world = guarded(POLICY);
    let file = world.home.path().join("owner-key.json");
    let first = fs::read(&file).unwrap();
    world.home.set_env("SOVR_NEW_PASSPHRASE", NEW_PASSPHRASE);
    owner(&world.home, &["owner", "passwd"]);
    let second = fs::read(&file).unwrap();
    fs::write(&file, first).unwrap();

    let browser = logged_in(&world);
    fs::write(&file, second).unwrap();
    assert_eq!(browser.client.get("/").status, 401);
}

#[test]
fn a_terminal_lists_and_ends_logins_without_a_passphrase() {
    let world = guarded(POLICY);
    assert_eq!(world.home.json(&["console", "logout", "--all"]), json!({ "ended": [] }));
    let [first, second, killed] = [(); 3].map(|()| logged_in(&world));
    let mut unused = Browser::open(&world, &[]);
    drop(killed);
    let [first_id, second_id] = ids(&world).try_into().unwrap();
    assert_mentions(
        &world.home.ok(&["console", "logins"]),
        &format!("{first_id}  Safari on iPhone, since 20"),
    );

    assert_eq!(world.home.json(&["console", "logout", &first_id]), json!({ "ended": [first_id] }));
    assert_eq!([first.client.get("/").status, second.client.get("/").status], [401, 200]);
    assert_mentions(&world.home.run(&["console", "logout", &first_id]).stderr, "has no login");
    for wrong in [&[][..], &["../x"], &[&second_id, "--all"]] {
        assert_eq!(world.home.run(&[&["console", "logout"], wrong].concat()).code, Some(2));
    }

    assert_eq!(world.home.json(&["console", "logout", "--all"]), json!({ "ended": [second_id] }));
    assert_eq!([second.client.get("/").status, unused.log_in(OWNER_PASSPHRASE)], [401, 403]);
}

#[test]
fn one_console_lists_and_ends_the_logins_of_another() {
    let world = World::new(POLICY);
    let [own, second, third] = [(); 3].map(|()| logged_in(&world));
    let (page, ids) = (own.client.get("/logins").text, ids(&world));
    ids.iter().for_each(|id| assert_mentions(&page, id));
    assert_eq!(page.matches("This browser").count(), 1);

    let second_id = format!("id={}", ids[1]);
    assert_eq!(own.client.post("/do/end-login", &second_id).status, 403);
    assert_eq!([(); 2].map(|()| own.act("end-login", &second_id).status), [303, 303]);
    assert_eq!([&own, &second, &third].map(|it| it.client.get("/").status), [200, 401, 200]);
    own.act("end-logins", "");
    assert_eq!([&own, &third].map(|it| it.client.get("/").status), [401, 401]);
}

#[test]
fn a_form_that_is_still_on_its_way_does_not_outlive_its_login() {
    let world = guarded(POLICY);
    world.home.ok(&["freeze"]);
    let browser = logged_in(&world);
    let (address, body) =
        (&browser.console.address, format!("token={}&agent=alice", browser.token));
    let mut stream = TcpStream::connect(address).unwrap();
    write!(
        stream,
        "POST /do/unfreeze HTTP/1.1\r\nhost: {address}\r\norigin: http://{address}\r\ncookie: {}\r\n\
         content-type: application/x-www-form-urlencoded\r\ncontent-length: {}\r\n\
         expect: 100-continue\r\nconnection: close\r\n\r\n",
        browser.cookie,
        body.len()
    )
    .unwrap();
    // The console asks for the body once it has accepted the cookie.
    let mut go_on = [0; 12];
    stream.read_exact(&mut go_on).unwrap();
    assert_eq!(&go_on, b"HTTP/1.1 100");

    world.home.ok(&["console", "logout", "--all"]);
    stream.write_all(body.as_bytes()).unwrap();
    assert_mentions(&std::io::read_to_string(stream).unwrap(), "HTTP/1.1 401");
    assert_eq!(world.audited("owner.unfreeze"), 0);
}

#[test]
fn the_end_of_a_login_takes_an_identitys_passphrase_with_it() {
    let mut world = World::new(POLICY);
    world.home.ok(&["init", "--name", "bob", "--custody", "human"]);
    world.home.unset_env("SOVR_PASSPHRASE");
    let mut browser = logged_in(&world);
    let asks =
        |browser: &Browser| browser.client.get("/agents/bob/wallets").text.contains("/do/unlock");
    let passphrase = sovr_testkit::PASSPHRASE.replace(' ', "+");
    assert_eq!(browser.act("unlock", &format!("agent=bob&passphrase={passphrase}")).status, 303);
    assert!(!asks(&browser));

    world.home.ok(&["console", "logout", "--all"]);
    browser.link = browser.console.new_link();
    assert_eq!(browser.log_in(""), 200);
    assert!(asks(&browser));
}

#[test]
fn a_login_lapses_after_a_week() {
    let world = World::new(POLICY);
    let browser = logged_in(&world);
    world.home.shift_clocks(7 * 86_400_000, 0);
    assert_eq!(browser.client.get("/").status, 401);
    assert!(ids(&world).is_empty());
}

fn logged_in(world: &World) -> Browser {
    let mut browser = Browser::open(world, &[]);
    browser.client = browser.client.header("user-agent", IPHONE);
    assert_eq!(browser.log_in(OWNER_PASSPHRASE), 200);
    browser
}

/// Oldest first.
fn ids(world: &World) -> Vec<String> {
    let listed = world.home.json(&["console", "logins"]);
    listed["logins"].as_array().unwrap().iter().map(|it| text(&it["id"]).to_owned()).collect()
}
