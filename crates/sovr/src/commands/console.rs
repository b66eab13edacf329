//! `sovr console`.

use std::io::{self, IsTerminal};
use std::net::SocketAddr;

use clap::{Args, Subcommand};
use serde_json::json;
use sovr_core::{Id, Result, format_time};
use sovr_home::consoles::USUAL_ADDRESS;
use sovr_owner::console;
use sovr_owner::logins;

use crate::output::{Output, Page, count, note};
use crate::{Context, block_on};

#[derive(Args)]
pub struct Console {
    /// A loopback address and port; port 0 takes a free one [default: the holder's, else 127.0.0.1:8484]
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
    /// The https address of your proxy in front of it
    #[arg(long, value_name = "URL")]
    url: Option<String>,
    #[command(subcommand)]
    command: Option<LoginCommand>,
}

#[derive(Subcommand)]
enum LoginCommand {
    /// List who is logged in to the consoles that run on this home
    Logins,
    /// End a login, or all of them; this needs no passphrase
    Logout {
        /// The login's id, as `sovr console logins` shows it
        #[arg(value_name = "LOGIN", required_unless_present = "all", conflicts_with = "all")]
        id: Option<Id>,
        /// End every login, and every link that has not been used
        #[arg(long)]
        all: bool,
    },
}

impl Console {
    pub fn run(self, context: &Context) -> Result<()> {
        match self.command {
            Some(LoginCommand::Logins) => list(context),
            Some(LoginCommand::Logout { id, .. }) => log_out(context, id),
            None => self.serve(context),
        }
    }

    fn serve(&self, context: &Context) -> Result<()> {
        block_on(async {
            let (home, url) = (&context.home, self.url.as_deref());
            if self.listen.is_none()
                && let Some(link) = sovr_holder::login_link(home, url).await?
            {
                return announce(&link, context.out);
            }
            // A proxy leads to one port, so no other will do for it.
            let console = match self.listen.or(url.map(|_| USUAL_ADDRESS)) {
                Some(address) => {
                    sovr_holder::free_console_address(home, address).await?;
                    console::Console::bind(home.clone(), address, url).await?
                }
                None => console::Console::bind_usual(home, None).await?,
            };
            let (links, out) = (console.links(), context.out);
            announce(&links.fresh()?, out)?;
            if io::stdin().is_terminal() {
                note("Enter gives a new link, and Ctrl-C ends the console.");
            }
            std::thread::spawn(move || {
                io::stdin()
                    .lines()
                    .map_while(Result::ok)
                    .try_for_each(|_| announce(&links.fresh()?, out))
            });
            console.serve().await
        })
    }
}

fn list(context: &Context) -> Result<()> {
    let all = logins::list(&context.home)?;
    let mut page =
        Page::of(format_args!("{} to the console.", count(all.len(), "login", "logins")));
    for login in &all {
        let since = login.since.map(|ms| format!(", since {}", format_time(ms)));
        page.row(login.id, format_args!("{}{}", login.browser, since.unwrap_or_default()));
    }
    if !all.is_empty() {
        page.gap().row("To end one", context.command("console logout LOGIN"));
        page.row("To end all", context.command("console logout --all"));
    }
    context.out.show(&json!({ "logins": all }), &page)
}

fn log_out(context: &Context, id: Option<Id>) -> Result<()> {
    let (ended, links) = match id {
        Some(id) => (logins::end(&context.home, id).map(|()| vec![id])?, ""),
        None => (logins::end_all(&context.home)?, " No earlier link works."),
    };
    let page = Page::of(format_args!("Ended {}.{links}", count(ended.len(), "login", "logins")));
    context.out.show(&json!({ "ended": ended }), &page)
}

fn announce(link: &str, out: Output) -> Result<()> {
    let mut page = Page::of("Open this within 15 minutes. It works once:");
    out.show(&json!({ "link": link }), page.indented(link))
}
