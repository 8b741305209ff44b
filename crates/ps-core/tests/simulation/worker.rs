//! A worker that follows the protocol over a network that it cannot trust.

use std::rc::Rc;
use std::time::Duration;

use ps_core::*;
use rand::RngExt;

use crate::scenario::{DENSE, DENSE_LEN, LEASE, ROWS, STAGES, Scenario, TIMEOUT};
use crate::server::reads;
use crate::timeline::{Event, Message, Timeline, WorkerEvent};

pub(crate) struct Worker {
    number: usize,
    scenario: Scenario,
    /// Without a job, the pushes that it has still to see applied. This survives a restart.
    pushes_left: u64,
    stalled_until: Duration,
    life: Option<Life>,
    has_left: bool,
}

/// All that dies with the process.
struct Life {
    caller: Caller,
    next_sequence: u64,
    /// Each is sent again until it is answered. Under a job, pushes stay here while the worker goes on.
    unanswered: Vec<Rc<Message>>,
    task: Option<Task>,
    /// What the gradient is being computed from.
    weights: (Step, Version),
}

impl Worker {
    pub(crate) fn new(number: usize, scenario: Scenario) -> Self {
        Self {
            number,
            scenario,
            pushes_left: scenario.work,
            stalled_until: Duration::ZERO,
            life: None,
            has_left: false,
        }
    }

    pub(crate) fn is_done(&self) -> bool {
        self.has_left
    }

    /// Freezes the whole process, heartbeats included.
    pub(crate) fn stall(&mut self, timeline: &mut Timeline) {
        self.stalled_until = timeline.now + timeline.duration(0..3000);
    }

    pub(crate) fn kill(&mut self, timeline: &mut Timeline) {
        if !self.has_left && self.life.take().is_some() {
            timeline.after(0..4000, Event::Worker(self.number, WorkerEvent::Start));
        }
    }

    pub(crate) fn handle(&mut self, event: WorkerEvent, timeline: &mut Timeline) {
        if timeline.now < self.stalled_until {
            return timeline.at(self.stalled_until, Event::Worker(self.number, event));
        }
        let is_current = |caller: &Caller| {
            !self.has_left && self.life.as_ref().is_some_and(|life| life.caller == *caller)
        };
        let place = |message| {
            self.life.as_ref()?.unanswered.iter().position(|other| Rc::ptr_eq(other, message))
        };
        match &event {
            WorkerEvent::Start => self.start(timeline),
            WorkerEvent::Heartbeat(caller) if is_current(caller) => {
                timeline.transmit(&Event::Request(self.message(Request::Heartbeat)));
                timeline.at(timeline.now + LEASE / 4, Event::Worker(self.number, event));
            }
            WorkerEvent::Computed(caller) if is_current(caller) => self.push(timeline),
            WorkerEvent::Resend(message) if place(message).is_some() => {
                self.transmit(message.clone(), timeline)
            }
            WorkerEvent::Reply(message, answer)
                if !matches!(answer, Err(Error::Unknown { .. })) =>
            {
                if let Some(place) = place(message) {
                    self.life().unanswered.remove(place);
                    self.take_answer(&message.request, answer, timeline);
                }
            }
            _ => {}
        }
    }

    fn start(&mut self, timeline: &mut Timeline) {
        let caller = Caller::member(self.number, ClientId(timeline.unique()));
        timeline.after(0..250, Event::Worker(self.number, WorkerEvent::Heartbeat(caller.clone())));
        self.life = Some(Life {
            caller,
            next_sequence: 0,
            unanswered: Vec::new(),
            task: None,
            weights: (Step(0), Version::new(0)),
        });
        self.join(timeline);
    }

    fn take_answer(
        &mut self,
        request: &Request,
        answer: &Result<Response>,
        timeline: &mut Timeline,
    ) {
        let (has_job, in_rounds) = (self.scenario.has_job, self.scenario.rounds().is_some());
        if matches!(request, Request::Push(_)) {
            if has_job {
                return;
            }
            self.pushes_left -=
                u64::from(!in_rounds && matches!(answer, Ok(_) | Err(Error::PullAfterPush { .. })));
        }
        match (request, answer) {
            (Request::Leave, _) => self.has_left = true,
            (_, Err(Error::Replaced { .. })) => self.start(timeline),
            (_, Err(Error::Evicted { .. } | Error::NotMember { .. } | Error::NoJob)) => {
                self.join(timeline)
            }
            (_, Ok(Response::Joined(_))) if has_job => {
                self.send(Request::StartJob(JobSpec::new("job", self.scenario.work, [])), timeline)
            }
            (_, Ok(Response::Assigned(Assignment::Finished { .. }))) => {
                self.send(Request::Leave, timeline)
            }
            (_, Ok(Response::Assigned(Assignment::Review { task, .. }))) => {
                let next_tasks = (task.stage + 1 < STAGES).then_some(self.scenario.work);
                self.send(Request::Review(Verdict::new(*task, [], next_tasks)), timeline);
            }
            (_, Ok(Response::Assigned(Assignment::Train { task, .. }))) => {
                self.life().task = Some(*task);
                self.send(Request::Pull(Pull::new(reads(timeline))), timeline);
            }
            (_, Ok(Response::Assigned(Assignment::Round(_)))) => {
                self.send(Request::Pull(Pull::new(reads(timeline))), timeline)
            }
            // Now and then a node goes on from its answer without asking for a place.
            (Request::Push(_), _) if in_rounds && !timeline.fault() => self.lease(timeline),
            _ if !has_job && self.pushes_left == 0 => self.send(Request::Leave, timeline),
            (
                _,
                Ok(
                    Response::Pulled(Pulled { step, weights, .. })
                    | Response::Pushed(Pushed { next_step: step, weights, .. }),
                ),
            ) if !weights.is_empty() => {
                self.life().weights = (*step, weights[0].version.clone());
                let time = if timeline.fault() { 0..2500 } else { 0..200 };
                timeline.after(
                    time,
                    Event::Worker(self.number, WorkerEvent::Computed(self.life().caller.clone())),
                );
            }
            _ if has_job || in_rounds => self.lease(timeline),
            _ => self.send(Request::Pull(Pull::new(reads(timeline))), timeline),
        }
    }

    fn join(&mut self, timeline: &mut Timeline) {
        let next_sequence = self.life().next_sequence;
        self.send(Request::Join { next_sequence }, timeline);
    }

    fn lease(&mut self, timeline: &mut Timeline) {
        let holding = self.life().pushes().filter_map(|push| push.task).collect();
        self.send(Request::Lease(Lease::new(holding, true)), timeline);
    }

    fn push(&mut self, timeline: &mut Timeline) {
        let (scenario, life, number) = (self.scenario, self.life(), timeline.new_push_number());
        let (step, version) = life.weights.clone();
        let mut dense = vec![0.0_f32; DENSE_LEN];
        dense[number as usize % DENSE_LEN] = -1.0;
        let row = Gradients::rows([number], vec![if timeline.fault() { f32::NAN } else { -1.0 }]);
        let update = |(table, gradients)| {
            GradientUpdate::new(&life.caller.worker, table, gradients, step, &version)
        };

        let mut push = Push::new(step, [(DENSE, dense.into()), (ROWS, row)].map(update));
        let answered_below = life
            .pushes()
            .filter_map(|push| Some(push.id?.sequence))
            .min()
            .unwrap_or(life.next_sequence);
        (push.id, push.task) =
            (Some(PushId { sequence: life.next_sequence, answered_below }), life.task.take());
        life.next_sequence += 1;
        if scenario.consistency.is_sync() {
            push.weight = timeline.random.random_range(1..4).into();
        }
        if timeline.random.random() {
            push = push.then_pull(reads(timeline));
        }
        self.send(Request::Push(push), timeline);
        if scenario.has_job {
            self.lease(timeline);
        }
    }

    fn send(&mut self, request: Request, timeline: &mut Timeline) {
        let message = self.message(request);
        self.life().unanswered.push(message.clone());
        self.transmit(message, timeline);
    }

    fn transmit(&self, message: Rc<Message>, timeline: &mut Timeline) {
        timeline.transmit(&Event::Request(message.clone()));
        let patience =
            if timeline.fault() { timeline.duration(1..500) } else { TIMEOUT + LEASE / 10 };
        timeline
            .at(timeline.now + patience, Event::Worker(self.number, WorkerEvent::Resend(message)));
    }

    fn message(&mut self, request: Request) -> Rc<Message> {
        Rc::new(Message { worker: self.number, caller: self.life().caller.clone(), request })
    }

    fn life(&mut self) -> &mut Life {
        self.life.as_mut().unwrap()
    }
}

impl Life {
    fn pushes(&self) -> impl Iterator<Item = &Push> {
        self.unanswered.iter().filter_map(|message| {
            if let Request::Push(push) = &message.request { Some(push) } else { None }
        })
    }
}
