use std::fs;
use std::os::unix::fs::symlink;

use super::*;

struct World {
    _scratch: tempfile::TempDir,
    home: PathBuf,
    tree: Tree,
}

fn world() -> World {
    let scratch = tempfile::tempdir().unwrap();
    let home = scratch.path().canonicalize().unwrap().join("user");
    for folder in [".ssh", ".sovr-mcp/identities", "project/.git/hooks", "tools/bin"] {
        fs::create_dir_all(home.join(folder)).unwrap();
    }
    let mut tree = Tree::new(&home, &[home.join(".sovr-mcp")]).unwrap();
    tree.open(&home.join("project"), Mount::Write).unwrap();
    World { _scratch: scratch, home, tree }
}

#[test]
fn nothing_that_holds_the_home_or_overlaps_sovrs_is_opened() {
    let World { _scratch, home, mut tree } = world();
    symlink(home.join(".sovr-mcp"), home.join("alias")).unwrap();
    for path in ["", "..", "/", ".sovr-mcp", ".sovr-mcp/identities", "alias", "/proc/1", "none"] {
        assert!(tree.open(&home.join(path), Mount::Read).is_err(), "{path}");
        tree.offer(&home.join(path));
    }
    assert!(!tree.shows(&home.join(".sovr-mcp/identities")));
}

#[test]
fn a_link_planted_in_the_project_shows_nothing_more() {
    let World { _scratch, home, mut tree } = world();
    let planted = home.join("project/.claude");
    symlink("../.ssh", &planted).unwrap();
    tree.protect(&planted);
    tree.offer(&planted);
    assert!(tree.open(&planted, Mount::Read).is_err());
    assert!(!tree.shows(&home.join(".ssh")));
}

#[test]
fn the_way_to_a_protected_folder_cannot_be_renamed() {
    let World { _scratch, home, mut tree } = world();
    tree.protect(&home.join("project/.git/hooks"));
    let project = home.join("project");
    let inside =
        tree.mounts().filter_map(|(path, it)| Some((path.strip_prefix(&project).ok()?, it)));
    let expected = [("", &Mount::Write), (".git", &Mount::Write), (".git/hooks", &Mount::Read)];
    assert_eq!(Vec::from_iter(inside), expected.map(|(path, it)| (Path::new(path), it)));
}

#[test]
fn a_program_is_replaceable_if_any_link_to_it_is_in_the_project() {
    let World { _scratch, home, tree } = world();
    fs::write(home.join("tools/bin/tool"), "").unwrap();
    symlink("../tools/bin/tool", home.join("project/tool")).unwrap();
    symlink("../../project/tool", home.join("tools/bin/alias")).unwrap();
    assert!(!tree.can_replace(&home.join("tools/bin/tool")));
    assert!(tree.can_replace(&home.join("tools/bin/alias")));
}
