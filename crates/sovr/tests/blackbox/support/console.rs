//! A browser at `sovr console`.

use sovr_testkit::{HttpClient, HttpReply, Served, TestHome};

use super::World;

pub struct Browser {
    pub console: Served,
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
        let client = console.client().header("origin", &format!("http://{}", console.address));
        let client = client.header("content-type", "application/x-www-form-urlencoded");
        Self { console, link, client, cookie: String::new(), token: String::new() }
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
