//! The command line of `maxstorage-emulator`.

use std::io::{self, Write};

use clap::Parser;

use super::{Behaviour, Emulator, EmulatorOptions, Filtering, ReadCompression};
use crate::{Error, Result};

/// Serves MaxCompute's metadata, SQL and Storage API calls from memory, on loopback.
///
/// Prints its storage options as one line of JSON, then runs until it is interrupted.
#[derive(Parser)]
#[command(
    name = "maxstorage-emulator",
    bin_name = "maxstorage-emulator",
    version
)]
struct Arguments {
    /// The port; 0 takes a free one
    #[arg(long, default_value_t = 0)]
    port: u16,
    /// The default project
    #[arg(long, default_value_t = EmulatorOptions::default().project)]
    project: String,
    /// The id of the key to accept
    #[arg(long, default_value_t = EmulatorOptions::default().access_key_id)]
    access_key_id: String,
    /// The secret of that key
    #[arg(long, default_value_t = EmulatorOptions::default().access_key_secret)]
    access_key_secret: String,
    /// Cap each request at this rate, in both directions
    #[arg(long, visible_alias = "rate")]
    bytes_per_second: Option<u64>,
    /// Delay each request by this long
    #[arg(long, visible_alias = "latency")]
    latency_ms: Option<u64>,
    /// What a filter does [default: blocks]
    #[arg(long)]
    filtering: Option<Filtering>,
    /// Where a read is compressed; PyODPS needs whole-body [default: buffers]
    #[arg(long)]
    read_compression: Option<ReadCompression>,
    /// The project's time zone
    #[arg(long)]
    time_zone: Option<String>,
    /// Reuse encoded replies, and decode written rows only when they are read
    #[arg(long)]
    benchmark: bool,
    /// Any behaviour settings as a JSON object; the options above take precedence
    #[arg(long, value_name = "JSON", value_parser = |text: &str| serde_json::from_str::<Behaviour>(text))]
    behaviour: Option<Behaviour>,
    /// SQL to run before serving; may be repeated
    #[arg(long, value_name = "SQL")]
    execute: Vec<String>,
}

/// Runs the `maxstorage-emulator` command and returns its exit code.
///
/// The first of `args` is the program's name, as in [`std::env::args`].
pub fn run_cli(args: impl IntoIterator<Item = String>) -> i32 {
    match Arguments::try_parse_from(args).map(serve) {
        Ok(Ok(())) => 0,
        Ok(Err(error)) => {
            eprintln!("maxstorage-emulator: {error}");
            1
        }
        Err(usage) => usage.print().map_or(1, |()| usage.exit_code()),
    }
}

fn serve(arguments: Arguments) -> Result<()> {
    let base = arguments.behaviour.unwrap_or_default();
    let emulator = Emulator::start(EmulatorOptions {
        port: arguments.port,
        project: arguments.project,
        access_key_id: arguments.access_key_id,
        access_key_secret: arguments.access_key_secret,
        behaviour: Behaviour {
            bytes_per_second: arguments.bytes_per_second.or(base.bytes_per_second),
            latency_ms: arguments.latency_ms.unwrap_or(base.latency_ms),
            filtering: arguments.filtering.unwrap_or(base.filtering),
            read_compression: arguments.read_compression.unwrap_or(base.read_compression),
            time_zone: arguments.time_zone.or(base.time_zone),
            benchmark: arguments.benchmark || base.benchmark,
            ..base
        },
    })?;
    for sql in &arguments.execute {
        emulator.execute(sql)?;
    }
    announce_and_wait(&emulator).map_err(Error::local)
}

fn announce_and_wait(emulator: &Emulator) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    runtime.block_on(async {
        // Listen first: whoever reads the line may send a signal at once.
        let stopped = stop_signal()?;
        let options: serde_json::Value = emulator.storage_options().into_iter().collect();
        writeln!(io::stdout(), "{options}")?;
        io::stdout().flush()?;
        stopped.await;
        Ok(())
    })
}

#[cfg(unix)]
fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};

    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

#[cfg(windows)]
fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move {
        interrupt.recv().await;
    })
}
