//! Our side of `bench/scan.py`: `scan ROWS QUERIES DIMENSIONS`, two files of little-endian `f32`.
//!
//! Each line of input names the rows to search. The answer is one line: the seconds that all the
//! queries took, then the ten nearest rows of each.

use std::error::Error;
use std::io::{self, Write};
use std::time::Instant;
use std::{env, fs};

use roaring::RoaringBitmap;
use sovr_index::{Index, Metric, Vector, kernel};

fn main() -> Result<(), Box<dyn Error>> {
    let [rows, queries, dimensions] = &env::args().skip(1).collect::<Vec<_>>()[..] else {
        return Err("usage: scan ROWS QUERIES DIMENSIONS".into());
    };
    let (dimensions, mut index) = (dimensions.parse()?, Index::default());
    for vector in read(rows, dimensions)? {
        index.push(vector);
    }
    let (queries, mut out) = (read(queries, dimensions)?, io::stdout().lock());
    writeln!(out, "{}", kernel())?;
    for line in io::stdin().lines() {
        let rows: RoaringBitmap =
            line?.split_whitespace().map(str::parse::<u32>).collect::<Result<_, _>>()?;
        let start = Instant::now();
        let hits: Vec<_> = queries
            .iter()
            .flat_map(|query| index.nearest(query, Metric::Cosine, 10, &rows))
            .collect();
        write!(out, "{}", start.elapsed().as_secs_f64())?;
        hits.iter().try_for_each(|hit| write!(out, " {}", hit.row))?;
        writeln!(out)?;
    }
    Ok(())
}

fn read(path: &str, dimensions: usize) -> io::Result<Vec<Vector>> {
    let numbers = |row: &[u8]| row.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect();
    Ok(fs::read(path)?.chunks(4 * dimensions).map(numbers).map(Vector::F32).collect())
}
