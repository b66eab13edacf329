//! git works in a jail, and what git would run outside stays as it was or is reported.

use sovr_testkit::{Ran, TestHome};

use crate::support::assert_mentions;
use crate::support::jail::{home_of_alice, in_project, jailed, ok, plant, run};

const COMMIT: &str = "echo text > file && git add file && git commit -qm 'From the jail'";

/// The project is a repository with one commit.
fn with_repository() -> TestHome {
    let home = home_of_alice();
    plant(&home, ".gitconfig", "[user]\nname = Owner\nemail = owner@example.com\n");
    outside(&home, "git init -q && mkdir -p .git/hooks && git commit -qm First --allow-empty");
    home
}

#[track_caller]
fn outside(home: &TestHome, script: &str) -> String {
    let ran = Ran::of(in_project(home, "/bin/sh").args(["-c", script]), "");
    assert_eq!(ran.code, Some(0), "{ran:?}");
    ran.stdout
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_commit_works_and_hooks_and_config_cannot_be_changed_or_moved_aside() {
    let home = with_repository();
    let script = "refused touch .git/hooks/pre-commit
        refused git config core.pager planted
        refused mv .git/hooks .git/aside
        refused mv .git aside";
    ok(&home, &[], script);
    let ran = run(&home, &[], COMMIT);
    assert_eq!((ran.code, ran.stderr.as_str()), (Some(0), ""));
    assert_eq!(outside(&home, "git log -1 --format='%an %s'"), "Owner From the jail\n");
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_linked_worktree_can_commit_and_sees_no_other_checkout() {
    let home = with_repository();
    outside(&home, "touch untracked && git worktree add -q ../side");
    let script = format!(
        "{COMMIT} && ! ls ../project/untracked && ! touch ../project/.git/hooks/pre-commit .git"
    );
    let ran = Ran::of(jailed(&home, &[], &script).current_dir(home.scratch("side")), "");
    assert_eq!(ran.code, Some(0), "{ran:?}");
    assert_eq!(
        outside(&home, "git log -1 --format=%s side; ls .git/hooks/pre-commit || :"),
        "From the jail\n"
    );
}

#[test]
#[ignore = "needs bubblewrap"]
fn the_end_of_a_run_names_the_changed_files_that_would_run_outside() {
    let home = with_repository();
    let script = "git config core.pager planted; git init -q nested; mkdir .claude
        touch -t 200001010000 .envrc .claude/settings.json ordinary.rs; exit 3";
    let ran = run(&home, &["--allow-git-config"], script);
    let report = ran.stderr.split_once("can run outside the jail").unwrap().1;
    for name in [".git/config", "nested/.git/config", ".envrc", ".claude/settings.json"] {
        assert_mentions(&report, &format!("project/{name}\n"));
    }
    assert_eq!((ran.code, report.contains("ordinary.rs")), (Some(3), false));
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_report_that_nobody_could_read_comes_with_the_next_run() {
    let home = with_repository();
    let mut unread = jailed(&home, &[], "cat; touch .mcp.json").spawn().unwrap();
    drop(unread.stderr.take());
    assert!(unread.wait().unwrap().success());
    assert_mentions(&run(&home, &[], "true").stderr, "project/.mcp.json");
    assert_eq!(run(&home, &[], "true").stderr, "");
}

#[test]
#[ignore = "needs bubblewrap"]
fn the_report_names_a_repository_that_was_moved_and_hooks_that_lie_elsewhere() {
    let home = with_repository();
    outside(
        &home,
        "git config core.hooksPath scripts && mkdir scripts && git init -q fixtures/one",
    );
    let ran = run(&home, &[], "mv fixtures/one moved; echo planted > scripts/pre-commit");
    for name in ["project/moved", "project/scripts/pre-commit"] {
        assert_mentions(&ran.stderr, name);
    }
}
