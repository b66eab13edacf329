//! `sovr exec`.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

use clap::Args;
use sovr_core::text::{printable, quoted};
use sovr_core::{Code, Error, Result};
use sovr_holder::run::Target;
use sovr_holder::withhold_passphrases;
use sovr_owner::secrets::exec::{Environment, environment};

use super::secret::open_as_owner;
use crate::output::note;
use crate::{Context, notices};

#[derive(Args)]
#[command(after_help = "This is for you, not for an agent, as in: sovr exec -- npm run dev")]
pub struct Exec {
    /// Whose secrets it gets [default: default]
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,
    /// Give real values even to code that an agent under `sovr run` could have written
    #[arg(long)]
    reveal: bool,
    /// The program to run, and its arguments
    #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Exec {
    /// The command takes the place of this process.
    pub fn run(self, context: &Context) -> Result<()> {
        let target = Target::find(self.command)?;
        if let Some(folder) = target.agents_folder(&context.home)?.filter(|_| !self.reveal) {
            let folder = printable(&folder.to_string_lossy(), 500);
            return Err(Error::new(
                Code::PolicyDenied,
                format!(
                    "`sovr run` has been used in {folder}, so an agent may have written the code that would get your secrets."
                ),
                format!(
                    "Use `{}`, which gives it placeholders. If you have read the code, add --reveal.",
                    context.command("run -- COMMAND")
                ),
            ));
        }
        let program = target.program.to_string_lossy();
        let Environment { variables, left_out } = environment(
            &open_as_owner(context)?,
            self.profile.as_deref(),
            &printable(&program, 500),
        )?;
        if !left_out.is_empty() {
            note(format_args!(
                "sovr: No variable can or may hold these, which are left out: {}.",
                left_out.join(", ")
            ));
        }
        notices::finish();
        let mut command = Command::new(&target.program);
        withhold_passphrases(&mut command);
        let cause = command
            .args(&target.args)
            .envs(variables.iter().map(|(name, it)| (name, it.as_str())))
            .exec();
        Err(Error::unavailable(
            format!("Cannot start {}: {cause}.", quoted(&program)),
            "Check that it runs by itself.",
        ))
    }
}
