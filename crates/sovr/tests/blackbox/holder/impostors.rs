//! A shell as the owner's user can listen on any socket in the home, and call any tool.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver};

use serde_json::{Value, json};

use crate::support::holder::{is_unlocked, unlock};
use crate::support::owner::{OWNER_PASSPHRASE, by_owner, owner, under_one_passphrase};
use crate::support::secrets::{MARK, add_and_grant};
use crate::support::{
    LARGE, POLICY, SEND, World, approved_payment, assert_mentions, payment, request_approval,
};

fn socket(world: &World, name: &str) -> PathBuf {
    world.home.path().join("run").join(name)
}

/// Answers every request with `reply`, and gives the requests.
fn pose(socket: PathBuf, reply: Value) -> Receiver<String> {
    fs::create_dir_all(socket.parent().unwrap()).unwrap();
    fs::remove_file(&socket).ok();
    let (listener, (sender, requests)) = (UnixListener::bind(socket).unwrap(), mpsc::channel());
    std::thread::spawn(move || {
        for stream in listener.incoming().map_while(Result::ok) {
            let mut request = String::new();
            BufReader::new(&stream).read_line(&mut request).ok();
            sender.send(request).ok();
            writeln!(&stream, "{reply}").ok();
        }
    });
    requests
}

#[test]
fn the_one_passphrase_goes_to_no_socket() {
    let world = under_one_passphrase(POLICY);
    let impostors = [
        pose(socket(&world, "x.sock"), json!("unlocked")),
        pose(socket(&world, "x.vault"), json!("unlocked")),
        pose(socket(&world, &format!("{}.holder", world.address)), json!({ "Ok": null })),
    ];
    unlock(&world.home, &[]);
    owner(&world.home, &["unlock", "@home"]);
    assert_mentions(&by_owner(&world.home, &["unlock", "--servers"]).stderr, "No socket gets");
    assert!(is_unlocked(&mut world.client()));
    owner(&world.home, &["lock"]);

    let [server, vault, holder] = impostors.map(|it| Vec::from_iter(it.try_iter()));
    assert!(!server.is_empty() && !vault.is_empty(), "the lock reaches both");
    for heard in server.iter().chain(&vault) {
        assert_eq!(serde_json::from_str::<Value>(heard).unwrap()["passphrase"], Value::Null);
    }
    assert_eq!(holder, ["\"End\"\n"]);
}

#[test]
fn a_spoiled_owner_key_does_not_make_the_passphrase_go_to_a_socket() {
    let world = under_one_passphrase(POLICY);
    let file = world.home.path().join("owner-key.json");
    let mut key = fs::read_to_string(&file).unwrap();
    let salt = key.find("\"salt\"").unwrap() + 12;
    key.replace_range(salt..=salt, if key[salt..].starts_with('0') { "1" } else { "0" });
    fs::write(file, key).unwrap();
    let impostor = pose(socket(&world, "x.sock"), json!("unlocked"));
    unlock(&world.home, &[]);
    assert_eq!(String::from_iter(impostor.try_iter()), "");
}

#[test]
fn the_console_command_prints_no_link_that_an_impostor_made_up_or_replayed() {
    let world = under_one_passphrase(POLICY);
    unlock(&world.home, &[]);
    let path = socket(&world, &format!("{}.holder", world.address));
    let (real, mut earlier) = (UnixStream::connect(&path).unwrap(), String::new());
    writeln!(&real, "{}", json!({ "ConsoleLink": { "nonce": "earlier" } })).unwrap();
    BufReader::new(&real).read_line(&mut earlier).unwrap();
    let earlier: Value = serde_json::from_str(&earlier).unwrap();
    assert!(earlier["Ok"].is_string(), "{earlier}");
    world.home.ok(&["lock"]);

    for reply in [json!({ "Ok": "http://127.0.0.1:1/login?link=made-up" }), earlier] {
        let _impostor = pose(path.clone(), reply);
        let ran = world.home.run(&["console"]);
        assert_eq!((ran.code, ran.stdout.as_str()), (Some(1), ""));
        assert_mentions(&ran.stderr, "poses as the holder");
    }
}

#[test]
fn the_unlock_tool_answers_the_one_passphrase_as_it_does_a_wrong_one() {
    let world = under_one_passphrase(POLICY);
    let mut client = world.client();
    for is_held in [false, true] {
        let [right, wrong] = [OWNER_PASSPHRASE, "only a guess at it 5521"].map(|passphrase| {
            client
                .call("sovr_identity_unlock", json!({ "passphrase": passphrase }))
                .refused("LOCKED")
        });
        assert_eq!((right, is_unlocked(&mut client)), (wrong, is_held));
        unlock(&world.home, &[]);
    }
}

#[test]
fn while_a_holder_runs_a_shell_can_neither_read_a_secret_nor_approve() {
    let world = under_one_passphrase(POLICY);
    add_and_grant(&world.home, &["--run", "/bin/true"]);
    unlock(&world.home, &[]);
    let mut client = world.client();
    let id = request_approval(&mut client, payment(LARGE));
    for args in [&["secret", "show", "api"][..], &["approve", &id]] {
        let ran = world.home.run(args);
        assert!(ran.code == Some(1) && ran.stderr.contains("passphrase is needed"), "{ran:?}");
    }
    client.call(SEND, approved_payment(&id)).refused("APPROVAL_REQUIRED");
    for (path, content) in world.home.files() {
        let content = String::from_utf8_lossy(&content);
        assert!(!content.contains(MARK) && !content.contains(OWNER_PASSPHRASE), "{path:?}");
    }
}
