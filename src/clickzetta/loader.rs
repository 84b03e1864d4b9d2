//! One load: any number of rows, then one commit, and the clean-up after either end.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::address::Address;
use super::files::{Encoder, Unwritten};
use super::job::{Fate, Job};
use super::keys::KeyLog;
use super::options::{LoadMode, LoadOptions, LoadResult, Pace};
use super::service::Service;
use super::statements;
use super::table::{Definition, Name};
use super::target::Target;
use super::volume::Volume;
use crate::error::{Error, ErrorKind, Result};
use crate::report::{Progress, note};
use crate::runtime::{Call, compute, spawn_clean_up};
use crate::write::chunker::{Chunk, Chunker};

/// The wait for uploads on the wire, and for the whole clean-up.
const UPLOAD_GRACE: Duration = Duration::from_secs(3);
const CLEAN_UP_PATIENCE: Duration = Duration::from_secs(15);

/// Loads Arrow batches into a ClickZetta table. No row is visible before [`commit`](Self::commit).
///
/// Any error aborts the load, and so does dropping the loader. The [module](super) has an example.
pub struct Loader {
    load: Arc<Load>,
    pace: Pace,
    chunker: Chunker,
    uploads: JoinSet<Result<()>>,
    /// False from the start of a call until its success, and for good once the load has ended.
    usable: bool,
    /// Is set when the load ends, and fires when its clean-up has.
    cleaned_up: Option<CancellationToken>,
}

/// What the loader shares with its tasks.
struct Load {
    encoder: Encoder,
    volume: Volume,
    progress: Arc<Progress>,
    commit: OnceLock<Job>,
}

impl Loader {
    /// Logs in at `url`, and matches the columns of `schema` by name to those of `table`.
    pub fn start<'a>(
        url: &'a str,
        table: &'a str,
        schema: &'a Schema,
        options: LoadOptions,
    ) -> Call<'a, Self> {
        Call::new(async move {
            options.validate()?;
            let service = Service::new(Address::parse(url)?, options.settings()?);
            let name = Name::parse(table, &service.address)?;
            let label = name.plain();
            let started = Self::open(service, name, schema, &options).await;
            started.map_err(|error| error.with_table(label))
        })
    }

    async fn open(
        service: Service,
        name: Name,
        schema: &Schema,
        options: &LoadOptions,
    ) -> Result<Self> {
        let definition = Definition::fetch(&service, &name).await?;
        let target = Target::new(name.clone(), &definition, schema, options)?;
        let pace = options.pace(&service.settings);
        let is_upsert = options.mode == LoadMode::Upsert;
        let hints = statements::hints(options.prefer_internal_endpoint);
        let load = Load {
            encoder: Encoder {
                mapping: target.mapping(schema, options.time_zone.as_deref())?,
                keys: is_upsert.then(|| KeyLog::new(&target)).transpose()?,
                file_bytes: pace.file_bytes,
                target,
            },
            progress: Arc::new(Progress::new(name.plain())),
            volume: Volume::new(service, name, hints),
            commit: OnceLock::new(),
        };
        Ok(Self {
            load: Arc::new(load),
            pace,
            chunker: Chunker::default(),
            uploads: JoinSet::new(),
            usable: true,
            cleaned_up: None,
        })
    }

    /// The rows and bytes that have been uploaded so far.
    pub fn progress(&self) -> &Arc<Progress> {
        &self.load.progress
    }

    /// Adds rows. It returns at once unless the buffers are full, so a bad value or a failed
    /// upload may be reported by a later call.
    pub fn write(&mut self, batch: RecordBatch) -> Call<'_, ()> {
        Call::new(async move {
            self.begin_call()?;
            if let Err(error) = self.add(batch).await {
                return Err(self.fail(error, false).await);
            }
            self.usable = true;
            Ok(())
        })
    }

    /// Uploads the rest and commits. An error says whether the table has changed.
    pub fn commit(&mut self) -> Call<'_, LoadResult> {
        Call::new(async {
            self.begin_call()?;
            match self.finish().await {
                Ok(result) => {
                    self.end(false).cancelled().await;
                    Ok(result)
                }
                Err(error) => Err(self.fail(error, false).await),
            }
        })
    }

    /// Discards the load, and cancels its commit if that is running. If the commit has happened,
    /// or may have, this fails with what is known of it.
    pub fn abort(&mut self) -> Call<'_, ()> {
        Call::new(async {
            let error = self.fail(Error::cancelled(), true).await;
            match error.kind() {
                ErrorKind::Cancelled => Ok(()),
                _ => Err(error),
            }
        })
    }

    fn begin_call(&mut self) -> Result<()> {
        let ended = || Error::argument("this load has ended or been interrupted; begin a new one");
        std::mem::take(&mut self.usable)
            .then_some(())
            .ok_or_else(ended)
    }

    async fn add(&mut self, mut batch: RecordBatch) -> Result<()> {
        if !self.load.encoder.mapping.fits(batch.schema_ref()) {
            let problem = "a batch has other columns than the loader was started with";
            return Err(Error::argument(problem));
        }
        while batch.num_rows() > 0 {
            if let Some(chunk) = self.chunker.fill(&mut batch, self.pace.file_bytes) {
                self.launch(chunk).await?;
            }
        }
        Ok(())
    }

    async fn launch(&mut self, chunk: Chunk) -> Result<()> {
        self.wait_for_uploads(self.pace.files - 1).await?;
        self.uploads.spawn(self.load.clone().stage(chunk.into()));
        Ok(())
    }

    /// Waits until at most `left` are in flight, and reports any that has failed.
    async fn wait_for_uploads(&mut self, left: usize) -> Result<()> {
        loop {
            let ended = match self.uploads.len() > left {
                true => self.uploads.join_next().await,
                false => self.uploads.try_join_next(),
            };
            let Some(outcome) = ended else { return Ok(()) };
            outcome.map_err(Error::local)??;
        }
    }

    async fn finish(&mut self) -> Result<LoadResult> {
        if let Some(chunk) = self.chunker.take() {
            self.launch(chunk).await?;
        }
        self.wait_for_uploads(0).await?;
        let load = self.load.clone();
        compute(move || {
            load.encoder
                .keys
                .iter()
                .try_for_each(KeyLog::require_distinct)
        })
        .await?;

        let (load, volume) = (&self.load, &self.load.volume);
        let paths = volume.paths();
        if let Some(sql) = statements::commit(&load.encoder.target, &paths) {
            let job = load.commit.get_or_init(|| Job::new(sql, &volume.hints));
            note!("committing {} files as job {}", paths.len(), job.id());
            let outcome = job.run(&volume.service).await;
            outcome.map_err(|error| error.during("committing"))?;
        }
        Ok(LoadResult {
            rows: load.progress.rows(),
            bytes_sent: load.progress.bytes(),
            files: paths.len(),
            job_id: load.commit.get().map(Job::id),
        })
    }

    /// Ends the load, and returns `cause` with what that means for the table.
    async fn fail(&mut self, cause: Error, cancel_commit: bool) -> Error {
        self.end(cancel_commit).cancelled().await;
        let load = &self.load;
        let id = load.commit.get().map(Job::id).unwrap_or_default();
        let code = cause.code().map(str::to_owned);
        let mut error = match load.fate() {
            Fate::NoEffect => {
                cause.advise("Nothing was committed: the table's rows are as they were")
            }
            Fate::Succeeded => (cause.with_kind(ErrorKind::InvalidArgument)).advise(format_args!(
                "The load had been committed, in full, by job {id}"
            )),
            Fate::InDoubt => (cause.with_kind(ErrorKind::CommitOutcomeUnknown))
                .advise(format_args!(
                    "Whether the commit happened cannot be known. Look up job {id} before loading \
                     again"
                ))
                .with_reply(500, code, Some(id)),
        };
        if !load.volume.paths().is_empty() {
            let folder = &load.volume.folder;
            error = error.advise(format_args!(
                "Files may be left in {folder}/ of the table's volume"
            ));
        }
        error.with_table(load.encoder.target.name.plain())
    }

    /// Starts the clean-up, once. It runs on whether or not the returned token is awaited.
    fn end(&mut self, cancel_commit: bool) -> CancellationToken {
        self.usable = false;
        let start = || {
            self.load.volume.stop.cancel();
            let cleaned_up = CancellationToken::new();
            let guard = cleaned_up.clone().drop_guard();
            let (load, uploads) = (self.load.clone(), std::mem::take(&mut self.uploads));
            spawn_clean_up(async move {
                let _guard = guard;
                let outcome = timeout(CLEAN_UP_PATIENCE, load.clean_up(uploads, cancel_commit));
                if let Err(error) = outcome.await.map_err(Error::local).flatten() {
                    note!("files may be left in {}: {error}", load.volume.folder);
                }
            });
            cleaned_up
        };
        self.cleaned_up.get_or_insert_with(start).clone()
    }
}

impl Drop for Loader {
    fn drop(&mut self) {
        self.end(true);
    }
}

impl Load {
    fn fate(&self) -> Fate {
        self.commit.get().map_or(Fate::NoEffect, Job::fate)
    }

    async fn stage(self: Arc<Self>, mut rest: Unwritten) -> Result<()> {
        while !rest.is_empty() {
            let load = self.clone();
            let encoding = compute(move || Ok((load.encoder.encode(&mut rest)?, rest)));
            let (file, left) = self.volume.unless_stopped(encoding).await?;
            rest = left;
            let size = file.bytes.len();
            let uploaded = self.volume.upload(file.bytes).await;
            uploaded.map_err(|error| error.during("uploading a file"))?;
            self.progress.add(file.rows, size);
        }
        Ok(())
    }

    async fn clean_up(&self, mut uploads: JoinSet<Result<()>>, cancel_commit: bool) -> Result<()> {
        let all_ended = async move { while uploads.join_next().await.is_some() {} };
        let none_can_arrive = timeout(UPLOAD_GRACE, all_ended).await.is_ok();
        if let Some(job) = self.commit.get()
            && cancel_commit
            && job.fate() == Fate::InDoubt
        {
            job.cancel(&self.volume.service).await?;
        }
        if self.fate() == Fate::InDoubt {
            // The job may be reading the files.
            return Ok(());
        }
        self.volume.remove_files().await?;
        if none_can_arrive {
            self.volume.forget_files();
        }
        Ok(())
    }
}
