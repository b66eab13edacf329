//! Batches and refusals, against a stand-in.

use serde_json::json;
use sovr_home::Home;
use sovr_testkit::embeddings::{DIMENSIONS, Fault, KEY, MODEL, MockEmbeddings, vector};

use super::{BATCH, Remote};
use crate::embed::settings;

fn client(url: &str) -> Remote {
    let dir = tempfile::tempdir().unwrap();
    let file = json!({"url": url, "model": MODEL, "dimensions": DIMENSIONS, "key": KEY});
    std::fs::write(dir.path().join("sovr-embedding.json"), file.to_string()).unwrap();
    Remote::new(settings::endpoint(&Home::at(dir.path()), |_| None).unwrap().unwrap())
}

#[tokio::test]
async fn a_service_that_takes_few_texts_gets_smaller_batches_from_then_on() {
    let texts = Vec::from_iter((0..40).map(|at| format!("note {at}")));
    let texts = Vec::from_iter(texts.iter().map(String::as_str));
    let wanted = Vec::from_iter(texts.iter().copied().map(vector));
    for (limit, status, requests) in [(10, 400, 5), (10, 413, 5), (1, 422, 40), (32, 400, 2)] {
        let endpoint = MockEmbeddings::start();
        endpoint.inject(Fault::Limited { texts: limit, status });
        let client = client(endpoint.url());
        assert!(client.embed(&texts).await.unwrap() == wanted);
        assert_eq!(endpoint.texts(), texts);
        let before = endpoint.requests();
        assert!(client.embed(&texts).await.unwrap() == wanted);
        assert_eq!(endpoint.requests() - before, requests);
    }
}

#[tokio::test]
async fn a_text_that_is_always_refused_does_not_shrink_later_batches() {
    let endpoint = MockEmbeddings::start();
    let client = client(endpoint.url());
    assert!(client.embed(&["a", "b", "", "c"]).await.unwrap_err().message.contains("400"));
    let before = endpoint.requests();
    client.embed(&["a"; BATCH]).await.unwrap();
    assert_eq!(endpoint.requests() - before, 1);
}

#[tokio::test]
async fn only_a_failure_that_may_pass_says_to_try_again() {
    let endpoint = MockEmbeddings::start();
    for (status, may_pass, requests) in
        [(400, false, 3), (401, false, 1), (404, false, 1), (429, true, 1), (503, true, 1)]
    {
        endpoint.inject(Fault::Limited { texts: 0, status });
        let before = endpoint.requests();
        let error = client(endpoint.url()).embed(&["a"; 4]).await.unwrap_err();
        assert_eq!(error.hint.contains("again"), may_pass, "{error}");
        assert_eq!(error.details.contains_key("retryable"), may_pass, "{error}");
        assert_eq!(endpoint.requests() - before, requests, "{error}");
    }

    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let client = client(&format!("http://{}/v1", listener.local_addr().unwrap()));
    std::thread::spawn(move || drop(listener.accept()));
    assert_eq!(client.embed(&["a"]).await.unwrap_err().details["retryable"], true);
}
