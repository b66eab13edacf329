//! Our side of `bench/search.py`: `search ROWS QUERIES DIMENSIONS`, two files of little-endian `f32`.
//!
//! | A line of input | The answer |
//! |---|---|
//! | `build`, `build-avx2`, `restart` | The seconds that it took, and the resident KiB |
//! | `churn` | The same, after half of the rows have been replaced by themselves, one by one |
//! | `among ROW...`, or without rows for all | An empty line |
//! | `search EFFORT FIRST END` | The seconds that those queries took, then the ten nearest rows of each |

use std::error::Error;
use std::fs::{self, File};
use std::io::{self, BufReader, Read, Write};
use std::time::Instant;

use sovr_index::{Index, Layout, Metric, SearchOptions, Selection, Vector};

fn main() -> Result<(), Box<dyn Error>> {
    let [rows, queries, dimensions] = &std::env::args().skip(1).collect::<Vec<_>>()[..] else {
        return Err("usage: search ROWS QUERIES DIMENSIONS".into());
    };
    let dimensions = dimensions.parse()?;
    let (queries, mut out) = (Vec::from_iter(read(queries, dimensions)?), io::stdout().lock());
    let (mut index, mut among, mut first_numbers) = (Index::default(), None, Vec::new());
    for line in io::stdin().lines() {
        let line = line?;
        let mut words = line.split_whitespace();
        let (command, numbers) =
            (words.next(), words.map(str::parse).collect::<Result<Vec<u32>, _>>()?);
        let saved = (command == Some("restart")).then(|| index.layout()).flatten();
        let start = Instant::now();
        match (command, &numbers[..]) {
            (Some("among"), _) => among = (!numbers.is_empty()).then(|| Selection::new(numbers)),
            (Some("search"), &[effort, first, end]) => {
                let wanted = SearchOptions {
                    metric: Metric::Cosine,
                    count: 10,
                    among: among.as_ref(),
                    effort: Some(effort as usize),
                };
                let asked = queries[first as usize..end as usize].iter();
                let hits = Vec::from_iter(asked.flat_map(|query| index.search(query, wanted).0));
                write!(out, "{}", start.elapsed().as_secs_f64())?;
                hits.iter()
                    .try_for_each(|hit| write!(out, " {}", first_numbers[hit.row as usize]))?;
            }
            (Some("churn"), _) => {
                for (row, vector) in (0..).zip(read(rows, dimensions)?).step_by(2) {
                    index.remove(row);
                    index.push(vector);
                    index.update(|| None);
                    first_numbers.push(row);
                }
                write!(out, "{} {}", start.elapsed().as_secs_f64(), resident_kib()?)?;
            }
            _ => {
                index = Index::approximate_by(Metric::Cosine);
                #[cfg(target_arch = "x86_64")]
                if command == Some("build-avx2") {
                    index = index.with_only_avx2().ok_or("this processor lacks AVX2")?;
                }
                first_numbers = read(rows, dimensions)?.map(|vector| index.push(vector)).collect();
                index.update(|| Layout::read(&saved?));
                write!(out, "{} {}", start.elapsed().as_secs_f64(), resident_kib()?)?;
            }
        }
        writeln!(out)?;
    }
    Ok(())
}

fn read(path: &str, dimensions: usize) -> io::Result<impl Iterator<Item = Vector>> {
    let (mut file, mut row) =
        (BufReader::with_capacity(1 << 20, File::open(path)?), vec![0; 4 * dimensions]);
    Ok(std::iter::from_fn(move || {
        file.read_exact(&mut row).ok()?;
        Some(Vector::F32(row.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect()))
    }))
}

fn resident_kib() -> io::Result<String> {
    let status = fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find(|line| line.starts_with("VmRSS")).unwrap_or_default();
    Ok(line.chars().filter(char::is_ascii_digit).collect())
}
