//! `sovr console`.

use std::io::{self, IsTerminal};
use std::net::SocketAddr;

use clap::Args;
use serde_json::json;
use sovr_core::Result;
use sovr_gate::CONSOLE_ADDRESS;
use sovr_owner::console::{self, Links};

use crate::output::{Output, Page, note};
use crate::{Context, block_on};

#[derive(Args)]
pub struct Console {
    /// A loopback address and port; port 0 takes a free one
    #[arg(long, value_name = "ADDR", default_value = CONSOLE_ADDRESS)]
    listen: SocketAddr,
    /// The https address of your proxy in front of it
    #[arg(long, value_name = "URL")]
    url: Option<String>,
}

impl Console {
    pub fn run(self, context: &Context) -> Result<()> {
        block_on(async {
            let console =
                console::Console::bind(context.home.clone(), self.listen, self.url.as_deref())
                    .await?;
            let (links, out) = (console.links(), context.out);
            announce(&links, out)?;
            if io::stdin().is_terminal() {
                note("Enter gives a new link, and Ctrl-C ends the console.");
            }
            std::thread::spawn(move || {
                io::stdin().lines().map_while(Result::ok).try_for_each(|_| announce(&links, out))
            });
            console.serve().await
        })
    }
}

fn announce(links: &Links, out: Output) -> Result<()> {
    let link = links.fresh()?;
    out.show(
        &json!({ "link": link }),
        Page::of("Open this within 15 minutes. It works once:").indented(&link),
    )
}
