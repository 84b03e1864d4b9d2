//! The kinds of job: their tables, their calls, and what they should leave.

use fastrand::Rng;
use polars::prelude::*;
use polars_maxstorage::{
    Compression, PartitionOverwrite, Result, SinkOptions, SplitMode, StreamOptions, WriteMode,
    scan_maxstorage, scan_maxstorage_query,
};

use super::model::{Row, from_frame, to_frame};
use crate::support::{Service, batch, with};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Scan,
    Query,
    Create,
    Append,
    Overwrite,
    OverwritePartition,
    DynamicAppend,
    DynamicOverwrite,
    Upsert,
    Delete,
    Streaming,
    Shared,
}

use Kind::*;

/// Scans are there twice, since they have the most kinds of fault.
pub const KINDS: [Kind; 13] = [
    Scan,
    Query,
    Create,
    Append,
    Overwrite,
    OverwritePartition,
    Scan,
    DynamicAppend,
    DynamicOverwrite,
    Upsert,
    Delete,
    Streaming,
    Shared,
];

pub struct Job {
    pub kind: Kind,
    pub table: String,
    is_partitioned: bool,
    pub before: Vec<Row>,
    input: Vec<Row>,
    /// The least id that a read keeps.
    lowest: i64,
    /// The rows that a read gave.
    pub answer: Vec<Row>,
    /// The rows that a streaming writer counted.
    pub accepted: u64,
}

fn is_deletion(row: &Row) -> bool {
    row.serial % 4 == 0
}

impl Job {
    /// Makes the job's table and its input.
    pub fn prepare(kind: Kind, table: String, service: &Service, rng: &mut Rng) -> Self {
        let is_partitioned = match kind {
            Query | Create | Append | Overwrite => false,
            OverwritePartition | DynamicAppend | DynamicOverwrite => true,
            _ => rng.bool(),
        };
        let has_key = matches!(kind, Upsert | Delete);
        let row = |ds: i64, id, serial| Row {
            ds: format!("p{ds}"),
            id,
            serial,
        };
        let old_rows = if kind == Create { 0 } else { rng.i64(10..60) };
        let before: Vec<Row> = (0..old_rows)
            .map(|id| row(id * 3 / old_rows, id, id))
            .collect();
        let days = match kind {
            DynamicAppend => 1..rng.i64(2..25),
            DynamicOverwrite => 1..rng.i64(2..5),
            OverwritePartition => 1..2,
            _ => 1..3,
        };
        let count = if rng.u8(..20) == 0 { 0 } else { rng.i64(1..40) };
        let input = (0..count).map(|at| row(rng.i64(days.clone()), rng.i64(15..30), 1000 + at));
        let input = input.collect();

        if kind != Create {
            let (key, properties) = match has_key {
                true => (
                    ", PRIMARY KEY (id)",
                    r#"TBLPROPERTIES ("transactional"="true")"#,
                ),
                false => ("", ""),
            };
            let rest = match is_partitioned {
                true => format!("{key}) PARTITIONED BY (ds STRING)"),
                false => format!(", ds STRING{key})"),
            };
            let columns = "id BIGINT NOT NULL, serial BIGINT";
            let sql = format!("CREATE TABLE {table} ({columns}{rest} {properties}");
            service.execute(&sql).unwrap();
        }
        for rows in before.chunk_by(|a, b| a.ds == b.ds) {
            let frame = to_frame(rows);
            match is_partitioned {
                true => service.load(&table, &[("ds", &rows[0].ds)], &frame.drop("ds").unwrap()),
                false => service.load(&table, &[], &frame),
            }
        }
        let lowest = if rng.bool() { 0 } else { rng.i64(1..8) };
        Self {
            kind,
            table,
            is_partitioned,
            before,
            input,
            lowest,
            answer: Vec::new(),
            accepted: 0,
        }
    }

    /// The calls that the job may make. The ones that carry rows or commit them are repeated, to
    /// draw more faults.
    pub fn actions(&self) -> Vec<&'static str> {
        let write = "GetTable TableCreateWriteSession TableCreateWriteStream TableWrite TableWrite \
            TableWrite TableWrite TableGetWriteStream TableCloseWriteStream \
            TableCommitWriteSession TableCommitWriteSession TableCommitWriteSession";
        let (common, own) = match self.kind {
            Scan => (
                "GetTable ListPartitions TableCreateReadSession TableGetReadSession",
                "TableRead TableRead TableRead TableRead TableRead",
            ),
            Query => (
                "GetInstance InstanceCreateReadSession InstanceGetReadSession",
                "InstanceRead InstanceRead InstanceRead",
            ),
            Streaming => (
                "GetTable TableCreateWriteStream",
                "TableWrite TableWrite TableGetWriteSession",
            ),
            Create => (write, "SubmitSql GetInstance"),
            Shared => (write, "TableGetWriteSession TableGetWriteSession"),
            _ => (write, "TableAbortWriteSession"),
        };
        [common, own, "GetTunnel"]
            .into_iter()
            .flat_map(str::split_whitespace)
            .collect()
    }

    /// The rows of a read, or of the table after a write.
    pub fn expected(&self) -> Vec<Row> {
        let mut rows = self.before.clone();
        match self.kind {
            Scan | Query => {
                rows.retain(|row| row.id >= self.lowest);
                return rows;
            }
            Upsert | Delete => {
                for new in &self.input {
                    rows.retain(|old| old.id != new.id || self.is_partitioned && old.ds != new.ds);
                    rows.extend((self.kind == Upsert && !is_deletion(new)).then(|| new.clone()));
                }
                return rows;
            }
            Overwrite => rows.clear(),
            OverwritePartition => rows.retain(|row| row.ds != "p1"),
            DynamicOverwrite => rows.retain(|old| self.input.iter().all(|new| new.ds != old.ds)),
            Create | Append | DynamicAppend | Streaming | Shared => {}
        }
        [rows, self.input.clone()].concat()
    }

    pub fn run(&mut self, service: &Service, rng: &mut Rng) -> Result<()> {
        let compression = [
            Compression::Zstd,
            Compression::Lz4,
            Compression::Uncompressed,
        ];
        let mut options = SinkOptions {
            buffer_size: Some(rng.usize(300..1200)),
            max_connections: Some(rng.usize(1..4)),
            compression: rng.choice(compression),
            ..SinkOptions::default()
        };
        let mut frame = to_frame(&self.input);
        match self.kind {
            Scan | Query => return self.read(service, &options, rng),
            Streaming => return self.stream(service, options, rng),
            Shared => return self.share(service, options, rng),
            Append | DynamicAppend => {}
            Create => options.create_if_not_exists = true,
            Overwrite | OverwritePartition | DynamicOverwrite => {
                options.mode = WriteMode::Overwrite;
                options.partition =
                    (self.kind == OverwritePartition).then(|| "ds=p1".parse().unwrap());
                options.partition_overwrite =
                    (self.kind == DynamicOverwrite).then_some(PartitionOverwrite::Dynamic);
            }
            Upsert => {
                (options.mode, options.delete_column) = (WriteMode::Upsert, Some("gone".into()));
                let gone: Vec<bool> = self.input.iter().map(is_deletion).collect();
                frame = frame.hstack(&[Column::new("gone".into(), gone)])?;
            }
            Delete => options.mode = WriteMode::Delete,
        }
        let result = service.sink(&frame, &self.table, options)?;
        assert_eq!(result.rows, self.input.len() as u64);
        Ok(())
    }

    fn read(&mut self, service: &Service, link: &SinkOptions, rng: &mut Rng) -> Result<()> {
        let options = with(|options: &mut polars_maxstorage::ScanOptions| {
            (options.compression, options.max_connections) =
                (link.compression, link.max_connections);
            options.split_rows = Some(rng.u64(10..30));
            options.batch_size = Some(rng.u32(4..12));
            options.cross_partition = Some(rng.bool());
            options.split_mode = (self.kind == Scan && rng.bool()).then_some(SplitMode::Size);
        });
        let mut frame = match self.kind {
            Scan => scan_maxstorage(&service.client, &self.table, options)?,
            _ => {
                let sql = format!("SELECT * FROM {}", self.table);
                scan_maxstorage_query(&service.client, &sql, options)?
            }
        };
        if self.lowest > 0 {
            frame = frame.filter(
                col("id")
                    .gt_eq(lit(self.lowest))
                    .and(col("ds").neq(lit("none"))),
            );
        }
        self.answer = from_frame(&frame.collect()?);
        Ok(())
    }

    fn stream(&mut self, service: &Service, sink: SinkOptions, rng: &mut Rng) -> Result<()> {
        let options = StreamOptions {
            sink,
            auto_flush: rng.bool(),
            ..StreamOptions::default()
        };
        let writer = service.table(&self.table).stream_writer(options).wait()?;
        let outcome = self.input.chunks(15).try_for_each(|rows| {
            writer.write(vec![batch(&to_frame(rows))]).wait()?;
            writer.flush().wait().map(drop)
        });
        self.accepted = writer.progress().rows();
        outcome
    }

    /// Some tasks run twice: their first attempt dies with its streams open, or loses its receipt.
    fn share(&self, service: &Service, options: SinkOptions, rng: &mut Rng) -> Result<()> {
        let session = service
            .table(&self.table)
            .begin_write(None, options)
            .wait()?;
        let mut receipts = Vec::new();
        for (task, rows) in self.input.chunks(20).enumerate() {
            let worker = session.handle().clone().connect(&service.client);
            let (task, rows) = (task.to_string(), batch(&to_frame(rows)));
            let (attempts, is_numbered) = (rng.u64(1..=2), rng.bool());
            for attempt in 1..=attempts {
                // An attempt that has closed its streams may have used up the next number.
                let closed = worker.closed_streams().wait()?;
                let unused = closed.iter().map(|stream| stream.version + 1).max();
                let version = is_numbered.then_some(attempt.max(unused.unwrap_or(1)));
                let mut writer = worker.writer(rows.schema_ref(), &task, version).wait()?;
                writer.write(rows.clone()).wait()?;
                writer.flush().wait()?;
                if attempt == attempts || rng.bool() {
                    let receipt = writer.close().wait()?;
                    receipts.extend((attempt == attempts).then_some(receipt));
                }
            }
        }
        session.commit(&receipts).wait().map(drop)
    }
}
