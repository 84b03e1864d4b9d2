//! The Rust contender of the benchmark: runs one job, and prints what it took as JSON.
//!
//! Arguments: the job, the storage options as JSON, the table, and the codec or a repeat count.

use std::collections::BTreeMap;
use std::error::Error;
use std::time::Instant;

use polars::prelude::*;
use polars_maxstorage::{
    Client, FrameQuery, ScanOptions, SinkMaxStorage, SinkOptions, WriteMode, scan_maxstorage,
    scan_maxstorage_batches,
};

/// As in the Python package, and as Polars advises for Rust.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Outcome<T> = Result<T, Box<dyn Error>>;

const CHUNK_ROWS: usize = 120_000;
/// Linux reports CPU time in these.
const TICKS_PER_SECOND: f64 = 100.0;

fn main() -> Outcome<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [job, options, source, target, codec, repeats] = &arguments[..] else {
        eprintln!("`make bench` runs this program");
        return Ok(());
    };
    let client = Client::from_options(serde_json::from_str::<BTreeMap<String, String>>(options)?)?;
    let compression = Some(codec.clone()).filter(|codec| codec != "default");
    let compression = compression.map(TryInto::try_into).transpose()?;
    let scan = ScanOptions {
        compression,
        ..ScanOptions::default()
    };
    let sink = SinkOptions {
        mode: WriteMode::Overwrite,
        compression,
        ..SinkOptions::default()
    };
    let input = || scan_maxstorage(&client, source, ScanOptions::default());

    match job.as_str() {
        "read" => {
            let frame = timed(|| Ok(scan_maxstorage(&client, source, scan)?.collect()?))?;
            // The benchmark compares this copy with the source.
            frame.sink_maxstorage(&client, target, sink)?;
        }
        "write" => {
            let frame = in_large_chunks(&client, source)?;
            timed(|| Ok(frame.sink_maxstorage(&client, target, sink)?))?;
        }
        "iterate" => {
            let frames = scan_maxstorage_batches(&client, source, scan, FrameQuery::default())?;
            let rows: usize = timed(|| frames.map(|frame| Ok(frame?.height())).sum())?;
            println!("{rows}");
        }
        "stream" => {
            let part = input()?.limit(60_000).collect()?.lazy();
            let query = concat(vec![part; repeats.parse()?], UnionArgs::default())?;
            let result = timed(|| Ok(query.sink_maxstorage(&client, target, sink)?))?;
            println!("{}", result.rows);
        }
        other => return Err(format!("there is no job {other:?}").into()),
    }
    Ok(())
}

/// The table in chunks of about the size that the Python contenders get from their Parquet file.
fn in_large_chunks(client: &Client, table: &str) -> Outcome<DataFrame> {
    let (options, query) = Default::default();
    let mut chunks: Vec<DataFrame> = Vec::new();
    for frame in scan_maxstorage_batches(client, table, options, query)? {
        match chunks.last_mut().filter(|last| last.height() < CHUNK_ROWS) {
            Some(last) => {
                last.vstack_mut_owned(frame?)?.rechunk_mut();
            }
            None => chunks.push(frame?),
        }
    }
    let mut whole = chunks.remove(0);
    chunks
        .into_iter()
        .try_for_each(|chunk| whole.vstack_mut_owned(chunk).map(drop))?;
    Ok(whole)
}

fn timed<T>(job: impl FnOnce() -> Outcome<T>) -> Outcome<T> {
    println!("ready");
    std::io::stdin().read_line(&mut String::new())?;
    let (started, cpu_before) = (Instant::now(), cpu_seconds()?);
    let value = job()?;
    let (wall, cpu) = (started.elapsed().as_secs_f64(), cpu_seconds()? - cpu_before);
    let status = std::fs::read_to_string("/proc/self/status")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    let kib: f64 = peak
        .ok_or("no VmHWM")?
        .trim_end_matches("kB")
        .trim()
        .parse()?;
    println!(
        "{}",
        serde_json::json!({"wall": wall, "cpu": cpu, "peak": kib * 1024.0})
    );
    Ok(value)
}

fn cpu_seconds() -> Outcome<f64> {
    let stat = std::fs::read_to_string("/proc/self/stat")?;
    let user_and_system = stat.split(' ').skip(13).take(2).map(str::parse::<f64>);
    Ok(user_and_system.sum::<Result<f64, _>>()? / TICKS_PER_SECOND)
}
