//! One write stream, and the three ways in which a failed request is kept from doubling rows.

use std::fs::File;
use std::io::{Read, Seek, Write};

use bytes::Bytes;

use crate::client::retry::Retry;
use crate::client::write_api::{
    StreamId, StreamPosition, StreamReply, WriteApi, WriteReply, WriteSchema, scalar_text,
};
use crate::error::{Error, ErrorKind, Result};
use crate::report::note;

const ACCESS_TOKEN: &str = "x-odps-max-storage-write-access-token";

pub(super) struct Stream {
    pub api: WriteApi,
    pub id: StreamId,
    /// The rows that the service has accepted.
    pub rows: u64,
    /// Of the last streaming write.
    pub staging_id: Option<String>,
    safeguard: Safeguard,
}

enum Safeguard {
    /// The service recognises a repeat by its row offset.
    ExactlyOnce { token: String },
    /// All requests are kept, to be sent again under a higher version, which replaces this one.
    Spool(Spool),
    /// Rows appear without a commit, so a request that may have arrived is never repeated.
    AtMostOnce {
        table_id: Option<String>,
        schema_version: Option<String>,
    },
}

impl Stream {
    /// With `may_be_taken`, an earlier attempt of the same task may have left rows under this id.
    pub async fn open(
        session: &WriteApi,
        mut id: StreamId,
        may_be_taken: bool,
    ) -> Result<(Self, WriteSchema)> {
        let api = session.for_stream();
        let reply = create_empty(&api, &mut id, may_be_taken).await?;
        let safeguard = match reply.access_token.filter(|token| !token.is_empty()) {
            _ if api.is_streaming() => Safeguard::AtMostOnce {
                table_id: reply.table_id,
                schema_version: reply.schema_version.as_ref().map(scalar_text),
            },
            Some(token) => Safeguard::ExactlyOnce { token },
            None => Safeguard::Spool(Spool::new(may_be_taken)),
        };
        let stream = Self {
            api,
            id,
            rows: 0,
            staging_id: None,
            safeguard,
        };
        Ok((stream, reply.table_schema))
    }

    pub async fn write(&mut self, rows: usize, body: Bytes) -> Result<()> {
        let outcome = match &mut self.safeguard {
            Safeguard::ExactlyOnce { token } => {
                write_at_offset(&self.api, &self.id, token, self.rows, rows, body).await
            }
            Safeguard::Spool(spool) => spool.write(&self.api, &mut self.id, rows, body).await,
            Safeguard::AtMostOnce {
                table_id,
                schema_version,
            } => {
                let request = (self.api.write_request(&self.id, rows, body))
                    .param_if("TableId", table_id.as_ref())
                    .param_if("SchemaVersion", schema_version.as_ref());
                let reply = self.api.client.call_at_most_once(&request).await;
                let reply = reply.and_then(|reply| reply.json::<WriteReply>());
                let staged =
                    reply.map(|reply| self.staging_id = reply.staging_id.as_ref().map(scalar_text));
                staged.map_err(|error| match error.had_no_effect() {
                    true => error,
                    false => error.with_kind(ErrorKind::CommitOutcomeUnknown).advise(format_args!(
                        "These {rows} rows may or may not be in the table, so they were not sent again"
                    )),
                })
            }
        };
        outcome.map_err(|error| {
            let (stream, session) = (&self.id.id, &self.api.session_id);
            error.during(format_args!(
                "writing at offset {} of stream {stream} in session {session}",
                self.rows
            ))
        })?;
        self.rows += rows as u64;
        Ok(())
    }
}

/// Creates the stream, under a higher version if this one holds another attempt's rows.
async fn create_empty(
    api: &WriteApi,
    id: &mut StreamId,
    may_be_taken: bool,
) -> Result<StreamReply> {
    loop {
        let mut reply = api.create_stream(id).await?;
        if !may_be_taken {
            return Ok(reply);
        }
        let position = api.stream_position(id).await?;
        if position.row_offset == 0 {
            if reply
                .access_token
                .as_ref()
                .is_some_and(|token| !token.is_empty())
            {
                reply.access_token = position.access_token.or(reply.access_token);
            }
            return Ok(reply);
        }
        id.version += 1;
    }
}

async fn write_at_offset(
    api: &WriteApi,
    id: &StreamId,
    token: &mut String,
    offset: u64,
    rows: usize,
    body: Bytes,
) -> Result<()> {
    let end = offset + rows as u64;
    let astray = |reported: &dyn std::fmt::Display| {
        Error::protocol(format!(
            "the service counts {reported} rows where there should be {end}"
        ))
        .give_up()
    };
    let request = api.write_request(id, rows, body).param("RowOffset", offset);
    let mut retry = api.client.retry();
    loop {
        let request = request.clone().header(ACCESS_TOKEN, token.clone());
        let error = match send(api, &request, &retry).await {
            Ok(reply) => {
                let next = reply
                    .exactly_once_row_offset
                    .filter(|next| *next >= 0 && *next as u64 != end);
                return next.map_or(Ok(()), |next| Err(astray(&next)));
            }
            // An earlier try may have arrived late, and taken this offset or the token.
            Err(error)
                if retry.in_doubt()
                    && matches!(error.status(), Some(400 | 403 | 409))
                    && error.kind() != ErrorKind::TableChanged =>
            {
                error.with_kind(ErrorKind::Protocol)
            }
            Err(error) => error,
        };
        retry.pause(error).await?;
        if retry.in_doubt() {
            let position = api.stream_position(id).await?;
            *token = position
                .access_token
                .filter(|fresh| !fresh.is_empty())
                .unwrap_or(token.clone());
            match position.row_offset {
                reported if reported == end => return Ok(()),
                reported if reported == offset => {}
                reported => return Err(astray(&reported)),
            }
        }
    }
}

async fn send(
    api: &WriteApi,
    request: &crate::client::transport::Request,
    retry: &Retry,
) -> Result<WriteReply> {
    api.client.call_once(request, retry).await?.json()
}

/// The requests of a stream, in a temporary file.
struct Spool {
    file: Option<File>,
    /// The rows and bytes of each.
    requests: Vec<(usize, usize)>,
    /// Whether another attempt of the task may have used the higher versions.
    may_be_taken: bool,
}

impl Spool {
    fn new(may_be_taken: bool) -> Self {
        Self {
            file: None,
            requests: Vec::new(),
            may_be_taken,
        }
    }

    async fn write(
        &mut self,
        api: &WriteApi,
        id: &mut StreamId,
        rows: usize,
        body: Bytes,
    ) -> Result<()> {
        let failed = |error| Error::local(error).during("keeping a copy of the request in TMPDIR");
        let file = match &mut self.file {
            Some(file) => file,
            absent => absent.insert(tempfile::tempfile().map_err(failed)?),
        };
        file.write_all(&body).map_err(failed)?;
        self.requests.push((rows, body.len()));

        let mut retry = api.client.retry();
        let (mut next, mut loaded) = (self.requests.len() - 1, Some(body));
        while let Some((rows, length)) = self.requests.get(next).copied() {
            let body = match loaded.take() {
                Some(body) => body,
                None => {
                    let mut bytes = vec![0; length];
                    file.read_exact(&mut bytes).map_err(failed)?;
                    bytes.into()
                }
            };
            let mut request = api.write_request(id, rows, body.clone());
            request.caller_repeats = true;
            let Err(error) = send(api, &request, &retry).await else {
                next += 1;
                continue;
            };
            let was_refused = error.had_no_effect();
            retry.pause(error).await?;
            // A refusal may come from a gateway that had passed the request on.
            let accepted: usize = self.requests[..next].iter().map(|(rows, _)| rows).sum();
            let is_unchanged = |position: StreamPosition| position.row_offset == accepted as u64;
            if was_refused && api.stream_position(id).await.is_ok_and(is_unchanged) {
                loaded = Some(body);
            } else {
                id.version += 1;
                note!("sending stream {} again as version {}", id.id, id.version);
                create_empty(api, id, self.may_be_taken).await?;
                file.rewind().map_err(failed)?;
                next = 0;
            }
        }
        Ok(())
    }
}
