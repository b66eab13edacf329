//! Which files a jail can read and write.

use std::fs;
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixListener;

use crate::support::assert_mentions;
use crate::support::jail::{home_of_alice, ok, plant, run};

#[test]
#[ignore = "needs bubblewrap"]
fn the_project_is_writable_and_the_rest_of_the_home_is_absent() {
    let home = home_of_alice();
    plant(&home, ".ssh/id", "a key");
    plant(&home, "project/given", "given");
    let script = "cat given > made
        refused ls ~/.ssh
        refused ls ~/home
        refused touch /usr/sovr-test-file
        refused touch /run/sovr-jail/sockets/planted
        touch ~/beside";
    ok(&home, &[], script);
    assert_eq!(fs::read_to_string(home.scratch("project/made")).unwrap(), "given");
    assert!(!home.scratch("beside").exists());
}

#[test]
#[ignore = "needs bubblewrap"]
fn settings_that_run_outside_cannot_be_changed_or_moved_aside() {
    let home = home_of_alice();
    let names = [".mcp.json", ".envrc", ".claude/settings.json", ".vscode/tasks.json"];
    let files = names.map(|name| plant(&home, &format!("project/{name}"), "as it was"));
    let script = r#"for file in .mcp.json .envrc .claude/settings.json .vscode/tasks.json; do
            cat $file
            refused cp /etc/passwd $file
            refused rm -f $file
            refused mv "${file%/*}" aside
        done
        refused touch .claude/settings.local.json"#;
    ok(&home, &[], script);
    assert_eq!(files.map(|file| fs::read_to_string(file).unwrap()), ["as it was"; 4]);
}

#[test]
#[ignore = "needs bubblewrap"]
fn links_that_one_run_plants_show_the_next_nothing() {
    let home = home_of_alice();
    plant(&home, "private/key", "a key");
    let plant_links = "ln -s ~/private .vscode; ln -s ~/private/key .envrc; ln -s ~/home .claude
        ln -s ~/private data
        mv ~/.config ~/aside; ln -s /oldroot$HOME/private ~/.config";
    ok(&home, &[], plant_links);

    // The jail shows this file, so bubblewrap has to make a place for it under `.config`.
    plant(&home, ".config/git/ignore", "*.tmp");
    let script = "cat ~/.config/git/ignore
        refused cat .vscode/key; refused cat .envrc; refused ls .claude/identities";
    ok(&home, &[], script);
    assert_eq!(fs::read_dir(home.scratch("private")).unwrap().count(), 1);
    for flag in ["--allow", "--allow-read"] {
        assert_mentions(
            &run(&home, &[flag, "data"], ":").stderr,
            "a link that the agent can change",
        );
    }
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_socket_in_the_project_cannot_be_dialled_unless_the_owner_names_it() {
    let home = home_of_alice();
    let path = plant(&home, "project/var/readme", "").with_file_name("daemon.sock");
    let _listener = UnixListener::bind(path).unwrap();
    let dial = "perl -MIO::Socket::UNIX -e 'IO::Socket::UNIX->new(q(var/daemon.sock)) or exit 1'";
    ok(&home, &[], &format!("refused {dial}"));
    ok(&home, &["--allow", "var/daemon.sock"], dial);
}

#[test]
#[ignore = "needs bubblewrap"]
fn what_the_owner_allows_lasts_for_one_run_unless_it_is_saved() {
    let home = home_of_alice();
    plant(&home, "data/file", "data");
    plant(&home, "manual/file", "manual");
    let flags = ["--allow", "../data", "--allow-read=~/manual"];
    let open = "cp ~/manual/file ~/data/file; refused touch ~/manual/file";
    let closed = "refused cat ~/data/file; refused cat ~/manual/file";

    ok(&home, &flags, open);
    assert_eq!(fs::read_to_string(home.scratch("data/file")).unwrap(), "manual");
    ok(&home, &[], closed);
    ok(&home, &[&flags[..], &["--save"]].concat(), ":");
    assert_mentions(&run(&home, &[], ":").stderr, "Saved for this project: --allow");
    ok(&home, &[], open);
    ok(&home, &["--forget"], closed);
    ok(&home, &[], closed);
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_saved_path_that_has_become_a_link_is_refused() {
    let home = home_of_alice();
    plant(&home, "other/data/file", "data");
    plant(&home, "private/file", "a key");
    ok(&home, &["--allow", "~/other/data", "--save"], ":");
    // As the agent of that other project could.
    fs::remove_dir_all(home.scratch("other/data")).unwrap();
    symlink(home.scratch("private"), home.scratch("other/data")).unwrap();
    let ran = run(&home, &[], "cat ~/other/data/file");
    assert_eq!((ran.code, ran.stdout.as_str()), (Some(1), ""));
    assert_mentions(&ran.stderr, "link");
}
