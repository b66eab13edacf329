//! The stand-in Esplora as a program, for benchmarks. It prints its URL. Each line of standard input
//! is an amount in satoshis and the addresses that each get it in one new block, or else is empty.
//! It is answered with the number of requests so far.

use std::error::Error;
use std::io::{self, Write};

use sovr_testkit::MockEsplora;

fn main() -> Result<(), Box<dyn Error>> {
    let node = MockEsplora::start();
    writeln!(io::stdout(), "{}", node.url())?;
    for line in io::stdin().lines() {
        let line = line?;
        let mut words = line.split_whitespace();
        if let Some(sats) = words.next().map(str::parse).transpose()? {
            words.for_each(|address| drop(node.fund_unconfirmed(address, sats)));
            node.mine();
        }
        writeln!(io::stdout(), "{}", node.requests())?;
    }
    Ok(())
}
