//! Converts an answer to its protobuf message and payload, and back.

use std::time::Duration;

use ps_core::advanced::Shipment;
use ps_core::{
    Assignment, Checkpointed, Error, Joined, Page, Pulled, Pushed, Response, Result, RoundReport,
    Step, Weights,
};
use serde_json::{Value, json};

use super::call::unsupported;
use super::fields::{from_json, into_all, required, to_json};
use super::proto::answer::Outcome;
use super::proto::assignment::Kind;
use super::proto::{Empty, pushed};
use super::{Packer, Unpacker, nanoseconds, proto};

pub(crate) fn encode(id: u64, answer: Result<Response>) -> (proto::Answer, Packer) {
    let mut payload = Packer::default();
    let mut group = None;
    let outcome = answer.and_then(|mut response| {
        if let Response::InGroup(inner, answer) = response {
            (response, group) = (*inner, Some(payload.bytes(to_json(&answer)?)));
        }
        encode_response(response, &mut payload)
    });
    let outcome =
        outcome.unwrap_or_else(|error| Outcome::Failure(encode_error(error, &mut payload)));
    let arrays = std::mem::take(&mut payload.arrays);
    (proto::Answer { id, arrays, outcome: Some(outcome), change: 0, term: 0, group }, payload)
}

fn encode_response(response: Response, payload: &mut Packer) -> Result<Outcome> {
    Ok(match response {
        Response::Done => Outcome::Done(Empty {}),
        Response::Joined(Joined { step, consistency, lease, .. }) => {
            Outcome::Joined(proto::Joined {
                step: step.0,
                lease_nanoseconds: nanoseconds(lease),
                consistency_json: to_json(&consistency)?,
            })
        }
        Response::Version(version) => Outcome::Version(version.into()),
        Response::Pulled(Pulled { step, weights, .. }) => Outcome::Pulled(proto::Pulled {
            step: step.0,
            weights: encode_weights(weights, payload),
        }),
        Response::Pushed(Pushed { next_step, versions, round, weights, .. }) => {
            let round = round.map(|report| pushed::Round {
                number: report.round.0,
                participants: report.participants.iter().map(ToString::to_string).collect(),
                metrics: report
                    .metrics
                    .iter()
                    .map(|(name, value)| (name.clone(), *value))
                    .collect(),
            });
            Outcome::Pushed(proto::Pushed {
                next_step: next_step.0,
                versions: into_all(versions),
                round,
                weights: encode_weights(weights, payload),
            })
        }
        Response::Page(Page { keys, values, version, next, .. }) => Outcome::Page(proto::Page {
            keys: payload.keys(keys.into()),
            values: payload.tensor(values),
            version: Some(version.into()),
            next: next.map(Into::into),
        }),
        Response::Assigned(assignment) => Outcome::Assigned(encode_assignment(assignment)?),
        Response::Checkpointed(Checkpointed { number, step, bytes, .. }) => {
            Outcome::Checkpointed(proto::Checkpointed { number, step: step.0, bytes })
        }
        Response::Stats(stats) => Outcome::StatsJson(to_json(&stats)?),
        Response::Shipped(mut shipment) => {
            let (head, arrays) = (payload.bytes(to_json(&shipment)?), shipment.arrays_mut());
            let arrays =
                arrays.into_iter().flat_map(std::mem::take).map(|array| payload.tensor(array));
            Outcome::Shipped(proto::Shipped { head, arrays: arrays.collect() })
        }
        _ => return Err(unsupported()),
    })
}

fn encode_assignment(assignment: Assignment) -> Result<proto::Assignment> {
    let (kind, state) = match assignment {
        Assignment::Train { task, state } => (Kind::Train(task.into()), state.to_vec()),
        Assignment::Review { task, state } => (Kind::Review(task.into()), state.to_vec()),
        Assignment::Finished { state } => (Kind::Finished(Empty {}), state.to_vec()),
        Assignment::Round(round) => (Kind::Round(round.0), Vec::new()),
        Assignment::Idle => (Kind::Idle(Empty {}), Vec::new()),
        _ => return Err(unsupported()),
    };
    Ok(proto::Assignment { kind: Some(kind), state })
}

fn encode_weights(weights: Vec<Weights>, payload: &mut Packer) -> Vec<proto::Weights> {
    let encode = |Weights { values, version, found, diverged, .. }| proto::Weights {
        values: payload.tensor(values),
        version: Some(version.into()),
        found: (!found.is_empty()).then(|| payload.bytes(into_all::<_, u8, Vec<_>>(found))),
        diverged,
        rounding: None,
    };
    weights.into_iter().map(encode).collect()
}

fn encode_error(error: Error, payload: &mut Packer) -> proto::Failure {
    let (kind, details) = match serde_json::to_value(&error) {
        Ok(Value::String(kind)) => (kind, Value::Null),
        Ok(Value::Object(object)) => object.into_iter().next().unwrap_or_default(),
        _ => Default::default(),
    };
    let message = error.to_string();
    let weights = if let Error::LateUpdate { weights, .. } = error {
        encode_weights(weights, payload)
    } else {
        Vec::new()
    };
    proto::Failure { kind, message, details_json: details.to_string(), weights }
}

/// The weights that an answer carries, with one entry for each read of the call.
pub(crate) fn weights(head: &mut proto::Answer) -> &mut [proto::Weights] {
    match &mut head.outcome {
        Some(
            Outcome::Pulled(proto::Pulled { weights, .. })
            | Outcome::Pushed(proto::Pushed { weights, .. })
            | Outcome::Failure(proto::Failure { weights, .. }),
        ) => weights,
        _ => &mut [],
    }
}

/// Whether the answer says that its server does not lead, or no longer does.
pub(crate) fn shows_no_leader(head: &proto::Answer) -> bool {
    matches!(&head.outcome, Some(Outcome::Failure(failure)) if ["not_primary", "stopped"].contains(&&*failure.kind))
}

/// Decodes an answer. A malformed answer leaves the call's outcome unknown, since the server may have applied the call.
pub(crate) fn decode(head: proto::Answer, arrays: &mut Unpacker) -> Result<Response> {
    let decoded = required(head.outcome, "outcome that this client knows")
        .and_then(|outcome| decode_outcome(outcome, arrays));
    let decoded = decoded.and_then(|result| match head.group {
        Some(group) => arrays
            .json(group)
            .map(|answer| result.map(|response| Response::InGroup(response.into(), answer))),
        None => Ok(result),
    });
    decoded.unwrap_or_else(|problem| {
        Err(Error::unknown(format!("the server's answer cannot be read: {problem}")))
    })
}

fn decode_outcome(outcome: Outcome, arrays: &mut Unpacker) -> Result<Result<Response>> {
    Ok(Ok(match outcome {
        Outcome::Failure(proto::Failure { kind, message, details_json, weights }) => {
            let details: Value = from_json(&details_json, "details_json")?;
            let mut error = serde_json::from_value(json!({ kind: details }))
                .unwrap_or_else(|_| Error::unknown(message));
            if let Error::LateUpdate { weights: place, .. } = &mut error {
                *place = decode_weights(weights, arrays)?;
            }
            return Ok(Err(error));
        }
        Outcome::Done(_) => Response::Done,
        Outcome::Joined(proto::Joined { step, lease_nanoseconds, consistency_json }) => {
            let consistency = from_json(&consistency_json, "consistency_json")?;
            let lease = Duration::from_nanos(lease_nanoseconds);
            Response::Joined(Joined::new(Step(step), consistency, lease))
        }
        Outcome::Version(version) => Response::Version(version.into()),
        Outcome::Pulled(proto::Pulled { step, weights }) => {
            Response::Pulled(Pulled::new(Step(step), decode_weights(weights, arrays)?))
        }
        Outcome::Pushed(proto::Pushed { next_step, versions, round, weights }) => {
            let round = round.map(|round| {
                RoundReport::new(
                    Step(round.number),
                    into_all(round.participants),
                    round.metrics.into_iter().collect(),
                )
            });
            let weights = decode_weights(weights, arrays)?;
            Response::Pushed(Pushed::new(Step(next_step), into_all(versions), round, weights))
        }
        Outcome::Page(proto::Page { keys, values, version, next }) => Response::Page(Page::new(
            arrays.keys(keys)?,
            arrays.tensor(values)?,
            required(version, "version")?.into(),
            next.map(Into::into),
        )),
        Outcome::Assigned(assignment) => Response::Assigned(decode_assignment(assignment)?),
        Outcome::Checkpointed(proto::Checkpointed { number, step, bytes }) => {
            Response::Checkpointed(Checkpointed::new(number, Step(step), bytes))
        }
        Outcome::StatsJson(text) => Response::Stats(from_json(&text, "stats_json")?),
        Outcome::Shipped(proto::Shipped { head, arrays: indices }) => {
            let mut shipment: Box<Shipment> = arrays.json(head)?;
            if let Some(place) = shipment.arrays_mut() {
                *place =
                    indices.into_iter().map(|index| arrays.tensor(index)).collect::<Result<_>>()?;
            }
            Response::Shipped(shipment)
        }
    }))
}

fn decode_assignment(proto::Assignment { kind, state }: proto::Assignment) -> Result<Assignment> {
    Ok(match required(kind, "assignment")? {
        Kind::Train(task) => Assignment::Train { task: task.into(), state: state.into() },
        Kind::Review(task) => Assignment::Review { task: task.into(), state: state.into() },
        Kind::Finished(_) => Assignment::Finished { state: state.into() },
        Kind::Round(round) => Assignment::Round(Step(round)),
        Kind::Idle(_) => Assignment::Idle,
    })
}

fn decode_weights(weights: Vec<proto::Weights>, arrays: &mut Unpacker) -> Result<Vec<Weights>> {
    let decode = |proto::Weights { values, version, found, diverged, rounding: _ }| {
        let found = found.map(|found| arrays.tensor(found)).transpose()?;
        let found =
            found.iter().flat_map(ps_core::Tensor::as_bytes).map(|&byte| byte != 0).collect();
        let values = arrays.tensor(values)?;
        Ok(Weights::new(values, required(version, "version")?.into(), found, diverged))
    };
    weights.into_iter().map(decode).collect()
}
