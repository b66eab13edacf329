//! sovr's side of `bench/embedding.py`. For each line of input it prints the vector, and the time
//! of the call that a search makes to get it.

use std::io::{self, Write};
use std::time::Instant;

use serde_json::json;
use sovr_home::Home;
use sovr_memory::embed;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let embedder = embed::configured(&Home::new(Home::locate(None)?, |_, _| false));
    for text in io::stdin().lines() {
        let began = Instant::now();
        let vector = embedder.embed_query(text?).await?;
        let ms = began.elapsed().as_secs_f64() * 1e3;
        writeln!(io::stdout(), "{}", json!({"ms": ms, "vector": vector}))?;
    }
    Ok(())
}
