//! The known programs that run code, and which of their arguments they may run.

use std::path::Path;

/// They run a script that is named first, and pass it the other arguments.
const INTERPRETERS: &str = "ash bash csh dash elixir expect fish groovy java julia ksh lua luajit \
    mksh node nodejs nu osascript perl php pypy python rscript ruby sh tclsh tcsh ts-node tsx zsh";
/// Any argument may be code, a program to start, or a statement that reaches a shell.
const RUNS_ANY_ARGUMENT: &str = "ansible ansible-playbook ant at awk bazel bunx busybox bwrap \
    chroot chrt clickhouse-client cmake cqlsh dc doas duckdb ed emacs env erl ex fd find flock gawk \
    gdb gojq gradle gradlew guile ionice irb jaq jq just lldb ltrace make mariadb mawk mongo mongosh \
    mvn mycli mysql nawk nice ninja nohup npx nsenter nvim parallel pgcli powershell psql pwsh \
    pytest r rake redis-cli runuser screen script sed setsid snowsql sqlcmd sqlite sqlplus ssh \
    sshpass stdbuf strace su sudo systemd-run taskset time timeout tmux tox unshare usql uvx vi vim \
    watch xargs yq";
/// Programs, and those of their subcommands that run or install code.
const WITH_SUBCOMMANDS: [(&str, &str); 4] = [
    ("gh", "alias config extension ssh"),
    ("aws az fly gcloud heroku kubectl", "debug exec execute-command run send-command ssh"),
    ("git", "bisect config filter-branch foreach rebase"),
    (
        "bun bundle cargo composer conda deno docker docker-compose dotnet go mix npm pip pipx pnpm \
         podman poetry rails terraform uv yarn",
        "add create dlx eval exec i init install run run-script runner x",
    ),
];
/// The clients of a service read no code from a project's files.
const SERVICE_CLIENTS: &str = "aws az fly gcloud gh heroku kubectl";

#[derive(Clone, Copy)]
enum Kind {
    Interpreter,
    RunsAnyArgument,
    WithSubcommands { running: &'static str },
}

pub(super) fn runs_code(program: &Path) -> bool {
    identify(program).is_some_and(|(_, name)| !is_among(SERVICE_CLIENTS, &name))
}

/// Whether the program may run the argument that follows `earlier`. Where that is unclear, it may.
pub(super) fn runs_argument(program: &Path, earlier: &[String]) -> bool {
    let is_option = |arg: &str| arg.starts_with(['-', '+']);
    // An argument after an option may be that option's value.
    let is_operand = |place: usize| {
        let may_take_value = |arg: &String| is_option(arg) && !arg.contains('=');
        !is_option(&earlier[place]) && !earlier[..place].last().is_some_and(may_take_value)
    };
    let has_operand = (0..earlier.len()).any(is_operand);
    let by_program = match identify(program) {
        Some((Kind::Interpreter, _)) => earlier.first().is_none_or(|first| is_option(first)),
        // A key's file, as `mount_secret` makes one.
        Some((_, name)) if name == "ssh" => {
            has_operand || earlier.last().is_none_or(|it| it != "-i")
        }
        Some((Kind::RunsAnyArgument, _)) => true,
        Some((Kind::WithSubcommands { running }, _)) => {
            !has_operand || earlier.iter().any(|arg| is_among(running, arg))
        }
        None => false,
    };
    // Another program may start one of them, as in `dotenv -- sh -c {line}`.
    by_program
        || earlier.windows(2).any(|pair| {
            matches!(
                named(Path::new(&pair[0])),
                Some((Kind::Interpreter | Kind::RunsAnyArgument, _))
            ) && ["-c", "-e", "-lc", "-ec", "--eval", "--command"].contains(&pair[1].as_str())
        })
}

/// By its name or, for a link, its target's. BusyBox goes by the name that it is called by.
fn identify(program: &Path) -> Option<(Kind, String)> {
    named(program).or_else(|| named(&program.canonicalize().ok()?).filter(|it| it.1 != "busybox"))
}

/// Under any version number.
fn named(program: &Path) -> Option<(Kind, String)> {
    let name = program.file_name()?.to_string_lossy().to_lowercase();
    let name = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.' || c == '-');
    let with_subcommands =
        WITH_SUBCOMMANDS.map(|(list, running)| (Kind::WithSubcommands { running }, list));
    [(Kind::Interpreter, INTERPRETERS), (Kind::RunsAnyArgument, RUNS_ANY_ARGUMENT)]
        .into_iter()
        .chain(with_subcommands)
        .find(|(_, list)| is_among(list, name))
        .map(|(kind, _)| (kind, name.to_owned()))
}

fn is_among(list: &str, word: &str) -> bool {
    list.split(' ').any(|known| known == word)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::command_rule::tests::stored;

    /// Words are split at spaces, and `_` is a space within one.
    fn is_shell(line: &str, pattern: Option<&str>) -> bool {
        let words = Vec::from_iter(line.split(' ').map(|word| word.replace('_', " ")));
        let args = Vec::from_iter(words[1..].iter().map(String::as_str));
        let mut rule = stored(&format!("/nowhere/{}", words[0]), &args);
        rule.patterns.extend(pattern.map(|pattern| ("a".to_owned(), pattern.to_owned())));
        rule.shell_slot().is_some()
    }

    #[test]
    fn a_free_slot_is_a_shell_where_the_program_may_run_it() {
        let shells = "psql -c {a}, psql --command={a}, sh -c {a}, bash -c echo_{a}, sh {a}, \
            python3.13 -c {a}, node -e {a}, env {a}, xargs {a}, ssh host {a}, ssh host sed -i {a}, \
            sqlite3 app.db {a}, awk {a} log, find . -exec {a} ;, git {a}, git -C web {a}, \
            npm run {a}, kubectl exec web -- {a}, dotenv -- sh -c {a}";
        for line in shells.split(", ") {
            assert!(is_shell(line, None) && is_shell(line, Some(".+")), "{line}");
            assert!(
                !is_shell(line, Some(r"\d+")) && !is_shell(line, Some("up|show all")),
                "{line}"
            );
        }
        let others = "gh run view {a}, gh issue create --title {a}, git add {a}, \
            sh deploy.sh {a}, python3 tool.py --id {a}, \
            ssh -i {a} deploy@example.com uptime, psql -c select_1, cat {a}";
        for line in others.split(", ") {
            assert!(!is_shell(line, None), "{line}");
        }
        assert!(is_shell("sh -c {a}", Some(r"\w+")) && is_shell("sh -c echo_{a}", Some(r"[\w ]+")));
        assert!(!is_shell("psql -c table_{a}", Some(r"\w+")));
    }

    #[test]
    fn knows_an_interpreter_by_any_version_or_link() {
        let folder = tempfile::tempdir().unwrap();
        let link = folder.path().join("deploy");
        std::os::unix::fs::symlink("/bin/sh", &link).unwrap();
        assert!(runs_code(&link) && runs_code(Path::new("/nowhere/python3.13")));
        assert!(runs_code(Path::new("/nowhere/jq")));
        assert!(!runs_code(Path::new("/nowhere/gh")));
    }
}
