//! A jail as a profile of `sandbox-exec`, for macOS. It has never been run.
//!
//! macOS has no mounts or network of one's own: the profile denies what the tree lacks, and every
//! path and port is the machine's.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

use crate::jail::{Folders, Launch};
use crate::tree::{Mount, Tree};

pub(crate) const PROGRAM: &str = "/usr/bin/sandbox-exec";
/// No rule opens the keychain, LaunchServices or Apple Events. Other `sysctl` names would show other
/// processes' environments.
const BASE: &str = r#"(version 1)
(deny default)
(allow process-exec process-fork pseudo-tty ipc-posix-sem file-read-metadata)
(allow signal process-info* (target same-sandbox))
(allow sysctl-read (sysctl-name-prefix "hw.") (sysctl-name-prefix "machdep.cpu.")
  (sysctl-name-prefix "kern.os") (sysctl-name "kern.version" "kern.hostname" "kern.argmax"
  "kern.maxfilesperproc" "kern.usrstack64" "kern.boottime" "vm.loadavg"))
(allow mach-lookup (global-name "com.apple.trustd.agent" "com.apple.system.opendirectoryd.libinfo"
  "com.apple.system.logger" "com.apple.system.notification_center"))
(allow file-read* (literal "/" "/dev/random" "/dev/urandom") (subpath "/System/Cryptexes"
  "/System/Volumes/Preboot/Cryptexes" "/private/var/db/timezone" "/private/var/select"))
(allow file-read* file-write* file-ioctl (literal "/dev/null" "/dev/zero" "/dev/tty" "/dev/ptmx")
  (subpath "/dev/fd"))
(allow file-ioctl (regex #"^/dev/ttys[0-9]+$"))
(allow file-read* file-write* (require-all (regex #"^/dev/ttys[0-9]+$")
  (extension "com.apple.sandbox.pty")))
"#;

/// The launch lacks only the arguments of `sovr`. Of two rules, the later one holds.
pub(crate) fn launch(tree: &Tree, folders: &Folders, dialled: &[u16], bound: &[u16]) -> Launch {
    let (mut command, mut profile, mut count) = (Command::new(PROGRAM), BASE.to_owned(), 0);
    // As parameters, so that no name is read as part of the profile.
    let mut rule = |rules: &[&str], path: &Path| {
        count += 1;
        let mut parameter = OsString::from(format!("P{count}="));
        parameter.push(path);
        command.arg("-D").arg(parameter);
        profile.extend(rules.iter().map(|it| format!("({it} (subpath (param \"P{count}\")))\n")));
    };
    let [read, write] =
        [&["allow file-read*", "deny file-write*"], &["allow file-read*", "allow file-write*"]];
    for (path, mount) in tree.mounts() {
        match mount {
            Mount::Read => rule(read, path),
            Mount::Write => rule(write, path),
            Mount::Empty | Mount::Masked | Mount::StandIn(_) => {
                rule(&["deny file-read-data file-write*"], path)
            }
            Mount::Link(_) => {}
        }
    }
    folders.home.into_iter().for_each(|home| rule(write, home));
    [folders.program].into_iter().chain(folders.purchases).for_each(|path| rule(read, path));
    rule(&["allow file-read*", "allow network-outbound"], folders.sockets);
    for port in dialled.iter().chain(bound) {
        profile += &format!("(allow network-outbound (remote ip \"localhost:{port}\"))\n");
    }
    for port in bound {
        profile +=
            &format!("(allow network-bind network-inbound (local ip \"localhost:{port}\"))\n");
    }
    command.arg("-p").arg(profile).arg(folders.program).current_dir(folders.directory);
    command.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_path_is_part_of_the_profile() {
        let scratch = tempfile::tempdir().unwrap();
        let project = scratch.path().join("\") (allow default");
        std::fs::create_dir(&project).unwrap();
        let mut tree = Tree::new(scratch.path(), &[]).unwrap();
        tree.open(&project, Mount::Write).unwrap();
        let path = project.as_path();
        let folders =
            Folders { sockets: path, program: path, directory: path, home: None, purchases: None };
        let launch = launch(&tree, &folders, &[5432], &[]);
        let profile = launch.command.get_args().skip_while(|word| *word != "-p").nth(1).unwrap();
        let profile = profile.to_str().unwrap();
        assert!(profile.contains("localhost:5432") && !profile.contains("allow default"));
    }
}
