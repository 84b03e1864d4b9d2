//! Seeded jobs of every kind under faults of every kind, held against a model.
//!
//! `MAXSTORAGE_SIMULATION_JOBS` sets their number and `MAXSTORAGE_SIMULATION_SEED` the seed of the
//! first. A failure names its job's seed, with which that job runs alone.

mod faults;
mod jobs;
mod model;

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::channel;
use std::time::{Duration, Instant};

use fastrand::Rng;
use polars_maxstorage::emulator::ReadCompression;
use polars_maxstorage::{CredentialProvider, Credentials, ErrorKind, Identity};

use self::jobs::{Job, KINDS, Kind};
use crate::support::{PATIENCE, Service};

const QUICK_JOBS: u64 = 390;
const WORKERS: usize = 8;
const MOST_FAILURES: usize = 10;

#[derive(Debug)]
struct Renewable(Identity);

impl CredentialProvider for Renewable {
    fn credentials(&self) -> polars_maxstorage::Result<Credentials> {
        Ok(Credentials {
            identity: self.0.clone(),
            expires_at: None,
        })
    }
}

struct Report {
    outcome: &'static str,
    /// The action and kind of each fault that struck.
    struck: Vec<(String, String)>,
}

fn run_job(service: &mut Service, seed: u64) -> Result<Report, String> {
    let rng = &mut Rng::with_seed(seed);
    let exactly_once = rng.u8(..3) > 0;
    service.behave(|behaviour| {
        behaviour.exactly_once = exactly_once;
        behaviour.block_rows = 7;
        behaviour.partition_page_size = 2;
        behaviour.session_polls = rng.u32(..2);
        behaviour.api_versions = if rng.u8(..5) == 0 {
            vec![2]
        } else {
            vec![2, 3]
        };
        behaviour.read_compression =
            [ReadCompression::Buffers, ReadCompression::WholeBody][rng.usize(..2)];
    });
    let kind = KINDS[seed as usize % KINDS.len()];
    let mut job = Job::prepare(kind, format!("t{seed}"), service, rng);
    let weather = faults::draw(rng, &job.actions(), exactly_once, &service.endpoint());
    service.reconnect(|settings| {
        let identity = Identity::from_settings(settings).unwrap().unwrap();
        settings.credential_provider = Some(Arc::new(Renewable(identity)));
        // The tunnel's address is remembered by quota, and this job is to ask for it.
        settings.quota_name = Some(format!("q{seed}"));
        settings.max_retries = if weather.has_outage { 2 } else { 12 };
        if weather.has_long_stall {
            settings.read_timeout = Duration::from_millis(faults::SHORT_TIMEOUT_MS);
        }
    });

    service.clear_requests();
    weather
        .faults
        .iter()
        .for_each(|fault| service.inject(fault.clone()));
    let error = job.run(service, rng).err();
    service.clear_faults();
    await_stalled_requests(service);

    let describe = |fault: String| format!("{kind:?}: {fault}\n  {error:?}\n  {weather:?}");
    let exists = service.rows(&job.table).is_ok();
    let actual = exists.then(|| model::from_frame(&service.stored(&job.table)));
    let (before, expected, actual) = (&job.before, job.expected(), actual.unwrap_or_default());
    match (kind, &error) {
        (Kind::Scan | Kind::Query, None) => model::require_rows(&job.answer, &[&expected]),
        (Kind::Streaming, Some(error)) => {
            model::check_stream(before, &expected, &actual, job.accepted, error)
        }
        (_, error) => model::check_commit(before, &expected, &actual, error.as_ref()),
    }
    .map_err(describe)?;

    let outcome = match error.as_ref().map(|error| error.kind()) {
        None => "succeeded",
        Some(ErrorKind::CommitOutcomeUnknown) if kind == Kind::Streaming => "streamed in doubt",
        // A busy machine can overrun the short timeout, and a statement is never sent twice.
        Some(ErrorKind::Sql) if kind == Kind::Query && weather.has_long_stall => "failed cleanly",
        Some(_) if weather.is_mild => return Err(describe("it should have succeeded".into())),
        Some(ErrorKind::CommitOutcomeUnknown) => "commit unknown",
        Some(ErrorKind::PartialCommit) => "partial commit",
        Some(_) => "failed cleanly",
    };
    service
        .execute(&format!("DROP TABLE IF EXISTS {}", job.table))
        .unwrap();
    let requests = service.requests().into_iter();
    let struck = requests.filter_map(|request| Some((request.action, request.fault?)));
    Ok(Report {
        outcome,
        struck: struck.collect(),
    })
}

/// A stalled request takes effect after its client has gone, and the table is judged after that.
fn await_stalled_requests(service: &Service) {
    let is_stalled = || {
        let mut requests = service.requests().into_iter();
        requests.any(|request| request.status == 0 && request.fault.as_deref() == Some("stall"))
    };
    // One whose body never arrived stays without a status.
    let started = Instant::now();
    while is_stalled() && started.elapsed() < Duration::from_secs(3) {
        std::thread::sleep(Duration::from_millis(20));
    }
}

fn number(variable: &str, default: u64) -> u64 {
    std::env::var(variable).map_or(default, |text| text.parse().expect(variable))
}

#[test]
fn no_row_is_lost_doubled_or_half_committed() {
    let jobs = number("MAXSTORAGE_SIMULATION_JOBS", QUICK_JOBS);
    let first = number("MAXSTORAGE_SIMULATION_SEED", 1);
    let (started, next) = (Instant::now(), Arc::new(AtomicU64::new(first)));
    let (sender, reports) = channel();
    for _ in 0..WORKERS {
        let (next, sender) = (next.clone(), sender.clone());
        std::thread::spawn(move || {
            let mut service = Service::start("");
            let seeds = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
            for seed in seeds.take_while(|seed| *seed < first + jobs) {
                let report = catch_unwind(AssertUnwindSafe(|| run_job(&mut service, seed)));
                let report = report.unwrap_or_else(|_| Err("it panicked".into()));
                service.clear_faults();
                if sender.send((seed, report)).is_err() {
                    return;
                }
            }
        });
    }

    let mut pending: BTreeSet<u64> = (first..first + jobs).collect();
    let (mut outcomes, mut struck, mut failures) = (BTreeMap::new(), Vec::new(), Vec::new());
    while let Some(oldest) = pending.first().filter(|_| failures.len() < MOST_FAILURES) {
        let report = reports.recv_timeout(PATIENCE);
        let (seed, report) = report.unwrap_or_else(|_| panic!("seed {oldest} hangs"));
        pending.remove(&seed);
        match report {
            Ok(report) => {
                *outcomes.entry(report.outcome).or_insert(0) += 1;
                struck.extend(report.struck);
            }
            Err(failure) => failures.push(format!("seed {seed}, {failure}")),
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));

    let pairs = BTreeSet::from_iter(&struck);
    let kinds = BTreeSet::from_iter(struck.iter().map(|(_, kind)| kind));
    println!(
        "{jobs} jobs from seed {first} in {:.0?}: {outcomes:?}; {} faults struck, of {} kinds, in \
         {} pairs of call and kind",
        started.elapsed(),
        struck.len(),
        kinds.len(),
        pairs.len(),
    );
    if jobs >= QUICK_JOBS {
        assert!(
            kinds.len() >= 14 && outcomes.len() >= 4,
            "the faults were too tame"
        );
    }
}
