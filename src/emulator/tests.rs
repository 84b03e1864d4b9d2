//! Behaviour that the vendor's client cannot reach, tested over plain HTTP.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::{
    ArrayRef, AsArray, BinaryArray, Int8Array, Int64Array, RecordBatch, TimestampMicrosecondArray,
};
use arrow::datatypes::{Int64Type, TimestampMicrosecondType};
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use bytes::Bytes;
use serde_json::{Value, json};

use super::*;

const END_MARKER: [u8; 8] = [0xff, 0xff, 0xff, 0xff, 0, 0, 0, 0];

/// An emulator with a table `t`, and a client that has a bearer token for it.
struct Rig {
    emulator: Emulator,
    http: reqwest::Client,
}

impl Rig {
    fn new(definition: &str, behaviour: Behaviour) -> Self {
        let emulator = Emulator::start(EmulatorOptions {
            behaviour,
            ..Default::default()
        })
        .unwrap();
        emulator
            .execute(&format!("CREATE TABLE t {definition}"))
            .unwrap();
        emulator.add_credentials(Grant {
            bearer_token: Some("token".into()),
            ..Grant::default()
        });
        Self {
            emulator,
            http: reqwest::Client::builder().no_proxy().build().unwrap(),
        }
    }

    fn with_ids(rows: i64, behaviour: Behaviour) -> Self {
        let rig = Self::new("(id BIGINT)", behaviour);
        rig.emulator.insert("t", &[], ids(0..rows)).unwrap();
        rig
    }

    fn request(&self, action: &str, content_type: &str) -> reqwest::RequestBuilder {
        let endpoint = self.emulator.endpoint();
        self.http
            .post(format!(
                "{endpoint}/storage/v3?Target=projects.demo.tables.t&Action={action}"
            ))
            .header("date", chrono::Utc::now().to_rfc2822())
            .header("x-odps-bearer-token", "token")
            .header("content-type", content_type)
    }

    async fn bytes(&self, action: &str, body: Value) -> reqwest::Result<Bytes> {
        let request = self
            .request(action, "application/json")
            .body(body.to_string());
        request.send().await?.error_for_status()?.bytes().await
    }

    async fn json(&self, action: &str, body: Value) -> Value {
        serde_json::from_slice(&self.bytes(action, body).await.unwrap()).unwrap()
    }

    /// The action that reads all rows of a new session.
    async fn read_action(&self, mut options: Value) -> String {
        options["SplitOptions"] = json!({"SplitMode": "RowOffset"});
        let session = self.json("TableCreateReadSession", options).await;
        format!(
            "TableRead&SessionId={}&Offset=0&Count=1000000",
            session["SessionId"].as_str().unwrap()
        )
    }

    async fn read(&self, options: Value) -> Vec<RecordBatch> {
        decode(
            &self
                .bytes(&self.read_action(options).await, json!({}))
                .await
                .unwrap(),
        )
        .unwrap()
    }

    async fn write_session(&self, options: Value) -> String {
        let session = self.json("TableCreateWriteSession", options).await;
        format!("SessionId={}", session["SessionId"].as_str().unwrap())
    }

    /// Opens an exactly-once stream and sends batches at their offsets. Returns each status.
    async fn stream(
        &self,
        session: &str,
        name: (&str, u32),
        writes: &[(u64, RecordBatch)],
        close: bool,
    ) -> Vec<u16> {
        let (id, version) = name;
        let name = json!({"StreamId": id, "StreamVersion": version, "ExactlyOnceMode": true});
        let stream = self
            .json(&format!("TableCreateWriteStream&{session}"), name.clone())
            .await;
        let mut statuses = Vec::new();
        for (offset, batch) in writes {
            let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref()).unwrap();
            writer.write(batch).unwrap();
            let rows = batch.num_rows();
            let action = format!(
                "TableWrite&{session}&StreamId={id}&StreamVersion={version}&Count={rows}&RowOffset={offset}"
            );
            let request = self
                .request(&action, "application/octet-stream")
                .header(
                    "x-odps-max-storage-write-access-token",
                    stream["AccessToken"].as_str().unwrap(),
                )
                .body(writer.into_inner().unwrap());
            statuses.push(request.send().await.unwrap().status().as_u16());
        }
        if close {
            self.json(&format!("TableCloseWriteStream&{session}"), name)
                .await;
        }
        statuses
    }

    async fn commit(&self, session: &str) {
        self.json(&format!("TableCommitWriteSession&{session}"), json!({}))
            .await;
    }

    fn committed_ids(&self) -> Vec<i64> {
        first_column(&[self.emulator.rows("t").unwrap()])
    }

    fn inject(&self, kind: FaultKind, after_effect: bool) {
        self.emulator.inject(Fault {
            kind,
            after_effect,
            ..Fault::default()
        });
    }
}

fn batch<const N: usize>(columns: [(&str, ArrayRef); N]) -> RecordBatch {
    RecordBatch::try_from_iter(columns).unwrap()
}

fn numbers(values: impl IntoIterator<Item = i64>) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(values))
}

fn ids(values: impl IntoIterator<Item = i64>) -> RecordBatch {
    batch([("id", numbers(values))])
}

fn first_column(batches: &[RecordBatch]) -> Vec<i64> {
    batches
        .iter()
        .flat_map(|batch| {
            batch
                .column(0)
                .as_primitive::<Int64Type>()
                .values()
                .to_vec()
        })
        .collect()
}

fn decode(body: &[u8]) -> Result<Vec<RecordBatch>, arrow::error::ArrowError> {
    StreamReader::try_new(body, None)?.collect()
}

#[tokio::test]
async fn filters_keep_whole_blocks_or_exact_rows() {
    let rig = Rig::with_ids(
        100,
        Behaviour {
            block_rows: 10,
            ..Behaviour::default()
        },
    );
    let matching =
        async |text: &str| first_column(&rig.read(json!({"FilterPredicate": text})).await);
    assert_eq!(matching("`id` = 42").await, Vec::from_iter(40..50));

    rig.emulator.configure(Behaviour {
        filtering: Filtering::Exact,
        ..Behaviour::default()
    });
    assert_eq!(matching("id > -0.5 and id < 1.5").await, [0, 1]);
    assert_eq!(
        matching("not (id <= 9.8E1) or id in (3, 4.5, null)").await,
        [3, 99]
    );
    assert!(
        matching("id not in (3, null) or id > 1E300")
            .await
            .is_empty()
    );
}

#[tokio::test]
async fn faults_spoil_a_read_once() {
    let rig = Rig::with_ids(10_000, Behaviour::default());
    let action = rig.read_action(json!({})).await;
    let read = async |kind| {
        rig.inject(kind, false);
        rig.bytes(&action, json!({})).await
    };
    assert!(read(FaultKind::Reset).await.unwrap_err().is_request());
    assert!(
        !read(FaultKind::CutBody { fraction: 0.5 })
            .await
            .unwrap_err()
            .is_request()
    );
    assert!(read(FaultKind::EmptyBody).await.unwrap().is_empty());
    assert!(decode(&read(FaultKind::Corrupt).await.unwrap()).is_err());
    let absurd = read(FaultKind::AbsurdLength).await.unwrap();
    assert!(
        absurd
            .windows(8)
            .any(|bytes| bytes == (1_i64 << 42).to_le_bytes())
    );

    let cut = read(FaultKind::CutAtMessage { batches: 1 }).await.unwrap();
    assert_eq!(
        (decode(&cut).unwrap().len(), cut.ends_with(&END_MARKER)),
        (1, false)
    );
    let short = read(FaultKind::ShortStream { batches: 9 }).await.unwrap();
    assert_eq!(
        (decode(&short).unwrap().len(), short.ends_with(&END_MARKER)),
        (2, true)
    );

    let whole = read(FaultKind::Stall { ms: 1 }).await.unwrap();
    assert_eq!(first_column(&decode(&whole).unwrap()).len(), 10_000);
    assert_eq!(rig.emulator.peak_concurrency(), 1);
    assert!(
        read(FaultKind::ExpireSession)
            .await
            .unwrap_err()
            .is_status()
    );
}

#[tokio::test]
async fn a_commit_takes_the_highest_closed_version_of_each_stream_once() {
    let rig = Rig::with_ids(0, Behaviour::default());
    let session = rig.write_session(json!({})).await;
    let writes = [(0, ids([1])), (0, ids([7])), (5, ids([8])), (1, ids([2]))];
    rig.stream(&session, ("a", 1), &[(0, ids([6]))], true).await;
    assert_eq!(
        rig.stream(&session, ("a", 2), &writes, true).await,
        [200, 200, 409, 200]
    );
    rig.stream(&session, ("a", 3), &[(0, ids([9]))], false)
        .await;
    assert_eq!(
        (
            rig.committed_ids().len(),
            rig.emulator.open_write_sessions()
        ),
        (0, 1)
    );

    rig.inject(FaultKind::Reset, true);
    let commit = format!("TableCommitWriteSession&{session}");
    assert!(rig.bytes(&commit, json!({})).await.is_err());
    assert_eq!(rig.committed_ids(), [1, 2]);
    rig.commit(&session).await;
    assert_eq!(
        (rig.committed_ids(), rig.emulator.open_write_sessions()),
        (vec![1, 2], 0)
    );
}

#[tokio::test]
async fn a_stream_keeps_at_most_sixteen_partition_files_open() {
    let definition = "(id BIGINT NOT NULL PRIMARY KEY) PARTITIONED BY (p BIGINT) \
                      TBLPROPERTIES ('transactional'='true', 'write.bucket.num'='4')";
    let rig = Rig::new(definition, Behaviour::default());
    let rows = |partitions: std::ops::Range<i64>| {
        let upserts = Arc::new(Int8Array::from_value(
            b'U' as i8,
            partitions.clone().count(),
        ));
        batch([
            ("id", numbers(partitions.clone())),
            ("__operation", upserts),
            ("p", numbers(partitions)),
        ])
    };
    let session = rig.write_session(json!({})).await;
    let writes = [(0, rows(0..4)), (4, rows(4..5)), (4, ids([1]))];
    assert_eq!(
        rig.stream(&session, ("a", 1), &writes, true).await,
        [200, 400, 400]
    );
}

#[tokio::test]
async fn benchmark_mode_never_serves_stale_rows() {
    let rig = Rig::with_ids(
        3,
        Behaviour {
            benchmark: true,
            ..Behaviour::default()
        },
    );
    for _ in 0..2 {
        assert_eq!(first_column(&rig.read(json!({})).await), [0, 1, 2]);
    }
    for (id, overwrite) in [(4, "false"), (5, "true"), (6, "false")] {
        let session = rig
            .write_session(json!({"Flags": {"overwrite": overwrite}}))
            .await;
        rig.stream(&session, ("a", 1), &[(0, ids([id]))], true)
            .await;
        rig.commit(&session).await;
    }
    assert_eq!(first_column(&rig.read(json!({})).await), [5, 6]);
}

#[tokio::test]
async fn stored_values_may_exceed_what_the_wire_can_hold() {
    const YEAR_9999: i64 = 253_402_214_400_000_000;
    let rig = Rig::new("(at TIMESTAMP, text STRING)", Behaviour::default());
    let times = Arc::new(TimestampMicrosecondArray::from(vec![YEAR_9999]));
    let text = Arc::new(BinaryArray::from_vec(vec![b"\xff"]));
    rig.emulator
        .insert("t", &[], batch([("at", times), ("text", text)]))
        .unwrap();

    let options =
        json!({"RequiredDataColumns": ["AT"], "ArrowOptions": {"TimestampUnit": "micro"}});
    assert_eq!(
        rig.read(options).await[0]
            .column(0)
            .as_primitive::<TimestampMicrosecondType>()
            .value(0),
        YEAR_9999
    );
    let everything = rig
        .bytes(&rig.read_action(json!({})).await, json!({}))
        .await
        .unwrap();
    assert!(
        decode(&everything)
            .unwrap_err()
            .to_string()
            .contains("UTF8")
    );
}

#[tokio::test]
async fn a_capped_reply_takes_its_time() {
    let rig = Rig::with_ids(
        25_000,
        Behaviour {
            bytes_per_second: Some(1_000_000),
            ..Behaviour::default()
        },
    );
    let start = Instant::now();
    rig.read(json!({})).await;
    assert!(start.elapsed() >= Duration::from_millis(200));
}

#[tokio::test]
async fn sixty_thousand_partitions_can_be_read() {
    let rig = Rig::new(
        "(id BIGINT) PARTITIONED BY (p STRING)",
        Behaviour::default(),
    );
    for id in 0..60_000 {
        rig.emulator
            .insert("t", &[("p".into(), format!("a/{id:05}='"))], ids([id]))
            .unwrap();
    }
    assert_eq!(
        first_column(&rig.read(json!({})).await),
        Vec::from_iter(0..60_000)
    );
}

#[test]
fn bad_statements_are_refused() {
    let rig = Rig::with_ids(0, Behaviour::default());
    let deep = format!("SELECT * FROM t WHERE {}id = 1", "(".repeat(100_000));
    for sql in [
        "",
        "CREATE TABLE t (id BIGINT)",
        "CREATE TABLE u (id BIGNUM)",
        "CREATE TABLE u (id ARRAY<INT)",
        "CREATE TABLE u (id INT, ID INT)",
        "CREATE TABLE u (id INT NOT NULL, PRIMARY KEY (id))",
        "CREATE TABLE u (id INT) PARTITIONED BY (p DOUBLE)",
        "ALTER TABLE t ADD PARTITION (p = '1')",
        "SELECT 'unterminated",
        &deep,
    ] {
        assert!(rig.emulator.execute(sql).is_err(), "{sql:.60}");
    }
}
