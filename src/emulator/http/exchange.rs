//! The life of one request: logging, admission, faults, handling and the response.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::Request;
use axum::response::Response;
use bytes::Bytes;
use http::{HeaderValue, StatusCode};
use serde_json::Value;

use super::call::{Call, ROUTE_TOKEN, Resource, Route};
use super::log::{InFlight, RequestRecord};
use super::reply::{JSON, Payload, Reply};
use super::{auth, damage, transfer};
use crate::emulator::refusal::{Outcome, Refusal};
use crate::emulator::rest::instances;
use crate::emulator::service::Service;
use crate::emulator::{Fault, FaultKind, random_id};

pub(super) async fn respond(
    service: Arc<Service>,
    server: SocketAddr,
    request: Request,
) -> Response {
    let (head, body) = request.into_parts();
    let mut call = Call::new(server, head, service.behaviour());
    let fault = service.faults.draw(&call);
    call.faulted = fault.as_ref().is_some_and(|fault| {
        !matches!(fault.kind, FaultKind::Slow { .. } | FaultKind::Stall { .. })
    });
    let in_flight = service.log.begin(RequestRecord {
        action: call.action.clone(),
        query: call.query.iter().cloned().collect(),
        route_token: call.header(ROUTE_TOKEN).map(str::to_owned),
        signature: auth::scheme(&call).into(),
        fault: fault.as_ref().and_then(|fault| fault.kind.name()),
        ..RequestRecord::default()
    });
    // Credentials are judged on arrival, however long the body then takes.
    let admission = admit(&service, &call, &in_flight);
    let bytes_per_second = match fault.as_ref().map(|fault| &fault.kind) {
        Some(FaultKind::Slow { bytes_per_second }) => Some(*bytes_per_second),
        _ => call.behaviour.bytes_per_second,
    };

    let limit = call.behaviour.max_request_bytes;
    let Ok((body, length)) = transfer::receive(body, bytes_per_second, limit).await else {
        return transfer::hang_up();
    };
    call.body = body;
    in_flight.record().bytes_in = length;
    in_flight.record().body = logged_body(&call);
    let admission = admission.and_then(|()| {
        let message = format!("the body has {length} bytes, and the limit is {limit}");
        if length > limit {
            Err(Refusal::new(413, "RequestEntityTooLarge", message))
        } else {
            Ok(())
        }
    });

    let exchange = Exchange {
        service,
        call: Arc::new(call),
        fault,
        bytes_per_second,
        request_id: random_id(),
    };
    // A task of its own, so that a request whose client has gone still takes effect.
    let task = tokio::spawn(exchange.run(admission, in_flight));
    task.await.unwrap_or_else(|_| transfer::hang_up())
}

fn admit(service: &Service, call: &Call, in_flight: &InFlight) -> Outcome<()> {
    if let Some(limit) = call.behaviour.max_concurrent_requests
        && in_flight.concurrency > limit
    {
        let message = format!("ODPS-0110054: all {limit} slots are in use");
        return Err(Refusal::new(429, "SlotExceeded", message));
    }
    service.identities.check(call)
}

fn logged_body(call: &Call) -> Value {
    match call.route {
        Route::Rest {
            resource: Resource::NewInstance,
            ..
        } => instances::submitted_sql(call).into(),
        _ if call.has_content_type(JSON) => call.json().unwrap_or_default(),
        _ => Value::Null,
    }
}

struct Exchange {
    service: Arc<Service>,
    call: Arc<Call>,
    fault: Option<Fault>,
    bytes_per_second: Option<u64>,
    request_id: String,
}

/// What a fault does in place of the reply.
enum Interruption {
    HangUp,
    Answer(Reply),
}

impl Exchange {
    async fn run(self, admission: Outcome<()>, in_flight: InFlight) -> Response {
        pause(self.call.behaviour.latency_ms).await;
        let reply = match self.reply(admission, &in_flight).await {
            Ok(reply) | Err(Interruption::Answer(reply)) => reply,
            Err(Interruption::HangUp) => return transfer::hang_up(),
        };
        self.response(reply, in_flight)
    }

    async fn reply(
        &self,
        admission: Outcome<()>,
        in_flight: &InFlight,
    ) -> Result<Reply, Interruption> {
        self.strike(false).await?;
        let outcome = match admission {
            Ok(()) => self.handle().await,
            Err(refusal) => Err(refusal),
        };
        let reply = outcome.unwrap_or_else(|refusal| self.refuse(&refusal));
        in_flight.record().rows = reply.rows;
        self.strike(true).await?;
        Ok(reply)
    }

    async fn handle(&self) -> Outcome<Reply> {
        let (service, call) = (self.service.clone(), self.call.clone());
        let fault = self.fault.clone();
        let work = tokio::task::spawn_blocking(move || {
            let mut reply = service.handle(&call)?;
            if let Some(fault) = fault.filter(|_| reply.status < 300) {
                damage::inflict(&fault.kind, &mut reply);
            }
            reply.payload = Payload::Bytes(reply.payload.into_wire());
            Ok(reply)
        });
        work.await
            .map_err(|cause| Refusal::new(500, "InternalServerError", cause.to_string()))?
    }

    /// Applies the fault, if it is one that strikes at this point.
    async fn strike(&self, after_effect: bool) -> Result<(), Interruption> {
        let Some(fault) = self
            .fault
            .as_ref()
            .filter(|fault| fault.after_effect == after_effect)
        else {
            return Ok(());
        };
        let answer = match &fault.kind {
            FaultKind::Reset => return Err(Interruption::HangUp),
            FaultKind::Stall { ms } => {
                pause(*ms).await;
                return Ok(());
            }
            FaultKind::ExpireSession => {
                if let Some(id) = self.call.parameter("SessionId") {
                    self.service.sessions.expire(Some(id));
                }
                return Ok(());
            }
            FaultKind::GatewayHtml { status } => {
                let page = format!("<html><body><h1>{status}</h1><hr>gateway</body></html>");
                Reply::new("text/html", page).with_status(*status)
            }
            FaultKind::Status {
                status,
                code,
                message,
            } => self.refuse(&Refusal::new(*status, code, message)),
            FaultKind::Redirect { location } => Reply::empty()
                .with_status(307)
                .with_header("location", location),
            FaultKind::ExpireToken => self.refuse(&Refusal::expired_credentials()),
            FaultKind::TableModified => self.refuse(&Refusal::table_modified()),
            _ => return Ok(()),
        };
        Err(Interruption::Answer(answer))
    }

    fn refuse(&self, refusal: &Refusal) -> Reply {
        Reply::refusal(&self.call, refusal, &self.request_id)
    }

    fn response(&self, reply: Reply, in_flight: InFlight) -> Response {
        let parts = reply.payload.into_wire();
        let mut length: usize = parts.iter().map(Bytes::len).sum();
        let mut break_after = None;
        if let Some(FaultKind::CutBody { fraction }) = self.fault.as_ref().map(|fault| &fault.kind)
        {
            // At least one promised byte must go missing, even from an empty body.
            length = length.max(1);
            break_after = Some(((length as f64 * fraction) as usize).min(length - 1));
        }
        let status =
            StatusCode::from_u16(reply.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        in_flight.record().status = status.as_u16();

        let mut response = Response::new(transfer::send(
            parts,
            self.bytes_per_second,
            break_after,
            in_flight,
        ));
        *response.status_mut() = status;
        let standard = [
            ("content-type", reply.content_type.to_owned()),
            ("content-length", length.to_string()),
            ("server", "maxstorage-emulator".to_owned()),
            ("x-odps-request-id", self.request_id.clone()),
        ];
        for (name, value) in standard.into_iter().chain(reply.headers) {
            if let Ok(value) = HeaderValue::try_from(value) {
                response.headers_mut().insert(name, value);
            }
        }
        response
    }
}

async fn pause(milliseconds: u64) {
    if milliseconds > 0 {
        tokio::time::sleep(Duration::from_millis(milliseconds)).await;
    }
}
