//! The stand-in Arkiv node as a program, for benchmarks. It prints its URL and a writer's address.
//! Each number on standard input adds that many entities to the collection `notes`, and is
//! answered with the new head.

use std::error::Error;
use std::io::{self, Write};

use sovr_testkit::arkiv::{Attribute, MockArkiv, Operation, Signer, vector_bytes};

const WRITER: Signer = Signer(1);
const DIMENSIONS: usize = 64;
const PER_BLOCK: usize = 100;

fn main() -> Result<(), Box<dyn Error>> {
    let (node, mut random) = (MockArkiv::start(), fastrand::Rng::with_seed(1));
    writeln!(io::stdout(), "{} {}", node.url(), WRITER.address())?;
    let mut notes = (0u64..).map(|number| {
        let vector = vector_bytes(&[(); DIMENSIONS].map(|()| random.f32()));
        Operation::member("notes", &format!("note-{number}"), vector, 1_000_000)
            .with("stars", Attribute::i32(random.i32(1..=5)))
    });
    for line in io::stdin().lines() {
        let creates: Vec<_> = notes.by_ref().take(line?.trim().parse()?).collect();
        for batch in creates.chunks(PER_BLOCK) {
            node.write(WRITER, batch);
        }
        writeln!(io::stdout(), "{}", node.head())?;
    }
    Ok(())
}
