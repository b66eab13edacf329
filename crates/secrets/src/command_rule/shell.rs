//! The known programs that run code, and which of their arguments they may run.

use std::path::Path;

/// Programs that run the script in their first argument, and pass it the others.
const INTERPRETERS: &str = "ash bash csh dash elixir expect fish groovy java julia ksh lua luajit \
    mksh node nodejs nu osascript perl php pypy python rscript ruby sh tclsh tcsh ts-node tsx zsh";
/// Programs for which any argument may be code, a program to start, or a way to a shell.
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
    (
        "aws az fly gcloud heroku kubectl",
        "console debug exec execute-command pg:psql ps:exec psql redis:cli run run:detached run:inside \
         send-command ssh",
    ),
    ("git", "bisect config difftool filter-branch foreach mergetool rebase"),
    (
        "bun bundle cargo composer conda deno docker docker-compose dotnet go mix npm pip pipx pnpm \
         podman poetry rails terraform uv yarn",
        "add console create dbconsole dlx eval exec i init install run run-script runner workspaces x",
    ),
];
/// Options of those programs whose value is a command, under any subcommand.
const RUNNING_OPTIONS: &str = "--command --entrypoint --exec --extcmd --receive-pack --upload-pack";
/// Options whose value only names something, and which may come before the subcommand.
const NAMING_OPTIONS: &str = "--app --context --filter --namespace --output --profile --project \
    --project-name --region --repo --subscription --workspace --zone";
/// Like [`NAMING_OPTIONS`], but only for [`SERVICE_CLIENTS`].
const SHORT_NAMING_OPTIONS: &str = "-R -a -n -o";
const SHELLS: &str = "ash bash dash ksh mksh sh zsh";
/// Command-line clients of online services, which read no code from a project's files.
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

/// Whether the program could run a slot's value as code. `earlier` are the arguments before the
/// slot's, and `start` is the fixed text before the slot in its own. In doubt, the answer is yes.
pub(super) fn runs_argument(program: &Path, earlier: &[String], start: &str) -> bool {
    let by_program = match identify(program) {
        Some((Kind::Interpreter, name)) => !has_script(&name, earlier),
        // `ssh -i {slot}` only names a key file, such as one from `mount_secret`.
        Some((_, name)) if name == "ssh" => {
            has_operand(earlier) || earlier.last().is_none_or(|it| it != "-i")
        }
        Some((Kind::RunsAnyArgument, _)) => true,
        Some((Kind::WithSubcommands { running }, name)) => {
            subcommand_runs(&name, running, earlier, start)
        }
        None => false,
    };
    // Another program may start one of them, as in `dotenv -- sh -c {line}`.
    by_program
        || earlier.windows(2).any(|pair| {
            matches!(
                identify_by_name(Path::new(&pair[0])),
                Some((Kind::Interpreter | Kind::RunsAnyArgument, _))
            ) && ["-c", "-e", "-lc", "-ec", "--eval", "--command"].contains(&pair[1].as_str())
        })
}

/// Whether a script is named, after nothing but options that are known to take no code.
fn has_script(interpreter: &str, args: &[String]) -> bool {
    let mut args = args.iter().map(String::as_str);
    while let Some(arg) = args.next() {
        if !is_option(arg) {
            return true;
        }
        let is_made_of = |letters: &str| arg[1..].chars().all(|letter| letters.contains(letter));
        let (is_known, takes_value) = match interpreter {
            _ if arg.len() == 1 => (false, false),
            shell if is_among(SHELLS, shell) => (is_made_of("aefluvxo"), arg.ends_with('o')),
            "python" | "pypy" => (is_made_of("BEIOPSbqsu"), false),
            "perl" | "ruby" => (is_made_of("TWw"), false),
            "java" if is_among("-cp -classpath --class-path", arg) => (true, true),
            "java" => (arg == "-jar" || arg.starts_with("-D") || arg.starts_with("-X"), false),
            "node" | "nodejs" => {
                let known = "--enable-source-maps --no-deprecation --no-warnings";
                (is_among(known, arg) || arg.starts_with("--max-old-space-size="), false)
            }
            _ => (false, false),
        };
        if !is_known || (takes_value && args.next().is_none()) {
            return false;
        }
    }
    false
}

fn subcommand_runs(name: &str, running: &str, earlier: &[String], start: &str) -> bool {
    let earlier = match earlier {
        [first, _, rest @ ..] if name == "yarn" && first == "workspace" => rest,
        all => all,
    };
    // The option whose value the slot may be.
    let option = match is_option(start) {
        true => start.split('=').next(),
        false => earlier.last().map(String::as_str),
    };
    let option = option.unwrap_or_default();
    let is_naming = is_among(NAMING_OPTIONS, option)
        || (is_among(SERVICE_CLIENTS, name) && is_among(SHORT_NAMING_OPTIONS, option));
    let is_clone = name == "git" && earlier.iter().any(|arg| arg == "clone");
    earlier.iter().any(|arg| is_among(running, arg))
        || is_among(RUNNING_OPTIONS, option)
        || (is_clone && is_among("-c -u --config", option))
        || !(has_operand(earlier) || is_naming)
}

/// An argument after an option does not count, since it may be that option's value.
fn has_operand(args: &[String]) -> bool {
    let may_take_value = |arg: &String| is_option(arg) && !arg.contains('=');
    (0..args.len())
        .any(|place| !is_option(&args[place]) && !args[..place].last().is_some_and(may_take_value))
}

fn is_option(arg: &str) -> bool {
    arg.starts_with(['-', '+'])
}

/// Recognises a program by its name or, for a link, by its target's. A link to BusyBox behaves as
/// the program that the link is named after, so there the target does not count.
fn identify(program: &Path) -> Option<(Kind, String)> {
    identify_by_name(program)
        .or_else(|| identify_by_name(&program.canonicalize().ok()?).filter(|it| it.1 != "busybox"))
}

/// Ignores a version number at the end, as in `python3.12`.
fn identify_by_name(program: &Path) -> Option<(Kind, String)> {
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
            npm run {a}, kubectl exec web -- {a}, dotenv -- sh -c {a}, heroku pg:psql -c {a}, \
            heroku redis:cli {a}, fly console -C {a}, yarn workspace web {a}, rails dbconsole {a}, \
            git fetch --upload-pack={a}, git push --receive-pack {a}, git archive --exec={a}, \
            git difftool -x {a}, git clone -u {a} url, git -c core.pager={a} log, \
            kubectl -n web {a}, kubectl --kubeconfig {a} get pods, bash -ec {a}, bash -e {a}, \
            bash -eo pipefail {a}, python3 -uc pass {a}, java -jar {a}, perl -we 1 {a}";
        for line in shells.split(", ") {
            assert!(is_shell(line, None) && is_shell(line, Some(".+")), "{line}");
            assert!(
                !is_shell(line, Some(r"\d+")) && !is_shell(line, Some("up|show all")),
                "{line}"
            );
        }
        let others = "gh run view {a}, gh issue create --title {a}, git add {a}, \
            sh deploy.sh {a}, python3 tool.py --id {a}, \
            ssh -i {a} deploy@example.com uptime, psql -c select_1, cat {a}, \
            kubectl -n {a} get pods, aws --region {a} s3 ls, aws --region={a} s3 ls, \
            java -Xmx1g -jar app.jar {a}, python3 -u tool.py {a}, bash -e deploy.sh {a}, \
            bash -euo pipefail deploy.sh {a}, yarn workspace {a} build, git push -u {a}";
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
