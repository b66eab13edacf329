//! A browser at `sovr console`.

use sovr_testkit::{HttpClient, HttpReply, Served, TestHome};

use super::{World, eventually, text};

/// `C` is the console's process, if the browser owns that.
pub struct Browser<C = Served> {
    pub console: C,
    pub origin: String,
    pub link: String,
    pub client: HttpClient,
    pub cookie: String,
    pub token: String,
}

impl Browser {
    pub fn open(world: &World, args: &[&str]) -> Self {
        Self::on(&world.home, args)
    }

    pub fn on(home: &TestHome, args: &[&str]) -> Self {
        let (console, link) = home.console(args);
        Self::new(&console.address.clone(), console, link)
    }
}

impl Browser<()> {
    /// At the console that a holder keeps up.
    pub fn at_holder(home: &TestHome) -> Self {
        let printed = home.json(&["console"]);
        let (origin, link) = text(&printed["link"]).split_once("/login?link=").unwrap();
        Self::new(origin.trim_start_matches("http://"), (), link.to_owned())
    }
}

impl<C> Browser<C> {
    fn new(address: &str, console: C, link: String) -> Self {
        let origin = format!("http://{address}");
        let client = HttpClient::to(address).header("origin", &origin);
        let client = client.header("content-type", "application/x-www-form-urlencoded");
        Self { console, origin, link, client, cookie: String::new(), token: String::new() }
    }

    pub fn log_in(&mut self, passphrase: &str) -> u16 {
        let reply = self.client.post(
            "/login",
            format!("link={}&passphrase={}", self.link, passphrase.replace(' ', "+")),
        );
        if let Some(cookie) = reply.headers.get("set-cookie") {
            self.cookie = cookie.split(';').next().unwrap().to_owned();
            self.client = self.client.header("cookie", &self.cookie);
            self.token = after(&reply.text, "data-token=\"");
        }
        reply.status
    }

    pub fn act(&self, action: &str, fields: &str) -> HttpReply {
        self.client.post(&format!("/do/{action}"), format!("token={}&{fields}", self.token))
    }

    /// Waits until a request is shown, and presses `approve` or `deny` on it.
    #[track_caller]
    pub fn tap(&self, button: &str) {
        let mut page = String::new();
        eventually("a request is shown", || {
            page = self.client.get("/parts/pending").text;
            page.contains("name=\"shown\"")
        });
        let id = after(&page, "name=\"id\" value=\"");
        assert_eq!(self.act(button, &self.approval(&id)).status, 303);
    }

    pub fn approval(&self, id: &str) -> String {
        format!(
            "id={id}&shown={}",
            after(&self.client.get("/parts/pending").text, "name=\"shown\" value=\"")
        )
    }
}

fn after(page: &str, start: &str) -> String {
    page.split_once(start)
        .unwrap_or_else(|| panic!("{page}"))
        .1
        .split('"')
        .next()
        .unwrap()
        .to_owned()
}
