//! An emulator with a client, and the small tools that all tests use.

use std::process::Command;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use polars::prelude::*;
use polars_maxstorage::arrow::array::RecordBatch;
use polars_maxstorage::emulator::{
    Behaviour, Emulator, EmulatorOptions, Fault, FaultKind, RequestRecord,
};
use polars_maxstorage::{
    Client, Error, ErrorKind, Result, ScanOptions, Settings, SinkMaxStorage, SinkOptions, Table,
    WriteMode, WriteResult, batch_to_frame, frame_to_batches, scan_maxstorage,
};

/// Far beyond what anything here takes, so that only a hang reaches it.
pub const PATIENCE: Duration = Duration::from_secs(120);
const CHILD: &str = "MAXSTORAGE_TEST_CHILD";

pub struct Service {
    emulator: Emulator,
    pub client: Client,
}

impl std::ops::Deref for Service {
    type Target = Emulator;

    fn deref(&self) -> &Emulator {
        &self.emulator
    }
}

impl Service {
    /// An emulator on which `sql` has run.
    pub fn start(sql: &str) -> Self {
        let emulator = Emulator::start(EmulatorOptions::default()).unwrap();
        if !sql.is_empty() {
            emulator.execute(sql).unwrap();
        }
        let client = Client::new(settings(&emulator)).unwrap();
        Self { emulator, client }
    }

    /// The table `t`, with the ids from 0 in blocks of 100.
    pub fn with_ids(rows: i64) -> Self {
        let service = Self::start("CREATE TABLE t (id BIGINT)");
        service.behave(|behaviour| behaviour.block_rows = 100);
        service.load("t", &[], &id_frame(0..rows));
        service
    }

    pub fn behave(&self, change: impl FnOnce(&mut Behaviour)) {
        let mut behaviour = self.behaviour();
        change(&mut behaviour);
        self.configure(behaviour);
    }

    pub fn reconnect(&mut self, change: impl FnOnce(&mut Settings)) {
        let mut settings = settings(self);
        change(&mut settings);
        self.client = Client::new(settings).unwrap();
    }

    pub fn table(&self, name: &str) -> Table {
        self.client.table(name).unwrap()
    }

    pub fn scan(&self, table: &str) -> LazyFrame {
        self.scan_with(table, |_| {})
    }

    pub fn scan_with(&self, table: &str, change: impl FnOnce(&mut ScanOptions)) -> LazyFrame {
        scan_maxstorage(&self.client, table, with(change)).unwrap()
    }

    pub fn read(&self, table: &str) -> DataFrame {
        self.scan(table).collect().unwrap()
    }

    pub fn sink(
        &self,
        frame: &impl SinkMaxStorage,
        table: &str,
        options: SinkOptions,
    ) -> Result<WriteResult> {
        frame.sink_maxstorage(&self.client, table, options)
    }

    /// Puts rows in without the client.
    pub fn load(&self, table: &str, partition: &[(&str, &str)], frame: &DataFrame) {
        let owned = |(name, value): &(&str, &str)| (name.to_string(), value.to_string());
        let partition: Vec<_> = partition.iter().map(owned).collect();
        self.insert(table, &partition, batch(frame)).unwrap();
    }

    /// Takes rows out without the client.
    pub fn stored(&self, table: &str) -> DataFrame {
        batch_to_frame(&self.rows(table).unwrap()).unwrap()
    }

    pub fn stored_ids(&self, table: &str) -> Vec<i64> {
        let mut ids = ids(&self.stored(table));
        ids.sort_unstable();
        ids
    }

    pub fn calls(&self, action: &str) -> Vec<RequestRecord> {
        let mut requests = self.requests();
        requests.retain(|request| request.action == action);
        requests
    }

    pub fn rows_downloaded(&self) -> u64 {
        self.calls("TableRead").iter().map(|read| read.rows).sum()
    }

    /// A field of the latest request for a read session.
    pub fn asked(&self, field: &str) -> serde_json::Value {
        let latest = self.calls("TableCreateReadSession").pop();
        latest.map_or_else(Default::default, |request| request.body[field].clone())
    }

    pub fn faults_struck(&self) -> usize {
        let requests = self.requests();
        requests.iter().filter(|sent| sent.fault.is_some()).count()
    }
}

pub fn settings(emulator: &Emulator) -> Settings {
    let mut settings = Settings::from_options(emulator.storage_options()).unwrap();
    settings.retry_delay = Duration::from_millis(1);
    // Discovery is part of what is tested, but a developer's own tunnel must never be reached.
    if std::env::var_os("ODPS_TUNNEL_ENDPOINT").is_some() {
        settings.tunnel_endpoint = Some(emulator.endpoint().replace("/api", ""));
    }
    settings
}

/// The defaults, after `change`.
pub fn with<T: Default>(change: impl FnOnce(&mut T)) -> T {
    let mut options = T::default();
    change(&mut options);
    options
}

pub fn append() -> SinkOptions {
    SinkOptions::default()
}

pub fn mode(mode: WriteMode) -> SinkOptions {
    SinkOptions { mode, ..append() }
}

pub fn create() -> SinkOptions {
    SinkOptions {
        create_if_not_exists: true,
        ..append()
    }
}

pub fn once(action: &str, kind: FaultKind) -> Fault {
    Fault {
        action: Some(action.to_owned()),
        kind,
        ..Fault::default()
    }
}

pub fn always(action: &str, kind: FaultKind) -> Fault {
    Fault {
        times: u32::MAX,
        ..once(action, kind)
    }
}

pub fn lost_reply(action: &str) -> Fault {
    Fault {
        after_effect: true,
        ..once(action, FaultKind::Reset)
    }
}

pub fn status(status: u16, code: &str) -> FaultKind {
    FaultKind::Status {
        status,
        code: code.to_owned(),
        message: "injected".to_owned(),
    }
}

pub fn id_frame(ids: impl IntoIterator<Item = i64>) -> DataFrame {
    df!("id" => ids.into_iter().collect::<Vec<_>>()).unwrap()
}

pub fn ids(frame: &DataFrame) -> Vec<i64> {
    integers(frame, "id")
}

pub fn integers(frame: &DataFrame, name: &str) -> Vec<i64> {
    let column = frame[name].cast(&DataType::Int64).unwrap();
    column.i64().unwrap().iter().map(Option::unwrap).collect()
}

pub fn texts(frame: &DataFrame, name: &str) -> Vec<String> {
    let values = frame[name].str().unwrap().iter();
    values.map(|text| text.unwrap().to_owned()).collect()
}

pub fn up_to(end: i64) -> Vec<i64> {
    (0..end).collect()
}

pub fn by_id(frame: &DataFrame) -> DataFrame {
    frame.sort(["id"], Default::default()).unwrap()
}

pub fn one_of(values: Series) -> Expr {
    lit(Scalar::new_list(values))
}

pub fn batch(frame: &DataFrame) -> RecordBatch {
    let mut frame = frame.clone();
    frame.rechunk_mut();
    frame_to_batches(&frame).unwrap().remove(0)
}

#[track_caller]
pub fn assert_same(actual: &DataFrame, expected: &DataFrame) {
    assert_eq!(actual.schema(), expected.schema());
    assert!(
        actual.equals_missing(expected),
        "{actual} is not {expected}"
    );
}

/// Asserts that `outcome` is an error of `kind` whose text holds all of `words`.
#[track_caller]
pub fn assert_fails<T>(
    outcome: std::result::Result<T, impl Into<Error>>,
    kind: ErrorKind,
    words: &[&str],
) -> Error {
    let Err(error) = outcome else {
        panic!("expected {kind:?}, but it succeeded");
    };
    let error = error.into();
    assert_eq!(error.kind(), kind, "{error}");
    for word in words {
        assert!(error.to_string().contains(word), "no {word:?} in: {error}");
    }
    error
}

#[track_caller]
pub fn eventually(holds: impl Fn() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < PATIENCE, "it never came true");
        std::thread::sleep(Duration::from_millis(5));
    }
}

pub fn without_hanging<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let (sender, outcome) = channel();
    std::thread::spawn(move || sender.send(work()).ok());
    outcome
        .recv_timeout(PATIENCE)
        .unwrap_or_else(|cause| match cause {
            RecvTimeoutError::Timeout => panic!("it hangs"),
            RecvTimeoutError::Disconnected => panic!("it panicked"),
        })
}

pub fn is_child() -> bool {
    std::env::var_os(CHILD).is_some()
}

/// The command that runs the current test alone, with [`is_child`] true.
pub fn child() -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    let test = std::thread::current().name().unwrap().to_owned();
    command.args([&test, "--exact"]).env(CHILD, "1");
    command
}

/// Runs `test` in a process of its own, once for each value of an environment variable.
pub fn in_own_process(variable: &str, values: &[&str], test: impl FnOnce() + Send + 'static) {
    if is_child() {
        return without_hanging(test);
    }
    for value in values {
        let output = child().env(variable, value).output().unwrap();
        let text = String::from_utf8_lossy(&output.stdout);
        assert!(text.contains("ok. 1 passed"), "{variable}={value}: {text}");
    }
}
