//! What a read session tells about a table without any download.

use super::ScanOptions;
use super::scope::Scope;
use crate::catalog::Table;
use crate::error::Error;
use crate::predicate::Condition;
use crate::runtime::Call;

impl Table {
    /// The exact number of rows, from a read session's count.
    pub fn count_rows(&self) -> Call<'_, u64> {
        Call::new(async {
            self.scan(ScanOptions::without_times())
                .await?
                .count_rows()
                .await
        })
    }

    /// The newest version of a Delta table: the watermark for reading its changes.
    pub fn latest_version(&self) -> Call<'_, u64> {
        self.call(async {
            let options = ScanOptions {
                changes: Some(super::Changes::Append),
                ..ScanOptions::without_times()
            };
            let run = self.scan(options).await?.run(false)?;
            let scope = Scope {
                table: self.clone(),
                partitions: None,
                condition: Condition::Always,
            };
            let version = run.open(&scope, &[]).await?.latest_version;
            (version.and_then(|version| version.try_into().ok())).ok_or_else(|| {
                Error::unsupported("the table has no versions: only Delta tables do")
            })
        })
    }
}

impl ScanOptions {
    /// For a scan that reads no values, and so need not ask for the project's zone.
    fn without_times() -> Self {
        Self {
            time_zone: Some("UTC".into()),
            ..Self::default()
        }
    }
}
