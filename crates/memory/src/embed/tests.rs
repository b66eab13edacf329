//! The endpoint's client against a stand-in. The real model is tried in `interop/`.

use serde_json::json;
use sovr_testkit::embeddings::{DIMENSIONS, Fault, KEY, MODEL, MockEmbeddings, vector};

use super::*;

fn client(endpoint: &MockEmbeddings, key: &str, dimensions: usize) -> Remote {
    let dir = tempfile::tempdir().unwrap();
    let file = json!({"url": endpoint.url(), "model": MODEL, "dimensions": dimensions, "key": key});
    std::fs::write(dir.path().join("sovr-embedding.json"), file.to_string()).unwrap();
    Remote::new(settings::endpoint(&Home::at(dir.path()), |_| None).unwrap().unwrap())
}

#[tokio::test]
async fn each_passage_gets_its_own_vector_across_batches() {
    let endpoint = MockEmbeddings::start();
    let long: String = (0..600).map(|at| format!("Sentence number {at} is here. ")).collect();
    let documents = vec!["first".to_owned(), long, "last".to_owned()];
    let embedded = |text: &String| {
        let spans = passages::word_passages(text).into_iter();
        Embedded(spans.map(|span| (span.clone(), vector(&text[span]))).collect())
    };
    let wanted = Vec::from_iter(documents.iter().map(embedded));
    let client = client(&endpoint, KEY, DIMENSIONS);
    assert!(client.embed_documents(documents).await.unwrap() == wanted);
    assert!(endpoint.texts().len() > 64);
    assert_eq!(client.embed_query("last".into()).await.unwrap(), vector("last"));
}

#[tokio::test]
async fn a_bad_answer_is_named_and_the_key_is_not() {
    for (fault, key, dimensions, named) in [
        (None, "hunter2", DIMENSIONS, "401"),
        (None, KEY, 8, "sent 256 dimensions, and the setting says 8"),
        (Some(Fault::Down), KEY, DIMENSIONS, "503"),
        (Some(Fault::Redirect), KEY, DIMENSIONS, "307"),
        (Some(Fault::MissingVector), KEY, DIMENSIONS, "one vector for each"),
        (Some(Fault::Flood), KEY, DIMENSIONS, "bytes"),
    ] {
        let endpoint = MockEmbeddings::start();
        fault.into_iter().for_each(|fault| endpoint.inject(fault));
        let error = client(&endpoint, key, dimensions).embed_query("a".into()).await.unwrap_err();
        assert!(error.message.contains(named) && !error.to_string().contains(key), "{error}");
    }
}

#[cfg(feature = "local-embedding")]
#[tokio::test]
async fn a_folder_with_other_files_installs_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let home = Home::at(dir.path().join("home"));
    let refusal = async || setup(&home, Some(dir.path()), |_| {}).await.unwrap_err().message;
    assert!(refusal().await.contains("There is no tokenizer.json"));
    std::fs::write(dir.path().join("tokenizer.json"), "{}").unwrap();
    assert!(refusal().await.contains("SHA-256"));
    assert_eq!(model_files::progress(&model_files::folder(&home)).done, 0);
}
