//! What a new server must be told, and the client answered, when one server takes another's place.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::{Value, json};
use sovr_core::Error;

const CANCELLED: &str = "notifications/cancelled";
/// It is answered only when it ends.
const LISTEN: &str = "subscriptions/listen";

pub(super) type Line = Vec<u8>;

/// Requests are known by their ids, as JSON text.
#[derive(Default)]
pub(super) struct Calls {
    /// The handshake and the subscription, in order.
    session: Vec<(Head, Line)>,
    unanswered: HashMap<String, (Head, Option<Line>)>,
    /// Told again, so the client has had their answers.
    repeated: Vec<String>,
    /// The server's own requests. Each server counts from 0, so the client gets numbers of ours:
    /// otherwise a late yes to an earlier server's form would answer a new one.
    asked: HashMap<u64, Value>,
    last_number: u64,
}

#[derive(Clone, Default, Deserialize)]
struct Head {
    id: Option<Value>,
    method: Option<String>,
}

impl Calls {
    /// Whether another server could take over with no call lost.
    pub fn is_idle(&self) -> bool {
        self.unanswered.values().all(|(_, repeatable)| repeatable.is_some())
    }

    /// Gives the line for the server, if it is to get one.
    pub fn for_server(&mut self, line: Line) -> Option<Line> {
        let head = Head::of(&line);
        match (head.method.as_deref(), &head.id) {
            (None, Some(id)) if parse(&line).as_object().is_some_and(is_response) => {
                let own_id = self.asked.remove(&id.as_u64()?)?;
                return Some(with(&line, "/id", own_id));
            }
            (Some(CANCELLED), _) => {
                _ = self.unanswered.remove(&parse(&line)["params"]["requestId"].to_string())
            }
            (Some("notifications/initialized"), None) if !self.has_told(&head) => {
                self.session.push((head.clone(), line.clone()));
            }
            (Some(method), Some(id)) => {
                if method == "resources/unsubscribe" {
                    self.session
                        .retain(|(it, _)| it.method.as_deref() != Some("resources/subscribe"));
                }
                let lasts = matches!(method, "initialize" | "resources/subscribe");
                if lasts && !self.has_told(&head) {
                    self.session.push((head.clone(), line.clone()));
                }
                let repeatable = (method == LISTEN).then(|| line.clone());
                self.unanswered.insert(id.to_string(), (head.clone(), repeatable));
            }
            _ => {}
        }
        Some(line)
    }

    /// Gives the line for the client, if it is to get one.
    pub fn for_client(&mut self, line: Line) -> Option<Line> {
        let Head { id, method } = Head::of(&line);
        match (method.as_deref(), id) {
            (None, Some(id)) => {
                let key = id.to_string();
                if let Some(at) = self.repeated.iter().position(|it| *it == key) {
                    self.repeated.remove(at);
                    return None;
                }
                self.unanswered.remove(&key);
                // What was refused has set nothing up.
                if self.session.iter().any(|(it, _)| it.id.as_ref() == Some(&id))
                    && parse(&line)["result"].is_null()
                {
                    self.session.retain(|(it, _)| it.id.as_ref() != Some(&id));
                }
            }
            (Some(_), Some(own_id)) => {
                self.last_number += 1;
                self.asked.insert(self.last_number, own_id);
                return Some(with(&line, "/id", self.last_number.into()));
            }
            (Some(CANCELLED), None) => {
                let own_id = &parse(&line)["params"]["requestId"];
                if let Some((number, _)) = self.asked.extract_if(|_, it| it == own_id).next() {
                    return Some(with(&line, "/params/requestId", number.into()));
                }
            }
            _ => {}
        }
        Some(line)
    }

    /// The lines for the client and for the new server.
    pub fn change_server(&mut self) -> (Vec<Line>, Vec<Line>) {
        let is_open = |head: &Head| {
            head.id.as_ref().is_some_and(|id| self.unanswered.contains_key(&id.to_string()))
        };
        let answered = self.session.iter().filter(|(head, _)| !is_open(head));
        self.repeated =
            answered.filter_map(|(head, _)| Some(head.id.as_ref()?.to_string())).collect();
        let withdrawn = self.asked.drain().map(|(number, _)| {
            to_line(&json!({ "jsonrpc": "2.0", "method": CANCELLED, "params": { "requestId": number } }))
        });
        let is_told_again = |head: &Head| self.session.iter().any(|(it, _)| it.id == head.id);
        let lost =
            self.unanswered.extract_if(|_, (head, line)| line.is_none() && !is_told_again(head));
        let for_client = withdrawn.chain(lost.map(|(_, (head, _))| cut_off(head))).collect();
        let listens = self.unanswered.values().filter_map(|(_, line)| line.clone());
        (for_client, self.session.iter().map(|(_, line)| line.clone()).chain(listens).collect())
    }

    /// Forgets a request that never reached the server.
    pub fn take_back(&mut self, line: &[u8]) -> bool {
        let Head { id: Some(id), method: Some(_) } = Head::of(line) else { return false };
        self.session.retain(|(_, told)| told != line);
        self.unanswered.remove(&id.to_string()).is_some()
    }

    fn has_told(&self, head: &Head) -> bool {
        self.session.iter().any(|(it, _)| it.method == head.method)
    }
}

impl Head {
    /// What is not a message is left for the server to refuse.
    fn of(line: &[u8]) -> Self {
        Some(text_of(line))
            .filter(|it| it.starts_with(b"{"))
            .and_then(|it| serde_json::from_slice(it).ok())
            .unwrap_or_default()
    }
}

fn cut_off(Head { id, method }: Head) -> Line {
    let error = Error::unavailable(
        "The keys were locked, or their holder ended, during this call. It may have taken effect.",
        "Check before you repeat it. A payment with the same idempotencyKey is never made twice.",
    );
    // Clients show the model only results.
    let text = json!({ "type": "text", "text": json!(error).to_string() });
    to_line(&match method.as_deref() {
        Some("tools/call") => {
            let result = json!({ "resultType": "complete", "content": [text], "isError": true });
            json!({ "jsonrpc": "2.0", "id": id, "result": result })
        }
        _ => {
            json!({ "jsonrpc": "2.0", "id": id, "error": { "code": -32603, "message": error.to_string() } })
        }
    })
}

fn is_response(message: &serde_json::Map<String, Value>) -> bool {
    message.contains_key("result") || message.contains_key("error")
}

fn with(line: &[u8], pointer: &str, value: Value) -> Line {
    let mut message = parse(line);
    message.pointer_mut(pointer).into_iter().for_each(|place| *place = value.clone());
    to_line(&message)
}

fn parse(line: &[u8]) -> Value {
    serde_json::from_slice(text_of(line)).unwrap_or_default()
}

fn text_of(line: &[u8]) -> &[u8] {
    line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii()
}

fn to_line(message: &Value) -> Line {
    format!("{message}\n").into_bytes()
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn request(id: u64, method: &str) -> Line {
        to_line(&json!({ "id": id, "method": method }))
    }

    fn response(id: impl Into<Value>) -> Line {
        to_line(&json!({ "id": id.into(), "result": {} }))
    }

    #[test]
    fn a_new_server_is_told_the_session_and_no_call_is_repeated() {
        let mut calls = Calls::default();
        let methods = ["initialize", "resources/subscribe", LISTEN, "tools/call"];
        let lines = Vec::from_iter((1..).zip(methods).map(|(id, method)| request(id, method)));
        lines.iter().for_each(|line| drop(calls.for_server(line.clone())));
        calls.for_client(response(1));
        assert!(!calls.is_idle());

        let (for_client, for_server) = calls.change_server();
        assert_eq!(for_server, lines[..3]);
        assert_eq!(Vec::from_iter(for_client.iter().map(|it| parse(it)["id"].take())), [4]);
        assert_eq!([1, 2].map(|id| calls.for_client(response(id)).is_some()), [false, true]);
        assert!(calls.is_idle());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        /// Steps 0 to 3 are requests, 4 and 5 the server's answers, and 6 a new server.
        #[test]
        fn every_request_is_answered_once_and_no_call_reaches_two_servers(steps in vec(0..7_usize, 0..60)) {
            let methods = ["initialize", "resources/subscribe", LISTEN, "tools/call"];
            let (mut calls, mut at_server) = (Calls::default(), VecDeque::new());
            let (mut asked, mut answers) = (Vec::new(), Vec::new());
            let answer = |calls: &mut Calls, line: Line| calls.for_client(response(parse(&line)["id"].take()));
            for (id, step) in (0..).zip(steps) {
                match step {
                    0..4 => {
                        asked.push(id);
                        at_server.extend(calls.for_server(request(id, methods[step])));
                    }
                    4 => answers.extend(at_server.pop_front().and_then(|line| answer(&mut calls, line))),
                    5 => answers.extend(at_server.pop_back().and_then(|line| answer(&mut calls, line))),
                    _ => {
                        let (for_client, for_server) = calls.change_server();
                        prop_assert!(for_server.iter().all(|line| parse(line)["method"] != "tools/call"));
                        answers.extend(for_client);
                        at_server = for_server.into();
                    }
                }
            }
            answers.extend(at_server.into_iter().filter_map(|line| answer(&mut calls, line)));
            let mut answered = Vec::from_iter(answers.iter().filter_map(|line| parse(line)["id"].as_u64()));
            answered.sort_unstable();
            prop_assert_eq!(answered, asked);
        }
    }

    #[test]
    fn a_late_answer_to_an_earlier_servers_form_reaches_no_server() {
        let mut calls = Calls::default();
        let show = |calls: &mut Calls| {
            parse(&calls.for_client(request(0, "elicitation/create")).unwrap())["id"].take()
        };
        let earlier = show(&mut calls);
        assert_eq!(parse(&calls.change_server().0[0])["params"]["requestId"], earlier);
        let later = show(&mut calls);
        assert_eq!(calls.for_server(response(earlier)), None);
        assert_eq!(calls.for_server(response(later)), Some(response(0)));
    }
}
